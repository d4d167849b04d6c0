"""The few unknowns of each shot, eliminated from a Gauss-Newton step (the Schur complement).

Each shot has a complex log gain and a change of pose. Total variation along time ties a pose to the one
before and after it, so their equations are banded.
"""

import numpy as np

from napari_mcmr.methods.head import tuning


class ShotEquations:
    """The normal equations of all shots' unknowns: two for the gain, and then any for the pose.

    Args:
        grams: [shot, unknown, unknown]: J^T J of each shot's samples, plus its own prior's precision.
        pull: [shot, unknown]: that prior's pull on the present values.
        times: [shot].
        poses: [shot, 3 or 6]: the present ones, if they may change.
        weights: [shot]. The ties of a shot that counts little are as weak, or it could not follow the head.
        rest_mm: Changes of pose below this, in a quarter of a second, are damped as if by a square.
    """

    def __init__(
        self,
        grams: np.ndarray,
        pull: np.ndarray,
        times: np.ndarray,
        poses: np.ndarray | None,
        weights: np.ndarray,
        rest_mm: float,
    ) -> None:
        from scipy.linalg import cholesky_banded

        self.order, count = np.argsort(times, kind="stable"), grams.shape[1]
        grams, self.pull, bands = (
            grams[self.order],
            pull[self.order],
            np.zeros((count + 1, len(times), count)),
        )
        for band in range(count):
            bands[band, :, : count - band] = grams.diagonal(-band, 1, 2)
        bands[0] *= 1 + 1e-4  # the sums are of single precision
        if poses is not None:
            changes, waits = np.diff(poses[self.order], axis=0), np.diff(times[self.order]).clip(0.01)
            ties = tuning.ROUGHNESS / np.hypot(np.linalg.norm(changes, axis=1), rest_mm * np.sqrt(4 * waits))
            ties = (ties * np.minimum(weights[self.order[1:]], weights[self.order[:-1]]) ** 0.5)[:, None]
            bands[0, :, 2:] += np.pad(ties, [(1, 0), (0, 0)]) + np.pad(ties, [(0, 1), (0, 0)])
            bands[count, :-1, 2:] = -ties
            self.pull[:, 2:] += np.diff(ties * changes, axis=0, prepend=0, append=0)
        self.factor = cholesky_banded(bands.reshape(count + 1, -1), lower=True, check_finite=False)

    def solve(self, projections: np.ndarray, with_priors: bool) -> np.ndarray:
        """The step [shot, unknown] for J^T r. `with_priors` adds their pull on the present values."""
        from scipy.linalg import cho_solve_banded

        pull, step = projections[self.order] + with_priors * self.pull, np.empty(projections.shape)
        step[self.order] = cho_solve_banded((self.factor, True), pull.ravel(), check_finite=False).reshape(
            pull.shape
        )
        return step
