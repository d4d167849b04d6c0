"""Warping by a flow [frame, 2, read, phase] in pixels: the result at r is the image at r + flow(r)."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_mcmr.numerics.filters import paired
from napari_mcmr.operators.interface import Operator


def resample(images: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    """Warp real images [frame, channel, read, phase] once. For a solver, use `Warp`."""
    rows, columns = flow.shape[-2:]
    read = (flow[:, 0] + torch.arange(rows, device=flow.device)[:, None]) * (2 / (rows - 1)) - 1
    phase = (flow[:, 1] + torch.arange(columns, device=flow.device)) * (2 / (columns - 1)) - 1
    return functional.grid_sample(images, torch.stack([phase, read], -1), mode, "border", align_corners=True)


def follow(first: Tensor, second: Tensor) -> Tensor:
    """The flow of a pixel that follows `first` and then `second`."""
    return first + resample(second, first)


def jacobian_determinant(flow: Tensor) -> Tensor:
    """[frame, read, phase]: the local change of area. The flow folds where it is not positive."""
    down, across = torch.gradient(flow, dim=(2, 3))
    return (1 + down[:, 0]) * (1 + across[:, 1]) - across[:, 0] * down[:, 1]


def exponentiate(velocity: Tensor, squarings: int = 4) -> Tensor:
    """Scaling and squaring: many small steps, none of which can fold."""
    flow = velocity / 2**squarings
    for _ in range(squarings):
        flow = follow(flow, flow)
    return flow


class _AxisWarp:
    """Cubic interpolation along one axis of complex images [frame, set, read, phase]."""

    def __init__(self, shift: Tensor, axis: int) -> None:
        size, whole = shift.shape[axis], shift.floor()
        base = whole.long() + torch.arange(size, device=shift.device).view(-1, *[1] * (-1 - axis))
        t = (shift - whole)[:, None]
        s = 1 - t
        # Keys' kernel with a = -0.75, which blurs less than Catmull-Rom.
        weights = (
            -0.75 * t * s * s,
            (1.25 * t - 2.25) * t * t + 1,
            (1.25 * s - 2.25) * s * s + 1,
            -0.75 * s * t * t,
        )
        self.axis = axis
        self.taps = [
            ((base + tap - 1).clamp_(0, size - 1)[:, None], paired(weight))
            for tap, weight in enumerate(weights)
        ]

    def forward(self, images: Tensor) -> Tensor:
        warped = torch.zeros_like(images)
        for index, weight in self.taps:
            torch.view_as_real(warped).addcmul_(
                torch.view_as_real(images.gather(self.axis, index.expand_as(images))), weight
            )
        return warped

    def adjoint(self, images: Tensor) -> Tensor:
        spread = torch.zeros_like(images)
        for index, weight in self.taps:
            spread.scatter_add_(
                self.axis, index.expand_as(images), torch.view_as_complex(torch.view_as_real(images) * weight)
            )
        return spread


class Warp(Operator):
    """A cubic warp of complex images [frame, set, read, phase], with its exact adjoint.

    It interpolates along one axis and then the other, which takes 8 taps where one 2D pass takes 16.
    """

    def __init__(self, flow: Tensor) -> None:
        # The first pass must move each pixel as the one that the second pass will put it in.
        back_along_phase = torch.stack([torch.zeros_like(flow[:, 1]), -flow[:, 1]], 1)
        self.read = _AxisWarp(resample(flow[:, :1], back_along_phase)[:, 0], -2)
        self.phase = _AxisWarp(flow[:, 1], -1)

    def forward(self, images: Tensor) -> Tensor:
        return self.phase.forward(self.read.forward(images))

    def adjoint(self, images: Tensor) -> Tensor:
        return self.read.adjoint(self.phase.adjoint(images))
