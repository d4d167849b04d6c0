"""The frames of a cine: which readout goes into which, and whether they close a cycle."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_mcmr.data.errors import InputError
from napari_mcmr.io.raw.rows import Header, check_limit
from napari_mcmr.io.raw.timing import TICK_S, groups

_OUTLYING_BEAT = 0.3
"""A beat whose length differs from the median by more than this share is left out."""


@dataclass(frozen=True)
class Frames:
    of_row: np.ndarray
    """The frame of each row, or -1 for one that is left out."""
    count: int
    time_s: float | None
    gating: Literal["retrospective", "prospective", "real-time"]


def repetitions_are_frames(rows: np.ndarray) -> bool:
    """Real-time cine may count its frames as repetitions: many, in quick succession."""
    own = rows[rows["slice"] == rows["slice"][0]]
    starts = own["stamp"][np.unique(own["repetition"], return_index=True)[1]]
    return len(starts) >= 8 and 0 < np.median(np.diff(starts)) * TICK_S < 0.3


def find_frames(rows: np.ndarray, header: Header) -> Frames:
    """Frames from the `phase` counter or, under retrospective gating, from the physiology stamps."""
    has_triggers = bool(rows["since_trigger"].any() and rows["stamp"].any())
    if header.gated_frames and has_triggers:
        return _rebin(rows, header, header.gated_frames)
    of_row = rows["phase"] - (0 if header.frames > 1 else rows["phase"].min())
    count = max(int(of_row.max()) + 1, header.frames)
    check_limit("frames", count)
    own = rows[rows["slice"] == rows["slice"][0]]
    is_segmented = bool((np.diff(own["phase"]) < 0).any())
    clock = own["since_trigger"] if has_triggers and is_segmented else own["stamp"]
    frames = groups(own["phase"])
    starts, numbers = [clock[frame].min() for frame in frames], [own["phase"][frame[0]] for frame in frames]
    time_s = float(np.ptp(starts) / max(np.ptp(numbers), 1) * TICK_S) or None
    if header.gated_frames or header.is_whole_beat:
        return Frames(of_row, count, time_s, "retrospective")
    if time_s and not is_segmented:
        return Frames(of_row, count, time_s, "real-time")
    if time_s and has_triggers:
        beat_s = np.median(np.diff((own["stamp"] - own["since_trigger"])[_beat_starts(own)])) * TICK_S
        if abs(count * time_s - beat_s) < time_s / 2:
            header.assumptions.append(
                "The frames fill the whole beat, so the gating is taken as retrospective."
            )
            return Frames(of_row, count, time_s, "retrospective")
    if not time_s:
        header.assumptions.append(
            "The file has no frame times, so the last frame is not joined to the first."
        )
    return Frames(of_row, count, time_s, "prospective")


def _beat_starts(rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.r_[True, np.diff(rows["since_trigger"]) < 0])


def _beat_lengths(rows: np.ndarray) -> np.ndarray:
    """For each row of one slice, the ticks from its trigger to the next."""
    starts = _beat_starts(rows)
    step = np.median(np.diff(rows["stamp"])) if len(rows) > 1 else 1
    covered = np.maximum.reduceat(rows["since_trigger"], starts) + max(step, 1)
    to_next = np.r_[np.diff((rows["stamp"] - rows["since_trigger"])[starts]), np.inf]
    # After the last beat, and before a pause, the next trigger is not on record.
    lengths = np.where((to_next > 0) & (to_next < 1.5 * covered), to_next, covered)
    if len(starts) > 1:
        lengths[-1] = max(lengths[-1], lengths[:-1].min())  # the scan may end within its last beat
    return np.repeat(lengths, np.diff(np.r_[starts, len(rows)]))


def _rebin(rows: np.ndarray, header: Header, count: int) -> Frames:
    check_limit("frames", count)
    if count < 1:
        raise InputError(f"The header asks for {count} frames.")
    lengths, is_dropped = np.zeros(len(rows)), np.zeros(len(rows), bool)
    for own in groups(rows["slice"]):
        lengths[own] = _beat_lengths(rows[own])
        is_outlying = np.abs(lengths[own] / np.median(lengths[own]) - 1) > _OUTLYING_BEAT
        # An odd beat that was not repeated is better than a hole in k-space.
        is_dropped[own] = is_outlying & np.isin(rows["line"][own], rows["line"][own][~is_outlying])
    of_row = np.minimum(count * rows["since_trigger"] / lengths, count - 1).astype(int)
    note = f"The readouts are sorted into {count} frames by their place in the heartbeat"
    dropped = f"; {is_dropped.sum()} from outlying beats are left out." if is_dropped.any() else "."
    header.assumptions.append(note + dropped)
    return Frames(
        np.where(is_dropped, -1, of_row), count, float(np.median(lengths)) * TICK_S / count, "retrospective"
    )
