"""Plots that draw on matplotlib axes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from napari_mcmr.data.motion import Motion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POSE_LABELS = ("Rotation (°)", "Read shift (mm)", "Phase shift (mm)")
POSE_COLOURS = ("#e8833a", "#3a9be8", "#3fb871")
REJECTED_COLOUR = "#e5484d"


def timeline(motions: Mapping[int, Motion]) -> Motion:
    """The shots of all slices in the order of time."""
    times, poses, weights = (
        np.concatenate([getattr(motion, name) for motion in motions.values()])
        for name in ("times", "poses", "weights")
    )
    order = np.argsort(times, kind="stable")
    return Motion(times[order], poses[order], weights[order])


def plot_motion(
    axes: Sequence["Axes"], motions: Mapping[int, Motion], residuals: Mapping[int, Sequence[float]]
) -> None:
    """Rotation, both shifts and each shot's residual against time, on four axes."""
    whole = timeline(motions)
    order = np.argsort(np.concatenate([motion.times for motion in motions.values()]), kind="stable")
    curves = [*whole.poses.T, np.concatenate([residuals[index] for index in motions])[order]]
    is_rejected = whole.weights == 0
    for axis, values, label, colour in zip(
        axes, curves, (*POSE_LABELS, "Residual (σ)"), (*POSE_COLOURS, "#888888"), strict=True
    ):
        axis.plot(whole.times, values, ".-", color=colour, linewidth=0.6, markersize=4)
        axis.plot(whole.times[is_rejected], values[is_rejected], "x", color=REJECTED_COLOUR, label="rejected")
        axis.set_ylabel(label)
        axis.set_ylim(min(values.min() * 1.15, -0.2), max(values.max() * 1.15, 0.2))
    axes[-1].set_ylim(bottom=0)
    axes[-1].set_xlabel("Time (s)")
    if is_rejected.any():
        axes[-1].legend(frameon=False)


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
