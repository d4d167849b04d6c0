"""Plots that draw on matplotlib axes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from napari_mcmr.data.trajectory import MOVEMENTS, Trajectory

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

POSE_LABELS = {3: ("Rotation (°)", "Read shift (mm)", "Phase shift (mm)"), 6: MOVEMENTS}
POSE_COLOURS = ("#e8833a", "#3a9be8", "#3fb871")
REJECTED_COLOUR = "#e5484d"

PANELS = {
    3: {"Rotation (°)": [0], "Read (mm)": [1], "Phase (mm)": [2]},
    6: {"Rotation (°)": [3, 4, 5], "Shift (mm)": [0, 1, 2]},
}
"""By the number of parameters: each axis of a motion plot, and the parameters that share it."""


def plot_motion(figure: "Figure", trajectory: Trajectory, residuals: Mapping[int, Sequence[float]]) -> None:
    """The poses and each shot's residual against time. `residuals` are by slice."""
    count, times, is_rejected = trajectory.poses.shape[1], trajectory.times, trajectory.weights == 0
    misfits = [residuals[index][shot] if index in residuals else np.nan for index, shot in trajectory.keys]
    curves, panels = np.column_stack([trajectory.poses, misfits]), PANELS[count] | {"Residual (σ)": [count]}
    axes = figure.subplots(len(panels), sharex=True)
    for axis, (title, numbers) in zip(axes, panels.items(), strict=True):
        for number in numbers:
            colour, name = POSE_COLOURS[number % 3] if number < count else "#888888", None
            if len(numbers) > 1:
                name = POSE_LABELS[count][number].split()[0]
            axis.plot(times, curves[:, number], ".-", color=colour, linewidth=0.6, markersize=3, label=name)
            crosses = axis.plot(times[is_rejected], curves[is_rejected, number], "x", color=REJECTED_COLOUR)
        axis.set_ylabel(title)
        axis.set_ylim(
            min(np.nanmin(curves[:, numbers]) * 1.15, -0.2), max(np.nanmax(curves[:, numbers]) * 1.15, 0.2)
        )
        if len(numbers) > 1:
            axis.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 0.94))
    axes[-1].set_ylim(bottom=0)
    axes[-1].set_xlabel("Time (s)")
    if is_rejected.any():
        axes[-1].legend(crosses, ["rejected"], frameon=False)


def plot_convergence(axis: "Axes", curves: Sequence[Sequence[float]]) -> None:
    """The size of each iteration's step, as decades, which draw far faster than a log axis."""
    for curve in curves:
        axis.plot(
            np.arange(1, len(curve) + 1),
            np.log10(np.maximum(curve, 1e-7)),
            ".-",
            color=POSE_COLOURS[1],
            linewidth=0.8,
            markersize=3,
        )
    axis.set_xlabel("Iteration")
    axis.set_ylabel("log10 change")
    axis.locator_params(axis="x", integer=True)
