"""The E pass of every mixture: one sweep over the rows, compiled once, which calls each family a tile at a time.

The parameters are a (terms, components) matrix: each family's rows, and then the membership's.

A pass fills the lanes in one of two ways. ACROSS: each lane has its own parameters and row weights, and all see the
same row. Otherwise one fit at a time is spread over all lanes, each with its own row.

Covariances, which the sweep gathers for a single family only, are stored for pairs of terms at
`Membership.pair_places`: first the pairs of components l < k, then the K variances.
"""

import numpy as np

from fastem.mixture.sweep.interfaces import (
    accumulate_terms,
    add_log_chances,
    add_pairs,
    add_to_table,
    begin,
    begin_terms,
    log_joint,
    pairs_times_term,
    read_pairs,
    read_table,
    read_term_pairs,
    read_terms,
    reserve,
    reserve_terms,
    table_size,
    take_parameters,
)
from fastem.mixture.sweep.posterior import ACROSS, TILE, Span, Tile, posterior, report_rows, rule_out, write_sum
from fastem.simd.addresses import RECORD_SHAPE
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
from fastem.simd.lanes import LANES, lane_numbers, where
from fastem.solver.protocol import COUNTS, COVARIANCES, LOGLIK, SIZE

# A fit on its own costs this much more a row than its share of a block, and this many rows' worth to set up.
_SOLO_ROW, _SOLO_SET_UP = 1.3, 8 * LANES
_VECTORS_PER_RECORD = RECORD_SHAPE[0]


