"""Folders and files that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.settings import Exports

RESULT_NAMES = frozenset(
    [
        f"{image}{suffix}"
        for image in ("corrected", "uncorrected")
        for suffix in (".nii.gz", "_phase.nii.gz", ".cfl", ".hdr")
    ]
    + ["flow.nii.gz", "motion.csv", "edits.json", "settings.toml", "summary.json", "report.html", "dicom"]
    + ["batch.json"]
)
"""What belongs to a result. Anything else in its folder is the user's."""


def is_result(path: Path) -> bool:
    return (path / "summary.json").is_file() and (path / "corrected.nii.gz").is_file()


def exports_in(folder: Path) -> Exports:
    """The further files that a result has."""
    marks = {"dicom": "dicom", "phase": "corrected_phase.nii.gz", "cfl": "corrected.cfl"}
    return Exports(**{name: (folder / mark).exists() for name, mark in marks.items()})


def result_folders(path: Path) -> list[Path]:
    """The result that a path is or belongs to, or the results inside it."""
    if path.is_file():
        is_part = path.name in RESULT_NAMES and path.suffix not in (".cfl", ".hdr")
        return [path.parent] if is_part and is_result(path.parent) else []
    return [path] if is_result(path) else sorted(filter(is_result, path.glob("*/")))


def check_target(target: Path, overwrite: bool, bytes_needed: int = 0) -> None:
    """Find out before the long work whether a result can be written."""
    with _writing(target):
        if target.exists() and not target.is_dir():
            raise InputError(f"{target} is a file, not a folder.")
        if target.is_dir() and any(target.iterdir()):
            inner = list(target.glob("[!.]*/"))
            are_all_results = bool(inner) and all(map(is_result, inner))
            others = {path.name for path in target.glob("[!.]*") if path.is_file()} - RESULT_NAMES
            if not is_result(target) and (others or not are_all_results):
                raise InputError(f"The folder {target} holds other files; choose a new or empty one.")
            if not overwrite:
                raise InputError(
                    f"The folder {target} already holds a result; use --overwrite to replace it."
                )
        if Path.cwd().is_relative_to(target.resolve()):  # it is swapped whole, which would strand the shell
            raise InputError(f"{target} is the folder that you are in; choose one inside it.")
    check_writable(target, bytes_needed)


def check_writable(target: Path, bytes_needed: int = 0) -> None:
    with _writing(target):
        parent = next(folder for folder in target.resolve().parents if folder.exists())
        probe = _hidden_sibling(parent / "probe")
        probe.mkdir()
        probe.rmdir()
        if (free := shutil.disk_usage(parent).free) < bytes_needed:
            raise InputError(
                f"The disk of {target} is full: {free >> 20} MB are free, "
                f"of {(bytes_needed >> 20) + 1} needed."
            )


@contextmanager
def whole_folder(target: Path, overwrite: bool, tag: str = "") -> Iterator[Path]:
    """A hidden folder to fill, which takes the target's place if all goes well. `tag` goes into its name."""
    check_target(target, overwrite)
    target = target.resolve()
    with _writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        draft, old = _hidden_sibling(target, tag), _hidden_sibling(target)
        try:
            draft.mkdir()
            yield draft
            check_target(target, overwrite)  # another run may have finished first
            if target.exists():
                _keep_users_files(target, draft)
                target.rename(old)
            draft.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            for leftover in (draft, old):
                shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def whole_file(target: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the target's place if all goes well."""
    draft = _hidden_sibling(target).with_suffix("".join(target.suffixes[-2:]))
    with _writing(target):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            draft.replace(target)
        finally:
            if draft.exists():
                draft.unlink()


def _keep_users_files(old: Path, new: Path) -> None:
    for entry in old.iterdir():
        if entry.name in RESULT_NAMES and is_result(old):
            continue
        if is_result(entry) and (new / entry.name).is_dir():
            _keep_users_files(entry, new / entry.name)
        elif (new / entry.name).exists():
            continue
        elif entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, new / entry.name, symlinks=True)
        else:
            shutil.copy2(entry, new / entry.name, follow_symlinks=False)


def _hidden_sibling(path: Path, tag: str = "") -> Path:
    return path.with_name(f".mcmr-{tag}{uuid.uuid4().hex[:12]}")


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{target} cannot be written: {os.strerror(error.errno) if error.errno else error}."
        ) from error
