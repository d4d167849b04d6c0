"""How freed tensors are handled."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENAS = -1, -3, -8


@cache
def reuse_freed_memory() -> None:
    """glibc hands every large tensor back to the system, and faulting it in again costs a tenth of a run."""
    if platform.libc_ver()[0] == "glibc":
        # Only the first arena obeys the thresholds, and worker threads would get their own.
        for option, value in ((_TRIM_THRESHOLD, 256 << 20), (_MMAP_THRESHOLD, 256 << 20), (_ARENAS, 1)):
            ctypes.CDLL(None).mallopt(option, value)
