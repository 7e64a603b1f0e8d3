"""Goodness of fit: the model against the saturated one."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
lazy from scipy.special import chdtrc

from fastem.inference.chi_squared import SMALL, chi_squared
from fastem.inference.each import Each
from fastem.inference.refits import bootstrap_pvalue, for_replicates, logliks, refit_options, rounding_of, roundings
from fastem.inputs.distinct import distinct
from fastem.parallel.streams import Entropy
from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.problem.options import SAMPLING, Options
from fastem.problem.problem import Problem
from fastem.problem.roles import TooLargeError
from fastem.problem.solution import Solution
from fastem.report import Report, Summarised
from fastem.search.hints import NO_HINTS
from fastem.search.solve import solve
from fastem.solver.protocol import COUNTS, HARD, RIDGE
from fastem.solver.space import Space

_REMEDY = "Pass n_replicates= for a bootstrap p-value."
_TOO_SPARSE = f"No p-value: the cells are too sparse for chi-squared. {_REMEDY}"
_TOO_LARGE = "No p-value: gaps need a fit of the table of all complete rows, and that table is too large."
_NO_TABLE = (
    "No p-value: this test does not apply, as it needs a table of all possible rows. Test against a larger model "
    "with lr_test, or for latent classes use local_dependence."
)
_SAMPLED = "No p-value: under sampling weights, the statistics do not have their usual distribution."
_HEADING = "Goodness of fit"
_FIGURES = "g2", "pearson", "df", "pvalue", "_statistic", "_statistic_df", "_pooled_pearson"
# A bootstrap that was not asked for stops at a look once enough replicates reach the statistic (Besag & Clifford 1991).
UNASKED = 0  # as a number of replicates
_EARLY_LOOKS, _MOST_UNASKED, _ENOUGH_REACHING = (19, 49, 99), 199, 10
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
    each : sequence of GoodnessOfFit
        Of `Fits`, every fit's test. The other figures are then those of their sum.
    """

    g2: float
    pearson: float
    df: int | float
    pvalue: float
    note: str
    each: Sequence[GoodnessOfFit] = ()
    # The statistic that the p-value is of. A bootstrap has no df.
    _name: str = field(default="G2", compare=False)
    _statistic: float = field(default=math.nan, compare=False)
    _statistic_df: float = field(default=math.nan, compare=False)
    _pooled_pearson: float = field(default=math.nan, compare=False)  # on the same df
    _replicated: np.ndarray | None = field(default=None, compare=False)
    _heading: str = field(default=_HEADING, compare=False)

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Columns for pandas or Polars. Of `Fits`, the sum comes first and then each fit.

        `pvalue` is that of `statistic` on `statistic_df`, which allow for any pooling and for the boundary.
        """
        tests = [self, *self.each]
        columns = {"data set": np.array(["sum", *map(str, range(len(self.each)))])} if self.each else {}
        names = "g2", "pearson", "df", "_statistic", "_statistic_df", "pvalue"
        return columns | {name.lstrip("_"): np.array([getattr(test, name) for test in tests]) for name in names}

    def summary(self) -> Report:
        """The statistics, with the p-value beside the one that it is of."""
        titles, tested = ["statistic", "value", "df", "p-value"], self._row()
        if self.each:
            titles = ["data set", *titles]
            rows = [("sum", *tested), *((str(i), *test._row()) for i, test in enumerate(self.each))]
        elif not tested[0].startswith(("G2", "Pearson")):  # those are of a table that is too thin to mean much
            rows = [tested]
        else:
            rows = [("G2", self.g2, self.df, math.nan), ("Pearson X2", self.pearson, self.df, math.nan)]
            rows = [tested, *(row for row in rows if row[0] != tested[0] or abs(row[2] - tested[2]) > 0)]
        return Report.of([self._heading], dict(zip(titles, zip(*rows, strict=True), strict=True)), [self.note], 40)

    @property
    def _needs_replicates(self) -> bool:
        return self.note.endswith(_REMEDY)

    def _row(self) -> tuple:
        if math.isnan(self._statistic):
            return "G2", self.g2, self.df, self.pvalue
        if math.isnan(self._statistic_df):
            return self._name, self._statistic, self.df, self.pvalue
        return self._name, self._statistic, round(self._statistic_df), self.pvalue


class Tests(Each[GoodnessOfFit]):
    """Those of many fits."""

    def summed(self, rounding: float) -> GoodnessOfFit:
        """Of independent data sets. Pearson's X² is summed, as the small bias of each G² would add up."""

        def total(name: str) -> Any:
            return sum(self.columns[name].tolist())

        heading = max(self.columns.get("_heading", [_HEADING]), key=len)
        test = GoodnessOfFit(total("g2"), total("pearson"), total("df"), math.nan, self[0].note, self, _heading=heading)
        if len(lacking := np.flatnonzero(np.isnan(self.columns["pvalue"].astype(float)))):
            note = f"{len(lacking):,} of the fits have no p-value. For fit {lacking[0]}: {self[lacking[0]].note}"
            return replace(test, note=note)
        if self[0]._replicated is not None:
            pvalue = bootstrap_pvalue(total("_statistic"), total("_replicated"), rounding)
            return replace(test, pvalue=pvalue, _name=self[0]._name, _statistic=total("_statistic"))
        value, df = total("_pooled_pearson"), total("_statistic_df")
        note = f"The sum's p-value is Pearson's, from chi-squared on {df:,.0f} df."
        return replace(
            test, pvalue=float(chdtrc(df, value)), note=note, _name="Pearson X2", _statistic=value, _statistic_df=df
        )


