"""The slices of a slab for a given trajectory.

They depend on the samples, the motion and the settings alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, fft

from napari_mcmr.calibration.display import render
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Preview, Solved, Steps
from napari_mcmr.data.settings import ImageSettings
from napari_mcmr.methods.head import tuning
from napari_mcmr.methods.head.model import Unknowns
from napari_mcmr.methods.head.regulariser import regulariser
from napari_mcmr.methods.head.slice import HeadSlice
from napari_mcmr.methods.head.stack.echoes import Echoes
from napari_mcmr.methods.head.stack.fit import StackFit
from napari_mcmr.methods.head.stack.layout import Stack
from napari_mcmr.methods.interface import Extensions, Workspace
from napari_mcmr.methods.solving import Equations, follow, with_own_prior
from napari_mcmr.numerics.fourier import change_grid
from napari_mcmr.numerics.solver import Iterate, finish, last, minimise
from napari_mcmr.operators import priors, smooth_maps
from napari_mcmr.operators.encoding import Encoding
from napari_mcmr.operators.moving_sense import MovingSense
from napari_mcmr.operators.rigid import move
from napari_mcmr.operators.slice_profile import Excitation, combine


class _Term(NamedTuple):
    """One slice's part of the normal equations, on the layers `operator.near`."""

    operator: MovingSense
    right_hand_side: Tensor


class _Fitted(NamedTuple):
    unknowns: dict[int, Unknowns]
    volume: Tensor


