"""The Edit tab: the trajectory of a TSE scan, or the flow of a cine."""

from functools import partial
from pathlib import Path

import numpy as np
from qtpy.QtWidgets import QDoubleSpinBox, QFormLayout, QWidget

from napari_mcmr.app.gui.canvas import Canvas
from napari_mcmr.app.gui.controls import ask_for_file, ask_for_target, attempt, button, label, row, stack
from napari_mcmr.app.gui.forms import Form
from napari_mcmr.app.workbench.model import Topic, Workbench
from napari_mcmr.data.settings import FilterSettings, FlowSettings
from napari_mcmr.io.results.report.plots import POSE_LABELS


class UndoButtons(QWidget):
    def __init__(self, bench: Workbench) -> None:
        super().__init__()
        self.bench = bench
        self.undo = button("Undo", "Take back the last edit or change of settings.", bench.undo)
        self.redo = button("Redo", "Do it again.", bench.redo)
        reset = button("Reset", "Drop all edits and smoothing. This too can be undone.", bench.reset)
        stack(self, row(self.undo, self.redo, reset), margin=0)

    def refresh(self) -> None:
        self.undo.setEnabled(bool(self.bench.history.past))
        self.redo.setEnabled(bool(self.bench.history.future))


class TrajectoryPanel(QWidget):
    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self.bench = bench = canvas.bench
        self.filters = Form([FilterSettings], on_change=bench.change, sliders=("median", "flatten"))
        self.selection, self.history = label(name="selection"), UndoButtons(bench)
        self.values = [self._value_box(axis) for axis in range(3)]
        typed = QFormLayout(values := QWidget())
        typed.setContentsMargins(0, 0, 0, 0)
        for title, box in zip(POSE_LABELS, self.values, strict=True):
            typed.addRow(title, box)
        fills = row(
            button("Hold", "Keep the pose from before the selection.", partial(bench.fill, "hold")),
            button("Interpolate", "Go straight across the selection.", partial(bench.fill, "interpolate")),
            button("Zero", "Give the selected shots the reference pose.", partial(bench.fill, "zero")),
        )
        weights = row(
            button("Reject", "Leave the selected shots out of the image.", partial(bench.set_weight, 0.0)),
            button("Restore", "Give the selected shots their full weight.", partial(bench.set_weight, 1.0)),
            button("Reference", "Show the head in the pose of the selected shots.", bench.use_as_reference),
        )
        self.tools = stack(QWidget(), values, fills, weights, margin=0)
        load = partial(ask_for_file, self, "Import motion", bench.import_motion, "*.csv *.tsv *.txt;;*")
        save = partial(ask_for_target, self, "Export motion", bench.export_motion, Path("motion.csv"))
        whole = row(
            button("Re-estimate", "Estimate this slice anew, from the edited motion.", bench.estimate_again),
            button("Import…", "Apply a motion.csv, or a tracker's table.", load),
            button("Export…", "Write the motion as motion.csv.", save),
        )
        stack(self, self.filters, self.selection, self.tools, whole, self.history)

    def _value_box(self, axis: int) -> QDoubleSpinBox:
        limit = self.bench.document.geometry.largest_pose[axis]
        box = QDoubleSpinBox(objectName=f"pose {axis}", decimals=3, minimum=-limit, maximum=limit)
        box.setToolTip(f"{POSE_LABELS[axis]} of the selected shots.")
        box.setSingleStep(0.1)
        box.setKeyboardTracking(False)
        box.valueChanged.connect(
            lambda value: attempt(self.bench.set_value, self.bench.selection, axis, value)
        )
        return box

    def poll(self, topics: set[Topic]) -> None:
        bench = self.bench
        if "settings" in topics:
            self.filters.show_values(bench.settings.filter)
            self.history.refresh()
        if not topics & {"selection", "motion"}:
            return
        motions = bench.motions() if bench.selection else {}
        poses = [motions[index].poses[shot] for index, shot in bench.selection if index in motions]
        self.tools.setEnabled(bool(poses))
        for box, value in zip(self.values, np.mean(poses or [np.zeros(3)], 0), strict=True):
            if box.value() != round(value, 3):
                box.blockSignals(True)
                box.setValue(value)
                box.blockSignals(False)
        slices = {index for index, _ in bench.selection}
        if len(poses) == 1:
            self.selection.setText("Selected: slice {}, shot {}".format(*next(iter(bench.selection))))
        elif poses:
            self.selection.setText(
                f"Selected: {len(poses)} shots of {len(slices)} slice{'s' * (len(slices) > 1)}"
            )
        else:
            self.selection.setText("Click a shot in the plot, or drag across several.")


class FlowPanel(QWidget):
    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self.canvas, self.bench = canvas, canvas.bench
        self.form = Form([FlowSettings], ["smoothness"], self.bench.change, sliders=["smoothness"])
        tip = "Leave out the visible frame's samples, or take them back. Its neighbours then fill it in."
        self.exclude = button("Exclude this frame", tip, self._toggle)
        self.excluded, self.history = label(name="excluded"), UndoButtons(self.bench)
        stack(self, self.form, self.exclude, self.excluded, self.history)

    def _toggle(self) -> None:
        frames = set(self.bench.settings.cine.excluded_frames) ^ {self.canvas.layers.frame}
        self.bench.change(excluded_frames=sorted(frames))

    def poll(self, topics: set[Topic]) -> None:
        frames, frame = self.bench.settings.cine.excluded_frames, self.canvas.layers.frame
        self.exclude.setText(f"{'Restore' if frame in frames else 'Exclude'} frame {frame}")
        if "settings" in topics:
            self.form.show_values(self.bench.settings.cine)
            self.excluded.setText(f"Excluded frames: {', '.join(map(str, frames)) or 'none'}")
            self.history.refresh()
