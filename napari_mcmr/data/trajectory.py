"""The motion of all slices as one course in time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_mcmr.data.motion import Motion
from napari_mcmr.data.poses import converted, displacement_mm, in_frame
from napari_mcmr.data.scan import Geometry

Shot = tuple[int, int]
"""A slice, and a shot of it."""

MOVEMENTS = ("Left (mm)", "Back (mm)", "Up (mm)", "Nod (°)", "Tilt (°)", "Shake (°)")
"""The six parameters as people say them. A positive nod lowers the chin, and a positive tilt or shake goes
to the patient's left."""

_MOVING_MM_A_SECOND, _LEAST_MOVEMENT_MM, _REST_S = 0.4, 0.5, 1.5


@dataclass(frozen=True)
class Movement:
    start_s: float
    end_s: float
    distance_mm: float
    """The furthest that typical tissue got from where it was."""
    kind: str
    """The parameter that changed most, from `MOVEMENTS`."""
    extent: float
    """Its range, in its own unit."""


@dataclass(frozen=True, eq=False)
class Trajectory(Motion):
    """The shots of several slices in the order of time. `slices` and `shots` [shot] say which each is."""

    slices: np.ndarray
    shots: np.ndarray

    @classmethod
    def of(cls, motions: Mapping[int, Motion]) -> Self:
        """From slices whose poses are all in the plane, or all in space."""
        parts = [
            (own.times, own.poses, own.weights, np.full(len(own.times), index), np.arange(len(own.times)))
            for index, own in sorted(motions.items())
        ]
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        return cls(*(column[order] for column in columns))

    @classmethod
    def in_space(cls, motions: Mapping[int, Motion], geometry: Geometry) -> Self:
        """With six parameters, whatever the slices have."""
        return cls.of({index: in_kind(own, 6, geometry, index) for index, own in motions.items()})

    @property
    def keys(self) -> list[Shot]:
        return list(zip(self.slices.tolist(), self.shots.tolist(), strict=True))

    def by_slice(self) -> dict[int, Motion]:
        rows = {int(index): np.flatnonzero(self.slices == index) for index in np.unique(self.slices)}
        rows = {index: own[np.argsort(self.shots[own])] for index, own in rows.items()}
        return {index: Motion(self.times[n], self.poses[n], self.weights[n]) for index, n in rows.items()}

    def movements(self, geometry: Geometry) -> list[Movement]:
        """When a head with six parameters moved between rests, and how far."""
        from scipy.ndimage import median_filter

        is_kept, centre = self.weights > 0, np.eye(4)
        centre[:3, 3] = geometry.frame((geometry.slices - 1) / 2)[:3, 3]
        times, poses = self.times[is_kept], median_filter(in_frame(self.poses[is_kept], centre), (3, 1))
        steps = displacement_mm(np.diff(poses, axis=0))
        moving = np.flatnonzero(steps > _MOVING_MM_A_SECOND * np.diff(times).clip(0.25, 1))
        found = []
        for run in np.split(moving, np.flatnonzero(times[moving[1:]] - times[moving[:-1] + 1] > _REST_S) + 1):
            own = poses[run[0] : run[-1] + 2] if len(run) else poses[:1]
            if (distance := float(displacement_mm(own - own[0]).max())) >= _LEAST_MOVEMENT_MM:
                ranges = np.ptp(own, axis=0)
                # A head turns about the neck, so a turn brings a shift of its own size with it.
                axis = int(displacement_mm(np.diag(ranges * np.repeat([0.6, 1], 3))).argmax())
                found.append(
                    Movement(times[run[0]], times[run[-1] + 1], distance, MOVEMENTS[axis], ranges[axis])
                )
        return found


def in_kind(motion: Motion, parameters: int, geometry: Geometry, index: int) -> Motion:
    """The motion of slice `index` in its plane (3 parameters) or in space (6)."""
    return replace(motion, poses=converted(motion.poses, parameters, geometry.frame(index)))


def trajectories(motions: Mapping[int, Motion]) -> list[Trajectory]:
    """What is filtered and edited as one: all slices that move in space together, and each other one
    alone."""
    together = {index: own for index, own in motions.items() if own.is_in_space}
    alone = [{index: own} for index, own in motions.items() if not own.is_in_space]
    return [Trajectory.of(part) for part in (together, *alone) if part]
