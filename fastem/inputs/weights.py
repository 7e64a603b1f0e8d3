"""Telling a table of frequencies from a survey's weights, which may be whole numbers too."""

import math
from typing import NamedTuple

import numpy as np

from fastem.inputs.checks import has_fractions
from fastem.inputs.distinct import distinct

_LARGE_WEIGHT = 20
_SHORT_TABLE = 40  # distinct rows
_RARE_ROW, _RARE_SHARE = 3, 0.05
_FULL_SHARE = 0.2  # of the possible rows


class WeightSizes(NamedTuple):
    """Figures that add up over chunks of rows."""

    n_with_fractions: int  # chunks
    n_large: int
    n_positive: int

    @classmethod
    def of(cls, weights: np.ndarray) -> WeightSizes:
        n_large, n_positive = np.count_nonzero(weights >= _LARGE_WEIGHT), np.count_nonzero(weights)
        return cls(int(has_fractions(weights)), int(n_large), int(n_positive))

    @property
    def are_small_counts(self) -> bool:
        return not self.n_with_fractions and 2 * self.n_large < self.n_positive


def is_cross_table(weights: np.ndarray, values: np.ndarray, annotations: np.ndarray) -> bool:
    """Whether the weighted rows look like a table of frequencies, and not like a survey's respondents.

    A table lists each distinct row equally often. A long one also has many small counts, or a good share of all the
    rows that are possible.
    """
    repeats = np.bincount(distinct(np.hstack([values, annotations]))[1])
    if np.ptp(repeats):
        return False
    if len(repeats) <= _SHORT_TABLE or np.mean(weights[weights > 0] <= _RARE_ROW) >= _RARE_SHARE:
        return True
    log_possible = sum(math.log(len(np.unique(column))) for column in values.T)
    totals = values.sum(axis=1, dtype=float)
    if np.ptp(totals) == 0:  # as for dice with equal tosses, which makes fewer rows possible
        total, n = totals[0], values.shape[1]
        log_possible = min(log_possible, math.lgamma(total + n) - math.lgamma(total + 1) - math.lgamma(n))
    return math.log(len(repeats) / _FULL_SHARE) >= log_possible + math.log(len(distinct(annotations)[0]))
