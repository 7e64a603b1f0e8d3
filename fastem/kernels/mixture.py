"""The parts of the E pass that all mixtures share.

A row has features x, of which x[0] = 1, and theta[a, k] is component k's probability for feature a, so
that theta[0] holds the weights. The joint log-probability of the row and k is sum_a x[a] log theta[a, k].

A pass fills the lanes in one of two ways. ACROSS: each lane has its own parameters and row weights, and
all see the same row. Otherwise one fit at a time is spread over all lanes, each with its own row.

Covariances are stored for each pair of features b <= a: first the pairs of components l < k, then the
K variances.
"""

import numpy as np

from fastem.kernels.buffers import Buffer, block, gather, load_counts, scalars, view
from fastem.kernels.compiler import helper, inline
from fastem.kernels.elementary import LOG_ZERO, exp, log
from fastem.kernels.lanes import LANES, Vector, lane_numbers, maximum, where
from fastem.kernels.protocol import ASSIGNED, INFORMED

ACROSS = -1
TILE = 8  # vectors of rows handled at once: they stay in the first-level cache


@inline
def triangle(n: int) -> int:
    """The number of pairs j < i < n; so (i, j) is pair number triangle(i) + j."""
    return n * (n - 1) >> 1


@inline
def goes_across(n_fits: int, n_rows: int, bounds: np.ndarray) -> bool:
    """Whether one sweep for a whole block of fits is possible, and cheaper than a sweep for each."""
    return bounds.size == 0 and n_fits * (1.3 * n_rows + 8 * LANES) > n_rows * LANES


@inline
def read_column(columns: np.ndarray, itemsize: int, column: int, row: int, t: int, lane: int) -> Vector:
    """Vector t of the tile that starts at `row`."""
    counts = load_counts(columns, itemsize, column, row + (t if lane == ACROSS else t * LANES))
    return where(lane == ACROSS, counts[0], counts)


@helper
def read_weights(
    weights: Buffer, frequencies: np.ndarray, sets: np.ndarray, slot: int, lane: int, row: int, stop: int
) -> int:
    """Load the weights of the tile that starts at `row`, zero past `stop`. Returns its number of vectors."""
    if lane == ACROSS:
        n = min(TILE, stop - row)
        for t in range(n):
            if len(frequencies) > 1:
                weights[t] = gather(frequencies, sets, slot, row + t)
            else:
                weights[t] = frequencies[0, row + t] if frequencies.size else 1.0
        return n
    n_rows = min(TILE * LANES, stop - row)
    n = (n_rows + LANES - 1) // LANES
    own = sets[slot + lane] if len(frequencies) > 1 else 0
    for t in range(n):
        weights[t] = where(lane_numbers(weights[t]) < n_rows - t * LANES, 1.0, 0.0)
    if frequencies.size:
        given = view(block(frequencies, own), row)
        for i in range(n_rows):
            scalars(weights)[i] = given[i]
    return n


@helper
def rule_out(joint: Buffer, labels: np.ndarray, row: int, lane: int, n: int, n_components: int) -> None:
    """Leave a labelled row only its own component. `labels` holds label + 1, or 0 if unknown."""
    for t in range(n):
        label = read_column(labels, 2, 0, row, t, lane)
        for k in range(n_components):
            joint[t, k] = where((label == 0) | (label == k + 1), joint[t, k], LOG_ZERO)


@helper
def posterior(
    joint: Buffer, weights: Buffer, logliks: Buffer, pairs: Buffer, n: int, n_components: int, task: int
) -> None:
    """Turn a tile's joint log-probabilities into weight × responsibility, in place.

    Also gives each row's log-likelihood and, if INFORMED, its weighted covariance of each pair of
    component indicators.
    """
    for t in range(n):
        top = joint[t, 0]
        for k in range(1, n_components):
            top = maximum(joint[t, k], top)
        logliks[t] = top
    # In separate loops, so that the processor can overlap the long chains of neighbouring rows.
    for t in range(n):
        for k in range(n_components):
            joint[t, k] = exp(joint[t, k] - logliks[t])
    for t in range(n):
        total = joint[t, 0]
        for k in range(1, n_components):
            total += joint[t, k]
        logliks[t] += log(total)
        scale = 1.0 / total
        if task == INFORMED:
            for k in range(1, n_components):
                weighted = -weights[t] * scale * scale * joint[t, k]
                for other in range(k):
                    pairs[t, triangle(k) + other] = weighted * joint[t, other]
        if task == ASSIGNED:
            unassigned = weights[t]
            for k in range(n_components):
                joint[t, k] = where(joint[t, k] == 1.0, unassigned, 0.0)
                unassigned -= joint[t, k]
        else:
            scale *= weights[t]
            for k in range(n_components):
                joint[t, k] *= scale


@helper
def report_rows(report: np.ndarray, joint: Buffer, logliks: Buffer, row: int) -> None:
    """Copy each row's responsibilities, and last its log-likelihood, into `report` from `row` on."""
    n_components = report.shape[1] - 1
    for i in range(min(TILE * LANES, len(report) - row)):
        t, lane = i // LANES, i % LANES
        for k in range(n_components):
            report[row + i, k] = scalars(joint)[t * n_components + k, lane]
        report[row + i, n_components] = scalars(logliks)[i]


@helper
def complete_variances(covariances: Buffer, n_features: int, n_components: int) -> None:
    """Indicators sum to one, so a variance is minus the sum of its covariances, free of cancellation."""
    n_pairs = triangle(n_components)
    for features in range(triangle(n_features + 1)):
        pairs = view(covariances, features * (n_pairs + n_components))
        variances = view(pairs, n_pairs)
        for k in range(n_components):
            variances[k] = 0.0
            for other in range(k):
                variances[k] -= pairs[triangle(k) + other]
                variances[other] -= pairs[triangle(k) + other]
