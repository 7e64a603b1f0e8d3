"""The bootstrap likelihood-ratio test (McLachlan 1987)."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from fastem.hints import Floats, RunningOptions, Seed
from fastem.inference.refits import bootstrap_pvalue, for_replicates, logliks, refit_options, rounding_of
from fastem.inputs.checks import brief, check_seed, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.parallel.streams import Entropy, substream
from fastem.parallel.workers import Workers
from fastem.report import Report, Summarised, show
from fastem.results.fit import Fit, Fits
from fastem.solver.data import Data
from fastem.solver.options import SAMPLING, Options, new_workers
from fastem.solver.problem import Problem
from fastem.solver.protocol import RIDGE
from fastem.solver.solution import Solution
from fastem.solver.solve import solve

_CLEARLY_WORSE, _SEARCH_MISSES = 0.1, 0.02  # a statistic, and the share of replicates that may be so by bad luck


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodRatioTest(Summarised):
    """A parametric bootstrap test. Of two `Fits`, the figures are the sum's, and `each` has every pair's test."""

    statistic: float
    pvalue: float
    null_statistics: Floats
    n_unconverged: int
    heading: str
    each: tuple["LikelihoodRatioTest", ...] = ()
    note: str = ""  # why there is no p-value

    def summary(self) -> Report:
        """The statistic, its cut-off and the p-value, as a table."""
        if self.note:
            return Report.of([self.heading], {"statistic": [self.statistic]}, [self.note])
        tests = [*self.each, self]
        columns: dict[str, list] = {"data set": [*map(str, range(len(self.each))), "sum"]} if self.each else {}
        columns["statistic"] = [test.statistic for test in tests]
        columns["95% of null"] = [np.quantile(test.null_statistics, 0.95) for test in tests]
        columns["p-value"] = [test.pvalue for test in tests]
        note = f"{show(len(self.null_statistics))} bootstrap replicates; {show(self.n_unconverged)} did not converge."
        return Report.of([self.heading], columns, [note])


@spelled_out
def lr_test(
    null: Fit | Fits,
    alternative: Fit | Fits,
    *,
    n_replicates: int = 999,
    seed: Seed = None,
    **running: Unpack[RunningOptions],
) -> LikelihoodRatioTest:
    """Test a fit against a larger one of the same data, by drawing replicates from the smaller.

    Parameters
    ----------
    null, alternative : Fit or Fits
        Nested fits. Given two `Fits`, with a data set for each participant, it tests each pair and their sum.
    n_replicates : int, default 999
        Data sets to draw from `null`.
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
    if not isinstance(null, Fit | Fits) or type(alternative) is not type(null):
        raise TypeError(
            f"null and alternative must both be a Fit or both Fits, not {brief([type(null), type(alternative)])}"
        )
    nulls, alternatives = ([fits] if isinstance(fits, Fit) else list(fits) for fits in (null, alternative))
    if len(nulls) != len(alternatives):
        raise ValueError(f"null has {len(nulls)} fits, but alternative has {len(alternatives)}")
    pairs = [(small._solution, large._solution) for small, large in zip(nulls, alternatives, strict=True)]
    for fits in (null, alternative):
        fits._check_weights("a test")
    statistics = [_statistic(*pair, f" in data set {i}" * isinstance(null, Fits)) for i, pair in enumerate(pairs)]
    _check_nested(*pairs[0])
    n_replicates, entropy = whole_number(n_replicates, "n_replicates"), check_seed(seed)
    heading = f"Likelihood-ratio test of {null.model!r} against {alternative.model!r}"

    if null._options.weight_type == SAMPLING:
        note = "No p-value: replicates drawn from the model would not have the survey's weights. Compare BIC instead."
        return LikelihoodRatioTest(sum(statistics), math.nan, np.empty(0), 0, heading, note=note)

    def test(
        statistic: float, replicated: np.ndarray, n_unconverged: int, rounding: float, *each: Any
    ) -> LikelihoodRatioTest:
        replicated.setflags(write=False)
        return LikelihoodRatioTest(
            statistic, bootstrap_pvalue(statistic, replicated, rounding), replicated, n_unconverged, heading, each
        )

    with new_workers(running, n_replicates * len(pairs)) as workers:

        def run(i: int) -> LikelihoodRatioTest:
            return test(
                statistics[i],
                *_replicate(*pairs[i], n_replicates, substream(entropy, i), workers),
                rounding_of(pairs[i][1]),
            )

        tests = workers.map(run, range(len(pairs)))
    if isinstance(null, Fit):
        return tests[0]
    replicated = np.sum([each.null_statistics for each in tests], axis=0)
    return test(
        sum(statistics), replicated, sum(each.n_unconverged for each in tests), rounding_of(pairs[0][1]), *tests
    )


