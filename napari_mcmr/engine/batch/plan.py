"""Which files a study holds, where each one's result goes, and whether it is there already."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from napari_mcmr.data.errors import InputError
from napari_mcmr.engine.correct_file import Correction
from napari_mcmr.io.reader import fingerprint
from napari_mcmr.io.results.folders import is_result, result_folders
from napari_mcmr.io.results.summary import Summary

STAMP = "batch.json"
"""In each result: digests of its raw file's path, and of everything that decided it."""

_RAW_ENDINGS = (".h5", ".hdf5", ".mrd", ".ismrmrd", ".dat", ".twix", ".cfl", ".mat", ".npy", ".npz")
_OWN_NAMES = ("index.html", "index.csv")


@dataclass(frozen=True)
class Entry:
    path: Path
    folder: Path
    stamp: dict[str, str]
    is_due: bool


def find_scans(paths: Sequence[Path], output: Path, job: Correction) -> list[Path]:
    """The files that are named, and those with a raw file's ending anywhere in the folders, each once."""
    found = []
    for path in map(Path.resolve, paths):
        found += sorted(_walk(path, output.resolve())) if path.is_dir() else [path]
    mask = job.settings.read.mask and Path(job.settings.read.mask).name
    if not (found := [path for path in dict.fromkeys(found) if path.name != mask]):
        raise InputError(f"No raw files were found; folders are searched for {', '.join(_RAW_ENDINGS)}.")
    return found


def _walk(folder: Path, output: Path) -> Iterator[Path]:
    if not os.access(folder, os.R_OK | os.X_OK):
        yield folder  # it fails as a scan would, and the index names it
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path == output or (os.access(path, os.X_OK) and is_result(path)):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path, output)
        elif path.suffix.lower() in _RAW_ENDINGS:
            yield path


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def _state(path: Path | str | None) -> tuple[str, int]:
    """A file's fingerprint and time of change."""
    with suppress(OSError):
        if path and Path(path).is_file():
            return fingerprint(Path(path)), Path(path).stat().st_mtime_ns
    return "missing", 0


def read_stamp(folder: Path) -> dict[str, str]:
    """A result from elsewhere, or an edited one, has no stamp, and is known by its raw file's content."""
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / STAMP).read_bytes()))
    with suppress(InputError, IndexError):
        return {"content": Summary.load(result_folders(folder)[0]).fingerprint or ""}
    return {}


def plan(paths: Sequence[Path], output: Path, job: Correction, overwrite: bool) -> list[Entry]:
    """A scan keeps the folder that it has. A new one gets its file's stem, or else that with a number."""
    stamps = {folder.name: read_stamp(folder) for folder in sorted(output.glob("[!.]*/"))}
    taken = {name.lower() for name in (*stamps, *_OWN_NAMES)}  # some file systems ignore letter case
    by_source = {stamp["source"]: name for name, stamp in stamps.items() if "source" in stamp}
    sources = {path: _digest(str(path)) for path in paths}
    unclaimed = set(stamps) - {by_source.get(source) for source in sources.values()}
    entries = []
    for path, source in sources.items():
        read, state = job.settings.read.beside(path), _state(path)
        others = map(_state, (job.motion, read.mask, read.shot_table, job.settings.motion.weights))
        choices = job.settings.to_toml(), job.exports, job.image, *job.filters
        recipe = _digest(version("napari-mcmr"), state, *choices, *others)
        stamp = {"source": source, "content": state[0], "recipe": recipe}
        stem = path.stem.lstrip(".") or "scan"
        moved = (
            n
            for n in sorted(unclaimed)
            if n.startswith(stem) and stamps[n].get("content") == stamp["content"]
        )
        fresh = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
        name = by_source.get(source) or next(moved, None) or next(n for n in fresh if n.lower() not in taken)
        unclaimed.discard(name)
        taken.add(name.lower())
        is_there = name in stamps and bool(result_folders(output / name))
        is_edited = any((folder / "edits.json").exists() for folder in result_folders(output / name))
        is_stale = is_there and stamps[name].get("recipe", recipe) != recipe and not is_edited
        entries.append(Entry(path, output / name, stamp, overwrite or is_stale or not is_there))
    return entries
