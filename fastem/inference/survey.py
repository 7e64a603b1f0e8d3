"""How the rows were drawn, which sets every sandwich and every design effect."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastem.problem.options import SAMPLING


class SurveyDesign(NamedTuple):
    """Independent rows, whose weights are frequencies or else a survey's."""

    is_sampled: bool
    n_rows: np.ndarray | float  # of each data set

    @classmethod
    def of(cls, weight_type: str, n_rows: np.ndarray | float) -> SurveyDesign:
        return cls(weight_type == SAMPLING, n_rows)

    def meat(self, weights: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """These rows' part of the covariance of two weighted sums that are zero at the estimate.

        `weights` is (..., rows), and the others are (..., rows, figures), with any data sets on the leading axis.
        """
        if self.is_sampled:
            n = np.asarray(self.n_rows, float)[..., None]
            weights = weights**2 * n / np.maximum(n - 1, 1)
        return left.swapaxes(-1, -2) @ (weights[..., None] * right)

    def sandwich(self, influences: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.ndarray:
        """The covariance of two estimates, from blocks of rows: their weights, and their influences on each."""
        return np.asarray(sum(self.meat(*rows) for rows in influences))
