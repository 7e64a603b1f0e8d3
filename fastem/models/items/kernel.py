"""The E pass for latent classes.

Several items share a byte, so one look-up in a table of summed log-probabilities stands for all of them,
and expected counts gather in a table of the same shape. Group g's code c is row offsets[g] + c of the
tables, and stands for the features features_of[that row], in rising order, with -1 for a gap.

The helpers work on table rows of `width` vectors. When each lane is a fit, those are its components. When
one fit has all lanes, they are narrow vectors that run across the components, and a tile is transposed
on its way to and from `posterior`.
"""

from typing import NamedTuple

import numpy as np

from fastem.models.mixture.posterior import ACROSS, TILE, Tile
from fastem.models.mixture.sweep import mixture_pass
from fastem.simd.buffers import NARROW, Buffer, carve, narrow, scalars, transposed, triangle, view
from fastem.simd.compiler import helper, inline
from fastem.simd.elementary import log
from fastem.simd.lanes import LANES, any_lane
from fastem.solver.protocol import COUNTS

_LARGEST_ACROSS = 1 << 12  # vectors in a table with a lane for each fit; more would not stay in cache
_1, _2, _3 = np.arange(1, 4, dtype=np.uint64)  # unsigned indices need no test for wrapping around


class Codes(NamedTuple):
    codes: np.ndarray  # codes[g] holds each row's code for group g
    offsets: np.ndarray
    features_of: np.ndarray
    first_sum: np.ndarray  # see `Packing`
    n_features: int


class _Work(NamedTuple):
    block_logs: Buffer  # (features, components): log theta of a block of fits
    logs: Buffer  # for each code, the sum of its features' log-probabilities
    sums: Buffer  # for each code, its rows' responsibilities
    pair_sums: Buffer  # see `_gather_pairs`
    # These serve one fit at a time, in rows of narrow vectors.
    by_row: Buffer
    by_feature: Buffer
    by_feature_pair: Buffer


@inline
def _narrow_width(n: int) -> int:
    return (n + NARROW - 1) // NARROW


