"""The post-processing of Dabrowski et al.: a median filter, then total-variation denoising, along time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from napari_mcmr.data.motion import Motion
from napari_mcmr.data.poses import interpolate
from napari_mcmr.data.settings import FilterSettings
from napari_mcmr.data.trajectory import trajectories

AnyMotion = TypeVar("AnyMotion", bound=Motion)


def denoise(values: np.ndarray, weight: float) -> np.ndarray:
    """The u [n] that minimises |u - values|^2 / 2 + weight * sum |u[i + 1] - u[i]|, exactly.

    As the weight grows from 0, each plateau moves at a steady speed until it meets a neighbour and joins it.
    """
    levels, sizes, signs = (
        values.astype(float),
        np.ones(len(values), int),
        np.where(np.diff(values) < 0, -1, 1),
    )
    while len(signs) and weight > 0:
        speeds = np.diff(signs, prepend=0, append=0) / sizes
        gaps, closing = (np.diff(levels) * signs).clip(0), -np.diff(speeds) * signs
        waits = np.divide(gaps, closing, out=np.full(len(gaps), np.inf), where=closing > 0)
        first = int(waits.argmin())
        levels, weight = levels + speeds * min(waits[first], weight), weight - waits[first]
        if weight >= 0:
            sizes[first + 1] += sizes[first]
            levels, sizes, signs = (np.delete(own, first) for own in (levels, sizes, signs))
    return np.repeat(levels, sizes)


def filtered(motion: AnyMotion, settings: FilterSettings) -> AnyMotion:
    """Rejected shots are left out, and follow their neighbours.

    An even median width counts as the next odd.
    """
    is_kept = motion.weights > 0
    if is_kept.sum() < 2 or settings == FilterSettings():
        return motion
    from scipy.ndimage import median_filter

    poses = median_filter(motion.poses[is_kept], (settings.median | 1, 1), mode="nearest")
    poses = np.column_stack([denoise(values, settings.flatten) for values in poses.T])
    return replace(motion, poses=interpolate(motion.times, motion.times[is_kept], poses))


def filter_motions(motions: Mapping[int, Motion], settings: FilterSettings) -> dict[int, Motion]:
    """Each slice by itself or, with six parameters, all along their one trajectory."""
    parts = (filtered(trajectory, settings).by_slice() for trajectory in trajectories(motions))
    return {index: motion for part in parts for index, motion in part.items()}
