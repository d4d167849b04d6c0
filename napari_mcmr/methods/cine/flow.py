"""Estimators of the flow between the frames of a cine."""

from collections.abc import Sequence

import torch
from torch import Tensor

from napari_mcmr.methods.cine import tuning
from napari_mcmr.numerics.filters import blur
from napari_mcmr.operators.warp import exponentiate, follow, jacobian_determinant, resample


def no_flow(frames: Tensor, offsets: Sequence[int]) -> dict[int, Tensor]:
    return dict.fromkeys(offsets, frames.new_zeros(len(frames), 2, *frames.shape[1:]))


def gradient_products(down: Tensor, across: Tensor, error: Tensor) -> Tensor:
    """[5, frame, read, phase]: the terms of the Lucas-Kanade equations, to be pooled over a window."""
    return torch.stack([down * down, across * across, down * across, down * error, across * error])


def least_squares_flow(pooled: Tensor, damping: float) -> Tensor:
    """[frame, 2, read, phase]: solves each pixel's 2 x 2 equations, given the pooled `gradient_products`."""
    a, c, b, u, v = pooled
    a, c = a + damping, c + damping
    return torch.stack([c * u - b * v, a * v - b * u], 1) / (a * c - b * b)[:, None]


def lucas_kanade_step(fixed: Tensor, moving: Tensor, flow: Tensor, window: float) -> Tensor:
    """A flow under which `moving` matches `fixed` better, fitted in a Gaussian window round each pixel."""
    warped = resample(moving[:, None], flow, "bicubic")[:, 0]
    down, across = torch.gradient((warped + fixed) / 2, dim=(1, 2))
    error = fixed - warped + down * flow[:, 0] + across * flow[:, 1]
    products = gradient_products(down, across, error)
    return blur(least_squares_flow(blur(products, window), tuning.FLOW_DAMPING), window / 3)


def unfolded(flow: Tensor) -> Tensor:
    """The flow itself or, if it comes near to folding, one like it that does not."""
    velocity = flow
    while jacobian_determinant(flow).min() < tuning.LEAST_AREA:
        flow, velocity = exponentiate(velocity), 0.9 * blur(velocity, 1.0)
    return flow


class ClassicalFlow:
    """Iterative Lucas-Kanade. Each call starts from the flow of the call before."""

    def __init__(self, window: float, is_cyclic: bool) -> None:
        self.window, self.is_cyclic = window, is_cyclic
        self.neighbours: dict[int, Tensor] = {}

    def __call__(self, frames: Tensor, offsets: Sequence[int]) -> dict[int, Tensor]:
        flows = {}
        for sign in {1 if offset > 0 else -1 for offset in offsets}:
            flows[sign] = step = self._to_neighbour(frames, sign)
            for offset in range(2 * sign, sign * (max(sign * offset for offset in offsets) + 1), sign):
                chained = follow(flows[offset - sign], step.roll(sign - offset, 0))
                flows[offset] = lucas_kanade_step(frames, frames.roll(-offset, 0), chained, self.window)
        return {offset: flows[offset] for offset in offsets}

    def _to_neighbour(self, frames: Tensor, sign: int) -> Tensor:
        flow = self.neighbours.get(sign)
        if flow is None:  # blurred frames let the first guess reach further
            soft, flow = blur(frames, 2.0), no_flow(frames, [sign])[sign]
            flow = lucas_kanade_step(soft, soft.roll(-sign, 0), flow, 2 * self.window)
        for _ in range(2):
            flow = lucas_kanade_step(frames, frames.roll(-sign, 0), flow, self.window)
        if not self.is_cyclic:
            flow[-1 if sign > 0 else 0] = 0
        self.neighbours[sign] = flow
        return flow
