"""The default cine method: a solve that is regularised along the flow, and a flow that follows the solve."""

from collections.abc import Iterator

import torch
from torch import Tensor, fft

from napari_mcmr.methods.cine import tuning
from napari_mcmr.methods.cine.problem import CineProblem, Step
from napari_mcmr.methods.interface import FlowEstimator
from napari_mcmr.numerics.filters import blur, paired, power, scaled
from napari_mcmr.numerics.solver import Linear, minimise
from napari_mcmr.operators.priors import total_variation
from napari_mcmr.operators.warp import Warp


class FlowPenalty:
    """Total variation from each frame to the next along the flow, and a weak one in space.

    Tissue that changes little over the whole beat is held more firmly, and the heart less.
    """

    def __init__(self, problem: CineProblem, strength: float) -> None:
        self.brightness, self.links = problem.brightness, problem.reaches(1)
        strength *= 1 + (self.brightness * tuning.MODEL_ERROR) ** 2
        self.weight = strength * tuning.TEMPORAL / self.brightness**2
        self.spatial = total_variation(
            strength * tuning.SPATIAL / self.brightness, tuning.SPATIAL_SMOOTHING * self.brightness
        )
        self.warp: Warp | None = None
        self.smoothing = tuning.FIRST_SMOOTHING
        self.coverage = problem.coverage(problem.sense.density.mean(0)) + 0.02
        turns = torch.arange(problem.frames, device=self.links.device)[:, None, None, None] / problem.frames
        self.roughness = 2 - 2 * torch.cos(2 * torch.pi * turns)
        self.inverse = 1 / self.coverage

    def follow(self, flow: Tensor) -> None:
        self.warp, self.smoothing = Warp(flow) if flow.any() else None, tuning.TEMPORAL_SMOOTHING

    def __call__(self, around: Tensor) -> Linear:
        warp, spatial = self.warp, self.spatial(around)

        def change(images: Tensor) -> Tensor:
            following = images.roll(-1, 0)
            return (warp.forward(following) if warp else following).sub_(images)

        # Changes come in patches, in space and in time, so a pixel's weight follows its neighbourhood.
        energy = blur(power(change(around)).sum(1, keepdim=True), tuning.PATCH_PX).mul_(
            self.links / self.brightness**2
        )
        energy = energy.roll(1, 0).add_(energy.roll(-1, 0)).add_(energy, alpha=2).div_(4)
        activity = (energy.mean(0) + tuning.LEAST_CHANGE**2) / tuning.TYPICAL_CHANGE**2
        energy = (energy / tuning.PLAIN_CHANGE**2).add_(1).mul_(energy.add_(self.smoothing**2))
        weights = energy.rsqrt_().mul_(self.weight * activity**-0.25).mul_(self.links)
        self.inverse = 1 / (self.coverage + 0.6 * weights.mean() * self.roughness)
        weights = paired(weights)

        def apply(images: Tensor) -> Tensor:
            pull = scaled(change(images), weights)
            return spatial(images).sub_(pull).add_((warp.adjoint(pull) if warp else pull).roll(1, 0))

        return apply

    def precondition(self, residual: Tensor) -> Tensor:
        """The inverse of the whole system if sampling and weights were even in time and space."""
        return fft.ifft(fft.ifft(fft.fft(fft.fft(residual), dim=0).mul_(self.inverse + 0j), dim=0))


def joint(
    problem: CineProblem,
    estimator: FlowEstimator,
    strength: float,
    rounds: int,
    iterations: int,
    start: Step | None = None,
) -> Iterator[Step]:
    """A first solve with no flow, then `rounds` with one. The solver keeps its direction between them."""
    penalty, total, flow = (
        FlowPenalty(problem, strength),
        (rounds + 1) * iterations,
        start.flow if start else None,
    )
    if flow is not None:
        penalty.follow(flow)
    images = start.images if start else problem.time_average()
    solver = minimise(
        problem.sense.normal,
        problem.right_hand_side,
        penalty,
        total,
        images,
        penalty.precondition,
        tuning.REFRESH,
    )
    for done, (images, change) in enumerate(solver, 1):
        yield Step(images, change, done / total, flow)
        if done % iterations == 0 and done < total:
            flow = problem.flows(estimator, images, [1])[1]
            penalty.follow(flow)
