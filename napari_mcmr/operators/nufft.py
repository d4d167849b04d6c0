"""The operator of Dabrowski et al.: phase ramps undo the shifts, and each line of k-space is rotated.

It moves the coils with the head, which the exact operator does not.
"""

import numpy as np
import torch
from torch import Tensor

from napari_mcmr.calibration.prepare import SliceData
from napari_mcmr.data.motion import Motion, invert
from napari_mcmr.methods.head.regulariser import line_density
from napari_mcmr.numerics.filters import power
from napari_mcmr.numerics.fourier import centred, to_kspace, unit_phasor
from napari_mcmr.operators.rigid import move

_GAIN = 2
"""On its twofold grid, torchkbnufft's `ortho` is half the orthonormal transform."""


class NufftProblem:
    def __init__(self, data: SliceData, start: Tensor, motion: Motion) -> None:
        import torchkbnufft

        grid, device, shots = data.grid, data.device, data.readouts["shot"]
        angle, *shifts = torch.tensor(motion.poses[shots].T[..., None], dtype=torch.float32, device=device)
        read = centred(grid[0], device) * (2 * torch.pi / data.fov_mm[0])
        phase = data.column("line")[:, None] * (2 * torch.pi / data.fov_mm[1])
        turned = (read + 1j * phase) * unit_phasor(-torch.deg2rad(angle))
        pixel = np.divide(data.fov_mm, grid).tolist()
        self.places = torch.stack([turned.real * pixel[0], turned.imag * pixel[1]]).flatten(1)
        self.is_inside = (self.places.abs() <= torch.pi + 1e-5).all(0)  # beyond the grid, k-space would wrap
        weights = read.new_tensor(motion.weights[shots]).repeat_interleave(grid[0]) * self.is_inside
        ramps = unit_phasor(read * shifts[0] + phase * shifts[1])
        self.samples = (to_kspace(data.samples, [-1]).transpose(0, 1) * ramps).flatten(1)[None]

        back = invert(np.average(motion.poses, 0, motion.weights))  # the maps are right for the mean pose
        self.start, self.density = start, line_density(data)
        self.maps = torch.stack([move(coil, back, data.fov_mm) for coil in data.maps[0]])[None]
        self.shading, self.readouts = data.shading(data.maps), len(shots)
        self.nufft, self.toeplitz = torchkbnufft.KbNufft(grid, device=device), torchkbnufft.ToepNufft()
        self.kernel = _GAIN**2 * torchkbnufft.calc_toeplitz_kernel(self.places, grid, weights[None], "ortho")
        adjoint = torchkbnufft.KbNufftAdjoint(grid, device=device)
        self.right_hand_side = (
            _GAIN * adjoint(self.samples * weights, self.places, smaps=self.maps, norm="ortho")[0, 0]
        )

    def sample(self, image: Tensor) -> Tensor:
        """[1, coil, readout and read]: to be compared with `samples`."""
        return _GAIN * self.nufft(image[None, None], self.places, smaps=self.maps, norm="ortho")

    def normal(self, image: Tensor) -> Tensor:
        return self.toeplitz(image[None, None], self.kernel, self.maps, "ortho")[0, 0]

    def posed(self, image: Tensor) -> Tensor:
        return image

    def residuals(self, image: Tensor) -> np.ndarray:
        misfits = power(self.sample(image) - self.samples)[0].mean(0) * self.is_inside
        counts = self.is_inside.view(self.readouts, -1).sum(1).clamp(min=1)
        return (misfits.view(self.readouts, -1).sum(1) / counts).cpu().numpy()
