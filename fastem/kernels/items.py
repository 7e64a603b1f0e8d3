"""The E pass for latent classes.

Several items share a byte, so one look-up in a table of summed log-probabilities stands for all of them,
and expected counts gather in a table of the same shape. Group g's code c is row offsets[g] + c of the
tables, and stands for the features features_of[that row], in rising order, with -1 for a gap.

The helpers work on table rows of `width` vectors. When each lane is a fit, those are its components. When
one fit has all lanes, they are narrow vectors that run across the components, and a tile is transposed
on its way to and from `posterior`.
"""

import numpy as np

from fastem.kernels.buffers import NARROW, Buffer, arena, block, carve, narrow, scalars, transposed, view
from fastem.kernels.compiler import helper, inline, kernel_with_scratch
from fastem.kernels.elementary import log
from fastem.kernels.lanes import LANES, any_lane, lane_sum
from fastem.kernels.mixture import (
    ACROSS,
    TILE,
    complete_variances,
    goes_across,
    posterior,
    read_weights,
    report_rows,
    rule_out,
    triangle,
)
from fastem.kernels.protocol import COUNTS, INFORMED, LOGLIK, SIZE

_LARGEST_ACROSS = 1 << 12  # vectors in a table with a lane for each fit; more would not stay in cache
_1, _2, _3 = np.arange(1, 4, dtype=np.uint64)  # unsigned indices need no test for wrapping around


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
            for c in range(width if features_of[code, j] >= 0 else 0):
                counts[features_of[code, j] * width + c] += sums[code * width + c]


@helper
def _gather_pairs(sums: Buffer, pairs: Buffer, codes: np.ndarray, tables: tuple, row: int, width: int) -> None:
    """Add one row's `pairs` under each of its codes, and under each of its features with each earlier code."""
    offsets, features_of, first_sum = tables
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
def _fold_pairs(covariances: Buffer, sums: Buffer, tables: tuple, width: int, stride: int) -> None:
    """From the sums of `_gather_pairs` to those of each two features."""
    _, features_of, first_sum = tables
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


