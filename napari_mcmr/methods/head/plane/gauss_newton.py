"""One Gauss-Newton step in the image, the coil maps, the shots' gains and their poses, all together.

Alternating updates crawl, because the image and the maps absorb part of every pose error. Here the few
unknowns of each shot are eliminated (the Schur complement),
which leaves one conjugate-gradient solve for the image and the maps.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, fft

from napari_mcmr.data.poses import MM_PER_UNIT, compose, invert
from napari_mcmr.methods.head import tuning
from napari_mcmr.methods.head.model import Model, Unknowns, as_rows, changed_gains
from napari_mcmr.methods.head.plane.timeline import PosePrior
from napari_mcmr.methods.head.shots import ShotEquations
from napari_mcmr.numerics.fourier import centred
from napari_mcmr.numerics.solver import Prior, solve


def _pose_derivatives(image: Tensor, fov_mm: tuple[float, float]) -> list[Tensor]:
    """The change of an image per degree of rotation and per mm of each shift."""
    (rows, columns), device = image.shape, image.device
    spacing, spectrum = (fov_mm[0] / rows, fov_mm[1] / columns), fft.fft2(image) * (2j * np.pi)
    along_read = fft.ifft2(spectrum * fft.fftfreq(rows, spacing[0], device=device)[:, None])
    along_phase = fft.ifft2(spectrum * fft.fftfreq(columns, spacing[1], device=device))
    read, phase = centred(rows, device)[:, None] * spacing[0], centred(columns, device) * spacing[1]
    return [(along_read * phase - along_phase * read) * (np.pi / 180), -along_read, -along_phase]


class _ShotUnknowns:
    """Each shot's change of log gain (2 numbers) and, given a prior, of pose (3), solved in closed form."""

    def __init__(self, model: Model, predicted: Tensor, prior: PosePrior | None) -> None:
        state = model.state
        columns = [predicted, 1j * predicted]
        pull = -torch.view_as_real(state.gains.log())
        is_tied = model.level.is_tied
        precision = (
            pull.new_tensor(tuning.TIED_GAIN_SPREAD if is_tied else [tuning.GAIN_SPREAD] * 2).expand_as(pull)
            ** -2
        )
        if prior is not None:
            changes = _pose_derivatives(state.image, model.level.fov_mm)
            columns += [model.to_data(model.sample(change)) for change in changes]
            pull = torch.cat([pull, pull.new_tensor(compose(invert(state.poses), prior.poses))], 1)
            precision = torch.cat(
                [precision, pull.new_tensor((MM_PER_UNIT[3] / prior.spread_mm.reshape(len(pull), -1)) ** 2)],
                1,
            )
        self.jacobian = torch.cat([as_rows(column) for column in columns], 1)
        gram = self.jacobian @ self.jacobian.mT
        gram = gram + torch.diag_embed(precision + 1e-5 * gram.diagonal(0, 1, 2))
        self.prior_pull, self.tied = (precision * pull)[:, None], None
        if is_tied and prior is not None:
            grams, pulls = (part.cpu().double().numpy() for part in (gram, precision * pull))
            self.tied = ShotEquations(
                grams, pulls, model.level.times, state.poses, state.weights, tuning.SPARSE_REST_MM
            )
        else:
            self.inverse = torch.linalg.inv(gram)

    def fit(self, data: Tensor, with_priors: bool = False) -> Tensor:
        projections = as_rows(data) @ self.jacobian.mT
        if self.tied:
            return projections.new_tensor(self.tied.solve(projections[:, 0].cpu().numpy(), with_priors))[
                :, None
            ]
        return (projections + self.prior_pull if with_priors else projections) @ self.inverse

    def unexplained(self, data: Tensor, with_priors: bool = False) -> Tensor:
        return data - torch.view_as_complex(
            (self.fit(data, with_priors) @ self.jacobian).view(*data.shape, 2)
        )


def gauss_newton_step(
    model: Model, prior: PosePrior | None, iterations: int, damping: float, focus: Prior | None = None
) -> Unknowns:
    """A better state. Without a prior for them, the poses stay as they are.

    `focus` is a prior on the image, for samples that leave the poses open.
    """
    state, maps = model.state, model.map_change(damping)
    predicted = model.to_data(maps.forward(state.maps))
    shots, residual = _ShotUnknowns(model, predicted, prior), model.measured() - predicted

    sharpen = focus(state.image) if focus else torch.zeros_like

    def split(change: Tensor) -> tuple[Tensor, Tensor]:
        image, whitened = change.split([state.image.numel(), state.maps.numel()])
        return image.view_as(state.image), maps.coefficients(whitened.view(-1, state.maps.shape[-1]))

    def forward(image: Tensor, coefficients: Tensor) -> Tensor:
        return model.to_data(model.sample(image).add_(maps.forward(coefficients)))

    def adjoint(data: Tensor, pull: Tensor, coefficients: Tensor | None = None) -> Tensor:
        """The adjoint of `forward`, plus the priors' part: `pull` on the image, and that on the maps."""
        samples, present = model.from_data(data), state.maps if coefficients is None else None
        parts = (
            model.spread(samples) + pull,
            maps.adjoint(samples, coefficients, present),
        )
        return torch.cat([part.flatten() for part in parts])

    def normal(change: Tensor) -> Tensor:
        image, coefficients = split(change)
        pull = sharpen(image).add_(image, alpha=tuning.IMAGE_DAMPING)
        return adjoint(shots.unexplained(forward(image, coefficients)), pull, coefficients)

    right_hand_side = adjoint(shots.unexplained(residual, with_priors=True), -sharpen(state.image))
    image, coefficients = split(solve(normal, right_hand_side, iterations))
    step = shots.fit(residual - forward(image, coefficients), with_priors=True)[:, 0]
    return replace(
        state,
        image=state.image + image,
        maps=state.maps + coefficients,
        gains=changed_gains(state.gains, step),
        poses=state.poses if prior is None else compose(state.poses, step[:, 2:].cpu().double().numpy()),
    )
