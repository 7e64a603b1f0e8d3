"""Finding the design of one fit within that of a larger fit of the same rows.

Fits merge and reorder their rows, so a column is known by how its values go with the rows' own.
"""

from typing import NamedTuple

import numpy as np

from fastem.inputs.covariates import MOST_COVARIATES, Columns
from fastem.inputs.distinct import matched_rows
from fastem.inputs.stack import BLOCK
from fastem.mixture.membership.base import Designed
from fastem.mixture.rows.rows import Rows
from fastem.parallel.workers import spans

_N_MARKS = 4


class NestedDesign(NamedTuple):
    """The inner membership's terms are the outer's times the matrix."""

    inner: Designed
    outer: Designed
    matrix: np.ndarray

    def design_of(self, designs: np.ndarray) -> Columns:
        """The inner design of rows that have these outer `designs`."""
        return self.inner.design_of(self.outer.terms(designs.T) @ self.matrix)

    def outer_rows(self, rows: np.ndarray) -> np.ndarray:
        """The outer membership's parameters that give the same chances as these of the inner."""
        return self.outer.rows_of(self.matrix @ self.inner.log_odds(rows))


def find_nested_design(
    inner: Rows, inner_values: np.ndarray, outer: Rows, outer_values: np.ndarray
) -> NestedDesign | None:
    """Both have a design, and values in the same columns. The result is a proposal, which the rows must bear out."""
    small, large = inner.membership, outer.membership
    assert isinstance(small, Designed) and isinstance(large, Designed)
    if max(small.n_terms, large.n_terms) > 1 + MOST_COVARIATES:
        return None
    candidates = large.implied_terms(outer.designs.T)
    wanted = _signatures(inner, inner_values, np.eye(small.n_terms))
    offered = _signatures(outer, outer_values, candidates)
    chosen = matched_rows(wanted, offered)
    matrix = np.column_stack([np.zeros(large.n_terms) if j is None else candidates[:, j] for j in chosen])
    if small.group_labels and chosen.count(None) == 1:  # the group that the other indicators leave
        matrix[:, chosen.index(None)] = candidates[:, 0] - matrix.sum(axis=1)
    elif None in chosen:
        return None
    return NestedDesign(small, large, matrix)


def _signatures(rows: Rows, values: np.ndarray, combinations: np.ndarray) -> np.ndarray:
    """Sums of each combination of terms, and of its size, times arbitrary functions of the values."""
    directions = np.random.default_rng(0).uniform(1, 2, (values.shape[1], _N_MARKS))
    sums = np.zeros((combinations.shape[1], 2, _N_MARKS))
    for part in spans(rows.n_rows, BLOCK // combinations.shape[1]):
        tamed = np.arcsinh(np.nan_to_num(values[part].astype(float)))
        marks = rows.weights[part, None] * np.sin(tamed @ directions + 1)
        columns = rows.membership.terms(rows.designs[part].T) @ combinations
        sums[:, 0] += columns.T @ marks
        sums[:, 1] += abs(columns).T @ abs(marks)
    return sums.reshape(len(sums), -1)
