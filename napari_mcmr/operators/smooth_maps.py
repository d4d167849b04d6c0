"""Smooth coil maps as a few coefficients [wave along read, tap, coil], the same on every grid."""

import torch
from torch import Tensor

from napari_mcmr.data.slice_data import SliceData
from napari_mcmr.numerics.fourier import centred, enlarge, unit_phasor
from napari_mcmr.operators.rigid import TAPS

WAVES = 18


def _read_basis(size: int, device: torch.device) -> Tensor:
    """[read, wave]: cosines, which need not be periodic."""
    position = centred(size, device) / size + 0.5
    return torch.cos(torch.pi * position[:, None] * torch.arange(WAVES, device=device)) + 0j


def taps(coefficients: Tensor, reads: int) -> Tensor:
    """[read, tap, coil]: the maps' Fourier series along the phase axis."""
    return (_read_basis(reads, coefficients.device) @ coefficients.flatten(1)).unflatten(1, (TAPS, -1))


def images(coefficients: Tensor, shape: tuple[int, int]) -> Tensor:
    """[coil, read, phase]."""
    device = coefficients.device
    waves = unit_phasor(2 * torch.pi * centred(TAPS, device)[:, None] * centred(shape[1], device) / shape[1])
    return taps(coefficients, shape[0]).permute(2, 0, 1) @ waves


def shading(data: SliceData, coefficients: Tensor) -> Tensor:
    """[1, read, phase]: `SliceData.shading` of these maps, which are smooth enough for a small grid."""
    return enlarge(data.shading(images(coefficients, (96, 96))), data.grid)[None]


class MapChange:
    """How samples [read, shot, echo, coil] depend on the maps, for the neighbourhoods of a fixed image.

    Changes are expressed in a whitened form [wave * tap, coil], in which this operator is nearly orthonormal,
    so that conjugate gradients can find them together with the image. Fine detail is damped the most, so the
    maps continue smoothly where there is no signal.
    """

    def __init__(self, neighbourhoods: Tensor, weights: Tensor, damping: float) -> None:
        """`weights` [shot, echo, 1] say how much each line counts; `damping` holds the change back."""
        device = neighbourhoods.device
        self.shape, self.rows = neighbourhoods.shape[:3], neighbourhoods.flatten(1, 2)
        self.conjugate_rows = self.rows.mH.contiguous()
        self.basis = _read_basis(len(self.rows), device)
        pairs = (self.basis[:, :, None] * self.basis[:, None]).flatten(1)
        gram = pairs.T @ (self.conjugate_rows @ (neighbourhoods * weights).flatten(1, 2)).flatten(1)
        gram = gram.view(WAVES, WAVES, TAPS, TAPS).transpose(1, 2).reshape(WAVES * TAPS, -1)
        cycles = torch.hypot(torch.arange(WAVES, device=device)[:, None] / 2, centred(TAPS, device))
        self.damping = ((1 + (cycles.flatten() / 2) ** 2) ** 2 * (damping * gram[0, 0].real + 10))[:, None]
        gram.diagonal().add_(self.damping[:, 0])
        factor = torch.linalg.cholesky_ex(gram).L
        self.whiten = torch.linalg.solve_triangular(
            factor, gram.new_ones(len(gram)).diag(), upper=False
        ).contiguous()
        self.colour = self.whiten.mH.contiguous()

    def coefficients(self, change: Tensor) -> Tensor:
        return (self.colour @ change).view(WAVES, TAPS, -1)

    def forward(self, coefficients: Tensor) -> Tensor:
        return (self.rows @ (self.basis @ coefficients.flatten(1)).unflatten(1, (TAPS, -1))).view(
            *self.shape, -1
        )

    def adjoint(self, samples: Tensor, coefficients: Tensor | None = None) -> Tensor:
        """The adjoint in the whitened form, plus the damping of `coefficients`."""
        total = (self.basis.T @ (self.conjugate_rows @ samples.flatten(1, 2)).flatten(1)).view(
            WAVES * TAPS, -1
        )
        return self.whiten @ (
            total if coefficients is None else total + self.damping * coefficients.flatten(0, 1)
        )
