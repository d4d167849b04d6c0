"""The slices that are in memory, and the other things that a method may ask for."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import torch

from napari_mcmr.calibration.prepare import prepare
from napari_mcmr.data.outcome import Preview, Steps
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import CoilSettings, Section
from napari_mcmr.engine.pool import interleave, parallel_map, slices_at_once
from napari_mcmr.io.formats.weights import load_network
from napari_mcmr.methods.interface import Loaded

T = TypeVar("T")
Item = TypeVar("Item")


class SliceCache:
    """The engine's `Workspace`. A slice stays until its work is done and other work begins."""

    def __init__(self, scan: Scan, coils: CoilSettings, device: torch.device) -> None:
        self.scan, self.coils, self.device = scan, coils, device
        self.at_once = slices_at_once(scan, device)
        self.weights: str | None = None
        self.loaded: dict[int, Loaded] = {}
        self.finished: set[int] = set()
        """Those of them that have been reconstructed."""
        self._done: set[int] = set()
        self._lock = threading.Lock()

    @contextmanager
    def working_on(self, slices: Sequence[int]) -> Iterator[None]:
        with self._lock:
            for index in self._done.difference(slices):
                self.loaded.pop(index, None)
                self.finished.discard(index)
            self._done.clear()
        try:
            yield
        finally:
            with self._lock:
                self._done.update(slices)

    def load(self, index: int) -> Loaded:
        if index not in self.loaded:
            self.loaded[index] = Loaded(prepare(self.scan, index, self.coils, self.device))
        return self.loaded[index]

    def map(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        return parallel_map(function, items, self.device)

    def together(self, work: Mapping[int, Steps[T]]) -> Steps[dict[int, T]]:
        results: dict[int, T] = {}

        def task(index: int) -> Generator[Preview, None, None]:
            results[index] = yield from work[index]

        for preview in interleave([task(index) for index in work], self.at_once, self.device):
            yield replace(preview, fraction=preview.fraction * len(work) / self.scan.geometry.slices)
        return {index: results[index] for index in work}

    def network(self, build: Callable[[Any], Any], shape: type[Section], name: str) -> Any:
        return load_network(build, shape, name, self.weights, self.device)
