"""Dense counts in the sweep: log p(row, k) = Σ x[a] η[a, k], where a family says how η follows from its parameters."""

from typing import NamedTuple

import numpy as np
from numba.core.dispatcher import Dispatcher

from fastem.mixture.sweep.interfaces import FAMILY
from fastem.mixture.sweep.posterior import TILE, Span, Tile, read_column, read_parameter
from fastem.mixture.sweep.products import add_products, add_scores, add_square_products, write_sums
from fastem.simd.addresses import Implementation
from fastem.simd.buffers import Buffer, carve, clear, scalars, triangle, view
from fastem.simd.compiler import inline

_AT_ONCE = 16  # features, so that their η stays in cache for a whole tile


class Columns(NamedTuple):
    counts: np.ndarray  # counts[d] holds the bytes of column d
    itemsize: int
    n_features: int


class DenseWork(NamedTuple):
    natural: Buffer  # (features, components): η of a block of fits
    own: Buffer  # the same for the fit, or fits, of one sweep
    x: Buffer  # (rows, features)
    products: Buffer  # (rows, features): one feature times each of the others
    pair_sums: Buffer  # (pairs of features, pairs of components)


@inline
def _table_size(columns: Columns, work: DenseWork, n_columns: int, across: bool) -> int:
    return columns.n_features * n_columns


@inline
def _reserve(columns: Columns, tile: Tile, free: Buffer, may_go_across: bool) -> tuple[DenseWork, tuple[Buffer, bool]]:
    n_features, n_components = columns.n_features, tile.n_components
    natural, free = carve(free, n_features, n_components)
    own, free = carve(free, n_features, n_components)
    x, free = carve(free, TILE, n_features | 1)  # an odd stride spreads the rows over the cache
    products, free = carve(free, TILE, n_features)
    pair_sums, free = carve(free, triangle(n_features + 1), tile.n_pairs)
    if len(free) >= 0:
        for i in range(len(x)):
            x[i] = 1.0
    return DenseWork(natural, own, x, products, pair_sums), (free, may_go_across)


@inline
def _log_joint(columns: Columns, work: DenseWork, tile: Tile, rows: Span) -> None:
    row, _, n, lane = rows
    for t in range(min(n + 3, TILE)):
        for k in range(tile.n_components):
            tile.joint[t, k] = work.own[0, k]
    for first in range(1, columns.n_features, _AT_ONCE):
        some = first, min(first + _AT_ONCE, columns.n_features)
        for t in range(n):
            for a in range(*some):
                work.x[t, a] = read_column(columns.counts, columns.itemsize, a - 1, row, t, lane)
        add_scores(tile.joint, work.x, work.own, some, n, tile.n_components)


@inline
def _add_to_table(
    columns: Columns, work: DenseWork, table: Buffer, amounts: Buffer, n_columns: int, rows: Span
) -> None:
    """For responsibilities, each component's expected rows and counts: the sum of responsibility × count."""
    for first in range(0, columns.n_features, _AT_ONCE):
        some = first, min(first + _AT_ONCE, columns.n_features)
        add_products(view(table, 0, n_columns), work.x, amounts, rows.n, some, n_columns)


@inline
def _read_table(
    columns: Columns, work: DenseWork, table: Buffer, n_columns: int, out: Buffer, stride: int, lane: int
) -> None:
    write_sums(out, stride, lane, table, columns.n_features, n_columns)


@inline
def _add_pairs(columns: Columns, work: DenseWork, tile: Tile, rows: Span) -> None:
    add_square_products(work.pair_sums, work.x, work.products, tile.pairs, rows.n, columns.n_features, tile.n_pairs)


@inline
def _read_pairs(columns: Columns, work: DenseWork, tile: Tile, out: Buffer, lane: int) -> None:
    n_pairs = tile.n_pairs
    write_sums(out, n_pairs + tile.n_components, lane, work.pair_sums, triangle(columns.n_features + 1), n_pairs)


def dense_kernel(take_parameters: Dispatcher) -> Implementation:
    """take_parameters(columns, work, tile, theta) fills `work.natural` for a block of fits."""

    @inline
    def begin(columns: Columns, work: DenseWork, tile: Tile, theta: Buffer, lane: int) -> None:
        if lane <= 0:
            take_parameters(columns, work, tile, theta)
        clear(work.pair_sums, len(work.pair_sums))
        for p in range(len(work.own)):
            work.own[p] = read_parameter(scalars(work.natural), p, lane)

    return FAMILY.implement(
        Columns,
        reserve=_reserve,
        begin=begin,
        fill_joint=_log_joint,
        table_size=_table_size,
        add_to_table=_add_to_table,
        read_table=_read_table,
        add_pairs=_add_pairs,
        read_pairs=_read_pairs,
    )
