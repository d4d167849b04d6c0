"""The priors that the setting `regulariser` names. Weights come from the noise, never the data's scale."""

from typing import NamedTuple

import torch
from torch import Tensor, fft

from napari_mcmr.data.settings import REGULARISERS, ImageSettings
from napari_mcmr.data.slice_data import SliceData
from napari_mcmr.methods.head import tuning
from napari_mcmr.methods.interface import named
from napari_mcmr.numerics.filters import blur, power
from napari_mcmr.numerics.solver import Linear, Prior
from napari_mcmr.operators import priors


class Regulariser(NamedTuple):
    prior: Prior
    spectrum: Tensor | float = 0.0
    """[read, phase] in FFT order: roughly what the prior weighs each frequency by. It only speeds the
    solve."""

    def preconditioner(self, density: Tensor) -> Linear:
        """For samples that cover k-space [read, phase] with this `density`."""
        return priors.frequency_filter(1 / (self.spectrum + density + tuning.LEAST_DENSITY))


def regulariser(settings: ImageSettings, data: SliceData, wiener: Tensor, share: float = 1.0) -> Regulariser:
    """The one that the settings name, at a `share` of their λ. `wiener` is the slice's `wiener_weights`."""
    return named(REGULARISERS[settings.regulariser])(data, wiener, share * settings.strength)


def tikhonov(data: SliceData, wiener: Tensor, strength: float) -> Regulariser:
    """The weight is noise over signal power, for tissue of half the brightest."""
    weight = strength * min(4 / max(data.level, 1) ** 2, 0.1)
    return Regulariser(priors.tikhonov(weight), weight)


def total_variation(data: SliceData, wiener: Tensor, strength: float) -> Regulariser:
    """With a Wiener filter on the frequencies that hold mostly noise."""
    weight = strength * tuning.TV_WEIGHT
    read, phase = (torch.cos(2 * torch.pi * fft.fftfreq(n, device=data.device)) for n in data.grid)
    prior = priors.added(priors.total_variation(weight, 1.0), priors.frequency_damping(strength * wiener))
    return Regulariser(prior, strength * wiener + weight / 2 * (2 - read[:, None] - phase))


def wiener_weights(data: SliceData, still_image: Tensor) -> Tensor:
    """[read, phase] in FFT order: a weight that is 0 wherever k-space holds more signal than noise.

    It is that of a Wiener filter for the slice's own smoothed spectrum, which motion hardly changes.
    """
    spectrum = fft.fftshift(power(fft.fft2(still_image, norm="ortho")))
    signal = fft.ifftshift(blur(spectrum, min(data.grid) / 64)) - 1 / data.line_density
    return (tuning.WIENER_WEIGHT * (1 / signal.clamp(min=1e-6) - 1)).clamp(0, tuning.MOST_WIENER_WEIGHT)
