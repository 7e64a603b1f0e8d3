"""An outcome's mean in each component (Bolck, Croon & Hagenaars 2004), as equations that show its errors.

Among the rows assigned to each component, the outcome sums to what their responsibilities expect of it. Rows are
assigned by their values alone, as a covariate may bear on the outcome. A row without values is left out.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastem.inference.covariance import Uncertainty
from fastem.inference.survey import SurveyDesign
from fastem.inputs.columns import one_column
from fastem.inputs.stack import BLOCK
from fastem.inputs.strays import far_values, stray_levels
from fastem.mixture.analysis.first_step import FirstStep, SharedRows, parts_of, second_weight_type
from fastem.mixture.analysis.scores import row_statistics
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import named_arguments, read
from fastem.mixture.rows.compress import as_they_are
from fastem.mixture.rows.reports import report_each
from fastem.mixture.rows.rows import Rows
from fastem.parallel.workers import Workers, spans
from fastem.problem.options import SAMPLING
from fastem.problem.solution import Solution
from fastem.simd.elementary import LEAST_POSSIBLE

_MOST_OUTCOMES = 200


class Means(NamedTuple):
    """What a mixture estimates of an outcome in each of some data sets."""

    means: np.ndarray  # (sets, components, outcomes)
    cov: np.ndarray
    levels: tuple | None  # of a categorical outcome
    n_obs: np.ndarray
    n_empty: np.ndarray
    design: str  # "groups" or "covariates", if the fit had any
    cautions: list[str]


def outcome_means(
    mixture: Mixture, firsts: FirstStep, data: Mapping[str, object], weight_type: str | None, many: bool
) -> Means:
    data, workers = named_arguments(mixture, data), Workers()
    reader = read(mixture, data, many)
    stack, is_sampled = reader.stack, second_weight_type(firsts, data, reader, weight_type) == SAMPLING
    column, levels = one_column(data["outcome"], "outcome", stack, mixture.model._markers), None
    if column.is_numeric:
        values, cautions = column.numbers(), far_values(column)
    else:
        values, levels = column.nominal()
        if len(levels) > _MOST_OUTCOMES:
            raise ValueError(f"outcome has {len(levels):,} levels; the limit is {_MOST_OUTCOMES}")
        cautions = stray_levels(column, values, levels)
    n_at_once = 1 if is_sampled else BLOCK // 32 // int(np.diff(stack.bounds).max()) // len(levels or [0])

    def estimate(job: tuple[Solution, Uncertainty, int, slice]) -> tuple[np.ndarray, ...]:
        first, known, first_set, sets = job
        bounds = stack.bounds[first_set + sets.start : first_set + sets.stop + 1]
        rows, own = as_they_are(reader, bounds, workers), values[bounds[0] : bounds[-1], None]
        outcomes = (own if levels is None else own == np.arange(len(levels))).astype(float)
        earlier = np.where(known.on_ridge[sets, None, None], np.nan, np.nan_to_num(known.covariances[sets]))
        shared = SharedRows.of(mixture, first.only(sets.start), rows) if is_sampled else None
        return _bch(mixture, rows, first.best.theta[sets], outcomes, earlier, is_sampled, shared)

    jobs = [
        (first, known, sets.start, own)
        for first, known, sets in parts_of(firsts)
        for own in spans(first.data.n_sets, n_at_once)
    ]
    means, covariances, n_obs, n_empty = map(np.concatenate, zip(*workers.map(estimate, jobs), strict=True))
    return Means(means, covariances, levels, n_obs, n_empty, mixture.membership.keyword, cautions)


def _bch(
    mixture: Mixture,
    rows: Rows,
    theta: np.ndarray,
    outcomes: np.ndarray,
    earlier: np.ndarray,
    is_sampled: bool,
    shared: SharedRows | None,
) -> tuple[np.ndarray, ...]:
    """Each data set's means, their covariance, and its rows used and left out. `earlier` is the fits' covariance."""
    n_sets, n, n_outcomes, workers = len(theta), mixture.n_components, outcomes.shape[1], Workers()
    scores = report_each(rows, theta, workers)
    if (scores[rows.weights > 0, -1] < LEAST_POSSIBLE).any():
        raise ValueError("no component can produce some row of the data. A pseudocount would help")
    by_values = scores
    if mixture.membership.n_terms:
        by_values = report_each(rows.plain, theta[:, : mixture.n_plain], workers)

    # From here on, arrays are (sets, rows, ...). Short data sets repeat their last row, without weight.
    lengths = np.diff(rows.set_bounds)[:, None]
    places = rows.set_bounds[:-1, None] + np.minimum(np.arange(lengths.max()), lengths - 1)
    given = rows.weights[places] * (np.arange(lengths.max()) < lengths)
    weights = given * rows.occupied[places]
    n_obs, n_given = ((each > 0 if is_sampled else each).sum(axis=1) for each in (weights, given))
    if not n_obs.all():
        raise ValueError("the data have no observations: every row is empty or has weight zero")
    shares, outcomes = scores[places, :-1], outcomes[places]
    is_assigned = np.eye(n)[by_values[places, :-1].argmax(axis=2)]

    weighted = (is_assigned * weights[..., None]).swapaxes(1, 2)
    confusion = weighted @ shares
    is_solvable = (np.linalg.matrix_rank(confusion) == n)[:, None, None]
    inverse = np.linalg.inv(np.where(is_solvable, confusion, np.eye(n)))
    centre = weights[:, None] @ outcomes / weights.sum(axis=1)[:, None, None]
    means = inverse @ (weighted @ (outcomes - centre))

    n_terms = rows.passing.n_terms
    design, n_means = SurveyDesign(is_sampled, n_obs), n * n_outcomes
    scatter, between = np.zeros((n_sets, n_means, n_means)), np.zeros((n_sets, theta.shape[1], n_means))
    sums = np.zeros((n_sets, n_terms, n_means * n))
    for part in spans(places.shape[1], max(BLOCK // (n_terms + n_means * n) // n_sets, 64)):
        expected, shape = shares[:, part] @ means, (n_sets, part.stop - part.start, -1)
        residuals = (is_assigned[:, part, :, None] * (outcomes[:, part] - centre - expected)[:, :, None]).reshape(shape)
        scatter += design.meat(weights[:, part], residuals, residuals)
        if shared is not None:
            between += design.meat(*shared.influences(part, weights[0, part]), residuals[0])
        # How the expected outcome moves with each joint log-probability: (sets, rows, outcomes, components).
        moves = shares[:, part, None] * (means.swapaxes(1, 2)[:, None] - expected[..., None])
        amounts = weighted.swapaxes(1, 2)[:, part, :, None] * moves.reshape(shape)[:, :, None]
        sums += _summed_with_statistics(mixture, rows, theta, places[:, part], amounts.reshape(shape))
    sums = sums.reshape(n_sets, n_terms, n_means, n).swapaxes(1, 2).reshape(n_sets, n_means, -1)
    response = -mixture.space.blocks.gradient(theta[:, None], sums)

    crossed = response @ between
    meat = scatter + response @ earlier @ response.swapaxes(1, 2) + crossed + crossed.swapaxes(1, 2)
    bread = np.einsum("skl,op->skolp", inverse, np.eye(n_outcomes)).reshape(scatter.shape)
    covariances = bread @ meat @ bread.swapaxes(1, 2)
    return (
        np.where(is_solvable, centre + means, np.nan),
        np.where(is_solvable, covariances, np.nan),
        n_obs,
        n_given - n_obs,
    )


def _summed_with_statistics(
    mixture: Mixture, rows: Rows, theta: np.ndarray, places: np.ndarray, amounts: np.ndarray
) -> np.ndarray:
    """Over the rows at `places` (sets, rows), each of their statistics times `amounts` (sets, rows, figures × K)."""
    if all(own.has_pair_sums for own in rows.values):  # their statistics do not depend on the parameters
        statistics = row_statistics(mixture, rows, theta[0], places.ravel())
        return statistics.reshape(*places.shape, -1).swapaxes(1, 2) @ amounts
    statistics = np.array([row_statistics(mixture, rows, *each) for each in zip(theta, places, strict=True)])
    sums = np.einsum("srak,srfk->safk", statistics, amounts.reshape(*places.shape, -1, mixture.n_components))
    return sums.reshape(*sums.shape[:2], -1)
