"""The part of the E pass that gives each row its own chances of the components: its group's, or a logit's.

Either way a row has terms z, and theta has a row for each after the family's own. For groups z indicates the group, and
the row holds its weights. For a logit z is 1 and the covariates, made orthonormal, and the rows hold coefficients.
"""

from typing import NamedTuple

import numpy as np

from fastem.mixture.posterior import TILE, Span, Tile, read_column, read_parameter
from fastem.mixture.products import add_products, add_scores, add_square_products
from fastem.simd.buffers import NARROW, Buffer, carve, clear, triangle, view
from fastem.simd.compiler import helper, inline
from fastem.simd.elementary import exp_each, log
from fastem.simd.lanes import maximum, where


class Design(NamedTuple):
    columns: np.ndarray  # the bytes of float64 columns: each row's group, or its covariates
    groups: np.ndarray  # the first column, as numbers
    n_terms: int
    centre: np.ndarray  # empty for groups
    basis: np.ndarray  # upper triangular: the terms are (covariates − centre) @ basis


class Priors(NamedTuple):
    """Scratch."""

    slopes: Buffer  # (terms, components): log weights, or coefficients
    z: Buffer  # (rows, terms)
    products: Buffer  # likewise
    chances: Buffer  # (rows, components)
    amounts: Buffer  # (rows, pairs of components)
    sums: Buffer  # (terms, components): expected counts, or the gradient
    pair_sums: Buffer  # (groups, or pairs of a logit's terms; pairs of components)


@inline
def reserve_priors(design: Design, tile: Tile, free: Buffer) -> tuple[Priors, Buffer]:
    slopes, free = carve(free, design.n_terms, tile.n_components)
    z, free = carve(free, TILE, design.n_terms | 1)
    products, free = carve(free, TILE, design.n_terms)
    chances, free = carve(free, TILE, tile.n_components)
    amounts, free = carve(free, TILE + NARROW, tile.n_pairs)
    sums, free = carve(free, design.n_terms, tile.n_components)
    pair_sums, free = carve(free, triangle(design.n_terms + 1) if design.centre.size else design.n_terms, tile.n_pairs)
    return Priors(slopes, z, products, chances, amounts, sums, pair_sums), free


@helper
def begin_priors(design: Design, priors: Priors, theta: Buffer, lane: int) -> None:
    """`theta` begins at the terms' rows."""
    for p in range(len(priors.slopes)):
        value = read_parameter(theta, p, lane)
        priors.slopes[p] = value if design.centre.size else log(value)
    clear(priors.z, len(priors.z))
    clear(priors.sums, len(priors.sums))
    clear(priors.pair_sums, len(priors.pair_sums))


@helper
def add_log_priors(design: Design, priors: Priors, tile: Tile, rows: Span) -> tuple[int, int]:
    """Add each row's log-chances to `tile.joint`. Returns the range of terms outside which these rows have zeros."""
    if design.centre.size:
        _add_logit(design, priors, tile, rows)
        return 0, design.n_terms
    low, high = float(design.n_terms), 0.0
    for row in range(rows.first, rows.stop):
        low, high = min(low, design.groups[row]), max(high, design.groups[row])
    present = int(low), int(high) + 1
    for t in range(rows.n):
        group = read_column(design.columns, 8, 0, rows.first, t, rows.lane)
        for g in range(*present):
            priors.z[t, g] = where(group == g, 1.0, 0.0)
    add_scores(tile.joint, priors.z, priors.slopes, present, rows.n, tile.n_components)
    return present


@inline
def _add_logit(design: Design, priors: Priors, tile: Tile, rows: Span) -> None:
    z, chances, n_components = priors.z, priors.chances, tile.n_components
    for t in range(rows.n):
        z[t, 0] = 1.0
        for p in range(len(design.centre)):
            priors.products[0, p] = read_column(design.columns, 8, p, rows.first, t, rows.lane) - design.centre[p]
            term = 0.0
            for q in range(p + 1):
                term += priors.products[0, q] * design.basis[q, p]
            z[t, 1 + p] = term
    clear(chances, len(chances))
    add_scores(chances, z, priors.slopes, (0, design.n_terms), rows.n, n_components)
    for t in range(rows.n):
        top = chances[t, 0]
        for k in range(1, n_components):
            top = maximum(chances[t, k], top)
        for k in range(n_components):
            chances[t, k] -= top
            tile.joint[t, k] += chances[t, k]
    exp_each(chances, rows.n * n_components)
    for t in range(rows.n):
        total = chances[t, 0]
        for k in range(1, n_components):
            total += chances[t, k]
        scale, log_total = 1.0 / total, log(total)
        for k in range(n_components):
            chances[t, k] *= scale
            tile.joint[t, k] -= log_total


@helper
def accumulate_priors(design: Design, priors: Priors, tile: Tile, n: int, present: tuple[int, int]) -> None:
    """A group's sums are those of responsibilities. A logit's are net of what its chances expect."""
    z, chances, n_components, n_pairs = priors.z, priors.chances, tile.n_components, tile.n_pairs
    if not design.centre.size:
        add_products(priors.sums, z, tile.joint, n, present, n_components)
        add_products(priors.pair_sums, z, tile.pairs, n, present, n_pairs)
        return
    if n_pairs:
        for t in range(n):
            for k in range(1, n_components):
                expected = tile.weights[t] * chances[t, k]
                for other in range(k):
                    pair = triangle(k) + other
                    priors.amounts[t, pair] = tile.pairs[t, pair] + expected * chances[t, other]
        add_square_products(priors.pair_sums, z, priors.products, priors.amounts, n, design.n_terms, n_pairs)
    for t in range(n):
        for k in range(n_components):
            chances[t, k] = tile.joint[t, k] - tile.weights[t] * chances[t, k]
    add_products(priors.sums, z, chances, n, present, n_components)


@inline
def pairs_times_term(priors: Priors, tile: Tile, term: int, n: int) -> Buffer:
    for t in range(n):
        for pair in range(tile.n_pairs):
            priors.amounts[t, pair] = tile.pairs[t, pair] * priors.z[t, term]
    return priors.amounts


@inline
def pairs_of_term(design: Design, priors: Priors, n_features: int, term: int, n_pairs: int) -> tuple[int, Buffer, int]:
    """How many pairs of features are stored before this term's; its sums with the terms; and how many those are."""
    if design.centre.size:
        return triangle(n_features + term + 1), view(priors.pair_sums, triangle(term + 1) * n_pairs), term + 1
    return triangle(n_features + 1) + term * (n_features + 1), view(priors.pair_sums, term * n_pairs), 1
