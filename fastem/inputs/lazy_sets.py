"""A Dask array of replicates, computed a few chunks at a time."""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fastem.inputs.checks import as_array, sets_counted_from
from fastem.inputs.chunks import is_dask


class LazySets:
    """A call's arguments, of which the first has the replicates along its first axis. Others may have them too."""

    are_reachable = True

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments
        first = next(iter(arguments.values()))
        self.shape, self._bounds = first.shape, np.cumsum([0, *filter(None, first.chunks[0])])
        self._lock, self._chunk = threading.Lock(), functools.lru_cache(2)(self._compute)

    def _has_sets(self, value: Any) -> bool:
        shape = (
            value.shape if hasattr(value, "chunks") else np.shape(value) if isinstance(value, np.ndarray | list) else ()
        )
        return len(shape) > 1 and shape[0] == self.shape[0] and shape[1] in (1, self.shape[1])

    def _compute(self, chunk: int) -> dict[str, Any]:
        import dask

        sets = slice(*self._bounds[chunk : chunk + 2])
        own = {name: value[sets] if self._has_sets(value) else value for name, value in self._arguments.items()}
        lazy = {name: value for name, value in own.items() if is_dask(value)}
        return own | dask.compute(lazy)[0]  # together, so that what they share is computed once

    def take(self, sets: slice) -> dict[str, Any]:
        """The arguments for these replicates."""
        chunks = range(np.searchsorted(self._bounds, sets.start, "right") - 1, np.searchsorted(self._bounds, sets.stop))
        with self._lock:
            pieces = [(self._chunk(chunk), self._bounds[chunk]) for chunk in chunks]

        def gathered(name: str) -> np.ndarray:
            parts = [as_array(own[name][max(sets.start - first, 0) : sets.stop - first], name) for own, first in pieces]
            return np.ma.concatenate(parts) if any(map(np.ma.is_masked, parts)) else np.concatenate(parts)

        return {
            name: gathered(name) if self._has_sets(value) else pieces[0][0][name]
            for name, value in self._arguments.items()
        }

    def gather(self, function: Callable[..., Any], *arguments: Any) -> list:
        """function(the arguments for a chunk, *arguments), for each chunk."""
        return [self.named(slice(*ends), function, *arguments) for ends in itertools.pairwise(self._bounds.tolist())]

    def named(self, sets: slice, function: Callable[..., Any], *arguments: Any) -> Any:
        """The same for these replicates, which errors name by their place in the whole."""
        with sets_counted_from(sets.start):
            return function(self.take(sets), *arguments)
