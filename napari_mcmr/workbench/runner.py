"""Runs one job at a time on a background thread. A newer job supersedes the one before."""

import queue
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial

Update = Callable[[], None]
Job = Generator[Update | None, None, None]
"""Works in the background and yields often. What it yields is run later, on the thread that calls `poll`."""


class Runner:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._thread: ThreadPoolExecutor | None = None
        self._current: tuple[Future[None], threading.Event, queue.SimpleQueue[Update]] | None = None

    @property
    def is_busy(self) -> bool:
        return self._current is not None

    def start(self, job: Job, delay_s: float = 0.0) -> None:
        """`delay_s` debounces: a job that is superseded within it never begins."""
        self.cancel()
        self._thread = self._thread or ThreadPoolExecutor(1, "mcmr-worker")
        stop = threading.Event()
        updates: queue.SimpleQueue[Update] = queue.SimpleQueue()
        self._current = (
            self._thread.submit(self._run, job, time.monotonic() + delay_s, stop, updates),
            stop,
            updates,
        )

    def cancel(self) -> None:
        """The job stops at its next yield. Its updates are dropped with their queue, so none lands late."""
        if self._current:
            self._current[1].set()
        self._current = None

    def poll(self) -> None:
        current = self._current
        if current is None:
            return
        is_done = current[0].done()
        while self._current is current and not current[2].empty():
            current[2].get()()
        if is_done and self._current is current:
            self._current = None

    def close(self, wait: bool = True) -> None:
        self.cancel()
        if self._thread:
            self._thread.shutdown(wait, cancel_futures=True)
        self._thread = None

    def _run(
        self, job: Job, begin: float, stop: threading.Event, updates: "queue.SimpleQueue[Update]"
    ) -> None:
        if stop.wait(max(begin - time.monotonic(), 0)):
            return
        try:
            with closing(job):
                for update in job:
                    if stop.is_set() or not threading.main_thread().is_alive():
                        return
                    if update:
                        updates.put(update)
        except Exception as error:
            updates.put(partial(self._on_error, error))
