"""Performance measures and their Monte Carlo errors, after Morris, White & Crowther (2019), table 6."""

import math

import numpy as np

from fastem.inference.reference import normal_cutoff
from fastem.studies.records import LEVEL, Record

MEASURES = ("mean", "bias", "median_bias", "emp_se", "model_se", "rmse", "coverage", "power", "at_boundary")
COLUMNS = ("truth", *MEASURES, *(f"{name}_mcse" for name in MEASURES), "converged", "has_interval", "failed")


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


def _share(flags: np.ndarray) -> tuple[float, float]:
    share = float(flags.mean()) if len(flags) else math.nan
    return share, math.sqrt(share * (1 - share) / max(len(flags), 1))


def _median(values: np.ndarray) -> tuple[float, float]:
    """With the error that the width of its 95% interval by ranks implies (McKean & Schrader 1984)."""
    if len(values) < 2:
        return float(values[0]) if len(values) else math.nan, math.nan
    reach = min(normal_cutoff(LEVEL) / 2 / math.sqrt(len(values)), 0.5)
    low, median, high = np.quantile(values, [0.5 - reach, 0.5, 0.5 + reach])
    return float(median), float(high - low) / (4 * reach * math.sqrt(len(values)))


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
        median, median_error = _median(estimates)
        squares = (estimates - truth) ** 2
    spread = error * math.sqrt(n)
    measures = {
        "mean": (origin + shift, error),
        "bias": (origin - truth + shift, error if has_truth else math.nan),
        "median_bias": (median - truth, median_error if has_truth else math.nan),
        "emp_se": (spread, spread / math.sqrt(2 * max(n - 1, 1))),
        "rmse": _root_mean(squares),
    }
    shares = {"converged": math.nan, "has_interval": math.nan, "failed": float((~succeeded).mean())}
    if len(record.converged):
        shares["converged"] = float(record.converged.mean())
    if len(record.at_boundary):
        measures["at_boundary"] = _share(record.at_boundary[p])
    if len(record.stderr):
        stderr = record.stderr[p]
        measures["model_se"] = _root_mean(stderr[succeeded & ~np.isnan(stderr)] ** 2)
        low, high = record.intervals(p)
        has_interval = succeeded & ~np.isnan(low) & ~np.isnan(high)
        measures["power"] = _share(((low > 0) | (high < 0))[has_interval])
        if has_truth:
            rounding = 1e-15 * abs(truth)
            measures["coverage"] = _share(((low <= truth + rounding) & (truth - rounding <= high))[has_interval])
        if len(record.converged) or has_interval.any():
            shares["has_interval"] = float(has_interval.mean())
    row = {"truth": truth}
    for name in MEASURES:
        row[name], row[f"{name}_mcse"] = measures.get(name, (math.nan, math.nan))
    return row | shares
