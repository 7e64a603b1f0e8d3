"""Groups and logits in the sweep. Both work out a row's chances from z @ slopes, where z is its terms."""

from typing import NamedTuple

import numpy as np

from fastem.mixture.sweep.interfaces import MEMBERSHIP
from fastem.mixture.sweep.posterior import TILE, Span, Tile, read_column, read_parameter
from fastem.mixture.sweep.products import add_products, add_scores, add_square_products, write_sums
from fastem.simd.buffers import NARROW, Buffer, carve, clear, rows_from, triangle, view
from fastem.simd.compiler import inline
from fastem.simd.elementary import exp_each, log
from fastem.simd.lanes import maximum, where


class GroupColumn(NamedTuple):
    columns: np.ndarray  # the bytes of `groups`
    groups: np.ndarray  # each row's, as a float
    n_terms: int


class CovariateColumns(NamedTuple):
    columns: np.ndarray  # the bytes of float64 columns
    centre: np.ndarray
    basis: np.ndarray  # upper triangular: after 1, the terms are (covariates − centre) @ basis
    n_terms: int


class _Work(NamedTuple):
    slopes: Buffer  # (terms, components): weights, their logarithms, or coefficients
    z: Buffer  # (rows, terms)
    products: Buffer  # likewise
    chances: Buffer  # (rows, components)
    amounts: Buffer  # (rows, pairs of components)
    sums: Buffer  # (terms, components): expected counts, or the gradient
    pair_sums: Buffer  # (pairs of terms, pairs of components)


@inline
def _reserve(n_terms: int, n_term_pairs: int, tile: Tile, free: Buffer) -> tuple[_Work, Buffer]:
    slopes, free = carve(free, n_terms, tile.n_components)
    z, free = carve(free, TILE, n_terms | 1)  # an odd stride spreads the rows over the cache
    products, free = carve(free, TILE, n_terms)
    chances, free = carve(free, TILE, tile.n_components)
    amounts, free = carve(free, TILE + NARROW, tile.n_pairs)
    sums, free = carve(free, n_terms, tile.n_components)
    pair_sums, free = carve(free, n_term_pairs, tile.n_pairs)
    return _Work(slopes, z, products, chances, amounts, sums, pair_sums), free


@inline
def _begin(design: GroupColumn | CovariateColumns, work: _Work, tile: Tile, theta: Buffer, lane: int) -> None:
    for p in range(len(work.slopes)):
        work.slopes[p] = read_parameter(theta, p, lane)
    clear(work.z, len(work.z))
    clear(work.sums, len(work.sums))
    clear(work.pair_sums, len(work.pair_sums))


@inline
def _read(design: GroupColumn | CovariateColumns, work: _Work, tile: Tile, out: Buffer, lane: int) -> None:
    write_sums(out, tile.n_components, lane, work.sums, design.n_terms, tile.n_components)


@inline
def _pairs_times_term(design: GroupColumn | CovariateColumns, work: _Work, tile: Tile, term: int, n: int) -> Buffer:
    for t in range(n):
        for pair in range(tile.n_pairs):
            work.amounts[t, pair] = tile.pairs[t, pair] * work.z[t, term]
    return work.amounts


# Groups. No row is in two, so a group's only pair is with itself.


@inline
def _reserve_groups(design: GroupColumn, tile: Tile, free: Buffer) -> tuple[_Work, Buffer]:
    return _reserve(design.n_terms, design.n_terms, tile, free)


@inline
def _begin_groups(design: GroupColumn, work: _Work, tile: Tile, theta: Buffer, lane: int) -> None:
    _begin(design, work, tile, theta, lane)
    for p in range(len(work.slopes) if tile.in_logs else 0):
        work.slopes[p] = log(work.slopes[p])


@inline
def _apply_weights(design: GroupColumn, work: _Work, tile: Tile, rows: Span) -> tuple[int, int]:
    low, high = float(design.n_terms), 0.0
    for row in range(rows.first, rows.stop):
        low, high = min(low, design.groups[row]), max(high, design.groups[row])
    present = int(low), int(high) + 1
    for t in range(rows.n):
        group = read_column(design.columns, 8, 0, rows.first, t, rows.lane)
        for g in range(*present):
            work.z[t, g] = where(group == g, 1.0, 0.0)
    clear(work.chances, len(work.chances))
    add_scores(work.chances, work.z, work.slopes, present, rows.n, tile.n_components)
    for i in range(rows.n * tile.n_components):
        tile.joint[i] = tile.joint[i] + work.chances[i] if tile.in_logs else tile.joint[i] * work.chances[i]
    return present


