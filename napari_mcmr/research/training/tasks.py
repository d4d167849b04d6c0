"""A network with its examples, ready for the loop."""

from collections.abc import Sequence
from pathlib import Path

from napari_mcmr.data.architectures import GraftShape, MosaikShape
from napari_mcmr.data.settings import Section
from napari_mcmr.numerics.devices import choose_device
from napari_mcmr.research.training.graft import GraftTask
from napari_mcmr.research.training.loop import Task
from napari_mcmr.research.training.mosaik import MosaikTask
from napari_mcmr.research.training.recipes import GraftRecipe, MosaikRecipe
from napari_mcmr.research.training.subjects import load_sources


def make_task(shape: Section, recipe: Section, paths: Sequence[Path], device: str) -> Task:
    """With no `paths`, the examples come from phantoms."""
    chosen = choose_device(device)
    if isinstance(shape, MosaikShape) and isinstance(recipe, MosaikRecipe):
        largest = max(160, min(3 * max(shape.reach, shape.reads // 2), 640))  # no finer than the simulation
        return MosaikTask(shape, recipe, load_sources(paths, "tse", largest), chosen)
    assert isinstance(shape, GraftShape) and isinstance(recipe, GraftRecipe)
    return GraftTask(shape, recipe, load_sources(paths, "cine", 256), chosen)
