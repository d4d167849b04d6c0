"""Opens a raw file. Its format's own library runs in a child process."""

import hashlib
import uuid
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_mcmr.data.errors import InputError, damage_is_input_error
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import ReadSettings
from napari_mcmr.io.files.isolation import isolated
from napari_mcmr.io.raw.assemble import assemble
from napari_mcmr.io.raw.rows import Header, Raw
from napari_mcmr.io.results.folders import is_result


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
    files = {name: Path(file).resolve() for name, file in chosen.files().items()}
    opening = path.resolve(), start, chosen.replace(**files), uuid.uuid4().hex
    with damage_is_input_error():
        spaces = [
            assemble(Raw(header, rows, partial(isolated, _fetch, *opening, space)), chosen)
            for space, (header, rows) in enumerate(isolated(_describe, *opening))
        ]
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
        return isolated(_looks_raw, path, _first_bytes(path))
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


@lru_cache(4)
def _opened(path: Path, start: bytes, settings: ReadSettings, _token: str) -> list[Raw]:
    """In the child process, which keeps a few files ready. Each `read_all` has a token of its own."""
    from napari_mcmr.io.formats.detect import read_raw

    return read_raw(path, start, settings)


def _describe(*opening: Any) -> list[tuple[Header, np.ndarray]]:
    return [(raw.header, raw.rows) for raw in _opened(*opening)]


def _fetch(
    path: Path, start: bytes, settings: ReadSettings, token: str, space: int, indices: np.ndarray
) -> list[np.ndarray]:
    return list(_opened(path, start, settings, token)[space].fetch(indices))


def _looks_raw(path: Path, start: bytes) -> bool:
    from napari_mcmr.io.formats.detect import looks_raw

    return looks_raw(path, start)
