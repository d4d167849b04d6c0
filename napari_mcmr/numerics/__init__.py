"""Fourier transforms, filters and solvers. They know nothing of MRI files or motion."""
