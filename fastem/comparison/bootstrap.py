"""The null distribution of a likelihood ratio, by a parametric bootstrap (McLachlan 1987)."""

import functools
from collections.abc import Sequence

import numpy as np

from fastem.comparison.pairs import Pair, shortfalls
from fastem.comparison.sequential import Look, looks
from fastem.inference.refits import for_replicates, logliks, refit_options, rounding_of
from fastem.parallel.streams import Entropy
from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.problem.options import Options
from fastem.problem.problem import Problem
from fastem.problem.roles import Nesting
from fastem.problem.solution import estimates
from fastem.search.hints import NO_HINTS, Hints
from fastem.search.solve import solve
from fastem.solver.protocol import RIDGE

_CLEARLY_WORSE, _SEARCH_MISSES = 0.1, 0.02  # a statistic, and the share of replicates that may be so by bad luck


def draw_until_settled(
    drawn: Sequence[NullStatistics], reached: float, n_replicates: int, level: float | None, workers: Workers
) -> bool | None:
    """With a `level`, whether so few of the replicates' sums have `reached` this that the null is rejected."""
    for look in [Look(n_replicates, -1, 0)] if level is None else looks(n_replicates, level):
        workers.map(functools.partial(NullStatistics.draw, n_drawn=look.n_drawn, workers=workers), drawn)
        n_reaching = int(np.count_nonzero(np.sum([each.statistics for each in drawn], axis=0) >= reached))
        if level is not None and not look.most_to_reject < n_reaching < look.least_to_accept:
            return n_reaching <= look.most_to_reject
    return None


def _compare(
    nesting: Nesting,
    observed: float | None,
    null: tuple[Problem, Options],
    alternative: tuple[Problem, Options],
    data: Data,
    part: int,
    workers: Workers,
) -> np.ndarray:
    """Each replicate's statistic, whether both of its fits converged, and its shortfall."""
    (small, small_options), (large, large_options) = null, alternative
    null_data, large_data = nesting.for_both(data)
    nulls = solve(small, null_data, small_options, part, NO_HINTS, workers)
    leads = nesting.leads(estimates(nulls))
    goals = None if observed is None else logliks(nulls) + observed / 2 - large_data.constants
    fits = [nulls, solve(large, large_data, large_options, part, Hints(leads, goals), workers)]
    converged = np.all([np.concatenate([solution.best.status <= RIDGE for solution in each]) for each in fits], axis=0)
    return np.array([2 * (logliks(fits[1]) - logliks(fits[0])), converged, shortfalls(*fits)])


class NullStatistics:
    """Those of the first of n replicates, which are the same however many are asked for at a time."""

    def __init__(self, pair: Pair, n: int, seed: Entropy, observed: float | None) -> None:
        null, alternative, nesting = pair
        self.statistics, self.n_unconverged, self._n_worse, self._seed = np.empty(0), 0, 0, seed
        # The alternative's estimate is no guide to data from the null, so it always gets the full search.
        self._large = alternative.problem, refit_options(alternative, n, seed)._replace(start=None, n_starts=None)
        small = null.problem, refit_options(null, n, seed)
        self._compare = functools.partial(_compare, nesting, observed, small, self._large)
        self._simulator = nesting.simulator(null.data, alternative.data, null.theta)
        self._rounding = 2 * rounding_of(alternative)

    def draw(self, n_drawn: int, workers: Workers) -> None:
        """Go on until there are this many."""
        wanted = range(len(self.statistics), n_drawn)
        parts = for_replicates(self._compare, self._simulator, *self._large, self._seed, workers, wanted)
        statistics, converged, shortfall = np.hstack(parts)
        self._n_worse += int(((shortfall > _CLEARLY_WORSE) & (converged > 0)).sum())
        if self._n_worse > 1 + _SEARCH_MISSES * n_drawn:
            raise ValueError(
                "null is not a special case of alternative, which fits many replicates worse. Compare aic or bic"
            )
        self.statistics = np.append(self.statistics, np.where(statistics > self._rounding, statistics, 0.0))
        self.n_unconverged += int(((converged == 0) | (shortfall > self._rounding)).sum())
