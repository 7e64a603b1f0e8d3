"""The compiler policy: how kernels are compiled, cached on disk and given scratch space."""

import contextlib
import functools
import hashlib
import math
import pickle
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numba
import numpy as np
from numba import config

from fastem.files import drafted
from fastem.simd.pipeline import HelperCompiler, KernelCompiler

_CACHE_LINE = 64
_LARGEST_KEPT_SCRATCH = 1 << 23  # doubles

# Kernels allocate nothing, so they need no reference counting.
_POLICY = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_sources: dict[str, tuple[str, list[str]]] = {}  # for each module, its digest and what it imports


def _compiled(function: Callable[..., Any], **options: bool) -> Any:
    _remember_sources(function.__module__)
    return numba.njit(function, **options, **_POLICY)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return _compiled(function, no_cpython_wrapper=True, pipeline_class=HelperCompiler)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into each caller, so that its vectors stay in registers."""
    return _compiled(function, no_cpython_wrapper=True, forceinline=True, pipeline_class=HelperCompiler)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and keep the machine code on disk."""
    if config.DISABLE_JIT:
        return _refuse_to_interpret
    dispatcher = _compiled(function, pipeline_class=KernelCompiler)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def _refuse_to_interpret(*arguments: Any) -> NoReturn:
    raise RuntimeError("fastem's kernels only run compiled. Unset NUMBA_DISABLE_JIT, or set it to 0")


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


def _remember_sources(module: str) -> None:
    """Digest a module's text, and that of the package's modules that it imports, as they are being imported.

    Read later, they might be an upgrade's, and old machine code would be stored under the new sources' name.
    """
    if module in _sources:
        return
    path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    text = path.read_bytes() if path.is_file() else b""
    imported = [name.decode() for name in re.findall(rb"^from (fastem[.\w]*) import", text, re.MULTILINE)]
    _sources[module] = _digest(text), imported
    for name in imported:
        _remember_sources(name)


def _closed_over(value: Any, within: tuple = ()) -> list:
    """A function, then what a factory gave it, and gave those helpers."""
    if isinstance(value, tuple):
        return [each for part in value for each in _closed_over(part, within)]
    value = getattr(value, "py_func", value)
    cells = () if any(value is each for each in within) else getattr(value, "__closure__", None) or ()
    return [value, *(each for cell in cells for each in _closed_over(cell.cell_contents, (*within, value)))]


def _identity(function: Callable[..., Any]) -> list:
    """What tells apart two kernels that have the same sources."""
    return [
        (each.__module__, each.__qualname__, _first_line(each)) if hasattr(each, "__qualname__") else pickle.dumps(each)
        for each in _closed_over(function)
    ]


def _first_line(function: Any) -> int | None:
    """All lambdas have one name."""
    return getattr(getattr(function, "__code__", None), "co_firstlineno", None)


def _source_digest(function: Callable[..., Any]) -> str:
    """Of all the code that a kernel can contain: its module's, that of the helpers it closes over, and imports."""
    modules = {getattr(each, "__module__", "") for each in _closed_over(function)} & _sources.keys()
    while more := {name for module in modules for name in _sources[module][1]} - modules:
        modules |= more
    return _digest("".join(_sources[module][0] for module in sorted(modules)).encode())


class _KernelCache:
    """One checksummed file per compilation, named by everything that shaped it.

    Numba's own cache misses edits to callees, shares an index that concurrent processes can corrupt, and raises
    when a file is truncated or no folder is writable. Here each of those is a plain miss, and so is any change in
    the private parts of Numba that this relies on.
    """

    cache_path = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, codegen: Any) -> Path:
        from numba.core import caching

        folder = caching.CompileResultCacheImpl(self._function).locator.get_cache_path()
        build = (
            _identity(self._function),
            signature,
            codegen.magic_tuple(),
            numba.__version__,
            sys.version,
            config.BOUNDSCHECK,
        )
        name = f"{self._function.__name__}.{_digest(repr(build).encode())}.{_source_digest(self._function)}.kernel"
        return Path(folder, name)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(Exception):
            from numba.core.compiler import CompileResult

            target_context.refresh()
            checksum, _, payload = self._path(sig, target_context.codegen()).read_bytes().partition(b"\n")
            if checksum == _digest(payload).encode():
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        with contextlib.suppress(Exception):
            path, payload = self._path(sig, cres.codegen), pickle.dumps(cres._reduce())
            with drafted(path) as file:
                file.write(_digest(payload).encode() + b"\n" + payload)
            for outdated in set(path.parent.glob(f"{path.name.rsplit('.', 2)[0]}.*.kernel")) - {path}:
                outdated.unlink()
