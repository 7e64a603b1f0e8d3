"""The compiler policy: how kernels are compiled, cached on disk and given scratch space."""

import contextlib
import functools
import hashlib
import math
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, config

_CACHE_LINE = 64
_LARGEST_KEPT_SCRATCH = 1 << 23  # doubles

# Kernels allocate nothing, so they need no reference counting.
_POLICY = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, **_POLICY)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into each caller, so that its vectors stay in registers."""
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_POLICY)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and keep the machine code on disk."""
    dispatcher: Any = numba.njit(function, **_POLICY)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def kernel_with_scratch(function: Callable[..., Any]) -> Any:
    """A kernel whose first argument is this thread's scratch space, which callers leave out.

    If the space is too small the kernel does nothing and returns minus the number of doubles it lacks.
    """
    compiled = kernel(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> int:
        scratch = _thread.scratch
        while (result := compiled(scratch, *arguments)) < 0:
            scratch = aligned_empty(scratch.size - result)
            if scratch.size <= _LARGEST_KEPT_SCRATCH:
                _thread.scratch = scratch
        return result

    return call


def aligned_empty(*shape: int) -> np.ndarray:
    """Uninitialised doubles that start on a cache line, so that no vector straddles two."""
    if (size := math.prod(shape)) < 512:  # finding the address would cost more than it saves
        return np.empty(shape)
    raw = np.empty(size + _CACHE_LINE // 8)
    return np.ndarray(shape, buffer=raw, offset=-raw.ctypes.data % _CACHE_LINE)


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles anew for a read-only array, so whatever may be a user's always goes in as one."""
    view = array.view()
    view.setflags(write=False)
    return view


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.scratch = aligned_empty(1 << 14)


_thread = _ThreadState()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def _source_digest() -> str:
    return _digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _KernelCache(caching.NullCache):
    """One checksummed file per compilation, named by everything that shaped it.

    Numba's own cache misses edits to callees, shares an index that concurrent processes can corrupt,
    and raises when a file is truncated or no folder is writable. Here each of those is a plain miss.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, codegen: Any) -> Path:
        folder = caching.CompileResultCacheImpl(self._function).locator.get_cache_path()
        build = (signature, codegen.magic_tuple(), numba.__version__, sys.version, config.BOUNDSCHECK)
        name = f"{self._function.__name__}.{_source_digest()}.{_digest(repr(build).encode())}.kernel"
        return Path(folder, name)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
        except (OSError, RuntimeError):  # RuntimeError: Numba found no writable folder
            return None
        checksum, _, payload = stored.partition(b"\n")
        if checksum != _digest(payload).encode():
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        payload = pickle.dumps(cres._reduce())
        with contextlib.suppress(OSError, RuntimeError):
            path = self._path(sig, cres.codegen)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            draft.write_bytes(_digest(payload).encode() + b"\n" + payload)
            os.replace(draft, path)
            for other in path.parent.glob(f"{self._function.__name__}.*.kernel"):
                if _source_digest() not in other.name:
                    other.unlink()
