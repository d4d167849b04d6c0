"""Linear operators with exact adjoints, and the priors that go with them."""
