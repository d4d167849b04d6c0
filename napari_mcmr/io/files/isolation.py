"""Runs the file libraries in a child process.

On a damaged file, HDF5 can loop for ever with Python's lock held, and SciPy's MATLAB reader can crash. In a
child, either becomes an `InputError`, and the caller stays alive with its edits and its other scans.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from napari_mcmr.data.errors import InputError, damage_is_input_error

T = TypeVar("T")

_LEAST_SECONDS, _BYTES_A_SECOND = 5.0, 2e7
"""Processor time that a call may take. Waiting for a slow disk does not count."""

_MAIN = (
    "import sys; sys.path = sys.argv[1:]; import napari_mcmr.io.reader, napari_mcmr.io.formats.detect; "
    "from napari_mcmr.io.files.isolation import serve; serve()"
)

_lock = threading.RLock()
_children: dict[int, subprocess.Popen] = {}
"""By the parent's process ID, since a forked parent must not share its pipes."""


def start() -> subprocess.Popen:
    """The child. Calling this early lets it load while the parent does."""
    with _lock:
        if os.getpid() not in _children or _children[os.getpid()].poll() is not None:
            _children[os.getpid()] = subprocess.Popen(
                [sys.executable, "-c", _MAIN, *map(os.path.abspath, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )
        return _children[os.getpid()]


@atexit.register
def _stop() -> None:
    if child := _children.pop(os.getpid(), None):
        with suppress(OSError), child:
            child.kill()


def isolated(function: Callable[..., T], path: Path, *arguments: Any) -> T:
    """`function(path, *arguments)` in the child, for a function of a module that reads that file."""
    if not path.is_file():
        raise InputError(f"The file {path} does not exist.")
    seconds = _LEAST_SECONDS + path.stat().st_size / _BYTES_A_SECOND
    with _lock:
        child = start()
        assert child.stdin and child.stdout
        try:
            pickle.dump((seconds, function, (path.resolve(), *arguments)), child.stdin, 5)
            child.stdin.flush()
            answer, error = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            _stop()
            raise InputError("The file is damaged: the library that reads it crashed or hung.") from None
        except BaseException:  # Ctrl-C: its answer would meet the next call
            _stop()
            raise
    if error:
        raise error
    return answer


def serve() -> None:
    """The child's loop, which ends when its parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        seconds, function, arguments = pickle.load(sys.stdin.buffer)
        if sys.platform != "win32":  # its signal ends a process even inside a C library
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        try:
            with damage_is_input_error():
                pickle.dump((function(*arguments), None), answers, 5)
        except InputError as error:
            pickle.dump((None, error), answers, 5)
        answers.flush()
