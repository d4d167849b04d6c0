"""Motion in each slice's own plane: three numbers for each shot."""