@inline
def _count_by_group(design: GroupColumn, work: _Work, tile: Tile, n: int, present: tuple[int, int]) -> None:
    add_products(work.sums, work.z, tile.joint, n, present, tile.n_components)
    add_products(work.pair_sums, work.z, tile.pairs, n, present, tile.n_pairs)


@inline
def _read_group_pairs(
    design: GroupColumn, work: _Work, tile: Tile, covariances: Buffer, n_features: int, term: int, lane: int
) -> Buffer:
    n_pairs, stride = tile.n_pairs, tile.n_pairs + tile.n_components
    own = rows_from(covariances, (triangle(n_features + 1) + term * (n_features + 1)) * stride)
    write_sums(rows_from(own, n_features * stride), stride, lane, view(work.pair_sums, term * n_pairs), 1, n_pairs)
    return own


groups_kernel = MEMBERSHIP.implement(
    GroupColumn,
    reserve=_reserve_groups,
    begin=_begin_groups,
    apply_chances=_apply_weights,
    accumulate=_count_by_group,
    read=_read,
    pairs_times_term=_pairs_times_term,
    read_term_pairs=_read_group_pairs,
)


# Logits.


@inline
def _reserve_logit(design: CovariateColumns, tile: Tile, free: Buffer) -> tuple[_Work, Buffer]:
    return _reserve(design.n_terms, triangle(design.n_terms + 1), tile, free)


@inline
def _apply_softmax(design: CovariateColumns, work: _Work, tile: Tile, rows: Span) -> tuple[int, int]:
    z, chances, n_components = work.z, work.chances, tile.n_components
    for t in range(rows.n):
        z[t, 0] = 1.0
        for p in range(len(design.centre)):
            work.products[0, p] = read_column(design.columns, 8, p, rows.first, t, rows.lane) - design.centre[p]
            term = 0.0
            for q in range(p + 1):
                term += work.products[0, q] * design.basis[q, p]
            z[t, 1 + p] = term
    clear(chances, len(chances))
    add_scores(chances, z, work.slopes, (0, design.n_terms), rows.n, n_components)
    for t in range(rows.n):
        top = chances[t, 0]
        for k in range(1, n_components):
            top = maximum(chances[t, k], top)
        for k in range(n_components):
            chances[t, k] -= top
            if tile.in_logs:
                tile.joint[t, k] += chances[t, k]
    exp_each(chances, rows.n * n_components)
    for t in range(rows.n):
        total = chances[t, 0]
        for k in range(1, n_components):
            total += chances[t, k]
        scale, log_total = 1.0 / total, log(total) if tile.in_logs else 0.0
        for k in range(n_components):
            chances[t, k] *= scale
            tile.joint[t, k] = tile.joint[t, k] - log_total if tile.in_logs else tile.joint[t, k] * chances[t, k]
    return 0, design.n_terms


@inline
def _add_gradient(design: CovariateColumns, work: _Work, tile: Tile, n: int, present: tuple[int, int]) -> None:
    """The sums are those of the responsibilities, less what the chances expect."""
    z, chances, n_components, n_pairs = work.z, work.chances, tile.n_components, tile.n_pairs
    if n_pairs:
        for t in range(n):
            for k in range(1, n_components):
                expected = tile.weights[t] * chances[t, k]
                for other in range(k):
                    pair = triangle(k) + other
                    work.amounts[t, pair] = tile.pairs[t, pair] + expected * chances[t, other]
        add_square_products(work.pair_sums, z, work.products, work.amounts, n, design.n_terms, n_pairs)
    for t in range(n):
        for k in range(n_components):
            chances[t, k] = tile.joint[t, k] - tile.weights[t] * chances[t, k]
    add_products(work.sums, z, chances, n, present, n_components)


@inline
def _read_logit_pairs(
    design: CovariateColumns, work: _Work, tile: Tile, covariances: Buffer, n_features: int, term: int, lane: int
) -> Buffer:
    n_pairs, stride = tile.n_pairs, tile.n_pairs + tile.n_components
    own = rows_from(covariances, triangle(n_features + term + 1) * stride)
    sums = view(work.pair_sums, triangle(term + 1) * n_pairs)
    write_sums(rows_from(own, n_features * stride), stride, lane, sums, term + 1, n_pairs)
    return own


logit_kernel = MEMBERSHIP.implement(
    CovariateColumns,
    reserve=_reserve_logit,
    begin=_begin,
    apply_chances=_apply_softmax,
    accumulate=_add_gradient,
    read=_read,
    pairs_times_term=_pairs_times_term,
    read_term_pairs=_read_logit_pairs,
)
