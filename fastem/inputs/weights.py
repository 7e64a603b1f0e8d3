"""Telling a table of frequencies from a survey's weights, which may be whole numbers too."""

import numpy as np

from fastem.inputs.checks import has_fractions
from fastem.inputs.distinct import distinct

_SHORT_TABLE = 100  # rows
_LARGE_WEIGHT = 20
_RARE_ROW, _RARE_SHARE = 3, 0.002
_FULL_SHARE = 0.2  # of all combinations of the columns' values


def are_plainly_frequencies(weights: np.ndarray, n_sets: int = 1) -> bool:
    """Whole numbers that are few or mostly small."""
    if has_fractions(weights):
        return False
    if len(weights) <= _SHORT_TABLE * n_sets:
        return True
    return bool(2 * np.count_nonzero(weights >= _LARGE_WEIGHT) < np.count_nonzero(weights))


def is_cross_table(weights: np.ndarray, rows: np.ndarray) -> bool:
    """A table lists each row once, and lacks most of the possible rows only if its rarest are rare."""
    rows, weights = rows[weights > 0], weights[weights > 0]
    if len(distinct(rows)[0]) < len(rows):
        return False
    if np.mean(weights <= _RARE_ROW) >= _RARE_SHARE:
        return True
    log_combinations = sum(np.log(len(np.unique(column))) for column in rows.T)
    return bool(np.log(len(rows) / _FULL_SHARE) >= log_combinations)
