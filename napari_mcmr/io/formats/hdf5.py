"""Opening HDF5 files from several threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

_lock = threading.RLock()


@contextmanager
def open_hdf5(path: Path | str) -> Iterator[h5py.File]:
    """For reading, by one thread at a time.

    Two handles of one file share its datasets, and HDF5 crashes if one reads readouts after the other closes.
    """
    with _lock, h5py.File(path, "r") as file:
        yield file
