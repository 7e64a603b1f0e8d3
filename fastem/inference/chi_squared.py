"""Chi-squared tests of tables, for many data sets at once."""

from typing import NamedTuple

import numpy as np

from fastem.solver.problem import Contingency

SMALL, _POOL = 2, 4  # expected counts: of a cell that is pooled, and of a pool
_MOST_POOLED, _MOST_SMALL_WITH_GAPS = 0.05, 0.1  # shares of the observations, and of the cells, that may be small
_MOST_BIAS = 0.05  # of G², in its standard deviations


class ChiSquared(NamedTuple):
    """Each data set's test: by G² where the table is full enough, and else by X², which bears smaller cells."""

    is_sparse: np.ndarray  # too much so for either
    is_pooled: np.ndarray
    is_by_g2: np.ndarray
    pearson: np.ndarray  # after any pooling
    df: np.ndarray


def chi_squared(table: Contingency, pearson: np.ndarray, df: np.ndarray) -> ChiSquared:
    expected, observed, strata = table.expected, table.observed, table.strata
    if expected is None or strata is None:
        nowhere = np.zeros(len(df), bool)
        return ChiSquared(~nowhere, nowhere, nowhere, pearson, df)
    is_possible = expected > 0
    is_small, n_cells = is_possible & (expected < SMALL), is_possible.sum(axis=1)
    df, pearson, has_small = df - (expected.shape[1] - n_cells), pearson.copy(), is_small.any(axis=1)
    if observed is None:
        is_sparse, is_pooled = is_small.sum(axis=1) > _MOST_SMALL_WITH_GAPS * n_cells, np.zeros(len(df), bool)
    else:
        is_sparse = expected.sum(axis=1, where=is_small) > _MOST_POOLED * expected.sum(axis=1)
        if (is_pooled := has_small & ~is_sparse).any():
            pearson[is_pooled], n_pools = _pooled(expected[is_pooled], observed[is_pooled], strata)
            df[is_pooled] -= n_cells[is_pooled] - n_pools
    # G² is too large by about 1/6 of the inverse of each expected count (Williams 1976).
    bias = (is_possible / np.maximum(expected, SMALL)).sum(axis=1) / 6
    is_by_g2 = ~has_small & (bias < _MOST_BIAS * np.sqrt(2 * np.maximum(df, 0)))
    return ChiSquared(is_sparse | (df < 1), is_pooled, is_by_g2, pearson, df)


def _pooled(expected: np.ndarray, observed: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each data set's X², and its number of cells, after pooling."""
    sets, outcomes = np.nonzero(expected > 0)
    cells = _pooled_cells(expected[sets, outcomes], sets * (strata.max() + 1) + strata[outcomes])
    expected, observed = (np.bincount(cells, counts[sets, outcomes]) for counts in (expected, observed))
    owners = np.empty(len(expected), np.int64)
    owners[cells] = sets
    return np.bincount(owners, (observed - expected) ** 2 / expected), np.bincount(owners)


def _pooled_cells(expected: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """A number for each outcome. Within a stratum, small ones share theirs until together they are not."""
    order = np.lexsort([expected, strata])
    expected, strata = expected[order], strata[order]
    first = np.searchsorted(strata, strata)
    below = np.cumsum(expected) - expected
    below -= below[first]
    joins = (expected < SMALL) | (below < SMALL)
    n_pools = np.maximum(np.bincount(strata, joins * expected) // _POOL, 1)
    pools = first + np.minimum(below // _POOL, n_pools[strata] - 1)
    cells = np.empty(len(order), np.int64)
    cells[order] = np.unique(np.where(joins, pools, np.arange(len(order))), return_inverse=True)[1]
    return cells
