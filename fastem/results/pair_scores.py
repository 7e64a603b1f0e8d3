"""Score tests of each pair of items, of whatever kinds.

Where one of the two is Gaussian or Poisson, the alternative is that their residuals covary within the classes. The
score's variance is that of the rows' own scores, once the part that the estimates take up is regressed out.
"""

import numpy as np

from fastem.families.categorical.dependence import NO_TEST, categorical_pairs
from fastem.families.categorical.family import Categorical
from fastem.inference.covariance import covariance_root
from fastem.inference.survey import SurveyDesign
from fastem.inputs.checks import fits_in_memory
from fastem.inputs.frames import has_names
from fastem.inputs.variation import SHARED
from fastem.mixture.abilities import Measured
from fastem.mixture.analysis.scores import row_scores
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.reports import responsibilities
from fastem.mixture.rows.rows import Rows
from fastem.mixture.varying import item_families
from fastem.solver.protocol import FLOOR

MOST_PAIRS = 125_000
_LEAST_VARIANCE = 1e-6  # of a score, below which it has nothing to test


def local_dependence(
    mixture: Mixture, rows: Rows, theta: np.ndarray, covariance: np.ndarray, survey: SurveyDesign
) -> dict[str, np.ndarray]:
    """Columns that name each pair, with its test. All the families are `Items`, and `covariance` is the model's."""
    families = item_families(mixture)
    variation, places = families[0].own.variation, np.concatenate([family.own.places for family in families])
    if not 0 < len(places) * (len(places) - 1) // 2 <= MOST_PAIRS:
        raise ValueError(f"local_dependence needs from 1 to {MOST_PAIRS:,} pairs of items")
    found, n_categorical = np.tile(NO_TEST, (len(places), len(places), 1)), 0
    if isinstance(families[0], Categorical):
        n_categorical = len(families[0].sizes)
        if n_categorical > 1:
            pairs = np.triu_indices(n_categorical, 1)
            found[pairs] = categorical_pairs(mixture, families[0].sizes, rows, theta, covariance, survey)
    if n_categorical < len(places):
        tests = _ResidualTests(mixture, rows, theta, covariance, survey)
        for item in range(max(n_categorical, 1), len(places)):
            found[:item, item] = tests.with_earlier(item)
    groups = np.array(variation.items)[places, 1]
    can_meet = (groups[:, None] == groups) | (np.minimum.outer(groups, groups) == SHARED)
    pairs = np.nonzero(np.triu(can_meet, 1))
    names = np.array(list(map(str, variation.titles)) if has_names(variation.titles) else variation.titles)
    (first, second), (statistics, dfs, pvalues) = np.sort(places[np.array(pairs)], axis=0), found[pairs].T
    return {
        "first": names[first],
        "second": names[second],
        "statistic": statistics,
        "df": dfs.astype(np.int64),
        "pvalue": pvalues,
    }


class _ResidualTests:
    def __init__(
        self, mixture: Mixture, rows: Rows, theta: np.ndarray, covariance: np.ndarray, survey: SurveyDesign
    ) -> None:
        self._survey = survey
        fits_in_memory(64 * rows.n_rows * len(theta), "local_dependence")
        self._shares, self._weights = responsibilities(rows, theta), rows.weights
        each = [
            residuals
            for (family, own), table in zip(mixture.by_family(theta), rows.tables(), strict=True)
            for residuals in _residuals(family, own, table)
        ]
        self._residuals, self._bounds = np.concatenate(each), np.cumsum([0, *map(len, each)])
        scores = row_scores(mixture, rows, theta, slice(None), self._shares) @ covariance_root(covariance)[0]
        values, axes = np.linalg.eigh(scores.T @ (self._weights[:, None] * scores))
        is_kept = values > 1e-10 * values.max(initial=0)
        self._scores = scores @ (axes[:, is_kept] / np.sqrt(values[is_kept]))
        # A row that sways the estimates has too small a residual.
        self._inflation = 1 / np.maximum(1 - (self._scores**2).sum(axis=1), 0.1)

    def with_earlier(self, item: int) -> np.ndarray:
        """The tests of a Gaussian or Poisson item with each item before it."""
        first = self._bounds[item]
        products = np.einsum("rk,crk->cr", self._shares * self._residuals[first], self._residuals[:first])
        totals = products @ self._weights
        products -= (products * self._weights) @ self._scores @ self._scores.T
        products *= np.sqrt(self._inflation)
        bounds = zip(self._bounds[:item], self._bounds[1:], strict=False)
        return np.array([self._test(totals[first:stop], products[first:stop].T) for first, stop in bounds])

    def _test(self, score: np.ndarray, by_row: np.ndarray) -> np.ndarray:
        variances, axes = np.linalg.eigh((by_row.T * self._weights) @ by_row)
        if not (is_kept := variances > _LEAST_VARIANCE).any():
            return np.array(NO_TEST)
        whitening = axes[:, is_kept] / np.sqrt(variances[is_kept])
        statistic = ((score[None] @ whitening) ** 2).sum(axis=1)
        return self._survey.tested(
            statistic, is_kept.sum(keepdims=True), lambda: [(self._weights, by_row[None] @ whitening)]
        )[0]


def _residuals(family: object, theta: np.ndarray, table: np.ndarray) -> list[np.ndarray]:
    """For each item: (its df, rows, classes), with 0 in a gap. A measurement's are in standard deviations."""
    if isinstance(family, Measured):
        means, variances = family.moments(theta)
        residuals = (family.measurements(table).T[..., None] - means[:, None]) / np.sqrt(variances + FLOOR)[:, None]
        return list(np.nan_to_num(residuals)[:, None])
    assert isinstance(family, Categorical)
    items = zip(table.T, np.split(theta, np.cumsum(family.sizes)[:-1]), strict=True)
    return [
        ((digits == np.arange(1, len(probs))[:, None])[..., None] - probs[1:, None]) * (digits < len(probs))[:, None]
        for digits, probs in items
    ]
