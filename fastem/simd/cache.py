"""Keeping kernels' machine code on disk."""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path

import numba
from numba import config
from numba.core.base import BaseContext
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult

from fastem.files import drafted

_sources: dict[str, tuple[str, list[str]]] = {}  # for each module, its digest and what it imports


class KernelCache:
    """One checksummed file per compilation, named by everything that shaped it.

    Numba's own cache misses edits to callees, shares an index that concurrent processes can corrupt, and raises
    when a file is truncated or no folder is writable. Here each of those is a plain miss.
    """

    cache_path = None

    def __init__(self, function: Callable, made_of: tuple | None) -> None:
        self._function = function
        self._parts = _closed_over(function) if made_of is None else [function, *_closed_over(made_of)]
        self.identity = _digest(repr(list(map(_name_of, self._parts))).encode())

    def _path(self, signature: object, codegen: Codegen) -> Path:
        from numba.core import caching

        folder = caching.CompileResultCacheImpl(self._function).locator.get_cache_path()
        build = self.identity, signature, codegen.magic_tuple(), numba.__version__, sys.version, config.BOUNDSCHECK
        name = f"{self._function.__name__}.{_digest(repr(build).encode())}.{_source_digest(self._parts)}.kernel"
        return Path(folder, name)

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        with contextlib.suppress(Exception):
            target_context.refresh()
            checksum, _, payload = self._path(sig, target_context.codegen()).read_bytes().partition(b"\n")
            if checksum == _digest(payload).encode():
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        _announce_compiling()
        return None

    def save_overload(self, sig: object, cres: CompileResult) -> None:
        with contextlib.suppress(Exception):
            path, payload = self._path(sig, cres.codegen), pickle.dumps(cres._reduce())
            with drafted(path) as file:
                file.write(_digest(payload).encode() + b"\n" + payload)
            for outdated in set(path.parent.glob(f"{path.name.rsplit('.', 2)[0]}.*.kernel")) - {path}:
                outdated.unlink()


@functools.cache  # so that it is said once
def _announce_compiling() -> None:
    """Only where someone is waiting: at a terminal or in a notebook."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # a host may have no stderr, or have closed it
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            print("fastem is compiling its kernels. This takes some seconds, once.", file=sys.stderr, flush=True)


def remember_sources(module: str) -> None:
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
        remember_sources(name)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _closed_over(value: object, callers: tuple = ()) -> list:
    """A function, then what a factory gave it, and what it gave those helpers."""
    if isinstance(value, tuple):
        return [each for part in value for each in _closed_over(part, callers)]
    value = getattr(value, "py_func", value)
    found = [value]
    if not any(value is each for each in callers):
        for cell in getattr(value, "__closure__", None) or ():
            found += _closed_over(cell.cell_contents, (*callers, value))
    return found


def _name_of(part: object) -> object:
    if not hasattr(part, "__qualname__"):
        return pickle.dumps(part)
    first_line = getattr(getattr(part, "__code__", None), "co_firstlineno", None)  # all lambdas have one name
    return part.__module__, part.__qualname__, first_line


def _source_digest(parts: list) -> str:
    """Of all the code that a kernel can contain: the modules of its parts, and what those import."""
    modules = {getattr(each, "__module__", "") for each in parts} & _sources.keys()
    while more := {name for module in modules for name in _sources[module][1]} - modules:
        modules |= more
    return _digest("".join(_sources[module][0] for module in sorted(modules)).encode())
