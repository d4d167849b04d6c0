"""A comparison as a PNG, an animated GIF or a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_mcmr.evaluation.truth import Score
from napari_mcmr.io.folders import whole_file
from napari_mcmr.io.tables import write_table
from napari_mcmr.outcome import SliceResult
from napari_mcmr.report.pictures import grey, true_aspect, write_gif
from napari_mcmr.settings import Settings

Rows = dict[int, dict[str, Any]]
"""By slice."""

_LEAST_HEIGHT = 420
_FIGURES = {"slice", "verdict", "residual_before", "residual_after", "entropy_gain_percent", "motion_mm"}


def name_of(settings: Settings) -> str:
    """The method, λ, and whatever else is not the method's default."""
    usual = Settings().replace(method=settings.motion.method, strength=settings.image.strength)
    changes = [
        f"{name.replace('_', ' ')} {Path(value).name if name == 'weights' else value}"
        for key in ("coils", "motion", "filter", "cine", "image")
        for name, value in getattr(settings, key)
        if value != getattr(getattr(usual, key), name)
    ]
    return ", ".join([settings.motion.method, f"λ {settings.image.strength:.3g}", *changes])


def figure_rows(results: Mapping[int, SliceResult], scores: Mapping[int, Score]) -> Rows:
    return {
        index: results[index].figures.model_dump(include=_FIGURES)
        | ({"psnr_db": scores[index].psnr, "ssim": scores[index].ssim} if index in scores else {})
        for index in sorted(results)
    }


def export_table(path: Path, figures: Mapping[str, Rows]) -> None:
    """One row for each slice of each set of images."""
    rows = [{"images": _plain(name), **row} for name, own in figures.items() for row in own.values()]
    write_table(path, list(dict.fromkeys(column for row in rows for column in row)), rows)


def _plain(name: str) -> str:
    """Neither Pillow's own font nor a spreadsheet on Windows would show the Greek letter."""
    return name.replace("λ", "lambda")


def comparison(
    panels: Mapping[str, np.ndarray], spacing: tuple[float, float], limits: tuple[float, float]
) -> Image.Image:
    """Labelled upright magnitudes [down, right], side by side on one grey scale."""
    pixels = grey(np.hstack(list(panels.values())) - limits[0], limits[1] - limits[0])
    picture = true_aspect(pixels, spacing, max(1.0, _LEAST_HEIGHT / len(pixels)))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(16)
    for number, name in enumerate(panels):
        corner = 8 + number * picture.width // len(panels), 6
        draw.text(corner, _plain(name), 255, font, stroke_width=2, stroke_fill=0)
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
