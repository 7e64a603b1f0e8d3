"""The compiler policy: how kernels are compiled and given scratch space."""

import ctypes
import functools
import math
import threading
from collections.abc import Callable
from typing import NoReturn

import numba
import numpy as np
from numba import config
from numba.core.dispatcher import Dispatcher

from fastem.simd.cache import KernelCache, remember_sources
from fastem.simd.pipeline import HelperCompiler, KernelCompiler

_CACHE_LINE = 64
_LARGEST_KEPT_SCRATCH = 1 << 23  # doubles

# Kernels allocate nothing, so they need no reference counting.
_POLICY = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _compiled(function: Callable, **options: object) -> Dispatcher:
    remember_sources(function.__module__)
    return numba.njit(function, **options, **_POLICY)


def helper(function: Callable) -> Dispatcher:
    """Compile a function that only kernels call."""
    return _compiled(function, no_cpython_wrapper=True, pipeline_class=HelperCompiler)


def inline(function: Callable) -> Dispatcher:
    """Compile a helper into each caller, so that its vectors stay in registers."""
    return _compiled(function, no_cpython_wrapper=True, forceinline=True, pipeline_class=HelperCompiler)


def kernel(function: Callable, made_of: tuple | None = None) -> Dispatcher:
    """Compile a function that Python calls, on first use, and keep the machine code on disk.

    Kernels from one factory are told apart by what they are `made_of`: by default, what they close over.
    """
    if config.DISABLE_JIT:
        return _refuse_to_interpret
    cache = KernelCache(function, made_of)
    if function.__closure__:  # the machine code of two kernels must not have the same symbol
        function.__qualname__ += f"_{cache.identity}"
    dispatcher = _compiled(function, pipeline_class=KernelCompiler)
    dispatcher._cache = cache
    return dispatcher


def _refuse_to_interpret(*arguments: object) -> NoReturn:
    raise RuntimeError("fastem's kernels only run compiled. Unset NUMBA_DISABLE_JIT, or set it to 0")


def kernel_with_scratch(function: Callable) -> Callable[..., int]:
    """A kernel whose first argument is this thread's scratch space, which callers leave out.

    If the space is too small the kernel does nothing and returns minus the number of doubles it lacks.
    """
    compiled = kernel(function)

    @functools.wraps(function)
    def call(*arguments: object) -> int:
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
    return np.ndarray(shape, buffer=raw, offset=-ctypes.addressof(ctypes.c_char.from_buffer(raw)) % _CACHE_LINE)


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles anew for a read-only array, so whatever may be a user's always goes in as one."""
    view = array.view()
    view.setflags(write=False)
    return view


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.scratch = aligned_empty(1 << 14)


_thread = _ThreadState()
