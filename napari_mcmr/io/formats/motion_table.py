"""`motion.csv`: one row for each shot of each slice."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.motion import POSE_NAMES, Motion, interpolate
from napari_mcmr.data.scan import Scan
from napari_mcmr.io.files.tables import read_table

COLUMNS = ("slice", "shot", "time_s", *POSE_NAMES, "weight")


def write_motion(path: Path, motions: Mapping[int, Motion]) -> None:
    rows = [
        [index, shot, time, *pose, weight]
        for index, motion in sorted(motions.items())
        for shot, (time, pose, weight) in enumerate(
            zip(motion.times, motion.poses, motion.weights, strict=True)
        )
    ]
    np.savetxt(path, rows, ["%d", "%d"] + ["%.5f"] * 5, ",", header=",".join(COLUMNS), comments="")


def read_saved_motion(path: Path) -> dict[int, Motion]:
    """A result folder's table, which needs no scan."""
    table = read_table(path, COLUMNS)
    poses = np.column_stack([table[name] for name in POSE_NAMES])
    rows = {int(index): table["slice"] == index for index in np.unique(table["slice"])}
    return {
        index: Motion(table["time_s"][own], poses[own], table["weight"][own]) for index, own in rows.items()
    }


def read_motion(path: str | Path, scan: Scan) -> dict[int, Motion]:
    """The motion of each slice that a table covers.

    Rows name their `slice` and `shot`. A tracker's table may give `time_s` instead, in seconds from the first
    image line, and is then interpolated at the shots.
    """
    path = Path(path)
    if scan.kind != "tse":
        raise InputError(
            "A motion table holds rigid poses for the shots of a TSE scan, and this scan is a cine."
        )
    table = read_table(path, POSE_NAMES, ("slice", "shot", "time_s", "weight"))
    poses = np.column_stack([table[name] for name in POSE_NAMES])
    weights = table.get("weight", np.ones(len(poses)))
    if not len(poses):
        raise InputError(f"{path.name} has a header but no rows.")
    for name, limit in zip(POSE_NAMES, scan.geometry.largest_pose, strict=True):
        if abs(value := table[name][np.abs(table[name]).argmax()]) > limit:
            raise InputError(f"{path.name} has a {name} of {value:g}, beyond the limit of ±{limit:g}.")
    if len(wrong := weights[(weights < 0) | (weights > 1)]):
        raise InputError(f"{path.name} has a weight of {wrong[0]:g}, which is not between 0 and 1.")
    if "shot" in table and ("slice" in table or scan.geometry.slices == 1):
        motions = _by_shot(
            table.get("slice", np.zeros(len(poses))), table["shot"], poses, weights, scan, path.name
        )
    elif "time_s" in table and "slice" not in table:
        motions = _by_time(table["time_s"], poses, weights, scan, path.name)
    else:
        raise InputError(
            f"{path.name} needs the columns slice and shot, or else time_s and neither of those."
        )
    for index, motion in motions.items():
        if not motion.weights.any():
            raise InputError(f"{path.name} rejects every shot of slice {index}.")
    return motions


def _by_shot(
    slices: np.ndarray, shots: np.ndarray, poses: np.ndarray, weights: np.ndarray, scan: Scan, name: str
) -> dict[int, Motion]:
    motions = {}
    for index in np.unique(slices):
        if index not in range(scan.geometry.slices):
            raise InputError(
                f"{name} has slice {index:g}, but the scan's slices are 0 to {scan.geometry.slices - 1}."
            )
        times, own = scan.shot_times(int(index)), np.flatnonzero(slices == index)
        own = own[np.argsort(shots[own])]
        if not np.array_equal(shots[own], np.arange(len(times))):
            raise InputError(
                f"{name} must list shots 0 to {len(times) - 1} of slice {index:g} once each, but it has "
                f"{len(own)} rows, from shot {shots[own[0]]:g} to {shots[own[-1]]:g}."
            )
        motions[int(index)] = Motion(times, poses[own], weights[own])
    return motions


def _by_time(
    times: np.ndarray, poses: np.ndarray, weights: np.ndarray, scan: Scan, name: str
) -> dict[int, Motion]:
    shot_times = [scan.shot_times(index) for index in range(scan.geometry.slices)]
    end = max(own[-1] for own in shot_times)
    if times.min() > 0.05 * end or times.max() < 0.95 * end:
        raise InputError(
            f"{name} covers {times.min():g} to {times.max():g} s, but the shots run from 0 to {end:g} s."
        )
    return {
        index: Motion(own, interpolate(own, times, poses), interpolate(own, times, weights[:, None])[:, 0])
        for index, own in enumerate(shot_times)
    }
