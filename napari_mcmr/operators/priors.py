"""Regularisers. Each gives the quadratic form that touches it at the current image and lies above it."""

from collections.abc import Callable

from torch import Tensor

from napari_mcmr.numerics.filters import paired, power, scaled, soften

Linear = Callable[[Tensor], Tensor]
Penalty = Callable[[Tensor], Linear]


def tikhonov(weight: float | Tensor) -> Penalty:
    """weight * |x|^2."""
    return lambda _: lambda image: weight * image


def total_variation(weight: float | Tensor, smoothing: float | Tensor) -> Penalty:
    """2 * weight * sum of sqrt(local mean of |gradient|^2 + smoothing^2), over the last two axes.

    The local mean and the smoothing keep texture: differences at the level of the noise are damped in
    proportion, never flattened into patches.
    """

    def linearise(around: Tensor) -> Linear:
        energy = soften(power(around.roll(-1, -2) - around) + power(around.roll(-1, -1) - around))
        weights = paired(soften((energy + smoothing**2).rsqrt()).mul_(weight))

        def apply(image: Tensor) -> Tensor:
            down, across = (scaled(image.roll(-1, axis).sub_(image), weights) for axis in (-2, -1))
            return down.roll(1, -2).sub_(down).add_(across.roll(1, -1)).sub_(across)

        return apply

    return linearise