def why_no_test(solution: Solution, identified: np.ndarray, sets: np.ndarray | slice = slice(None)) -> np.ndarray:
    """For each of these data sets, the reason that statistics of its fit are not chi-squared, or nothing."""
    is_elsewhere = solution.options.method == HARD or solution.problem.space.pseudocount > _MOST_PRIOR
    reasons = np.full(len(identified), "", object)
    reasons[is_elsewhere | (solution.best.status[sets] > RIDGE)] = (
        "No p-value: the estimate is not the maximum of the likelihood."
    )
    reasons[~identified] = "No p-value: the model is not identified, so df is wrong."
    reasons[solution.has_collapsed[sets]] = "No p-value: a class has collapsed."
    return reasons


def _replicated(problem: Problem, options: Options, data: Data, part: int, workers: Workers) -> np.ndarray:
    assert problem.tables is not None
    solutions = solve(problem, data, options, part, NO_HINTS, workers)
    if not problem.tables.needs_pearson:
        return 2 * (problem.tables.saturated(data, workers) - logliks(solutions))
    tests = [goodness_of_each(each, np.ones(each.data.n_sets, bool), workers) for each in solutions]
    return np.concatenate([each.pearson for each in tests])


def _n_estimated(space: Space, data: Data, theta: np.ndarray, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """Each fit's free parameters, less those of a simplex that no observation touches; and how many are at zero."""
    counts = space.pooled(data.expect(theta, np.arange(len(theta)), workers)[:, COUNTS:])
    is_used = space.totals(counts[:, space.shares]) > 0
    n_zeros = (is_used & (theta[:, space.shares] == 0)).sum(axis=1) + (theta[:, space.rates] == 0).sum(axis=1)
    n_shares = is_used.sum(axis=1) - is_used[:, space.bounds[:-1]].sum(axis=1)
    return n_shares + len(space.rates) + len(space.reals), n_zeros


def goodness(
    solution: Solution, identified: bool, n_replicates: int | None, seed: Entropy, workers: Workers
) -> GoodnessOfFit:
    """Of one data set."""
    problem, data = solution.problem, solution.data
    (test,) = chi_squared_tests(solution, np.zeros(1, np.int64), np.array([identified]), workers)
    if n_replicates is None or solution.options.weight_type == SAMPLING or math.isnan(test.g2):
        return test
    options, simulator = (
        refit_options(solution, n_replicates or _MOST_UNASKED, seed),
        problem.replicates.simulator(data, solution.theta),
    )
    function = functools.partial(_replicated, problem, options)
    name, statistic = (
        ("Pearson X2", test.pearson) if problem.tables and problem.tables.needs_pearson else ("G2", test.g2)
    )
    replicated = np.empty(0)
    for stop in (*(_EARLY_LOOKS if n_replicates == UNASKED else ()), options.n_sets):
        parts = for_replicates(function, simulator, problem, options, seed, workers, range(len(replicated), stop))
        replicated = np.concatenate([replicated, *parts])
        if np.count_nonzero(replicated >= statistic) >= _ENOUGH_REACHING:
            break
    return replace(
        test,
        pvalue=bootstrap_pvalue(statistic, replicated, 2 * rounding_of(solution)),
        note=f"The p-value is from {len(replicated):,} parametric bootstrap replicates of {name}.",
        _name=name,
        _statistic=statistic,
        _statistic_df=math.nan,
        _replicated=replicated,
    )


def goodness_of_each(solution: Solution, identified: np.ndarray, workers: Workers) -> Tests:
    """By chi-squared. Data sets with tables of one shape are tested together."""
    if (tables := solution.problem.tables) is None:
        return _no_tests(solution.data.n_sets, _NO_TABLE)
    batches = tables.alike(solution.data, solution.best.theta)
    parts = workers.map(lambda sets: chi_squared_tests(solution, sets, identified[sets], workers), batches)
    return Tests.concatenate(parts, np.argsort(np.concatenate(batches)))


def _no_tests(n: int, note: str) -> Tests:
    unknown = dict.fromkeys(_FIGURES, np.full(n, np.nan))
    return Tests(GoodnessOfFit, **unknown, note=np.full(n, note, object), _name=np.full(n, "G2", object))


def chi_squared_tests(solution: Solution, sets: np.ndarray, identified: np.ndarray, workers: Workers) -> Tests:
    problem, data, theta = solution.problem, solution.data.take(sets), solution.best.theta[sets]
    if problem.tables is None:
        return _no_tests(len(sets), _NO_TABLE)
    try:
        table = problem.tables.contingency(data, theta, workers)
    except TooLargeError:
        return _no_tests(len(sets), _TOO_LARGE)
    log_ratios = np.where(table.weights > 0, table.log_ratios, 0)
    g2 = 2 * (table.weights * log_ratios).sum(axis=1)
    with np.errstate(over="ignore"):  # for a complete table, this is the sum of (observed - expected)² / expected
        pearson = (table.weights * np.expm1(log_ratios)).sum(axis=1)
    g2, pearson = np.where(g2 > 2 * roundings(solution)[sets], [g2, pearson], 0)
    n_estimated, n_zeros = _n_estimated(problem.space, data, theta, workers)
    df = float(table.df) - n_estimated
    # Given which estimates are zero, the test is that of the model with those fixed (Wollan & Dykstra 1986).
    used = chi_squared(table, pearson, df + n_zeros)
    values = np.where(used.is_by_g2, g2, used.pearson)
    pvalues = chdtrc(np.maximum(used.df, 1), values)

    refusals = np.where(used.is_sparse, _TOO_SPARSE, "").astype(object)
    reasons = why_no_test(solution, identified, sets)
    refusals[reasons != ""] = reasons[reasons != ""] + f" {_REMEDY}"
    refusals[df <= 0] = "No p-value: the model leaves no degrees of freedom."
    if solution.options.weight_type == SAMPLING:
        refusals[:] = _SAMPLED

    kinds = np.column_stack([used.is_by_g2, used.is_pooled, used.df, n_zeros])
    first, which = distinct(kinds)
    names, notes = np.array([_described(*kind) for kind in kinds[first].tolist()], object)[which].T
    is_refused = refusals != ""
    tested = np.where(is_refused, np.nan, [pvalues, values, used.df, used.pearson])
    figures = g2, pearson, df.round().astype(np.int64) if table.df < 2**53 else df, *tested
    return Tests(
        GoodnessOfFit,
        **dict(zip(_FIGURES, figures, strict=True)),
        note=np.where(is_refused, refusals, notes),
        _name=names,
    )


def _described(is_by_g2: bool, is_pooled: bool, df: float, n_zeros: float) -> tuple[str, str]:
    """The name of the statistic that was tested, and a note."""
    name, owner = ("G2", "G2's") if is_by_g2 else ("Pearson X2", "Pearson's")
    note = f"The p-value is {owner}, from chi-squared on {df:,.0f} df"
    if n_zeros:
        note += f", with {n_zeros:.0f} estimates on the boundary held"
    if is_pooled:
        name, note = f"{name}, pooled", f"{note}, after pooling the cells that expect under {SMALL}"
    return name, f"{note}."
