"""Non-rigid motion between the frames of a cardiac cine."""
