"""The viewer, from Python."""

from collections.abc import Mapping
from typing import Any

from napari_mcmr.errors import InputError
from napari_mcmr.result import Result
from napari_mcmr.scan import Scan
from napari_mcmr.workbench.documents import Document
from napari_mcmr.workbench.exports import figure_rows
from napari_mcmr.workbench.model import Workbench


def view(scan: Scan, compare: Mapping[str, Result] | None = None) -> Any:
    """Open the workbench on a scan. In a notebook this gives the napari viewer; in a script it waits for it.

    Args:
        scan: From `read` or `from_arrays`.
        compare: Results of your own by name. They become snapshots beside the workbench's correction.
    """
    bench = Workbench(Document.of(scan, "Scan from Python"))
    for name, result in (compare or {}).items():
        if (result.geometry, result.protocol.frames) != (scan.geometry, scan.protocol.frames):
            raise InputError(f"The result {name!r} was not made from this scan.")
        bench.kept[f"yours: {name}"] = figure_rows(result.slices, {})
        for index, part in result.slices.items():
            bench.stacks.show(f"yours: {name}", index, part.corrected)
    if compare:
        bench.correct()
    from napari_mcmr.gui.launch import launch  # only now: on Windows, torch fails to load after Qt

    return launch(bench).viewer
