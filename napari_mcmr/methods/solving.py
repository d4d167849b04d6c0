"""The last step that all default methods share: a solve under their own prior, or the user's."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.outcome import Preview, Steps
from napari_mcmr.data.settings import ImageSettings
from napari_mcmr.methods.interface import Extensions
from napari_mcmr.numerics.solver import Iterate, Linear, minimise
from napari_mcmr.numerics.splitting import plug_and_play

_DENOISER_WEIGHT = 0.3
"""How closely the image is tied to the denoised one at λ = 1, where a sample that was measured once has 1."""


class Equations(NamedTuple):
    normal: Linear
    right_hand_side: Tensor


def with_own_prior(
    equations: Equations, start: Tensor, settings: ImageSettings, iterations: int, own: Extensions
) -> Iterator[Iterate] | None:
    """The solve with the user's denoiser or prior, if they gave one."""
    if denoiser := own.denoiser:
        weight = _DENOISER_WEIGHT * settings.strength
        return plug_and_play(*equations, partial(_checked, denoiser, "denoiser"), weight, iterations, start)
    if prior := own.prior:

        def checked(around: Tensor) -> Linear:
            return partial(_checked, prior(around.clone()), "prior", scale=settings.strength)

        return minimise(*equations, checked, iterations, start)
    return None


def _checked(function: Linear, name: str, image: Tensor, scale: float = 1.0) -> Tensor:
    answer = function(image.clone())  # it may work in place
    if not isinstance(answer, Tensor) or answer.shape != image.shape or not answer.isfinite().all():
        raise InputError(f"The {name} must give a finite tensor of the shape that it gets.")
    return scale * answer.detach().to(image)


def follow(
    solver: Iterable[Iterate],
    iterations: int,
    shown: Callable[[Tensor], np.ndarray] | None,
    begun: float = 0.6,
) -> Steps[tuple[Tensor, list[float]]]:
    """Pass a solver's steps on as previews. Gives its solution, and the size of each step."""
    changes = []
    for solution, change in solver:
        changes.append(change)
        fraction = begun + (1 - begun) * len(changes) / iterations
        yield Preview("Reconstructing", fraction, shown and partial(shown, solution))
    return solution, torch.stack(changes).tolist()
