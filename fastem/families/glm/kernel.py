"""These families in the sweep. A row is a unit, with one or more visits side by side.

A visit has a term for each score: 1 for the weight, 1 and the predictors for the mean, and 1 for any dispersion. A
score is its term times a derivative (see `densities`). The second entry of a simplex has minus the first one's.

Without predictors a mean is a probability or a rate, as a dispersion always is. The solver wants counts for those, so
they get ones that give the true gradient, and the covariances make up the true curvature.
"""

from typing import NamedTuple

import numpy as np

from fastem.families.glm.densities import (
    CROSSED,
    CURVATURE,
    DENSITY,
    LARGEST_LOG_RATE,
    N_PLANES,
    SCORE,
    SPREAD_CURVATURE,
    SPREAD_SCORE,
    SPREAD_TOTAL,
    TOTAL,
    beta_binomial,
    binomial,
    chances_at,
    negative_binomial,
    poisson,
)
from fastem.families.glm.rising import N_FIGURES, list_size, recall_rising, write_rising
from fastem.mixture.sweep.interfaces import FAMILY
from fastem.mixture.sweep.posterior import TILE, Span, Tile, read_column, read_parameter, write_sum
from fastem.mixture.sweep.products import add_products, add_scores
from fastem.mixture.sweep.scores import add_crossed_scores, add_score_covariances, block_of, scores_of
from fastem.simd.buffers import Buffer, carve, clear, rows_from, triangle, view
from fastem.simd.compiler import helper, inline
from fastem.simd.elementary import exp, log
from fastem.simd.lanes import Vector, any_lane, maximum, minimum

_LEAST = 1e-140  # stands for a fixed 0. It is below the solver's floor in any unit
_LEAST_CURVATURE = 1e-4  # for each row, and of the intercept's. Steps then fade where effects diverge
_MOST_KEPT = 600  # figures of a unit's visits, which then stay in cache until their sums are taken
_LONGEST_LIST, _ALL_LISTS = 256, 4096  # vectors of each figure: for one component, and for all


class VisitColumns(NamedTuple):
    columns: np.ndarray  # the bytes of float64 columns. A visit has heads and tails, or a count and its exposure
    n_visits: int
    n_predictors: int  # which follow those, in their orthonormal basis
    n_terms: int
    n_scores: int  # with those of the simplexes' second entries, which come last
    are_coins: bool


class _Work(NamedTuple):
    theta: Buffer  # (features, components), with the logarithm of the weights
    slopes: Buffer  # (1 + predictors, components), which give η
    terms: Buffer  # (kept visits, rows, terms)
    planes: Buffer  # (kept visits, planes, rows, components)
    lists: Buffer  # of rising products: (components, 3, list)
    spare: Buffer
    scores: Buffer  # see `sweep.scores` for these two
    blocks: Buffer
    totals: Buffer  # (components, terms), beside the blocks
    n_kept: int
    room: int  # in a list
    n_components: int


@inline
def _is_dispersed(values: VisitColumns) -> bool:
    return values.n_terms > 2 + values.n_predictors


@inline
def _first_of_spread(values: VisitColumns) -> int:
    """Among the features. Those of the mean come in pairs: with a divisor, or the other face."""
    return 3 + 2 * values.n_predictors


@inline
def _n_features(values: VisitColumns) -> int:
    return _first_of_spread(values) + (2 if _is_dispersed(values) else 0)


