"""`mcmr view`."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from napari_mcmr.cli.options import given, options_for
from napari_mcmr.errors import InputError
from napari_mcmr.settings import ReadSettings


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
    from napari_mcmr.workbench.documents import open_path, sample

    documents = open_path(path, **given(flags)) if path else [sample("tse")]
    import_module("torch")  # on Windows it fails to load after Qt
    from napari_mcmr.gui.launch import launch

    launch(documents)
