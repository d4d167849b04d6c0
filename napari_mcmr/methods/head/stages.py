"""The stages for one TSE slice, each kept until its own input changes."""

from collections.abc import Generator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from napari_mcmr.assessment.quality import entropy_gain_percent
from napari_mcmr.calibration.prepare import SliceData
from napari_mcmr.data.architectures import MosaikShape
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import GROSS_MISFIT, Estimate, Figures, Preview, SliceResult, Verdict
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import ImageSettings, MotionSettings, Settings
from napari_mcmr.io.formats.weights import load_network
from napari_mcmr.methods.head.estimate import estimate, guarded
from napari_mcmr.methods.head.reconstruct import (
    MovingProblem,
    Problem,
    Solved,
    StillProblem,
    pose_problem,
    reconstruct,
)
from napari_mcmr.methods.head.regulariser import faintness
from napari_mcmr.methods.head.timeline import Prior, align
from napari_mcmr.methods.mosaik.estimate import predict
from napari_mcmr.methods.mosaik.lines import Lines
from napari_mcmr.methods.mosaik.network import Mosaik
from napari_mcmr.numerics.solver import finish
from napari_mcmr.operators.sense import first_image

_SOME_MISFIT, _MOST_LEFT = 0.05, 0.6
"""Above this unexplained share of the signal, a correction may leave only that part of what there was."""

_LARGE_MOTION_MM = 3.0
"""Beyond this a fit can settle on wrong poses, so half the usual misfit is already gross."""

_WORST_GAIN_PERCENT = -0.5


class RigidSlice:
    def __init__(self, scan: Scan, index: int, data: SliceData) -> None:
        self.scan, self.index, self.data = scan, index, data
        self.times = scan.shot_times(index)
        self._problem: tuple[tuple[Motion, str], Problem] | None = None
        self._uncorrected: tuple[ImageSettings, Solved] | None = None
        self._latest: Tensor | None = None

    @cached_property
    def still_image(self) -> Tensor:
        return first_image(self.data)

    @cached_property
    def _solve(self) -> partial[Generator[Preview, None, Solved]]:
        faint = faintness(self.data, self.still_image)
        return partial(reconstruct, self.data, faint, self.scan.geometry)

    @property
    def obstacle(self) -> Verdict | None:
        """Why this slice's samples cannot show motion, if they cannot."""
        if len(self.times) == 1:
            return "no echo trains to compare"
        if self.data.samples.shape[1] == 1:
            return "one coil cannot show motion"
        return "too little signal" if self.data.is_blank else None

    def estimate(self, prior: Prior, settings: MotionSettings) -> Generator[Preview, None, Estimate]:
        if settings.method == "sense":
            return Estimate(Motion.still(self.times), is_trusted=False)
        motion = Motion.of_poses(self.times, prior.poses)
        if self.obstacle:  # the other slices carry it
            return Estimate(motion, is_trusted=False)
        if "mosaik" in (settings.method, settings.start):
            network = load_network(Mosaik, MosaikShape, "mosaik", settings.weights, self.data.device)
            lines = Lines.of(self.scan, self.index, network.shape, self.data.device)
            for motion in predict(network, lines, self.times, settings.passes):
                yield Preview("Running the network", 0.1, motion=motion)
            if settings.method == "mosaik":
                return guarded(self.data, self.still_image, motion, prior)
            motion = replace(motion, poses=align(motion.poses, motion.weights, prior))
        return (yield from estimate(self.data, self.still_image, motion, prior, settings))

    def uncorrected_image(self, settings: Settings) -> np.ndarray:
        return self._plain(settings.image).image

    def _plain(self, settings: ImageSettings) -> Solved:
        """With the same regulariser as the corrected image, so that the two differ by motion alone."""
        if self._uncorrected is None or self._uncorrected[0] != settings:
            problem = StillProblem(self.data, self.still_image, np.zeros(3))
            self._uncorrected = settings, finish(self._solve(problem, settings))
        return self._uncorrected[1]

    def reconstruct(
        self, motion: Motion, settings: ImageSettings, is_estimated: bool
    ) -> Generator[Preview, None, SliceResult]:
        """The result for a motion. An earlier result gives a quick first picture, and has no other effect."""
        if motion.is_still and not motion.poses.any():
            after = self._plain(settings)
        else:
            if first := self._first_picture(motion, settings):
                yield first
            key = motion, settings.operator
            if self._problem is None or self._problem[0] != key:
                self._problem = None  # its tables are large
                self._problem = key, (yield from pose_problem(self.data, self.still_image, *key))
            after = yield from self._solve(self._problem[1], settings, is_shown=first is None)
            self._latest = after.solution
        before = self._plain(settings)
        figures = self._assess(motion, before, after, is_estimated)
        return SliceResult(
            figures, after.image, before.image, motion, line_residuals=np.sqrt(after.residuals)
        )

    def _first_picture(self, motion: Motion, settings: ImageSettings) -> Preview | None:
        """One iteration from the latest image, with the latest maps."""
        if (
            self._problem is None
            or self._latest is None
            or not isinstance(problem := self._problem[1], MovingProblem)
        ):
            return None
        if motion != self._problem[0][0]:
            problem = MovingProblem(
                self.data, replace(problem.model.state, poses=motion.poses, weights=motion.weights)
            )
        return next(self._solve(problem, settings, self._latest))

    def _assess(self, motion: Motion, before: Solved, after: Solved, is_estimated: bool) -> Figures:
        shots = self.data.readouts["shot"]
        residuals = np.array(
            [before.residuals.mean(), np.average(after.residuals, weights=motion.weights[shots])]
        )
        misfit_before, misfit_after = map(self.data.unexplained, residuals)
        gain = entropy_gain_percent(np.abs(before.image), np.abs(after.image))
        verdict: Verdict
        if self.obstacle:
            verdict = self.obstacle
        elif motion.is_still and not is_estimated:
            verdict = "not corrected"
        elif misfit_after > GROSS_MISFIT or motion.has_wide_gaps:
            verdict = "motion remains"
        elif motion.is_still:
            is_doubtful = misfit_after > _SOME_MISFIT and not self.data.is_order_known
            verdict = "motion remains" if is_doubtful else "no motion found"
        else:
            allowed = max(_SOME_MISFIT, _MOST_LEFT * misfit_before)
            if motion.extent_mm > _LARGE_MOTION_MM:
                allowed = min(allowed, GROSS_MISFIT / 2)
            is_poor = misfit_after > allowed or residuals[1] > 1.02 * residuals[0]
            verdict = "motion remains" if is_poor or gain < _WORST_GAIN_PERCENT else "corrected"
        return Figures(
            slice=self.index,
            verdict=verdict,
            residual_before=residuals[0] ** 0.5,
            residual_after=residuals[1] ** 0.5,
            entropy_gain_percent=gain,
            signal_to_noise=self.data.level,
            motion_mm=motion.extent_mm,
            rejected_shots=int((motion.weights == 0).sum()),
            shot_residuals=np.sqrt(np.bincount(shots, after.residuals) / np.bincount(shots)).tolist(),
            convergence=after.convergence,
        )
