"""Each echo's phase and delay, from a train that the scanner takes without phase encoding."""

import numpy as np

_LEAST_LIKENESS = 0.9
"""Between an echo's profile and the first one's, once their phase is alike. Less is noise, or another
scan."""


def _profiles(samples: np.ndarray) -> np.ndarray:
    return np.fft.fftshift(np.fft.ifft(np.fft.ifftshift(samples, -1)), -1)


def echo_phases(train: np.ndarray) -> np.ndarray:
    """[echo, read]: each echo's phase as a straight line, from samples [echo, coil, sample].

    They count from their own mean, so the image's phase stays as it is.
    """
    profiles = _profiles(train / (np.abs(train).max() or 1))
    products = (profiles * profiles[0].conj()).sum(1)
    place = np.arange(train.shape[-1]) - train.shape[-1] // 2
    slopes = np.angle((products[:, 1:] * products[:, :-1].conj()).sum(1))
    sums = (products * np.exp(-1j * np.outer(slopes, place))).sum(1)
    is_usable = np.abs(sums) > _LEAST_LIKENESS * np.abs(products).sum(1)
    if not is_usable.any():
        return np.zeros(products.shape)
    offsets = np.angle(sums * sums[is_usable].sum().conj())
    return (offsets[:, None] + np.outer(slopes - slopes[is_usable].mean(), place)) * is_usable[:, None]


def without_phases(samples: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """Samples [readout, coil, sample] with `phases` [readout, read] taken out. Unmeasured ones stay zero."""
    profiles = _profiles(samples) * np.exp(-1j * phases).astype(np.complex64)[:, None]
    return (np.fft.fftshift(np.fft.fft(np.fft.ifftshift(profiles, -1)), -1) * (samples != 0)).astype(
        np.complex64
    )
