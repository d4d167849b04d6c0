"""Undersampled cines, of the heart phantom, of a user's images, or from a fully sampled scan."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.scan import READOUT, Protocol, Scan
from napari_mcmr.io.raw.arrays import fit_mask
from napari_mcmr.research.simulate import heart, physics
from napari_mcmr.research.simulate.common import Simulation, by_slice, normalised, stack_geometry
from napari_mcmr.research.simulate.recipes import CineRecipe

_BEAT_S, _SLICE_STEP_MM, _LINES_A_BEAT = 0.9, 8.0, 4
_GOLDEN = (5**0.5 - 1) / 2


def variable_density_mask(frames: int, lines: int, acceleration: float, seed: int = 0) -> np.ndarray:
    """[frame, line]: denser at the centre, and shifted by the golden ratio from each frame to the next.

    Neighbouring frames thus hold different lines, and together the frames fill the centre of k-space.
    """
    rng, count = np.random.default_rng(seed), max(round(lines / acceleration), 2)
    density = 0.12 + 1 / (1 + ((np.arange(lines) - lines // 2) / (0.1 * lines)) ** 2)
    for _ in range(30):  # a line's chance cannot pass 1
        density = np.minimum(density * count / density.sum(), 1)
    offsets = rng.random(count) + _GOLDEN * np.arange(frames)[:, None]
    wanted = np.searchsorted(np.cumsum(density) * count / density.sum(), np.arange(count) + offsets % 1)
    mask = np.zeros((frames, lines), bool)
    for row, targets in zip(mask, wanted, strict=True):
        for target in targets:
            row[np.argmin(np.abs(np.arange(lines) - target) + lines * row)] = True
    return mask


def _table(mask: np.ndarray, slices: int) -> np.ndarray:
    """Each beat takes a few lines of every frame, and each slice has a breath-hold of its own."""
    frames, lines = np.nonzero(mask)
    beat, place = np.divmod(np.arange(len(frames)) - np.searchsorted(frames, frames), _LINES_A_BEAT)
    one = np.zeros(len(frames), READOUT)
    one["frame"], one["line"] = frames, lines - mask.shape[1] // 2
    one["time_s"] = _BEAT_S * (beat + (frames + place / _LINES_A_BEAT) / len(mask))
    table = np.tile(np.sort(one, order="time_s"), slices)
    table["slice"] = np.arange(len(table)) // len(one)
    table["time_s"] += table["slice"] * (one["time_s"].max() + 10)
    return table


def simulate_cine(
    recipe: CineRecipe | None = None, images: np.ndarray | None = None, mask: np.ndarray | None = None
) -> Simulation:
    """A cine of the heart phantom, or of `images` [read, phase, slice, frame]. `mask` is [frame, line]."""
    recipe = recipe or CineRecipe()
    volume = None if images is None else normalised(images[:, :, None] if images.ndim == 3 else images, 4)
    slices, frames = (recipe.slices, recipe.frames) if volume is None else volume.shape[2:]
    matrix = recipe.matrix if volume is None else (volume.shape[0], volume.shape[1])
    fov = heart.FOV_MM if volume is None else (1.9 * matrix[0], 1.9 * matrix[1])
    geometry = stack_geometry(matrix, fov, slices, _SLICE_STEP_MM, (1, 0, 0), (0, 1, 0))
    if mask is None:
        mask = variable_density_mask(frames, matrix[1], recipe.acceleration, recipe.seed)
    mask, rng = fit_mask(mask, frames, matrix[1]), np.random.default_rng(recipe.seed)
    table, phase = _table(mask, slices), physics.slow_phase(rng, matrix)
    maps, mixing = (
        physics.coil_maps(recipe.coils, matrix, fov),
        physics.noise_mixing(rng, recipe.coils, recipe.noise),
    )

    @lru_cache(1)
    def anatomy(index: int) -> np.ndarray:
        if volume is not None:
            return (np.moveaxis(volume[:, :, index], -1, 0) * phase).astype(np.complex64)
        return physics.resize(heart.heart_frames(frames, 50 * index / slices, recipe.seed), matrix) * phase

    def samples(index: int) -> np.ndarray:
        own = table[table["slice"] == index]
        clean = np.zeros((len(own), recipe.coils, 2 * matrix[0]), np.complex64)
        for frame in np.unique(own["frame"]):
            clean[own["frame"] == frame] = physics.measure(
                maps * anatomy(index)[frame], own["line"][own["frame"] == frame]
            )
        return physics.add_noise(np.random.default_rng([recipe.seed, 2, index]), clean, mixing)

    protocol = Protocol(
        format="simulation",
        kind="cine",
        coils=recipe.coils,
        shots=1,
        frames=frames,
        frame_time_s=_BEAT_S / frames,
        gating="retrospective",
        acceleration=1 / mask.mean(),
        has_noise_scan=True,
    )
    scan = Scan(geometry, protocol, table, by_slice(table, samples), lambda: mixing @ mixing.conj().T)
    return Simulation(scan, lambda index: np.abs(anatomy(index)) * np.linalg.norm(maps, axis=0), {})


def undersample(scan: Scan, recipe: CineRecipe | None = None, mask: np.ndarray | None = None) -> Simulation:
    """A fully sampled cine with only the lines of a mask [frame, line]. Its full image is the truth."""
    import torch

    from napari_mcmr.calibration.display import render
    from napari_mcmr.calibration.prepare import prepare
    from napari_mcmr.data.settings import CoilSettings
    from napari_mcmr.operators.sense import Sense

    if scan.kind != "cine" or not scan.protocol.is_fully_sampled:
        raise InputError("Only a fully sampled cine can be undersampled.")
    recipe, frames, lines = recipe or CineRecipe(), scan.protocol.frames, scan.geometry.grid[1]
    if mask is None:
        mask = variable_density_mask(frames, lines, recipe.acceleration, recipe.seed)
    mask = fit_mask(mask, frames, lines)
    is_kept = mask[scan.readouts["frame"], (scan.readouts["line"] + lines // 2) % lines]
    kept = np.flatnonzero(is_kept | scan.readouts["is_reference"])

    def image(index: int) -> np.ndarray:
        data = prepare(scan, index, CoilSettings(), torch.device("cpu"))
        return np.abs(render(Sense(data, frames).solve(6), data.shading(data.maps), data, scan.geometry))

    sparse = replace(
        scan,
        protocol=scan.protocol.model_copy(
            update={"acceleration": scan.protocol.acceleration / float(is_kept.mean())}
        ),
        readouts=scan.readouts[kept],
        fetch=lambda rows: scan.fetch(kept[rows]),
        fingerprint=None,
        patient={},
    )
    return Simulation(sparse, image, {})
