"""When each readout was taken, and which shot it belongs to."""

from pathlib import Path

import numpy as np

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.settings import ReadSettings
from napari_mcmr.io.files.tables import read_table
from napari_mcmr.io.raw.rows import Header, check_limit

TICK_S = 0.0025
TICKS_A_DAY = 34_560_000


def groups(labels: np.ndarray) -> list[np.ndarray]:
    """The indices of each distinct label, labels rising and indices in their own order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def elapsed_ticks(stamps: np.ndarray) -> np.ndarray:
    """Ticks since the earliest stamp, for a scan that may run past midnight."""
    if stamps.max() < TICKS_A_DAY and np.ptp(stamps) > TICKS_A_DAY // 2:
        stamps = np.where(stamps < TICKS_A_DAY // 2, stamps + TICKS_A_DAY, stamps)
    return stamps - stamps.min()


def find_shots(rows: np.ndarray, header: Header, settings: ReadSettings) -> tuple[np.ndarray, np.ndarray]:
    """The shot and the time in seconds of each row. Rows are in time order, with `stamp` counted from 0."""
    slices, shots = groups(rows["slice"]), np.zeros(len(rows), int)
    has_stamps = bool(rows["stamp"].any())
    if has_stamps:
        for own in slices:
            shots[own] = _cut_at_pauses(rows["stamp"][own])
        times = rows["stamp"] * _tick_s(rows["stamp"][slices[0]], shots[slices[0]], header)
    else:
        shots = _shots_without_stamps(rows, slices, header, settings)
        times = shots * (header.repetition_time_ms or 1000) / 1e3
    check_limit("shots in a slice", shots.max() + 1)
    return shots, times


def _cut_at_pauses(ticks: np.ndarray) -> np.ndarray:
    """A new shot starts after a pause far longer than the echo spacing. Evenly spaced lines are one shot."""
    gaps = np.diff(ticks)
    spacing = np.percentile(gaps, 25) if len(gaps) else 0
    return np.r_[0, np.cumsum(gaps > 6 * max(spacing, 2))]


def _tick_s(ticks: np.ndarray, shots: np.ndarray, header: Header) -> float:
    """Siemens' tick, unless the repetition time points to another."""
    if header.is_siemens or not header.repetition_time_ms or not shots.any():
        return TICK_S
    period = np.median(np.diff(ticks[np.unique(shots, return_index=True)[1]]))
    for tick in (1e-3, 1e-6):
        if abs(1e3 * tick * period / header.repetition_time_ms - 1) < 0.05:
            header.assumptions.append(
                f"Time stamps count {1e3 * tick:g} ms, to judge by the repetition time."
            )
            return tick
    return TICK_S


def _shots_without_stamps(
    rows: np.ndarray, slices: list[np.ndarray], header: Header, settings: ReadSettings
) -> np.ndarray:
    length = settings.turbo_factor or header.echo_train_length or 0
    shots = np.zeros(len(rows), int)
    if settings.shot_table:
        shots = _shots_from_table(rows["line"], Path(settings.shot_table))
        note = "The order of the shots comes from the given table."
    elif header.has_order:
        shots = _cut_file_order(rows, length)
        note = "The file has no time stamps, so shots are inferred from the order of its readouts."
    elif length > 1:
        for own in slices:
            rank = np.argsort(np.argsort(rows["line"][own]))
            shots[own] = (
                rank % -(-len(own) // length) if settings.ordering == "interleaved" else rank // length
            )
        source = "given" if settings.turbo_factor else "header's"
        note = (
            f"The file has no order of acquisition: {settings.ordering} shots are assumed, "
            f"with the {source} turbo factor of {length}."
        )
    else:
        note = "The file has no order of acquisition, so it has no shots; give a turbo factor to correct it."
    header.assumptions.append(note)
    for own in slices:
        shots[own] = np.unique(shots[own], return_inverse=True)[1]
        if shots[own].max() + 1 == len(own):  # one line for each excitation
            shots[own] = 0
    return shots


def _cut_file_order(rows: np.ndarray, length: int) -> np.ndarray:
    """Cut where the slice changes, `segment` starts again or the train is full."""
    is_start = np.r_[True, (np.diff(rows["slice"]) != 0) | (np.diff(rows["segment"]) < 0)]
    if length:
        place = np.arange(len(rows))
        is_start = (place - np.maximum.accumulate(place * is_start)) % length == 0
    return np.cumsum(is_start)


def _shots_from_table(lines: np.ndarray, path: Path) -> np.ndarray:
    table = read_table(path, ("line", "shot"))
    shot_of = dict(zip(table["line"], table["shot"], strict=True))
    if len(shot_of) < len(table["line"]):
        raise InputError(f"{path.name} lists a line twice.")
    if (table["shot"] % 1).any():
        raise InputError(f"{path.name} has a shot that is not a whole number.")
    if missing := sorted(set(lines.tolist()) - set(shot_of)):
        raise InputError(
            f"{path.name} gives no shot for line {missing[0]}, which was measured (lines count from 0)."
        )
    return np.array([shot_of[line] for line in lines], int)
