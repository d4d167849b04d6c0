"""Motion that the user gives in place of an estimate."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.scan import Scan
from napari_mcmr.io.formats.motion_table import read_motion

Poses = Motion | np.ndarray
GivenMotion = Mapping[int, Poses] | Callable[[Scan, int], Poses] | str | Path


def given_motion(scan: Scan, motion: GivenMotion, slices: Sequence[int]) -> dict[int, Motion]:
    """The motion of some slices, checked against the scan."""
    if scan.kind != "tse":
        raise InputError("Rigid motion is for the shots of a TSE scan, and this scan is a cine.")
    if callable(motion):
        motion = {index: motion(scan, index) for index in slices}
    elif isinstance(motion, str | Path):
        motion = read_motion(motion, scan)
    elif not isinstance(motion, Mapping):
        raise InputError("The motion must be a motion.csv, a function, or a dict of poses by slice.")
    if missing := [index for index in slices if index not in motion]:
        raise InputError(
            f"The given motion lacks slice {missing[0]}; add it, or choose the slices to correct."
        )
    return {index: _checked(scan, index, motion[index]) for index in slices}


def _checked(scan: Scan, index: int, poses: Poses) -> Motion:
    times, name = scan.shot_times(index), f"The given motion of slice {index}"
    motion = poses if isinstance(poses, Motion) else Motion.of_poses(times, poses)
    if motion.poses.shape != (len(times), 3) or motion.weights.shape != times.shape:
        raise InputError(f"{name} does not have one pose for each of its {len(times)} shots.")
    if not np.isfinite(motion.poses).all():
        raise InputError(f"{name} is NaN or infinite.")
    if (np.abs(motion.poses) > scan.geometry.largest_pose).any():
        raise InputError(f"{name} turns by more than 90°, or shifts by more than half the field of view.")
    if not ((motion.weights >= 0) & (motion.weights <= 1)).all() or not motion.weights.any():
        raise InputError(f"{name} needs weights from 0 to 1, and not all 0.")
    return Motion(times, motion.poses, motion.weights)
