"""Several slices at once: on a CPU each gets a share of the cores, and on a GPU a stream of its own."""

import logging
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import nullcontext
from typing import TypeVar

import torch

from napari_mcmr.data.outcome import Preview
from napari_mcmr.data.scan import Scan

T = TypeVar("T")
Work = Callable[[int, torch.device], Generator[Preview, None, T]]

_MOST_AT_ONCE = 8
_HOST_BYTES = 2_000_000_000

_log = logging.getLogger("napari_mcmr")


def slices_at_once(scan: Scan, device: torch.device) -> int:
    """As many as the cores, or the card's memory, are good for. One cine slice fills a CPU by itself."""
    pixels, protocol = scan.geometry.grid[0] * scan.geometry.grid[1], scan.protocol
    needed = pixels * (600 * protocol.frames + 30 * protocol.shots + 50 * protocol.coils)  # bytes, roughly
    if device.type == "cuda":
        return max(min(torch.cuda.mem_get_info(device)[0] // (2 * needed), _MOST_AT_ONCE), 1)
    return (
        1
        if scan.kind == "cine"
        else max(min(torch.get_num_threads(), _HOST_BYTES // needed, _MOST_AT_ONCE), 1)
    )


class SliceRunner:
    """Runs batches of slices. When a GPU's memory runs out it takes smaller batches, and at last the CPU."""

    def __init__(self, device: torch.device, at_once: int, report: Callable[[int, Preview], None]) -> None:
        self.device, self.at_once, self.report = device, at_once, report

    def run(self, work: Work[T], indices: Sequence[int]) -> dict[int, T]:
        done: dict[int, T] = {}
        while left := [index for index in indices if index not in done]:
            try:
                self._together(work, left, done)
                continue
            except torch.cuda.OutOfMemoryError:
                if self.device.type == "cpu":
                    raise
            torch.cuda.empty_cache()  # only now has the error let go of its tensors
            if min(self.at_once, len(left)) == 1:
                self.device, self.at_once = torch.device("cpu"), 1
                _log.warning("The GPU is out of memory even for one slice, so the CPU takes over.")
            else:
                self.at_once = min(self.at_once, len(left)) // 2
                _log.warning("The GPU ran out of memory, so it now takes %d slices at once.", self.at_once)
        return done

    def _together(self, work: Work[T], indices: Sequence[int], done: dict[int, T]) -> None:
        cores, stop, goal = torch.get_num_threads(), threading.Event(), len(done) + len(indices)
        latest: dict[int, Preview] = {}

        def one(index: int, report: Callable[[int, Preview], None]) -> None:
            stage = work(index, self.device)
            try:
                while not stop.is_set():
                    report(index, next(stage))
            except StopIteration as end:
                done[index] = end.value
                report(index, Preview("Done", 1.0))

        def share_cores() -> None:
            """The last slices take over the cores of those that are done."""
            share = max(cores // min(self.at_once, goal - len(done) or 1), 1)
            if torch.get_num_threads() != share:
                torch.set_num_threads(share)

        def note(index: int, preview: Preview) -> None:
            latest[index] = Preview(preview.stage, preview.fraction)  # without the tensors behind its image
            share_cores()

        def in_thread(index: int) -> None:
            share_cores()
            is_gpu = self.device.type == "cuda"
            with torch.cuda.stream(torch.cuda.Stream(self.device)) if is_gpu else nullcontext():
                one(index, note)

        if self.at_once == 1:
            for index in indices:
                one(index, self.report)
            return
        # CUDA's solvers must not be loaded by two threads.
        torch.linalg.eigh(torch.eye(2, device=self.device))
        pool = ThreadPoolExecutor(self.at_once, "mcmr-slice")
        try:
            running = {pool.submit(in_thread, index) for index in indices}
            while running:  # progress is reported, and Ctrl-C felt, on the caller's thread
                finished, running = wait(running, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                while latest:
                    self.report(*latest.popitem())
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)
