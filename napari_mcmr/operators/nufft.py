"""The operator of Dabrowski et al.: phase ramps undo the shifts, and each line of k-space is rotated.

It moves the coils with the head, which the exact operator does not.
"""

import numpy as np
import torch
from torch import Tensor

from napari_mcmr.data.motion import Motion
from napari_mcmr.data.poses import invert
from napari_mcmr.data.slice_data import SliceData
from napari_mcmr.numerics.filters import power
from napari_mcmr.numerics.fourier import centred, to_image, to_kspace, unit_phasor
from napari_mcmr.operators.encoding import Encoding
from napari_mcmr.operators.rigid import move

_GAIN = 2
"""On its twofold grid, torchkbnufft's `ortho` is half the orthonormal transform."""


class RotatedKspace(Encoding):
    """For an image [read, phase]. `data.maps` must be right for the head's mean pose."""

    def __init__(self, data: SliceData, motion: Motion) -> None:
        import torchkbnufft

        grid, device, shots = data.grid, data.device, data.readouts["shot"]
        angle, *shifts = torch.tensor(motion.poses[shots].T[..., None], dtype=torch.float32, device=device)
        read = centred(grid[0], device) * (2 * torch.pi / data.fov_mm[0])
        phase = data.column("line")[:, None] * (2 * torch.pi / data.fov_mm[1])
        turned = (read + 1j * phase) * unit_phasor(-torch.deg2rad(angle))
        pixel = np.divide(data.fov_mm, grid).tolist()
        self.places = torch.stack([turned.real * pixel[0], turned.imag * pixel[1]]).flatten(1)
        # Beyond the grid, k-space would wrap.
        self.is_inside = (self.places.abs() <= torch.pi + 1e-5).all(0).view(len(shots), 1, -1)
        super().__init__(data, read.new_tensor(motion.weights[shots]))
        self.ramps = unit_phasor(-read * shifts[0] - phase * shifts[1])[:, None] * (_GAIN * self.is_inside)

        back = invert(np.average(motion.poses, 0, motion.weights))
        self.maps = torch.stack([move(coil, back, data.fov_mm) for coil in data.maps[0]])[None]
        self.nufft, self.toeplitz = torchkbnufft.KbNufft(grid, device=device), torchkbnufft.ToepNufft()
        self.nufft_adjoint = torchkbnufft.KbNufftAdjoint(grid, device=device)
        weights = (self.weights[:, None, None] * self.is_inside).view(1, -1)
        self.kernel = _GAIN**2 * torchkbnufft.calc_toeplitz_kernel(self.places, grid, weights, "ortho")

    def encode(self, image: Tensor) -> Tensor:
        kspace = self.nufft(image[None, None], self.places, smaps=self.maps, norm="ortho")[0]
        return to_image(kspace.unflatten(1, (len(self.ramps), -1)).transpose(0, 1) * self.ramps, [-1])

    def decode(self, samples: Tensor) -> Tensor:
        kspace = (to_kspace(samples, [-1]) * self.ramps.conj()).transpose(0, 1).flatten(1)
        return self.nufft_adjoint(kspace[None], self.places, smaps=self.maps, norm="ortho")[0, 0]

    def normal(self, image: Tensor) -> Tensor:
        return self.toeplitz(image[None, None], self.kernel, self.maps, "ortho")[0, 0]

    def misfits(self, image: Tensor) -> Tensor:
        inside = to_kspace(self.encode(image) - self.data.samples, [-1]) * self.is_inside
        return power(to_image(inside, [-1])).mean(1) / self.is_inside.float().mean(2).clamp(min=1e-3)
