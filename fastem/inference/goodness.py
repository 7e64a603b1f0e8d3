"""Goodness of fit: the model against the saturated one."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastem.inference.covariance import known_ridges
from fastem.inference.refits import bootstrap_pvalue, for_replicates, logliks, refit_options, rounding_of
from fastem.parallel.streams import Entropy
from fastem.parallel.workers import Workers
from fastem.report import Report, Summarised
from fastem.solver.data import Data
from fastem.solver.options import SAMPLING, Options
from fastem.solver.problem import Contingency, Problem, TooLargeError
from fastem.solver.protocol import COUNTS, HARD, RIDGE
from fastem.solver.solution import Solution
from fastem.solver.solve import solve

_REMEDY = "Pass n_replicates= for a bootstrap p-value."
_SMALL, _POOL = 2, 4  # expected counts: of a cell that is pooled, and of a pool
_MOST_POOLED, _MOST_SMALL_WITH_GAPS = 0.05, 0.1  # shares of the observations, and of the cells, that may be small
_MOST_BIAS = 0.05  # of G², in its standard deviations
_MOST_PRIOR = 1.0  # a larger pseudocount pulls the estimate too far from the maximum


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Summarised):
    """The model against the saturated one.

    Attributes
    ----------
    g2, pearson : float
        The likelihood-ratio statistic G², and Pearson's X².
    df : int
        The saturated model's free parameters, less this model's.
    pvalue : float
        NaN where no valid one can be given.
    note : str
        Where `pvalue` is from, or why there is none.
    each : tuple of GoodnessOfFit
        Of `Fits`, every fit's test. The other figures are then those of their sum.
    """

    g2: float
    pearson: float
    df: int | float
    pvalue: float
    note: str
    each: tuple["GoodnessOfFit", ...] = ()
    _pooled: tuple[float, float] = field(default=(math.nan, math.nan), compare=False)  # Pearson's X² and df, as tested
    _replicated: np.ndarray | None = field(default=None, compare=False)

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Columns for pandas or Polars. Of `Fits`, the sum comes first and then each fit."""
        tests = [self, *self.each]
        columns = {"data set": np.array(["sum", *map(str, range(len(self.each)))])} if self.each else {}
        return columns | {
            name: np.array([getattr(test, name) for test in tests]) for name in ("g2", "pearson", "df", "pvalue")
        }

    def summary(self) -> Report:
        """The statistics and the p-value, as a table."""
        titles = {"g2": "G2", "pearson": "Pearson X2", "pvalue": "p-value"}
        return Report.of(
            ["Goodness of fit"],
            {titles.get(name, name): column for name, column in self.table.items()},
            [self.note],
            40,
        )


def summed(tests: Sequence[GoodnessOfFit], rounding: float) -> GoodnessOfFit:
    """Of independent data sets. Pearson's X² is summed, as the small bias of each G² would add up."""
    from scipy.special import chdtrc

    g2, pearson, df = (sum(getattr(test, name) for test in tests) for name in ("g2", "pearson", "df"))
    if lacking := [i for i, test in enumerate(tests) if math.isnan(test.pvalue)]:
        pvalue, note = (
            math.nan,
            f"{len(lacking):,} of the fits have no p-value. For fit {lacking[0]}: {tests[lacking[0]].note}",
        )
    elif tests[0]._replicated is not None:
        pvalue, note = bootstrap_pvalue(g2, sum(test._replicated for test in tests), rounding), tests[0].note  # type: ignore[misc, arg-type]
    else:
        statistic, used_df = np.sum([test._pooled for test in tests], axis=0)
        pvalue, note = (
            float(chdtrc(used_df, statistic)),
            f"The sum's p-value is Pearson's, from chi-squared on {used_df:,.0f} df.",
        )
    return GoodnessOfFit(g2, pearson, df, pvalue, note, tuple(tests))


def why_no_test(solution: Solution, identified: bool) -> str:
    """The reason that statistics of this fit are not chi-squared, if there is one."""
    if solution.options.weight_type == SAMPLING:
        return "No p-value: under sampling weights, the statistics do not have their usual distribution."
    if not identified:
        return "No p-value: the model is not identified, so df is wrong."
    if (
        solution.options.method == HARD
        or solution.best.status[0] > RIDGE
        or solution.problem.space.pseudocount > _MOST_PRIOR
    ):
        return "No p-value: the estimate is not the maximum of the likelihood."
    return ""


def _replicated_g2(problem: Problem, options: Options, data: Data, part: int, workers: Workers) -> np.ndarray:
    return 2 * (problem.saturated(data, workers) - logliks(solve(problem, data, options, part, None, workers)))


def _n_estimated(solution: Solution, workers: Workers) -> tuple[int, int]:
    """The free parameters, less those of a simplex that no observation touches; and how many are at zero."""
    space, theta = solution.problem.space, solution.theta
    counts = space.pooled(solution.data.expect(theta[None], np.zeros(1, np.int64), workers)[0, COUNTS:])
    is_used = space.totals(counts[space.shares]) > 0
    n_zeros = (is_used & (theta[space.shares] == 0)).sum() + (theta[space.rates] == 0).sum()
    return int(is_used.sum() - is_used[space.bounds[:-1]].sum()) + len(space.rates) + len(space.reals), int(n_zeros)