@kernel_with_scratch
def item_pass(
    scratch: np.ndarray,
    thetas: np.ndarray,
    statistics: np.ndarray,
    sets: np.ndarray,
    n_fits: int,
    task: int,
    first: int,
    stop: int,
    frequencies: np.ndarray,
    bounds: np.ndarray,
    labels: np.ndarray,
    report: np.ndarray,
    codes: np.ndarray,
    offsets: np.ndarray,
    features_of: np.ndarray,
    first_sum: np.ndarray,
) -> int:
    """One pass, with the arguments of `dice_pass` up to `report`. codes[g] holds each row's code for group g."""
    n_features, tables = len(first_sum) - 1, (offsets, features_of, first_sum)
    n_components = thetas.shape[1] // n_features
    n_pairs = triangle(n_components) if task == INFORMED else 0
    n_feature_pairs = triangle(n_features + 1) if task == INFORMED else 0
    width, pair_width = (n_components + NARROW - 1) // NARROW, (n_pairs + NARROW - 1) // NARROW
    stride, pair_stride = width * NARROW, pair_width * NARROW
    is_compact = len(features_of) * n_components <= _LARGEST_ACROSS and report.size == 0
    any_across = is_compact and goes_across(min(n_fits, LANES), stop - first, bounds)
    table_size = len(features_of) * n_components if any_across else len(features_of) * stride // LANES + 1

    log_thetas, free = carve(arena(scratch, block(thetas, 0)), n_features, n_components)
    logs, free = carve(free, table_size)
    sums, free = carve(free, table_size)
    joint, free = carve(free, TILE + NARROW, n_components)
    pairs, free = carve(free, TILE + NARROW, n_pairs)
    weights, free = carve(free, TILE)
    logliks, free = carve(free, TILE)
    pair_sums, free = carve(
        free, first_sum[-1] * n_pairs + 1 if any_across else first_sum[-1] * pair_stride // LANES + 1
    )
    # These serve one fit at a time.
    by_row, free = carve(free, (TILE + 1) * max(stride, pair_stride))
    by_feature, free = carve(free, n_features * stride // LANES + 1)
    by_feature_pair, free = carve(free, n_feature_pairs * pair_stride // LANES + 1)
    if len(free) < 0:
        return len(free) * LANES

    for slot in range(0, n_fits, LANES):
        theta, out = block(thetas, slot // LANES), block(statistics, slot // LANES)
        counts, covariances = view(out, COUNTS), view(out, COUNTS + len(theta))
        for p in range(len(theta)):
            log_thetas[p] = log(theta[p])
        for i in range(len(out)):
            out[i] = 0.0
        n_lanes = min(LANES, n_fits - slot)
        across = any_across and goes_across(n_lanes, stop - first, bounds)
        for visit in range(1 if across else n_lanes):
            lane = ACROSS if across else visit
            if bounds.size:
                first, stop = bounds[sets[slot + lane]], bounds[sets[slot + lane] + 1]
            if across:
                _fill_tables(logs, sums, log_thetas, features_of, n_components)
            else:
                for a in range(n_features):
                    for k in range(stride):
                        scalars(by_feature)[a * stride + k] = scalars(log_thetas)[
                            a * n_components + min(k, n_components - 1), lane
                        ]
                _fill_tables(narrow(logs), narrow(sums), narrow(by_feature), features_of, width)
                for i in range(len(by_feature)):
                    by_feature[i] = 0.0
                for i in range(len(by_feature_pair)):
                    by_feature_pair[i] = 0.0

            for i in range(len(pair_sums) if across else first_sum[-1] * pair_stride // LANES + 1):
                pair_sums[i] = 0.0

            loglik = size = weights[0] = 0.0
            for row in range(first, stop, TILE if across else TILE * LANES):
                n = read_weights(weights, frequencies, sets, slot, lane, row, stop)
                if across:
                    _look_up(joint, logs, codes, offsets, row, n, n_components)
                else:
                    _look_up(narrow(by_row), narrow(logs), codes, offsets, row, n * LANES, width)
                    _transpose(by_row, joint, n, n_components, width, True)
                if labels.size:
                    rule_out(joint, labels, row, lane, n, n_components)
                posterior(joint, weights, logliks, pairs, n, n_components, task)
                if report.size:
                    report_rows(report, joint, logliks, row - first)
                    continue

                tile_loglik = 0.0
                for t in range(n):
                    tile_loglik += weights[t] * logliks[t]
                    size += weights[t]
                loglik += tile_loglik
                if across:
                    _gather(sums, joint, codes, offsets, row, n, n_components)
                else:
                    _transpose(by_row, joint, n, n_components, width, False)
                    _gather(narrow(sums), narrow(by_row), codes, offsets, row, n * LANES, width)
                    _transpose(by_row, pairs, n, n_pairs, pair_width, False)
                for i in range(0 if not n_pairs else n if across else min(n * LANES, stop - row)):
                    if not across:
                        _gather_pairs(
                            narrow(pair_sums),
                            view(narrow(by_row), i * pair_width),
                            codes,
                            tables,
                            np.uint64(row + i),
                            pair_width,
                        )
                    elif any_lane(weights[i] > 0.0):
                        _gather_pairs(pair_sums, view(pairs, i * n_pairs), codes, tables, np.uint64(row + i), n_pairs)

            if n_pairs and across:
                _fold_pairs(covariances, pair_sums, tables, n_pairs, n_pairs + n_components)
            elif n_pairs:
                _fold_pairs(narrow(by_feature_pair), narrow(pair_sums), tables, pair_width, pair_width)
            if across:
                _fold(counts, sums, features_of, n_components)
                out[LOGLIK], out[SIZE] = loglik, size
                continue
            _fold(narrow(by_feature), narrow(sums), features_of, width)
            scalars(out)[LOGLIK, lane], scalars(out)[SIZE, lane] = lane_sum(loglik), lane_sum(size)
            for a in range(n_features):
                for k in range(n_components):
                    scalars(counts)[a * n_components + k, lane] = scalars(by_feature)[a * stride + k]
            for i in range(n_feature_pairs):
                for k in range(n_pairs):
                    scalars(covariances)[i * (n_pairs + n_components) + k, lane] = scalars(by_feature_pair)[
                        i * pair_stride + k
                    ]
        if task == INFORMED:
            complete_variances(covariances, n_features, n_components)
    return 0
