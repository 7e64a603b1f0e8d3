"""Bayes' rule on a tile of rows: the part of the E step that no family changes."""

from typing import NamedTuple

import numpy as np

from fastem.simd.buffers import Buffer, load_counts, scalars, triangle, wide
from fastem.simd.compiler import helper, inline
from fastem.simd.elementary import LOG_ZERO, exp_each, log
from fastem.simd.lanes import LANES, Vector, lane_sum, maximum, where
from fastem.solver.protocol import ASSIGNED, COVARIANCES

ACROSS = -1  # in place of a lane: every lane holds a fit of its own

TILE = 16  # vectors of rows handled at once: they stay in the first-level cache


class Tile(NamedTuple):
    """A few vectors of rows, on their way through the E step."""

    joint: Buffer  # (rows, components): log p(row, component), and then weight × responsibility
    pairs: Buffer  # (rows, pairs of components): the weighted covariance of their indicators
    weights: Buffer
    logliks: Buffer
    n_components: int
    n_pairs: int  # 0 unless the pass gathers covariances
    width: int  # of the blocks of parameters and statistics


class Span(NamedTuple):
    """The rows in a tile."""

    first: int
    stop: int
    n: int  # vectors
    lane: int  # of the one fit that they are for, or ACROSS


@inline
def read_column(columns: np.ndarray, itemsize: int, column: int, row: int, t: int, lane: int) -> Vector:
    """Vector t of the tile that starts at `row`."""
    counts = load_counts(columns, itemsize, column, row + (t if lane == ACROSS else t * LANES))
    return where(lane == ACROSS, counts[0], counts)


@inline
def read_parameter(theta: Buffer, p: int, lane: int) -> Vector:
    """Entry p of a block: each lane's own, or that of one lane in all."""
    return wide(theta)[p] if lane == ACROSS else theta[p, lane]


@inline
def write_sum(statistics: Buffer, i: int, lane: int, sums: Vector) -> None:
    """Statistic i of a block: each lane's own, or the total of all for one lane."""
    if lane == ACROSS:
        wide(statistics)[i] = sums
    else:
        statistics[i, lane] = lane_sum(sums)


@helper
def rule_out(tile: Tile, labels: np.ndarray, row: int, n: int, lane: int) -> None:
    """Leave a labelled row only its own component. `labels` holds label + 1, or 0 if unknown."""
    joint, n_components = tile.joint, tile.n_components
    for t in range(n):
        label = read_column(labels, 2, 0, row, t, lane)
        for k in range(n_components):
            joint[t, k] = where((label == 0) | (label == k + 1), joint[t, k], LOG_ZERO)


@helper
def posterior(tile: Tile, n: int, task: int, in_sum: bool) -> None:
    """Turn a tile's joint log-probabilities into weight × responsibility, in place.

    Also gives each row's log-likelihood and, if COVARIANCES, its weighted covariance of each pair of
    component indicators. With `in_sum`, weights are 1 and then 0, and only the sum of log-likelihoods is right.
    """
    joint, pairs, weights, logliks, n_components, _, _ = tile
    for t in range(n):
        top = joint[t, 0]
        for k in range(1, n_components):
            top = maximum(joint[t, k], top)
        logliks[t] = top
        for k in range(n_components):
            joint[t, k] -= top
    exp_each(joint, n * n_components)
    product = 1.0
    for t in range(n):
        total = joint[t, 0]
        for k in range(1, n_components):
            total += joint[t, k]
        if in_sum:  # one logarithm serves the tile
            product *= where(weights[t] > 0.0, total, 1.0)
        else:
            logliks[t] += log(total)
        scale = 1.0 / total
        if task == COVARIANCES:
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
    if in_sum:
        logliks[0] += log(product)


@helper
def report_rows(tile: Tile, report: np.ndarray, row: int, n_rows: int) -> None:
    """Copy each row's responsibilities, and last its log-likelihood, into `report` from `row` on."""
    joint, logliks, n_components = tile.joint, tile.logliks, tile.n_components
    for i in range(n_rows):
        t, lane = i // LANES, i % LANES
        for k in range(n_components):
            report[row + i, k] = scalars(joint)[t * n_components + k, lane]
        report[row + i, n_components] = scalars(logliks)[i]
