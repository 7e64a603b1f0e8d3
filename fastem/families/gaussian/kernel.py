"""Gaussian items in the sweep.

A density is in units of its column's standard deviation, and lacks the factor 1/√(2π). Squares are taken about each
class's own mean, so no digits cancel however far apart the classes are. Only where all lie near the origin are the
sums of squares taken about that, which takes half the work.
"""

from typing import NamedTuple

import numpy as np

from fastem.families.gaussian.block import MEAN, MEAN_DIVISOR, N_ENTRIES, VARIANCE, VARIANCE_DIVISOR
from fastem.mixture.sweep.interfaces import FAMILY
from fastem.mixture.sweep.posterior import TILE, Span, Tile, read_column, read_parameter, write_sum
from fastem.simd.buffers import Buffer, carve, clear, view
from fastem.simd.compiler import inline
from fastem.simd.elementary import log
from fastem.simd.lanes import Vector, any_lane, maximum, sqrt, where

_AT_ONCE = 8  # columns, so that their values stay in cache for all classes
_NEAR = 20.0  # a class's offset, up to which sums about the origin lose under three digits
# A table has these for each column and class, after the classes' sizes.
_SEEN, _DEVIATIONS, _SQUARES, _N_SUMS = range(4)
_STRIDE = TILE + 1  # of a column in a tile. An odd one spreads the columns over the cache


class NormalColumns(NamedTuple):
    columns: np.ndarray  # the bytes of float64 columns, with NaN for a gap
    origins: np.ndarray
    variances: np.ndarray  # of the whole columns
    has_gaps: bool


class _Work(NamedTuple):
    # These are (columns, classes). A value's log-density is level − (value × slope − offset)².
    means: Buffer
    slopes: Buffer
    offsets: Buffer
    levels: Buffer
    bases: Buffer  # each class's log-weight, and without gaps all its levels
    x: Buffer  # (columns, rows), from the origin, and 0 in a gap
    seen: Buffer  # likewise, 1 or 0
    farthest: Buffer  # the largest offset


@inline
def _table_size(values: NormalColumns, work: _Work, n_components: int, across: bool) -> int:
    return (1 + _N_SUMS * len(values.columns)) * n_components


@inline
def _reserve(values: NormalColumns, tile: Tile, free: Buffer, may_go_across: bool) -> tuple[_Work, tuple[Buffer, bool]]:
    n_columns, n_components = len(values.columns), tile.n_components
    means, free = carve(free, n_columns, n_components)
    slopes, free = carve(free, n_columns, n_components)
    offsets, free = carve(free, n_columns, n_components)
    levels, free = carve(free, n_columns, n_components)
    bases, free = carve(free, n_components)
    x, free = carve(free, n_columns, _STRIDE)
    seen, free = carve(free, n_columns, _STRIDE)
    farthest, free = carve(free, 1)
    if len(free) >= 0:  # rows go four at a time, so spare ones must hold numbers
        clear(x, len(x))
        clear(seen, len(seen))
    return _Work(means, slopes, offsets, levels, bases, x, seen, farthest), (free, may_go_across)


@inline
def _begin(values: NormalColumns, work: _Work, tile: Tile, theta: Buffer, lane: int) -> None:
    n_components, farthest = tile.n_components, 0.0
    for k in range(n_components):
        base = log(read_parameter(theta, k, lane))
        for j in range(len(values.columns)):
            first = (1 + N_ENTRIES * j) * n_components + k
            variance = read_parameter(theta, first + VARIANCE * n_components, lane)
            work.means[j, k] = mean = read_parameter(theta, first + MEAN * n_components, lane)
            work.slopes[j, k] = slope = sqrt(0.5 / variance)
            work.offsets[j, k], farthest = mean * slope, maximum(abs(mean * slope), farthest)
            work.levels[j, k] = level = -0.5 * log(variance * (1.0 / values.variances[j]))
            if not values.has_gaps:
                base += level
        work.bases[k] = base
    work.farthest[0] = farthest


@inline
def _log_joint(values: NormalColumns, work: _Work, tile: Tile, rows: Span) -> None:
    n_components = tile.n_components
    for first in range(0, len(values.columns), _AT_ONCE):
        some = first, min(first + _AT_ONCE, len(values.columns))
        for four in range(0, rows.n, 4):
            for j in range(*some):
                for t in range(four, min(four + 4, rows.n)):
                    value = read_column(values.columns, 8, j, rows.first, t, rows.lane) - values.origins[j]
                    if values.has_gaps:
                        work.seen[j, t], value = where(value == value, 1.0, 0.0), where(value == value, value, 0.0)
                    work.x[j, t] = value
            for k in range(n_components):
                joint = view(tile.joint, four * n_components + k, n_components)
                _add_four(joint, work, some, four, k, values.has_gaps)


