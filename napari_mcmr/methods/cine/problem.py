"""What every cine method starts from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, fft

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.slice_data import SliceData
from napari_mcmr.methods.cine.flow import unfolded
from napari_mcmr.methods.interface import FlowEstimator
from napari_mcmr.numerics.filters import power
from napari_mcmr.operators.sense import Sense


class Step(NamedTuple):
    """One iteration of a cine method."""

    images: Tensor
    """[frame, set, read, phase]."""
    change: Tensor
    fraction: float
    flow: Tensor | None = None
    """From each frame to the next, in pixels."""


class CineProblem:
    """One slice's normal equations, frame by frame."""

    def __init__(self, data: SliceData, frames: int, is_cyclic: bool, excluded: Sequence[int] = ()) -> None:
        if strays := [frame for frame in excluded if frame not in range(frames)]:
            raise InputError(f"Frame {strays[0]} cannot be excluded: the frames are 0 to {frames - 1}.")
        is_used = ~np.isin(data.readouts["frame"], excluded)
        if not is_used.any():
            raise InputError("Every frame is excluded.")
        self.data, self.frames, self.is_cyclic = data, frames, is_cyclic
        self.brightness = max(data.level, 1.0)
        self.sense = Sense(data, frames, torch.as_tensor(is_used, dtype=torch.float32, device=data.device))
        self.shading = data.shading(data.maps)
        self.right_hand_side = self.sense.right_hand_side()

    def time_average(self) -> Tensor:
        """The image of all frames' lines together, repeated for each frame."""
        readouts = self.data.readouts.copy()
        readouts["frame"] = 0
        counts = self.sense.density.sum(0)[self.data.column("line") % self.data.grid[1]]
        sense = Sense(replace(self.data, readouts=readouts), 1, self.sense.weights / counts.clamp(min=1))
        return sense.solve(4, 1e-2).repeat(self.frames, 1, 1, 1)

    def coverage(self, density: Tensor) -> Tensor:
        """How densely each line is covered by a sampling [..., phase], once the coils have widened it."""
        widths = power(fft.fft(self.data.maps[0], norm="forward")).sum(0).mean(0)
        return fft.ifft(fft.fft(density) * fft.fft(widths)).real

    def reaches(self, offset: int) -> Tensor:
        """[frame, 1, 1, 1]: 1 where a frame has another `offset` frames on. Only a closed cycle wraps."""
        other = torch.arange(self.frames, device=self.data.device) + offset
        return (((other >= 0) & (other < self.frames)) | self.is_cyclic).float()[:, None, None, None]

    def flows(self, estimator: FlowEstimator, images: Tensor, offsets: Sequence[int]) -> dict[int, Tensor]:
        """An estimator's flows for these images, free of folds."""
        flows = estimator(power(images).sum(1).sqrt() / self.brightness, offsets)
        for offset in offsets:
            if flows[offset].shape != (self.frames, 2, *self.data.grid) or not flows[offset].isfinite().all():
                raise InputError(
                    "The flow estimator must give finite flows of the shape [frame, 2, read, phase]."
                )
        return {offset: unfolded(flows[offset] * self.reaches(offset)) for offset in offsets}
