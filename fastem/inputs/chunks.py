"""Arrays too large to hold, a chunk of rows at a time: memory maps and Dask arrays."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, TypeGuard

import numpy as np
lazy import dask
lazy import dask.array
lazy from dask.array import Array as DaskArray

from fastem.inputs.checks import as_array, numeric, rows_counted_from, unwrapped
from fastem.inputs.frames import PLAIN_TYPES, check_alignment
from fastem.parallel.workers import Workers, default_threads, spans

LARGEST_MAPPED = 1 << 24  # bytes of a memory map that are read like any array
_CHUNK_VALUES = 1 << 20


class Chunk(NamedTuple):
    """The same rows of each argument. One that has no rows, such as a number of tosses, is passed on whole."""

    first_row: int
    arguments: dict[str, object]

    def apply[Outcome](self, function: Callable[..., Outcome], *arguments: object) -> Outcome:
        with rows_counted_from(self.first_row):
            return function(self.arguments, *arguments)


def _call[Outcome](part: object, function: Callable[..., Outcome], arguments: tuple) -> Outcome:
    with default_threads(1):  # the chunks themselves keep the cores busy
        return part.apply(function, *arguments) if isinstance(part, Chunk) else function(part, *arguments)


class MappedChunks:
    """Chunks of a memory map. They are read again at each use, so that each thread holds only one in memory."""

    are_reachable = True

    def __init__(self, makers: list[Callable[[], object]], n_threads: int | None) -> None:
        self._makers, self._n_threads = makers, n_threads

    def map(self, function: Callable[..., object], *arguments: object) -> MappedChunks:
        return MappedChunks(
            [functools.partial(self._make, make, function, arguments) for make in self._makers], self._n_threads
        )

    @staticmethod
    def _make[Outcome](make: Callable[[], object], function: Callable[..., Outcome], arguments: tuple) -> Outcome:
        return _call(make(), function, arguments)

    def gather[Outcome](self, function: Callable[..., Outcome], *arguments: object) -> list[Outcome]:
        return Workers(self._n_threads).map(lambda make: self._make(make, function, arguments), self._makers)

    def combine(self, function: Callable[..., object], combine: Callable[[list], Any], *arguments: object) -> Any:
        return combine(self.gather(function, *arguments))


class DaskChunks:
    """Chunks of a Dask array, computed by Dask's current scheduler. The results of `map` stay on the workers."""

    def __init__(self, parts: list) -> None:
        self._parts = parts

    @property
    def are_reachable(self) -> bool:
        """False once the cluster that holds them has closed."""
        try:
            self.gather(lambda part: None)
        except ValueError, RuntimeError, OSError, CancelledError:
            return False
        return True

    def _lazy(self, function: Callable[..., object], arguments: tuple) -> list:
        shared = dask.delayed(functools.partial(_call, function=function, arguments=arguments), traverse=False)
        return [shared(part) for part in self._parts]

    def map(self, function: Callable[..., object], *arguments: object) -> DaskChunks:
        return DaskChunks(list(dask.persist(*self._lazy(function, arguments))))

    def gather[Outcome](self, function: Callable[..., Outcome], *arguments: object) -> list[Outcome]:
        return list(dask.compute(*self._lazy(function, arguments)))

    def combine(self, function: Callable[..., object], combine: Callable[[list], Any], *arguments: object) -> Any:
        return dask.delayed(_call)(self._lazy(function, arguments), combine, ()).compute()


Chunks = MappedChunks | DaskChunks


def is_dask(value: object) -> TypeGuard[DaskArray]:
    return hasattr(value, "to_delayed") and hasattr(value, "chunks")


def _chunk(first_row: int, names: tuple[str, ...], *values: object) -> Chunk:
    return Chunk(first_row, dict(zip(names, values, strict=True)))


def is_lazy(value: object) -> bool:
    """Whether this is an array to be read a chunk at a time."""
    return is_dask(value) or (isinstance(value, np.memmap) and value.nbytes > LARGEST_MAPPED)


def loaded_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, checked to be of the same rows. Only arrays stay lazy, and only if the first argument is."""
    if all(type(value) in PLAIN_TYPES for value in arguments.values()):
        return arguments
    stays_lazy = is_lazy(next(iter(arguments.values())))

    def load(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: unwrapped(column) for key, column in value.items()}
        if stays_lazy and is_dask(value):
            return value.copy().compute_chunk_sizes() if np.isnan(value.shape).any() else value
        return unwrapped(value)

    loaded = {name: load(value) for name, value in arguments.items()}
    check_alignment(loaded)
    return loaded


def as_chunks(arguments: Mapping[str, object], n_threads: int | None) -> tuple[Chunks, tuple[int, ...]]:
    """The chunks of `loaded_arguments`, and the shape of the first."""
    name = next(iter(arguments))
    arrays: dict[str, np.ndarray | DaskArray] = {}  # the arguments that have rows
    for key, value in arguments.items():
        if is_dask(value):
            arrays[key] = value
        elif np.iterable(value):
            arrays[key] = numeric(value, key) if key == name else as_array(value, key)
        else:
            continue
        if arrays[key].shape[:1] != arrays[name].shape[:1]:
            raise ValueError(f"{key} has shape {arrays[key].shape}, but {name} has {arrays[name].shape}")
    shape = arrays[name].shape
    if not shape or not all(shape):
        raise ValueError(f"{name} has no rows")
    if any(map(is_dask, arrays.values())):
        return _dask_chunks(arguments, arrays), shape
    return _mapped_chunks(arguments, arrays, n_threads), shape


def _mapped_chunks(
    arguments: Mapping[str, object], arrays: Mapping[str, np.ndarray], n_threads: int | None
) -> MappedChunks:
    names = tuple(arguments)
    data = arrays[names[0]]
    rows_per_chunk = max(_CHUNK_VALUES * len(data) // data.size, 4096)
    makers: list[Callable[[], object]] = []
    for rows in spans(len(data), rows_per_chunk):
        values = [arrays[key][rows] if key in arrays else arguments[key] for key in names]
        makers.append(functools.partial(_chunk, rows.start, names, *values))
    return MappedChunks(makers, n_threads)


def _dask_chunks(arguments: Mapping[str, object], arrays: Mapping[str, np.ndarray | DaskArray]) -> DaskChunks:
    """Every array is cut at the same rows as the first Dask array."""
    lengths = next(value for value in arrays.values() if is_dask(value)).chunks[0]
    blocks = {}
    for key, value in arrays.items():
        whole_rows = (lengths, *[-1] * (value.ndim - 1))
        chunked = value.rechunk(whole_rows) if is_dask(value) else dask.array.from_array(value, whole_rows)
        blocks[key] = chunked.to_delayed().ravel()
    names = tuple(arguments)
    parts = []
    for i, length in enumerate(lengths):
        if length:
            values = [blocks[key][i] if key in blocks else arguments[key] for key in names]
            parts.append(dask.delayed(_chunk)(sum(lengths[:i]), names, *values))
    return DaskChunks(parts)
