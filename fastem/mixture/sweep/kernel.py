"""The E pass of every mixture: one sweep over the rows, compiled once, which calls each family a tile at a time.

The parameters are a (terms, components) matrix: each family's rows, and then the membership's.

A pass fills the lanes in one of two ways. ACROSS: each lane has its own parameters and row weights, and all see the
same row. Otherwise one fit at a time is spread over all lanes, each with its own row. If most of a block's fits have
the same rows they go across, and the others then overwrite their own lanes.

Where a family can give densities themselves, a pass multiplies them and needs no exponential. If that leaves some row
too unlikely, it begins again with logarithms.

Covariances, which the sweep gathers for a single family only, are stored for pairs of terms at
`Membership.pair_places`: first the pairs of components l < k, then the K variances. A family with `n_scores` has its
own before those of the membership's terms: see `scores`.
"""

from typing import NamedTuple

import numpy as np

from fastem.mixture.sweep.interfaces import (
    accumulate_terms,
    add_crossed,
    add_pairs,
    add_to_table,
    apply_chances,
    begin,
    begin_terms,
    expect,
    fill_joint,
    pairs_times_term,
    read_pairs,
    read_table,
    read_term_pairs,
    read_terms,
    reserve,
    reserve_terms,
    table_size,
)
from fastem.mixture.sweep.posterior import (
    ACROSS,
    TILE,
    Span,
    Tile,
    add_log_totals,
    add_up,
    exponentiate,
    is_too_unlikely,
    new_tile,
    report_rows,
    rule_out,
    share_out,
    share_out_in_pairs,
    write_sum,
)
from fastem.mixture.sweep.products import write_sums
from fastem.mixture.sweep.scores import n_score_covariances
from fastem.simd.addresses import RECORD_SHAPE
from fastem.simd.buffers import (
    NARROW,
    ONE,
    THREE,
    TWO,
    Buffer,
    block,
    carve,
    clear,
    dot,
    lanes_of,
    narrow,
    rows_from,
    scalars,
    transposed,
    triangle,
    view,
    wide,
)
from fastem.simd.compiler import helper, inline
from fastem.simd.lanes import LANES, Vector, lane_numbers, where
from fastem.simd.subnormals import flush_to_zero
from fastem.solver.compiled_pass import PASS
from fastem.solver.protocol import ASSIGNED, COUNTS, COVARIANCES, EXPECTED, LOGLIK, SIZE

# A fit on its own costs this much more a row than its share of a block, and this many rows' worth to set up.
_SOLO_ROW, _SOLO_SET_UP = 1.3, 8 * LANES
_VECTORS_PER_RECORD = RECORD_SHAPE[0]


class Job(NamedTuple):
    """A pass over a range of `rows`, or over each fit's own. Fit i has data set sets[i]."""

    thetas: np.ndarray
    statistics: np.ndarray
    sets: np.ndarray
    task: int
    rows: tuple[int, int]
    report: np.ndarray  # unless empty, it gets each row's posterior, in place of the statistics
    frequencies: np.ndarray  # see `Rows` for these two
    bounds: np.ndarray
    labels: np.ndarray
    records: np.ndarray  # each family's, and the membership's
    first_terms: np.ndarray  # their first rows of parameters, and the number of all
    has_products: bool
    n_scores: int


class _Scratch(NamedTuple):
    records: Buffer  # this thread's own copy, as they point to scratch
    tables: Buffer  # each family's
    crossed: Buffer  # tables for the covariances of the family's features with each term
    further: Buffer  # like a tile's `joint`


