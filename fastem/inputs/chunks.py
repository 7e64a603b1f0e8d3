"""Arrays too large to hold, a chunk of rows at a time: memory maps and Dask arrays."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from fastem.inputs.checks import as_array, numeric, rows_counted_from, unwrapped
from fastem.inputs.frames import PLAIN_TYPES, check_alignment
from fastem.parallel.workers import Workers, default_threads, spans

LARGEST_MAPPED = 1 << 24  # bytes of a memory map that are read like any array
_CHUNK_VALUES = 1 << 20


class Chunk(NamedTuple):
    """The same rows of each argument. One that has no rows, such as a number of tosses, is passed on whole."""

    first_row: int
    arguments: dict[str, Any]

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with rows_counted_from(self.first_row):
            return function(self.arguments, *arguments)


def _call(part: Any, function: Callable[..., Any], arguments: tuple) -> Any:
    with default_threads(1):  # the chunks themselves keep the cores busy
        return part.apply(function, *arguments) if isinstance(part, Chunk) else function(part, *arguments)


class MappedChunks:
    """Made anew from the file for each use, so that memory holds one chunk a thread."""

    are_reachable = True

    def __init__(self, makers: list[Callable[[], Any]], n_threads: int | None) -> None:
        self._makers, self._n_threads = makers, n_threads

    def map(self, function: Callable[..., Any], *arguments: Any) -> "MappedChunks":
        return MappedChunks(
            [functools.partial(self._make, make, function, arguments) for make in self._makers], self._n_threads
        )

    @staticmethod
    def _make(make: Callable[[], Any], function: Callable[..., Any], arguments: tuple) -> Any:
        return _call(make(), function, arguments)

    def gather(self, function: Callable[..., Any], *arguments: Any) -> list:
        return Workers(self._n_threads).map(lambda make: self._make(make, function, arguments), self._makers)

    def combine(self, function: Callable[..., Any], combine: Callable[[list], Any], *arguments: Any) -> Any:
        return combine(self.gather(function, *arguments))


class DaskChunks:
    """Computed by Dask's current scheduler. What `map` makes is kept on the workers."""

    def __init__(self, parts: list) -> None:
        self._parts = parts

    @property
    def are_reachable(self) -> bool:
        """False once the cluster that holds them has closed."""
        try:
            self.gather(lambda part: None)
        except (ValueError, RuntimeError, OSError, CancelledError):
            return False
        return True

    def _lazy(self, function: Callable[..., Any], arguments: tuple) -> list:
        import dask

        shared = dask.delayed(functools.partial(_call, function=function, arguments=arguments), traverse=False)
        return [shared(part) for part in self._parts]

    def map(self, function: Callable[..., Any], *arguments: Any) -> "DaskChunks":
        import dask

        return DaskChunks(list(dask.persist(*self._lazy(function, arguments))))

    def gather(self, function: Callable[..., Any], *arguments: Any) -> list:
        import dask

        return list(dask.compute(*self._lazy(function, arguments)))

    def combine(self, function: Callable[..., Any], combine: Callable[[list], Any], *arguments: Any) -> Any:
        import dask

        return dask.delayed(_call)(self._lazy(function, arguments), combine, ()).compute()


Chunks = MappedChunks | DaskChunks


def is_dask(value: Any) -> bool:
    return hasattr(value, "to_delayed") and hasattr(value, "chunks")


def _chunk(first_row: int, names: tuple[str, ...], *values: Any) -> Chunk:
    return Chunk(first_row, dict(zip(names, values, strict=True)))


def is_lazy(value: Any) -> bool:
    """Whether this is an array to be read a chunk at a time."""
    return is_dask(value) or (isinstance(value, np.memmap) and value.nbytes > LARGEST_MAPPED)


def loaded_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, checked to be of the same rows. Only arrays stay lazy, and only if the first argument is."""
    if all(type(value) in PLAIN_TYPES for value in arguments.values()):
        return arguments
    stays_lazy = is_lazy(next(iter(arguments.values())))

    def load(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: unwrapped(column) for key, column in value.items()}
        if stays_lazy and is_dask(value):
            return value.copy().compute_chunk_sizes() if np.isnan(value.shape).any() else value
        return unwrapped(value)

    loaded = {name: load(value) for name, value in arguments.items()}
    check_alignment(loaded)
    return loaded


def as_chunks(arguments: dict[str, Any], n_threads: int | None) -> tuple[Chunks, tuple[int, ...]]:
    """The chunks of `loaded_arguments`, and the shape of the first."""
    name, data = next(iter(arguments.items()))
    lazy = [value for value in arguments.values() if is_dask(value)]
    arrays: dict[str, Any] = {}
    for key, value in arguments.items():
        if is_dask(value) or np.iterable(value):
            arrays[key] = value if is_dask(value) else (numeric if key == name else as_array)(value, key)
            if arrays[key].shape[:1] != arrays[name].shape[:1]:
                raise ValueError(f"{key} has shape {arrays[key].shape}, but {name} has {arrays[name].shape}")
    shape, names = arrays[name].shape, tuple(arguments)
    if not shape or not all(shape):
        raise ValueError(f"{name} has no rows")

    if not lazy:
        makers = [
            functools.partial(
                _chunk, rows.start, names, *(arrays[key][rows] if key in arrays else arguments[key] for key in names)
            )
            for rows in spans(len(data), max(_CHUNK_VALUES * len(data) // data.size, 4096))
        ]
        return MappedChunks(list(makers), n_threads), shape
    import dask.array

    lengths = next(value for value in arrays.values() if is_dask(value)).chunks[0]
    whole_rows = {key: (lengths, *[-1] * (value.ndim - 1)) for key, value in arrays.items()}
    blocks = {
        key: (value.rechunk if is_dask(value) else functools.partial(dask.array.from_array, value))(whole_rows[key])
        .to_delayed()
        .ravel()
        for key, value in arrays.items()
    }
    parts = [
        dask.delayed(_chunk)(
            sum(lengths[:i]), names, *(blocks[key][i] if key in blocks else arguments[key] for key in names)
        )
        for i, length in enumerate(lengths)
        if length
    ]
    return DaskChunks(parts), shape
