"""How the rows were drawn, which sets every sandwich and every design effect."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc

from fastem.inference.reference import rao_scott
from fastem.inputs.clusters import Clustering
from fastem.problem.options import SAMPLING
from fastem.problem.solution import Solution

# Consecutive rows: their weights (..., rows), and figures (..., rows, figures) whose weighted sums are of interest.
type Blocks = Iterable[tuple[np.ndarray, np.ndarray]]


class SurveyDesign(NamedTuple):
    """Independent rows, whose weights are frequencies or else a survey's; or one data set's clusters within strata.

    Its units are the clusters, if it has any, and otherwise the rows.
    """

    is_sampled: bool
    n_rows: np.ndarray  # of each data set
    clustering: Clustering | None = None
    df: float = np.inf

    @classmethod
    def of(cls, solution: Solution) -> SurveyDesign:
        data = solution.data
        return cls(solution.options.weight_type == SAMPLING, data.n_obs, data.clustering, data.design_df[0])

    def tested(self, statistics: np.ndarray, dfs: np.ndarray, rows: Callable[[], Blocks]) -> np.ndarray:
        """Score tests, as columns of statistics, df and p-values.

        A survey's are corrected, from its rows' scores (tests, rows, figures) in a basis where the model's variance
        is the identity.
        """
        if not self.is_sampled:
            return np.column_stack([statistics, dfs, chdtrc(np.maximum(dfs, 1), statistics)])
        blocks = list(rows())
        spreads = sum(np.einsum("trf,trf->tr", scores, scores) @ weights for weights, scores in blocks) / np.maximum(
            dfs, 1
        )
        # That the rows' scores spread more or less than the model expects is no effect of the design.
        effects = self.covariance(self.by_unit(blocks)) / np.maximum(spreads, 1e-9)[:, None, None]
        total, squares = effects.trace(axis1=1, axis2=2), (effects**2).sum(axis=(1, 2))
        pvalues = rao_scott(statistics, dfs, total, squares, self.df)
        return np.column_stack([statistics * dfs / np.where(total > 0, total, np.nan), dfs, pvalues])

    def by_unit(self, rows: Blocks) -> Blocks:
        if self.clustering is None:
            return rows
        weights, figures = zip(*rows, strict=True)
        by_row = np.moveaxis(np.concatenate(figures, axis=-2), -2, 0)
        totals = self.clustering.totals(np.concatenate(weights, axis=-1).ravel(), by_row)
        return [(np.ones(len(totals)), np.moveaxis(totals, 0, -2))]

    def covariance(self, units: Blocks) -> np.ndarray:
        """Of weighted sums that are expected to be zero."""
        roots = (self._root(*block) for block in units)
        return np.asarray(sum(root.swapaxes(-1, -2) @ root for root in roots))

    def _root(self, weights: np.ndarray, figures: np.ndarray) -> np.ndarray:
        if self.clustering is not None:
            return self.clustering.centred(figures) * np.sqrt(self.clustering.corrections)[:, None]
        if self.is_sampled:
            n = self.n_rows[:, None]
            weights = weights**2 * n / np.maximum(n - 1, 1)
        return np.sqrt(weights)[..., None] * figures