@helper
def _sweep(job: Job, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    n_families, width = len(job.records) - 1, job.thetas.shape[2]
    n_terms = job.first_terms[n_families + 1] - job.first_terms[n_families]
    n_components = job.thetas.shape[1] // job.first_terms[n_families + 1]
    tile, free = new_tile(free, n_components, job.task, width)
    further, free = carve(free, TILE + NARROW, n_components)
    records, free = carve(free, n_families + 1, _VECTORS_PER_RECORD)
    if len(free) < 0:
        return (), len(free) * LANES
    for i in range(len(records)):
        records[i] = block(job.records, i // _VECTORS_PER_RECORD)[i % _VECTORS_PER_RECORD]

    may_go_across = False
    for slot in range(0, n_fits if width == LANES and job.report.size == 0 else 0, LANES):
        may_go_across |= _is_cheaper_across(job, slot, min(LANES, n_fits - slot))
    tables_size = 0
    for f in range(n_families):
        free, may_go_across = reserve(rows_from(records, f), tile, free, may_go_across)
        tables_size += table_size(rows_from(records, f), n_components, may_go_across)
    tables, free = carve(free, tables_size)
    crossed, free = carve(free, (n_terms if tile.n_pairs else 0) * _crossed_size(job, records, tile, may_go_across))
    if n_terms:
        free = reserve_terms(rows_from(records, n_families), tile, free)
    if len(free) < 0:
        return (), len(free) * LANES

    scratch, was_flushing = _Scratch(records, tables, crossed, further), flush_to_zero(True)
    for slot in range(0, n_fits, width):
        out = lanes_of(job.statistics, slot // width)
        if width == LANES:
            clear(wide(out), job.statistics.shape[1])
        elif job.task == COVARIANCES:
            clear(out, job.statistics.shape[1])
        n_lanes = min(width, n_fits - slot)
        across = may_go_across and _is_cheaper_across(job, slot, n_lanes)
        common = _rows_of(job, slot + n_lanes // 2)
        for lane in range(ACROSS if across else 0, n_lanes):
            rows = common if lane == ACROSS else _rows_of(job, slot + lane)
            if across and lane != ACROSS and rows == common:
                continue
            in_logs = job.task == ASSIGNED or not job.has_products
            while not _visit_rows(job, scratch, _in_form(tile, tile.joint, in_logs), slot, lane, rows, needs_loglik):
                in_logs = True
            _write_statistics(job, scratch, tile, out, lane)
        if job.task == COVARIANCES:
            first = COUNTS + job.thetas.shape[1] + n_score_covariances(job.n_scores, n_components, n_terms)
            covariances = rows_from(out, first)
            n_term_pairs = (job.statistics.shape[1] - first) // triangle(n_components + 1)
            if width == LANES:
                _complete_variances(wide(covariances), n_term_pairs, n_components)
            else:
                _complete_variances(covariances, n_term_pairs, n_components)
    flush_to_zero(was_flushing)
    return (), 0


sweep = PASS.implement(Job, run=_sweep)


@inline
def _visit_rows(
    job: Job, scratch: _Scratch, tile: Tile, slot: int, lane: int, rows: tuple[int, int], needs_loglik: bool
) -> bool:
    """Fill the tables of one lane of the block at `slot`, or of all. Returns False if products would not do."""
    records, n_families, across = scratch.records, len(job.records) - 1, lane == ACROSS
    n_components, n_pairs, membership = tile.n_components, tile.n_pairs, rows_from(records, n_families)
    has_terms = job.first_terms[n_families + 1] > job.first_terms[n_families]
    theta, (first, stop) = lanes_of(job.thetas, slot // tile.width), rows
    tables_size = 0
    for f in range(n_families):
        begin(rows_from(records, f), tile, rows_from(theta, job.first_terms[f] * n_components), lane)
        tables_size += table_size(rows_from(records, f), n_components, across)
    clear(scratch.tables, tables_size)
    crossed_size = _crossed_size(job, records, tile, across)
    if has_terms:
        begin_terms(membership, tile, rows_from(theta, job.first_terms[n_families] * n_components), lane)
        clear(scratch.crossed, len(scratch.crossed))

    takes_short_cut = not (tile.in_logs or has_terms or n_pairs or job.labels.size)
    loglik = size = 0.0
    rows_per_tile = TILE if across else TILE * LANES
    for row in range(first, stop, rows_per_tile):
        n = _read_weights(tile.weights, job.frequencies, job.sets, slot, lane, row, stop)
        span = Span(row, min(row + rows_per_tile, stop), n, lane)
        present = 0, 0
        if takes_short_cut:
            expect(records, scratch.tables, tile, span)
        else:
            _fill_joint_of_all(records, n_families, tile, span, scratch.further)
            if has_terms:
                present = apply_chances(membership, tile, span)
            if job.labels.size:
                rule_out(tile, job.labels, row, n, lane)
            if tile.in_logs:
                exponentiate(tile, n)
            add_up(tile, n)
        if not tile.in_logs and is_too_unlikely(tile, n):
            return False
        if needs_loglik:
            add_log_totals(tile, n, not (job.frequencies.size or job.report.size))
            loglik += dot(tile.weights, tile.logliks, n)
        size += _sum(tile.weights, n)
        if takes_short_cut:
            continue
        if job.task == EXPECTED and not job.report.size:
            share_out_in_pairs(tile, n)
        else:
            share_out(tile, n, job.task)
        if job.report.size:
            report_rows(tile, job.report, row - job.rows[0], span.stop - row)
            continue
        table = scratch.tables
        for f in range(n_families):
            add_to_table(rows_from(records, f), table, tile.joint, n_components, span)
            table = view(table, table_size(rows_from(records, f), n_components, across))
        if has_terms:
            accumulate_terms(membership, tile, n, present)
        if _has_covariances(job, tile):
            add_pairs(records, tile, span)
        for term in range(present[0], present[1] if n_pairs else 0):
            crossed, amounts = view(scratch.crossed, term * crossed_size), pairs_times_term(membership, tile, term, n)
            if job.n_scores:
                add_crossed(records, crossed, amounts, span)
            else:
                add_to_table(records, crossed, amounts, n_pairs, span)
    out = lanes_of(job.statistics, slot // tile.width)
    write_sum(out, LOGLIK, lane, loglik)
    write_sum(out, SIZE, lane, size)
    return True


@inline
def _has_covariances(job: Job, tile: Tile) -> bool:
    """One component has none, but a family with scores has their second derivatives."""
    return job.task == COVARIANCES and tile.n_pairs + job.n_scores > 0


@inline
def _crossed_size(job: Job, records: Buffer, tile: Tile, across: bool) -> int:
    return (
        job.n_scores * tile.n_components * tile.n_components
        if job.n_scores
        else table_size(records, tile.n_pairs, across)
    )


@inline
def _sum(weights: Buffer, n: int) -> Vector:
    total = 0.0
    for t in range(n):
        total += weights[t]
    return total


@inline
def _write_statistics(job: Job, scratch: _Scratch, tile: Tile, out: Buffer, lane: int) -> None:
    records, table, n_families, across = scratch.records, scratch.tables, len(job.records) - 1, lane == ACROSS
    n_components, n_pairs, membership = tile.n_components, tile.n_pairs, rows_from(records, n_families)
    n_features = job.first_terms[n_families]
    n_terms = job.first_terms[n_families + 1] - n_features
    for f in range(n_families):
        sums = rows_from(out, COUNTS + job.first_terms[f] * n_components)
        read_table(rows_from(records, f), table, n_components, sums, n_components, lane)
        table = view(table, table_size(rows_from(records, f), n_components, across))
    if n_terms:
        read_terms(membership, tile, rows_from(out, COUNTS + n_features * n_components), lane)
    covariances, crossed_size = rows_from(out, COUNTS + job.thetas.shape[1]), _crossed_size(job, records, tile, across)
    if _has_covariances(job, tile):
        read_pairs(records, tile, covariances, lane)
    of_terms = rows_from(covariances, n_score_covariances(job.n_scores, n_components, n_terms))
    for term in range(n_terms if n_pairs else 0):
        with_features = read_term_pairs(membership, tile, of_terms, 0 if job.n_scores else n_features, term, lane)
        crossed = view(scratch.crossed, term * crossed_size)
        if job.n_scores:
            with_scores = rows_from(covariances, n_score_covariances(job.n_scores, n_components, term))
            write_sums(with_scores, 0, lane, crossed, 1, crossed_size)
        else:
            read_table(records, crossed, n_pairs, with_features, n_pairs + n_components, lane)


@inline
def _in_form(tile: Tile, joint: Buffer, in_logs: bool) -> Tile:
    _, pairs, weights, logliks, totals, n_components, n_pairs, width, _ = tile
    return Tile(joint, pairs, weights, logliks, totals, n_components, n_pairs, width, in_logs)


@inline
def _rows_of(job: Job, fit: int) -> tuple[int, int]:
    return (job.bounds[job.sets[fit]], job.bounds[job.sets[fit] + 1]) if job.bounds.size else job.rows


@inline
def _is_cheaper_across(job: Job, slot: int, n_lanes: int) -> bool:
    """Whether one sweep beats a sweep for each of a block's fits that have the rows of its middle one."""
    rows, n_fits = _rows_of(job, slot + n_lanes // 2), 0
    for lane in range(n_lanes):
        n_fits += _rows_of(job, slot + lane) == rows
    n_rows = rows[1] - rows[0]
    return n_fits * (_SOLO_ROW * n_rows + _SOLO_SET_UP) > n_rows * LANES


@inline
def _fill_joint_of_all(records: Buffer, n_families: int, tile: Tile, rows: Span, further: Buffer) -> None:
    """Families are independent within a component, so their log-densities add up. `further` is scratch."""
    fill_joint(records, tile, rows)
    for f in range(1, n_families):
        fill_joint(rows_from(records, f), _in_form(tile, further, True), rows)
        for i in range(rows.n * tile.n_components):
            tile.joint[i] += further[i]


@helper
def _read_weights(
    weights: Buffer, frequencies: np.ndarray, sets: np.ndarray, slot: int, lane: int, row: int, stop: int
) -> int:
    """Load the weights of the tile that starts at `row`, zero past `stop`. Returns its number of vectors."""
    if lane == ACROSS:
        n = min(TILE, stop - row)
        if len(frequencies) > 1:
            _gather_weights(weights, frequencies, sets, slot, row, n)
            return n
        for t in range(n):
            weights[t] = frequencies[0, row + t] if frequencies.size else 1.0
        return n
    n_rows = min(TILE * LANES, stop - row)
    n = (n_rows + LANES - 1) // LANES
    own = sets[slot + lane] if len(frequencies) > 1 else 0
    for t in range(n):
        weights[t] = where(lane_numbers(weights[t]) < n_rows - t * LANES, 1.0, 0.0)
    if frequencies.size:
        given = view(block(frequencies, own), row)
        for t in range(n_rows // LANES):
            weights[t] = wide(given)[t]
        for i in range(n_rows - n_rows % LANES, n_rows):
            scalars(weights)[i] = given[i]
    return n


@inline
def _gather_weights(weights: Buffer, frequencies: np.ndarray, sets: np.ndarray, slot: int, row: int, n: int) -> None:
    """Each lane's own of n rows, four lanes and four rows at a time."""
    for lane in range(0, LANES, NARROW):
        own = np.uint64(slot + lane)
        first, second = _row_on(frequencies, sets[own], row), _row_on(frequencies, sets[own + ONE], row)
        third, fourth = _row_on(frequencies, sets[own + TWO], row), _row_on(frequencies, sets[own + THREE], row)
        for i in range(n // NARROW):
            out = view(narrow(weights), i * LANES + lane // NARROW, LANES // NARROW)
            out[0, 0], out[1, 0], out[2, 0], out[3, 0] = transposed(first[i], second[i], third[i], fourth[i])
    for t in range(n - n % NARROW, n):
        for lane in range(LANES):
            scalars(weights)[t, lane] = frequencies[sets[slot + lane], row + t]


@inline
def _row_on(frequencies: np.ndarray, own: int, row: int) -> Buffer:
    return narrow(view(block(frequencies, own), row))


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
