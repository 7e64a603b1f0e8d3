"""Chi-squared tests of tables, for many data sets at once."""

from typing import NamedTuple

import numpy as np

from fastem.problem.roles import Contingency

SMALL = 2  # a cell with a lower expected count is pooled
_POOL = 4  # the expected count that a pool aims at
_MOST_POOLED = 0.05  # the share of the observations that may be in small cells
_MOST_SMALL_WITH_GAPS = 0.1  # the share of the cells that may be small, where gaps prevent pooling
_MOST_BIAS = 0.05  # of G², in its standard deviations


class ChiSquared(NamedTuple):
    """Each data set's test: by G² where the table is full enough, and else by X², which allows smaller cells."""

    is_sparse: np.ndarray  # too sparse for either statistic
    is_pooled: np.ndarray
    is_by_g2: np.ndarray
    pearson: np.ndarray  # after any pooling
    df: np.ndarray


def chi_squared(table: Contingency, pearson: np.ndarray, df: np.ndarray) -> ChiSquared:
    expected, observed, multinomials = table.expected, table.observed, table.multinomials
    if expected is None or multinomials is None:
        nowhere = np.zeros(len(df), bool)
        return ChiSquared(~nowhere, nowhere, nowhere, pearson, df)
    is_possible = expected > 0
    is_small = is_possible & (expected < SMALL)
    has_small = is_small.any(axis=1)
    n_cells = is_possible.sum(axis=1)
    df = df - (expected.shape[1] - n_cells)
    pearson = pearson.copy()
    if observed is None:
        is_sparse = is_small.sum(axis=1) > _MOST_SMALL_WITH_GAPS * n_cells
        is_pooled = np.zeros(len(df), bool)
    else:
        is_sparse = expected.sum(axis=1, where=is_small) > _MOST_POOLED * expected.sum(axis=1)
        is_pooled = has_small & ~is_sparse
        if is_pooled.any():
            pearson[is_pooled], n_pools = _pooled(expected[is_pooled], observed[is_pooled], multinomials)
            df[is_pooled] -= n_cells[is_pooled] - n_pools
    # G² is too large by about 1/6 of the inverse of each expected count (Williams 1976).
    bias = (is_possible / np.maximum(expected, SMALL)).sum(axis=1) / 6
    is_by_g2 = ~has_small & (bias < _MOST_BIAS * np.sqrt(2 * np.maximum(df, 0)))
    return ChiSquared(is_sparse | (df < 1), is_pooled, is_by_g2, pearson, df)


def _pooled(expected: np.ndarray, observed: np.ndarray, multinomials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each data set's X², and its number of cells, after pooling."""
    sets, outcomes = np.nonzero(expected > 0)
    own_multinomials = sets * (multinomials.max() + 1) + multinomials[outcomes]  # no pool may span two data sets
    cells = _pooled_cells(expected[sets, outcomes], own_multinomials)
    expected = np.bincount(cells, expected[sets, outcomes])
    observed = np.bincount(cells, observed[sets, outcomes])
    owners = np.empty(len(expected), np.int64)
    owners[cells] = sets
    return np.bincount(owners, (observed - expected) ** 2 / expected), np.bincount(owners)


def _pooled_cells(expected: np.ndarray, multinomials: np.ndarray) -> np.ndarray:
    """The cell of each outcome. Within a multinomial, small outcomes are pooled, from the smallest up."""
    order = np.lexsort([expected, multinomials])
    expected, multinomials = expected[order], multinomials[order]
    first = np.searchsorted(multinomials, multinomials)
    below = np.cumsum(expected) - expected
    below -= below[first]  # the total of the smaller outcomes in the same multinomial
    is_pooled = (expected < SMALL) | (below < SMALL)
    n_pools = np.maximum(np.bincount(multinomials, np.where(is_pooled, expected, 0)) // _POOL, 1)
    pools = first + np.minimum(below // _POOL, n_pools[multinomials] - 1)
    cells = np.empty(len(order), np.int64)
    labels = np.where(is_pooled, pools, np.arange(len(order)))
    cells[order] = np.unique(labels, return_inverse=True)[1]
    return cells
