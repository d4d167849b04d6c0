"""The exact operator of a head that moves inside coils that stay: y = P F C M x for each shot.

M is three Fourier shears, along phase, read and phase, which is unitary and sinc-exact. It starts and ends
with the phase axis in k-space, so it costs two 2D FFTs. Coil maps are smooth, so there they are a short
convolution: each measured line is a weighted sum of `TAPS` neighbouring lines of the moved head. The cost
does not depend on which lines a shot holds.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, fft

from napari_mcmr.numerics.fourier import centred, unit_phasor

TAPS = 21

_BLOCK_ELEMENTS = {"cpu": 130_000, "cuda": 64_000_000}
"""Pixels of the shots that are moved together: on a CPU, what stays in its cache."""


def to_spectrum(image: Tensor) -> Tensor:
    """Transform the phase axis, leaving it in FFT order."""
    return fft.fft(fft.ifftshift(image, -1), norm="ortho")


def from_spectrum(spectrum: Tensor) -> Tensor:
    return fft.fftshift(fft.ifft(spectrum, norm="ortho"), -1)


class Shears:
    """M for some poses [shot, 3], acting on `to_spectrum` of an image."""

    def __init__(
        self, poses: np.ndarray, shape: tuple[int, int], fov_mm: tuple[float, float], device: torch.device
    ):
        angle, shift_read, shift_phase = np.deg2rad(poses[:, 0]), poses[:, 1], poses[:, 2]
        outer, inner = np.tan(angle / 2), -np.sin(angle)
        # Half the phase shift goes into each outer shear, so that both use one table.
        outer_shift = (shift_phase - outer * shift_read) / 2
        terms = np.array([outer, outer_shift, inner, shift_read - inner * outer_shift])[..., None, None]
        outer_slope, outer_offset, inner_slope, inner_offset = torch.tensor(
            terms, dtype=torch.float32, device=device
        )
        read = centred(shape[0], device)[:, None] * (fov_mm[0] / shape[0])
        # A second forward FFT of the phase axis gives the image with that axis mirrored.
        phase = fft.ifftshift(centred(shape[1], device)).flip(0).roll(1) * (fov_mm[1] / shape[1])
        k_read, k_phase = (
            fft.fftfreq(n, fov / n / (2 * np.pi), device=device) for n, fov in zip(shape, fov_mm, strict=True)
        )
        self.outer = unit_phasor(-k_phase * (outer_slope * read + outer_offset))
        self.inner = unit_phasor(-k_read[:, None] * (inner_slope * phase + inner_offset)).div_(
            shape[0] * shape[1]
        )

    def move(self, spectrum: Tensor) -> Tensor:
        """[read, phase] to [shot, read, phase]."""
        return fft.ifft2(fft.fft2(spectrum * self.outer).mul_(self.inner), norm="forward").mul_(self.outer)

    def transpose(self, spectra: Tensor) -> Tensor:
        """The transpose of `move`. Callers conjugate around it, which spares conjugating the tables."""
        spectra = fft.fft2(fft.ifft2(spectra.mul_(self.outer), norm="forward").mul_(self.inner)).mul_(
            self.outer
        )
        return spectra[0] if len(spectra) == 1 else spectra.sum(0)


def move(image: Tensor, pose: np.ndarray, fov_mm: tuple[float, float]) -> Tensor:
    """A complex image [read, phase] in another pose."""
    shears = Shears(pose[None], (image.shape[0], image.shape[1]), fov_mm, image.device)
    return from_spectrum(shears.move(to_spectrum(image))[0])


def real_form(matrices: Tensor) -> Tensor:
    """Complex matrices [..., m, n] as real ones [..., 2m, 2n], which multiply faster when they are small."""
    rows = torch.stack([matrices, 1j * matrices], -2)
    return torch.view_as_real(rows.resolve_conj()).flatten(-2).flatten(-3, -2)


def multiply(values: Tensor, matrices: Tensor) -> Tensor:
    """Complex `values` [read, shot, echo, m] times one matrix in `real_form` for each read position."""
    product = torch.view_as_real(values).flatten(-2).flatten(1, 2) @ matrices
    return torch.view_as_complex(product.view(*values.shape[:-1], -1, 2))


def _blocks(poses: np.ndarray, size: int) -> list[tuple[slice, np.ndarray]]:
    """Shots that are handled together, and the poses to move the head to: `size` of them, or one for all."""
    if size > 2:
        return [
            (slice(n, min(n + size, len(poses))), poses[n : n + size]) for n in range(0, len(poses), size)
        ]
    edges = [0, *(np.flatnonzero(np.diff(poses, axis=0).any(1)) + 1).tolist(), len(poses)]
    return [(slice(start, stop), poses[start : start + 1]) for start, stop in pairwise(edges)]


class MovingHead:
    """P F M: for each measured line, the `TAPS` lines of the moved head around it.

    `lines` is [shot, echo]. Images are [read, phase], and neighbourhoods [read, shot, echo, tap].
    """

    def __init__(
        self, lines: Tensor, poses: np.ndarray, shape: tuple[int, int], fov_mm: tuple[float, float]
    ) -> None:
        self.shape, device = shape, lines.device
        columns = (lines[..., None] - centred(TAPS, device).long()).flatten(1) % shape[1]
        size = _BLOCK_ELEMENTS.get(device.type, 1) // (shape[0] * shape[1])
        self.blocks = [
            (
                block,
                columns[block].view(len(own), -1).expand(shape[0], -1, -1),
                Shears(own, shape, fov_mm, device),
            )
            for block, own in _blocks(poses, size)
        ]

    def neighbourhoods(self, image: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Block by block: the shots, and their neighbourhoods."""
        spectrum = to_spectrum(image)
        for block, columns, shears in self.blocks:
            values = shears.move(spectrum).transpose(0, 1).gather(2, columns)
            yield block, values.view(len(values), block.stop - block.start, -1, TAPS)

    def adjoint(self, conjugates: Iterator[Tensor]) -> Tensor:
        """The adjoint of `neighbourhoods`, given the complex conjugate of each block."""
        total: Tensor | None = None
        for (_, columns, shears), values in zip(self.blocks, conjugates, strict=True):
            spectra = values.new_zeros(columns.shape[1], *self.shape)
            spectra.transpose(0, 1).scatter_add_(2, columns, values.view(columns.shape))
            spectrum = shears.transpose(spectra)
            total = spectrum if total is None else total.add_(spectrum)
        assert total is not None
        return from_spectrum(total.conj())


def conjugating(matrices: Tensor) -> Tensor:
    """Matrices in `real_form`, changed so that their product comes out conjugated."""
    return matrices * torch.tensor([1.0, -1.0], device=matrices.device).repeat(matrices.shape[-1] // 2)
