"""The bootstrap likelihood-ratio test (McLachlan 1987)."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Unpack, cast

import numpy as np

from fastem.comparison.sequential import Look, looks
from fastem.hints import Floats, RunningOptions, Seed
from fastem.inference.refits import bootstrap_pvalue, for_replicates, logliks, refit_options, rounding_of
from fastem.inputs.checks import brief, check_level, check_seed, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.mixture.analysis.nesting import MixtureNesting
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.rows.rows import MixtureData
from fastem.parallel.streams import Entropy, substream
from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.problem.options import SAMPLING, Keywords, Options, new_workers
from fastem.problem.problem import Problem
from fastem.problem.roles import Nesting
from fastem.problem.solution import Solution
from fastem.report import Report, Summarised, show
from fastem.results.fit import Fit, Fits
from fastem.search.hints import NO_HINTS, Hints
from fastem.search.solve import solve
from fastem.solver.protocol import RIDGE
from fastem.trees.nesting import TreeNesting
from fastem.trees.problem import TreeProblem

_CLEARLY_WORSE, _SEARCH_MISSES = 0.1, 0.02  # a statistic, and the share of replicates that may be so by bad luck


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodRatioTest(Summarised):
    """A parametric bootstrap test. Of two `Fits`, the figures are the sum's, and `each` has every pair's test."""

    statistic: float
    pvalue: float
    null_statistics: Floats
    n_unconverged: int
    heading: str
    each: tuple[LikelihoodRatioTest, ...] = ()
    note: str = ""  # why there is no p-value
    reject: bool | None = None  # the decision, if there was a `level`

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Columns for pandas or Polars. `cutoff` is the 95% point of the replicates. Of `Fits`, the sum is last."""
        tests = [*self.each, self]
        columns: dict[str, list] = {"data set": [*map(str, range(len(self.each))), "sum"]} if self.each else {}
        columns["statistic"] = [test.statistic for test in tests]
        columns["cutoff"] = [math.nan if test.note else np.quantile(test.null_statistics, 0.95) for test in tests]
        columns["pvalue"] = [test.pvalue for test in tests]
        return {name: np.array(column) for name, column in columns.items()}

    def summary(self) -> Report:
        """The statistic, its cut-off and the p-value, as a table."""
        if self.note:
            return Report.of([self.heading], {"statistic": [self.statistic]}, [self.note])
        titles = {"cutoff": "95% of null", "pvalue": "p-value"}
        notes = [
            f"{show(len(self.null_statistics))} bootstrap replicates; {show(self.n_unconverged)} did not converge."
        ]
        if self.reject is not None:
            notes.append(f"The null is {'rejected' if self.reject else 'kept'}. Drawing stopped once that was settled.")
        return Report.of([self.heading], {titles.get(name, name): column for name, column in self.table.items()}, notes)


@spelled_out
def lr_test(
    null: Fit | Fits,
    alternative: Fit | Fits,
    *,
    n_replicates: int = 999,
    level: float | None = None,
    seed: Seed = None,
    **running: Unpack[RunningOptions],
) -> LikelihoodRatioTest:
    """Test a fit against a larger one of the same data, by drawing replicates from the smaller.

    Parameters
    ----------
    null, alternative : Fit or Fits
        Nested fits. Given two `Fits`, with a data set for each participant, it tests each pair and their sum.
    n_replicates : int, default 999
        Data sets to draw from `null`. With a `level`, the most.
    level : float, optional
        Stop drawing once the decision at this level is settled, and give it as `reject`. The chance that all the
        replicates would decide otherwise is at most 0.01.
    seed : int, SeedSequence, Generator or None
        For the replicates.
    **running

    Returns
    -------
    LikelihoodRatioTest

    Examples
    --------
    >>> heads = fastem.BinomialMixture(2).simulate({"probs": [0.3, 0.7]}, 200, tosses=10, seed=1)
    >>> one, two = (fastem.BinomialMixture(k).fit(heads, tosses=10) for k in (1, 2))
    >>> fastem.lr_test(one, two, n_replicates=99, seed=1).pvalue
    0.01
    """
    return bootstrap_test(null, alternative, n_replicates, level, seed, running)


