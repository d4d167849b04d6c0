"""Estimators of the flow between the frames of a cine."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from napari_mcmr.numerics.filters import blur
from napari_mcmr.operators.warp import exponentiate, follow, jacobian_determinant, resample

FlowEstimator = Callable[[Tensor, Sequence[int]], dict[int, Tensor]]
"""Takes magnitudes [frame, read, phase] of a brightness near 1, and frame offsets. For each offset it gives
a flow [frame, 2, read, phase]: how many pixels away each pixel of frame t is in frame t + offset, which
wraps round."""

_DAMPING = 2e-4
"""Squared gradient below which a patch is too flat to show motion, and gets none."""

_LEAST_AREA = 0.1


def no_flow(frames: Tensor, offsets: Sequence[int]) -> dict[int, Tensor]:
    return dict.fromkeys(offsets, frames.new_zeros(len(frames), 2, *frames.shape[1:]))


def lucas_kanade_step(fixed: Tensor, moving: Tensor, flow: Tensor, window: float) -> Tensor:
    """A flow under which `moving` matches `fixed` better, fitted in a Gaussian window round each pixel."""
    warped = resample(moving[:, None], flow, "bicubic")[:, 0]
    down, across = torch.gradient((warped + fixed) / 2, dim=(1, 2))
    error = fixed - warped + down * flow[:, 0] + across * flow[:, 1]
    products = torch.stack([down * down, across * across, down * across, down * error, across * error])
    a, c, b, u, v = blur(products, window)
    a, c = a + _DAMPING, c + _DAMPING
    return blur(torch.stack([c * u - b * v, a * v - b * u], 1) / (a * c - b * b)[:, None], window / 3)


def unfolded(flow: Tensor) -> Tensor:
    """The flow itself or, if it comes near to folding, one like it that does not."""
    velocity = flow
    while jacobian_determinant(flow).min() < _LEAST_AREA:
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
