"""Fitting one slice's poses from a start, on ever larger parts of k-space."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from napari_mcmr.calibration.prepare import SliceData
from napari_mcmr.data.motion import Motion, displacement_mm, interpolate
from napari_mcmr.data.outcome import Preview
from napari_mcmr.methods.head.gauss_newton import gauss_newton_step
from napari_mcmr.methods.head.model import Level, Model, State
from napari_mcmr.methods.head.rejection import LEAST_WEIGHT, shot_weights
from napari_mcmr.methods.head.timeline import Prior, align
from napari_mcmr.operators.smooth_maps import STIFF, SUPPLE

_REJECTED_BELOW = 0.05


@dataclass(frozen=True)
class Pass:
    shape: tuple[int, int]
    most_steps: int
    tolerance_mm: float
    opening: int
    """Iterations that fit the image and the maps alone, if a pass came before."""
    iterations: int
    stiffness: float
    share: float
    """Of the slice's work, for the progress bar."""
    is_wide: bool = False
    """It looks for large shifts: rotations stay as they are, and no shot is rejected."""


def _size(wanted: float) -> int:
    return 16 * int(np.ceil(wanted / 16))


def wide_passes(shots: int) -> list[Pass]:
    """So near the centre of k-space that even a shift of centimetres turns the phase only a little."""
    return [
        Pass((reads, _size(lines + shots)), 5, 0.25, 3, 10, stiffness, 0.3, is_wide=True)
        for reads, lines, stiffness in ((16, 16, 100 * STIFF), (20, 16, STIFF), (28, 32, STIFF))
    ]


def passes(grid: tuple[int, int], shots: int) -> list[Pass]:
    """Coarse, middle and fine. Grids are longer along phase, where every shot needs a few lines."""
    finest = _size(max(96, grid[0] / 4)), _size(max(160, 5 * shots, 3 * grid[1] / 8))
    return [
        Pass((40, _size(max(80, 2.5 * shots))), 12, 0.25, 5, 10, STIFF, 0.15),
        Pass((48, _size(max(160, 4 * shots))), 6, 0.35, 10, 16, 10 * SUPPLE, 0.3),
        Pass(finest, 2, 0.07, 4, 15, SUPPLE, 0.5),
    ]


class Fit:
    level: Level
    state: State

    def __init__(
        self, data: SliceData, still_image: Tensor, start: Motion, prior: Prior, may_reject: bool
    ) -> None:
        self.data, self.still_image, self.motion, self.prior = data, still_image, start, prior
        self.may_reject, self.has_begun, self.was_wide = may_reject, False, False
        self.most_weight = np.where(prior.is_rejected, LEAST_WEIGHT, np.ones(len(start.times)))
        # A slice that starts from its neighbours is near its answer, and need be no finer than its pixels.
        self.ease = 1.0 if prior.is_blind else float(np.clip(data.pixel_mm / 0.4, 1, 2.5))

    def refine(self, *some_passes: Pass) -> Iterator[Preview]:
        for this in some_passes:
            self.level, poses = Level.of(self.data, this.shape), self.motion.poses
            # Until the image and the maps fit a level, their error would pull even true poses away.
            if self.has_begun:
                model = Model(self.level, self.state.on(self.level))
                self.state = gauss_newton_step(model, None, this.opening, this.stiffness)
                prior, least = self.prior, 2 * self.was_wide
            else:
                still = State.still(self.level, self.still_image)
                self.state = still.posed(self.level, poses, self.most_weight)
                prior, least = self.prior.holding(poses), 2 if self.prior.is_blind else 1
            if this.is_wide:
                prior = Prior.of_rotations(self.state.poses)
            self.has_begun, self.was_wide = True, this.is_wide
            yield from self._steps(this, prior, least)

    def _steps(self, this: Pass, prior: Prior, least: int) -> Iterator[Preview]:
        """Before step `least`, a misfit says little about a shot."""
        for step in range(this.most_steps):
            before = self.state
            state = gauss_newton_step(Model(self.level, before), prior, this.iterations, this.stiffness)
            if self.may_reject and not this.is_wide and step >= least:
                weights = np.minimum(shot_weights(Model(self.level, state)), self.most_weight)
                state = replace(state, weights=weights)
            self.state, self.motion = state, self._as_motion(state)
            yield Preview("Estimating motion", this.share, motion=self.motion)
            change = (state.poses - before.poses)[state.weights > 0.1]
            is_settled = displacement_mm(change - np.median(change, 0)).max() < this.tolerance_mm * self.ease
            if is_settled and step >= least and np.array_equal(state.weights < 1, before.weights < 1):
                return

    def _as_motion(self, state: State) -> Motion:
        """Shots that are rejected, or have no line on this level, take their pose from those around them."""
        times, weights = self.motion.times, np.where(state.weights < _REJECTED_BELOW, 0, state.weights)
        is_known = (weights > 0) & (self.level.readouts >= 0).any(1)
        poses = align(state.poses, weights * is_known, self.prior)
        poses[~is_known] = interpolate(times[~is_known], times[is_known], poses[is_known])
        return Motion(times, poses, weights)

    def misfit(self) -> float:
        """The sum of the logarithms of all shots' misfits: a rejected one counts, but does not rule."""
        return float(np.log1p(Model(self.level, self.state).line_misfits().sum(1)).sum())
