"""`dense_kernel` for counts that are nearly all zeros. One fit at a time, with narrow vectors across its components."""

from typing import NamedTuple

import numpy as np
from numba.core.dispatcher import Dispatcher

from fastem.mixture.sweep.interfaces import FAMILY
from fastem.mixture.sweep.narrow import (
    copy_from_lane,
    copy_into_lane,
    narrow_size,
    narrow_width,
    reserve_by_row,
    reserve_logs,
    transpose,
)
from fastem.mixture.sweep.posterior import Span, Tile
from fastem.simd.addresses import Implementation
from fastem.simd.buffers import NARROW, Buffer, carve, clear, narrow, paired, rows_from, triangle, view
from fastem.simd.compiler import helper, inline
from fastem.simd.lanes import LANES


class Entries(NamedTuple):
    """Row i has the counts from starts[numbers[i]] to the next start, of rising features. The first is the constant."""

    numbers: np.ndarray
    starts: np.ndarray
    features: np.ndarray
    counts: np.ndarray
    n_features: int


class SparseWork(NamedTuple):
    natural: Buffer  # η of a block of fits, as floats
    logs: Buffer  # that of one fit, a narrow row for each feature
    pair_sums: Buffer  # a narrow row for each pair of features
    by_row: Buffer


@inline
def _table_size(entries: Entries, work: SparseWork, n_columns: int, across: bool) -> int:
    return narrow_size(entries.n_features, n_columns)


@inline
def _reserve(entries: Entries, tile: Tile, free: Buffer, may_go_across: bool) -> tuple[SparseWork, tuple[Buffer, bool]]:
    natural, free = reserve_logs(free, tile, entries.n_features)
    logs, free = carve(free, narrow_size(entries.n_features, tile.n_components))
    pair_sums, free = carve(free, narrow_size(triangle(entries.n_features + 1), tile.n_pairs))
    by_row, free = reserve_by_row(free, tile)
    return SparseWork(natural, logs, pair_sums, by_row), (free, False)


@inline
def _stored(entries: Entries, row: int) -> tuple[np.ndarray, np.ndarray]:
    """A row's features and counts."""
    first, stop = entries.starts[entries.numbers[row]], entries.starts[entries.numbers[row] + 1]
    return entries.features[first:stop], entries.counts[first:stop]


@inline
def _log_joint(entries: Entries, work: SparseWork, tile: Tile, rows: Span) -> None:
    row, n = rows.first, rows.n
    if tile.n_components <= NARROW:
        _look_up(narrow(work.by_row), narrow(work.logs), entries, row, n * LANES, 1)
    else:
        _look_up(paired(work.by_row), paired(work.logs), entries, row, n * LANES, narrow_width(tile.n_components) // 2)
    transpose(work.by_row, tile.joint, n, tile.n_components, True)


@inline
def _add_to_table(
    entries: Entries, work: SparseWork, table: Buffer, amounts: Buffer, n_columns: int, rows: Span
) -> None:
    transpose(work.by_row, amounts, rows.n, n_columns, False)
    if n_columns <= NARROW:
        _gather(narrow(table), narrow(work.by_row), entries, rows, 1)
    else:
        _gather(paired(table), paired(work.by_row), entries, rows, narrow_width(n_columns) // 2)


@helper
def _look_up(joint: Buffer, logs: Buffer, entries: Entries, row: int, n: int, width: int) -> None:
    """Two vectors at a time share the reading of an entry."""
    for i in range(n):
        features, counts = _stored(entries, row + i)
        for c in range(0, width, 2):
            table, first, second = view(logs, c, width), 0.0, 0.0
            for e in range(np.uint64(len(counts))):
                first += counts[e] * table[features[e], 0]
                if c + 1 < width:
                    second += counts[e] * table[features[e], 1]
            joint[i * width + c], joint[i * width + c + 1] = first, second  # the next row overwrites any overrun


@helper
def _gather(sums: Buffer, amounts: Buffer, entries: Entries, rows: Span, width: int) -> None:
    for i in range(rows.stop - rows.first):
        features, counts = _stored(entries, rows.first + i)
        for c in range(0, width, 2):
            table, first, second = view(sums, c, width), amounts[i * width + c], amounts[i * width + c + 1]
            for e in range(np.uint64(len(counts))):
                own, count = rows_from(table, features[e]), counts[e]
                own[0] += count * first
                if c + 1 < width:
                    own[1] += count * second


@inline
def _read_table(
    entries: Entries, work: SparseWork, table: Buffer, n_columns: int, out: Buffer, stride: int, lane: int
) -> None:
    copy_into_lane(out, stride, lane, table, entries.n_features, n_columns)


@helper
def _add_pairs(entries: Entries, work: SparseWork, tile: Tile, rows: Span) -> None:
    width = narrow_width(tile.n_pairs)
    transpose(work.by_row, tile.pairs, rows.n, tile.n_pairs, False)
    for i in range(rows.stop - rows.first):
        features, counts = _stored(entries, rows.first + i)
        pairs = view(narrow(work.by_row), i * width)
        for e in range(len(counts)):
            sums = view(narrow(work.pair_sums), triangle(np.int64(features[e]) + 1) * width, width)
            for earlier in range(e + 1):
                for c in range(width):
                    sums[features[earlier], c] += counts[e] * counts[earlier] * pairs[c]


@inline
def _read_pairs(entries: Entries, work: SparseWork, tile: Tile, out: Buffer, lane: int) -> None:
    n_pairs = tile.n_pairs
    copy_into_lane(out, n_pairs + tile.n_components, lane, work.pair_sums, triangle(entries.n_features + 1), n_pairs)


def sparse_kernel(take_parameters: Dispatcher, read_table: Dispatcher = _read_table) -> Implementation:
    """take_parameters(entries, work, tile, theta) fills `work.natural` for a block of fits."""

    @inline
    def begin(entries: Entries, work: SparseWork, tile: Tile, theta: Buffer, lane: int) -> None:
        if lane <= 0:
            take_parameters(entries, work, tile, theta)
        clear(work.pair_sums, len(work.pair_sums))
        copy_from_lane(work.logs, work.natural, lane, entries.n_features, tile.n_components)

    return FAMILY.implement(
        Entries,
        reserve=_reserve,
        begin=begin,
        fill_joint=_log_joint,
        table_size=_table_size,
        add_to_table=_add_to_table,
        read_table=read_table,
        add_pairs=_add_pairs,
        read_pairs=_read_pairs,
    )
