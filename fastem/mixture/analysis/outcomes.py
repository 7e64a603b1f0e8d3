"""An outcome's mean in each component: a regression under the BCH weights, with slopes that all components share.

A row's influence on any estimate is some `direct` figure, less the mean under its responsibilities of an `expected`
one for each component. Only those responsibilities depend on the first step.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastem.inference.covariance import Uncertainty
from fastem.inference.survey import Blocks, SurveyDesign
from fastem.inputs.columns import one_column
from fastem.inputs.covariates import read_covariates, triangular_factor
from fastem.inputs.stack import BLOCK, Stack
from fastem.inputs.strays import far_values, stray_levels
from fastem.mixture.analysis.bch import Assignment
from fastem.mixture.analysis.first_step import FirstStep, parts_of, second_options
from fastem.mixture.analysis.scores import summed_with_statistics
from fastem.mixture.analysis.shared import Partners, partners_in
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import named_arguments, read_values
from fastem.mixture.rows.compress import as_they_are
from fastem.mixture.rows.rows import Rows
from fastem.parallel.workers import Workers, spans
from fastem.problem.options import SAMPLING
from fastem.problem.solution import Solution

_MOST_OUTCOMES = 200


class Means(NamedTuple):
    """What a mixture estimates of an outcome in each of some data sets."""

    means: np.ndarray  # (sets, components, outcomes)
    cov: np.ndarray
    design_df: np.ndarray
    n_obs: np.ndarray
    n_empty: np.ndarray
    n_gaps: np.ndarray
    levels: tuple | None  # of a categorical outcome
    adjusted_for: list
    design: str  # "groups" or "covariates", if the fit had any
    cautions: list[str]


def outcome_means(
    mixture: Mixture, firsts: FirstStep, data: Mapping[str, object], weight_type: str | None, many: bool
) -> Means:
    data, workers, markers = named_arguments(mixture, data), Workers(), mixture.model._markers
    if data.get("covariates") is not None and not mixture.membership.covariate_names:
        raise TypeError("the fit does not depend on covariates. To adjust the means for them, give them as adjust_for=")
    reader = read_values(mixture, data, many)
    stack, is_sampled = reader.stack, second_options(mixture, firsts, data, reader, weight_type).weight_type == SAMPLING
    values, levels, cautions = _read_outcome(data["outcome"], stack, markers)
    is_known = ~np.isnan(values)
    titles, design = [], np.empty((stack.n_rows, 0))
    if data.get("adjust_for") is not None:
        covariates, columns, more = read_covariates(data["adjust_for"], "adjust_for", stack, markers)
        factor = triangular_factor(columns, is_known if reader.weights is None else is_known * reader.weights)
        design, titles = covariates.orthonormal([factor]).pass_terms(columns)[:, 1:], covariates.titles
        cautions += more
    n_at_once = 1 if is_sampled else BLOCK // 32 // int(np.diff(stack.bounds).max()) // len(levels or [0])

    def estimate(job: tuple[Solution, Uncertainty, int, slice]) -> tuple[np.ndarray, ...]:
        part, known, first_set, sets = job
        bounds = stack.bounds[first_set + sets.start : first_set + sets.stop + 1]
        first, own = part.take(np.arange(sets.start, sets.stop)), slice(bounds[0], bounds[-1])
        given = as_they_are(reader, bounds, workers)
        rows = given.reweighted((given.weights * is_known[own])[None], given.bounds)
        counted = given.reweighted((given.weights > 0)[None], given.bounds) if is_sampled else given
        n_obs, n_empty, n_gaps = map(
            counted.total, (is_known[own] & rows.occupied, ~rows.occupied, ~is_known[own] & rows.occupied)
        )

        found, outcomes = Assignment.of(mixture, rows, first), np.nan_to_num(values[own, None])
        outcomes = outcomes if levels is None else outcomes == np.arange(len(levels))
        regression = _Regression(found, outcomes[found.places], design[own][found.places])
        entries = mixture.profile_entries
        earlier = np.nan_to_num(known.covariances[sets][:, entries[:, None], entries])
        earlier[known.on_ridge[sets]] = np.nan
        partners = partners_in(mixture, first, known.of_model.covariances[sets.start], given) if is_sampled else None
        survey = SurveyDesign(is_sampled, n_obs, rows.clustering)
        cov = _covariance(mixture.plain, rows, regression, survey, earlier, partners)
        return regression.means, cov, rows.design_df, n_obs, n_empty, n_gaps

    jobs = [
        (first, known, sets.start, own)
        for first, known, sets in parts_of(firsts)
        for own in spans(first.data.n_sets, n_at_once)
    ]
    means, cov, design_df, n_obs, n_empty, n_gaps = map(np.concatenate, zip(*workers.map(estimate, jobs), strict=True))
    return Means(means, cov, design_df, n_obs, n_empty, n_gaps, levels, titles, mixture.membership.keyword, cautions)


def _read_outcome(outcome: object, stack: Stack, markers: tuple) -> tuple[np.ndarray, tuple | None, list[str]]:
    """Each row's number or the number of its level, with NaN for a gap; any levels; and cautions."""
    column, is_known = one_column(outcome, "outcome", stack, markers).without_gaps()
    values = np.full(stack.n_rows, np.nan)
    if column.is_numeric:
        values[is_known] = column.numbers()
        return values, None, far_values(column, "make it NaN")
    codes, levels = column.nominal()
    if len(levels) > _MOST_OUTCOMES:
        raise ValueError(f"outcome has {len(levels):,} levels; the limit is {_MOST_OUTCOMES}")
    values[is_known] = codes
    return values, levels, stray_levels(column, codes, levels)


