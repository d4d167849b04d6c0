"""A pose for each echo, and as few distinct ones as the image needs.

A slice is excited once for a whole train, so its plane in the head stays. But the excited tissue goes on
moving, and the trajectory, which has a sample for every slice's shot, says how.
"""

import numpy as np

from napari_mcmr.methods.head import tuning
from napari_mcmr.methods.head.stack.layout import IS_IN_PLANE, Stack


class Echoes:
    """For the poses [shot, 6] of all slices of a stack."""

    def __init__(self, stack: Stack, poses: np.ndarray) -> None:
        from scipy.interpolate import PchipInterpolator

        self.stack, self.poses = stack, poses
        self.times, first = np.unique(stack.times, return_index=True)
        self.curve = PchipInterpolator(self.times, poses[first])  # it does not overshoot at a jerk

    def placements(self, index: int, readouts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a slice's readouts: placements [readout, 6] that many share, and the shifts [readout, 2] left
        over."""
        shots = np.r_[self.stack.rows[index]][readouts["shot"]]
        change = self.curve(readouts["time_s"].clip(*self.times[[0, -1]])) - self.curve(
            self.stack.times[shots]
        )
        exact = self.stack.placements(index, self.poses[shots] + change * IS_IN_PLANE)
        shared = _clustered(exact, exact / tuning.SAME_PLACEMENT)
        return shared, (exact - shared)[:, 1:3]


def _clustered(values: np.ndarray, scaled: np.ndarray) -> np.ndarray:
    """Each row replaced by the mean of those that lie within 1 of a common one, largest groups first."""
    from scipy.spatial.distance import cdist

    is_near, is_left, shared = cdist(scaled, scaled) < 1, np.ones(len(values), bool), values.copy()
    while is_left.any():
        members = is_near[(is_near[:, is_left].sum(1) * is_left).argmax()] & is_left
        shared[members] = values[members].mean(0)
        is_left &= ~members
    return shared
