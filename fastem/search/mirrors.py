"""Mirror images: separate maxima of exactly the same height, as when two hidden states can trade their names."""

import numpy as np

from fastem.problem.solution import Mirrors, Solution, ranks_within
from fastem.search.multistart import MultiStart
from fastem.solver.ascents import Ascents

_APART = 1e-4  # in some parameter
_ROUND, _MOST_ROUNDS = 32, 30


def _distinct_ties(starts: MultiStart) -> tuple[np.ndarray, Ascents]:
    """For each data set whose best maximum has mirror images, all of them, in order of their parameters."""
    sets, ended = starts.ties()
    apart = max(_APART, 20 * starts.options.tol)
    has_mirrors = np.zeros(starts.data.n_sets, bool)
    has_mirrors[sets[(abs(ended.theta - starts.best.theta[sets]) > apart).any(axis=1)]] = True
    tied = np.flatnonzero(has_mirrors[sets])
    if len(tied):
        keys = np.column_stack([sets[tied], -np.round(ended.theta[tied] / apart)])
        tied = tied[np.unique(keys, axis=0, return_index=True)[1]]
    return sets[tied], ended.take(tied)


def find_mirrors(starts: MultiStart, rng: np.random.Generator) -> Mirrors:
    """Where any data set has some, the default search goes on until a round of starts finds no more."""
    sets, ended = _distinct_ties(starts)
    searched = starts.everyone if len(sets) and starts.limit is None else sets[:0]
    for _ in range(_MOST_ROUNDS):
        if not len(searched):
            break
        known = np.bincount(sets, minlength=starts.data.n_sets)
        n_starts = _ROUND * max(1, int(known.max()) // 4)
        starts.climb(searched, starts.problem.starts.random(starts.data, searched, n_starts, rng))
        sets, ended = _distinct_ties(starts)
        searched = np.flatnonzero(np.bincount(sets, minlength=starts.data.n_sets) > known)
    return Mirrors(sets, ended.theta, ended.paths)


def choose_mirrors(solution: Solution, guide: np.ndarray | None) -> None:
    """Of each fit's mirror images, take the nearest to `guide`, or else the one whose named parameters sum highest."""
    sets, theta, paths = solution.mirrors
    if not len(sets):
        return
    shown = solution.problem.layout.shown
    if guide is not None and guide.ndim > 1:
        guide = guide[sets]
    cost = -theta[:, shown].sum(axis=1) if guide is None else ((theta - guide) ** 2).sum(axis=1)
    order = np.lexsort([np.round(cost / _APART), sets])
    chosen = order[ranks_within(sets) == 0]
    solution.best.theta[sets[chosen]] = theta[chosen]
    if solution.best.paths is not None and paths is not None:
        solution.best.paths[sets[chosen]] = paths[chosen]
        solution.best.n_iter[sets[chosen]] = [len(path) - 1 for path in paths[chosen]]
