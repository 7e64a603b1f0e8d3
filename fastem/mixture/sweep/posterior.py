"""Bayes' rule on a tile of rows: the part of the E step that no family changes."""

from typing import NamedTuple

import numpy as np

from fastem.simd.buffers import NARROW, Buffer, carve, load_counts, scalars, triangle, view, wide
from fastem.simd.compiler import helper, inline
from fastem.simd.elementary import LOG_ZERO, exp_each, log
from fastem.simd.lanes import LANES, Vector, any_lane, lane_sum, maximum, minimum, where
from fastem.solver.protocol import ASSIGNED, COVARIANCES

ACROSS = -1  # in place of a lane: every lane holds a fit of its own

TILE = 16  # vectors of rows handled at once: they stay in the first-level cache

# A row that is less likely goes through logarithms. Products of likelier ones lose no responsibility that `exp` keeps.
_LEAST_PRODUCT = 1e-150


class Tile(NamedTuple):
    """A few vectors of rows, on their way through the E step."""

    joint: Buffer  # (rows, components): p(row, component) or its logarithm, and then weight × responsibility
    pairs: Buffer  # (rows, pairs of components): the weighted covariance of their indicators
    weights: Buffer
    logliks: Buffer
    totals: Buffer  # each row's sum over `joint`
    n_components: int
    n_pairs: int  # 0 unless the pass gathers covariances
    width: int  # of the blocks of parameters and statistics
    in_logs: bool


class Span(NamedTuple):
    """The rows in a tile."""

    first: int
    stop: int
    n: int  # vectors
    lane: int  # of the one fit that they are for, or ACROSS


@inline
def new_tile(free: Buffer, n_components: int, task: int, width: int) -> tuple[Tile, Buffer]:
    n_pairs = triangle(n_components) if task == COVARIANCES else 0
    joint, free = carve(free, TILE + NARROW, n_components)  # helpers that take several rows at once run over
    pairs, free = carve(free, TILE + NARROW, n_pairs)
    weights, free = carve(free, TILE)
    logliks, free = carve(free, TILE)
    totals, free = carve(free, TILE)
    return Tile(joint, pairs, weights, logliks, totals, n_components, n_pairs, width, True), free


@inline
def from_row(tile: Tile, t: int) -> Tile:
    """For the rows from t on, without their `pairs` or `logliks`."""
    joint, pairs, weights, logliks, totals, n_components, n_pairs, width, in_logs = tile
    return Tile(joint, pairs, view(weights, t), logliks, view(totals, t), n_components, n_pairs, width, in_logs)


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
    joint, n_components, impossible = tile.joint, tile.n_components, LOG_ZERO if tile.in_logs else 0.0
    for t in range(n):
        label = read_column(labels, 2, 0, row, t, lane)
        for k in range(n_components):
            joint[t, k] = where((label == 0) | (label == k + 1), joint[t, k], impossible)


@helper
def exponentiate(tile: Tile, n: int) -> None:
    """From logarithms in `joint` to numbers in proportion. `logliks` gets the logarithm that each row is scaled by."""
    joint, n_components = tile.joint, tile.n_components
    for t in range(n):
        top = joint[t, 0]
        for k in range(1, n_components):
            top = maximum(joint[t, k], top)
        tile.logliks[t] = top
        for k in range(n_components):
            joint[t, k] -= top
    exp_each(joint, n * n_components)


@helper
def add_up(tile: Tile, n: int) -> None:
    """Put each row's sum over `joint` in `totals`."""
    for t in range(n):
        total = tile.joint[t, 0]
        for k in range(1, tile.n_components):
            total += tile.joint[t, k]
        tile.totals[t] = total


@helper
def add_log_totals(tile: Tile, n: int, in_sum: bool) -> None:
    """Complete `logliks` from the `totals`. With `in_sum`, weights are 1 and then 0, and only their sum is right."""
    product = 1.0
    for t in range(n):
        total = where(tile.weights[t] > 0.0, tile.totals[t], 1.0)
        if not tile.in_logs:
            tile.logliks[t] = 0.0
        if not in_sum:
            tile.logliks[t] += log(total)
            continue
        product *= total  # one logarithm serves as many rows as leave room for another
        if t == n - 1 or (not tile.in_logs and any_lane(product < _LEAST_PRODUCT)):
            tile.logliks[0] += log(product)
            product = 1.0


@helper
def is_too_unlikely(tile: Tile, n: int) -> bool:
    """Whether a row with weight has too small a total for it to be made of products."""
    least = 1.0
    for t in range(n):
        least = minimum(where(tile.weights[t] > 0.0, tile.totals[t], 1.0), least)
    return any_lane(least < _LEAST_PRODUCT)


@inline
def over_totals(weight: Vector, other_weight: Vector, total: Vector, other_total: Vector) -> tuple[Vector, Vector]:
    """Two rows' weights over their totals, by one division."""
    total, other_total = maximum(total, _LEAST_PRODUCT), maximum(other_total, _LEAST_PRODUCT)
    inverse = 1.0 / (total * other_total)
    return weight * (other_total * inverse), other_weight * (total * inverse)


@helper
def share_out_in_pairs(tile: Tile, n: int) -> None:
    """`share_out` for plain sums, where the last bit of a responsibility does not matter."""
    for t in range(0, n, 2):
        other = min(t + 1, n - 1)
        scale, other_scale = over_totals(tile.weights[t], tile.weights[other], tile.totals[t], tile.totals[other])
        for k in range(tile.n_components):
            tile.joint[t, k], tile.joint[other, k] = tile.joint[t, k] * scale, tile.joint[other, k] * other_scale


@helper
def share_out(tile: Tile, n: int, task: int) -> None:
    """Turn `joint` into weight × responsibility and, if COVARIANCES, fill `pairs`."""
    joint, weights, n_components = tile.joint, tile.weights, tile.n_components
    for t in range(n):
        scale = 1.0 / maximum(tile.totals[t], _LEAST_PRODUCT)
        if task == COVARIANCES:
            for k in range(1, n_components):
                weighted = -weights[t] * (scale * joint[t, k]) * scale
                for other in range(k):
                    tile.pairs[t, triangle(k) + other] = weighted * joint[t, other]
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
def report_rows(tile: Tile, report: np.ndarray, row: int, n_rows: int) -> None:
    """Copy each row's responsibilities, and last its log-likelihood, into `report` from `row` on."""
    joint, logliks, n_components = tile.joint, tile.logliks, tile.n_components
    for i in range(n_rows):
        t, lane = i // LANES, i % LANES
        for k in range(n_components):
            report[row + i, k] = scalars(joint)[t * n_components + k, lane]
        report[row + i, n_components] = scalars(logliks)[i]
