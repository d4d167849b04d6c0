"""What the stages hand on: previews while they run, and a slice's result when they end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from napari_mcmr.data.motion import Motion

Verdict = Literal[
    "corrected",
    "no motion found",
    "motion remains",
    "not corrected",
    "no echo trains to compare",
    "one coil cannot show motion",
    "too little signal",
]

GROSS_MISFIT = 0.2
"""Unexplained share of the signal above which motion remains. Flow and fat leave a tenth in still scans."""


@dataclass(frozen=True)
class Preview:
    """A long stage yields one of these at every iteration. Stop iterating to cancel it."""

    stage: str
    fraction: float
    """How much of the slice's work is done."""
    image: Callable[[], np.ndarray] | None = None
    """Renders the current complex image [frame, read, phase]."""
    motion: Motion | None = None


@dataclass(frozen=True)
class Estimate:
    motion: Motion
    is_trusted: bool
    """Whether other slices should learn from it."""


class Figures(BaseModel):
    """A slice in numbers, as in `summary.json`. Residuals are root mean squares in units of the noise."""

    slice: int
    verdict: Verdict
    residual_before: float
    residual_after: float
    entropy_gain_percent: float
    signal_to_noise: float
    motion_mm: float
    """TSE: root-mean-square displacement of the shots. Cine: the `longest_flow` between frames."""
    rejected_shots: int = 0
    least_jacobian: float | None = None
    """Cine: the flow folds nowhere if this is above zero."""
    shot_residuals: list[float] = []
    """For each shot, or each frame."""
    convergence: list[float] = []
    """The image's relative change in each iteration."""

    def __str__(self) -> str:
        rejected = f", {self.rejected_shots} shot{'s' * (self.rejected_shots > 1)} rejected"
        facts = f"{self.verdict}, residual {self.residual_after:.2f}" + rejected * bool(self.rejected_shots)
        return f"{self.slice} ({facts})"


def worst(slices: Iterable[Figures]) -> Figures:
    """By verdict, and then by the residual of all shots, the rejected ones too."""
    return max(slices, key=lambda own: (own.verdict == "motion remains", np.linalg.norm(own.shot_residuals)))


@dataclass(frozen=True, eq=False)
class SliceResult:
    """Images are [frame, read, phase], complex unless they were loaded from a folder."""

    figures: Figures
    corrected: np.ndarray
    uncorrected: np.ndarray
    motion: Motion | None = None
    flow: np.ndarray | None = None
    """[frame, 2, read, phase]: where each pixel is in the next frame, in mm along read and phase."""
    line_residuals: np.ndarray | None = None
    """For each of the slice's image readouts."""
