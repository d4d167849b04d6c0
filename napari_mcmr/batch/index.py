"""`index.html` and `index.csv`: a study's scans, the worst first."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from napari_mcmr.errors import InputError
from napari_mcmr.io.folders import result_folders, whole_file
from napari_mcmr.io.tables import write_table
from napari_mcmr.report.templates import render
from napari_mcmr.result import Summary

_WORST_FIRST = ("failed", "motion remains", "corrected", "no motion found")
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
        sum(part.verdict == "motion remains" for part in figures),
        round(max(part.motion_mm for part in figures), 2),
        sum(part.rejected_shots for part in figures),
        f"{name}/report.html",
        "",
    )
    return dict(zip(_COLUMNS, values, strict=True))


def write_index(output: Path, problems: Mapping[str, str]) -> list[dict[str, Any]]:
    """Rank every result in `output` by its worst slice, below the scans that failed."""
    scans = [folder for folder in sorted(output.glob("[!.]*/")) if folder.name not in problems]
    rows = [_row(result, output) for folder in scans for result in result_folders(folder)]
    rows += [_failure(name, problem) for name, problem in sorted(problems.items())]
    rows.sort(key=lambda row: (_rank(row["verdict"]), -(row["motion_mm"] or 0)))
    write_table(output / "index.csv", _COLUMNS, rows)
    page = render("index.html", rows=rows, link=lambda path: quote(path, errors="surrogateescape"))
    with whole_file(output / "index.html") as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return rows
