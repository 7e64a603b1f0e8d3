"""The counts that a size and some predictors allow."""

import numpy as np

from fastem.families.glm.values import Form
from fastem.mixture.abilities import Outcomes
from fastem.mixture.rows.rows import Rows


class VisitOutcomes(Outcomes):
    """Of rows that are one visit each. A pattern is its size and predictors."""

    def __init__(self, form: Form) -> None:
        self._form, self.sizes = form, np.array([2 + form.n_predictors])
        self.needs_pearson = form.is_dispersed or form.response.are_coins

    def _highest(self, patterns: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """For each pattern, a count that is passed with a chance below 1e-15."""
        if self._form.response.are_coins:
            return patterns[:, 0]
        means = patterns[:, :1] * self._form.means(theta, patterns[:, 1:])
        excess = self._form.dispersions(theta) * means
        return np.ceil(means + 8 * np.sqrt(means * (1 + excess)) + 10 + 35 * excess).max(axis=1) * (patterns[:, 0] > 0)

    def count(self, patterns: np.ndarray, is_possible: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return 1 + self._highest(patterns, theta)

    def listing(self, pattern: np.ndarray, theta: np.ndarray) -> np.ndarray:
        counts = np.arange(1 + self._highest(pattern[None], theta)[0])
        patterns = np.broadcast_to(pattern, (len(counts), len(pattern)))
        return np.column_stack([counts, self._form.response.second(counts, patterns[:, 0]), patterns[:, 1:]])

    def can_occur(self, listed: Rows, is_possible: np.ndarray) -> np.ndarray:
        return np.ones(listed.n_rows, bool)

    def capped(self, table: np.ndarray, observed: np.ndarray, theta: np.ndarray) -> np.ndarray:
        if self._form.response.are_coins:
            return table
        highest = np.minimum(self._highest(table[:, 1:], theta), observed[:, 0].max() + 1.0)
        return np.column_stack([np.minimum(table[:, 0], highest), table[:, 1:]])

    def tails(self, rows: Rows, patterns: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Each data set of counts has its own."""
        return np.arange(len(theta))[:, None] * (0 if self._form.response.are_coins else 1)
