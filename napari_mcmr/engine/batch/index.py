"""`index.html` and `index.csv`: a study's scans, the worst first."""

import itertools
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.outcome import DOUBTFUL
from napari_mcmr.engine.batch.plan import Entry, read_stamp
from napari_mcmr.io.files.drafts import whole_file
from napari_mcmr.io.files.tables import write_table
from napari_mcmr.io.locations import recall, remember
from napari_mcmr.io.results.folders import result_folders
from napari_mcmr.io.results.report.templates import render
from napari_mcmr.io.results.summary import Summary

_WORST_FIRST = ("failed", *DOUBTFUL, "corrected", "no motion found")
_FAILED = ".failed.json"
"""The scans that failed, so that a run on a part of the study does not forget the others."""

_COLUMNS = (
    "scan",
    "verdict",
    "slices",
    "slices_with_motion_left",
    "motion_mm",
    "rejected_shots",
    "report",
    "problem",
)


class Failure(NamedTuple):
    name: str
    source: str
    """A digest of the file's path, under which the user's cache has the path."""
    problem: str


def index_file(output: Path, ending: str) -> Path:
    """`index.csv` or `index.html`, unless the user has a file of that name or has added columns to ours."""
    header = ",".join(f'"{name}"' for name in _COLUMNS)
    marks = f"{header}\n", f'{header},"file"\n', "<title>Motion in a study</title>"
    paths = (output / f"index{f'-{number}' * (number > 1)}{ending}" for number in itertools.count(1))
    return next(
        path
        for path in paths
        if not path.exists()
        or (path.is_file() and any(mark in path.read_text("utf-8", "replace") for mark in marks))
    )


def _rank(verdict: str) -> int:
    return _WORST_FIRST.index(verdict) if verdict in _WORST_FIRST else len(_WORST_FIRST)


def _failure(name: str, problem: str) -> dict[str, Any]:
    return dict.fromkeys(_COLUMNS, "") | {"scan": name, "verdict": "failed", "problem": problem}


def _row(folder: Path, output: Path) -> dict[str, Any]:
    name = folder.relative_to(output).as_posix()
    try:
        figures = Summary.load(folder).slices
    except InputError as error:
        return _failure(name, str(error))
    values = (
        name,
        min((part.verdict for part in figures), key=_rank),
        len(figures),
        sum(part.verdict in DOUBTFUL for part in figures),
        round(max(part.motion_mm for part in figures), 2),
        sum(part.rejected_shots for part in figures),
        f"{name}/report.html",
        "",
    )
    return dict(zip(_COLUMNS, values, strict=True))


def _all_failures(output: Path, entries: Sequence[Entry], problems: Mapping[str, str]) -> list[Failure]:
    """Those of this run, and earlier ones whose file is still there and was not tried again."""
    earlier, tried = [], {entry.stamp["source"] for entry in entries}
    with suppress(OSError, ValueError, TypeError):
        earlier = [Failure(*stored) for stored in json.loads((output / _FAILED).read_bytes())]
    failures = []
    for own in earlier:
        with suppress(OSError):
            if own.source not in tried and (path := recall(own.source)) and path.exists():
                failures.append(own)
    for entry in entries:
        if entry.folder.name in problems:
            failures.append(Failure(entry.folder.name, entry.stamp["source"], problems[entry.folder.name]))
    if failures:
        with whole_file(output / _FAILED) as draft:
            draft.write_text(json.dumps(failures), encoding="ascii")
    else:
        (output / _FAILED).unlink(missing_ok=True)
    return sorted(failures)


def write_index(
    output: Path, entries: Sequence[Entry], problems: Mapping[str, str], shows_paths: bool
) -> list[dict[str, Any]]:
    """Rank every result in `output` by its worst slice, below the scans that failed.

    Each row's `file` is its raw file, if that is known. It is written only with `shows_paths`.
    """
    files = {entry.stamp["source"]: entry.path for entry in entries}
    for source, path in files.items():
        remember(source, path)

    def file_of(source: str | None) -> dict[str, str]:
        return {"file": str((source and (files.get(source) or recall(source))) or "")}

    sources = {folder.name: read_stamp(folder).get("source") for folder in sorted(output.glob("[!.]*/"))}
    sources |= {entry.folder.name: entry.stamp["source"] for entry in entries}
    failures = _all_failures(output, entries, problems)
    failed = {failure.source for failure in failures}
    rows: list[dict[str, Any]] = [
        _row(result, output) | file_of(source)
        for name, source in sorted(sources.items())
        if source not in failed
        for result in result_folders(output / name)
    ]
    rows += [_failure(name, problem) | file_of(source) for name, source, problem in failures]
    rows.sort(key=lambda row: (_rank(row["verdict"]), -(row["motion_mm"] or 0)))
    write_table(index_file(output, ".csv"), _COLUMNS + ("file",) * shows_paths, rows)
    link = partial(quote, errors="surrogateescape")
    page = render("index.html", rows=rows, link=link, shows_paths=shows_paths)
    with whole_file(index_file(output, ".html")) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return rows
