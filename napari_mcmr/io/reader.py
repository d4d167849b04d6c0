"""Opens a raw file, telling formats apart by content."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import ReadSettings
from napari_mcmr.io.files.folders import is_result
from napari_mcmr.io.formats import array_files, bart, mrd, twix
from napari_mcmr.io.formats.hdf5 import open_hdf5
from napari_mcmr.io.raw.arrays import array_raw
from napari_mcmr.io.raw.assemble import assemble, damage_is_input_error
from napari_mcmr.io.raw.rows import Header, Raw

_LAYOUTS = "ISMRMRD, Siemens twix, fastMRI, M4Raw, CMRxRecon, BART, or a .npy, .npz or .mat array"
_IMAGES_ONLY = "This file holds finished images and no k-space; motion correction needs the raw data."


def read(path: str | Path, image: int | str | None = None, **settings: Any) -> Scan:
    """Open a raw file. Samples stay on disk until a slice is needed.

    Args:
        path: The file.
        image: Number or label of the image to take, if the file holds several.
        settings: Any of `ReadSettings`, such as `turbo_factor=16`.
    """
    return choose_image(read_all(path, **settings), image)


def choose_image(scans: list[Scan], image: int | str | None) -> Scan:
    for number, scan in enumerate(scans):
        if str(image) in (str(number), scan.protocol.label) or (image is None and len(scans) == 1):
            return scan
    choices = ", ".join(
        f"{number} ({scan.protocol.label or 'the only one'})" for number, scan in enumerate(scans[:20])
    )
    raise InputError(f"Choose one of the file's images by number or label: {choices}.")


def read_all(path: str | Path, **settings: Any) -> list[Scan]:
    """Every image in a raw file: contrasts, repetitions and stacks of slices are never merged."""
    path = Path(path)
    chosen, start = ReadSettings().replace(**settings).beside(path), _first_bytes(path)
    with damage_is_input_error():
        spaces = [assemble(raw, chosen) for raw in _read_raw(path.resolve(), start, chosen)]
    mark, scans = fingerprint(path), []
    for number, space in enumerate(spaces):
        for scan in space:
            label = "_".join(filter(None, [f"encoding-{number}" * (len(spaces) > 1), scan.protocol.label]))
            scans.append(
                replace(scan, fingerprint=mark, protocol=scan.protocol.model_copy(update={"label": label}))
            )
    return scans


def fingerprint(path: Path) -> str:
    """A digest of a file's size and of three parts of it, which takes no time however large it is."""
    path = path.with_suffix(".cfl") if path.suffix.lower() == ".hdr" else path
    with path.open("rb") as file:
        size, digest = file.seek(0, 2), hashlib.sha256()
        for offset in (0, size // 2, max(size - 2**16, 0)):
            file.seek(offset)
            digest.update(file.read(2**16))
    return f"{size}-{digest.hexdigest()[:24]}"


def is_raw_file(path: Path) -> bool:
    """A quick look, by which napari's reader declines files that belong to other plugins."""
    try:
        start = _first_bytes(path)
        if start.startswith(b"MATLAB") or twix.is_twix(start) or bart.is_bart(path):
            return True
        if not h5py.is_hdf5(path):
            return array_files.may_be_kspace(path, start)
        with open_hdf5(path) as file:
            return bool(mrd.measurements(file)) or "kspace" in file or _is_ge(file)
    except (OSError, ValueError):
        return (
            path.suffix.lower() in (".h5", ".mrd", ".dat", ".cfl") and path.is_file()
        )  # to say what is wrong


def _first_bytes(path: Path) -> bytes:
    if not path.exists():
        raise InputError(f"The file {path} does not exist.")
    if is_result(path):
        raise InputError(f"{path} is a result; open it with mcmr view, or give its raw file here.")
    if not path.is_file():
        raise InputError(f"{path} is a folder or a device that cannot be read as a raw file.")
    try:
        with path.open("rb") as file:
            start = file.read(352)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not start:
        raise InputError(f"The file {path} is empty, so its copy or export is incomplete.")
    return start


def _is_ge(file: h5py.File) -> bool:
    return "ArchiveMetaData" in file or "DownloadData.xml" in file


def _read_raw(path: Path, start: bytes, settings: ReadSettings) -> list[Raw]:
    if bart.is_bart(path):
        return [array_raw(bart.read_cfl(path), Header("BART", (0, 0)), array_files.settings_mask(settings))]
    if array_files.is_array_file(start):
        return [array_files.read_array_file(path, settings)]
    if twix.is_twix(start):
        return twix.read_twix(path)
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            if mrd.measurements(file):
                return mrd.read_mrd(path, file)
            if "kspace" in file and "ismrmrd_header" in file:
                return [array_files.read_fastmri(file, settings)]
            if _is_ge(file):
                raise InputError(
                    "This is a GE ScanArchive, which only GE's libraries read; convert it with ge_to_ismrmrd."
                )
            if "reconstruction_rss" in file or any(
                isinstance(group, h5py.Group) and mrd.has_images(group) for group in file.values()
            ):
                raise InputError(_IMAGES_ONLY)
            if settings.axes or "kspace" in file:
                return [array_files.read_array_file(path, settings)]
    if start[128:132] == b"DICM" or start[344:347] == b"n+1" or path.name.lower().endswith(".nii.gz"):
        raise InputError(_IMAGES_ONLY)
    raise InputError(f"This is not raw MRI data in a known layout: {_LAYOUTS}.")
