"""The E pass for mixtures of dice. A coin is a die with two faces.

Poisson counts are the faces of a die too, with rates for probabilities. Their last face is the exposure, whose
log-probability is minus the total rate.
"""

from typing import NamedTuple

import numpy as np

from fastem.mixture.posterior import TILE, Span, Tile, read_column, read_parameter
from fastem.mixture.products import add_products, add_scores, add_square_products, write_sums
from fastem.mixture.sweep import mixture_pass
from fastem.simd.buffers import Buffer, carve, clear, scalars, triangle, view, wide
from fastem.simd.compiler import helper, inline
from fastem.simd.elementary import log
from fastem.simd.lanes import where

_FACES_AT_ONCE = 16  # so that their log-probabilities stay in cache for a whole tile
_NEAR_ONE = 0.9


class Faces(NamedTuple):
    counts: np.ndarray  # counts[d] holds the bytes of each row's count of face d
    itemsize: int
    n_features: int
    has_exposure: bool


class _Work(NamedTuple):
    block_logs: Buffer  # (features, components): log theta of a block of fits
    log_theta: Buffer  # the same for the fit, or fits, of one sweep
    x: Buffer  # (rows, features)
    products: Buffer  # (rows, features): one feature times each of the others
    pair_sums: Buffer  # (pairs of features, pairs of components)


@inline
def _table_size(faces: Faces, n_columns: int, across: bool) -> int:
    return faces.n_features * n_columns


@inline
def _reserve(faces: Faces, tile: Tile, free: Buffer, may_go_across: bool) -> tuple[_Work, Buffer, bool]:
    n_features, n_components = faces.n_features, tile.n_components
    block_logs, free = carve(free, n_features, n_components)
    log_theta, free = carve(free, n_features, n_components)
    x, free = carve(free, TILE, n_features | 1)  # an odd stride spreads the rows over the cache
    products, free = carve(free, TILE, n_features)
    pair_sums, free = carve(free, triangle(n_features + 1), tile.n_pairs)
    if len(free) >= 0:
        for i in range(len(x)):
            x[i] = 1.0
    return _Work(block_logs, log_theta, x, products, pair_sums), free, may_go_across


@helper
def _take_logs(faces: Faces, work: _Work, tile: Tile, flat: Buffer) -> None:
    """A face near 1 is known best as 1 minus the others, and very many tosses multiply any error in its log."""
    theta, last = view(wide(flat), 0, tile.n_components), faces.n_features - 1
    near_one = np.inf if faces.has_exposure else _NEAR_ONE
    for k in range(tile.n_components):
        others = 0.0
        for a in range(1, faces.n_features - faces.has_exposure):
            others += where(theta[a, k] > near_one, 0.0, theta[a, k])
        for a in range(faces.n_features):
            correction = where((theta[a, k] > near_one) & (a > 0), (1.0 - theta[a, k]) - others, 0.0)
            work.block_logs[a, k] = log(theta[a, k]) + correction
        if faces.has_exposure:
            work.block_logs[last, k] = -others


@inline
def _begin(faces: Faces, work: _Work, tile: Tile, lane: int) -> None:
    clear(work.pair_sums, len(work.pair_sums))
    for p in range(len(work.log_theta)):
        work.log_theta[p] = read_parameter(scalars(work.block_logs), p, lane)


@inline
def _log_joint(faces: Faces, work: _Work, tile: Tile, row: int, n: int, lane: int) -> None:
    """log weight[k] + the sum over faces of count[d] × log probs[k, d]."""
    for t in range(min(n + 3, TILE)):
        for k in range(tile.n_components):
            tile.joint[t, k] = work.log_theta[0, k]
    for first in range(1, faces.n_features, _FACES_AT_ONCE):
        some = first, min(first + _FACES_AT_ONCE, faces.n_features)
        for t in range(n):
            for a in range(*some):
                work.x[t, a] = read_column(faces.counts, faces.itemsize, a - 1, row, t, lane)
        add_scores(tile.joint, work.x, work.log_theta, some, n, tile.n_components)


@inline
def _add_to_table(faces: Faces, work: _Work, table: Buffer, amounts: Buffer, n_columns: int, rows: Span) -> None:
    """For responsibilities, each component's expected rows and faces: the sum over rows of responsibility × count."""
    for first in range(0, faces.n_features, _FACES_AT_ONCE):
        some = first, min(first + _FACES_AT_ONCE, faces.n_features)
        add_products(view(table, 0, n_columns), work.x, amounts, rows.n, some, n_columns)


@inline
def _read_table(faces: Faces, work: _Work, table: Buffer, n_columns: int, out: Buffer, stride: int, lane: int) -> None:
    write_sums(out, stride, lane, table, faces.n_features, n_columns)


@inline
def _add_pairs(faces: Faces, work: _Work, tile: Tile, rows: Span) -> None:
    add_square_products(work.pair_sums, work.x, work.products, tile.pairs, rows.n, faces.n_features, tile.n_pairs)


@inline
def _read_pairs(faces: Faces, work: _Work, tile: Tile, out: Buffer, lane: int) -> None:
    n_pairs = tile.n_pairs
    write_sums(out, n_pairs + tile.n_components, lane, work.pair_sums, triangle(faces.n_features + 1), n_pairs)


dice_pass = mixture_pass(
    Faces,
    reserve=_reserve,
    take_logs=_take_logs,
    begin=_begin,
    log_joint=_log_joint,
    table_size=_table_size,
    add_to_table=_add_to_table,
    read_table=_read_table,
    add_pairs=_add_pairs,
    read_pairs=_read_pairs,
)
