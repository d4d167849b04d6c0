"""Readers of raw data, and writers of what other tools read."""
