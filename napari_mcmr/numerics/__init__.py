"""Fourier transforms, filters, penalties and the solver. They know nothing of MRI files or motion."""
