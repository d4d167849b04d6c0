"""Runs one job at a time in the background. A newer job supersedes the one before.

Each job has a thread of its own, which takes torch's helper threads with it when it ends. While other threads
keep idle helpers, OpenMP stops spinning between operations, and a solve takes half as long again.
"""

import queue
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

Update = Callable[[], None]
Job = Generator[Update | None, None, None]
"""Works in the background and yields often. What it yields is run later, on the thread that calls `poll`."""


def run_now(job: Job) -> None:
    """Wait for a job, and run its updates. Its errors are the caller's."""
    with ThreadPoolExecutor(1, "mcmr-worker") as pool:
        for update in pool.submit(lambda: list(filter(None, job))).result():
            update()


class _Run(threading.Thread):
    def __init__(
        self, job: Job, delay_s: float, before: "_Run | None", on_error: Callable[[Exception], None]
    ) -> None:
        super().__init__(target=self._work, name="mcmr-worker", args=(job, before, on_error))
        self.begin, self.stop = time.monotonic() + delay_s, threading.Event()
        self.updates: queue.SimpleQueue[Update] = queue.SimpleQueue()

    def _work(self, job: Job, before: "_Run | None", on_error: Callable[[Exception], None]) -> None:
        if before:
            before.join()
        if self.stop.wait(max(self.begin - time.monotonic(), 0)):
            return
        try:
            with closing(job):
                for update in job:
                    if self.stop.is_set() or not threading.main_thread().is_alive():
                        return
                    if update:
                        self.updates.put(update)
        except Exception as error:
            self.updates.put(partial(on_error, error))


class Runner:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._latest: _Run | None = None

    @property
    def is_busy(self) -> bool:
        return self._latest is not None and not self._latest.stop.is_set()

    def start(self, job: Job, delay_s: float = 0.0) -> None:
        """`delay_s` debounces: a job that is superseded within it never begins."""
        self.cancel()
        self._latest = _Run(job, delay_s, self._latest, self._on_error)
        self._latest.start()

    def cancel(self) -> None:
        """The job stops at its next yield. Its updates are never run, so none lands late."""
        if self._latest:
            self._latest.stop.set()

    def poll(self) -> None:
        if run := self._latest:
            is_done = not run.is_alive()
            while not run.stop.is_set() and not run.updates.empty():
                run.updates.get()()
            if is_done:
                run.stop.set()

    def close(self, wait: bool = True) -> None:
        self.cancel()
        if wait and self._latest:
            self._latest.join()