@inline
def _add_four(joint: Buffer, work: _Work, columns: tuple, t: int, k: int, has_gaps: bool) -> None:
    """The log-densities of a range of columns, for class k and four rows, which share each load of its parameters."""
    first = second = third = fourth = work.bases[k]
    if columns[0]:
        first, second, third, fourth = joint[0, 0], joint[1, 0], joint[2, 0], joint[3, 0]
    x, seen = view(work.x, t, _STRIDE), view(work.seen, t, _STRIDE)
    if has_gaps:
        for j in range(*columns):
            slope, offset, level = work.slopes[j, k], work.offsets[j, k], work.levels[j, k]
            first += (level - _square(x[j, 0] * slope - offset)) * seen[j, 0]
            second += (level - _square(x[j, 1] * slope - offset)) * seen[j, 1]
            third += (level - _square(x[j, 2] * slope - offset)) * seen[j, 2]
            fourth += (level - _square(x[j, 3] * slope - offset)) * seen[j, 3]
    else:
        for j in range(*columns):
            slope, offset = work.slopes[j, k], work.offsets[j, k]
            first -= _square(x[j, 0] * slope - offset)
            second -= _square(x[j, 1] * slope - offset)
            third -= _square(x[j, 2] * slope - offset)
            fourth -= _square(x[j, 3] * slope - offset)
    joint[0, 0], joint[1, 0], joint[2, 0], joint[3, 0] = first, second, third, fourth


@inline
def _square(z: Vector) -> Vector:
    return z * z


@inline
def _add_to_table(
    values: NormalColumns, work: _Work, table: Buffer, amounts: Buffer, n_components: int, rows: Span
) -> None:
    clear(view(amounts, rows.n * n_components), -rows.n % 4 * n_components)
    for k in range(n_components):
        size = table[k]
        for t in range(rows.n):
            size += amounts[t, k]
        table[k] = size
    are_near = not any_lane(work.farthest[0] > _NEAR)
    for j in range(len(values.columns)):
        sums = view(table, (1 + _N_SUMS * j) * n_components, _N_SUMS)
        x, seen = view(work.x, j * _STRIDE), view(work.seen, j * _STRIDE)
        if are_near:
            _add_about_origin(sums, amounts, x, seen, rows.n, n_components, values.has_gaps)
            continue
        for k in range(n_components):
            n_seen = deviations = squares = 0.0
            for t in range(rows.n):
                amount, deviation = amounts[t, k] * (seen[t] if values.has_gaps else 1.0), x[t] - work.means[j, k]
                n_seen += amount
                deviations += amount * deviation
                squares += amount * deviation * deviation
            sums[k, _SEEN] += n_seen
            sums[k, _DEVIATIONS] += deviations
            sums[k, _SQUARES] += squares


@inline
def _add_about_origin(
    sums: Buffer, amounts: Buffer, x: Buffer, seen: Buffer, n: int, n_components: int, has_gaps: bool
) -> None:
    """For one column, four rows at a time."""
    for t in range(0, n, 4):
        values = x[t], x[t + 1], x[t + 2], x[t + 3]
        squares = _square(values[0]), _square(values[1]), _square(values[2]), _square(values[3])
        for k in range(n_components):
            own = amounts[t, k], amounts[t + 1, k], amounts[t + 2, k], amounts[t + 3, k]
            sums[k, _DEVIATIONS] = _plus_products(sums[k, _DEVIATIONS], own, values)
            sums[k, _SQUARES] = _plus_products(sums[k, _SQUARES], own, squares)
            if has_gaps:
                sums[k, _SEEN] = _plus_products(sums[k, _SEEN], own, (seen[t], seen[t + 1], seen[t + 2], seen[t + 3]))


@inline
def _plus_products(total: Vector, left: tuple, right: tuple) -> Vector:
    return total + left[0] * right[0] + left[1] * right[1] + left[2] * right[2] + left[3] * right[3]


@inline
def _read_table(
    values: NormalColumns, work: _Work, table: Buffer, n_components: int, out: Buffer, stride: int, lane: int
) -> None:
    """Each mean's and variance's gradient, and its information if the classes were known."""
    are_near = not any_lane(work.farthest[0] > _NEAR)
    for k in range(n_components):
        write_sum(out, k, lane, table[k])
        for j in range(len(values.columns)):
            sums = view(table, (1 + _N_SUMS * j) * n_components + _N_SUMS * k)
            n_seen = sums[_SEEN] if values.has_gaps else table[k]
            deviations, squares, mean = sums[_DEVIATIONS], sums[_SQUARES], work.means[j, k]
            if are_near:
                squares -= mean * (2.0 * deviations - n_seen * mean)
                deviations -= n_seen * mean
            first, precision = (1 + N_ENTRIES * j) * stride + k, 2.0 * _square(work.slopes[j, k])
            write_sum(out, first + MEAN * stride, lane, deviations * precision)
            write_sum(out, first + VARIANCE * stride, lane, 0.5 * precision * (squares * precision - n_seen))
            write_sum(out, first + MEAN_DIVISOR * stride, lane, n_seen * precision)
            write_sum(out, first + VARIANCE_DIVISOR * stride, lane, 0.5 * n_seen * _square(precision))


normal_kernel = FAMILY.implement(
    NormalColumns,
    reserve=_reserve,
    begin=_begin,
    fill_joint=_log_joint,
    table_size=_table_size,
    add_to_table=_add_to_table,
    read_table=_read_table,
)
