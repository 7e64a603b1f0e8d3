"""The E pass of every mixture: one sweep over the rows, into which a family puts its densities.

A row has features x, of which x[0] = 1, and theta[a, k] is component k's probability for feature a, so that
theta[0] holds the weights. The joint log-probability of the row and k is sum_a x[a] log theta[a, k].

A pass fills the lanes in one of two ways. ACROSS: each lane has its own parameters and row weights, and all see the
same row. Otherwise one fit at a time is spread over all lanes, each with its own row.

Covariances are stored for each pair of features b <= a: first the pairs of components l < k, then the K variances.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastem.models.mixture.posterior import ACROSS, TILE, Tile, posterior, report_rows, rule_out
from fastem.simd.buffers import NARROW, Buffer, arena, block, carve, gather, scalars, triangle, view
from fastem.simd.compiler import helper, inline, kernel_with_scratch
from fastem.simd.lanes import LANES, Vector, lane_numbers, lane_sum, where
from fastem.solver.protocol import COUNTS, COVARIANCES, LOGLIK, SIZE

# A fit on its own costs this much more a row than its share of a block, and this many rows' worth to set up.
_SOLO_ROW, _SOLO_SET_UP = 1.3, 8 * LANES


class Annotations(NamedTuple):
    """What the rows of any family have beside their values. A kernel has no None, so what is absent is empty."""

    frequencies: np.ndarray  # (sets, rows), or (1, rows) if the data sets have rows of their own
    bounds: np.ndarray  # if they do, set s has rows bounds[s]..bounds[s + 1]
    labels: np.ndarray  # the bytes of each row's label + 1
    report: np.ndarray  # where to write each row's posterior, in place of the statistics


def mixture_pass(
    values_type: Any,
    *,
    reserve: Callable[..., Any],
    take_logs: Callable[..., None],
    begin: Callable[..., None],
    log_joint: Callable[..., None],
    accumulate: Callable[..., None],
    collect: Callable[..., None],
) -> Callable[..., int]:
    """A family's E pass, from its compiled helpers. `values` is its named tuple of arrays, with `n_features`.

    reserve(values, tile, free, may_go_across) carves its scratch, `work`. It returns that, what is left of `free`,
        and whether it can go across.
    take_logs(values, work, theta) prepares a block of fits, and begin(values, work, tile, lane) one sweep.
    log_joint(values, work, tile, row, n, lane) fills `tile.joint` for the n vectors of rows from `row` on.
    accumulate(values, work, tile, rows, n, lane) adds up their expected counts, and `tile.pairs`. `rows` is a range.
    collect(values, work, tile, statistics, lane) writes the sums out, after the last row.
    """

    @kernel_with_scratch
    def sweep(
        scratch: np.ndarray,
        thetas: np.ndarray,
        statistics: np.ndarray,
        sets: np.ndarray,
        n_fits: int,
        task: int,
        rows: tuple[int, int],
        annotations: tuple,
        fields: tuple,
    ) -> int:
        """One pass over a range of `rows`, or over each fit's own. Fit i has data set sets[i].

        The last two are `Annotations` and `values_type` as plain tuples, whose types Numba tells faster.
        """
        values = values_type(*fields)
        (first, stop), (frequencies, bounds, labels, report) = rows, annotations
        tile, free = _new_tile(arena(scratch, block(thetas, 0)), thetas.shape[1] // values.n_features, task)
        may_go_across = bounds.size == 0 and report.size == 0 and _is_cheaper_across(n_fits, stop - first)
        work, free, may_go_across = reserve(values, tile, free, may_go_across)
        if len(free) < 0:
            return len(free) * LANES

        for slot in range(0, n_fits, LANES):
            theta, out = block(thetas, slot // LANES), block(statistics, slot // LANES)
            take_logs(values, work, theta)
            for i in range(len(out)):
                out[i] = 0.0
            n_lanes = min(LANES, n_fits - slot)
            across = may_go_across and _is_cheaper_across(n_lanes, stop - first)
            for visit in range(1 if across else n_lanes):
                lane, rows_per_tile = (ACROSS, TILE) if across else (visit, TILE * LANES)
                if bounds.size:
                    first, stop = bounds[sets[slot + lane]], bounds[sets[slot + lane] + 1]
                begin(values, work, tile, lane)
                loglik = size = 0.0
                for row in range(first, stop, rows_per_tile):
                    n = _read_weights(tile.weights, frequencies, sets, slot, lane, row, stop)
                    log_joint(values, work, tile, row, n, lane)
                    if labels.size:
                        rule_out(tile, labels, row, n, lane)
                    posterior(tile, n, task)
                    if report.size:
                        report_rows(tile, report, row - first)
                    else:
                        accumulate(values, work, tile, (row, min(row + rows_per_tile, stop)), n, lane)
                        tile_loglik, tile_size = _totals(tile, n)
                        loglik += tile_loglik
                        size += tile_size
                collect(values, work, tile, out, lane)
                if across:
                    out[LOGLIK], out[SIZE] = loglik, size
                else:
                    scalars(out)[LOGLIK, lane], scalars(out)[SIZE, lane] = lane_sum(loglik), lane_sum(size)
            if task == COVARIANCES:
                _complete_variances(view(out, COUNTS + len(theta)), values.n_features, tile.n_components)
        return 0

    return sweep


@inline
def _new_tile(free: Buffer, n_components: int, task: int) -> tuple[Tile, Buffer]:
    n_pairs = triangle(n_components) if task == COVARIANCES else 0
    joint, free = carve(free, TILE + NARROW, n_components)  # helpers that take several rows at once run over
    pairs, free = carve(free, TILE + NARROW, n_pairs)
    weights, free = carve(free, TILE)
    logliks, free = carve(free, TILE)
    return Tile(joint, pairs, weights, logliks, n_components, n_pairs), free


@inline
def _is_cheaper_across(n_fits: int, n_rows: int) -> bool:
    """Whether one sweep for a whole block of fits beats a sweep for each."""
    return n_fits * (_SOLO_ROW * n_rows + _SOLO_SET_UP) > n_rows * LANES


@inline
def _totals(tile: Tile, n: int) -> tuple[Vector, Vector]:
    loglik = size = 0.0
    for t in range(n):
        loglik += tile.weights[t] * tile.logliks[t]
        size += tile.weights[t]
    return loglik, size


@helper
def _read_weights(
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
def _complete_variances(covariances: Buffer, n_features: int, n_components: int) -> None:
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
