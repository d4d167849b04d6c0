"""A T2-weighted head phantom: scalp, skull, folded cortex, deep grey matter and ventricles."""

import numpy as np
from scipy import ndimage

from napari_mcmr.research.simulate.physics import coordinates, random_field

_FOV_MM = 230.0
_FLUID, _GREY, _WHITE, _FAT, _BONE = 1.0, 0.52, 0.35, 0.72, 0.05


def head_slice(height_mm: float, seed: int = 0, pixels: int = 640) -> np.ndarray:
    """An axial slice [anterior to posterior, left to right] that fills most of a square field of view."""
    rng, pixel = np.random.default_rng(seed), _FOV_MM / pixels
    fine = pixels / 640
    along, across = coordinates((pixels, pixels), (_FOV_MM, _FOV_MM))

    def field(width_mm: float) -> np.ndarray:
        """A random pattern that changes gradually from slice to slice."""
        first, second = (random_field(rng, along.shape, width_mm / pixel) for _ in range(2))
        return np.cos(height_mm / 12) * first + np.sin(height_mm / 12) * second

    def blob(centre: tuple[float, float], radii: tuple[float, float], turn: float = 0.0) -> np.ndarray:
        """Below 1 inside a pair of ellipses, mirrored about the midline."""
        offset = (along - centre[0] + 1j * (side - centre[1])) * np.exp(1j * np.deg2rad(turn))
        return np.hypot(offset.real / radii[0], offset.imag / radii[1])

    size = np.sqrt(max(1 - (height_mm / 85) ** 2, 0.04))
    side = np.abs(across + 0.5 * field(12)) + 0.4 * field(6)
    is_head = np.hypot(along / 97, across / (77 + 0.06 * along)) * (1 + 0.004 * field(15)) < size
    depth = ndimage.distance_transform_edt(is_head) * pixel
    skull = depth + 0.3 * field(5)
    image = np.select(
        [~is_head, depth < 1.3, skull < 5, skull < 6.8, skull < 9.2, skull < 11],
        [0, 0.33, _FAT + 0.07 * field(1), _BONE, 0.26 + 0.06 * field(0.8), _BONE],
        _FLUID,
    )

    # Sulci follow the zero lines of a pattern that is drawn out towards the centre.
    angle = np.arctan2(across, along) + 0.035 * field(4.5)
    pattern = np.sin(17 * angle + 1.5 * np.sin(5 * angle + height_mm / 20)) + 0.55 * field(3.2)
    is_sulcus = (np.abs(pattern) < 0.12 * np.hypot(*np.gradient(pattern, pixel)).clip(0.05) / 0.3) & (
        skull < 29 + 4 * field(7)
    )
    has_fissure = np.abs(along + 2) > 33 * size * (height_mm < 25)
    branches = np.abs(np.sin(along / 4.6 + 0.8 * field(4))) < 0.09
    is_open = (
        (skull < 12.3) | is_sulcus | (has_fissure & ((side < 0.7) | (branches & (side < 9 + 2.5 * field(5)))))
    )
    inside = ndimage.gaussian_filter(ndimage.distance_transform_edt(~is_open) * pixel, 1.8 * fine)
    cortex = 1 / (1 + np.exp(((inside - 3.4) / 0.45).clip(max=50)))
    brain = _WHITE + (_GREY - _WHITE) * cortex + 0.008 * field(1.2) + 0.008 * field(6)

    deep = max(1 - (height_mm / 30) ** 2, 1e-3) ** 0.5
    nuclei = [
        ((-19, 14), (10, 5.5), 15, 0.49),
        ((-4, 26), (17, 5.5), -10, 0.46),
        ((13, 11), (14, 9), -15, 0.43),
    ]
    for centre, radii, turn, brightness in nuclei:
        brain += (brightness - brain) / (
            1 + np.exp(((blob(centre, radii, turn) / deep - 1) / 0.07).clip(max=50))
        )
    horns = [((-21, 7), (14, 4), 28), ((0, 2.6), (19, 2.4), 0), ((32, 18), (15, 4.2), -38)]
    is_ventricle = (np.min([blob(*horn) for horn in horns], 0) < deep) & ((side > 0.6) | (along > -6))
    lesions = (blob((-38, 24), (2.2, 1.7)) < deep) & (across > 0) | (blob((44, 30), (1.4, 1.2)) < deep) & (
        across < 0
    )
    brain = np.where(lesions, 0.75, brain)
    is_brain = (inside > 0.55) & ~(ndimage.gaussian_filter(is_ventricle * 1.0, 2 * fine) > 0.5)
    return ndimage.gaussian_filter(np.where(is_brain, brain, image), 0.9 * fine).astype(np.float32)