def goodness(
    solution: Solution, identified: bool, n_replicates: int | None, seed: Entropy, workers: Workers
) -> GoodnessOfFit:
    if (simpler := solution.problem.stand_in(solution.data, solution.theta)) is not None:
        problem, data, start = simpler
        (refit,) = solve(
            problem, data, solution.options._replace(start=start, n_starts=1, trace=False), 0, None, workers
        )
        test = goodness(refit, known_ridges(refit)[0] < 1, n_replicates, seed, workers)
        return replace(test, note=f"{test.note} The table is of all rows together, without covariates.")
    problem, data, rounding = solution.problem, solution.data, 2 * rounding_of(solution)
    try:
        table = problem.contingency(data, solution.theta, workers)
    except TooLargeError:
        note = "No p-value: gaps need a fit of the table of all complete rows, and that table is too large."
        return GoodnessOfFit(math.nan, math.nan, math.nan, math.nan, note)
    g2 = float(2 * table.weights @ table.log_ratios)
    with np.errstate(over="ignore"):  # for a complete table, this is the sum of (observed - expected)² / expected
        pearson = float(table.weights @ np.expm1(table.log_ratios))
    g2, pearson = (g2, pearson) if g2 > rounding else (0.0, 0.0)
    n_estimated, n_zeros = _n_estimated(solution, workers)
    df = round(table.df - n_estimated) if table.df < 2**53 else table.df - n_estimated

    def result(pvalue: float, note: str, pooled: tuple = (math.nan, math.nan), replicated: Any = None) -> GoodnessOfFit:
        return GoodnessOfFit(g2, pearson, df, pvalue, note, (), pooled, replicated)

    if solution.options.weight_type == SAMPLING:
        return result(math.nan, why_no_test(solution, identified))
    if n_replicates is not None:
        options, simulator = refit_options(solution, n_replicates, seed), problem.simulator(data, solution.theta)
        function = functools.partial(_replicated_g2, problem, options)
        replicated = np.concatenate(for_replicates(function, simulator, problem, options, seed, workers))
        note = f"The p-value is from {n_replicates:,} parametric bootstrap replicates of G2."
        return result(bootstrap_pvalue(g2, replicated, rounding), note, replicated=replicated)
    if df <= 0:
        return result(math.nan, "No p-value: the model leaves no degrees of freedom.")
    if reason := why_no_test(solution, identified):
        return result(math.nan, f"{reason} {_REMEDY}")
    return result(*_chi_squared_pvalue(table, g2, pearson, df, n_zeros))


def _chi_squared_pvalue(table: Contingency, g2: float, pearson: float, df: float, n_zeros: int) -> tuple:
    """From G² where the table is full enough, and else from Pearson's X², which bears smaller cells.

    Returns the p-value, a note and, if there is a test, Pearson's X² and the df after pooling.
    """
    from scipy.special import chdtrc

    too_sparse = math.nan, f"No p-value: the cells are too sparse for chi-squared. {_REMEDY}"
    expected, observed, strata = table.expected, table.observed, table.strata
    if expected is None or strata is None:
        return too_sparse
    # Given which estimates are zero, the test is that of the model with those fixed (Wollan & Dykstra 1986).
    used_df, remarks = (
        df + n_zeros - (expected == 0).sum(),
        f", with {n_zeros} estimates on the boundary held" * (n_zeros > 0),
    )
    is_small = (expected > 0) & (expected < _SMALL)
    if is_small.any() and observed is not None:
        if expected[is_small].sum() > _MOST_POOLED * expected.sum():
            return too_sparse
        cells = _pooled_cells(expected, strata)
        used_df -= (expected > 0).sum() - (cells.max() + 1)
        expected, observed = (np.bincount(cells, counts[expected > 0]) for counts in (expected, observed))
        pearson = float(((observed - expected) ** 2 / expected).sum())
        remarks += f", after pooling the cells that expect under {_SMALL}"
    expected = expected[expected > 0]
    if used_df < 1 or (observed is None and (expected < _SMALL).mean() > _MOST_SMALL_WITH_GAPS):
        return too_sparse
    inverses = float((1 / np.maximum(expected, _SMALL)).sum())
    # G² is too large by about 1/6 of the inverse of each expected count (Williams 1976).
    if not is_small.any() and inverses / 6 < _MOST_BIAS * math.sqrt(2 * used_df):
        return (
            float(chdtrc(used_df, g2)),
            f"The p-value is G2's, from chi-squared on {used_df:,.0f} df{remarks}.",
            (pearson, used_df),
        )
    return (
        float(chdtrc(used_df, pearson)),
        f"The p-value is Pearson's, from chi-squared on {used_df:,.0f} df{remarks}.",
        (pearson, used_df),
    )


def _pooled_cells(expected: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """A number for each possible outcome. Within a stratum, small ones share theirs until together they are not."""
    expected, strata = expected[expected > 0], strata[expected > 0]
    order = np.lexsort([expected, strata])
    expected, strata = expected[order], strata[order]
    first = np.searchsorted(strata, strata)
    below = np.cumsum(expected) - expected
    below -= below[first]
    joins = (expected < _SMALL) | (below < _SMALL)
    n_pools = np.maximum(np.bincount(strata, joins * expected) // _POOL, 1)
    pools = first + np.minimum(below // _POOL, n_pools[strata] - 1)
    cells = np.empty(len(order), np.int64)
    cells[order] = np.unique(np.where(joins, pools, np.arange(len(order))), return_inverse=True)[1]
    return cells
