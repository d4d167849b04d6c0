"""Measures that the tests share."""

import numpy as np
import torch

from napari_mcmr import Scan, Settings, correct, read
from napari_mcmr.data.poses import compose, invert

CPU = torch.device("cpu")


def difference(found, expected):
    """Relative L2 error."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def scaled_difference(found, expected):
    """The same, after matching the overall brightness."""
    found = found.astype(float)
    return difference(found * (np.vdot(found, expected) / np.vdot(found, found)), expected)


def plain(source, **settings):
    """The magnitude [read, phase, slice] of a file or scan, with no motion model and next to no penalty."""
    scan = source if isinstance(source, Scan) else read(source, **settings)
    return correct(
        scan, Settings().replace(method="sense", regulariser="tikhonov", iterations=25), device="cpu"
    ).corrected


def pose_error(found, true):
    """Root-mean-square error of rotation and shifts, whatever pose each counts from."""
    offset = compose(invert(found), true).mean(0)
    return np.sqrt(np.mean((compose(found, offset) - true) ** 2))


def random_complex(seed, *shape):
    return torch.randn(*shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


def inner(first, second):
    return complex(torch.vdot(first.flatten(), second.flatten()))
