"""Finds the raw file of a result. A result holds no path, since paths often hold a patient's name."""

import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import ReadSettings, Settings
from napari_mcmr.io.reader import fingerprint

_KEPT_DAYS = 180


def _note(mark: str) -> Path:
    return platformdirs.user_cache_path("napari-mcmr") / "raw-files" / re.sub(r"\W", "-", mark)[:80]


def remember(mark: str | None, path: Path) -> None:
    """Note in the user's own cache where the file with this fingerprint lies."""
    if mark:
        with suppress(OSError, UnicodeError):  # a home folder may be read-only on a cluster
            _note(mark).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            _note(mark).write_text(str(path.resolve()), encoding="utf-8")
            _prune(_note(mark).parent)


@cache
def _prune(notes: Path) -> None:
    """Once in a process: paths can name patients, so forget those that are gone or long unused."""
    for note in notes.iterdir():
        with suppress(OSError, ValueError):
            is_old = time.time() - note.stat().st_mtime > _KEPT_DAYS * 86400
            if is_old or not Path(note.read_text(encoding="utf-8")).exists():
                note.unlink()


def remember_scan(scan: Scan, path: Path) -> None:
    """The raw file, and the mask or table that it was read with."""
    remember(scan.fingerprint, path)
    for name, other in scan.read_settings.files().items():
        remember(f"{name}-{scan.fingerprint}", Path(other))


def with_recalled_files(settings: ReadSettings, path: Path) -> ReadSettings:
    """Saved settings name no folders. A file that is not beside the scan may be where it was last time."""
    found: dict[str, Path] = {}
    for name, other in settings.beside(path).files().items():
        if not Path(other).exists() and path.is_file():
            last = recall(f"{name}-{fingerprint(path)}")
            found |= {name: last} if last and last.name == Path(other).name else {}
    return settings.replace(**found)


def recall(mark: str) -> Path | None:
    with suppress(OSError):
        return Path(_note(mark).read_text(encoding="utf-8"))
    return None


def find_raw_file(mark: str, folder: Path) -> Path | None:
    """The file with this fingerprint: where it was last seen, or in or near the result's folder."""
    candidates = list(filter(None, [recall(mark)]))
    for near in (folder.resolve(), *folder.resolve().parents[:2]):
        with suppress(OSError):
            candidates += near.iterdir()
    for path in candidates:
        with suppress(OSError):
            if path.is_file() and mark.startswith(f"{path.stat().st_size}-") and fingerprint(path) == mark:
                return path
    return None


def portable_weights(settings: Settings) -> Settings:
    """With the weights named by their file's name and fingerprint, since their folder can name a person."""
    if not settings.motion.weights or not (path := Path(settings.motion.weights)).is_file():
        return settings
    remember(mark := fingerprint(path), path)
    return settings.replace(weights=f"{path.name}#{mark}")


def find_weights(name: str | None) -> str | None:
    """The path of weights that `portable_weights` named: where they were last seen, or else here."""
    if not name or "#" not in name or Path(name).exists():
        return name
    file, _, mark = name.rpartition("#")
    for path in filter(None, [recall(mark), Path(file)]):
        if path.is_file() and fingerprint(path) == mark:
            return str(path)
    raise InputError(f"The weights {file} of these settings were not found; give their path with --weights.")
