"""Other tools on the same samples. Each gives magnitudes [frame, read, phase] of one slice."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from napari_mcmr.io.formats.bart import write_cfl
from napari_mcmr.research.simulate.physics import fit_centre, to_image, to_kspace


def white_kspace(scan, index):
    """[frame, coil, read, phase], whitened and without oversampling, and where it was measured."""
    rows, (reads, lines) = scan.rows(index), scan.geometry.grid
    samples = to_kspace(fit_centre(to_image(scan.fetch(rows), (-1,)), (reads,)), (-1,))
    samples = np.linalg.inv(np.linalg.cholesky(scan.noise_covariance())).astype(np.complex64) @ samples
    kspace = np.zeros((scan.protocol.frames, scan.protocol.coils, reads, lines), np.complex64)
    kspace[scan.readouts["frame"][rows], :, :, scan.readouts["line"][rows] + lines // 2] = samples
    return kspace, kspace[:, :1] != 0


def _bart(folder, *arguments):
    subprocess.run(["bart", *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def _to_bart(path, kspace):
    write_cfl(path.with_suffix(".cfl"), kspace.transpose(2, 3, 0, 1))  # coils vary faster than frames
    frames, coils, reads, lines = kspace.shape
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{reads} {lines} 1 {coils} 1 1 1 1 1 1 {frames}\n")


def _from_bart(path, shape):
    return np.fromfile(path.with_suffix(".cfl"), "<c8").reshape(-1, shape[1], shape[0]).swapaxes(1, 2)


def _bart_maps(folder, kspace, mask):
    _to_bart(Path(folder, "mean"), (kspace.sum(0) / np.maximum(mask.sum(0), 1))[None])
    _bart(folder, "ecalib", "-m1", "-c0", "mean", "maps")
    return _from_bart(Path(folder, "maps"), kspace.shape[2:])


def _shading(scan, maps):
    return np.linalg.norm(np.tensordot(np.linalg.cholesky(scan.noise_covariance()), maps, 1), axis=0)


def bart_cine(scan, index, weight):
    """BART's compressed sensing: total variation in time and, more weakly, in space."""
    kspace, mask = white_kspace(scan, index)
    with tempfile.TemporaryDirectory() as folder:
        maps = _bart_maps(folder, kspace, mask)
        _to_bart(Path(folder, "kspace"), kspace)
        penalties = ["-R", f"T:1024:0:{weight}", "-R", f"T:3:0:{weight / 9}", "-u", 2.5 * weight]
        _bart(folder, "pics", "-S", *penalties, "-i", 100, "-C", 4, "kspace", "maps", "image")
        return np.abs(_from_bart(Path(folder, "image"), kspace.shape[2:])) * _shading(scan, maps)


def sigpy_sense(scan, index):
    """SigPy's ESPIRiT and SENSE. It has no motion model."""
    from sigpy.mri.app import EspiritCalib, SenseRecon

    kspace = white_kspace(scan, index)[0][0]
    maps = EspiritCalib(kspace, crop=0, max_iter=30, show_pbar=False).run()
    return np.abs(SenseRecon(kspace, maps, 1e-3, max_iter=8, show_pbar=False).run())[None] * _shading(
        scan, maps
    )


def nufft_with_true_motion(scan, index, motion):
    """The solver of Dabrowski et al., handed the true motion: BART's maps, and CG through torchkbnufft."""
    import torch
    import torchkbnufft

    (kspace, mask), readouts, geometry = white_kspace(scan, index), scan.image_readouts(index), scan.geometry
    with tempfile.TemporaryDirectory() as folder:
        maps = _bart_maps(folder, kspace, mask)
    angle, *shifts = motion.poses[readouts["shot"]].T[..., None]
    read = 2 * np.pi * (np.arange(geometry.grid[0]) - geometry.grid[0] // 2) / geometry.grid_fov_mm[0]
    phase = 2 * np.pi * readouts["line"][:, None] / geometry.grid_fov_mm[1]
    turned = (read + 1j * phase) * np.exp(-1j * np.deg2rad(angle))
    places = torch.tensor(
        np.array([turned.real, turned.imag]).reshape(2, -1).T * geometry.spacing_mm
    ).T.float()
    samples = kspace[0][..., readouts["line"] + geometry.grid[1] // 2].swapaxes(1, 2)
    samples = torch.tensor(samples * np.exp(1j * (read * shifts[0] + phase * shifts[1]))).flatten(1).cfloat()
    coils, toeplitz = torch.tensor(maps.copy())[None], torchkbnufft.ToepNufft()
    kernel = torchkbnufft.calc_toeplitz_kernel(places, geometry.grid, norm="ortho")
    residual = torchkbnufft.KbNufftAdjoint(geometry.grid)(samples[None], places, smaps=coils, norm="ortho")
    image, direction = 0 * residual, residual
    for _ in range(10):
        product, energy = toeplitz(direction, kernel, coils, "ortho") + 1e-3 * direction, residual.norm() ** 2
        step = energy / (direction.conj() * product).sum().real
        image, residual = image + step * direction, residual - step * product
        direction = residual + residual.norm() ** 2 / energy * direction
    return image[0].abs().numpy() * _shading(scan, maps)
