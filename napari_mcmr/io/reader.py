"""Opens a raw file, telling formats apart by content."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from napari_mcmr.errors import InputError
from napari_mcmr.io import mrd, twix
from napari_mcmr.io.assemble import assemble, damage_is_input_error
from napari_mcmr.io.raw import Raw
from napari_mcmr.scan import Scan
from napari_mcmr.settings import ReadSettings, Settings


def read(path: str | Path, image: int | str | None = None, **settings: Any) -> Scan:
    """Open a raw file. Samples stay on disk until a slice is needed.

    Args:
        path: The file.
        image: Number or label of the image to take, if the file holds several.
        settings: Any of `ReadSettings`, such as `turbo_factor=16`.
    """
    scans = read_all(path, **settings)
    labels = [scan.protocol.label for scan in scans]
    if image is None and len(scans) == 1:
        return scans[0]
    for number, scan in enumerate(scans):
        if image in (number, labels[number]):
            return scan
    raise InputError(f"Choose one of the file's {len(scans)} images by number or label: {', '.join(labels)}.")


def read_all(path: str | Path, **settings: Any) -> list[Scan]:
    """Every image in a raw file: contrasts, repetitions and stacks of slices are never merged."""
    path, chosen = Path(path), Settings().replace(**settings).read
    try:
        with path.open("rb") as file:
            start = file.read(128)
    except FileNotFoundError:
        raise InputError(f"The file {path} does not exist.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {'it is a folder' if path.is_dir() else error.strerror}.") from None
    if not start:
        raise InputError(f"The file {path} is empty, so its export is incomplete.")
    path = path.resolve()
    with damage_is_input_error():
        raws = _read_raw(path, start, chosen)
        scans = [assemble(raw, chosen, path) for raw in raws]
    if len(scans) == 1:
        return scans[0]
    return [_labelled(scan, f"encoding-{number}") for number, some in enumerate(scans) for scan in some]


def _labelled(scan: Scan, prefix: str) -> Scan:
    label = f"{prefix}_{scan.protocol.label}".strip("_")
    return replace(scan, protocol=scan.protocol.model_copy(update={"label": label}))


def _read_raw(path: Path, start: bytes, settings: ReadSettings) -> list[Raw]:
    if twix.is_twix(start):
        return twix.read_twix(path)
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if mrd.measurements(file):
                return mrd.read_mrd(path, file)
    raise InputError("This is not raw MRI data in a known layout (ISMRMRD or Siemens twix).")
