"""The penalty on a TSE image. Its weights are set from the noise, and never from the data's scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, fft

from napari_mcmr.calibration.prepare import SliceData
from napari_mcmr.data.settings import ImageSettings
from napari_mcmr.numerics.filters import blur, power
from napari_mcmr.operators import priors
from napari_mcmr.operators.priors import Linear, Penalty

TV_WEIGHT = 0.15
"""In units of the noise. It takes about as much noise out of flat tissue as it leaves in."""

_FAINT_WEIGHT, _MOST_FAINT_WEIGHT = 0.2, 3.0
_LEAST_DENSITY = 0.2


def faintness(data: SliceData, still_image: Tensor) -> Tensor:
    """[read, phase] in FFT order: a weight that is 0 wherever k-space holds more signal than noise.

    It is that of a Wiener filter for the slice's own smoothed spectrum, which motion hardly changes.
    """
    spectrum = fft.fftshift(power(fft.fft2(still_image, norm="ortho")))
    signal = fft.ifftshift(blur(spectrum, min(data.grid) / 64)) - 1 / line_density(data)
    return (_FAINT_WEIGHT / signal.clamp(min=1e-6) - _FAINT_WEIGHT).clamp(0, _MOST_FAINT_WEIGHT)


def line_density(data: SliceData) -> float:
    """How often the average line was measured, between the first and the last."""
    return len(data.readouts) / float(np.ptp(data.readouts["line"].astype(int)) + 1)


def _filter(weights: Tensor) -> Linear:
    weights = weights + 0j
    return lambda image: fft.ifft2(fft.fft2(image).mul_(weights))


@dataclass(frozen=True)
class Regulariser:
    penalty: Penalty
    spectrum: Tensor
    """[read, phase] in FFT order: roughly what the penalty weighs each frequency by."""

    @classmethod
    def of(cls, data: SliceData, faint: Tensor, settings: ImageSettings) -> Self:
        """`faint` is the slice's `faintness`."""
        strength = settings.strength
        if settings.regulariser == "tikhonov":  # noise over signal power, for tissue of half the brightest
            weight = strength * min(4 / max(data.level, 1) ** 2, 0.1)
            return cls(priors.tikhonov(weight), torch.full_like(faint, weight))
        variation, damp = priors.total_variation(strength * TV_WEIGHT, 1.0), _filter(strength * faint)

        def penalty(around: Tensor) -> Linear:
            smooth = variation(around)
            return lambda image: smooth(image).add_(damp(image))

        read, phase = (torch.cos(2 * torch.pi * fft.fftfreq(n, device=data.device)) for n in data.grid)
        return cls(penalty, strength * (faint + TV_WEIGHT / 2 * (2 - read[:, None] - phase)))

    def preconditioner(self, density: Tensor | float) -> Linear:
        """For samples that cover k-space [read, phase] with this `density`."""
        return _filter(1 / (self.spectrum + density + _LEAST_DENSITY))
