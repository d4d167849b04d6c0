"""Figures of image quality, and verdicts."""
