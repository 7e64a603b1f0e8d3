"""Performance measures and their Monte Carlo errors, after Morris, White & Crowther (2019), table 6."""

import math

import numpy as np

from fastem.inference.reference import normal_cutoff
from fastem.solver.blocks import Blocks
from fastem.solver.kinds import Simplexes
from fastem.studies.records import LEVEL, Record

MEASURES = ("mean", "bias", "emp_se", "model_se", "rmse", "coverage")


def _mean(values: np.ndarray) -> tuple[float, float]:
    """A mean and its Monte Carlo error."""
    n = len(values)
    mean = float(values.mean()) if n > 0 else math.nan
    error = float(values.std(ddof=1)) / math.sqrt(n) if n > 1 else math.nan
    return mean, error


def _root_mean(squares: np.ndarray) -> tuple[float, float]:
    """The square root of a mean, with its error by the delta method."""
    mean, error = _mean(squares)
    root = math.sqrt(mean)
    if mean == 0:
        return root, error
    return root, error / (2 * root)


def performance(record: Record, p: int) -> dict[str, float]:
    """The row of the table for a record's parameter p. A NaN estimate has failed, and the measures leave it out."""
    truth = float(record.truth[p])
    has_truth = not math.isnan(truth)
    succeeded = ~np.isnan(record.estimates[p])
    estimates = record.estimates[p] if succeeded.all() else record.estimates[p, succeeded]
    n = len(estimates)
    # Centring on one estimate keeps a fixed parameter's spread at exactly zero.
    origin = estimates[0] if n and np.isfinite(estimates[0]) else 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        shift, error = _mean(estimates - origin)
        squares = (estimates - truth) ** 2
    spread = error * math.sqrt(n)
    measures = {
        "mean": (origin + shift, error),
        "bias": (origin - truth + shift, error if has_truth else math.nan),
        "emp_se": (spread, spread / math.sqrt(2 * max(n - 1, 1))),
        "rmse": _root_mean(squares),
    }
    shares = {"converged": math.nan, "has_interval": math.nan, "failed": float((~succeeded).mean())}
    if len(record.converged):
        shares["converged"] = float(record.converged.mean())
    if len(record.stderr):
        stderr = record.stderr[p]
        measures["model_se"] = _root_mean(stderr[succeeded & ~np.isnan(stderr)] ** 2)
        if len(record.low):
            low, high = record.low[p], record.high[p]
        else:
            probabilities = Blocks([Simplexes.of_sizes([len(stderr)])])
            low, high = probabilities.wald_interval(record.estimates[p], normal_cutoff(LEVEL) * stderr).T
        has_interval = succeeded & ~np.isnan(low) & ~np.isnan(high)
        if has_truth and has_interval.any():
            rounding = 1e-15 * abs(truth)
            covers = (low <= truth + rounding) & (truth - rounding <= high)
            share = float(covers[has_interval].mean())
            measures["coverage"] = share, math.sqrt(share * (1 - share) / has_interval.sum())
        if len(record.converged) or has_interval.any():
            shares["has_interval"] = float(has_interval.mean())
    row = {"truth": truth}
    for name in MEASURES:
        row[name], row[f"{name}_mcse"] = measures.get(name, (math.nan, math.nan))
    return row | shares
