"""K-space, coil maps and sampling pattern, as `bart pics` takes them."""

from pathlib import Path

import numpy as np
import torch

from napari_mcmr.calibration.prepare import prepare
from napari_mcmr.io.formats.bart import create_cfl
from napari_mcmr.io.results.result import Result
from napari_mcmr.numerics.fourier import to_kspace


def write_bart_inputs(result: Result, folder: Path) -> None:
    """The result's slices on the encoded grid, whitened and compressed, with no motion undone.

    A line that was measured several times holds their mean. Memory holds one slice at a time.
    """
    assert result.scan is not None  # a result with a phase has its scan
    frames, (reads, lines), slices = result.protocol.frames, result.geometry.grid, sorted(result.slices)
    coils = min(result.settings.coils.virtual_coils, result.protocol.coils)
    sets = 2 if frames > 1 else 1  # a cine slice that folds has a second
    kspace = create_cfl(
        folder / "kspace.cfl", read=reads, phase=lines, coil=coils, frame=frames, slice=len(slices)
    )
    maps = create_cfl(folder / "maps.cfl", read=reads, phase=lines, coil=coils, maps=sets, slice=len(slices))
    pattern = create_cfl(folder / "pattern.cfl", read=reads, phase=lines, frame=frames, slice=len(slices))
    for number, index in enumerate(slices):
        data = prepare(result.scan, index, result.settings.coils, torch.device("cpu"))
        cells = data.readouts["frame"], (data.readouts["line"] + lines // 2) % lines
        total, counts = np.zeros((frames, lines, coils, reads), np.complex64), np.zeros((frames, lines), "f4")
        np.add.at(total, cells, to_kspace(data.samples, [-1]).numpy())
        np.add.at(counts, cells, 1)
        kspace[..., number] = (total / counts.clip(1)[..., None, None]).transpose(3, 1, 2, 0)
        maps[..., : len(data.maps), number] = data.maps.numpy().transpose(2, 3, 1, 0)
        pattern[..., number] = (counts > 0).T
