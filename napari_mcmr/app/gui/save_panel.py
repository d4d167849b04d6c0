"""Saving the result folder, and exporting pictures and figures."""

import itertools
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QWidget

from napari_mcmr.app.gui.canvas import Canvas
from napari_mcmr.app.gui.controls import ask_for_target, button, confirm, folded, notify, row, stack
from napari_mcmr.app.gui.forms import Form
from napari_mcmr.app.workbench.exports import export_comparison
from napari_mcmr.app.workbench.model import Topic
from napari_mcmr.data.settings import Exports
from napari_mcmr.io.results.folders import exports_in, is_result

_WHAT = "of the compared images side by side; if one is a snapshot, of all snapshots."


class SavePanel(QWidget):
    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self.canvas, self.bench, self.exports = canvas, canvas.bench, Form([Exports])
        opened = self.bench.document.folder
        self.folder, self._is_own = (opened or Path("result")).resolve(), opened is not None
        if opened:  # saving again must not take them away
            self.exports.show_values(exports_in(opened))
        tip = "Bring all slices up to date, and write the result folder. It opens again with your edits."
        self.save = button("Save result…", tip, self._choose_folder)
        buttons = [
            self.save,
            button("PNG…", f"A picture {_WHAT}", partial(self._ask, "png")),
        ]
        if self.bench.gallery.stacks.frames > 1:
            buttons.append(button("GIF…", f"An animation {_WHAT}", partial(self._ask, "gif")))
        table = partial(
            ask_for_target, self, "Export", self.bench.gallery.export_figures, Path("figures.csv")
        )
        buttons.append(button("Table…", "Export each slice's figures, for the snapshots too.", table))
        stack(
            self, folded("Also save", "Further files for the result.", self.exports), row(*buttons), margin=0
        )

    def _choose_folder(self) -> None:
        folder, has_result = self.folder, self._is_own and is_result(self.folder)
        if has_result and confirm(self, f"Save into {folder.name} again? No lets you choose a new folder."):
            self._write(folder)
            return
        # A dialog that is given the name of a folder would go into it.
        names = (folder.with_name(folder.name + f"-{number}" * (number > 1)) for number in itertools.count(1))
        ask_for_target(self, "Save", self._save, next(name for name in names if not name.exists()))

    def _save(self, folder: Path) -> None:
        if is_result(folder.parent) and folder.name.startswith(folder.parent.name):
            folder = folder.parent  # the dialog went into it
        if not is_result(folder) or confirm(self, f"Replace the result in {folder.name}?"):
            self._write(folder)

    def _write(self, folder: Path) -> None:
        self.bench.save(folder, is_result(folder), Exports(**self.exports.values()))
        self.folder, self._is_own = folder, True

    def _ask(self, ending: str) -> None:
        self.bench.gallery.compared()  # it says if there is nothing to export
        ask_for_target(self, "Export", self._export, Path(f"comparison.{ending}"))

    def _export(self, path: Path) -> None:
        bench, canvas, frame = self.bench, self.canvas, self.canvas.layers.frame
        frames = slice(None) if path.suffix.lower() == ".gif" else slice(frame, frame + 1)
        names = [name for name, snapshot in bench.gallery.compared().items() if bench.slice in snapshot.rows]
        if canvas.reference not in bench.gallery.kept or len(names) == 1:
            names = [
                "uncorrected" if canvas.reference in bench.gallery.kept else canvas.reference,
                "corrected",
            ]
        panels = {
            bench.gallery.title(name): bench.gallery.stacks.plane(name, bench.slice)[frames] for name in names
        }
        export_comparison(
            path, panels, bench.gallery.stacks.spacing, canvas.limits, bench.document.protocol.frame_time_s
        )
        notify(f"Wrote {path.name}.")

    def poll(self, topics: set[Topic]) -> None:
        self.save.setEnabled(self.bench.document.scan is not None and self.bench.task != "saving")
