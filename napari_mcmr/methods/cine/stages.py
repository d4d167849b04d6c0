"""The stages for one cine slice."""

from collections.abc import Generator, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_mcmr.assessment.quality import entropy_gain_percent, longest_flow
from napari_mcmr.calibration.display import padded_shape, render
from napari_mcmr.calibration.prepare import SliceData
from napari_mcmr.data.architectures import GraftShape
from napari_mcmr.data.outcome import GROSS_MISFIT, Figures, Preview, SliceResult, Verdict
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import Settings
from napari_mcmr.io.formats.weights import load_network
from napari_mcmr.methods.cine.flow import ClassicalFlow, FlowEstimator, no_flow
from napari_mcmr.methods.cine.joint import joint
from napari_mcmr.methods.cine.problem import CineProblem, Step
from napari_mcmr.methods.cine.unrolled import plain_sense, unrolled
from napari_mcmr.methods.graft.estimator import GraftFlow
from napari_mcmr.methods.graft.network import Graft
from napari_mcmr.numerics.fourier import enlarge, fit_centre
from napari_mcmr.numerics.solver import last
from napari_mcmr.operators.warp import jacobian_determinant


class CineSlice:
    def __init__(self, scan: Scan, index: int, data: SliceData) -> None:
        self.scan, self.index, self.data = scan, index, data
        self.shading = data.shading(data.maps)
        self._latest: Step | None = None

    def _render(self, images: Tensor) -> np.ndarray:
        return render(images, self.shading, self.data, self.scan.geometry)

    def _follow(
        self, steps: Iterator[Step], stage: str, start: float, share: float, is_shown: bool
    ) -> Generator[Preview, None, tuple[Step, list[float]]]:
        """Pass a method's steps on as previews; give the last, and the history of changes."""
        changes = []
        for step in steps:
            changes.append(step.change)
            yield Preview(
                stage, start + share * step.fraction, partial(self._render, step.images) if is_shown else None
            )
        return step, torch.stack(changes).tolist()

    def _problem(self, settings: Settings) -> CineProblem:
        protocol = self.scan.protocol
        return CineProblem(
            self.data, protocol.frames, protocol.gating == "retrospective", settings.cine.excluded_frames
        )

    def _estimator(self, settings: Settings, is_cyclic: bool) -> FlowEstimator:
        if settings.cine.flow == "graft":
            network = load_network(Graft, GraftShape, "graft", settings.motion.weights, self.data.device)
            return GraftFlow(network, is_cyclic)
        return no_flow if settings.cine.flow == "none" else ClassicalFlow(settings.cine.smoothness, is_cyclic)

    def uncorrected_image(self, settings: Settings) -> np.ndarray:
        return self._render(last(plain_sense(self._problem(settings), settings.image.iterations)).images)

    def reconstruct(
        self, settings: Settings, estimator: FlowEstimator | None = None
    ) -> Generator[Preview, None, SliceResult]:
        """An earlier result gives a quick first picture, and has no other effect."""
        method, cine, image = settings.motion.method, settings.cine, settings.image
        problem = self._problem(settings)
        estimator = estimator or self._estimator(settings, problem.is_cyclic)
        is_warm = self._latest is not None and method == "joint"
        if is_warm:
            yield from self._follow(
                joint(problem, estimator, image.strength, 0, 3, self._latest), "Reconstructing", 0, 0, True
            )
        plain, changes = yield from self._follow(
            plain_sense(problem, image.iterations), "Plain SENSE", 0, 0.1, method == "sense"
        )
        best = plain
        if method == "joint":
            steps = joint(problem, estimator, image.strength, cine.rounds, image.iterations)
        else:
            steps = unrolled(
                problem,
                plain.images,
                estimator,
                image.strength,
                cine.rounds,
                image.iterations,
                cine.window,
                cine.decay,
            )
        if method != "sense":
            best, changes = yield from self._follow(steps, "Reconstructing", 0.1, 0.9, not is_warm)
        self._latest = best
        return self._assess(
            problem, plain, best, changes, has_motion_model=method != "sense" and estimator is not no_flow
        )

    def _assess(
        self, problem: CineProblem, plain: Step, best: Step, changes: list[float], has_motion_model: bool
    ) -> SliceResult:
        geometry, frames = self.scan.geometry, self.data.readouts["frame"]
        uncorrected, corrected = self._render(plain.images), self._render(best.images)
        flow = no_flow(best.images[:, 0].real, [1])[1] if best.flow is None else best.flow
        pixel_mm = flow.new_tensor(np.divide(geometry.grid_fov_mm, geometry.grid))[:, None, None]
        flow_mm = fit_centre(enlarge(flow * pixel_mm, padded_shape(geometry)), geometry.matrix).cpu().numpy()
        misfits = [problem.sense.residuals(step.images).cpu().numpy() for step in (plain, best)]
        before, after = (
            np.average(misfit, weights=problem.sense.weights.cpu().numpy()) for misfit in misfits
        )
        verdict: Verdict
        if self.data.is_blank:
            verdict = "too little signal"
        elif not has_motion_model:
            verdict = "not corrected"
        else:
            verdict = "motion remains" if self.data.unexplained(after) > GROSS_MISFIT else "corrected"
        counts = np.bincount(frames, minlength=problem.frames)
        figures = Figures(
            slice=self.index,
            verdict=verdict,
            residual_before=before**0.5,
            residual_after=after**0.5,
            entropy_gain_percent=entropy_gain_percent(np.abs(uncorrected), np.abs(corrected)),
            signal_to_noise=self.data.level,
            motion_mm=longest_flow(flow_mm),
            least_jacobian=float(jacobian_determinant(flow).min()),
            shot_residuals=np.sqrt(
                np.bincount(frames, misfits[1], problem.frames) / np.maximum(counts, 1)
            ).tolist(),
            convergence=changes,
        )
        return SliceResult(figures, corrected, uncorrected, flow=flow_mm, line_residuals=np.sqrt(misfits[1]))
