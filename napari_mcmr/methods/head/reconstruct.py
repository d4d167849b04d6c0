"""One slice's image for a given motion. It depends on the samples, the motion and the settings alone."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, fft

from napari_mcmr.calibration.display import render
from napari_mcmr.calibration.prepare import SliceData
from napari_mcmr.data.motion import Motion, invert
from napari_mcmr.data.outcome import Preview
from napari_mcmr.data.scan import Geometry
from napari_mcmr.data.settings import ImageSettings
from napari_mcmr.methods.head.gauss_newton import gauss_newton_step
from napari_mcmr.methods.head.model import Level, Model, State
from napari_mcmr.methods.head.regulariser import TV_WEIGHT, Regulariser, line_density
from napari_mcmr.numerics.filters import power
from napari_mcmr.numerics.fourier import centred, change_grid, enlarge
from napari_mcmr.numerics.solver import minimise
from napari_mcmr.numerics.splitting import admm, proximal_gradient
from napari_mcmr.operators import smooth_maps
from napari_mcmr.operators.nufft import NufftProblem
from napari_mcmr.operators.rigid import TAPS, conjugating, move, multiply, real_form
from napari_mcmr.operators.sense import Sense

_MAP_FITS = ((6, smooth_maps.STIFF), (10, 10 * smooth_maps.SUPPLE), (8, smooth_maps.SUPPLE))


class StillProblem:
    """A head that keeps one pose: plain SENSE, after which the image is taken to the reference pose."""

    def __init__(self, data: SliceData, still_image: Tensor, pose: np.ndarray) -> None:
        self.data, self.sense, self.pose, self.start = data, Sense(data), pose, still_image
        self.right_hand_side = self.sense.right_hand_side()[0, 0]
        self.shading, self.density = data.shading(data.maps), line_density(data)

    def normal(self, image: Tensor) -> Tensor:
        return self.sense.frame_normal(image[None], 0)[0]

    def posed(self, image: Tensor) -> Tensor:
        return move(image, invert(self.pose), self.data.fov_mm) if self.pose.any() else image

    def residuals(self, image: Tensor) -> np.ndarray:
        return self.sense.residuals(image[None, None]).cpu().numpy()


class MovingProblem:
    """The normal equations on the full grid. The shots' gains are left out, so that only motion is undone."""

    def __init__(self, data: SliceData, state: State) -> None:
        self.level = Level.of(data, data.grid)
        state = replace(state.on(self.level), gains=torch.ones_like(state.gains))
        self.model, self.start = Model(self.level, state), state.image
        self.weights = self.start.new_tensor((self.level.readouts >= 0) * state.weights[:, None])[..., None]
        self.gram = conjugating(real_form(self.model.taps @ self.model.taps.mH))
        self.right_hand_side = self.model.spread(self.level.samples * self.weights)
        self.shading = enlarge(data.shading(smooth_maps.images(state.maps, (96, 96))), data.grid)[None]
        self.density = _density(self.model, self.weights.real)

    def normal(self, image: Tensor) -> Tensor:
        head = self.model.head
        blocks = head.neighbourhoods(image)
        return head.adjoint(multiply(values.mul_(self.weights[block]), self.gram) for block, values in blocks)

    def posed(self, image: Tensor) -> Tensor:
        return image

    def residuals(self, image: Tensor) -> np.ndarray:
        misfits = power(self.model.sample(image).sub_(self.level.samples)).mean((0, 3)).cpu().numpy()
        is_real = self.level.readouts >= 0
        return misfits[is_real][np.argsort(self.level.readouts[is_real])]


Problem = StillProblem | MovingProblem | NufftProblem


def _density(model: Model, weights: Tensor) -> Tensor:
    """[read, phase] in FFT order: how densely the turned lines, widened by the coils, cover k-space."""
    (rows, columns), (read_fov, phase_fov), device = model.level.shape, model.level.fov_mm, weights.device
    widths = power(model.taps[rows // 4 : -rows // 4]).sum((0, 2))
    reached = (model.level.lines[..., None] - centred(TAPS, device).long()).flatten(1) % columns
    profiles = weights.new_zeros(len(weights), columns).scatter_add_(
        1, reached, (weights * widths / widths.sum().clamp(min=1e-20)).flatten(1)
    )
    k_read, density = fft.fftfreq(rows, 1 / rows, device=device), weights.new_zeros(rows, columns)
    for profile, angle in zip(profiles, np.deg2rad(model.state.poses[:, 0]), strict=True):
        offsets = (k_read * (np.sin(angle) * phase_fov / read_fov)).round().long() % columns
        density += profile.repeat(2).unfold(0, columns, 1)[offsets]
    return density


def pose_problem(
    data: SliceData, still_image: Tensor, motion: Motion, operator: str
) -> Generator[Preview, None, Problem]:
    """Set up the solve for a motion. Maps made from corrupted data are wrong, so they are fitted again."""
    if motion.is_still or not data.level:
        return StillProblem(data, still_image, motion.poses[0])
    level = Level.of(data, (48, 128))
    state = State.still(level, still_image).posed(level, motion.poses, motion.weights)
    for number, (iterations, stiffness) in enumerate(_MAP_FITS):
        state = gauss_newton_step(Model(level, state), None, iterations, stiffness)
        yield Preview("Fitting coil maps", 0.5 + 0.1 * (number + 1) / len(_MAP_FITS))
    if operator == "nufft":
        fitted = replace(data, maps=smooth_maps.images(state.maps, data.grid)[None])
        return NufftProblem(fitted, change_grid(state.image, data.grid), motion)
    return MovingProblem(data, state)


@dataclass(frozen=True)
class Solved:
    solution: Tensor
    """On the grid, for a warm start."""
    image: np.ndarray
    """Complex [1, read, phase], on the final matrix."""
    residuals: np.ndarray
    """[readout]: mean squared misfit in units of the noise."""
    convergence: list[float]


def reconstruct(
    data: SliceData,
    faint: Tensor,
    geometry: Geometry,
    problem: Problem,
    settings: ImageSettings,
    start: Tensor | None = None,
    is_shown: bool = True,
) -> Generator[Preview, None, Solved]:
    def shown(image: Tensor) -> np.ndarray:
        return render(problem.posed(image)[None, None], problem.shading, data, geometry)

    start, changes = problem.start if start is None else start, []
    equations = problem.normal, problem.right_hand_side
    if settings.regulariser == "tikhonov" or settings.solver == "cg":
        regulariser = Regulariser.of(data, faint, settings)
        precondition = regulariser.preconditioner(problem.density)
        solver = minimise(*equations, regulariser.penalty, settings.iterations, start, precondition)
    else:
        split = admm if settings.solver == "admm" else proximal_gradient
        solver = split(*equations, settings.strength * TV_WEIGHT, settings.iterations, start)
    for solution, change in solver:
        changes.append(change)
        yield Preview(
            "Reconstructing",
            0.6 + 0.4 * len(changes) / settings.iterations,
            partial(shown, solution) if is_shown else None,
        )
    return Solved(solution, shown(solution), problem.residuals(solution), torch.stack(changes).tolist())
