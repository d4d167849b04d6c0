"""How a simulated head moves."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.spatial.transform import Rotation

from napari_mcmr.data.motion import Motion
from napari_mcmr.data.scan import Scan
from napari_mcmr.research.simulate.recipes import TseRecipe

Prescribed = Callable[[Scan], Mapping[int, Motion]]

_MOVEMENT_S = 0.4
_NECK_MM = np.array([0.0, 40.0, -60.0])
"""From the middle of the slices to the point that a head turns about."""


def random_motion(scan: Scan, recipe: TseRecipe) -> dict[int, Motion]:
    """Abrupt movements on a slow drift, starting from rest: in the plane or, with a `nod`, about the neck."""
    rng, duration = np.random.default_rng([recipe.seed, 1]), scan.readouts["time_s"].max() or 1.0
    starts = np.sort(rng.uniform(0.05, 0.95, recipe.events)) * duration
    plateaus = rng.standard_normal((recipe.events, 3)) * recipe.severity * [1, 0.55, 0.55]
    drift = rng.standard_normal(3) * recipe.severity * 0.15
    if recipe.nod:
        turns = np.column_stack(
            [rng.standard_normal((recipe.events, 2)) * recipe.nod * [1, 0.4], plateaus[:, 0]]
        )
        neck = scan.geometry.frame((scan.geometry.slices - 1) / 2)[:3, 3] + _NECK_MM
        slip = rng.standard_normal((recipe.events, 3)) * 0.2 * recipe.nod
        swing = neck - Rotation.from_rotvec(np.deg2rad(turns)).apply(neck) if recipe.events else slip
        plateaus, drift = np.column_stack([swing + slip, turns]), rng.standard_normal(6) * recipe.nod * 0.1
    steps, delay_s = np.diff(plateaus, axis=0, prepend=0), scan.protocol.echo_delay_s * bool(recipe.nod)

    def motion(times: np.ndarray) -> Motion:
        done = np.clip((times[:, None] + delay_s - starts) / _MOVEMENT_S, 0, 1)
        return Motion.of_poses(times, done @ steps + np.outer(times / duration, drift))

    return {index: motion(scan.shot_times(index)) for index in range(scan.geometry.slices)}


def true_motion(scan: Scan, recipe: TseRecipe, given: Prescribed | None) -> dict[int, Motion]:
    """Slices that the `given` motion lacks keep still."""
    if given is None:
        return random_motion(scan, recipe)
    motions = dict(given(scan))
    rest = np.zeros(max(motion.poses.shape[1] for motion in motions.values()))
    still = {index: scan.shot_times(index) for index in range(scan.geometry.slices)}
    return {index: Motion.still(times, rest) for index, times in still.items()} | motions
