"""A Dask array of replicates, computed a few chunks at a time."""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
lazy import dask

from fastem.inputs.checks import as_array, sets_counted_from
from fastem.inputs.chunks import is_dask


class LazySets:
    """A call's arguments, of which the first has the replicates along its first axis. Others may have them too."""

    are_reachable = True

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments
        first = next(iter(arguments.values()))
        self.shape = first.shape
        self._bounds = np.cumsum([0, *(length for length in first.chunks[0] if length)])
        self._lock = threading.Lock()
        self._chunk = functools.lru_cache(2)(self._compute)

    def _has_sets(self, value: object) -> bool:
        """Whether an argument has a part for each replicate, as against being shared by all."""
        if hasattr(value, "chunks") and hasattr(value, "shape"):
            shape = value.shape
        elif isinstance(value, np.ndarray | list):
            shape = np.shape(value)
        else:
            return False
        return len(shape) > 1 and shape[0] == self.shape[0] and shape[1] in (1, self.shape[1])

    def _compute(self, chunk: int) -> dict[str, Any]:
        sets = slice(*self._bounds[chunk : chunk + 2])
        own = {name: value[sets] if self._has_sets(value) else value for name, value in self._arguments.items()}
        lazy = {name: value for name, value in own.items() if is_dask(value)}
        return own | dask.compute(lazy)[0]  # together, so that what they share is computed once

    def take(self, sets: slice) -> dict[str, object]:
        """The arguments for these replicates."""
        first_chunk = np.searchsorted(self._bounds, sets.start, "right") - 1
        chunks = range(first_chunk, np.searchsorted(self._bounds, sets.stop))
        with self._lock:
            pieces = [(self._chunk(chunk), self._bounds[chunk]) for chunk in chunks]

        def gathered(name: str) -> np.ndarray:
            parts = [as_array(own[name][max(sets.start - first, 0) : sets.stop - first], name) for own, first in pieces]
            return np.ma.concatenate(parts) if any(map(np.ma.is_masked, parts)) else np.concatenate(parts)

        return {
            name: gathered(name) if self._has_sets(value) else pieces[0][0][name]
            for name, value in self._arguments.items()
        }

    def gather[Outcome](self, function: Callable[..., Outcome], *arguments: object) -> list[Outcome]:
        """function(the arguments for a chunk, *arguments), for each chunk."""
        return [self.named(slice(*ends), function, *arguments) for ends in itertools.pairwise(self._bounds.tolist())]

    def named[Outcome](self, sets: slice, function: Callable[..., Outcome], *arguments: object) -> Outcome:
        """function(the arguments for `sets`, *arguments). Its errors number the replicates as in the whole array."""
        with sets_counted_from(sets.start):
            return function(self.take(sets), *arguments)
