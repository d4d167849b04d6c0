"""TSE scans of a moving head. The coils stay where they are."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.scan import READOUT, Protocol, Scan
from napari_mcmr.research.simulate import physics
from napari_mcmr.research.simulate.common import Simulation, by_slice, normalised, stack_geometry
from napari_mcmr.research.simulate.head import head_slice
from napari_mcmr.research.simulate.recipes import TseRecipe

_REPETITION_S, _ECHO_SPACING_S, _SLICE_STEP_MM = 5.0, 0.01, 5.0
_FOV_MM = (230.0, 210.0)
_REFERENCE_LINES = 24


def echo_trains(recipe: TseRecipe) -> list[np.ndarray]:
    """The signed lines of each shot: combs across k-space."""
    lines = np.arange(recipe.matrix[1]) - recipe.matrix[1] // 2
    averages = {
        "full": [lines],
        "complementary": [lines[::2], lines[1::2]],
        "grappa": [lines[(lines % 2 == 0) | (np.abs(lines) <= _REFERENCE_LINES // 2)]],
    }[recipe.sampling]
    counts = [-(-len(average) // recipe.turbo_factor) for average in averages]
    return [
        average[shot::count] for average, count in zip(averages, counts, strict=True) for shot in range(count)
    ]


def random_motion(scan: Scan, recipe: TseRecipe) -> dict[int, Motion]:
    """Abrupt turns about points near the centre, on a slow drift, starting from rest."""
    rng, duration = np.random.default_rng([recipe.seed, 1]), scan.readouts["time_s"].max() or 1.0
    starts = np.sort(rng.uniform(0.05, 0.95, recipe.events)) * duration
    plateaus = rng.standard_normal((recipe.events, 3)) * recipe.severity * [1, 0.55, 0.55]
    steps, drift = np.diff(plateaus, axis=0, prepend=0), rng.standard_normal(3) * recipe.severity * 0.15

    def motion(times: np.ndarray) -> Motion:
        poses = np.clip((times[:, None] - starts) / 0.4, 0, 1) @ steps + np.outer(times / duration, drift)
        return Motion.of_poses(times, poses)

    return {index: motion(scan.shot_times(index)) for index in range(scan.geometry.slices)}


def readout_table(trains: list[np.ndarray], slices: int) -> np.ndarray:
    """Slices interleave within a repetition, odd ones first."""
    period = max(_REPETITION_S, slices * (len(trains[0]) + 1) * _ECHO_SPACING_S)
    slots = np.argsort(np.r_[1:slices:2, 0:slices:2]) / slices
    rows = [
        (index, line, 0, shot, period * (shot + slot) + _ECHO_SPACING_S * echo, False)
        for index, slot in enumerate(slots)
        for shot, lines in enumerate(trains)
        for echo, line in enumerate(lines)
    ]
    table = np.sort(np.array(rows, READOUT), order="time_s")
    if len(trains[0]) == 1:  # a plain spin echo has no trains
        table["shot"] = 0
    return table


def simulate_tse(
    recipe: TseRecipe | None = None,
    images: np.ndarray | None = None,
    motion: Callable[[Scan], Mapping[int, Motion]] | None = None,
) -> Simulation:
    """A scan of the head phantom, or of `images` [read, phase, slice]. `motion` replaces the random one."""
    recipe = recipe or TseRecipe()
    volume = None if images is None else normalised(images, 3)
    slices = recipe.slices if volume is None else volume.shape[2]
    geometry = stack_geometry(recipe.matrix, _FOV_MM, slices, _SLICE_STEP_MM, (0, 1, 0), (-1, 0, 0))
    trains, rng = echo_trains(recipe), np.random.default_rng(recipe.seed)
    table, phase = readout_table(trains, slices), physics.slow_phase(rng, recipe.matrix)
    mixing = physics.noise_mixing(rng, recipe.coils, recipe.noise)
    nod_times = rng.uniform(0.1, 0.9, recipe.nods) * table["time_s"].max()
    heights = geometry.position_mm[2] + _SLICE_STEP_MM * np.arange(slices)

    @lru_cache(4)
    def anatomy(index: int, is_nodding: bool = False) -> np.ndarray:
        if volume is not None:
            return physics.resize(volume[..., abs(index - is_nodding) % slices], recipe.matrix) * phase
        square = head_slice(heights[index] + _SLICE_STEP_MM * is_nodding, recipe.seed)
        return (
            physics.resize(
                physics.fit_centre(square, (round(len(square) * _FOV_MM[1] / _FOV_MM[0]),)), recipe.matrix
            )
            * phase
        )

    def maps(index: int) -> np.ndarray:
        return physics.coil_maps(recipe.coils, recipe.matrix, _FOV_MM, heights[index])

    def samples(index: int) -> np.ndarray:
        own, coils, parts = table[table["slice"] == index], maps(index), []
        for shot, (time, pose) in enumerate(zip(truth[index].times, truth[index].poses, strict=True)):
            head = anatomy(index, bool((np.abs(nod_times - time) < _REPETITION_S / 2).any()))
            parts.append(
                physics.measure(coils * physics.move(head, pose, _FOV_MM), own["line"][own["shot"] == shot])
            )
        return physics.add_noise(
            np.random.default_rng([recipe.seed, 2, index]), np.concatenate(parts), mixing
        )

    protocol = Protocol(
        format="simulation",
        kind="tse",
        coils=recipe.coils,
        shots=table["shot"].max() + 1,
        acceleration=recipe.matrix[1] / sum(map(len, trains)),
        has_noise_scan=True,
        repetition_time_ms=1e3 * _REPETITION_S,
        echo_time_ms=1e3 * _ECHO_SPACING_S * (len(trains[0]) // 2 + 1),
        echo_train_length=len(trains[0]),
    )
    scan = Scan(geometry, protocol, table, by_slice(table, samples), lambda: mixing @ mixing.conj().T)
    truth = _motion_for(scan, recipe, motion)
    return Simulation(
        scan, lambda index: (np.abs(anatomy(index)) * np.linalg.norm(maps(index), axis=0))[None], truth
    )


def _motion_for(
    scan: Scan, recipe: TseRecipe, given: Callable[[Scan], Mapping[int, Motion]] | None
) -> dict[int, Motion]:
    if given is None:
        return random_motion(scan, recipe)
    return {index: Motion.still(scan.shot_times(index)) for index in range(scan.geometry.slices)} | dict(
        given(scan)
    )


def add_motion(
    scan: Scan, recipe: TseRecipe | None = None, motion: Callable[[Scan], Mapping[int, Motion]] | None = None
) -> Simulation:
    """A still scan as it would be had the head moved. Its own coils, timing and noise are kept."""
    import torch

    from napari_mcmr.calibration.display import render
    from napari_mcmr.calibration.prepare import prepare
    from napari_mcmr.data.settings import CoilSettings
    from napari_mcmr.operators.sense import first_image

    if scan.kind != "tse" or scan.protocol.shots < 2:
        raise InputError(
            "Motion between shots needs a scan with several echo trains; for an array, give a turbo factor."
        )
    truth, fov = _motion_for(scan, recipe or TseRecipe(), motion), scan.geometry.grid_fov_mm

    @lru_cache(1)
    def still(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The head, the maps of the file's own coils, and the true image."""
        data = prepare(scan, index, CoilSettings(), torch.device("cpu"))
        head = first_image(data)
        maps = torch.tensordot(data.to_channels, data.maps[0], 1) * data.unit
        return (
            head.numpy(),
            maps.numpy(),
            np.abs(render(head[None, None], data.shading(data.maps), data, scan.geometry)),
        )

    def samples(index: int) -> np.ndarray:
        (head, maps, _), rows = still(index), scan.rows(index)
        own, moved = scan.readouts[rows], scan.fetch(rows).copy()
        for shot, pose in enumerate(truth[index].poses):
            change = maps * (physics.move(head, pose, fov) - head)
            added = physics.measure(change, own["line"][own["shot"] == shot], moved.shape[-1])
            moved[own["shot"] == shot] += added * (
                moved[own["shot"] == shot] != 0
            )  # unmeasured samples stay so
        return moved

    moving = replace(scan, fetch=by_slice(scan.readouts, samples), fingerprint=None, patient={})
    return Simulation(moving, lambda index: still(index)[2], truth)
