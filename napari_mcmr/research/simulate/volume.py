"""Slices cut from a head that moves in six directions, by plain 3D interpolation."""

from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_mcmr.data.scan import Geometry
from napari_mcmr.research.simulate import physics

_FINER = 3
"""The head is sampled so much more finely than the scan, so that linear interpolation hardly blurs it."""


class Volume:
    """A head in the axes of a scan's slices.

    Args:
        layers: Magnitudes [layer, read, phase] that fill the encoded field of view.
        depths: [layer]: evenly spaced, in mm along the normal from the first slice.
        geometry: The scan's.
        thickness_mm: Of the slice profile; 0 for layers that are slices already.
    """

    def __init__(
        self, layers: np.ndarray, depths: np.ndarray, geometry: Geometry, thickness_mm: float
    ) -> None:
        self.layers, self.depths, self.geometry = layers, depths, geometry
        offsets = np.linspace(-0.6, 0.6, 5) if thickness_mm else np.zeros(1)
        self.offsets, self.profile = offsets * thickness_mm, 0.5 ** (2 * offsets) ** 4

    @classmethod
    def of_slices(cls, images: np.ndarray, geometry: Geometry) -> "Volume":
        """From a scan's own slices, with a cubic curve between them."""
        count = 3 * len(images) - 2
        layers = ndimage.zoom(images, (count / len(images), 1, 1), mode="nearest")
        return cls(layers, np.arange(count) * geometry.slice_spacing_mm / 3, geometry, 0.0)

    @cached_property
    def _fine(self) -> np.ndarray:
        grid = self.geometry.grid
        finer = _FINER * grid[0], _FINER * grid[1]
        return np.stack([physics.resize(physics.resize(layer, grid), finer).real for layer in self.layers])

    def points(self, index: int, pose: np.ndarray, offset_mm: float = 0.0) -> np.ndarray:
        """[3, read, phase]: where in the head a slice's pixels lie, along read, phase and the normal."""
        here, first = self.geometry.frame(index), self.geometry.frame(0)
        read, phase = physics.coordinates(self.geometry.grid, self.geometry.grid_fov_mm)
        scanner = np.stack([read, phase, np.full_like(read, offset_mm)], -1) @ here[:3, :3].T + here[:3, 3]
        head = (scanner - pose[:3]) @ Rotation.from_rotvec(np.deg2rad(pose[3:])).as_matrix()
        return np.moveaxis((head - first[:3, 3]) @ first[:3, :3], -1, 0)

    def cut(self, index: int, pose: np.ndarray) -> np.ndarray:
        """The magnitude [read, phase] that a slice excites in a head with this pose [6]."""
        shape = np.array(self._fine.shape[1:])[:, None, None]
        pixel = np.array(self.geometry.grid_fov_mm)[:, None, None] / shape
        middle, total = self.points(index, pose), np.zeros(self.geometry.grid)
        normal = self.points(index, pose, 1.0)[:, :1, :1] - middle[:, :1, :1]
        for offset, share in zip(self.offsets, self.profile / self.profile.sum(), strict=True):
            points = middle + offset * normal
            layer = np.interp(points[2], self.depths, np.arange(len(self.depths)))
            total += share * ndimage.map_coordinates(
                self._fine, [layer, *(points[:2] / pixel + shape // 2)], order=1
            )
        return total

    def change_in_plane(self, index: int, first: np.ndarray, later: np.ndarray) -> np.ndarray:
        """The pose [3] in a slice's plane that its excited tissue makes between two poses [6] of the head."""
        frame, turns = self.geometry.frame(index), Rotation.from_rotvec(np.deg2rad([first[3:], later[3:]]))
        turn = (turns[1] * turns[0].inv()).as_matrix()
        shift = (turn @ (frame[:3, 3] - first[:3]) + later[:3] - frame[:3, 3]) @ frame[:3, :2]
        read, phase = (turn @ frame[:3, 0]) @ frame[:3, :2]
        return np.array([np.rad2deg(np.arctan2(phase, read)), *shift])
