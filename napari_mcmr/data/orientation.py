"""Which way up a slice is shown: as a radiologist expects it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_mcmr.data.scan import Geometry

_SCREEN = {0: ((0, 0, -1), (0, 1, 0)), 1: ((0, 0, -1), (1, 0, 0)), 2: ((0, 1, 0), (1, 0, 0))}
"""Down and right on the screen in LPS, for a sagittal, a coronal and an axial slice."""


@dataclass(frozen=True)
class Upright:
    """Turns arrays [..., read, phase] into [..., down, right], and back."""

    is_transposed: bool
    signs: tuple[int, int]
    """Of the screen's two axes."""
    edges: str
    """The patient's side at the top, bottom, left and right."""

    @classmethod
    def of(cls, geometry: Geometry) -> Self:
        axes = np.array([geometry.read_direction, geometry.phase_direction])
        likeness = axes @ np.transpose(_SCREEN[int(np.abs(np.cross(*axes)).argmax())])
        is_transposed = bool(np.abs(likeness[::-1]).trace() > np.abs(likeness).trace())
        order = slice(None, None, -1 if is_transposed else 1)
        down, right = (1 if value >= 0 else -1 for value in likeness[order].diagonal())
        edges = ""
        for direction in axes[order] * [[down], [right]]:
            axis = int(np.abs(direction).argmax())
            edges += ("RL", "AP", "IS")[axis][:: 1 if direction[axis] > 0 else -1]
        return cls(is_transposed, (down, right), edges)

    def __call__(self, array: np.ndarray) -> np.ndarray:
        return (array.swapaxes(-1, -2) if self.is_transposed else array)[
            ..., :: self.signs[0], :: self.signs[1]
        ]

    def sizes(self, pair: Sequence[float]) -> tuple[float, float]:
        """Sizes along (read, phase) as sizes along (down, right)."""
        return (pair[1], pair[0]) if self.is_transposed else (pair[0], pair[1])

    def flow(self, flow: np.ndarray) -> np.ndarray:
        """[..., 2, read, phase] with its components turned too."""
        return (
            self(flow[..., :: -1 if self.is_transposed else 1, :, :])
            * np.array(self.signs, "f4")[:, None, None]
        )
