"""Training of the two networks, on examples that are simulated as they are needed."""
