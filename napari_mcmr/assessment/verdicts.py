"""From what a method made of a slice to its figures and verdict. No method judges itself."""

import numpy as np

from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Figures, SliceResult, Solution, Verdict
from napari_mcmr.data.poses import in_frame
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.slice_data import SliceData
from napari_mcmr.data.trajectory import in_kind
from napari_mcmr.numerics.quality import entropy_gain_percent, longest_flow

_GROSS_MISFIT = 0.2
"""Unexplained share of the signal above which motion remains. Flow and fat leave a tenth in still scans."""
_SOME_MISFIT, _MOST_LEFT = 0.05, 0.6
"""Above this unexplained share of the signal, a correction may leave only that part of what there was."""
_LARGE_MOTION_MM = 3.0
"""Beyond this a fit can settle on wrong poses, so half the usual misfit is already gross."""
_WORST_GAIN_PERCENT = -0.5
"""Ghosts raise the entropy, so a correction must not."""
_MOST_UNSEEN = 0.1
"""The share of a slice that may have left the stack. What no shot saw is filled in from its neighbours."""


def assess(scan: Scan, index: int, data: SliceData, solution: Solution) -> SliceResult:
    before, after, motion = solution.uncorrected, solution.corrected, solution.motion
    residuals = [float(np.average(own.residuals, weights=solution.weights)) for own in (before, after)]
    gain = entropy_gain_percent(np.abs(before.image), np.abs(after.image))
    if motion is None:
        groups, count = data.readouts["frame"], scan.protocol.frames
        motion_mm = 0.0 if solution.flow is None else longest_flow(solution.flow)
    else:
        groups, count = data.readouts["shot"], len(motion.times)
        centred = in_frame(motion.poses, scan.geometry.frame(index)) if motion.is_in_space else motion.poses
        motion_mm = Motion(motion.times, centred, motion.weights).extent_mm
    figures = Figures(
        slice=index,
        verdict=_verdict(data, solution, residuals, gain, motion_mm),
        residual_before=residuals[0] ** 0.5,
        residual_after=residuals[1] ** 0.5,
        entropy_gain_percent=gain,
        signal_to_noise=data.level,
        motion_mm=motion_mm,
        motion_model=motion and ("through-plane" if motion.is_in_space else "in-plane"),
        rejected_shots=int((motion.weights == 0).sum()) if motion else 0,
        least_jacobian=solution.least_jacobian,
        shot_residuals=np.sqrt(
            np.bincount(groups, after.residuals, count) / np.bincount(groups, minlength=count).clip(1)
        ).tolist(),
        convergence=after.convergence,
    )
    in_plane = motion and in_kind(motion, 3, scan.geometry, index)
    return SliceResult(figures, after.image, before.image, in_plane, solution.flow, np.sqrt(after.residuals))


def _verdict(
    data: SliceData, solution: Solution, residuals: list[float], gain: float, motion_mm: float
) -> Verdict:
    motion, (before, after) = solution.motion, map(data.unexplained, residuals)
    if motion and data.obstacle:
        return data.obstacle
    if data.is_blank:
        return "too little signal"
    if not solution.has_motion_model:
        return "not corrected"
    if not after <= _GROSS_MISFIT or solution.unseen > _MOST_UNSEEN:
        return "motion remains"
    if motion is None:
        return "corrected"
    # With six parameters, shots are weighed down by degrees, and the neighbouring slices fill in.
    if (motion.weights == 0).mean() >= 0.25 if motion.is_in_space else motion.has_wide_gaps:
        return "motion remains"
    if motion.is_still:
        return "motion remains" if after > _SOME_MISFIT and not data.is_order_known else "no motion found"
    allowed = max(_SOME_MISFIT, _MOST_LEFT * before)
    if motion_mm > _LARGE_MOTION_MM:
        allowed = min(allowed, _GROSS_MISFIT / 2)
    is_poor = after > allowed or residuals[1] > 1.02 * residuals[0]
    # A slice that is shown at another depth holds other anatomy, whose entropy says nothing.
    return (
        "motion remains"
        if is_poor or (gain < _WORST_GAIN_PERCENT and not motion.is_in_space)
        else "corrected"
    )
