"""The `joint` estimate of one slice's motion: coarse to fine, and kept only if it helps."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from napari_mcmr.coils.prepare import SliceData
from napari_mcmr.motion import Motion, displacement_mm, interpolate
from napari_mcmr.numerics.filters import power
from napari_mcmr.outcome import Estimate, Preview
from napari_mcmr.quality import entropy
from napari_mcmr.rigid import maps
from napari_mcmr.rigid.gauss_newton import gauss_newton_step
from napari_mcmr.rigid.maps import STIFF, SUPPLE
from napari_mcmr.rigid.model import Level, Model, State
from napari_mcmr.rigid.rejection import LEAST_WEIGHT, shot_weights
from napari_mcmr.rigid.timeline import Prior, align, typical_pose
from napari_mcmr.settings import MotionSettings

_LEAST_MOTION_PX = 0.1
_SAME_POSE_MM, _SAME_POSE_PX = 0.025, 0.06
_LEAST_EXPLAINED = 0.15
_LEAST_SHARPENING = 0.002
_REJECTED_BELOW = 0.05


@dataclass(frozen=True)
class _Pass:
    shape: tuple[int, int]
    most_steps: int
    tolerance_mm: float
    opening: int
    """Iterations that fit the image and the maps alone, before the first step."""
    iterations: int
    stiffness: float


def _passes(grid: tuple[int, int], shots: int) -> list[_Pass]:
    """Grids are longer along phase, where every shot needs a few lines."""

    def size(wanted: float) -> int:
        return 16 * int(np.ceil(wanted / 16))

    finest = size(max(96, grid[0] / 4)), size(max(160, 5 * shots, 3 * grid[1] / 8))
    return [
        _Pass((40, size(max(80, 2.5 * shots))), 12, 0.25, 0, 10, STIFF),
        _Pass((48, size(max(160, 4 * shots))), 6, 0.2, 10, 16, 10 * SUPPLE),
        _Pass(finest, 2, 0.07, 4, 15, SUPPLE),
    ]


def estimate(
    data: SliceData, still_image: Tensor, start: Motion, prior: Prior, settings: MotionSettings
) -> Generator[Preview, None, Estimate]:
    """The motion that best explains a slice's samples, in the head pose of the timeline behind `prior`."""
    # A slice that starts from its neighbours is near its answer, and need be no finer than its pixels.
    times, pixel_mm = start.times, min(np.divide(data.fov_mm, data.grid))
    ease = 1.0 if prior.is_blind else float(np.clip(pixel_mm / 0.4, 1, 2.5))
    least_step = 2 if prior.is_blind else 1  # before it, a misfit says little about a shot
    passes, state = _passes(data.grid, len(times)), None
    most_weight = np.where(prior.is_rejected, LEAST_WEIGHT, np.ones(len(times)))
    for number, this in enumerate(passes):
        level = Level.of(data, this.shape)
        # Until the image and the maps fit a level, their error would pull even true poses away.
        if state is None:
            state = State.still(level, still_image).posed(level, start.poses, most_weight)
            expected = prior.holding(start.poses)
        else:
            state = gauss_newton_step(Model(level, state.on(level)), None, this.opening, this.stiffness)
            expected = prior
        for step in range(this.most_steps):
            before = state
            state = gauss_newton_step(Model(level, state), expected, this.iterations, this.stiffness)
            if settings.reject and (number or step >= least_step):
                state = replace(state, weights=np.minimum(shot_weights(Model(level, state)), most_weight))
            motion = _as_motion(state, level, times, prior)
            yield Preview(
                "Estimating motion",
                0.5 * (number + (step + 1) / this.most_steps) / len(passes),
                motion=motion,
            )
            change = (state.poses - before.poses)[state.weights > 0.1]
            is_settled = displacement_mm(change - np.median(change, 0)).max() < this.tolerance_mm * ease
            if (
                is_settled
                and (number or step >= least_step)
                and np.array_equal(state.weights < 1, before.weights < 1)
            ):
                break
        if number == 1 and (held := _held_still(data, level, state, motion, prior)):
            return held
    poses = _in_runs(motion.poses, min(_SAME_POSE_MM, _SAME_POSE_PX * pixel_mm))
    return Estimate(replace(motion, poses=poses), is_trusted=True)


