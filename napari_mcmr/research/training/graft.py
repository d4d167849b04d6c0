"""Self-supervised training of GRAFT inside the unrolled reconstruction: equation 3 of Pan et al."""

from collections.abc import Generator, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from napari_mcmr.data.architectures import GraftShape
from napari_mcmr.data.scan import READOUT
from napari_mcmr.data.slice_data import SliceData
from napari_mcmr.methods.cine.problem import CineProblem
from napari_mcmr.methods.graft.estimator import GraftFlow
from napari_mcmr.methods.graft.network import Graft
from napari_mcmr.methods.graft.unrolled import warped_equations, window_offsets
from napari_mcmr.numerics.filters import blur, power
from napari_mcmr.numerics.fourier import to_kspace
from napari_mcmr.numerics.solver import solve
from napari_mcmr.operators.warp import resample
from napari_mcmr.research.simulate.cine import variable_density_mask
from napari_mcmr.research.training import augment
from napari_mcmr.research.training.loop import mixed_precision
from napari_mcmr.research.training.recipes import GraftRecipe
from napari_mcmr.research.training.subjects import Source, split

_COILS, _ITERATIONS, _ACCELERATIONS = 8, 5, (4, 16)
_USUAL_SIDE = 180
"""Pixels across a whole cine at the paper's resolution."""


def charbonnier(differences: Tensor) -> Tensor:
    return (differences.square() + 1e-12) ** 0.45


def flow_loss(
    flows: Tensor, truth: Tensor, moving: Tensor, offsets: list[int], recipe: GraftRecipe
) -> Tensor:
    """Equation 3 for each pair [target, offset], as means over the pixels.

    `flows` are [target, offset, 2, read, phase]. They warp the true frames `moving` [target, offset, read,
    phase] onto the true targets, so that motion which only fits the artefacts earns nothing.
    """
    warped = resample(moving.flatten(0, 1)[:, None], flows.flatten(0, 1), "bicubic").view_as(moving)
    spatial = sum(flows.diff(dim=axis).abs().mean((2, 3, 4)) for axis in (3, 4))
    # Each flow is held against the next one towards the target, where the flow is zero.
    inner = [offsets.index(o - np.sign(o)) if o - np.sign(o) in offsets else n for n, o in enumerate(offsets)]
    is_outer = flows.new_tensor(np.abs(offsets) > 1)[:, None, None, None]
    temporal = (flows - flows[:, inner] * is_outer).abs().mean((2, 3, 4))
    return charbonnier(warped - truth[:, None]).mean((2, 3)) + 2 * (
        recipe.alpha * spatial + recipe.beta * temporal
    )


