"""A comparison as a PNG or an animated GIF."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_mcmr.app.workbench.snapshots import plain
from napari_mcmr.io.files.drafts import whole_file
from napari_mcmr.io.results.report.pictures import grey, true_aspect, write_gif

_LEAST_HEIGHT = 420


def comparison(
    panels: Mapping[str, np.ndarray], spacing: tuple[float, float], limits: tuple[float, float]
) -> Image.Image:
    """Labelled upright magnitudes [down, right], side by side on one grey scale."""
    pixels = grey(np.hstack(list(panels.values())) - limits[0], limits[1] - limits[0])
    picture = true_aspect(pixels, spacing, max(1.0, _LEAST_HEIGHT / len(pixels)))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(16)
    for number, name in enumerate(panels):
        width = picture.width // len(panels)
        text = textwrap.fill(plain(name), max(width // 9, 10))
        draw.text((8 + number * width, 6), text, 255, font, stroke_width=2, stroke_fill=0)
    return picture


def export_comparison(
    path: Path,
    panels: Mapping[str, np.ndarray],
    spacing: tuple[float, float],
    limits: tuple[float, float],
    frame_time_s: float | None,
) -> None:
    """`panels` are [frame, down, right]: one frame gives a PNG, and several a GIF."""
    frames = [
        comparison(dict(zip(panels, images, strict=True)), spacing, limits)
        for images in zip(*panels.values(), strict=True)
    ]
    with whole_file(path) as draft:
        if len(frames) > 1:
            write_gif(draft, frames, frame_time_s)
        else:
            frames[0].save(draft, "PNG")
