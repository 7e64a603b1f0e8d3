"""The E pass for mixtures of dice. A coin is a die with two faces."""

from typing import NamedTuple

import numpy as np

from fastem.models.mixture.posterior import ACROSS, TILE, Tile, read_column
from fastem.models.mixture.sweep import mixture_pass
from fastem.simd.buffers import Buffer, carve, scalars, triangle, view
from fastem.simd.compiler import helper, inline
from fastem.simd.elementary import log
from fastem.simd.lanes import lane_sum, where
from fastem.solver.protocol import COUNTS

_FACES_AT_ONCE = 16  # so that their log-probabilities stay in cache for a whole tile
_NEAR_ONE = 0.9


class Faces(NamedTuple):
    counts: np.ndarray  # counts[d] holds the bytes of each row's count of face d
    itemsize: int
    n_features: int


class _Work(NamedTuple):
    block_logs: Buffer  # (features, components): log theta of a block of fits
    log_theta: Buffer  # the same for the fit, or fits, of one sweep
    x: Buffer  # (rows, features)
    products: Buffer  # (rows, features): one feature times each of the others
    sums: Buffer  # the expected counts, and then their covariances


@inline
def _reserve(faces: Faces, tile: Tile, free: Buffer, may_go_across: bool) -> tuple[_Work, Buffer, bool]:
    n_features, n_components = faces.n_features, tile.n_components
    n_covariances = triangle(n_features + 1) * (tile.n_pairs + n_components) if tile.n_pairs else 0
    block_logs, free = carve(free, n_features, n_components)
    log_theta, free = carve(free, n_features, n_components)
    x, free = carve(free, TILE, n_features | 1)  # an odd stride spreads the rows over the cache
    products, free = carve(free, TILE, n_features)
    sums, free = carve(free, n_features * n_components + n_covariances)
    if len(free) >= 0:
        for i in range(len(x)):
            x[i] = 1.0
    return _Work(block_logs, log_theta, x, products, sums), free, may_go_across


@helper
def _take_logs(faces: Faces, work: _Work, flat: Buffer) -> None:
    """A face near 1 is known best as 1 minus the others, and very many tosses multiply any error in its log."""
    n_components = len(flat) // faces.n_features
    theta = view(flat, 0, n_components)
    for k in range(n_components):
        others = 0.0
        for a in range(1, faces.n_features):
            others += where(theta[a, k] > _NEAR_ONE, 0.0, theta[a, k])
        for a in range(faces.n_features):
            correction = where((theta[a, k] > _NEAR_ONE) & (a > 0), (1.0 - theta[a, k]) - others, 0.0)
            work.block_logs[a, k] = log(theta[a, k]) + correction


@inline
def _begin(faces: Faces, work: _Work, tile: Tile, lane: int) -> None:
    for i in range(len(work.sums)):
        work.sums[i] = 0.0
    for p in range(len(work.log_theta)):
        work.log_theta[p] = work.block_logs[p] if lane == ACROSS else scalars(work.block_logs)[p, lane]


@inline
def _log_joint(faces: Faces, work: _Work, tile: Tile, row: int, n: int, lane: int) -> None:
    """log weight[k] + the sum over faces of count[d] × log probs[k, d]."""
    for t in range(TILE):
        for k in range(tile.n_components):
            tile.joint[t, k] = work.log_theta[0, k]
    for first in range(1, faces.n_features, _FACES_AT_ONCE):
        some = first, min(first + _FACES_AT_ONCE, faces.n_features)
        for t in range(n):
            for a in range(*some):
                work.x[t, a] = read_column(faces.counts, faces.itemsize, a - 1, row, t, lane)
        _add_log_densities(tile.joint, work.x, work.log_theta, some, n, tile.n_components)


@inline
def _accumulate(faces: Faces, work: _Work, tile: Tile, rows: tuple[int, int], n: int, lane: int) -> None:
    """Each component's expected rows and faces: the sum over rows of responsibility × count."""
    n_features, n_components = faces.n_features, tile.n_components
    counts = view(work.sums, 0, n_components)
    for first in range(0, n_features, _FACES_AT_ONCE):
        _add_products(counts, work.x, tile.joint, n, (first, min(first + _FACES_AT_ONCE, n_features)), n_components)
    if tile.n_pairs:
        width = tile.n_pairs + n_components
        for a in range(n_features):
            for t in range(n):
                for b in range(a + 1):
                    work.products[t, b] = work.x[t, a] * work.x[t, b]
            covariances = view(work.sums, n_features * n_components + triangle(a + 1) * width, width)
            _add_products(covariances, work.products, tile.pairs, n, (0, a + 1), tile.n_pairs)


@inline
def _collect(faces: Faces, work: _Work, tile: Tile, statistics: Buffer, lane: int) -> None:
    for i in range(len(work.sums)):
        if lane == ACROSS:
            statistics[COUNTS + i] = work.sums[i]
        else:
            scalars(statistics)[COUNTS + i, lane] = lane_sum(work.sums[i])


@helper
def _add_log_densities(joint: Buffer, x: Buffer, log_theta: Buffer, faces: tuple, n: int, n_components: int) -> None:
    """joint += x @ log_theta over a range of faces, four rows at a time so that they share each load."""
    for t in range(0, n, 4):
        for k in range(n_components):
            first, second, third, fourth = joint[t, k], joint[t + 1, k], joint[t + 2, k], joint[t + 3, k]
            for a in range(*faces):
                log_probability = log_theta[a, k]
                first += x[t, a] * log_probability
                second += x[t + 1, a] * log_probability
                third += x[t + 2, a] * log_probability
                fourth += x[t + 3, a] * log_probability
            joint[t, k], joint[t + 1, k], joint[t + 2, k], joint[t + 3, k] = first, second, third, fourth


@helper
def _add_products(sums: Buffer, left: Buffer, right: Buffer, n: int, columns: tuple, n_right: int) -> None:
    """sums += left.T @ right, over the n rows of a tile and a range of left's columns."""
    for t in range(0, n - 3, 4):
        for k in range(n_right):
            first, second, third, fourth = right[t, k], right[t + 1, k], right[t + 2, k], right[t + 3, k]
            for a in range(*columns):
                half = left[t, a] * first + left[t + 1, a] * second
                sums[a, k] += half + (left[t + 2, a] * third + left[t + 3, a] * fourth)
    for t in range(n - n % 4, n):
        for k in range(n_right):
            for a in range(*columns):
                sums[a, k] += left[t, a] * right[t, k]


dice_pass = mixture_pass(
    Faces,
    reserve=_reserve,
    take_logs=_take_logs,
    begin=_begin,
    log_joint=_log_joint,
    accumulate=_accumulate,
    collect=_collect,
)