@inline
def _reserve(values: VisitColumns, tile: Tile, free: Buffer, may_go_across: bool) -> tuple[_Work, tuple[Buffer, bool]]:
    n, n_terms, n_scores = tile.n_components, values.n_terms, values.n_scores
    n_kept = values.n_visits if values.n_visits * (N_PLANES * n + n_terms) <= _MOST_KEPT else 1
    room, n_scored = min(_LONGEST_LIST, _ALL_LISTS // n), n if tile.n_pairs or n == 1 else 0
    theta, free = carve(free, _n_features(values), n)
    slopes, free = carve(free, 1 + values.n_predictors, n)
    terms, free = carve(free, n_kept * TILE, n_terms)
    planes, free = carve(free, n_kept * N_PLANES, TILE * n)
    lists, free = carve(free, 3 * n if _is_dispersed(values) else 0, list_size(room))
    spare, free = carve(free, TILE, n + n_scores)
    scores, free = carve(free, n_scored * TILE, n_scores)
    blocks, free = carve(free, triangle(n_scored + 1) * n_scores, n_scores)
    totals, free = carve(free, n, n_terms)
    for i in range(len(terms) if len(free) >= 0 else 0):
        terms[i] = 1.0
    work = _Work(theta, slopes, terms, planes, lists, spare, scores, blocks, totals, n_kept, room, n)
    return work, (free, may_go_across)


@inline
def _begin(values: VisitColumns, work: _Work, tile: Tile, theta: Buffer, lane: int) -> None:
    n, own = tile.n_components, work.theta
    for p in range(len(own)):
        own[p] = read_parameter(theta, p, lane)
    for p in range(len(work.slopes)):
        work.slopes[p] = own[n + p]
    for k in range(n):
        own[k] = log(own[k])
        if not values.n_predictors:
            work.slopes[k] = log(own[1, k]) - log(own[2, k])  # a rate's second entry is 1
    for p in range(_first_of_spread(values) * n, len(own)):
        own[p] = maximum(own[p], _LEAST)
    for i in range(len(work.lists) // list_size(work.room)):
        work.lists[i, 0] = 0.0
    clear(work.blocks, len(work.blocks))
    clear(work.totals, len(work.totals))


@inline
def _terms_of(values: VisitColumns, work: _Work, visit: int) -> Buffer:
    return rows_from(work.terms, min(visit, work.n_kept - 1) * TILE)


@inline
def _plane(work: _Work, visit: int, figure: int) -> Buffer:
    """(rows, components)."""
    return view(rows_from(work.planes, min(visit, work.n_kept - 1) * N_PLANES + figure), 0, work.n_components)


@inline
def _read(values: VisitColumns, rows: Span, visit: int, column: int, t: int) -> Buffer:
    return read_column(values.columns, 8, visit * (2 + values.n_predictors) + column, rows.first, t, rows.lane)


@helper
def _is_made(values: VisitColumns, rows: Span, visit: int) -> bool:
    """Whether any of these units may have this visit."""
    if not visit:
        return True
    for t in range(rows.n):
        if any_lane(_read(values, rows, visit, 0, t) + _read(values, rows, visit, 1, t) > 0.0):
            return True
    return False


@helper
def _evaluate(values: VisitColumns, work: _Work, rows: Span, visit: int) -> None:
    """Fill one visit's terms and planes."""
    terms, etas, n = _terms_of(values, work, visit), _plane(work, visit, DENSITY), work.n_components
    for p in range(values.n_predictors):
        for t in range(rows.n):
            terms[t, 2 + p] = _read(values, rows, visit, 2 + p, t)
    for t in range(TILE if values.n_predictors or not _is_dispersed(values) else 1):
        for k in range(n):
            etas[t, k] = work.slopes[k]
    if values.n_predictors:
        add_scores(etas, view(terms, 1, values.n_terms), work.slopes, (1, 1 + values.n_predictors), rows.n, n)
    if _is_dispersed(values):
        _evaluate_dispersed(values, work, rows, visit)
        return
    for t in range(rows.n):
        first, second = _read(values, rows, visit, 0, t), _read(values, rows, visit, 1, t)
        for k in range(n):
            if values.are_coins:
                binomial(view(etas, t * n + k, TILE * n), first, second, etas[t, k], values.n_predictors > 0)
            else:
                poisson(view(etas, t * n + k, TILE * n), first, second, etas[t, k], values.n_predictors > 0)


@inline
def _evaluate_dispersed(values: VisitColumns, work: _Work, rows: Span, visit: int) -> None:
    """Without predictors, a component's mean is the same in every row."""
    etas, n, has_effects, rising = _plane(work, visit, DENSITY), work.n_components, values.n_predictors > 0, work.spare
    for k in range(n):
        spread, rest = work.theta[_first_of_spread(values), k], work.theta[_first_of_spread(values) + 1, k]
        inverses = 1.0 / spread, 1.0 / rest
        eta = rate = p = q = 0.0
        for t in range(rows.n):
            first, second = _read(values, rows, visit, 0, t), _read(values, rows, visit, 1, t)
            out, is_new = view(etas, t * n + k, TILE * n), has_effects or t == 0
            if not values.are_coins:
                if is_new:
                    eta = minimum(etas[t, k], LARGEST_LOG_RATE)
                    rate = exp(eta)
                recall_rising(view(rising, 0), rows_from(work.lists, 3 * k), work.room, rest, spread, first, rows.lane)
                negative_binomial(out, first, second * rate, eta, spread, view(rising, 0), has_effects)
                continue
            if is_new:
                p, q, _ = chances_at(etas[t, k])
            for i, (start, count) in enumerate(((p * rest, first), (q * rest, second), (rest, first + second))):
                figures, listed = view(rising, i * N_FIGURES), rows_from(work.lists, 3 * k + i)
                if has_effects and i < 2:
                    write_rising(figures, start, spread, count)
                else:
                    recall_rising(figures, listed, work.room, start, spread, count, rows.lane)
            beta_binomial(out, first, second, (p, q), inverses, view(rising, 0), has_effects)


@inline
def _is_ready(values: VisitColumns, work: _Work, rows: Span, visit: int) -> bool:
    """Whether this visit is made. If so, its terms and planes are there again, after `_log_joint`."""
    is_made = _is_made(values, rows, visit)
    if is_made and work.n_kept < values.n_visits:
        _evaluate(values, work, rows, visit)
    return is_made


@inline
def _log_joint(values: VisitColumns, work: _Work, tile: Tile, rows: Span) -> None:
    for t in range(rows.n):
        for k in range(tile.n_components):
            tile.joint[t, k] = work.theta[k]
    for visit in range(values.n_visits):
        if _is_made(values, rows, visit):
            _evaluate(values, work, rows, visit)
            densities = _plane(work, visit, DENSITY)
            for i in range(rows.n * tile.n_components):
                tile.joint[i] += densities[i]


@inline
def _table_size(values: VisitColumns, work: _Work, n_components: int, across: bool) -> int:
    """It has the scores' sums, and then in the same order the totals'."""
    return 2 * values.n_terms * n_components


@helper
def _sum_of(amounts: Buffer, plane: Buffer, k: int, n: int) -> Vector:
    total = 0.0
    for t in range(n):
        total += amounts[t, k] * plane[t, k]
    return total


@helper
def _add_for_slopes(
    sums: Buffer, terms: Buffer, amounts: Buffer, plane: Buffer, stop: int, work: _Work, n: int
) -> None:
    weighted = view(work.spare, 0, work.n_components)
    for i in range(n * work.n_components):
        weighted[i] = amounts[i] * plane[i]
    add_products(sums, terms, weighted, n, (1, stop), work.n_components)


@inline
def _add_to_table(values: VisitColumns, work: _Work, table: Buffer, amounts: Buffer, n: int, rows: Span) -> None:
    sums, totals, last = view(table, 0, n), view(table, values.n_terms * n, n), 2 + values.n_predictors
    add_products(sums, work.terms, amounts, rows.n, (0, 1), n)
    for visit in range(values.n_visits):
        if not _is_ready(values, work, rows, visit):
            continue
        if values.n_predictors:
            terms, squares = _terms_of(values, work, visit), view(work.spare, TILE * n, values.n_terms)
            for i in range(rows.n * values.n_terms):
                squares[i] = terms[i] * terms[i]
            _add_for_slopes(sums, terms, amounts, _plane(work, visit, SCORE), last, work, rows.n)
            _add_for_slopes(totals, squares, amounts, _plane(work, visit, TOTAL), last, work, rows.n)
        for f in range(_first_counted(values), values.n_terms):
            for k in range(n):
                sums[f, k] += _sum_of(amounts, _plane(work, visit, SCORE if f < last else SPREAD_SCORE), k, rows.n)
                totals[f, k] += _sum_of(amounts, _plane(work, visit, TOTAL if f < last else SPREAD_TOTAL), k, rows.n)


@inline
def _first_counted(values: VisitColumns) -> int:
    """The first term that is a probability's or a rate's."""
    return 2 + values.n_predictors if values.n_predictors else 1


@inline
def _feature_of(values: VisitColumns, term: int) -> int:
    return term if term < 2 + values.n_predictors else _first_of_spread(values)


@inline
def _read_table(values: VisitColumns, work: _Work, table: Buffer, n: int, out: Buffer, stride: int, lane: int) -> None:
    sums, totals = view(table, 0, n), view(table, values.n_terms * n, n)
    for k in range(n):
        write_sum(out, k, lane, sums[0, k])
        for f in range(1, values.n_terms):
            a, score, total = _feature_of(values, f), sums[f, k], totals[f, k]
            partner, first, second = a + 1, score, total
            if f < _first_counted(values):
                partner, second = partner + values.n_predictors, total + _LEAST_CURVATURE * (sums[0, k] + totals[1, k])
            elif values.are_coins:
                first = maximum(total * work.theta[a, k] + score, 0.0)
                second = maximum(total * work.theta[partner, k] - score, 0.0)
            else:
                first, second = maximum(total + score, 0.0), total / maximum(work.theta[a, k], _LEAST)
            write_sum(out, a * stride + k, lane, first)
            write_sum(out, partner * stride + k, lane, second)


@inline
def _add_pairs(values: VisitColumns, work: _Work, tile: Tile, rows: Span) -> None:
    for t in range(tile.n_components * TILE):
        for f in range(values.n_terms):
            work.scores[t, f] = 0.0 if f else 1.0
    for visit in range(values.n_visits):
        if _is_ready(values, work, rows, visit):
            for k in range(tile.n_components):
                _add_visit(values, work, tile.joint, visit, k, rows.n)
    add_score_covariances(work.blocks, work.scores, values.n_scores, values.n_terms, tile, rows.n, work.spare)


@inline
def _add_visit(values: VisitColumns, work: _Work, amounts: Buffer, visit: int, k: int, n: int) -> None:
    """To component k's scores, and its second derivatives to the upper triangle of its block."""
    n_scores, terms, last = values.n_scores, _terms_of(values, work, visit), 2 + values.n_predictors
    scores, own = scores_of(work.scores, k, n_scores), block_of(work.blocks, k, k, n_scores)
    weighted = view(work.spare, 0, 1)
    for f in range(1, values.n_terms):
        slopes = _plane(work, visit, SCORE if f < last else SPREAD_SCORE)
        bends = _plane(work, visit, CURVATURE if f < last else CROSSED)
        for t in range(n):
            scores[t, f] += terms[t, f] * slopes[t, k]
            weighted[t] = amounts[t, k] * bends[t, k] * terms[t, f]
        add_products(view(own, f, n_scores), terms, weighted, n, (1, min(f + 1, last)), 1)
        if f == last:
            own[f, f] += _sum_of(amounts, _plane(work, visit, SPREAD_CURVATURE), k, n)
        if f >= _first_counted(values):
            work.totals[k, f] += _sum_of(amounts, _plane(work, visit, TOTAL if f < last else SPREAD_TOTAL), k, n)


@inline
def _term_of(values: VisitColumns, score: int) -> int:
    return score if score < values.n_terms else _first_counted(values) + score - values.n_terms


@inline
def _read_pairs(values: VisitColumns, work: _Work, tile: Tile, out: Buffer, lane: int) -> None:
    place = 1
    for k in range(tile.n_components):
        for other in range(k + 1):
            own = block_of(work.blocks, k, other, values.n_scores)
            for g in range(values.n_scores):
                for f in range(values.n_scores):
                    down, across = _term_of(values, g), _term_of(values, f)
                    covariance = own[across, down] if other == k and down > across else own[down, across]
                    covariance *= 1.0 if (g == down) == (f == across) else -1.0
                    if other == k and g == f and across >= _first_counted(values):
                        # The solver takes off the curvature that true counts would have.
                        share = work.theta[_feature_of(values, across) + (1 if f > across else 0), k]
                        covariance += work.totals[k, across] * (share if values.are_coins else 1.0)
                    write_sum(out, place, lane, covariance)
                    place += 1


@inline
def _add_crossed(values: VisitColumns, work: _Work, table: Buffer, amounts: Buffer, rows: Span) -> None:
    for t in range(work.n_components * TILE):
        for f in range(values.n_terms, values.n_scores):
            work.scores[t, f] = -work.scores[t, _term_of(values, f)]
    add_crossed_scores(table, amounts, work.scores, values.n_scores, rows.n, work.n_components, work.spare)


visit_kernel = FAMILY.implement(
    VisitColumns,
    reserve=_reserve,
    begin=_begin,
    fill_joint=_log_joint,
    table_size=_table_size,
    add_to_table=_add_to_table,
    read_table=_read_table,
    add_pairs=_add_pairs,
    read_pairs=_read_pairs,
    add_crossed=_add_crossed,
)