class GraftTask:
    def __init__(
        self, shape: GraftShape, recipe: GraftRecipe, sources: Sequence[Source], device: torch.device
    ) -> None:
        torch.manual_seed(recipe.seed)
        self.network, self.recipe, self.device = Graft(shape).to(device), recipe, device
        self.sources = split(sources, recipe.validation, recipe.seed)
        self.subjects = sorted({source.subject for source in sources})

    def _true_frames(self, rng: np.random.Generator, source: Source) -> tuple[Tensor, bool]:
        """A random view of a cine, mostly of what moves in it, and whether its frames close a cycle."""
        total, count = len(source.images), min(self.recipe.frames, len(source.images))
        is_cyclic = count == total or rng.random() < 0.6  # the whole beat thinned, or a part of it
        steps = np.arange(count) * (total / count if is_cyclic else 1) * rng.choice([-1, 1])
        images = (
            source.images[(steps.round().astype(int) + rng.integers(total)) % total].abs().to(self.device)
        )
        activity = blur(images.std(0), 3.0).cpu().double().numpy() ** 4 + 1e-30
        centre = np.unravel_index(
            rng.choice(activity.size, p=activity.ravel() / activity.sum()), activity.shape
        )
        pixel = max(activity.shape) / _USUAL_SIDE * rng.uniform(0.7, 1.15)
        extent = pixel * np.array(self.recipe.size) / 2
        place = np.array(centre) + rng.normal(0, 6 * pixel, 2)
        frames = augment.view(rng, images, self.recipe.size, place, extent, rng.uniform(0, 2 * np.pi))
        if rng.random() < 0.3:  # a further motion, so that it learns more than these few hearts' beat
            fields = augment.smooth_fields(rng, self.device, 3, self.recipe.size, 6)
            swing = frames.new_tensor(
                np.sin(2 * np.pi * steps / total + rng.uniform(0, 6)) * rng.uniform(0.5, 3)
            )
            flow = swing[:, None, None, None] * fields[:2] * fields[2].clamp(0, 1)
            frames = resample(frames[:, None], flow, "bicubic")[:, 0].clamp(min=0)
        return frames, is_cyclic

    def example(self, rng: np.random.Generator, sources: Sequence[Source]) -> tuple[CineProblem, Tensor]:
        """An undersampled scan, and its true complex frames [frame, 1, read, phase] in units of the noise."""
        subject = rng.choice(sorted({source.subject for source in sources}))
        own = [source for source in sources if source.subject == subject]
        (frames, is_cyclic), size = self._true_frames(rng, own[rng.integers(len(own))]), self.recipe.size
        level, maps = rng.uniform(25, 150), augment.random_coils(rng, self.device, _COILS, size)
        truth = (level * rng.uniform(0.6, 1.3) * frames * augment.random_phase(rng, self.device, size))[
            :, None
        ]
        maps = maps * power(maps).sum(0).rsqrt()
        acceleration = np.exp(rng.uniform(*np.log(_ACCELERATIONS)))
        mask = variable_density_mask(len(frames), size[1], acceleration, int(rng.integers(2**31)))
        readouts = np.zeros(mask.sum(), READOUT)
        readouts["frame"], lines = np.nonzero(mask)
        readouts["line"] = lines - size[1] // 2
        samples = to_kspace(truth * maps, [3]).permute(0, 3, 1, 2)[torch.as_tensor(mask, device=self.device)]
        samples += augment.noise(rng, samples, 1.0)
        data = SliceData(
            samples, readouts, maps[None], maps.new_ones(_COILS).diag(), level, 1.0, size, (1, 1)
        )
        return CineProblem(data, len(frames), is_cyclic), truth

    def losses(self, rng: np.random.Generator, is_validation: bool) -> Iterator[Tensor]:
        """Each round predicts flows from the current images, and solves equation 2 with them for the next."""
        recipe, (problem, truth) = self.recipe, self.example(rng, self.sources[is_validation])
        estimator, true_frames = (
            GraftFlow(self.network, problem.is_cyclic),
            truth[:, 0].abs() / problem.brightness,
        )
        offsets = window_offsets(problem.frames, recipe.window, problem.is_cyclic)
        counts = torch.cat([problem.reaches(offset) for offset in offsets], 1)[..., 0, 0]
        images = problem.sense.solve(8)
        fade = rng.uniform(0.3, 1) * (rng.random() < recipe.cleaner)
        for number in range(1, recipe.rounds + 1):
            frames = (images + fade * (truth - images))[:, 0].abs() / problem.brightness
            flows = frames.new_zeros(*counts.shape, 2, *recipe.size)
            for targets, run in estimator.chunks(frames, offsets):
                members = slice(offsets.index(run[0]), offsets.index(run[-1]) + 1)
                groups = estimator.groups(targets, run, problem.frames)
                with mixed_precision(self.device):
                    found = self.network(self.network.encode(frames), targets, groups)
                flows[targets, members] = found.detach()
                losses = flow_loss(found, true_frames[targets], true_frames[groups], run, recipe)
                yield (
                    recipe.gamma ** (recipe.rounds - number)
                    * (losses * counts[targets, members]).sum()
                    / counts.sum()
                )
            if number < recipe.rounds or recipe.learn_lambda:
                images = yield from self._solve(
                    problem, dict(zip(offsets, flows.unbind(1), strict=True)), images, truth
                )

    def _solve(
        self, problem: CineProblem, flows: dict[int, Tensor], images: Tensor, truth: Tensor
    ) -> Generator[Tensor, None, Tensor]:
        """Equation 2. The loss for λ goes through the solve's derivative by it, which is one more solve."""
        (normal, right_hand_side), tie = warped_equations(problem, flows), 0.5 / self.network.log_lambda.exp()
        update = solve(normal, right_hand_side - normal(images), _ITERATIONS, tie.item())
        if self.recipe.learn_lambda:
            solved = images + update - (tie - tie.detach()) * solve(normal, update, _ITERATIONS, tie.item())
            yield power(solved - truth).mean().sqrt() / problem.brightness
        return images + update