def _statistic(null: Solution, alternative: Solution, where: str) -> float:
    large = alternative.problem
    data = large.adopt(null.data, null.problem)
    prints = ([], []) if data is None else (large.fingerprint(data), large.fingerprint(alternative.data))
    if (
        data is None
        or null.options.weight_type != alternative.options.weight_type
        or not all(a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0) for a, b in zip(*prints, strict=True))
    ):
        raise ValueError(f"null and alternative were fitted to different data{where}")
    statistic = float(2 * (alternative.logliks - null.logliks)[0])
    rounding = 2 * rounding_of(alternative)
    if statistic < -rounding and not alternative.problem.space.pseudocount:
        raise ValueError(
            f"alternative fits worse than null{where} (the statistic is {brief(statistic)}). It must be the larger "
            "model, fitted to its maximum: are they swapped?"
        )
    return statistic if statistic > rounding else 0.0


def _check_nested(null: Solution, alternative: Solution) -> None:
    small, large = null.problem, alternative.problem
    if small.space.n_params > large.space.n_params or not large.contains(small, null.theta):
        raise ValueError(
            f"null, {small.model!r}, is not a special case of alternative, {large.model!r}. Are they swapped? "
            "Compare models that are not nested by their aic or bic"
        )


def _compare(
    null: tuple[Problem, Options], alternative: tuple[Problem, Options], data: Data, part: int, workers: Workers
) -> np.ndarray:
    """Each replicate's statistic, and whether both of its fits converged."""
    (small, small_options), (large, large_options) = null, alternative
    nulls = solve(small, data, small_options, part, None, workers)
    leads = large.lead_from(small, np.concatenate([each.best.theta for each in nulls]))
    fits = [nulls, solve(large, large.adopt(data, small), large_options, part, leads, workers)]
    converged = np.all([np.concatenate([solution.best.status <= RIDGE for solution in each]) for each in fits], axis=0)
    return np.array([2 * (logliks(fits[1]) - logliks(fits[0])), converged])


def _replicate(
    null: Solution, alternative: Solution, n: int, seed: Entropy, workers: Workers
) -> tuple[np.ndarray, int]:
    # The alternative's estimate is no guide to data from the null, so it always gets the full search.
    large = alternative.problem, refit_options(alternative, n, seed)._replace(start=None, n_starts=None)
    compare = functools.partial(_compare, (null.problem, refit_options(null, n, seed)), large)
    parts = for_replicates(compare, null.problem.simulator(null.data, null.theta), *large, seed, workers)
    statistics, converged = np.hstack(parts)
    rounding = 2 * rounding_of(alternative)
    fell_short = (statistics < -rounding) & (alternative.problem.space.pseudocount == 0)
    if (fell_short & (statistics < -_CLEARLY_WORSE) & (converged > 0)).sum() > 1 + _SEARCH_MISSES * n:
        raise ValueError(
            "null is not a special case of alternative, which fits many replicates worse. Compare aic or bic"
        )
    return np.where(statistics > rounding, statistics, 0.0), int(((converged == 0) | fell_short).sum())
