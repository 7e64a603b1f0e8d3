"""What the solver returns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastem.solver.space import Space


class Ascents(NamedTuple):
    """Where each of several starts ended."""

    theta: np.ndarray  # (fits, size)
    loglik: np.ndarray
    objective: np.ndarray  # with any prior and handicap; the very same array if there can be none
    status: np.ndarray
    n_iter: np.ndarray
    n_passes: np.ndarray
    paths: np.ndarray | None  # if traced, an object for each fit: rows of log-likelihood, then theta

    @classmethod
    def empty(cls, n: int, space: Space, trace: bool) -> Ascents:
        loglik = np.empty(n)
        counters = np.empty(n, np.int8), np.empty(n, np.int32), np.empty(n, np.int32)
        objective = np.empty(n) if space.pseudocount else loglik
        paths = np.empty(n, object) if trace else None
        return cls(np.empty((n, space.size)), loglik, objective, *counters, paths)

    @classmethod
    def concatenate(cls, parts: Sequence[Ascents]) -> Ascents:
        return cls._make(None if fields[0] is None else np.concatenate(fields) for fields in zip(*parts, strict=True))

    def take(self, fits: np.ndarray) -> Ascents:
        return Ascents._make(None if field is None else field[fits] for field in self)

    def put(self, fits: np.ndarray, other: Ascents) -> None:
        for own, new in zip(self, other, strict=True):
            if own is not None:
                own[fits] = new

    def continue_from(self, earlier: Ascents) -> None:
        """Count the passes and the paths that led to these starts."""
        self.n_passes[:] += earlier.n_passes
        if self.paths is not None and earlier.paths is not None:
            for fit, path in enumerate(earlier.paths):
                self.paths[fit] = np.concatenate([path[:-1], self.paths[fit]])
