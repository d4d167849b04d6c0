"""The post-processing of Dabrowski et al.: a median filter, then total-variation denoising, along time."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from napari_mcmr.data.motion import Motion, interpolate
from napari_mcmr.data.settings import FilterSettings


def median_filter(values: np.ndarray, width: int) -> np.ndarray:
    """Along the first axis, repeating the ends. An even width counts as the next odd one."""
    padded = np.pad(values, [(width // 2, width // 2), (0, 0)], "edge")
    return np.median(np.lib.stride_tricks.sliding_window_view(padded, width | 1, 0), -1)


def denoise(values: np.ndarray, weight: float) -> np.ndarray:
    """The u [n, channel] that minimises |u - values|^2 / 2 + weight * sum |u[i + 1] - u[i]|, exactly."""
    from scipy.optimize import lsq_linear

    spread = np.diff(np.eye(len(values)), axis=0).T  # the dual is least squares within a box
    return np.column_stack(
        [v - spread @ lsq_linear(spread, v, (-weight, weight), "bvls").x for v in values.T]
    )


@lru_cache(512)
def filter_motion(motion: Motion, settings: FilterSettings) -> Motion:
    """Filter one slice's shots. Rejected ones have no say, and follow their neighbours."""
    is_kept = motion.weights > 0
    if is_kept.sum() < 2 or (settings.median == 1 and not settings.flatten):
        return motion
    poses = median_filter(motion.poses[is_kept], settings.median)
    poses = denoise(poses, settings.flatten) if settings.flatten else poses
    return replace(motion, poses=interpolate(motion.times, motion.times[is_kept], poses))
