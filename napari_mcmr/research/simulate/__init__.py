"""Scans with a known answer. Their physics is plain NumPy, and shares nothing with the reconstruction."""
