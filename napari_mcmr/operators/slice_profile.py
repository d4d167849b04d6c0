"""What a slice excites in a head that has moved through its plane.

The head is a volume [layer, read, phase] with two layers for each slice. A shot sees, at each pixel, a blend
of the layers round the depth that its tilted plane has there, weighted by the slice profile. The blend is
worked out once on a few finely spaced planes, and each pixel then interpolates between two of them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from napari_mcmr.numerics.filters import paired
from napari_mcmr.numerics.fourier import centred
from napari_mcmr.operators.interface import Operator

_LAYERS_A_SLICE, _PLANES_A_LAYER = 2, 3
_SPARE_SLICES = 2
"""Layers reach this far beyond the outer slices. Further out, the head is taken to go on unchanged."""
_PROFILE_POWER = 2.6
"""The profile is exp(-|depth|^power): between a Gaussian and a box, as a real one widened by a layer is."""


def combine(matrix: Tensor, volume: Tensor) -> Tensor:
    """A real matrix [new, layer] times a complex volume [layer, read, phase]."""
    mixed = matrix @ torch.view_as_real(volume).flatten(1)
    return torch.view_as_complex(mixed.view(len(matrix), *volume.shape[1:], 2))


@dataclass(frozen=True)
class Layers:
    """Where the layers of a volume lie along the slices' normal, in mm."""

    first_slice_mm: float
    slice_step_mm: float
    slices: int
    profile_mm: float
    """Full width of the slice profile at half its height."""

    @cached_property
    def depths(self) -> np.ndarray:
        spare = _SPARE_SLICES * _LAYERS_A_SLICE
        steps = np.arange(-spare, (self.slices - 1) * _LAYERS_A_SLICE + spare + 1)
        return self.first_slice_mm + self.slice_step_mm / _LAYERS_A_SLICE * steps

    def __len__(self) -> int:
        return len(self.depths)

    def blend(self, depths: np.ndarray) -> np.ndarray:
        """[depth, layer]: the share of each layer in a slice at each depth."""
        width = max(self.profile_mm, 0.75 * self.slice_step_mm)  # a narrower one would fall between layers
        away = np.clip(depths, self.depths[0], self.depths[-1])[:, None] - self.depths
        shares = 0.5 ** (np.abs(2 * away / width) ** _PROFILE_POWER)
        shares[shares < 1e-3] = 0
        return shares / shares.sum(1, keepdims=True)


class Excitation(Operator):
    """From the layers `near` of a volume to images [plane, read, phase], with the phase axis in FFT order.

    `planes` is [plane, 3]: the depth in mm at the centre, and the slopes along read and phase.
    """

    def __init__(
        self,
        layers: Layers,
        planes: np.ndarray,
        shape: tuple[int, int],
        fov_mm: tuple[float, float],
        device: torch.device,
    ) -> None:
        self.shape, self.step_mm = shape, float(layers.depths[1] - layers.depths[0]) / _PLANES_A_LAYER
        reach = np.abs(planes[:, 1:]) @ np.divide(fov_mm, 2)
        ends = np.clip([(planes[:, 0] - reach).min(), (planes[:, 0] + reach).max()], *layers.depths[[0, -1]])
        first, last = np.floor(ends / self.step_mm)
        blend = layers.blend(self.step_mm * np.arange(first, last + 2))
        used = np.flatnonzero(blend.any(0))
        self.near = slice(int(used[0]), int(used[-1]) + 1)
        self.blend = torch.tensor(blend[:, self.near], dtype=torch.float32, device=device)

        terms = self.blend.new_tensor(planes.T[..., None, None] / self.step_mm)
        read, phase = (centred(size, device) * (fov / size) for size, fov in zip(shape, fov_mm, strict=True))
        place = (terms[0] - first + terms[1] * read[:, None]) + terms[2] * torch.fft.ifftshift(phase)
        below = place.clamp_(0, len(blend) - 1.001).floor()
        self.pixels = shape[0] * shape[1]
        pixel = torch.fft.ifftshift(torch.arange(self.pixels, device=device).view(shape), -1)
        self.index, self.fraction = below.long().mul_(self.pixels).add_(pixel), paired(place.sub_(below))

    def blended(self, layers: Tensor) -> Tensor:
        """The finely spaced planes, flattened."""
        return combine(self.blend, layers).flatten()

    def between(self, blended: Tensor, planes: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """For some of the planes, the values below and above each pixel's depth, as real pairs."""
        index = self.index[planes]
        below, above = (
            torch.view_as_real(part.index_select(0, index.flatten()).view_as(index))
            for part in (blended, blended[self.pixels :])
        )
        return below, above

    def interpolate(self, blended: Tensor, planes: slice = slice(None)) -> Tensor:
        below, above = self.between(blended, planes)
        return torch.view_as_complex(below.lerp_(above, self.fraction[planes]))

    def scatter(self, blended: Tensor, images: Tensor, planes: slice = slice(None)) -> None:
        """Add the adjoint of `interpolate` to `blended`."""
        index = self.index[planes].flatten()
        above = torch.view_as_complex(torch.view_as_real(images) * self.fraction[planes])
        blended[self.pixels :].scatter_add_(0, index, above.flatten())
        blended.scatter_add_(0, index, (images - above).flatten())

    def empty(self) -> Tensor:
        return self.blend.new_zeros(len(self.blend) * self.pixels, dtype=torch.complex64)

    def unblended(self, blended: Tensor) -> Tensor:
        """The adjoint of `blended`."""
        return combine(self.blend.T, blended.view(-1, *self.shape))

    def forward(self, layers: Tensor) -> Tensor:
        return self.interpolate(self.blended(layers))

    def adjoint(self, images: Tensor) -> Tensor:
        self.scatter(blended := self.empty(), images)
        return self.unblended(blended)
