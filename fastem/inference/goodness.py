"""Goodness of fit, within each stratum of the design."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastem.engine.data import Data
from fastem.engine.sampling import Entropy
from fastem.engine.workers import Workers
from fastem.inference.refits import Estimate, Refitter, bootstrap_pvalue, for_replicates, logliks, rounding_of
from fastem.inference.sample import Sample
from fastem.kernels.protocol import COUNTS


class Goodness(NamedTuple):
    g2: float
    pearson: float
    df: int | float
    pvalue: float
    note: str


def _replicated_g2(sample: Sample, refitter: Refitter, data: Data, part: int, workers: Workers) -> np.ndarray:
    return 2 * (sample.saturated(data) - logliks(refitter.fit(data, part, workers)))


def _n_used(estimate: Estimate, workers: Workers) -> int:
    """The free parameters, less those of a simplex that no observation touches."""
    space = estimate.design.space
    counts = estimate.solution.data.expect(estimate.theta[None], np.zeros(1, np.int64), workers)[0, COUNTS:]
    is_used = space.totals(counts[space.members]) > 0
    return int(is_used.sum() - is_used[space.bounds[:-1]].sum())


def goodness(
    estimate: Estimate, identified: bool, n_replicates: int | None, seed: Entropy, workers: Workers
) -> Goodness:
    sample, rounding = estimate.sample, 2 * rounding_of(estimate)
    observed, expected, n_cells, n_strata = sample.table(estimate.theta)
    g2 = float(2 * (sample.saturated(estimate.solution.data) - logliks([estimate.solution]))[0])
    g2 = g2 if g2 > rounding else 0.0
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        listed = np.where(observed == expected, 0, (observed - expected) ** 2 / expected).sum()
    pearson = float(listed + max(observed.sum() - expected.sum(), 0))  # an unlisted cell adds its expectation
    df = n_cells - n_strata - _n_used(estimate, workers)
    df = round(df) if df < 2**53 else df

    if n_replicates is not None:
        refitter = estimate.refitter(n_replicates, seed)
        function = functools.partial(_replicated_g2, sample, refitter)
        replicated = np.concatenate(for_replicates(function, sample.simulator(estimate.theta), refitter, seed, workers))
        note = f"The p-value is from {n_replicates:,} parametric bootstrap replicates of G²."
        return Goodness(g2, pearson, df, bootstrap_pvalue(g2, replicated, rounding), note)

    remedy = "Pass n_replicates= for a bootstrap p-value."
    if df <= 0:
        return Goodness(g2, pearson, df, math.nan, "No p-value: the model leaves no degrees of freedom.")
    # After Cochran (1954). A cell that was not observed counts as a small one.
    if (expected >= 1).sum() < 0.8 * n_cells or (expected >= 5).sum() < 0.5 * n_cells:
        return Goodness(g2, pearson, df, math.nan, f"No p-value: the cells are too sparse for χ². {remedy}")
    if not identified:
        return Goodness(g2, pearson, df, math.nan, f"No p-value: the model is not identified, so df is wrong. {remedy}")
    from scipy.special import chdtrc

    note = "The p-value is G²'s, from the χ² distribution."
    if estimate.design.space.on_boundary(estimate.theta).any():
        note += f" It is too small, as estimates lie on the boundary. {remedy}"
    return Goodness(g2, pearson, df, float(chdtrc(df, g2)), note)
