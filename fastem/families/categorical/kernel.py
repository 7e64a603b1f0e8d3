"""Categorical items in the sweep.

Several items share a byte, so one look-up in a table of summed log-probabilities stands for all of them,
and expected counts gather in a table of the same shape. Group g's code c is row offsets[g] + c of the
tables, and stands for the features features_of[that row], in rising order, with -1 for a gap.

The helpers work on table rows of `width` vectors. When each lane is a fit, those are its components. When
one fit has all lanes, they are narrow vectors that run across the components, and a tile is transposed
on its way to and from `posterior`.
"""

from typing import NamedTuple

import numpy as np

from fastem.mixture.sweep.interfaces import FAMILY
from fastem.mixture.sweep.narrow import (
    copy_from_lane,
    copy_into_lane,
    log_each,
    narrow_size,
    narrow_width,
    reserve_by_row,
    reserve_logs,
    transpose,
)
from fastem.mixture.sweep.posterior import ACROSS, Span, Tile
from fastem.simd.buffers import NARROW, Buffer, carve, clear, narrow, paired, triangle, view, wide
from fastem.simd.compiler import helper, inline
from fastem.simd.lanes import LANES, any_lane

_GROUPS_AT_ONCE = 16  # so that their tables stay in cache for a whole tile
_LARGEST_ACROSS = 1 << 12  # vectors in a table with a lane for each fit; more would not stay in cache
ONE, TWO, THREE = np.arange(1, 4, dtype=np.uint64)  # unsigned indices need no test for wrapping around


class Codes(NamedTuple):
    codes: np.ndarray  # codes[g] holds each row's code for group g
    offsets: np.ndarray
    features_of: np.ndarray
    first_sum: np.ndarray  # see `Packing`
    n_features: int


class _Work(NamedTuple):
    block_logs: Buffer  # log theta of a block of fits
    logs: Buffer  # for each code, the sum of its features' log-probabilities
    pair_sums: Buffer  # see `_gather_pairs`
    # These serve one fit at a time, in rows of narrow vectors.
    by_row: Buffer
    by_feature: Buffer
    by_feature_pair: Buffer


@inline
def _size(n_rows: int, n_columns: int, across: bool) -> int:
    return 1 + n_rows * n_columns if across else narrow_size(n_rows, n_columns)


@inline
def _table_size(items: Codes, work: _Work, n_columns: int, across: bool) -> int:
    return _size(len(items.features_of), n_columns, across)


@inline
def _reserve(items: Codes, tile: Tile, free: Buffer, may_go_across: bool) -> tuple[_Work, tuple[Buffer, bool]]:
    n_components, n_pairs = tile.n_components, tile.n_pairs
    across = may_go_across and len(items.features_of) * n_components <= _LARGEST_ACROSS
    block_logs, free = reserve_logs(free, tile, items.n_features)
    logs, free = carve(free, _size(len(items.features_of), n_components, across))
    pair_sums, free = carve(free, _size(items.first_sum[-1], n_pairs, across))
    by_row, free = reserve_by_row(free, tile)
    by_feature, free = carve(free, narrow_size(items.n_features, max(n_components, n_pairs)))
    by_feature_pair, free = carve(free, narrow_size(triangle(items.n_features + 1), n_pairs))
    return _Work(block_logs, logs, pair_sums, by_row, by_feature, by_feature_pair), (free, across)


@inline
def _take_logs(items: Codes, work: _Work, tile: Tile, theta: Buffer) -> None:
    log_each(work.block_logs, theta, items.n_features * tile.n_components * tile.width)