class SlabSolver:
    """`slab` is what is solved, and `whole` every slice whose motion is known."""

    def __init__(
        self,
        workspace: Workspace,
        slab: Stack,
        whole: Stack,
        motions: Mapping[int, Motion],
        settings: ImageSettings,
        own: Extensions,
    ) -> None:
        self.workspace, self.slab, self.whole, self.motions = workspace, slab, whole, motions
        self.settings, self.own, self.poses = settings, own, whole.poses(motions)
        self.echoes, self.shown_poses = (
            Echoes(whole, self.poses),
            whole.shown_poses(self.poses, whole.weights(motions)),
        )
        self.key = slab.layers, *(motions[index] for index in whole.slices)
        self.store = workspace.load(slab.slices[0])

    def _head(self, index: int) -> HeadSlice:
        return HeadSlice.of(self.workspace.load(index))

    def _fitted(self) -> Steps[_Fitted]:
        if not self.store.holds("slab maps", self.key):
            yield from (fit := StackFit(self.workspace, self.slab, self.motions)).refit_maps()
            self.store.kept["slab maps"] = self.key, _Fitted(fit.unknowns, fit.volume)
        return self.store.latest("slab maps")

    def _term(self, fitted: _Fitted, index: int) -> _Term:
        def make() -> _Term:
            data, own = self._head(index).data, fitted.unknowns[index]
            placements, shifts = self.echoes.placements(index, data.readouts)
            # A gain's size trades against the volume's smoothness, so only its phase is trusted.
            weights, phases = (
                self.motions[index].weights[data.readouts["shot"]],
                own.gains.sgn()[data.column("shot")],
            )
            operator = MovingSense(data, own.maps, placements, weights, phases, shifts, self.slab.layers)
            return _Term(operator, operator.right_hand_side())

        return self.workspace.load(index).cached("slab term", (self.key, fitted.unknowns[index]), make)

    def _solver(
        self, terms: Sequence[_Term], start: Tensor, iterations: int, first: int = 0
    ) -> Iterator[Iterate]:
        """`start` holds the layers from `first` on."""
        slab, settings = self.slab, self.settings
        places = [slice(term.operator.near.start - first, term.operator.near.stop - first) for term in terms]

        def summed(parts: Sequence[Tensor]) -> Tensor:
            total = torch.zeros_like(start)
            for place, part in zip(places, parts, strict=True):
                total[place] += part
            return total

        def normal(volume: Tensor) -> Tensor:
            return summed(
                self.workspace.map(lambda n: terms[n].operator.normal(volume[places[n]]), range(len(terms)))
            )

        equations = Equations(normal, summed([term.right_hand_side for term in terms]))
        if solver := with_own_prior(equations, start, settings, iterations, self.own):
            return solver
        heads = [self._head(index) for index in slab.slices]
        wiener = torch.stack(self.workspace.map(lambda head: head.wiener, heads)).mean(0)
        data = sorted((head.data for head in heads), key=lambda own: own.level)[len(heads) // 2]
        in_plane, level = regulariser(settings, data, wiener, tuning.LAYER_SHARE), max(data.level, 1.0)
        spacing = float(np.diff(slab.layers.depths[:2])[0]), *np.divide(data.fov_mm, data.grid).tolist()
        weight = tuning.SURFACE_WEIGHT * (1 + (tuning.USUAL_SNR / level) ** 2) / 2 * spacing[1] * spacing[2]
        surfaces = priors.along_surfaces(
            settings.strength * weight, tuning.SURFACE_EDGE * level, spacing, tuning.SURFACE_WINDOW_MM
        )

        # The inverse of the whole system if every line and every pixel had seen the same depths.
        gram = (
            slab.layer_gram(np.vstack([term.operator.poses[:, 3:] for term in terms]))
            * len(terms)
            / len(heads)
        )
        strengths, modes = map(
            wiener.new_tensor, np.linalg.eigh(gram[first:, first:][: len(start), : len(start)])
        )
        inverse = 1 / (
            strengths[:, None, None] * data.line_density + in_plane.spectrum + tuning.LEAST_LAYER_DENSITY
        )
        divide = priors.frequency_filter(inverse)

        def precondition(residual: Tensor) -> Tensor:
            return combine(modes, divide(combine(modes.T, residual)))

        prior = priors.added(surfaces, in_plane.prior)
        return minimise(*equations, prior, iterations, start, precondition, tuning.STACK_REFRESH)

    def _shown(self, fitted: _Fitted, index: int, volume: Tensor) -> np.ndarray:
        data = self._head(index).data
        # Only the depth is the concatenation's own, so that all slices line up in their plane.
        rest, own = self.slab.placements(index, np.array([np.zeros(6), self.shown_poses[index]]))
        excitation = Excitation(self.slab.layers, own[None, 3:], data.grid, data.fov_mm, data.device)
        image = move(fft.fftshift(excitation.forward(volume[excitation.near])[0], -1), rest[:3], data.fov_mm)
        shading = smooth_maps.shading(data, fitted.unknowns[index].maps)
        return render(image[None, None], shading, data, self.slab.scan.geometry)

    def _first_picture(self, index: int) -> Preview | None:
        """Two iterations from the latest volume and maps, on this slice and the two beside it."""
        if not self.store.holds("slab volume", self.slab.layers):
            return None
        fitted = self.store.latest("slab volume")
        near = [own for own in self.slab.slices if abs(own - index) <= 1]
        terms = self.workspace.map(partial(self._term, fitted), near)
        layers = slice(
            min(term.operator.near.start for term in terms), max(term.operator.near.stop for term in terms)
        )
        volume = fitted.volume.clone()
        volume[layers] = last(self._solver(terms, volume[layers], 2, layers.start)).solution
        return Preview("Reconstructing", 0.0, partial(self._shown, fitted, index, volume))

    def solve(self, index: int, block: Sequence[int]) -> Steps[dict[int, Solved]]:
        """The images of the slices in `block`. Previews show slice `index`."""
        if first := self._first_picture(index):
            yield first
        fitted = yield from self._fitted()
        terms = self.workspace.map(partial(self._term, fitted), self.slab.slices)
        iterations = round(tuning.STACK_ITERATIONS * self.settings.iterations)
        solver = self._solver(terms, change_grid(fitted.volume, self.store.data.grid), iterations)
        shown = None if first else partial(self._shown, fitted, index)
        volume, changes = yield from follow(solver, iterations, shown, 0.3)
        self.store.kept["slab volume"] = self.slab.layers, fitted._replace(volume=volume)

        def solved(own: int) -> Solved:
            operator = self._term(fitted, own).operator
            return Solved(
                self._shown(fitted, own, volume),
                operator.misfits(volume[operator.near]).cpu().numpy(),
                changes,
            )

        return dict(zip(block, self.workspace.map(solved, block), strict=True))

    def unseen(self, index: int) -> float:
        """How much of a slice, as it is shown, lay beyond the outer slices while its shots were taken."""
        slab, whole = self.slab, self.whole
        points = tuning.SPAN_MM * np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]])

        def depths(own: int, poses: np.ndarray) -> np.ndarray:
            planes = whole.placements(own, poses)[..., 3:]
            return planes[..., :1] + planes[..., 1:] @ points

        shown, poses = depths(index, self.shown_poses[index]), self.poses[whole.rows[index]]
        beyond = np.maximum(depths(slab.slices[0], poses) - shown, shown - depths(slab.slices[-1], poses))
        return float(np.mean(beyond > slab.layers.slice_step_mm / 2))

    def encoding(self, index: int) -> tuple[Encoding, Tensor, Tensor]:
        fitted, grid = finish(self._fitted()), self.store.data.grid
        operator = self._term(fitted, index).operator
        return (
            operator,
            smooth_maps.images(operator.maps, grid)[None],
            change_grid(fitted.volume[operator.near], grid),
        )
