"""Saving the result folder, and exporting pictures and figures."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QWidget

from napari_mcmr.errors import InputError
from napari_mcmr.gui.canvas import Canvas
from napari_mcmr.gui.controls import ask_for_target, button, confirm, folded, notify, row, stack
from napari_mcmr.gui.forms import Form
from napari_mcmr.io.folders import is_result
from napari_mcmr.settings import Exports
from napari_mcmr.workbench.exports import export_comparison
from napari_mcmr.workbench.model import Topic


class SavePanel(QWidget):
    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self.canvas, self.bench, self.exports = canvas, canvas.bench, Form([Exports])
        self.folder = self.bench.document.folder or Path("result")
        tip = "Bring all slices up to date, and write the result folder. It opens again with your edits."
        self.save = button("Save result…", tip, lambda: ask_for_target(self, "Save", self._save, self.folder))
        buttons = [
            self.save,
            button("PNG…", "Export this comparison as a picture.", partial(self._ask, "png")),
        ]
        if self.bench.stacks.frames > 1:
            buttons.append(
                button("GIF…", "Export this comparison as an animation.", partial(self._ask, "gif"))
            )
        table = partial(ask_for_target, self, "Export", self.bench.export_figures, Path("figures.csv"))
        buttons.append(button("Table…", "Export each slice's figures, for the snapshots too.", table))
        stack(
            self, folded("Also save", "Further files for the result.", self.exports), row(*buttons), margin=0
        )

    def _save(self, folder: Path) -> None:
        # A dialog that is given a folder's name goes into it, and takes the next name for a new folder there.
        folder = folder.parent if is_result(folder.parent) and folder.name == folder.parent.name else folder
        if not is_result(folder) or confirm(self, f"Replace the result in {folder.name}?"):
            self.bench.save(folder, is_result(folder), Exports(**self.exports.values()))
            self.folder = folder

    def _ask(self, ending: str) -> None:
        if self.bench.slice not in self.bench.results:
            raise InputError("There is nothing to compare yet; press Correct first.")
        ask_for_target(self, "Export", self._export, Path(f"comparison.{ending}"))

    def _export(self, path: Path) -> None:
        bench, canvas, frame = self.bench, self.canvas, self.canvas.layers.frame
        frames = slice(None) if path.suffix.lower() == ".gif" else slice(frame, frame + 1)
        panels = {
            name: bench.stacks.plane(name, bench.slice)[frames] for name in (canvas.reference, "corrected")
        }
        export_comparison(
            path, panels, bench.stacks.spacing, canvas.limits, bench.document.protocol.frame_time_s
        )
        notify(f"Wrote {path.name}.")

    def poll(self, topics: set[Topic]) -> None:
        self.save.setEnabled(self.bench.document.scan is not None and self.bench.task != "saving")
