"""Where the slices of a stack lie, in space and in time.

A stack has a frame of its own: read, phase and normal, counted from its middle. In this folder, poses are in
that frame, and the shots of all slices stand in one list, slice by slice.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from napari_mcmr.data.motion import Motion
from napari_mcmr.data.poses import displacement_mm, in_frame, placements, to_matrix, typical_pose
from napari_mcmr.data.scan import Scan
from napari_mcmr.methods.head import tuning
from napari_mcmr.operators.slice_profile import Layers

IS_IN_PLANE = np.array([True, True, False, False, False, True])
"""Of the six parameters in a stack's frame."""


def with_neighbours(chosen: Sequence[int], available: Sequence[int]) -> list[int]:
    """The slices from the first to the last that is chosen, and those that a nod brings into them."""
    reach = tuning.NEIGHBOURS
    return [index for index in available if min(chosen) - reach <= index <= max(chosen) + reach]


def slabs(scan: Scan, slices: Sequence[int]) -> list[list[int]]:
    """Runs of slices that are reconstructed together, each small enough to bound the memory."""
    room = tuning.SLAB_PIXELS // (scan.protocol.shots * scan.geometry.grid[0] * scan.geometry.grid[1])
    if len(slices) <= room:
        return [list(slices)]
    count = -(-len(slices) // max(room - 2 * tuning.NEIGHBOURS, 2 * tuning.NEIGHBOURS))
    return [slab.tolist() for slab in np.array_split(slices, count)]


class Stack:
    """Some slices of a scan, rising. `slice_profile` is the setting of that name."""

    def __init__(self, scan: Scan, slices: Sequence[int], slice_profile: float) -> None:
        geometry = scan.geometry
        self.scan, self.slices, self.frame = scan, slices, geometry.frame((geometry.slices - 1) / 2)
        self.to_slice = {index: np.linalg.inv(geometry.frame(index)) @ self.frame for index in slices}
        self.depths = {index: -float(matrix[2, 3]) for index, matrix in self.to_slice.items()}
        width = slice_profile * tuning.PROFILE_WIDTH * geometry.thickness_mm
        self.layers = Layers(
            self.depths[slices[0]], geometry.slice_spacing_mm, slices[-1] - slices[0] + 1, width
        )
        self.starts = {index: scan.shot_times(index) for index in slices}
        edges = np.cumsum([0, *map(len, self.starts.values())]).tolist()
        self.rows = {index: slice(edges[n], edges[n + 1]) for n, index in enumerate(slices)}
        """Each slice's part of the list of shots."""
        self.times = np.concatenate(list(self.starts.values())) + scan.protocol.echo_delay_s

    def poses(self, motions: Mapping[int, Motion]) -> np.ndarray:
        """[shot, 6], from motion in the patient's axes."""
        return in_frame(np.vstack([motions[index].poses for index in self.slices]), self.frame)

    def weights(self, motions: Mapping[int, Motion]) -> np.ndarray:
        return np.concatenate([motions[index].weights for index in self.slices])

    def motions(self, poses: np.ndarray, weights: np.ndarray) -> dict[int, Motion]:
        """The way back."""
        poses = in_frame(poses, np.linalg.inv(self.frame))
        return {
            index: Motion(self.starts[index], poses[own], weights[own]) for index, own in self.rows.items()
        }

    def placements(self, index: int, poses: np.ndarray) -> np.ndarray:
        """[..., 6]: how a slice sees the head in these poses; see `data.poses`."""
        return placements(self.to_slice[index] @ to_matrix(poses))

    @cached_property
    def concatenations(self) -> list[list[int]]:
        """Groups of slices that were taken in the same stretch of time."""
        groups, end = list[list[int]](), -np.inf
        for index in sorted(self.slices, key=lambda index: self.starts[index][0]):
            groups += [[]] * bool(self.starts[index][0] > end)
            groups[-1].append(index)
            end = max(end, self.starts[index][-1])
        return groups

    def shown_poses(self, poses: np.ndarray, weights: np.ndarray) -> dict[int, np.ndarray]:
        """The pose [6] in which each slice is shown: zero, but for concatenations that lay at another depth.

        What lies between their slices was never measured, and interpolating it would blur.
        """
        shots = [np.r_[*(self.rows[index] for index in group)] for group in self.concatenations]
        depths = np.array([typical_pose(poses[own], weights[own]) * ~IS_IN_PLANE for own in shots])
        depths -= depths[displacement_mm(depths).argmin()]
        return {
            index: pose for group, pose in zip(self.concatenations, depths, strict=True) for index in group
        }

    def needs_six(self, poses: np.ndarray, weights: np.ndarray) -> bool:
        """Whether the head did anything that fits in each slice's own plane would miss."""
        away, order = poses - np.average(poses, 0, weights), np.argsort(self.times)
        whole, through = (
            np.sqrt(np.average(displacement_mm(own) ** 2, weights=weights))
            for own in (away, away * ~IS_IN_PLANE)
        )
        speeds = displacement_mm(np.diff(poses[order], axis=0)) / np.diff(self.times[order]).clip(0.1)
        missed = whole if len(self.concatenations) > 1 else through
        return bool(
            missed > tuning.LEAST_THROUGH_PLANE_MM + tuning.CROSSTALK * whole
            or np.percentile(speeds, 75) > tuning.FAST_MM_A_SECOND
        )

    def layer_gram(self, planes: np.ndarray) -> np.ndarray:
        """[layer, layer]: roughly what the samples weigh the layers by, for excited `planes` [shot, 3]."""
        points = tuning.SPAN_MM * np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]])
        blend = self.layers.blend((planes[:, :1] + planes[:, 1:] @ points).ravel())
        return blend.T @ blend * (len(self.slices) / len(blend))
