"""How rows were drawn, which sets the middle of every sandwich."""

from typing import NamedTuple

import numpy as np


class SurveyDesign(NamedTuple):
    """Independent rows, whose weights are frequencies or else a survey's."""

    is_sampled: bool
    n_rows: np.ndarray | float  # of each data set

    def meat(self, weights: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """These rows' part of the covariance of two weighted sums that are zero at the estimate.

        `weights` is (..., rows), and the others are (..., rows, figures), with any data sets on the leading axis.
        """
        if self.is_sampled:
            n = np.asarray(self.n_rows, float)[..., None]
            weights = weights**2 * n / np.maximum(n - 1, 1)
        return left.swapaxes(-1, -2) @ (weights[..., None] * right)
