"""Categorical items in the sweep.

Several items share a byte, so one look-up in a table of multiplied probabilities, or of summed logarithms, stands for
all of them, and expected counts gather in a table of the same shape. Group g's code c is row offsets[g] + c of the
tables, and stands for the features features_of[that row], in rising order, with -1 for a gap.

When each lane is a fit, a row has a vector for each component. When one fit has all lanes, a row is narrow vectors
that run across the components, and a tile is transposed on its way to and from Bayes' rule.
"""

from typing import NamedTuple

import numpy as np

from fastem.families.categorical.tables import (
    Codes,
    add_rows,
    are_neighbours,
    expect_neighbours,
    fill_table,
    fold,
    look_up,
)
from fastem.mixture.sweep.interfaces import FAMILY
from fastem.mixture.sweep.narrow import (
    copy_from_lane,
    copy_into_lane,
    log_each,
    narrow_size,
    narrow_width,
    reserve_by_row,
    sum_rows,
    transpose,
)
from fastem.mixture.sweep.posterior import ACROSS, TILE, Span, Tile, add_up, from_row, over_totals
from fastem.simd.buffers import NARROW, Buffer, carve, clear, narrow, paired, scalars, triangle, view, wide
from fastem.simd.compiler import helper, inline
from fastem.simd.lanes import LANES, any_lane

_LARGEST_ACROSS = 1 << 12  # vectors in a table with a lane for each fit; more would not stay in cache


class _Work(NamedTuple):
    chances: Buffer  # for each code, the product of its features' probabilities, or its logarithm
    by_feature: Buffer
    ones: Buffer  # for each row of a tile
    scales: Buffer  # likewise: its weight over its density
    pair_sums: Buffer  # see `_gather_pairs`
    # These serve one fit at a time, in rows of narrow vectors.
    by_row: Buffer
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
    chances, free = carve(free, _size(len(items.features_of), n_components, across))
    by_feature, free = carve(free, _size(items.n_features, max(n_components, n_pairs), across))
    pair_sums, free = carve(free, _size(items.first_sum[-1], n_pairs, across))
    by_row, free = reserve_by_row(free, tile)
    by_feature_pair, free = carve(free, narrow_size(triangle(items.n_features + 1), n_pairs))
    ones, free = carve(free, TILE)
    scales, free = carve(free, TILE)
    for t in range(TILE if len(free) >= 0 else 0):
        ones[t] = 1.0
    return _Work(chances, by_feature, ones, scales, pair_sums, by_row, by_feature_pair), (free, across)