def bootstrap_test(
    null: Fit | Fits,
    alternative: Fit | Fits,
    n_replicates: int,
    level: float | None,
    seed: Seed,
    running: Keywords,
    only_pvalue: bool = False,
) -> LikelihoodRatioTest:
    """`lr_test`. With `only_pvalue`, a replicate is fitted only until it is plain whether it reaches the statistic."""
    if not isinstance(null, Fit | Fits) or type(alternative) is not type(null):
        raise TypeError(
            f"null and alternative must both be a Fit or both Fits, not {brief([type(null), type(alternative)])}"
        )
    nulls, alternatives = ([fits] if isinstance(fits, Fit) else list(fits) for fits in (null, alternative))
    if len(nulls) != len(alternatives):
        raise ValueError(f"null has {len(nulls)} fits, but alternative has {len(alternatives)}")
    for fits in (null, alternative):
        fits._check_weights("a test")
        fits._check_one_step("a likelihood-ratio test")
    pairs, statistics = [], []
    for i, (small, large) in enumerate(zip(nulls, alternatives, strict=True)):
        where = f" in data set {i}" if isinstance(null, Fits) else ""
        pairs.append(_paired(small._solution, large._solution, where))
        statistics.append(_statistic(small._solution, large._solution, where))
    _check_nested(*pairs[0])
    n_replicates, entropy = whole_number(n_replicates, "n_replicates"), check_seed(seed)
    heading = f"Likelihood-ratio test of {null._problem.title} against {alternative._problem.title}"

    if null._has_collapsed.any() or alternative._has_collapsed.any():
        note = f"No p-value: {alternative._cause_of_collapse or null._cause_of_collapse}."
        return LikelihoodRatioTest(sum(statistics), math.nan, np.empty(0), 0, heading, note=note)
    if null._options.weight_type == SAMPLING:
        note = "No p-value: replicates drawn from the model would not have the survey's weights. Compare BIC instead."
        return LikelihoodRatioTest(sum(statistics), math.nan, np.empty(0), 0, heading, note=note)

    level = None if level is None else check_level(level)
    observed = statistics[0] if only_pvalue and len(pairs) == 1 else None
    nulls_drawn = [
        _NullStatistics(*pair, n_replicates, substream(entropy, i), observed) for i, pair in enumerate(pairs)
    ]
    rounding, reject = rounding_of(pairs[0].alternative), None
    with new_workers(running, n_replicates * len(pairs)) as workers:
        for look in [Look(n_replicates, -1, 0)] if level is None else looks(n_replicates, level):
            workers.map(functools.partial(_NullStatistics.draw, n_drawn=look.n_drawn, workers=workers), nulls_drawn)
            replicated = np.sum([each.statistics for each in nulls_drawn], axis=0)
            n_reaching = int(np.count_nonzero(replicated >= sum(statistics) - rounding))
            if level is not None and not look.most_to_reject < n_reaching < look.least_to_accept:
                reject = n_reaching <= look.most_to_reject
                break

    def test(statistic: float, replicated: np.ndarray, n_unconverged: int) -> LikelihoodRatioTest:
        replicated.setflags(write=False)
        return LikelihoodRatioTest(
            statistic, bootstrap_pvalue(statistic, replicated, rounding), replicated, n_unconverged, heading
        )

    each = tuple(
        test(statistic, own.statistics, own.n_unconverged)
        for statistic, own in zip(statistics, nulls_drawn, strict=True)
    )
    whole = test(sum(statistics), replicated, sum(own.n_unconverged for own in each))
    return replace(whole, each=each if isinstance(null, Fits) else (), reject=reject)


class _Pair(NamedTuple):
    """Two fits of one data set."""

    null: Solution
    alternative: Solution
    nesting: Nesting


def _paired(null: Solution, alternative: Solution, where: str) -> _Pair:
    nesting = _nesting_of(null, alternative)
    is_weighted_alike = null.options.weight_type == alternative.options.weight_type
    if nesting is None or not is_weighted_alike or not _are_equal(nesting.fingerprints(null.data, alternative.data)):
        raise ValueError(
            f"null and alternative were fitted to different data{where}, or null has a design that alternative lacks"
        )
    return _Pair(null, alternative, nesting)


def _nesting_of(null: Solution, alternative: Solution) -> Nesting | None:
    small, large = null.problem, alternative.problem
    if isinstance(small, MixtureProblem) and isinstance(large, MixtureProblem):
        null_data, data = cast(MixtureData, null.data), cast(MixtureData, alternative.data)
        return MixtureNesting(small.mixture, null_data, large.mixture, data)
    if isinstance(small, TreeProblem) and isinstance(large, TreeProblem):
        return TreeNesting(small, large)
    return None


def _are_equal(fingerprints: tuple[list[np.ndarray], list[np.ndarray]] | None) -> bool:
    if fingerprints is None:
        return False
    pairs = zip(*fingerprints, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True) for a, b in pairs)


def _statistic(null: Solution, alternative: Solution, where: str) -> float:
    statistic = float(2 * (alternative.logliks - null.logliks)[0])
    rounding = 2 * rounding_of(alternative)
    if shortfalls([null], [alternative])[0] > rounding:
        raise ValueError(
            f"alternative fits worse than null{where} (the statistic is {brief(statistic)}). It must be the larger "
            "model, fitted to its maximum: are they swapped?"
        )
    return statistic if statistic > rounding else 0.0


def shortfalls(nulls: Sequence[Solution], alternatives: Sequence[Solution]) -> np.ndarray:
    """For each data set, twice the log-likelihood by which no start of the larger model reached the smaller's fit.

    A start that ended on a separation counts, though the estimate passes it over. A prior excuses any shortfall.
    """
    wanted = np.concatenate([each.logliks - each.problem.handicaps(each.best.theta, each.n_rows) for each in nulls])
    if alternatives[0].problem.space.pseudocount:
        return np.zeros(len(wanted))
    return 2 * (wanted - np.concatenate([each.highest_logliks for each in alternatives]))


def _check_nested(null: Solution, alternative: Solution, nesting: Nesting) -> None:
    small, large = null.problem, alternative.problem
    if small.space.n_params > large.space.n_params or not nesting.is_special_case(null.theta):
        raise ValueError(
            f"null, {small.model!r}, is not a special case of alternative, {large.model!r}. Are they swapped? "
            "Compare models that are not nested by their aic or bic"
        )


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
    leads = nesting.leads(np.concatenate([each.best.theta for each in nulls]))
    goals = None if observed is None else logliks(nulls) + observed / 2 - large_data.constants
    fits = [nulls, solve(large, large_data, large_options, part, Hints(leads, goals), workers)]
    converged = np.all([np.concatenate([solution.best.status <= RIDGE for solution in each]) for each in fits], axis=0)
    return np.array([2 * (logliks(fits[1]) - logliks(fits[0])), converged, shortfalls(*fits)])


class _NullStatistics:
    """Those of the first of n replicates, which are the same however many are asked for at a time."""

    def __init__(
        self, null: Solution, alternative: Solution, nesting: Nesting, n: int, seed: Entropy, observed: float | None
    ) -> None:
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
