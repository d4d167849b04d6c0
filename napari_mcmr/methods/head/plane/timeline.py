"""One head trajectory for the whole scan.

Slices interleave within a repetition, so together they sample the motion far more densely than any one does.
The timeline starts each slice from its neighbours in time, and puts all slices into one head pose.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_mcmr.data.motion import Motion
from napari_mcmr.data.poses import compose, displacement_mm, interpolate, invert, typical_pose
from napari_mcmr.methods.head import tuning


@dataclass(frozen=True)
class PosePrior:
    """What is expected of a slice's poses [shot, 3], and how far off each shot may be."""

    poses: np.ndarray
    spread_mm: np.ndarray
    """[shot], or [shot, 3] for each part of a pose."""
    is_rejected: np.ndarray | bool = False
    """Shots that the user has ruled out."""
    is_steady: np.ndarray | bool = False
    """Shots around which the other slices saw the head keep still."""

    @classmethod
    def blind(cls, shots: int) -> Self:
        return cls(np.zeros((shots, 3)), np.full(shots, tuning.UNKNOWN_MM))

    @classmethod
    def around(cls, motion: Motion) -> Self:
        """A start that the user gave. It sets the head pose, and binds the shots only loosely."""
        return cls(motion.poses, np.full(len(motion.poses), tuning.UNKNOWN_MM / 2), motion.weights == 0)

    @classmethod
    def of_rotations(cls, poses: np.ndarray) -> Self:
        """It fixes the rotations, and leaves the shifts free."""
        return cls(poses, np.tile([tuning.FIXED_MM, tuning.UNKNOWN_MM, tuning.UNKNOWN_MM], (len(poses), 1)))

    def holding(self, poses: np.ndarray) -> Self:
        """The same prior, with its steady shots fixed at `poses`."""
        return replace(
            self,
            poses=np.where(np.reshape(self.is_steady, (-1, 1)), poses, self.poses),
            spread_mm=np.where(self.is_steady, tuning.FIXED_MM, self.spread_mm),
        )

    def expects(self, motion: Motion) -> bool:
        """Whether other slices saw the same movements at most of these shots."""
        seen = replace(motion, weights=motion.weights * self.is_steady)
        if seen.weights.mean() < 0.5:
            return False
        return replace(seen, poses=motion.poses - self.poses).extent_mm < 0.4 * seen.extent_mm

    @property
    def is_blind(self) -> bool:
        return bool((self.spread_mm >= tuning.UNKNOWN_MM).all())


@dataclass
class Timeline:
    slices: dict[float, Motion]
    """The motion of every slice that is trusted, by its height in mm."""

    def predict(self, height_mm: float, times: np.ndarray) -> PosePrior:
        if not self.slices:
            return PosePrior.blind(len(times))
        rows = np.vstack(
            [
                np.column_stack([motion.times, np.full(len(motion.times), height), motion.poses])[
                    motion.weights > 0
                ]
                for height, motion in self.slices.items()
            ]
        )
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        after = np.searchsorted(rows[:, 0], times)
        neighbours = rows[np.clip([after - 1, after], 0, len(rows) - 1)]  # [before or after, shot, column]
        poses = interpolate(times, rows[:, 0], rows[:, 2:])
        step = displacement_mm(neighbours[1, :, 2:] - neighbours[0, :, 2:])
        wait = np.abs(neighbours[..., 0] - times).max(0)
        tilt = tuning.TILT_A_MM * np.abs(neighbours[..., 1] - height_mm).max(0) * displacement_mm(poses)
        spread = tuning.LEAST_SPREAD_MM + step + tuning.DRIFT_MM_A_SECOND * wait
        return PosePrior(
            poses, np.minimum(spread + tilt, tuning.UNKNOWN_MM / 2), is_steady=spread < tuning.STEADY_MM
        )


def align(poses: np.ndarray, weights: np.ndarray, prior: PosePrior) -> np.ndarray:
    """The same motion, counted from the timeline's head pose. The data leave that choice open."""
    if prior.is_blind:
        return compose(poses, invert(np.average(poses, 0, weights)))
    offsets, trust = compose(invert(poses), prior.poses), weights / prior.spread_mm**2
    offset = typical_pose(offsets, trust)
    for _ in range(5):  # a robust mean: the head may have moved between this slice and its neighbours
        offset = np.average(
            offsets, 0, weights / (prior.spread_mm**2 + 4 * displacement_mm(offsets - offset) ** 2)
        )
    return compose(poses, offset)