@helper
def _begin(items: Codes, work: _Work, tile: Tile, theta: Buffer, lane: int) -> None:
    n_components, in_logs = tile.n_components, tile.in_logs
    if tile.n_pairs:
        clear(work.pair_sums, _size(items.first_sum[-1], tile.n_pairs, lane == ACROSS))
    n_columns = n_components * LANES
    if lane != ACROSS:
        copy_from_lane(work.by_feature, theta, lane, items.n_features, n_components)
        theta, n_columns = scalars(work.by_feature), narrow_width(n_components) * NARROW
    if in_logs:
        log_each(scalars(work.by_feature), theta, items.n_features * n_columns)
        theta = scalars(work.by_feature)
    if lane == ACROSS:
        fill_table(work.chances, wide(theta), items, n_components, in_logs)
    elif n_columns == NARROW:
        fill_table(narrow(work.chances), narrow(theta), items, 1, in_logs)
    else:
        fill_table(paired(work.chances), paired(theta), items, n_columns // (2 * NARROW), in_logs)


@inline
def _fill_joint(items: Codes, work: _Work, tile: Tile, rows: Span) -> None:
    _look_up_tile(items, work, tile, rows)
    if rows.lane != ACROSS:
        transpose(work.by_row, tile.joint, rows.n, tile.n_components, True)


@helper
def _expect(items: Codes, work: _Work, table: Buffer, tile: Tile, rows: Span) -> None:
    """Each four rows that are neighbours go the quick way, and the stretches between them the general one."""
    first, stop, n, lane = rows
    t = 0
    while t < n:
        done = t
        while t < n and not (lane == ACROSS and t + 4 <= n and are_neighbours(items.codes, first + t)):
            t = min(t + 4, n)
        if done < t:
            _expect_any(items, work, table, from_row(tile, done), Span(first + done, stop, t - done, lane))
        if t < n:
            expect_neighbours(table, work.chances, items, tile, first, t)
            t += 4


@helper
def _expect_any(items: Codes, work: _Work, table: Buffer, tile: Tile, rows: Span) -> None:
    _look_up_tile(items, work, tile, rows)
    if rows.lane == ACROSS:
        add_up(tile, rows.n)
    else:
        sum_rows(tile.totals, work.by_row, rows.n, tile.n_components)
    for t in range(0, rows.n, 2):
        other = min(t + 1, rows.n - 1)
        scales = over_totals(tile.weights[t], tile.weights[other], tile.totals[t], tile.totals[other])
        work.scales[t], work.scales[other] = scales
    clear(view(work.scales, rows.n), -rows.n % 4)  # rows go four at a time
    _gather_tile(items, work, table, tile.joint, work.scales, tile.n_components, rows)


@helper
def _look_up_tile(items: Codes, work: _Work, tile: Tile, rows: Span) -> None:
    """weight[k] × the product over items of probs[k, j, answer], with one look-up for each group."""
    row, _, n, lane = rows
    if lane == ACROSS:
        look_up(tile.joint, work.chances, items, row, n, tile.n_components, tile.in_logs)
    elif tile.n_components <= NARROW:
        look_up(narrow(work.by_row), narrow(work.chances), items, row, n * LANES, 1, tile.in_logs)
    else:
        width = narrow_width(tile.n_components) // 2
        look_up(paired(work.by_row), paired(work.chances), items, row, n * LANES, width, tile.in_logs)


@inline
def _add_to_table(items: Codes, work: _Work, table: Buffer, amounts: Buffer, n_columns: int, rows: Span) -> None:
    if rows.lane != ACROSS:
        transpose(work.by_row, amounts, rows.n, n_columns, False)
    _gather_tile(items, work, table, amounts, work.ones, n_columns, rows)


@helper
def _gather_tile(
    items: Codes, work: _Work, table: Buffer, amounts: Buffer, scales: Buffer, n_columns: int, rows: Span
) -> None:
    """Add each row's amounts, times its scale, under each of its codes. Those of one fit are in `work.by_row`."""
    row, _, n, lane = rows
    if lane == ACROSS:
        add_rows(table, amounts, scales, items, row, n, n_columns)
    elif n_columns <= NARROW:
        add_rows(narrow(table), narrow(work.by_row), scalars(scales), items, row, n * LANES, 1)
    else:
        add_rows(
            paired(table), paired(work.by_row), scalars(scales), items, row, n * LANES, narrow_width(n_columns) // 2
        )


@helper
def _read_table(items: Codes, work: _Work, table: Buffer, n_columns: int, out: Buffer, stride: int, lane: int) -> None:
    if lane == ACROSS:
        fold(wide(out), table, items, n_columns, stride)
        return
    if n_columns <= NARROW:
        fold(narrow(work.by_feature), narrow(table), items, 1, 1)
    else:
        width = narrow_width(n_columns) // 2
        fold(paired(work.by_feature), paired(table), items, width, width)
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
def _gather_pairs(sums: Buffer, pairs: Buffer, items: Codes, row: int, width: int) -> None:
    """Add one row's `pairs` under each of its codes, and under each of its features with each earlier code."""
    codes, offsets, features_of, first_sum = items.codes, items.offsets, items.features_of, items.first_sum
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
    begin=_begin,
    fill_joint=_fill_joint,
    expect=_expect,
    table_size=_table_size,
    add_to_table=_add_to_table,
    read_table=_read_table,
    add_pairs=_add_pairs,
    read_pairs=_read_pairs,
)