class _Regression:
    """In the subscripts, s is a data set, r a row, k and j components, p a term and o an outcome."""

    def __init__(self, found: Assignment, outcomes: np.ndarray, design: np.ndarray) -> None:
        self.found, self._total = found, found.weights.sum(axis=1)[:, None, None]
        weights, sizes = found.weights[:, None], found.sizes[..., None]
        centre = weights @ outcomes / self._total
        self._design, outcomes = design - weights @ design / self._total, outcomes - centre
        self._unmixing = found.by_row(found.unmixing)
        averaging = self._unmixing.swapaxes(1, 2) * weights
        self._design_means, raw_means = averaging @ self._design, averaging @ outcomes

        weighted, between = self._design.swapaxes(1, 2) * weights, (sizes * self._design_means).swapaxes(1, 2)
        within = weighted @ self._design - between @ self._design_means
        # A term that one data set lacks gets no slope there.
        self._inverse = np.linalg.pinv(np.nan_to_num(within), rtol=1e-10, hermitian=True)
        self._slopes = self._inverse @ (weighted @ outcomes - between @ raw_means)
        self._adjusted, self._means = (
            outcomes - self._design @ self._slopes,
            raw_means - self._design_means @ self._slopes,
        )
        self.means = centre + self._means

    def influences(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """On the means: `direct` (s, r, k, o), and `expected` (s, r, j, k, o)."""
        unmixing, design, adjusted = (each[:, part] for each in (self._unmixing, self._design, self._adjusted))
        direct = unmixing[..., None] * adjusted[:, :, None]
        expected = unmixing[:, :, None, :, None] * self._means[:, None, :, None]
        if design.size:  # through the slopes, and through the average row
            bch_weights = unmixing * self.found.sizes[:, None]
            own_design, own_means = bch_weights @ self._design_means, bch_weights @ self._means
            levers = (self._design_means @ self._inverse).swapaxes(1, 2)
            direct -= ((design - own_design) @ levers)[..., None] * (adjusted - own_means)[:, :, None]
            direct += (design @ self._slopes / self._total)[:, :, None]
            apart = (self._design_means @ levers)[:, None] - (own_design @ levers)[:, :, None]
            expected -= apart[..., None] * (self._means[:, None] - own_means[:, :, None])[:, :, :, None]
        return direct, expected


def _covariance(
    plain: Mixture,
    rows: Rows,
    regression: _Regression,
    survey: SurveyDesign,
    earlier: np.ndarray,
    partners: Partners | None,
) -> np.ndarray:
    """Of the flattened means. `earlier` is that of the components.

    The equations of the rows' shares come last among the figures, until they are solved for.
    """
    found, n, entries = regression.found, plain.n_components, plain.profile_entries
    n_sets, n_means = len(earlier), regression.means[0].size
    n_figures = n_means + n
    sums, between = np.zeros((n_sets, plain.n_features, n_figures * n)), np.zeros((n_sets, n_figures, len(entries)))

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in spans(found.places.shape[1], max(BLOCK // (plain.n_features + n_figures * n) // n_sets, 64)):
            weights, shares = found.weights[:, part], found.shares[:, part]
            direct, expected = np.empty((*weights.shape, n_figures)), np.empty((*shares.shape, n_figures))
            own = regression.influences(part)
            direct[..., :n_means], expected[..., :n_means] = (
                own[0].reshape(*weights.shape, -1),
                own[1].reshape(*shares.shape, -1),
            )
            direct[..., n_means:], expected[..., n_means:] = found.theta[:, None, :n], np.eye(n)
            mean = np.einsum("srj,srjf->srf", shares, expected)
            # How each figure moves with each component's joint log-probability.
            moves = (mean[..., None] - expected.swapaxes(2, 3)) * (weights[..., None] * shares)[:, :, None]
            places = found.places[:, part]
            sums[:] += summed_with_statistics(plain, rows, found.theta, places, moves.reshape(*weights.shape, -1))
            if partners is not None:
                between[0] += (weights[0] * (direct - mean)[0].T) @ partners(part)
            yield weights, direct - mean

    units: Blocks = survey.by_unit(blocks())
    scatter = survey.covariance(units)
    by_entry = sums.reshape(n_sets, -1, n_figures, n).swapaxes(1, 2).reshape(n_sets, n_figures, -1)
    response = plain.space.blocks.gradient(found.theta[:, None], by_entry)[..., entries]
    crossed = response @ between.swapaxes(1, 2)
    total = scatter + response @ earlier @ response.swapaxes(1, 2) + crossed + crossed.swapaxes(1, 2)

    # The slopes in the shares' logarithms, of which the last stays where it is.
    shares, slopes = found.theta[:, :n, None], by_entry[..., : n - 1]
    of_shares = slopes[:, n_means:-1] + found.sizes[:, :-1, None] * (np.eye(n) - shares.swapaxes(1, 2))[:, :-1, :-1]
    solved = np.broadcast_to(np.eye(n_means, n_figures), (n_sets, n_means, n_figures)).copy()
    solved[..., n_means:-1] = -slopes[:, :n_means] @ np.linalg.pinv(of_shares)
    return solved @ total @ solved.swapaxes(1, 2)
