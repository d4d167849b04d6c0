"""The paper's input: four chosen coils, in two real parts, as z-scores."""

import torch
from torch import Tensor

from napari_mcmr.methods.mosaik.lines import Lines
from napari_mcmr.numerics.filters import power
from napari_mcmr.numerics.fourier import to_image

COILS = 4
_CANDIDATES = 16


def select_coils(images: Tensor) -> Tensor:
    """[example, 4] from magnitudes [example, coil, rows, columns]: of the 16 best, the least alike.

    The noise is the median of the finest diagonal Haar wavelet coefficients. With fewer than four coils, some
    are taken twice.
    """
    detail = images.diff(dim=2)[:, :, ::2].diff(dim=3)[..., ::2]
    quality = images.mean((2, 3)) / detail.flatten(2).abs().median(2).values.clamp(min=1e-20)
    best = quality.argsort(dim=1, descending=True, stable=True)[:, :_CANDIDATES]
    pixels = images.flatten(2).take_along_dim(best[..., None], 1)
    pixels = torch.nn.functional.normalize(pixels - pixels.mean(2, keepdim=True), dim=2)
    likeness = (pixels @ pixels.mT).abs() + 2 * torch.eye(best.shape[1], device=images.device)
    chosen = torch.zeros_like(best[:, :1])
    for _ in range(COILS - 1):
        closest = likeness.take_along_dim(chosen[..., None], 1).amax(1)
        chosen = torch.cat([chosen, closest.argmin(1, keepdim=True)], 1)
    return best.gather(1, chosen)


def paper_channels(lines: Lines, representation: str) -> Tensor:
    """[example, 8, line, read]: the first part of each coil, then the second."""
    chosen = select_coils(power(to_image(lines.on_grid()[0].transpose(1, 2))).sqrt())
    samples = lines.samples.transpose(1, 2).take_along_dim(chosen[..., None, None], 1)
    if representation == "log-polar":
        energy = power(samples)
        parts = [(energy + 1e-12 * energy.amax((1, 2, 3), keepdim=True) + 1e-30).log(), samples.angle()]
    else:
        parts = [samples.real, samples.imag]
    channels = torch.cat(parts, 1)
    spread, mean = torch.std_mean(channels, (2, 3), keepdim=True)
    return (channels - mean) / spread.clamp(min=1e-20)
