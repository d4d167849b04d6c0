"""A rough rotation for each shot, however large, from where the shots' lines cross.

The magnitude of k-space turns with the head and ignores its shifts. Lines of two shots that were turned
against each other cross, and their magnitudes agree there only at the right angle.
"""

import numpy as np

from napari_mcmr.data.slice_data import SliceData
from napari_mcmr.numerics.filters import power
from napari_mcmr.numerics.fourier import to_kspace

_RADII = np.arange(6, 80)
"""In samples along the phase axis. Further out, noise prevails and a degree is too coarse a step."""

_LINE_WIDTH, _TREND = 1.4, 4.0
_MOST_DEG, _SWEEPS = 45, 3

MOST_SHOTS = 100
"""Every pair of shots is compared."""


def find_turns(data: SliceData) -> np.ndarray:
    """[shot]: rotations in whole degrees, counted from their median."""
    spectra = np.fft.rfft(_polar_texture(data))
    agreement = np.fft.irfft(np.einsum("arf,brf->abf", spectra, spectra.conj(), optimize=True))
    shots = np.arange(len(agreement))
    # Shots that share a pose hold each other in place, so successive ones also turn as one.
    groups = [(shots >= first) & (shots < first + n) for n in (len(shots), 4, 3, 2, 1) for first in shots]
    climbs = [_climb(agreement, order) for order in (groups, groups[::-1])]
    turns = max(climbs, key=lambda own: agreement[shots[:, None], shots, own[:, None] - own].sum())
    return turns - np.median(turns)


def _climb(agreement: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Turn one group after another to where it agrees best with the rest. `agreement` is [shot, shot, °]."""
    turns, steps = np.zeros(len(agreement), int), np.array(sorted(range(-_MOST_DEG, _MOST_DEG + 1), key=abs))
    for _ in range(_SWEEPS):
        for group in groups:
            own, others = np.flatnonzero(group)[:, None, None], np.flatnonzero(~group)[:, None]
            scores = agreement[own, others, (turns[own] - turns[others] + steps) % 360]
            turns[group] += steps[scores.sum((0, 1)).argmax()]
    return (turns - turns[0] + 180) % 360 - 180


def _polar_texture(data: SliceData) -> np.ndarray:
    """[shot, radius, degree]: the fine pattern of the log magnitude, near each shot's lines."""
    from scipy import ndimage  # few scans need it, and every start would pay

    logs = power(to_kspace(data.samples, [-1])).sum(1).log1p().cpu().numpy()
    lines, shots, stretch = data.readouts["line"], data.readouts["shot"], data.fov_mm[0] / data.fov_mm[1]
    reads = np.arange(data.grid[0]) - data.grid[0] // 2
    texture = logs - ndimage.gaussian_filter1d(logs, _TREND)  # free of each echo's own gain and decay
    points = _RADII[:, None] * np.exp(1j * np.deg2rad(np.arange(360)))
    polar = np.zeros((shots.max() + 1, *points.shape))
    for own in np.flatnonzero(np.abs(lines) <= _RADII[-1]):
        along = np.interp(points.real * stretch, reads, texture[own], 0, 0)
        polar[shots[own]] += along * np.exp(-0.5 * ((points.imag - lines[own]) / _LINE_WIDTH) ** 2)
    return polar * np.sqrt(_RADII)[:, None]
