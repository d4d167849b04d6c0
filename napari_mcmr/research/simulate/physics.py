"""Coils, noise and Fourier transforms for simulated scans."""

from typing import Any

import numpy as np
from scipy import fft


def to_kspace(image: np.ndarray, axes: tuple[int, ...] = (-2, -1)) -> np.ndarray:
    return fft.fftshift(fft.fftn(fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes)


def to_image(kspace: np.ndarray, axes: tuple[int, ...] = (-2, -1)) -> np.ndarray:
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), axes=axes, norm="ortho"), axes)


def fit_centre(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Crop or zero-pad the last axes, keeping index n // 2 at the centre."""
    fitted = np.zeros(array.shape[: -len(shape)] + tuple(shape), array.dtype)
    common = np.minimum(array.shape[-len(shape) :], shape)

    def middle(sizes: tuple[int, ...]) -> tuple[Any, ...]:
        return ..., *(slice(n // 2 - m // 2, n // 2 - m // 2 + m) for n, m in zip(sizes, common, strict=True))

    fitted[middle(shape)] = array[middle(array.shape[-len(shape) :])]
    return fitted


def resize(images: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """What a scan with another matrix would show: k-space is cropped or padded, and brightness kept."""
    gain = float(np.sqrt(np.prod(shape) / np.prod(images.shape[-2:])))
    return (to_image(fit_centre(to_kspace(images), shape)) * gain).astype(np.complex64)


def coordinates(shape: tuple[int, int], fov_mm: tuple[float, float]) -> np.ndarray:
    """[2, read, phase]: each pixel's distance from the centre in mm."""
    return np.array(
        np.meshgrid(
            *[(np.arange(n) - n // 2) * fov / n for n, fov in zip(shape, fov_mm, strict=True)], indexing="ij"
        )
    )


def move(images: np.ndarray, pose: np.ndarray, fov_mm: tuple[float, float]) -> np.ndarray:
    """Complex images [..., read, phase] in another pose, by shears along read, phase and read."""
    if not pose.any():
        return images
    read, phase = coordinates((images.shape[-2], images.shape[-1]), fov_mm).astype(np.float32)
    angle = float(np.deg2rad(pose[0]))
    slope = -float(np.tan(angle / 2))
    shifts = (
        slope * phase,
        float(np.sin(angle)) * read + float(pose[2]),
        slope * (phase - float(pose[2])) + float(pose[1]),
    )
    for shift, axis in zip(shifts, (-2, -1, -2), strict=True):
        size = images.shape[axis]
        frequency = fft.fftfreq(size, fov_mm[axis] / size).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
        angles = -2 * np.pi * frequency * shift
        images = fft.ifft(fft.fft(images, axis=axis) * (np.cos(angles) + 1j * np.sin(angles)), axis=axis)
    return images


def random_field(rng: np.random.Generator, shape: tuple[int, int], width: float) -> np.ndarray:
    """Noise of unit deviation, blurred over `width` pixels."""
    frequencies = fft.fftfreq(shape[0]), fft.rfftfreq(shape[1])
    read, phase = (
        np.exp(-2 * (np.pi * width * frequency) ** 2).astype(np.float32) for frequency in frequencies
    )
    envelope = np.outer(read, phase[phase > 1e-3]) * (read > 1e-3)[:, None]
    spectrum = rng.standard_normal((*envelope.shape, 2), np.float32).view(np.complex64)[..., 0]
    field = fft.irfft2(spectrum * envelope, shape)
    return (field - field.mean()) / field.std()


def slow_phase(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return np.exp(0.5j * random_field(rng, shape, max(shape) / 6)).astype(np.complex64)


def coil_maps(
    count: int, shape: tuple[int, int], fov_mm: tuple[float, float], height_mm: float = 0
) -> np.ndarray:
    """[coil, read, phase]: magnetic dipoles in two rings round the field of view, each facing its centre."""
    read, phase = coordinates(shape, fov_mm)
    maps = np.zeros((count, *shape), np.complex64)
    for coil, angle in enumerate(2 * np.pi * (np.arange(count) + 0.4) / count):
        facing = np.exp(1j * angle)
        offset = read + 1j * phase - 0.75 * (fov_mm[0] * facing.real + 1j * fov_mm[1] * facing.imag)
        squared = (
            np.abs(offset) ** 2 + (0.15 * fov_mm[0] * (-1) ** coil - height_mm) ** 2 + (0.1 * fov_mm[0]) ** 2
        )
        maps[coil] = (
            3 * offset * (offset * facing.conjugate()).real / squared - facing
        ).conj() / squared**1.5
    # Scanners even out most of the shading; what is left is mild.
    return maps / (norm := np.linalg.norm(maps, axis=0)) * (norm / norm[shape[0] // 2, shape[1] // 2]) ** 0.12


def noise_mixing(rng: np.random.Generator, coils: int, sigma: float) -> np.ndarray:
    """[coil, coil]: turns white noise into that of coupled coils."""
    coupling = rng.standard_normal((coils, coils, 2)) @ [1, 1j] * 0.2 / np.sqrt(coils)
    return sigma * rng.uniform(0.8, 1.2, (coils, 1)) * (np.eye(coils) + coupling)


def measure(coil_images: np.ndarray, lines: np.ndarray, samples: int | None = None) -> np.ndarray:
    """Readouts [line, coil, samples] of signed lines. By default the readout is oversampled twofold."""
    reads, size = coil_images.shape[-2:]
    waves = np.exp(-2j * np.pi * np.outer(np.arange(size) - size // 2, lines) / size) / np.sqrt(size)
    hybrid = (coil_images.reshape(-1, size) @ waves.astype(np.complex64)).T.reshape(len(lines), -1, reads)
    return to_kspace(fit_centre(hybrid, (samples or 2 * reads,)), (-1,))


def add_noise(rng: np.random.Generator, samples: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    white = rng.standard_normal((*samples.shape, 2), np.float32).view(np.complex64)[..., 0]
    return samples + (mixing / np.sqrt(2)).astype(np.complex64) @ white
