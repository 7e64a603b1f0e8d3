"""What the search and a model agree on when starts are made from fits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastem.parallel.workers import Workers


class Parents(NamedTuple):
    """The best maxima of some runs, and what it takes to make children of them."""

    problem: Any
    data: Any
    sets: np.ndarray  # the data set of each run
    theta: np.ndarray  # (runs, parents, size), best first
    rng: np.random.Generator
    workers: Workers

    def couples(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a child in each of `runs`, the parent that it takes after, most often the best, and another one."""
        n_parents = self.theta.shape[1]
        first = (n_parents * self.rng.random(len(runs)) ** 3).astype(int)
        second = (first + self.rng.integers(1, n_parents, len(runs))) % n_parents
        return self.theta[runs, first], self.theta[runs, second]


class Kind(NamedTuple):
    """A way to make children, with the shares of a brood that it gets as it is and annealed.

    make(parents, runs) gives a child for each entry of `runs`, in proportion to its probabilities. A model whose
    shares add up to more than 1 gets larger broods.
    """

    make: Callable[[Parents, np.ndarray], np.ndarray]
    plain_share: float
    annealed_share: float = 0.0


class Probes(NamedTuple):
    """A few starts for each of some data sets."""

    theta: np.ndarray  # (sets, n, size)
    wanted: np.ndarray  # (sets, n): which are worth running


def redrawn(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """A parent with some of its simplexes drawn anew, and the others moved off their boundaries."""
    simplex, rng = parents.problem.space.simplex, parents.rng
    is_new = rng.random((len(runs), simplex.max() + 1)) < rng.uniform(0.2, 1, (len(runs), 1))
    fresh = parents.problem.random_starts(parents.data, parents.sets[runs], 1, rng)[:, 0]
    return np.where(is_new[:, simplex], fresh, 0.9 * parents.couples(runs)[0] + 0.1 * fresh)
