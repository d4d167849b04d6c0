"""Hand edits of the motion. They lie on top of the estimate and its filters, so they outlast both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.motion import Motion, compose, interpolate, invert
from napari_mcmr.data.settings import FilterSettings
from napari_mcmr.methods.head.filters import filter_motion

Shot = tuple[int, int]
"""A slice, and a shot of it."""
Pose = tuple[float, float, float]
Fill = Literal["hold", "interpolate", "zero"]


@dataclass(frozen=True)
class Edits:
    """Never changed in place, so undo only has to keep the old one."""

    bases: Mapping[int, Motion] = field(default_factory=dict)
    """Imported or re-estimated motion, which stands in for a slice's estimate."""
    poses: Mapping[Shot, Pose] = field(default_factory=dict)
    weights: Mapping[Shot, float] = field(default_factory=dict)
    reference: Pose = (0.0, 0.0, 0.0)
    """The pose that counts as zero. `bases` and `poses` are not counted from it."""

    def counted(self, poses: np.ndarray) -> np.ndarray:
        """Poses as they are shown and applied: from the reference."""
        return compose(poses, invert(np.array(self.reference)))

    def uncounted(self, poses: np.ndarray) -> np.ndarray:
        return compose(poses, np.array(self.reference))

    def apply(self, index: int, raw: Motion, filters: FilterSettings) -> Motion:
        """A slice's motion after rejection, the filters and the edits, in that order."""
        weights = np.array(
            [self.weights.get((index, shot), weight) for shot, weight in enumerate(raw.weights)]
        )
        filtered = filter_motion(replace(raw, weights=weights), filters).poses
        poses = np.array([self.poses.get((index, shot), pose) for shot, pose in enumerate(filtered)])
        is_dropped = (weights == 0) & np.array(
            [(index, shot) in self.weights for shot in range(len(weights))]
        )
        if weights.any():
            poses[is_dropped] = interpolate(raw.times[is_dropped], raw.times[weights > 0], poses[weights > 0])
        return Motion(raw.times, self.counted(poses), weights)

    def with_poses(self, poses: Mapping[Shot, np.ndarray]) -> Self:
        """`poses` are as shown."""
        return replace(
            self, poses={**self.poses, **{shot: tuple(self.uncounted(pose)) for shot, pose in poses.items()}}
        )

    def filled(self, shots: set[Shot], how: Fill, applied: Callable[[int], Motion]) -> Self:
        """The shots hold the pose before them, run straight between their neighbours, or go to zero."""
        poses: dict[Shot, np.ndarray] = {}
        for index in {index for index, _ in shots}:
            motion, chosen = applied(index), sorted(shot for own, shot in shots if own == index)
            known = np.setdiff1d(np.flatnonzero(motion.weights), chosen)
            if how == "zero":
                values = np.zeros((len(chosen), 3))
            elif not len(known):  # nothing is left to go by but the selection's own ends
                ends = [0] if how == "hold" else [0, -1]
                values = interpolate(motion.times[chosen], motion.times[ends], motion.poses[ends])
            elif how == "hold":
                values = motion.poses[known[np.maximum(np.searchsorted(known, chosen) - 1, 0)]]
            else:
                values = interpolate(motion.times[chosen], motion.times[known], motion.poses[known])
            poses |= {(index, shot): value for shot, value in zip(chosen, values, strict=True)}
        return self.with_poses(poses)

    def weighted(self, shots: set[Shot], weight: float, applied: Callable[[int], Motion]) -> Self:
        for index in {index for index, _ in shots}:
            if not weight and all((index, shot) in shots for shot in np.flatnonzero(applied(index).weights)):
                raise InputError(f"That would reject every shot of slice {index}.")
        return replace(self, weights={**self.weights, **dict.fromkeys(shots, weight)})

    def based_on(self, motions: Mapping[int, Motion]) -> Self:
        """With the motion of some slices replaced, as shown, and their other edits dropped."""
        return replace(
            self,
            bases={
                **self.bases,
                **{
                    index: replace(motion, poses=self.uncounted(motion.poses))
                    for index, motion in motions.items()
                },
            },
            poses={shot: pose for shot, pose in self.poses.items() if shot[0] not in motions},
            weights={shot: weight for shot, weight in self.weights.items() if shot[0] not in motions},
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "bases": {index: motion_to_json(motion) for index, motion in self.bases.items()},
            "poses": [[*shot, *pose] for shot, pose in self.poses.items()],
            "weights": [[*shot, weight] for shot, weight in self.weights.items()],
            "reference": self.reference,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            {int(index): Motion(**motion) for index, motion in stored["bases"].items()},
            {(index, shot): (turn, read, phase) for index, shot, turn, read, phase in stored["poses"]},
            {(index, shot): weight for index, shot, weight in stored["weights"]},
            tuple(stored["reference"]),
        )


def motion_to_json(motion: Motion) -> dict[str, list[Any]]:
    return {name: values.tolist() for name, values in vars(motion).items()}
