"""Rigid motion between the shots of a TSE scan."""
