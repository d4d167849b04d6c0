"""What the samples tell of the scanner: noise, coil compression and sensitivity maps."""
