"""The distributions that statistics are referred to.

`design_df` is the degrees of freedom of the covariance that a statistic rests on. Without clusters it is infinite.
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import chdtrc, fdtrc, stdtrit

RAO_SCOTT_NOTE = "Statistics are divided by their design effects, and p-values are by Rao and Scott's correction."


def normal_cutoff(level: float) -> float:
    return -NormalDist().inv_cdf((1 - level) / 2)


def cutoffs(level: float, design_df: ArrayLike) -> np.ndarray:
    """How many errors an interval reaches to each side."""
    if np.isinf(design_df).all():  # SciPy takes a while to import
        return np.full(np.shape(design_df), normal_cutoff(level))
    return np.asarray(-stdtrit(design_df, (1 - level) / 2))


def _f_tail(ratio: np.ndarray, df: ArrayLike, other_df: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(other_df)
    return np.where(is_finite, fdtrc(df, np.where(is_finite, other_df, 1), ratio), chdtrc(df, ratio * df))


def wald_statistics(estimates: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """That each row of estimates is zero: the statistics, and the ranks of their covariances. NaN if unknown."""
    variances = covariances.diagonal(axis1=1, axis2=2)
    is_known = np.isfinite(covariances).all(axis=(1, 2)) & (variances > 0).any(axis=1)
    statistics, ranks = np.full(len(estimates), np.nan), np.full(len(estimates), estimates.shape[1])
    scales = np.where(variances > 0, variances, np.inf)[is_known] ** -0.5  # so that no unit matters
    values, axes = np.linalg.eigh(covariances[is_known] * scales[:, :, None] * scales[:, None])
    is_kept = values > 1e-12 * values[:, -1:]
    along = np.einsum("si,sij->sj", estimates[is_known] * scales, axes)
    statistics[is_known] = (along**2 / np.where(is_kept, values, np.inf)).sum(axis=1)
    ranks[is_known] = is_kept.sum(axis=1)
    return statistics, ranks


def wald_pvalues(statistics: np.ndarray, df: np.ndarray | int, design_df: np.ndarray) -> np.ndarray:
    """By chi-squared, or by the adjusted F of Korn and Graubard (1990)."""
    return _f_tail(statistics / np.maximum(df, 1) * (1 - (df - 1) / design_df), df, design_df - df + 1)


def check_constraints(n_constraints: int, design_df: np.ndarray, remedy: str) -> None:
    if n_constraints > design_df.min():
        raise ValueError(
            f"the test has {n_constraints:,} constraints, but the design has only {design_df.min():,.0f} degrees of "
            f"freedom (its clusters less its strata). {remedy}"
        )


def rao_scott(
    statistics: np.ndarray, df: np.ndarray, total: np.ndarray, squares: np.ndarray, design_df: np.ndarray | float
) -> np.ndarray:
    """P-values, from the sum of `df` design effects and that of their squares (Rao & Scott 1984; Thomas & Rao 1987).

    Few clusters make the effects look more unequal than they are, which is undone as by Huynh and Feldt (1976).
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        seen = total**2 / squares
        unbiased = ((1 + 1 / design_df) * seen - 2 / design_df) / np.maximum(1 - seen / design_df, 1e-9)
        effective_df = np.clip(unbiased, 1, np.maximum(df, 1))
        return _f_tail(statistics / total, effective_df, effective_df * design_df)
