"""How much contrast a small, fast structure keeps in a cine: python benchmarks/small_structure.py

A dot of three pixels circles through the heart phantom at four pixels a frame. What it adds to the corrected
frames is compared with what it adds to the true ones.
"""

import numpy as np

from napari_mcmr import correct
from napari_mcmr.research.simulate import heart, physics
from napari_mcmr.research.simulate.cine import simulate_cine
from napari_mcmr.research.simulate.recipes import CineRecipe

SHAPE, FRAMES, CENTRE, PIXELS_A_FRAME = (176, 144), 20, 110 + 40j, 4


def kept_contrast(acceleration, contrast):
    """`contrast` is a share of the brightest tissue."""
    frames = np.abs(physics.resize(heart.heart_frames(FRAMES), SHAPE))
    frames /= frames.max()
    path = CENTRE + PIXELS_A_FRAME * FRAMES / (2 * np.pi) * np.exp(2j * np.pi * np.arange(FRAMES) / FRAMES)
    read, phase = np.indices(SHAPE)
    dot = np.clip(2 - np.abs(read + 1j * phase - path[:, None, None]), 0, 1)
    pair = [
        simulate_cine(CineRecipe(acceleration=acceleration), np.moveaxis(own, 0, -1))
        for own in (frames, np.minimum(frames + contrast * dot, 1))
    ]
    found = [np.abs(correct(own.scan).slices[0].corrected) for own in pair]
    return ((found[1] - found[0]) * dot).sum() / ((pair[1].image(0) - pair[0].image(0)) * dot).sum()


if __name__ == "__main__":
    for acceleration, contrast in ((8, 0.2), (12, 0.2), (12, 0.5)):
        print(
            f"{acceleration}-fold, contrast {contrast}: {kept_contrast(acceleration, contrast):.0%} is kept"
        )
