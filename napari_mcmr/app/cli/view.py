"""`mcmr view`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from napari_mcmr.app.cli.options import given, options_for
from napari_mcmr.data.errors import InputError
from napari_mcmr.data.settings import ReadSettings


@click.command()
@click.argument("path", metavar="[SCAN or RESULT]", type=Path, required=False)
@options_for(ReadSettings)
def view(path: Path | None, **flags: Any) -> None:
    """Open the workbench in napari. With no argument, it opens on a sample scan."""
    if not find_spec("napari") or not any(map(find_spec, ("PyQt5", "PyQt6", "PySide6"))):
        raise InputError("The viewer needs Qt: install napari-mcmr with its pyqt5 or pyqt6 extra.")
    if sys.platform == "linux" and not any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))
    ):
        raise InputError("There is no display to open a window on; use mcmr correct instead.")
    from napari_mcmr.app.workbench.documents import open_path, sample
    from napari_mcmr.app.workbench.model import Workbench

    documents = open_path(path, **given(flags)) if path else [sample("tse")]
    bench = Workbench(documents[0], documents)
    bench.show_first_picture()
    from napari_mcmr.app.gui.launch import launch  # only now: on Windows, torch fails to load after Qt

    launch(bench)