@inline
def _table_size(n_rows: int, n_columns: int, across: bool) -> int:
    """In whole vectors."""
    return 1 + (n_rows * n_columns if across else n_rows * _narrow_width(n_columns) * NARROW // LANES)


@inline
def _reserve(items: Codes, tile: Tile, free: Buffer, may_go_across: bool) -> tuple[_Work, Buffer, bool]:
    n_codes, n_components, n_pairs = len(items.features_of), tile.n_components, tile.n_pairs
    across = may_go_across and n_codes * n_components <= _LARGEST_ACROSS
    block_logs, free = carve(free, items.n_features, n_components)
    logs, free = carve(free, _table_size(n_codes, n_components, across))
    sums, free = carve(free, len(logs))
    pair_sums, free = carve(free, _table_size(items.first_sum[-1], n_pairs, across))
    by_row, free = carve(free, (TILE + 1) * NARROW * _narrow_width(max(n_components, n_pairs)))
    by_feature, free = carve(free, _table_size(items.n_features, n_components, False))
    by_feature_pair, free = carve(free, _table_size(triangle(items.n_features + 1), n_pairs, False))
    return _Work(block_logs, logs, sums, pair_sums, by_row, by_feature, by_feature_pair), free, across


@inline
def _take_logs(items: Codes, work: _Work, theta: Buffer) -> None:
    for p in range(len(theta)):
        work.block_logs[p] = log(theta[p])


@helper
def _begin(items: Codes, work: _Work, tile: Tile, lane: int) -> None:
    n_components, width = tile.n_components, _narrow_width(tile.n_components)
    for i in range(_table_size(items.first_sum[-1], tile.n_pairs, lane == ACROSS)):
        work.pair_sums[i] = 0.0
    if lane == ACROSS:
        _fill_tables(work.logs, work.sums, work.block_logs, items.features_of, n_components)
        return
    own_logs = view(scalars(work.by_feature), 0, width * NARROW)
    for a in range(items.n_features):
        for k in range(width * NARROW):
            own_logs[a, k] = scalars(work.block_logs)[a * n_components + min(k, n_components - 1), lane]
    _fill_tables(narrow(work.logs), narrow(work.sums), narrow(work.by_feature), items.features_of, width)


@inline
def _log_joint(items: Codes, work: _Work, tile: Tile, row: int, n: int, lane: int) -> None:
    """log weight[k] + the sum over items of log probs[k, j, answer], one look-up for each group."""
    if lane == ACROSS:
        _look_up(tile.joint, work.logs, items.codes, items.offsets, row, n, tile.n_components)
    else:
        width = _narrow_width(tile.n_components)
        _look_up(narrow(work.by_row), narrow(work.logs), items.codes, items.offsets, row, n * LANES, width)
        _transpose(work.by_row, tile.joint, n, tile.n_components, width, True)


@inline
def _accumulate(items: Codes, work: _Work, tile: Tile, rows: tuple[int, int], n: int, lane: int) -> None:
    """Add each row's responsibilities under each of its codes."""
    (row, stop), n_pairs = rows, tile.n_pairs
    if lane == ACROSS:
        _gather(work.sums, tile.joint, items.codes, items.offsets, row, n, tile.n_components)
        for i in range(n):
            if n_pairs and any_lane(tile.weights[i] > 0.0):
                _gather_pairs(work.pair_sums, view(tile.pairs, i * n_pairs), items, np.uint64(row + i), n_pairs)
        return
    by_row, width = narrow(work.by_row), _narrow_width(tile.n_components)
    _transpose(work.by_row, tile.joint, n, tile.n_components, width, False)
    _gather(narrow(work.sums), by_row, items.codes, items.offsets, row, n * LANES, width)
    if n_pairs:
        width = _narrow_width(n_pairs)
        _transpose(work.by_row, tile.pairs, n, n_pairs, width, False)
        for i in range(stop - row):
            _gather_pairs(narrow(work.pair_sums), view(by_row, i * width), items, np.uint64(row + i), width)


@helper
def _collect(items: Codes, work: _Work, tile: Tile, statistics: Buffer, lane: int) -> None:
    """A feature's expected count is the sum over the codes that have it."""
    n_components, n_pairs = tile.n_components, tile.n_pairs
    counts, covariances = view(statistics, COUNTS), view(statistics, COUNTS + items.n_features * n_components)
    if lane == ACROSS:
        _fold(counts, work.sums, items.features_of, n_components)
        if n_pairs:
            _fold_pairs(covariances, work.pair_sums, items, n_pairs, n_pairs + n_components)
        return
    for i in range(len(work.by_feature)):
        work.by_feature[i] = 0.0
    _fold(narrow(work.by_feature), narrow(work.sums), items.features_of, _narrow_width(n_components))
    _copy_into_lane(counts, n_components, lane, work.by_feature, items.n_features, n_components)
    if n_pairs:
        width, n_feature_pairs = _narrow_width(n_pairs), triangle(items.n_features + 1)
        for i in range(len(work.by_feature_pair)):
            work.by_feature_pair[i] = 0.0
        _fold_pairs(narrow(work.by_feature_pair), narrow(work.pair_sums), items, width, width)
        _copy_into_lane(covariances, n_pairs + n_components, lane, work.by_feature_pair, n_feature_pairs, n_pairs)


@inline
def _copy_into_lane(target: Buffer, stride: int, lane: int, narrow_rows: Buffer, n_rows: int, n_columns: int) -> None:
    source = view(scalars(narrow_rows), 0, _narrow_width(n_columns) * NARROW)
    for i in range(n_rows):
        for k in range(n_columns):
            scalars(target)[i * stride + k, lane] = source[i, k]


@helper
def _fill_tables(logs: Buffer, sums: Buffer, log_theta: Buffer, features_of: np.ndarray, width: int) -> None:
    for code in range(len(features_of)):
        for c in range(width):
            total = 0.0
            for j in range(features_of.shape[1]):
                if features_of[code, j] >= 0:
                    total += log_theta[features_of[code, j] * width + c]
            logs[code * width + c] = total
            sums[code * width + c] = 0.0


@helper
def _look_up(joint: Buffer, logs: Buffer, codes: np.ndarray, offsets: np.ndarray, row: int, n: int, width: int) -> None:
    for i in range(0, n, 4):  # four rows at a time, or the loops would cost more than the additions
        for c in range(width):
            first = second = third = fourth = 0.0
            for g in range(len(codes)):
                table, own = view(logs, offsets[g] * width + c, width), np.uint64(row + i)
                first += table[codes[g, own], 0]
                second += table[codes[g, own + _1], 0]
                third += table[codes[g, own + _2], 0]
                fourth += table[codes[g, own + _3], 0]
            out = view(joint, i * width + c, width)
            out[0, 0], out[1, 0], out[2, 0], out[3, 0] = first, second, third, fourth


@helper
def _gather(sums: Buffer, shares: Buffer, codes: np.ndarray, offsets: np.ndarray, row: int, n: int, width: int) -> None:
    for i in range(n, n + 3):
        for c in range(width):
            shares[i * width + c] = 0.0
    for i in range(0, n, 4):
        for c in range(width):
            given = view(shares, i * width + c, width)
            first, second, third, fourth = given[0, 0], given[1, 0], given[2, 0], given[3, 0]
            for g in range(len(codes)):
                table, own = view(sums, offsets[g] * width + c, width), np.uint64(row + i)
                table[codes[g, own], 0] += first
                table[codes[g, own + _1], 0] += second
                table[codes[g, own + _2], 0] += third
                table[codes[g, own + _3], 0] += fourth


@helper
def _fold(counts: Buffer, sums: Buffer, features_of: np.ndarray, width: int) -> None:
    for code in range(len(features_of)):
        for j in range(features_of.shape[1]):
            if features_of[code, j] >= 0:
                for c in range(width):
                    counts[features_of[code, j] * width + c] += sums[code * width + c]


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


@helper
def _transpose(by_row: Buffer, tile: Buffer, n: int, n_columns: int, width: int, into_tile: bool) -> None:
    """Copy between a tile's (n, n_columns) vectors and rows of `width` narrow ones. Both run over a little."""
    across, down = narrow(tile), narrow(by_row)
    quarters = LANES // NARROW
    for t in range(n):
        for c in range(width):
            for q in range(quarters):
                columns = view(across, (t * n_columns + c * NARROW) * quarters + q, quarters)
                rows = view(down, (t * LANES + q * NARROW) * width + c, width)
                source, target = (rows, columns) if into_tile else (columns, rows)
                target[0, 0], target[1, 0], target[2, 0], target[3, 0] = transposed(
                    source[0, 0], source[1, 0], source[2, 0], source[3, 0]
                )


item_pass = mixture_pass(
    Codes,
    reserve=_reserve,
    take_logs=_take_logs,
    begin=_begin,
    log_joint=_log_joint,
    accumulate=_accumulate,
    collect=_collect,
)