def _in_runs(poses: np.ndarray, tolerance_mm: float) -> np.ndarray:
    """Give successive shots their mean pose while all lie that close to it. The image then costs less."""
    merged, start = poses.copy(), 0
    for stop in range(1, len(poses) + 1):
        mean = poses[start:stop].mean(0)
        if displacement_mm(poses[start:stop] - mean).max() < tolerance_mm:
            merged[start:stop] = mean
        else:
            start = stop - 1
    return merged


def guarded(data: SliceData, still_image: Tensor, motion: Motion, prior: Prior) -> Estimate:
    """Another estimator's motion in the timeline's head pose, under the same check. No pose is refined."""
    motion = replace(motion, poses=align(motion.poses, motion.weights, prior))
    level = Level.of(data, _passes(data.grid, len(motion.times))[1].shape)
    state = State.still(level, still_image).posed(level, motion.poses, motion.weights)
    for stiffness in (STIFF, 10 * SUPPLE, 10 * SUPPLE):
        state = gauss_newton_step(Model(level, state), None, 8, stiffness)
    return _held_still(data, level, state, motion, prior) or Estimate(motion, is_trusted=True)


def _held_still(data: SliceData, level: Level, state: State, motion: Motion, prior: Prior) -> Estimate | None:
    """Do no harm: one pose throughout, if the motion is too small to matter or explains too little."""
    least_mm = _LEAST_MOTION_PX * min(np.divide(data.fov_mm, data.grid))
    is_small = motion.extent_mm < least_mm
    if not is_small and _explains_more(level, state, not prior.is_blind, data.is_order_known):
        return None
    pose = typical_pose(motion.poses if is_small else prior.poses, motion.weights)
    held = Motion.still(motion.times, pose * (displacement_mm(pose) > least_mm))
    return Estimate(replace(held, weights=motion.weights), is_trusted=is_small)


def _as_motion(state: State, level: Level, times: np.ndarray, prior: Prior) -> Motion:
    """Shots that are rejected, or have no line on this level, take their pose from those around them."""
    weights = np.where(state.weights < _REJECTED_BELOW, 0, state.weights)
    is_known = (weights > 0) & (level.readouts >= 0).any(1)
    poses = align(state.poses, weights * is_known, prior)
    poses[~is_known] = interpolate(times[~is_known], times[is_known], poses[is_known])
    return Motion(times, poses, weights)


def _entropy(state: State) -> float:
    shape = state.image.shape[0], state.image.shape[1]
    return entropy((power(maps.images(state.maps, shape)).sum(0) * power(state.image)).sqrt().cpu().numpy())


def _explains_more(level: Level, state: State, is_expected: bool, is_order_known: bool) -> bool:
    """Whether the motion explains a fair share of what a still head with fitted gains and maps does not.

    Shots that are only assumed can fit the samples better with a worse image, so they must sharpen it too.
    """
    pose = typical_pose(state.poses, state.weights)
    still = replace(state, poses=np.tile(pose, (len(state.poses), 1)))
    for _ in range(2):
        still = gauss_newton_step(Model(level, still), None, 6, 10 * SUPPLE)
    if not is_order_known and _entropy(state) > (1 - _LEAST_SHARPENING) * _entropy(still):
        return False
    with_motion, without = (Model(level, fit).line_misfits().sum(1) @ state.weights for fit in (state, still))
    noise = level.window.sum((1, 2, 3)).cpu().numpy() @ state.weights * (level.samples.shape[-1] - 1)
    by_chance = 0 if is_expected else 10 * len(state.poses)
    return bool(without - with_motion > max(_LEAST_EXPLAINED * (without - noise), by_chance))
