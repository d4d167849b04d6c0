"""The `joint` estimate of one slice's motion, which is kept only if it helps."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np
from torch import Tensor

from napari_mcmr.assessment.quality import entropy
from napari_mcmr.calibration.prepare import SliceData
from napari_mcmr.data.motion import Motion, compose, displacement_mm, invert
from napari_mcmr.data.outcome import Estimate, Preview
from napari_mcmr.data.settings import MotionSettings
from napari_mcmr.methods.head.fit import Fit, passes, wide_passes
from napari_mcmr.methods.head.gauss_newton import gauss_newton_step
from napari_mcmr.methods.head.model import Level, Model, State
from napari_mcmr.methods.head.timeline import Prior, align, typical_pose
from napari_mcmr.methods.head.turns import MOST_SHOTS, find_turns
from napari_mcmr.numerics.filters import power
from napari_mcmr.operators import smooth_maps
from napari_mcmr.operators.sense import Sense
from napari_mcmr.operators.smooth_maps import STIFF, SUPPLE

_LEAST_MOTION_PX = 0.1
_SAME_POSE_MM, _SAME_POSE_PX = 0.025, 0.06
_LEAST_EXPLAINED = 0.15
_LEAST_SHARPENING = 0.002
_OPEN_MM = 4.0
"""A shot whose pose the timeline knows no better than this may have started too far off."""
_LARGE_MISFIT = 0.12
"""Any large movement leaves more than this share of the signal unexplained by a still head."""
_MOST_DISAGREEMENT_DEG, _SAME_FIT_MM = 2.0, 1.0
_CLEARLY_BETTER, _BY_CHANCE = 0.5, 0.04


def estimate(
    data: SliceData, still_image: Tensor, start: Motion, prior: Prior, settings: MotionSettings
) -> Generator[Preview, None, Estimate]:
    """The motion that best explains a slice's samples, in the head pose of the timeline behind `prior`."""
    coarse, middle, fine = passes(data.grid, len(start.times))
    fit = Fit(data, still_image, start, prior, settings.reject)
    yield from fit.refine(coarse, middle)
    if len(start.times) <= MOST_SHOTS and _may_be_stuck(fit):
        fit = yield from _second_opinion(fit)
    if held := _held_still(data, fit.level, fit.state, _aligned(fit.motion, prior), prior):
        return held
    yield from fit.refine(fine)
    motion = _aligned(fit.motion, prior)
    poses = _in_runs(motion.poses, min(_SAME_POSE_MM, _SAME_POSE_PX * data.pixel_mm))
    return Estimate(replace(motion, poses=poses), is_trusted=not motion.has_wide_gaps)


def _may_be_stuck(fit: Fit) -> bool:
    """After a large movement, the shots before and after it can each settle on a head of their own."""
    is_open = (fit.prior.spread_mm > _OPEN_MM) & np.logical_not(fit.prior.is_rejected)
    if not is_open.any():
        return False
    still_misfit = float(Sense(fit.data).residuals(fit.still_image[None, None]).mean())
    return fit.data.unexplained(still_misfit) > _LARGE_MISFIT and bool(
        (fit.state.weights[is_open] < 1).any()
        or np.std(find_turns(fit.data) - fit.motion.poses[:, 0]) > _MOST_DISAGREEMENT_DEG
    )


def _second_opinion(fit: Fit) -> Generator[Preview, None, Fit]:
    """A fit that starts from `find_turns`, if that is clearly better, and otherwise the first."""
    first, shots = fit.motion, len(fit.motion.times)
    turned = replace(first, poses=np.outer(find_turns(fit.data), [1, 0, 0]))
    unaided = replace(Prior.blind(shots), is_rejected=fit.prior.is_rejected)
    other = Fit(fit.data, fit.still_image, turned, unaided, fit.may_reject)
    coarse, middle, _ = passes(fit.data.grid, shots)
    yield from other.refine(*wide_passes(shots), coarse)
    apart = replace(first, poses=compose(invert(first.poses), other.motion.poses)).extent_mm
    if apart < _SAME_FIT_MM and (other.motion.weights[first.weights < 1] < 1).all():
        return fit
    yield from other.refine(middle)
    # Wrong rotations fit a round object as well as the right ones, or by chance a little better.
    return other if fit.misfit() - other.misfit() > _CLEARLY_BETTER + _BY_CHANCE * shots else fit


def _aligned(motion: Motion, prior: Prior) -> Motion:
    return replace(motion, poses=align(motion.poses, motion.weights, prior))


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
    motion = _aligned(motion, prior)
    level = Level.of(data, passes(data.grid, len(motion.times))[1].shape)
    state = State.still(level, still_image).posed(level, motion.poses, motion.weights)
    for stiffness in (STIFF, 10 * SUPPLE, 10 * SUPPLE):
        state = gauss_newton_step(Model(level, state), None, 8, stiffness)
    return _held_still(data, level, state, motion, prior) or Estimate(motion, is_trusted=True)


def _held_still(data: SliceData, level: Level, state: State, motion: Motion, prior: Prior) -> Estimate | None:
    """Do no harm: one pose throughout, if the motion is too small to matter or explains too little."""
    least_mm = _LEAST_MOTION_PX * data.pixel_mm
    is_small = motion.extent_mm < least_mm
    if not is_small and (
        prior.confirms(motion) or _explains_more(level, state, not prior.is_blind, data.is_order_known)
    ):
        return None
    pose = typical_pose(motion.poses if is_small else prior.poses, motion.weights)
    held = Motion.still(motion.times, pose * (displacement_mm(pose) > least_mm))
    return Estimate(replace(held, weights=motion.weights), is_trusted=is_small)


def _entropy(state: State) -> float:
    shape = state.image.shape[0], state.image.shape[1]
    return entropy(
        (power(smooth_maps.images(state.maps, shape)).sum(0) * power(state.image)).sqrt().cpu().numpy()
    )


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
