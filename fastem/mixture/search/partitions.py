"""Starts for data with more parameters than rows, such as documents.

There a component fits its own rows so closely that EM never moves one. So rows are moved one at a time, each judged by
the components as they would be without it (Hartigan & Wong 1979; Slonim, Friedman & Tishby 2002).
"""

import numpy as np
lazy from scipy.sparse import csr_array, hstack

from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.rows import Rows
from fastem.parallel.workers import Workers, spans
from fastem.simd.buffers import NARROW, block, paired
from fastem.simd.compiler import inline, kernel
from fastem.simd.elementary import log
from fastem.simd.lanes import Vector, lane_numbers, where

_FEWEST_PARAMETERS = 100  # with fewer, random starts are cheap enough
_MOST_SWEEPS = 20
_SETTLED = 0.01  # the share of the rows that a sweep may move, and still end the first stage
# In rows' worth: the pseudocount of the first stage, which keeps rare features from deciding, and that of the start.
_FIRST_PRIOR, _LAST_PRIOR = 1.0, 0.02
_WIDTH = 2 * NARROW
_AT_ONCE = 1 << 23  # entries times components, between two looks at Ctrl-C


def locks_rows(mixture: Mixture, rows: Rows) -> bool:
    """Whether these starts are the ones to use."""
    if mixture.space.n_params < max(rows.rows_per_set, _FEWEST_PARAMETERS):
        return False
    if not all(values.can_list_features for values in rows.values):
        return False
    return mixture.has_free_components and not rows.has_labels and mixture.is_multinomial


def partitioned(
    mixture: Mixture, rows: Rows, own: int, n: int, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    """n starts for one data set, from random partitions of its rows, as expected counts: (n, features, components)."""
    first, weights = rows.passing.weights_of(own)
    present, n_components = np.flatnonzero(weights), mixture.n_components
    features = hstack([values.sparse_features(first + present) for values in rows.values], "csr")
    features = csr_array(features * weights[present, None])
    matrix, signs, sizes = _terms(features, mixture.profile.simplex, rng)
    starts, entries = matrix.indptr.astype(np.int64), (matrix.indices.astype(np.int64), matrix.data, signs)
    unit, pseudocount, by_feature = rows.unit[own], mixture.space.pseudocount, matrix.T.tocsr()
    n_columns = -(-n_components // _WIDTH) * _WIDTH
    parts = spans(len(present), len(present) * _AT_ONCE // (matrix.nnz * n_columns))

    def move_rows(sums: np.ndarray, labels: np.ndarray) -> int:
        n_moved, scratch = 0, np.empty((1, n_columns))
        for part in parts:
            workers.check()
            n_moved += _move_rows(starts[part.start :], *entries, sums, labels[part], n_components, scratch)
        return n_moved

    def settle(labels: np.ndarray) -> np.ndarray:
        for prior, most_moved in (pseudocount + unit * _FIRST_PRIOR, _SETTLED * len(labels)), (pseudocount, 0):
            sums = by_feature @ np.eye(n_components, n_columns)[labels] + prior * sizes[:, None]
            for _ in range(_MOST_SWEEPS):
                if move_rows(sums, labels) <= most_moved:
                    break
        return np.maximum(sums[: features.shape[1], :n_components], 0) + unit * _LAST_PRIOR

    return np.array(workers.map(settle, list(rng.integers(n_components, size=(n, len(present))))))


def _terms(
    features: csr_array, simplex: np.ndarray, rng: np.random.Generator
) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """A partition's log-likelihood is the sum of x log x over its counts, less that over its simplexes' totals.

    Returns what each row adds to each x, the factor of its term, and how many pseudocounts it gets.
    """
    totals, sizes = (
        features[:, 1:] @ csr_array((np.ones(len(simplex)), (np.arange(len(simplex)), simplex))),
        np.bincount(simplex),
    )
    # Items with the same gaps and as many categories have the same total, which one term can stand for.
    fingerprints = np.column_stack([rng.random(totals.shape[0]) @ totals, sizes])
    _, kept, repeats = np.unique(fingerprints, axis=0, return_index=True, return_counts=True)
    signs = np.append(np.ones(features.shape[1]), -repeats)
    return hstack([features, totals[:, kept]], "csr"), signs, np.concatenate([[0], np.ones(len(simplex)), sizes[kept]])


@kernel
def _move_rows(
    starts: np.ndarray,
    features: np.ndarray,
    counts: np.ndarray,
    signs: np.ndarray,
    sums: np.ndarray,
    labels: np.ndarray,
    n_components: int,
    scratch: np.ndarray,
) -> int:
    """Give each row in turn the component that it adds most to, and keep `sums` up. Returns how many moved."""
    gains, n_moved = block(scratch, 0), 0
    for row in range(len(labels)):
        own = labels[row]
        for c in range(len(gains) // _WIDTH):
            is_own, total = lane_numbers(paired(gains)[c]) == own - c * _WIDTH, 0.0
            for e in range(starts[row], starts[row + 1]):
                without = paired(block(sums, features[e]))[c] - where(is_own, counts[e], 0.0)
                total += signs[features[e]] * (_x_log_x(without + counts[e]) - _x_log_x(without))
            paired(gains)[c] = total
        best = own
        for k in range(n_components):
            if gains[k] > gains[best]:
                best = k
        if best != own:
            labels[row] = best
            n_moved += 1
            for e in range(starts[row], starts[row + 1]):
                sums[features[e], own] -= counts[e]
                sums[features[e], best] += counts[e]
    return n_moved


@inline
def _x_log_x(x: Vector) -> Vector:
    return where(x > 0.0, x * log(x), 0.0)