@helper
def _begin(items: Codes, work: _Work, tile: Tile, lane: int) -> None:
    n_components = tile.n_components
    clear(work.pair_sums, _size(items.first_sum[-1], tile.n_pairs, lane == ACROSS))
    if lane == ACROSS:
        _fill_table(work.logs, wide(work.block_logs), items.features_of, n_components)
        return
    copy_from_lane(work.by_feature, work.block_logs, lane, items.n_features, n_components)
    if n_components <= NARROW:
        _fill_table(narrow(work.logs), narrow(work.by_feature), items.features_of, 1)
    else:
        _fill_table(paired(work.logs), paired(work.by_feature), items.features_of, narrow_width(n_components) // 2)


@inline
def _log_joint(items: Codes, work: _Work, tile: Tile, rows: Span) -> None:
    """log weight[k] + the sum over items of log probs[k, j, answer], one look-up for each group."""
    row, _, n, lane = rows
    if lane == ACROSS:
        _look_up(tile.joint, work.logs, items.codes, items.offsets, row, n, tile.n_components)
        return
    if tile.n_components <= NARROW:
        _look_up(narrow(work.by_row), narrow(work.logs), items.codes, items.offsets, row, n * LANES, 1)
    else:
        width = narrow_width(tile.n_components) // 2
        _look_up(paired(work.by_row), paired(work.logs), items.codes, items.offsets, row, n * LANES, width)
    transpose(work.by_row, tile.joint, n, tile.n_components, True)


@inline
def _add_to_table(items: Codes, work: _Work, table: Buffer, amounts: Buffer, n_columns: int, rows: Span) -> None:
    """Add each row's amounts under each of its codes."""
    if rows.lane == ACROSS:
        _gather(table, amounts, items.codes, items.offsets, rows.first, rows.n, n_columns)
        return
    transpose(work.by_row, amounts, rows.n, n_columns, False)
    if n_columns <= NARROW:
        _gather(narrow(table), narrow(work.by_row), items.codes, items.offsets, rows.first, rows.n * LANES, 1)
    else:
        width = narrow_width(n_columns) // 2
        _gather(paired(table), paired(work.by_row), items.codes, items.offsets, rows.first, rows.n * LANES, width)


@helper
def _read_table(items: Codes, work: _Work, table: Buffer, n_columns: int, out: Buffer, stride: int, lane: int) -> None:
    """A feature's sum is that over the codes that have it."""
    if lane == ACROSS:
        _fold(wide(out), table, items.features_of, n_columns, stride)
        return
    clear(work.by_feature, narrow_size(items.n_features, n_columns))
    if n_columns <= NARROW:
        _fold(narrow(work.by_feature), narrow(table), items.features_of, 1, 1)
    else:
        width = narrow_width(n_columns) // 2
        _fold(paired(work.by_feature), paired(table), items.features_of, width, width)
    copy_into_lane(out, stride, lane, work.by_feature, items.n_features, n_columns)


@inline
def _add_pairs(items: Codes, work: _Work, tile: Tile, rows: Span) -> None:
    n_pairs, width = tile.n_pairs, narrow_width(tile.n_pairs) // 2
    if rows.lane == ACROSS:
        for i in range(rows.n):
            if any_lane(tile.weights[i] > 0.0):
                _gather_pairs(work.pair_sums, view(tile.pairs, i * n_pairs), items, np.uint64(rows.first + i), n_pairs)
        return
    transpose(work.by_row, tile.pairs, rows.n, n_pairs, False)
    for i in range(rows.stop - rows.first):
        row = np.uint64(rows.first + i)
        if n_pairs <= NARROW:
            _gather_pairs(narrow(work.pair_sums), view(narrow(work.by_row), i), items, row, 1)
        else:
            _gather_pairs(paired(work.pair_sums), view(paired(work.by_row), i * width), items, row, width)


@helper
def _read_pairs(items: Codes, work: _Work, tile: Tile, out: Buffer, lane: int) -> None:
    n_pairs, width, stride = tile.n_pairs, narrow_width(tile.n_pairs), tile.n_pairs + tile.n_components
    if lane == ACROSS:
        _fold_pairs(wide(out), work.pair_sums, items, n_pairs, stride)
    else:
        clear(work.by_feature_pair, len(work.by_feature_pair))
        _fold_pairs(narrow(work.by_feature_pair), narrow(work.pair_sums), items, width, width)
        copy_into_lane(out, stride, lane, work.by_feature_pair, triangle(items.n_features + 1), n_pairs)


@helper
def _fill_table(logs: Buffer, log_theta: Buffer, features_of: np.ndarray, width: int) -> None:
    for code in range(len(features_of)):
        for c in range(width):
            total = 0.0
            for j in range(features_of.shape[1]):
                if features_of[code, j] >= 0:
                    total += log_theta[features_of[code, j] * width + c]
            logs[code * width + c] = total


@helper
def _look_up(joint: Buffer, logs: Buffer, codes: np.ndarray, offsets: np.ndarray, row: int, n: int, width: int) -> None:
    for start in range(0, len(codes), _GROUPS_AT_ONCE):
        for i in range(0, n, 4):  # four rows at a time, or the loops would cost more than the additions
            for c in range(width):
                out, own = view(joint, i * width + c, width), np.uint64(row + i)
                first = second = third = fourth = 0.0
                if start:
                    first, second, third, fourth = out[0, 0], out[1, 0], out[2, 0], out[3, 0]
                for g in range(np.uint64(start), np.uint64(min(start + _GROUPS_AT_ONCE, len(codes)))):
                    table = view(logs, offsets[g] * width + c, width)
                    first += table[codes[g, own], 0]
                    second += table[codes[g, own + ONE], 0]
                    third += table[codes[g, own + TWO], 0]
                    fourth += table[codes[g, own + THREE], 0]
                out[0, 0], out[1, 0], out[2, 0], out[3, 0] = first, second, third, fourth


@helper
def _gather(sums: Buffer, shares: Buffer, codes: np.ndarray, offsets: np.ndarray, row: int, n: int, width: int) -> None:
    for i in range(n, n + 3):
        for c in range(width):
            shares[i * width + c] = 0.0
    for start in range(0, len(codes), _GROUPS_AT_ONCE):
        for i in range(0, n, 4):
            for c in range(width):
                given, own = view(shares, i * width + c, width), np.uint64(row + i)
                first, second, third, fourth = given[0, 0], given[1, 0], given[2, 0], given[3, 0]
                for g in range(np.uint64(start), np.uint64(min(start + _GROUPS_AT_ONCE, len(codes)))):
                    table = view(sums, offsets[g] * width + c, width)
                    table[codes[g, own], 0] += first
                    table[codes[g, own + ONE], 0] += second
                    table[codes[g, own + TWO], 0] += third
                    table[codes[g, own + THREE], 0] += fourth


@helper
def _fold(counts: Buffer, sums: Buffer, features_of: np.ndarray, width: int, stride: int) -> None:
    for code in range(len(features_of)):
        for j in range(features_of.shape[1]):
            if features_of[code, j] >= 0:
                for c in range(width):
                    counts[features_of[code, j] * stride + c] += sums[code * width + c]


@helper
def _gather_pairs(sums: Buffer, pairs: Buffer, items: Codes, row: int, width: int) -> None:
    """Add one row's `pairs` under each of its codes, and under each of its features with each earlier code."""
    codes, offsets, features_of, first_sum, _ = items
    for g in range(len(codes)):
        code = offsets[g] + codes[g, row]
        for c in range(width):
            sums[code * width + c] += pairs[c]
        for earlier in range(g):
            column = view(sums, (offsets[earlier] + codes[earlier, row]) * width, width)
            for j in range(1, features_of.shape[1]):
                feature = features_of[np.uint64(code), np.uint64(j)]
                if feature >= 0:
                    own = view(column, first_sum[np.uint64(feature)] * width)
                    for c in range(width):
                        own[c] += pairs[c]


@helper
def _fold_pairs(covariances: Buffer, sums: Buffer, items: Codes, width: int, stride: int) -> None:
    """From the sums of `_gather_pairs` to those of each two features."""
    features_of, first_sum = items.features_of, items.first_sum
    for code in range(len(features_of)):
        for j in range(features_of.shape[1]):
            if features_of[code, j] >= 0:
                own = view(covariances, triangle(features_of[code, j] + 1) * stride, stride)
                _spread(own, view(sums, code * width), features_of, code, j + 1, width)
    for a in range(len(first_sum) - 1):
        own = view(covariances, triangle(a + 1) * stride, stride)
        for code in range(first_sum[a + 1] - first_sum[a]):
            _spread(own, view(sums, (first_sum[a] + code) * width), features_of, code, features_of.shape[1], width)


@inline
def _spread(by_feature: Buffer, amounts: Buffer, features_of: np.ndarray, code: int, n: int, width: int) -> None:
    """Add `amounts` under each of a code's first n features."""
    for c in range(width):
        amount = amounts[c]
        for j in range(n):
            feature = features_of[np.uint64(code), np.uint64(j)]
            if feature >= 0:
                by_feature[feature, c] += amount


item_kernel = FAMILY.implement(
    Codes,
    reserve=_reserve,
    take_parameters=_take_logs,
    begin=_begin,
    log_joint=_log_joint,
    table_size=_table_size,
    add_to_table=_add_to_table,
    read_table=_read_table,
    add_pairs=_add_pairs,
    read_pairs=_read_pairs,
)
