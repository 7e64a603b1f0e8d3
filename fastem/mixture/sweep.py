"""The E pass of every mixture: one sweep over the rows, into which a family puts its densities.

A row has features x, of which x[0] = 1, and theta[a, k] is component k's probability for feature a, so that
theta[0] holds the weights. The joint log-probability of the row and k is sum_a x[a] log theta[a, k].
With groups or covariates, theta[0] is ones, and the rows of `priors` follow the family's as further features.

A pass fills the lanes in one of two ways. ACROSS: each lane has its own parameters and row weights, and all see the
same row. Otherwise one fit at a time is spread over all lanes, each with its own row.

Covariances are stored for pairs of features, at `Membership.pair_places`: first the pairs of components l < k, then
the K variances.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastem.mixture.posterior import ACROSS, TILE, Span, Tile, posterior, report_rows, rule_out, write_sum
from fastem.mixture.priors import (
    Design,
    accumulate_priors,
    add_log_priors,
    begin_priors,
    pairs_of_term,
    pairs_times_term,
    reserve_priors,
)
from fastem.mixture.products import write_sums
from fastem.simd.buffers import (
    NARROW,
    Buffer,
    arena,
    block,
    carve,
    clear,
    gather,
    lanes_of,
    rows_from,
    scalars,
    triangle,
    view,
    wide,
)
from fastem.simd.compiler import helper, inline, kernel_with_scratch
from fastem.simd.lanes import LANES, Vector, lane_numbers, where
from fastem.solver.protocol import COUNTS, COVARIANCES, LOGLIK, SIZE

# A fit on its own costs this much more a row than its share of a block, and this many rows' worth to set up.
_SOLO_ROW, _SOLO_SET_UP = 1.3, 8 * LANES


def mixture_pass(
    values_type: Any,
    *,
    reserve: Callable[..., Any],
    take_logs: Callable[..., None],
    begin: Callable[..., None],
    log_joint: Callable[..., None],
    table_size: Callable[..., int],
    add_to_table: Callable[..., None],
    read_table: Callable[..., None],
    add_pairs: Callable[..., None],
    read_pairs: Callable[..., None],
) -> Callable[..., int]:
    """A family's E pass, from its compiled helpers. Each first takes `values`, its named tuple with `n_features`.

    reserve(tile, free, may_go_across) carves its scratch, `work`. It returns that, what is left of `free`, and whether
        it can go across.
    take_logs(work, tile, theta) prepares a block of fits, and begin(work, tile, lane) one sweep.
    log_joint(work, tile, row, n, lane) fills `tile.joint` for the n vectors of rows from `row` on.
    A table of table_size(n_columns, across) vectors sums each feature times some amounts, such as responsibilities:
        add_to_table(work, table, amounts, n_columns, span), then read_table(work, table, n_columns, out, stride, lane).
    add_pairs(work, tile, span) and read_pairs(work, tile, out, lane) do so for each two features and `tile.pairs`.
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
        design: Design | None,
    ) -> int:
        """One pass over a range of `rows`, or over each fit's own. Fit i has data set sets[i].

        `annotations` has the frequencies and bounds of `Rows`, the bytes of each row's label + 1, and where to report
        each row's posterior in place of the statistics. What is absent is empty. `fields` is a `values_type` as a plain
        tuple, whose type Numba tells faster. Without a `design`, none of the code for one is compiled.
        """
        values = values_type(*fields)
        (first, stop), (frequencies, bounds, labels, report) = rows, annotations
        n_own, n_terms, width = values.n_features, 0 if design is None else design.n_terms, thetas.shape[2]
        n_components = thetas.shape[1] // (n_own + n_terms)
        tile, free = _new_tile(arena(scratch, block(thetas, 0)), n_components, task, width)
        n_pairs, stride = tile.n_pairs, tile.n_pairs + n_components
        are_shared = bounds.size == 0 and report.size == 0
        may_go_across = are_shared and width == LANES and _is_cheaper_across(n_fits, stop - first)
        work, free, may_go_across = reserve(values, tile, free, may_go_across)
        counts, free = carve(free, table_size(values, n_components, may_go_across))
        if design is not None:
            priors, free = reserve_priors(design, tile, free)
            crossed, free = carve(free, n_terms if n_pairs else 0, table_size(values, n_pairs, may_go_across))
        if len(free) < 0:
            return len(free) * LANES

        for slot in range(0, n_fits, width):
            theta, out = lanes_of(thetas, slot // width), lanes_of(statistics, slot // width)
            covariances = rows_from(out, COUNTS + thetas.shape[1])
            take_logs(values, work, tile, theta)
            if width == LANES:
                clear(wide(out), statistics.shape[1])
            elif task == COVARIANCES:
                clear(out, statistics.shape[1])
            n_lanes = min(width, n_fits - slot)
            across = may_go_across and _is_cheaper_across(n_lanes, stop - first)
            for visit in range(1 if across else n_lanes):
                lane, rows_per_tile = (ACROSS, TILE) if across else (visit, TILE * LANES)
                if bounds.size:
                    first, stop = bounds[sets[slot + lane]], bounds[sets[slot + lane] + 1]
                begin(values, work, tile, lane)
                clear(counts, table_size(values, n_components, across))
                if design is not None:
                    begin_priors(design, priors, rows_from(theta, n_own * n_components), lane)
                    crossed_size = table_size(values, n_pairs, across) if n_pairs else 0
                    clear(crossed, n_terms * crossed_size)

                loglik = size = 0.0
                for row in range(first, stop, rows_per_tile):
                    n = _read_weights(tile.weights, frequencies, sets, slot, lane, row, stop)
                    span = Span(row, min(row + rows_per_tile, stop), n, lane)
                    log_joint(values, work, tile, row, n, lane)
                    if design is not None:
                        present = add_log_priors(design, priors, tile, span)
                    if labels.size:
                        rule_out(tile, labels, row, n, lane)
                    posterior(tile, n, task, not (frequencies.size or report.size))
                    if report.size:
                        report_rows(tile, report[: stop - rows[0]], row - rows[0])
                        continue
                    tile_loglik, tile_size = _totals(tile, n)
                    loglik += tile_loglik
                    size += tile_size
                    add_to_table(values, work, counts, tile.joint, n_components, span)
                    if n_pairs:
                        add_pairs(values, work, tile, span)
                    if design is not None:
                        accumulate_priors(design, priors, tile, n, present)
                        if n_pairs:
                            for term in range(*present):
                                amounts = pairs_times_term(priors, tile, term, n)
                                add_to_table(values, work, view(crossed, term * crossed_size), amounts, n_pairs, span)

                write_sum(out, LOGLIK, lane, loglik)
                write_sum(out, SIZE, lane, size)
                read_table(values, work, counts, n_components, rows_from(out, COUNTS), n_components, lane)
                if n_pairs:
                    read_pairs(values, work, tile, covariances, lane)
                if design is not None:
                    own = rows_from(out, COUNTS + n_own * n_components)
                    write_sums(own, n_components, lane, priors.sums, n_terms, n_components)
                    for term in range(n_terms if n_pairs else 0):
                        before, sums, n_sums = pairs_of_term(design, priors, n_own, term, n_pairs)
                        own = rows_from(covariances, before * stride)
                        read_table(values, work, view(crossed, term * crossed_size), n_pairs, own, stride, lane)
                        write_sums(rows_from(own, n_own * stride), stride, lane, sums, n_sums, n_pairs)
            if task == COVARIANCES:
                n_feature_pairs = (statistics.shape[1] - COUNTS - thetas.shape[1]) // stride
                if width == LANES:
                    _complete_variances(wide(covariances), n_feature_pairs, n_components)
                else:
                    _complete_variances(covariances, n_feature_pairs, n_components)
        return 0

    return sweep


@inline
def _new_tile(free: Buffer, n_components: int, task: int, width: int) -> tuple[Tile, Buffer]:
    n_pairs = triangle(n_components) if task == COVARIANCES else 0
    joint, free = carve(free, TILE + NARROW, n_components)  # helpers that take several rows at once run over
    pairs, free = carve(free, TILE + NARROW, n_pairs)
    weights, free = carve(free, TILE)
    logliks, free = carve(free, TILE)
    return Tile(joint, pairs, weights, logliks, n_components, n_pairs, width), free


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
def _complete_variances(covariances: Buffer, n_feature_pairs: int, n_components: int) -> None:
    """Indicators sum to one, so a variance is minus the sum of its covariances, free of cancellation."""
    n_pairs = triangle(n_components)
    for features in range(n_feature_pairs):
        pairs = view(covariances, features * (n_pairs + n_components))
        variances = view(pairs, n_pairs)
        for k in range(n_components):
            variances[k] = 0.0
            for other in range(k):
                variances[k] -= pairs[triangle(k) + other]
                variances[other] -= pairs[triangle(k) + other]
