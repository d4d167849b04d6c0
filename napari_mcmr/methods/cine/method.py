"""The cine methods: plain SENSE, and the default, which follows the flow between frames."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_mcmr.calibration.display import render
from napari_mcmr.data.architectures import GraftShape
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Preview, Solution, Solved, Steps
from napari_mcmr.data.settings import ImageSettings
from napari_mcmr.methods.cine.flow import ClassicalFlow, no_flow
from napari_mcmr.methods.cine.joint import joint
from napari_mcmr.methods.cine.problem import CineProblem, Step
from napari_mcmr.methods.graft.estimator import GraftFlow
from napari_mcmr.methods.graft.network import Graft
from napari_mcmr.methods.interface import FlowEstimator, Method
from napari_mcmr.methods.solving import Equations, follow, with_own_prior
from napari_mcmr.numerics.fourier import enlarge, fit_centre
from napari_mcmr.numerics.solver import finish, last
from napari_mcmr.operators.encoding import Encoding
from napari_mcmr.operators.warp import jacobian_determinant

_PLAIN_ITERATIONS = ImageSettings().iterations


class CineMethod(Method):
    """A subclass gives the `steps` of its solve."""

    fills_a_cpu = True

    @abstractmethod
    def steps(self, problem: CineProblem, plain: Tensor) -> Iterator[Step]:
        """`plain` is the CG-SENSE image [frame, set, read, phase]."""

    def first_picture(self, index: int) -> Preview | None:
        """A quick guess from the slice's latest result."""
        return None

    def problem(self, index: int) -> CineProblem:
        protocol, loaded, excluded = (
            self.scan.protocol,
            self.workspace.load(index),
            self.settings.cine.excluded_frames,
        )
        is_cyclic = protocol.gating == "retrospective"
        return loaded.cached(
            "problem", excluded, lambda: CineProblem(loaded.data, protocol.frames, is_cyclic, excluded)
        )

    def estimator(self, problem: CineProblem) -> FlowEstimator:
        if self.own.flow_estimator:
            return self.own.flow_estimator
        cine = self.settings.cine
        if cine.flow == "graft":
            return GraftFlow(self.workspace.network(Graft, GraftShape, "graft"), problem.is_cyclic)
        return no_flow if cine.flow == "none" else ClassicalFlow(cine.smoothness, problem.is_cyclic)

    def shown(self, problem: CineProblem, images: Tensor) -> np.ndarray:
        return render(images, problem.shading, problem.data, self.scan.geometry)

    def _solved(self, problem: CineProblem, images: Tensor, changes: list[float]) -> Solved:
        return Solved(self.shown(problem, images), problem.sense.misfits(images).cpu().numpy(), changes)

    def _plain(self, index: int, iterations: int) -> tuple[Solved, Tensor]:
        problem = self.problem(index)

        def solve() -> tuple[Solved, Tensor]:
            images, changes = finish(follow(problem.sense.steps(iterations), iterations, None))
            return self._solved(problem, images, changes), images

        return self.workspace.load(index).cached(
            "plain" if iterations == _PLAIN_ITERATIONS else "start",
            (self.settings.cine.excluded_frames, iterations),
            solve,
        )

    def uncorrected(self, index: int) -> Solved:
        """Plain CG-SENSE, the same whatever the method."""
        return self._plain(index, _PLAIN_ITERATIONS)[0]

    def reconstruct(self, index: int, motions: Mapping[int, Motion]) -> Steps[dict[int, Solution]]:
        problem, geometry, changes = self.problem(index), self.scan.geometry, []
        if first := self.first_picture(index):
            yield first
        solved, plain = self._plain(index, self.settings.image.iterations)
        step = Step(plain, plain.new_zeros(()), 1.0)
        for step in self.steps(problem, plain):
            changes.append(step.change)
            yield Preview(
                "Reconstructing", step.fraction, None if first else partial(self.shown, problem, step.images)
            )
        self.workspace.load(index).kept["step"] = None, step
        if changes:
            solved = self._solved(problem, step.images, torch.stack(changes).tolist())
        flow = no_flow(step.images[:, 0].real, [1])[1] if step.flow is None else step.flow
        pixel_mm = flow.new_tensor(np.divide(geometry.grid_fov_mm, geometry.grid))[:, None, None]
        solution = Solution(
            solved,
            self.uncorrected(index),
            problem.sense.weights.cpu().numpy(),
            flow=fit_centre(enlarge(flow * pixel_mm, geometry.padded_matrix), geometry.matrix).cpu().numpy(),
            least_jacobian=float(jacobian_determinant(flow).min()),
            static=problem.sense.misfits(step.images.mean(0, keepdim=True).expand_as(plain))
            .mean(1)
            .cpu()
            .numpy(),
            has_motion_model=bool(changes) and self.estimator(problem) is not no_flow,
        )
        return {index: solution}

    def encoding(self, index: int, motions: Mapping[int, Motion]) -> tuple[Encoding, Tensor, Tensor]:
        problem = self.problem(index)
        return problem.sense, problem.data.maps, problem.time_average()


class CineSense(CineMethod):
    def steps(self, problem: CineProblem, plain: Tensor) -> Iterator[Step]:
        return iter(())


class CineJoint(CineMethod):
    def steps(self, problem: CineProblem, plain: Tensor) -> Iterator[Step]:
        image = self.settings.image
        steps = joint(
            problem, self.estimator(problem), image.strength, self.settings.cine.rounds, image.iterations
        )
        for step in steps:
            yield step
        # The user's prior takes over from the finished image, whose flow is kept.
        equations = Equations(problem.sense.normal, problem.right_hand_side)
        for images, change in with_own_prior(equations, step.images, image, image.iterations, self.own) or ():
            yield Step(images, change, 1.0, step.flow)

    def first_picture(self, index: int) -> Preview | None:
        if (latest := self.workspace.load(index).latest("step")) is None:
            return None
        problem = self.problem(index)
        images = last(joint(problem, no_flow, self.settings.image.strength, 0, 2, latest)).images
        return Preview("Reconstructing", 0.0, partial(self.shown, problem, images))
