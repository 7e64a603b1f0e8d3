"""The sweep's calls, from a family's formulas."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.core.dispatcher import Dispatcher

from fastem.mixture.sweep.interfaces import FAMILY
from fastem.mixture.sweep.posterior import TILE, Span, Tile, read_column, read_parameter
from fastem.mixture.sweep.products import write_sums
from fastem.simd.addresses import Implementation
from fastem.simd.buffers import Buffer, block, carve, view
from fastem.simd.compiler import inline, kernel
from fastem.simd.elementary import log


class FloatColumns(NamedTuple):
    columns: np.ndarray  # the bytes of float64 columns
    n_entries: int  # for each column and component


class _Work(NamedTuple):
    theta: Buffer  # of one sweep, with the logarithm of the first row
    x: Buffer  # (rows, columns)
    statistics: Buffer  # of one value


@inline
def _reserve(values: FloatColumns, tile: Tile, free: Buffer, may_go_across: bool) -> tuple[_Work, tuple[Buffer, bool]]:
    n_features = 1 + len(values.columns) * values.n_entries
    theta, free = carve(free, n_features, tile.n_components)
    x, free = carve(free, TILE, len(values.columns))
    statistics, free = carve(free, values.n_entries)
    return _Work(theta, x, statistics), (free, may_go_across)


@inline
def _begin(values: FloatColumns, work: _Work, tile: Tile, theta: Buffer, lane: int) -> None:
    for p in range(len(work.theta)):
        work.theta[p] = read_parameter(theta, p, lane)
    for k in range(tile.n_components):
        work.theta[k] = log(work.theta[k])


@inline
def _entries_of(matrix: Buffer, n_columns: int, n_components: int, j: int, k: int) -> Buffer:
    """Those of column j and component k, as [entry, 0]. Like blocks, the rows go by entry and then by column."""
    return view(matrix, (1 + j) * n_components + k, n_columns * n_components)


@inline
def _table_size(values: FloatColumns, work: _Work, n_components: int, across: bool) -> int:
    return len(work.theta)


@inline
def _read_table(
    values: FloatColumns, work: _Work, table: Buffer, n_components: int, out: Buffer, stride: int, lane: int
) -> None:
    write_sums(out, stride, lane, table, 1 + len(values.columns) * values.n_entries, n_components)


def sweep_kernel(log_density: Dispatcher, statistics: Dispatcher) -> Implementation:
    @inline
    def log_joint(values: FloatColumns, work: _Work, tile: Tile, rows: Span) -> None:
        n_columns, n_components = len(values.columns), tile.n_components
        for t in range(rows.n):
            for j in range(n_columns):
                work.x[t, j] = read_column(values.columns, 8, j, rows.first, t, rows.lane)
            for k in range(n_components):
                total = work.theta[k]
                for j in range(n_columns):
                    total += log_density(work.x[t, j], _entries_of(work.theta, n_columns, n_components, j, k))
                tile.joint[t, k] = total

    @inline
    def add_to_table(
        values: FloatColumns, work: _Work, table: Buffer, amounts: Buffer, n_components: int, rows: Span
    ) -> None:
        n_columns = len(values.columns)
        for t in range(rows.n):
            for k in range(n_components):
                table[k] += amounts[t, k]
                for j in range(n_columns):
                    statistics(work.x[t, j], _entries_of(work.theta, n_columns, n_components, j, k), work.statistics)
                    sums = _entries_of(table, n_columns, n_components, j, k)
                    for a in range(values.n_entries):
                        sums[a, 0] += amounts[t, k] * work.statistics[a]

    return FAMILY.implement(
        FloatColumns,
        reserve=_reserve,
        begin=_begin,
        fill_joint=log_joint,
        table_size=_table_size,
        add_to_table=add_to_table,
        read_table=_read_table,
    )


def by_value(formula: Dispatcher) -> Callable[[np.ndarray, np.ndarray, np.ndarray], None]:
    """A kernel that applies a formula to each of many values, for NumPy code."""

    @kernel
    def apply(x: np.ndarray, theta: np.ndarray, out: np.ndarray) -> None:
        """Value i has the parameters theta[i % len(theta)], and fills out[i]."""
        for i in range(len(x)):
            formula(x[i], block(theta, i % len(theta)), block(out, i))

    return apply
