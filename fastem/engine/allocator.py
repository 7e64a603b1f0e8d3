"""Keeping glibc from handing every temporary array back to the system during a task."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator

import numpy as np

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT, _DEFAULT_MMAP = 30 << 20, 128 << 10  # bytes


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Otherwise each temporary is mapped and zeroed anew, which can cost a third of a task's time."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")  # Dask sets it in its workers, which stops glibc adapting
    if not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        np.empty(_KEPT, np.uint8)  # freeing one large block teaches glibc to keep smaller ones
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _KEPT)
    mallopt(_M_TRIM_THRESHOLD, 2 * _KEPT)
    try:
        yield
    finally:
        mallopt(_M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_MMAP)))
        mallopt(_M_TRIM_THRESHOLD, int(trim))
