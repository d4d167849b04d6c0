"""K-space that comes as an array. It has lost its order of acquisition, and unmeasured lines are zero."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import ReadSettings
from napari_mcmr.io.raw.assemble import assemble
from napari_mcmr.io.raw.rows import ROW, Header, Raw, Role, check_limit, out_of_scope
from napari_mcmr.io.raw.timing import TICK_S, groups

_COUNTER_OF = {
    "slice": "slice",
    "frame": "phase",
    "contrast": "contrast",
    "repetition": "repetition",
    "average": "average",
    "set": "set",
}
_AXES = (*_COUNTER_OF, "phase", "coil", "read")
_SYNONYMS = {
    "time": "frame",
    "echo": "contrast",
    "channel": "coil",
    "readout": "read",
    "kx": "read",
    "ky": "phase",
    "line": "phase",
}
_LIMIT_OF = {
    "read": "samples in a readout",
    "phase": "lines",
    "coil": "coils",
    "frame": "frames",
    "slice": "slices",
}


def parse_axes(text: str | None, shape: Sequence[int]) -> list[str]:
    if sum(size > 1 for size in shape) < 2:
        raise InputError(
            f"The array is one vector of {np.prod(shape)} values, not k-space arranged in lines."
        )
    if not text:
        raise InputError(
            f"An array does not say what its axes are: name those of the shape {tuple(shape)}, "
            "as in --axes slice,coil,read,phase."
        )
    names = [
        _SYNONYMS.get(name, name)
        for name in (word.removesuffix("s") for word in re.findall(r"\w+", text.lower()))
    ]
    for name in names:
        if name not in _AXES or names.count(name) > 1:
            raise InputError(f"The axis {name!r} is unknown or repeated; the axes are {', '.join(_AXES)}.")
    if len(names) != len(shape) or not {"read", "phase"} <= set(names):
        raise InputError(
            f"The array has the shape {tuple(shape)}, so it needs {len(shape)} axes, "
            "with read and phase among them."
        )
    return names


class KspaceArray:
    """An array, in memory or on disk, with named axes."""

    def __init__(self, array: Any, axes: Sequence[str]) -> None:
        self.array, self.axes = array, list(axes)
        self.sizes = dict.fromkeys(_AXES, 1) | dict(zip(axes, map(int, array.shape), strict=True))
        for name, what in _LIMIT_OF.items():
            check_limit(what, self.sizes[name])
        counts = [float(self.sizes[name]) for name in _AXES]
        check_limit("readouts", math.prod(counts[:-2]))
        check_limit("samples in a slice", math.prod(counts[1:]))
        if not np.prod(counts):
            raise InputError("The k-space array is empty.")

    def take(self, **ranges: slice) -> np.ndarray:
        """A part as complex64, with all of `_AXES` in that order."""
        part = self.array[tuple(ranges.get(name, slice(None)) for name in self.axes)]
        if part.dtype.names:  # MATLAB's and some writers' complex numbers
            part = part[part.dtype.names[0]] + 1j * part[part.dtype.names[1]]
        names = self.axes + [name for name in _AXES if name not in self.axes]
        part = np.asarray(part, np.complex64).reshape(part.shape + (1,) * (len(names) - part.ndim))
        return part.transpose([names.index(name) for name in _AXES])

    def through_centre(self, name: str, **ranges: slice) -> np.ndarray:
        """Whether there is data on the three central steps of one axis, for any coil."""
        middle = self.sizes[name] // 2
        part = self.take(**{name: slice(max(middle - 1, 0), middle + 2)}, **ranges)
        return (part != 0).any((_AXES.index(name), _AXES.index("coil")))


def array_raw(kspace: KspaceArray, header: Header, mask: np.ndarray | None = None) -> Raw:
    """One row for each line that holds data and, if there is a `mask` [frame or 1, line], is in it."""
    sizes = kspace.sizes
    is_measured = kspace.through_centre("read")  # [slice, frame, ..., phase]
    if not is_measured.any():
        raise InputError("The k-space array holds only zeros.")
    is_measured[~is_measured.reshape(len(is_measured), -1).any(1)] = is_measured.any(0)  # a blank slice stays
    if mask is not None:
        is_measured &= fit_mask(mask, sizes["frame"], sizes["phase"])[None, :, None, None, None, None]
    *counters, lines = np.nonzero(is_measured)
    rows = np.zeros(len(lines), ROW)
    for name, values in zip(_COUNTER_OF.values(), counters, strict=True):
        rows[name] = values
    rows["line"], rows["coils"], rows["samples"], rows["centre"] = (
        lines,
        sizes["coil"],
        sizes["read"],
        sizes["read"] // 2,
    )
    echo = np.flatnonzero(kspace.through_centre("phase").reshape(-1, sizes["read"]).any(0))
    if not len(echo):
        raise InputError("The centre of k-space was not sampled, so the image has no contrast.")
    rows["discard_pre"], rows["discard_post"] = echo[0], sizes["read"] - 1 - echo[-1]

    def fetch(indices: np.ndarray) -> Sequence[np.ndarray]:
        first, last = counters[0][indices].min(), counters[0][indices].max()
        block = kspace.take(slice=slice(first, last + 1))
        readouts = block[
            (counters[0][indices] - first, *(values[indices] for values in counters[1:]), lines[indices])
        ]
        if readouts.any() and (readouts[..., echo[0] : echo[-1] + 1] == 0).all(1).mean() > 0.1:
            raise out_of_scope("sampled in single points, as by a radial mask")
        return list(readouts)

    size = (sizes["read"], sizes["phase"])
    return Raw(
        replace(
            header, encoded_matrix=size, centre_line=size[1] // 2, has_order=False, frames=sizes["frame"]
        ),
        rows,
        fetch,
    )


def fit_mask(mask: np.ndarray, frames: int, lines: int) -> np.ndarray:
    """A mask [frame or 1, line] as booleans [frame, line]."""
    if mask.shape not in ((frames, lines), (1, lines)):
        raise InputError(
            f"The mask is {mask.shape[0]} frames × {mask.shape[-1]} lines, and the scan {frames} × {lines}."
        )
    return np.broadcast_to(mask != 0, (frames, lines))


def from_arrays(
    kspace: Any,
    axes: str,
    *,
    fov_mm: tuple[float, float] | None = None,
    thickness_mm: float | None = None,
    shots: Sequence[int] | np.ndarray | None = None,
    noise: np.ndarray | None = None,
    **settings: Any,
) -> Scan:
    """A scan from complex k-space, with its centre at index n // 2 and zeros where nothing was measured.

    Args:
        kspace: The array.
        axes: Its axes in order, from slice, frame, average, coil, read and phase.
        fov_mm: The field of view along read and phase. Pixels are 1 mm without it.
        thickness_mm: The slice thickness and spacing.
        shots: TSE: for each index along the phase axis, the number of its shot in time order.
        noise: Noise samples [coil, sample].
        settings: Any of `ReadSettings`, such as `turbo_factor=16` in place of `shots`.
    """
    kspace = np.asarray(kspace)
    if not np.iscomplexobj(kspace):
        raise InputError("The array is not complex, so it is not k-space.")
    array = KspaceArray(kspace, parse_axes(axes, kspace.shape))
    raw = array_raw(array, Header("array", (0, 0), encoded_fov_mm=fov_mm, thickness_mm=thickness_mm))
    if shots is not None:
        if np.shape(shots) != (array.sizes["phase"],):
            raise InputError(f"shots needs one number for each of the {array.sizes['phase']} lines.")
        order = np.unique(
            np.asarray(shots)[raw.rows["line"]] + raw.rows["average"] * (np.ptp(shots) + 1),
            return_inverse=True,
        )[1]
        for own in groups(order):
            raw.rows["stamp"][own] = 1 + order[own] * round(1 / TICK_S)
        raw.header.assumptions.append("The shots are as given, and are taken to be 1 s apart.")
    if noise is not None:
        raw = _with_noise(raw, np.asarray(noise, np.complex64))
    scans = assemble(raw, ReadSettings().replace(**settings))
    if len(scans) > 1:
        raise InputError(f"The array holds {len(scans)} images; make a scan of each by itself.")
    return scans[0]


def _with_noise(raw: Raw, noise: np.ndarray) -> Raw:
    if noise.ndim != 2 or len(noise) != raw.rows["coils"][0]:
        raise InputError(f"The noise must be [coil, sample], with {raw.rows['coils'][0]} coils.")
    row = np.zeros(1, ROW)
    row["role"], row["coils"], row["samples"] = Role.NOISE, *noise.shape
    return Raw(
        raw.header,
        np.r_[raw.rows, row],
        lambda indices: [noise] if indices[0] == len(raw.rows) else raw.fetch(indices),
    )
