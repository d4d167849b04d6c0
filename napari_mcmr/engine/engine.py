"""The engine under `correct`, `mcmr batch` and the workbench.

A slice's result depends on the request alone, and never on what was asked for before.
"""

import gc
import logging
from collections.abc import Generator, Sequence

import numpy as np
import torch

from napari_mcmr.data.motion import Motion
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import METHODS
from napari_mcmr.engine.events import Event, Events, Request
from napari_mcmr.engine.schedule import Schedule
from napari_mcmr.engine.workspace import SliceCache
from napari_mcmr.methods.interface import Method, named
from napari_mcmr.numerics.devices import choose_device, is_out_of_memory

_log = logging.getLogger("napari_mcmr")


class Engine:
    """For one scan, and one caller at a time. It keeps the latest slices, so that a change shows at once."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self._wanted: object = None
        self._cache: SliceCache

    def method(self, request: Request) -> Method:
        settings = request.settings
        settings.check_for(self.scan.kind)
        if (wanted := (settings.coils, choose_device(request.device))) != self._wanted:
            self._wanted, self._cache = wanted, SliceCache(self.scan, *wanted)
        self._cache.weights = settings.motion.weights
        return named(METHODS[self.scan.kind][settings.motion.method])(self._cache, settings, request.own)

    def uncorrected(self, request: Request, index: int) -> np.ndarray:
        """A slice's complex image [frame, read, phase] with no motion model."""
        method = self.method(request)
        with self._cache.working_on([index]):
            return method.uncorrected(index).image

    def is_warm(self, index: int) -> bool:
        """Whether a slice is in memory with a result, from which a change gives a quick first picture."""
        return self._wanted is not None and index in self._cache.finished

    def refine(self, request: Request, index: int) -> Generator[Event, None, dict[int, Motion]]:
        """A new estimate from the motion that is applied."""
        method, motions = self.method(request), request.adjust(request.raw_motions(request.estimates))
        with self._cache.working_on(method.reads(index, motions)):
            return (
                yield from Schedule(self.scan, request, [index]).follow(
                    index, [index], method.refine(index, motions)
                )
            )

    def run(self, request: Request, wanted: Sequence[int]) -> Events:
        """Correct the `wanted` slices, and any that come with them. Close the generator to cancel."""
        schedule = Schedule(self.scan, request, wanted)
        while True:
            try:
                return (yield from schedule.run(self.method(request), self._cache))
            except RuntimeError as error:
                if self._cache.device.type == "cpu" or not is_out_of_memory(error):
                    raise
            self._make_room()

    def _make_room(self) -> None:
        """After a GPU has run out of memory: fewer slices at once, and at last the CPU."""
        before = self._cache
        self._cache = SliceCache(
            self.scan, before.coils, before.device if before.at_once > 1 else torch.device("cpu")
        )
        if before.at_once > 1:
            self._cache.at_once = before.at_once // 2
            _log.warning("The GPU ran out of memory, so it now takes %d slices at once.", self._cache.at_once)
        else:
            _log.warning("The GPU is out of memory even for one slice, so the CPU takes over.")
        before.loaded.clear()
        gc.collect()  # the error, its future and their frames hold each other, and the failed tensors
        torch.cuda.empty_cache()
