"""The unrolled reconstruction of Pan et al. (arXiv:2209.03671), and the CG-SENSE that it starts from."""

from collections.abc import Iterator
from functools import lru_cache

from torch import Tensor

from napari_mcmr.cine.flow import FlowEstimator
from napari_mcmr.cine.problem import CineProblem, Step
from napari_mcmr.cine.warp import Warp
from napari_mcmr.numerics.penalties import Linear, tikhonov
from napari_mcmr.numerics.solver import minimise

PAPER_LAMBDA = 2.0
_CONVERGED = 0.004
"""Change in one round, as a share of the image, at which the rounds stop. It needs no reference."""


def plain_sense(problem: CineProblem, iterations: int) -> Iterator[Step]:
    """Each frame from its own lines alone."""
    solver = minimise(
        problem.sense.normal, problem.right_hand_side, tikhonov(1e-3), iterations, refresh=iterations
    )
    return (Step(images, change, done / iterations) for done, (images, change) in enumerate(solver, 1))


def window_offsets(frames: int, window: int, is_cyclic: bool) -> list[int]:
    """The other frames whose samples a frame uses, each once. A window of 0 takes all."""
    before, after = ((frames - 1) // 2, frames // 2) if is_cyclic else (frames - 1, frames - 1)
    return [offset for offset in range(-before, after + 1) if 0 < abs(offset) <= (window or frames)]


def warped_equations(problem: CineProblem, flows: dict[int, Tensor]) -> tuple[Linear, Tensor]:
    """The normal equations of the sum over t1 and t2 of |A(t2) U(t1 -> t2) x(t1) - y(t2)|^2."""

    @lru_cache(8)  # all N x N warps at once would take gigabytes
    def warp(offset: int) -> Warp:
        return Warp(flows[offset])

    def back(offset: int, images: Tensor) -> Tensor:
        return warp(offset).adjoint(images * problem.reaches(offset)).roll(offset, 0)

    def normal(images: Tensor) -> Tensor:
        total = problem.sense.normal(images)
        for offset in flows:
            total += back(offset, problem.sense.normal(warp(offset).forward(images.roll(-offset, 0))))
        return total

    return normal, sum((back(offset, problem.right_hand_side) for offset in flows), problem.right_hand_side)


def unrolled(
    problem: CineProblem,
    images: Tensor,
    estimator: FlowEstimator,
    strength: float,
    rounds: int,
    iterations: int,
    window: int,
) -> Iterator[Step]:
    """Rounds of estimating the flow and solving equation 2, from plain CG-SENSE `images`.

    Equation 2 ties a round to the one before with the weight 1 / (2 λ); `strength` multiplies that weight.
    """
    offsets = window_offsets(problem.frames, window, problem.is_cyclic)
    tie = tikhonov(strength / (2 * getattr(estimator, "paper_lambda", PAPER_LAMBDA)))  # GRAFT can learn it
    for number in range(rounds):
        flows = problem.flows(estimator, images, offsets)
        normal, right_hand_side = warped_equations(problem, flows)
        solver = minimise(normal, right_hand_side - normal(images), tie, iterations, refresh=iterations)
        for done, (update, change) in enumerate(solver, 1):
            share = update.norm() / (images + update).norm().clamp(min=1e-20)
            yield Step(images + update, change * share, (number + done / iterations) / rounds, flows[1])
        images = images + update
        if share < _CONVERGED:
            return
