"""Goodness of fit, within each stratum of the design."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fastem.inference.refits import bootstrap_pvalue, for_replicates, logliks, refit_options, rounding_of
from fastem.parallel.streams import Entropy
from fastem.parallel.workers import Workers
from fastem.report import Report, Summarised
from fastem.solver.data import Data
from fastem.solver.options import Options
from fastem.solver.problem import Problem
from fastem.solver.protocol import COUNTS
from fastem.solver.solution import Solution
from fastem.solver.solve import solve


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Summarised):
    """G² and Pearson's X² against the saturated model. `note` says where `pvalue` is from, or why it is NaN."""

    g2: float
    pearson: float
    df: int | float
    pvalue: float
    note: str

    def summary(self) -> Report:
        """The statistics and the p-value, as a table."""
        columns = {"G²": [self.g2], "Pearson X²": [self.pearson], "df": [self.df], "p-value": [self.pvalue]}
        return Report.of(["Goodness of fit"], columns, [self.note])


def _replicated_g2(problem: Problem, options: Options, data: Data, part: int, workers: Workers) -> np.ndarray:
    return 2 * (problem.saturated(data) - logliks(solve(problem, data, options, part, None, workers)))


def _n_used(solution: Solution, workers: Workers) -> int:
    """The free parameters, less those of a simplex that no observation touches."""
    space = solution.problem.space
    counts = solution.data.expect(solution.theta[None], np.zeros(1, np.int64), workers)[0, COUNTS:]
    is_used = space.totals(counts[space.members]) > 0
    return int(is_used.sum() - is_used[space.bounds[:-1]].sum())


def goodness(
    solution: Solution, identified: bool, n_replicates: int | None, seed: Entropy, workers: Workers
) -> GoodnessOfFit:
    problem, data, rounding = solution.problem, solution.data, 2 * rounding_of(solution)
    observed, expected, n_cells, n_strata = problem.contingency(data, solution.theta)
    g2 = float(2 * (problem.saturated(data) - solution.logliks)[0])
    g2 = g2 if g2 > rounding else 0.0
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        listed = np.where(observed == expected, 0, (observed - expected) ** 2 / expected).sum()
    pearson = float(listed + max(observed.sum() - expected.sum(), 0))  # an unlisted cell adds its expectation
    df = n_cells - n_strata - _n_used(solution, workers)
    df = round(df) if df < 2**53 else df

    if n_replicates is not None:
        options, simulator = refit_options(solution, n_replicates, seed), problem.simulator(data, solution.theta)
        function = functools.partial(_replicated_g2, problem, options)
        replicated = np.concatenate(for_replicates(function, simulator, problem, options, seed, workers))
        note = f"The p-value is from {n_replicates:,} parametric bootstrap replicates of G²."
        return GoodnessOfFit(g2, pearson, df, bootstrap_pvalue(g2, replicated, rounding), note)

    remedy = "Pass n_replicates= for a bootstrap p-value."
    if df <= 0:
        return GoodnessOfFit(g2, pearson, df, math.nan, "No p-value: the model leaves no degrees of freedom.")
    # After Cochran (1954). A cell that was not observed counts as a small one.
    if (expected >= 1).sum() < 0.8 * n_cells or (expected >= 5).sum() < 0.5 * n_cells:
        return GoodnessOfFit(g2, pearson, df, math.nan, f"No p-value: the cells are too sparse for χ². {remedy}")
    if not identified:
        return GoodnessOfFit(
            g2, pearson, df, math.nan, f"No p-value: the model is not identified, so df is wrong. {remedy}"
        )
    from scipy.special import chdtrc

    note = "The p-value is G²'s, from the χ² distribution."
    if solution.problem.space.on_boundary(solution.theta).any():
        note += f" It is too small, as estimates lie on the boundary. {remedy}"
    return GoodnessOfFit(g2, pearson, df, float(chdtrc(df, g2)), note)
