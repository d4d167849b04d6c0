"""Motion in six parameters: one volume and one trajectory for a stack of slices."""
