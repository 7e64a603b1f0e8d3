"""Where each column lies, how wide it is, and the floor under its variances."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastem.inputs.checks import brief

_SAMPLE_SIZE = 2048  # values that tell a column's middle, and whether it is rounded
_FINEST = 1e-12  # times a column's standard deviation: float64 cannot place a narrower class
LEAST_SPREAD = 1e-30


class Scale(NamedTuple):
    origin: float
    variance: float
    floor: float

    @classmethod
    def of(cls, origin: float, variance: float, least_gap: float = 0.0) -> Scale:
        """The floor is the variance that rounding to the least gap between values would add (Sheppard 1898)."""
        return cls(float(origin), float(variance), float(max(least_gap**2 / 12, _FINEST**2 * variance)))

    @classmethod
    def of_classes(cls, means: np.ndarray, variances: np.ndarray) -> Scale:
        """For a column that has no data yet. The parameters are checked later."""
        means, variances = np.where(np.isfinite(means), means, 0), np.where(np.isfinite(variances), abs(variances), 1)
        return cls.of(np.median(means), max(means.var() + variances.mean(), LEAST_SPREAD**2))


class ColumnSummary(NamedTuple):
    """Of one column, in some of the rows."""

    n: int
    median: float
    mean: float  # less the median
    variance: float
    least_gap: float

    @classmethod
    def of(cls, values: np.ndarray) -> ColumnSummary:
        """`values` has no gaps."""
        if not len(values):
            return cls(0, 0.0, 0.0, 0.0, np.inf)
        sample = np.sort(values[:: len(values) // _SAMPLE_SIZE + 1])
        median, gaps = sample[len(sample) // 2], np.diff(sample)
        if len(sample) < len(values) and 2 * np.count_nonzero(gaps) < len(gaps):
            gaps = np.diff(np.sort(values))
        deviations = values - median
        mean = deviations.mean()
        variance = np.einsum("r,r->", deviations, deviations) / len(values) - mean**2
        return cls(len(values), median, mean, variance, gaps.min(where=gaps > 0, initial=np.inf))

    @classmethod
    def joined(cls, parts: Sequence[ColumnSummary]) -> ColumnSummary:
        if not (parts := [part for part in parts if part.n]):
            return cls.of(np.empty(0))
        n, medians, means, variances, gaps = np.array(parts).T
        median, shares = np.sort(medians)[len(medians) // 2], n / n.sum()
        means += medians - median
        variance = shares @ (variances + (means - shares @ means) ** 2)
        return cls(int(n.sum()), median, shares @ means, variance, min([*gaps, *np.diff(np.unique(medians))]))

    @property
    def scale(self) -> Scale:
        if self.variance < LEAST_SPREAD**2:  # such a column can only be scored
            return Scale.of(self.median, 1)
        return Scale.of(self.median, self.variance, min(self.least_gap, 2 * self.variance**0.5))


def refusal_of(summaries: Sequence[ColumnSummary], items: Sequence) -> str:
    """Why some column cannot be fitted, if one cannot."""
    for summary, item in zip(summaries, items, strict=True):
        if not summary.n:
            return f"column {brief(item)} has nothing in it"
        if summary.least_gap == np.inf:
            return f"column {brief(item)} is constant, at {brief(summary.median)}, so it has no variance. Leave it out"
        if summary.variance < LEAST_SPREAD**2:
            return f"column {brief(item)} varies by less than {LEAST_SPREAD:g}. Give it a smaller unit"
    return ""
