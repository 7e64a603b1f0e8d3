"""Covariances for a family whose rows add scores that differ by component, as a regression's do.

A tile's `scores` are (components, rows, n_scores), of which the first is 1. A pass keeps, in this order: a zero, for
what has no score; an (n_scores, n_scores) block for each two components l <= k, with l's scores down; and for each of
the membership's terms, a (n_scores, components) block for each component whose scores they are.
"""

import numpy as np

from fastem.mixture.sweep.posterior import TILE, Tile
from fastem.mixture.sweep.products import add_products
from fastem.simd.buffers import Buffer, triangle, view
from fastem.simd.compiler import helper, inline


@inline
def n_score_covariances(n_scores: int, n_components: int, n_terms: int) -> int:
    own = n_components * (n_components + 1) // 2 * n_scores * n_scores
    return 1 + own + n_terms * n_components * n_scores * n_components if n_scores else 0


def score_places(entries: np.ndarray, scored: np.ndarray, n_features: int, n: int) -> np.ndarray:
    """Of each two entries, unless both are the membership's. `scored` has each score's feature."""
    (term, component), n_scores = np.divmod(entries, n), len(scored)
    score, has_score = (term[:, None] == scored).argmax(axis=1), np.isin(term, scored)
    k, f = component[:, None], score[:, None]
    own = 1 + ((k * (k + 1) // 2 + component) * n_scores + score) * n_scores + f
    own = np.where((k > component) | ((k == component) & (f >= score)), own, own.T)
    crossed = n_score_covariances.py_func(n_scores, n, term - n_features) + (k * n_scores + f) * n + component
    crossed *= np.outer(has_score, term >= n_features)
    return (own * np.outer(has_score, has_score) + crossed + crossed.T).astype(np.int32)


@inline
def scores_of(scores: Buffer, k: int, n_scores: int) -> Buffer:
    return view(scores, k * TILE * n_scores, n_scores)


@inline
def block_of(blocks: Buffer, k: int, other: int, n_scores: int) -> Buffer:
    return view(blocks, (triangle(k + 1) + other) * n_scores * n_scores, n_scores)


@helper
def _in_full(out: Buffer, pairs: Buffer, k: int, n: int, n_components: int) -> None:
    """The covariances of component k with each: (rows, components). They sum to zero, which gives its variance."""
    for t in range(n):
        variance = 0.0
        for other in range(n_components):
            if other != k:
                out[t, other] = covariance = pairs[t, triangle(max(k, other)) + min(k, other)]
                variance -= covariance
        out[t, k] = variance


@helper
def add_score_covariances(
    blocks: Buffer, scores: Buffer, n_scores: int, n_used: int, tile: Tile, n: int, spare: Buffer
) -> None:
    """Those of the first `n_used`, given the data. `spare` has room for (rows, components + n_scores)."""
    covariances, weighted = view(spare, 0, tile.n_components), view(spare, TILE * tile.n_components, n_used)
    for k in range(tile.n_components if tile.n_pairs else 0):
        _in_full(covariances, tile.pairs, k, n, tile.n_components)
        own = scores_of(scores, k, n_scores)
        for other in range(k + 1):
            for t in range(n):
                for f in range(n_used):
                    weighted[t, f] = covariances[t, other] * own[t, f]
            theirs = scores_of(scores, other, n_scores)
            add_products(block_of(blocks, k, other, n_scores), theirs, weighted, n, (0, n_used), n_used)


@helper
def add_crossed_scores(
    table: Buffer, amounts: Buffer, scores: Buffer, n_scores: int, n: int, n_components: int, spare: Buffer
) -> None:
    """See `add_crossed`."""
    covariances = view(spare, 0, n_components)
    for k in range(n_components):
        _in_full(covariances, amounts, k, n, n_components)
        sums = view(table, k * n_scores * n_components, n_components)
        add_products(sums, scores_of(scores, k, n_scores), covariances, n, (0, n_scores), n_components)
