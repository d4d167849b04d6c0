"""The viewer, from Python."""

from collections.abc import Mapping
from typing import Any

from napari_mcmr.app.workbench.documents import Document
from napari_mcmr.app.workbench.model import Workbench
from napari_mcmr.app.workbench.snapshots import Snapshot
from napari_mcmr.data.errors import InputError
from napari_mcmr.data.scan import Scan
from napari_mcmr.io.results.result import Result


def view(scan: Scan, compare: Mapping[str, Result] | None = None) -> Any:
    """Open the workbench on a scan. In a notebook this gives the napari viewer; in a script it waits for it.

    Args:
        scan: From `read` or `from_arrays`.
        compare: Results of your own by name. They become snapshots beside the workbench's correction.
    """
    if not isinstance(scan, Scan) or not all(isinstance(own, Result) for own in (compare or {}).values()):
        raise InputError("view takes a Scan from read or from_arrays, and compares Results from correct.")
    bench = Workbench(Document.of(scan, "Scan from Python"))
    for name, result in (compare or {}).items():
        if (result.geometry, result.protocol.frames) != (scan.geometry, scan.protocol.frames):
            raise InputError(f"The result {name!r} was not made from this scan.")
        bench.gallery.kept[f"yours: {name}"] = Snapshot.of(result.slices, {}, result.applied)
        for index, part in result.slices.items():
            bench.gallery.stacks.show(f"yours: {name}", index, part.corrected)
    if compare:
        bench.correct()
    from napari_mcmr.app.gui.launch import launch  # only now: on Windows, torch fails to load after Qt

    return launch(bench).viewer
