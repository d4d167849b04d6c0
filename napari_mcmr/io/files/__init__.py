"""Writing files safely, and reading them as people save them."""
