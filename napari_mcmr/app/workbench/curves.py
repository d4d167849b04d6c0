"""The points of the motion plot."""

import numpy as np

from napari_mcmr.app.workbench.model import Workbench
from napari_mcmr.data.motion import compose, invert

CURVES = ("value", "raw", "truth", "compared")
POINT = np.dtype(
    [("slice", "i4"), ("shot", "i4"), ("x", "f8"), ("weight", "f8")] + [(name, "f8", 4) for name in CURVES]
)
"""The curves are rotation, both shifts and the residual; NaN where unknown."""


def motion_points(bench: Workbench, is_by_line: bool, with_others: bool, compared: str = "") -> np.ndarray:
    """One point for each shot against time, or for each line of the visible slice; sorted by `x`."""
    request, scan, parts = bench.request, bench.document.scan, [np.zeros(0, POINT)]
    for index, motion in (bench.motions() | bench.draft_motion).items():
        if index != bench.slice and (is_by_line or not with_others):
            continue
        points = np.full(len(motion.times), np.array((index, 0, 0, 0, *[np.nan] * len(CURVES)), POINT))
        points["shot"], points["x"], points["weight"] = np.arange(len(points)), motion.times, motion.weights
        raw, score = request.raw_motion(index), bench.scores.get(index)
        points["value"][:, :3] = motion.poses
        points["raw"][:, :3] = motion.poses if raw is None else request.edits.counted(raw.poses)
        if index in bench.results:
            points["value"][:, 3] = bench.results[index].figures.shot_residuals
        if score is not None and score.poses is not None:
            points["truth"][:, :3] = score.poses
        other = bench.kept[compared].motion.get(index) if compared in bench.kept else None
        if other and len(other.times) == len(motion.times):
            offset = compose(invert(other.poses), motion.poses).mean(0)  # it may count from another pose
            points["compared"][:, :3] = compose(other.poses, offset)
        if is_by_line and scan:
            readouts = scan.image_readouts(index)
            points = points[readouts["shot"]]
            points["x"] = readouts["line"]
        parts.append(points)
    points = np.concatenate(parts)
    return points[np.argsort(points["x"], kind="stable")]
