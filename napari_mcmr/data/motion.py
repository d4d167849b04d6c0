"""Rigid poses, and the motion of one slice.

A pose is (rotation in degrees, read shift in mm, phase shift in mm). It turns the object about the pixel at
index n // 2, read axis towards phase axis, and then shifts it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

POSE_NAMES = ("rotation_deg", "shift_read_mm", "shift_phase_mm")

HEAD_RADIUS_MM = 60.0
"""Typical distance of tissue from the centre of a slice: it makes a rotation comparable with a shift."""

MM_PER_UNIT = np.array([np.deg2rad(HEAD_RADIUS_MM), 1.0, 1.0])


def _pose(angle: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return np.stack([angle, shift.real, shift.imag], -1)


def compose(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The poses [..., 3] that do `first` and then `second`."""
    turned = np.exp(1j * np.deg2rad(second[..., 0])) * (first[..., 1:] @ [1, 1j])
    return _pose(first[..., 0] + second[..., 0], turned + second[..., 1:] @ [1, 1j])


def invert(poses: np.ndarray) -> np.ndarray:
    return _pose(-poses[..., 0], -np.exp(-1j * np.deg2rad(poses[..., 0])) * (poses[..., 1:] @ [1, 1j]))


def displacement_mm(differences: np.ndarray) -> np.ndarray:
    """How far typical tissue moves under small changes of pose [..., 3]."""
    return np.linalg.norm(differences * MM_PER_UNIT, axis=-1)


def interpolate(times: np.ndarray, known_times: np.ndarray, known_poses: np.ndarray) -> np.ndarray:
    """Poses [time, 3] on straight lines between known ones, held beyond the ends."""
    order = np.argsort(known_times, kind="stable")
    return np.stack([np.interp(times, known_times[order], values) for values in known_poses[order].T], -1)


@dataclass(frozen=True, eq=False)
class Motion:
    """The motion of one slice: for each shot a time in seconds, a pose, and a weight from 0 to 1."""

    times: np.ndarray
    poses: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        # Rounded as in motion.csv, so that the saved table gives exactly the saved image.
        for name in ("times", "poses", "weights"):
            object.__setattr__(self, name, np.round(np.asarray(getattr(self, name), float), 5) + 0.0)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Motion)
            and np.array_equal(self.times, other.times)
            and np.array_equal(self.poses, other.poses)
            and np.array_equal(self.weights, other.weights)
        )

    def __hash__(self) -> int:
        return hash(self.poses.tobytes())

    @classmethod
    def of_poses(cls, times: np.ndarray, poses: np.ndarray) -> Self:
        """With every shot at full weight."""
        return cls(times, poses, np.ones(len(times)))

    @classmethod
    def still(cls, times: np.ndarray, pose: np.ndarray | None = None) -> Self:
        """One pose throughout."""
        return cls.of_poses(times, np.zeros((len(times), 3)) + (0 if pose is None else pose))

    @property
    def is_still(self) -> bool:
        return bool((self.poses == self.poses[0]).all() and (self.weights == 1).all())

    @property
    def has_wide_gaps(self) -> bool:
        """Whether so many shots are rejected that the rest cannot be trusted to fit together."""
        return bool((self.weights < 0.5 * self.weights.max()).mean() >= 0.25)

    @property
    def extent_mm(self) -> float:
        """Root-mean-square displacement of the shots from their mean pose."""
        distances = displacement_mm(self.poses - np.average(self.poses, 0, self.weights))
        return float(np.sqrt(np.average(distances**2, weights=self.weights)))
