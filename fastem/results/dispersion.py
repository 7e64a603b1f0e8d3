"""The test of plain coins or counts against overdispersed ones, for when a table of outcomes is too thin to test.

The alternative has one dispersion for all components, so the statistic is 0 or else chi-squared on 1 df, each half
of the time (Self & Liang 1987).
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import bdtr, chdtrc

from fastem.families.glm.extension import FormExtension
from fastem.families.glm.family import form_of, glm
from fastem.inference.goodness import GoodnessOfFit, Tests, why_no_test
from fastem.inference.refits import roundings
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.reading.arguments import with_tables
from fastem.mixture.rows.rows import at_hand
from fastem.parallel.workers import Workers
from fastem.problem.options import SAMPLING
from fastem.problem.problem import Problem
from fastem.problem.solution import Solution
from fastem.search.multistart import MultiStart
from fastem.solver.protocol import AUTO, RIDGE

_LEVEL, _NAME = 0.05, "Overdispersion"
_NOTE = "The table of outcomes is too thin to test, so the p-value is of the likelihood ratio against overdispersion."


def advice_for(problem: Problem) -> str:
    """What to say if its test of fit rejects, or nothing unless it has one column of plain coins or counts."""
    form = form_of(problem.mixture.families[0]) if isinstance(problem, MixtureProblem) else None
    if form is None or form.is_dispersed:
        return ""
    return f"The model does not fit. If {form.response.noun}s vary within a component, use overdispersed=True."


def dispersion_statistics(mixture: Mixture, solution: Solution, identified: np.ndarray, workers: Workers) -> np.ndarray:
    """For each data set, or NaN if it has no valid one."""
    plain, rows, theta = form_of(mixture.families[0]), at_hand(solution.data), solution.best.theta
    assert plain is not None
    is_valid = why_no_test(solution, identified) == ""
    if plain.response.are_coins:  # single tosses cannot show a dispersion
        is_valid &= rows.total(plain.visits(rows.tables()[0])[1].max(axis=1) > 1) > 0
    if mixture.space.pseudocount or solution.options.weight_type == SAMPLING or not is_valid.any():
        return np.full(len(theta), np.nan)
    family = glm(plain.response, True, mixture.shape())
    model = replace(mixture.model, equal={**(mixture.model.equal or {}), "dispersions": True})
    larger = Mixture(model, [family], mixture.membership, mixture.component_names)
    start = mixture.with_profiles(theta, FormExtension(plain, family.form, range(plain.n_predictors)).lifted)
    options = solution.options._replace(method=AUTO, start=None, trace=False)
    climb = MultiStart(MixtureProblem.of(larger), with_tables(rows, larger, rows.tables()), options, workers)
    climb.climb(climb.everyone, larger.space.normalise(start)[:, None])
    dispersed = climb.finish(solution.agreement)
    statistics = 2 * (dispersed.logliks - solution.logliks)
    statistics[statistics < 2 * (roundings(solution) + roundings(dispersed))] = 0
    return np.where(is_valid & (dispersed.best.status <= RIDGE), statistics, np.nan)


def _completed(tests: Tests, statistics: np.ndarray, n_tests: int, advice: str) -> Tests:
    """Each of the `statistics` is the sum of that many."""
    columns, dfs = dict(tests.columns), np.arange(1, n_tests + 1)
    is_replaced = np.isnan(columns["pvalue"].astype(float)) & ~np.isnan(statistics)
    pvalues = np.where(
        statistics > 0, chdtrc(dfs, statistics[:, None]) @ np.diff(bdtr(np.append(0, dfs), n_tests, 0.5)), 1.0
    )
    figures: dict[str, ArrayLike] = {
        "pvalue": pvalues,
        "_statistic": statistics,
        "_statistic_df": float(n_tests),
        "note": _NOTE,
    }
    for name, values in (figures | {"_name": _NAME, "_heading": GoodnessOfFit._heading}).items():
        if name in columns:
            columns[name] = np.where(is_replaced, values, columns[name])
    columns["note"] = np.where(
        columns["pvalue"].astype(float) < _LEVEL, columns["note"] + f" {advice}", columns["note"]
    )
    return Tests(GoodnessOfFit, **columns)


def completed(test: GoodnessOfFit, statistics: np.ndarray, advice: str) -> GoodnessOfFit:
    """With these tests where it or any of its `each` has no p-value, and with the advice where one rejects."""
    if isinstance(test.each, Tests):
        test = replace(test, each=_completed(test.each, statistics, 1, advice))
    return _completed(Tests.of([test]), statistics.sum(keepdims=True), len(statistics), advice)[0]