@kernel_with_scratch
def sweep(
    scratch: np.ndarray,
    thetas: np.ndarray,
    statistics: np.ndarray,
    sets: np.ndarray,
    n_fits: int,
    task: int,
    rows: tuple[int, int],
    arrays: tuple,
    report: np.ndarray,
) -> int:
    """One pass over a range of `rows`, or over each fit's own. Fit i has data set sets[i].

    See `Sweep` for the `arrays`. Unless `report` is empty, it gets each row's posterior, in place of the statistics.
    """
    (first, stop), (frequencies, bounds, labels, given_records, first_terms) = rows, arrays
    n_families, width = len(given_records) - 1, thetas.shape[2]
    n_features, n_terms = first_terms[n_families], first_terms[n_families + 1] - first_terms[n_families]
    n_components = thetas.shape[1] // (n_features + n_terms)
    tile, free = _new_tile(arena(scratch, block(thetas, 0)), n_components, task, width)
    n_pairs, stride = tile.n_pairs, tile.n_pairs + n_components
    earlier, free = carve(free, TILE * n_components)
    records, free = carve(free, n_families + 1, _VECTORS_PER_RECORD)
    if len(free) < 0:
        return len(free) * LANES
    for i in range(len(records)):  # each thread keeps its scratch in its own copy
        records[i] = block(given_records, i // _VECTORS_PER_RECORD)[i % _VECTORS_PER_RECORD]
    membership = rows_from(records, n_families)

    are_shared = bounds.size == 0 and report.size == 0
    may_go_across = are_shared and width == LANES and _is_cheaper_across(n_fits, stop - first)
    tables_size = 0
    for f in range(n_families):
        free, may_go_across = reserve(rows_from(records, f), tile, free, may_go_across)
        tables_size += table_size(rows_from(records, f), n_components, may_go_across)
    tables, free = carve(free, tables_size)
    n_crossed = n_terms if n_pairs else 0  # tables for the covariances of the family's features with each term
    crossed, free = carve(free, n_crossed * table_size(records, n_pairs, may_go_across))
    if n_terms:
        free = reserve_terms(membership, tile, free)
    if len(free) < 0:
        return len(free) * LANES

    for slot in range(0, n_fits, width):
        theta, out = lanes_of(thetas, slot // width), lanes_of(statistics, slot // width)
        covariances = rows_from(out, COUNTS + thetas.shape[1])
        for f in range(n_families):
            take_parameters(rows_from(records, f), tile, rows_from(theta, first_terms[f] * n_components))
        if width == LANES:
            clear(wide(out), statistics.shape[1])
        elif task == COVARIANCES:
            clear(out, statistics.shape[1])
        n_lanes = min(width, n_fits - slot)
        across = may_go_across and _is_cheaper_across(n_lanes, stop - first)
        crossed_size = table_size(records, n_pairs, across)
        for visit in range(1 if across else n_lanes):
            lane, rows_per_tile = (ACROSS, TILE) if across else (visit, TILE * LANES)
            if bounds.size:
                first, stop = bounds[sets[slot + lane]], bounds[sets[slot + lane] + 1]
            table = tables
            for f in range(n_families):
                begin(rows_from(records, f), tile, lane)
                length = table_size(rows_from(records, f), n_components, across)
                clear(table, length)
                table = view(table, length)
            if n_terms:
                begin_terms(membership, rows_from(theta, n_features * n_components), lane)
                clear(crossed, n_crossed * crossed_size)

            loglik = size = 0.0
            for row in range(first, stop, rows_per_tile):
                n = _read_weights(tile.weights, frequencies, sets, slot, lane, row, stop)
                span = Span(row, min(row + rows_per_tile, stop), n, lane)
                _log_joint_of_all(records, n_families, tile, span, earlier)
                present = add_log_chances(membership, tile, span) if n_terms else (0, 0)
                if labels.size:
                    rule_out(tile, labels, row, n, lane)
                posterior(tile, n, task, not (frequencies.size or report.size))
                if report.size:
                    report_rows(tile, report, row - rows[0], span.stop - row)
                    continue
                tile_loglik = tile_size = 0.0
                for t in range(n):
                    tile_loglik += tile.weights[t] * tile.logliks[t]
                    tile_size += tile.weights[t]
                loglik += tile_loglik
                size += tile_size
                table = tables
                for f in range(n_families):
                    add_to_table(rows_from(records, f), table, tile.joint, n_components, span)
                    table = view(table, table_size(rows_from(records, f), n_components, across))
                if n_terms:
                    accumulate_terms(membership, tile, n, present)
                if n_pairs:
                    add_pairs(records, tile, span)
                    for term in range(present[0], present[1]):
                        amounts = pairs_times_term(membership, tile, term, n)
                        add_to_table(records, view(crossed, term * crossed_size), amounts, n_pairs, span)

            write_sum(out, LOGLIK, lane, loglik)
            write_sum(out, SIZE, lane, size)
            table = tables
            for f in range(n_families):
                sums = rows_from(out, COUNTS + first_terms[f] * n_components)
                read_table(rows_from(records, f), table, n_components, sums, n_components, lane)
                table = view(table, table_size(rows_from(records, f), n_components, across))
            if n_terms:
                read_terms(membership, tile, rows_from(out, COUNTS + n_features * n_components), lane)
            if n_pairs:
                read_pairs(records, tile, covariances, lane)
            for term in range(n_crossed):
                with_features = read_term_pairs(membership, tile, covariances, n_features, term, lane)
                read_table(records, view(crossed, term * crossed_size), n_pairs, with_features, stride, lane)

        if task == COVARIANCES:
            n_term_pairs = (statistics.shape[1] - COUNTS - thetas.shape[1]) // stride
            if width == LANES:
                _complete_variances(wide(covariances), n_term_pairs, n_components)
            else:
                _complete_variances(covariances, n_term_pairs, n_components)
    return 0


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
def _log_joint_of_all(records: Buffer, n_families: int, tile: Tile, rows: Span, earlier: Buffer) -> None:
    """Families are independent within a component, so their log-densities add up. `earlier` is scratch."""
    log_joint(records, tile, rows)
    for f in range(1, n_families):
        for i in range(rows.n * tile.n_components):
            earlier[i] = tile.joint[i]
        log_joint(rows_from(records, f), tile, rows)
        for i in range(rows.n * tile.n_components):
            tile.joint[i] += earlier[i]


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
def _complete_variances(covariances: Buffer, n_term_pairs: int, n_components: int) -> None:
    """Indicators sum to one, so a variance is minus the sum of its covariances, free of cancellation."""
    n_pairs = triangle(n_components)
    for terms in range(n_term_pairs):
        pairs = view(covariances, terms * (n_pairs + n_components))
        variances = view(pairs, n_pairs)
        for k in range(n_components):
            variances[k] = 0.0
            for other in range(k):
                variances[k] -= pairs[triangle(k) + other]
                variances[other] -= pairs[triangle(k) + other]
