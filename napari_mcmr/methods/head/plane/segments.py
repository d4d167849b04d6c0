"""Stretches of shots between abrupt movements, for trains too short to tell their own pose.

Several coils let a line be predicted from its neighbour, as in GRAPPA. Where neighbouring lines come from
successive shots, that prediction fails just where the head moved between them.
"""

import numpy as np
import torch
from torch.nn import functional

from napari_mcmr.data.slice_data import SliceData
from napari_mcmr.methods.head import tuning
from napari_mcmr.numerics.filters import power
from napari_mcmr.numerics.fourier import fit_centre, to_kspace

_READS, _TAPS, _NEIGHBOURS = 64, 3, 15


def find_segments(data: SliceData) -> np.ndarray:
    """[shot]: the number of each shot's stretch, rising from 0."""
    from scipy.ndimage import median_filter

    order = np.argsort(data.readouts["line"], kind="stable")
    lines, shots = data.readouts["line"][order], data.readouts["shot"][order]
    kspace = fit_centre(to_kspace(data.samples, [-1]), [min(_READS, data.grid[0])])
    kspace = kspace[torch.as_tensor(order, device=data.device)]
    sources = (
        functional.pad(kspace[:-1], (_TAPS // 2, _TAPS // 2)).unfold(2, _TAPS, 1).transpose(1, 2).flatten(2)
    )
    targets, gaps, misfits = kspace[1:].mT, np.diff(lines), np.ones(len(lines) - 1)
    scale = (power(targets).sum(2) + power(kspace[:-1]).sum(1) + 1).rsqrt()[
        ..., None
    ]  # or the centre would rule
    for gap in np.unique(gaps):
        pairs = torch.as_tensor(np.flatnonzero(gaps == gap), device=data.device)
        left, right = (sources * scale)[pairs].flatten(0, 1), (targets * scale)[pairs].flatten(0, 1)
        gram = left.mH @ left
        gram.diagonal().add_(1e-4 * gram.diagonal().real.mean() + 1e-9)
        missed = power(right - left @ torch.linalg.solve(gram, left.mH @ right))
        misfits[gaps == gap] = missed.view(len(pairs), -1).mean(1).cpu().numpy()
    excess = np.log(misfits.clip(1e-9) / median_filter(misfits.clip(1e-9), _NEIGHBOURS))
    is_successive, earlier = np.abs(np.diff(shots)) == 1, np.minimum(shots[:-1], shots[1:])
    jumps = np.bincount(earlier[is_successive], excess[is_successive], shots.max())
    is_cut = (jumps > tuning.LEAST_JUMP) & (np.argsort(np.argsort(-jumps)) < tuning.MOST_SEGMENTS - 1)
    return np.r_[0, np.cumsum(is_cut)]
