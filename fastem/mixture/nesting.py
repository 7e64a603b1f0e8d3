"""Finding the design of one fit within that of a larger fit of the same rows.

Fits merge and reorder their rows, so a column is known by how its values go with the rows' own.
"""

from typing import NamedTuple

import numpy as np

from fastem.inputs.stack import BLOCK
from fastem.mixture.designs import MOST_COVARIATES
from fastem.mixture.membership import Columns, Groups, Logit
from fastem.mixture.rows import Rows
from fastem.parallel.workers import spans

_N_MARKS, _ROUNDING = 4, 1e-9


class Nesting(NamedTuple):
    """The inner membership's terms are the outer's times the matrix."""

    inner: Groups | Logit
    outer: Groups | Logit
    matrix: np.ndarray

    def design_of(self, designs: np.ndarray) -> Columns:
        """The inner design of rows that have these outer `designs`."""
        return self.inner.design_of(self.outer.terms(designs.T) @ self.matrix)

    def outer_rows(self, rows: np.ndarray) -> np.ndarray:
        """The outer membership's parameters that give the same chances as these of the inner."""
        return self.outer.rows_of(self.matrix @ self.inner.log_odds(rows))


def find_nesting(inner: Rows, inner_values: np.ndarray, outer: Rows, outer_values: np.ndarray) -> Nesting | None:
    """Both have a design, and values in the same columns. The result is a proposal, which the rows must bear out."""
    small, large = inner.membership, outer.membership
    assert isinstance(small, Groups | Logit) and isinstance(large, Groups | Logit)
    if max(small.n_terms, large.n_terms) > 1 + MOST_COVARIATES:
        return None
    candidates = _candidates(large, outer.designs)
    wanted = _signatures(inner, inner_values, np.eye(small.n_terms))
    offered = _signatures(outer, outer_values, candidates)
    chosen: list[int | None] = []
    for signature in wanted:
        same = np.flatnonzero(abs(offered - signature).max(axis=1) <= _ROUNDING * abs(signature).max())
        chosen.append(next((j for j in same.tolist() if j not in chosen), None))
    matrix = np.column_stack([np.zeros(large.n_terms) if j is None else candidates[:, j] for j in chosen])
    if isinstance(small, Groups) and chosen.count(None) == 1:  # the group that the other indicators leave
        matrix[:, chosen.index(None)] = candidates[:, 0] - matrix.sum(axis=1)
    elif None in chosen:
        return None
    return Nesting(small, large, matrix)


def _candidates(membership: Groups | Logit, designs: np.ndarray) -> np.ndarray:
    """Combinations of the terms, (terms, candidates): the constant, each term, and the indicators that they imply."""
    terms = np.eye(membership.n_terms)
    if isinstance(membership, Groups):
        return np.column_stack([terms.sum(axis=1), terms])
    low, high = designs.min(axis=0), designs.max(axis=0)
    is_highest = (terms[:, 1:] - terms[:, :1] * low) / np.where(high > low, high - low, 1)  # if it has two values
    stops = np.cumsum([1, *(1 if levels is None else len(levels) - 1 for levels in membership.levels)])
    is_first_level = terms[:, :1] - np.add.reduceat(terms, stops[:-1], axis=1)
    return np.column_stack([terms, is_highest, terms[:, :1] - is_highest, is_first_level])


def _signatures(rows: Rows, values: np.ndarray, combinations: np.ndarray) -> np.ndarray:
    """Sums of each combination of terms, and of its size, times arbitrary functions of the values."""
    directions = np.random.default_rng(0).uniform(1, 2, (values.shape[1], _N_MARKS))
    sums = np.zeros((combinations.shape[1], 2, _N_MARKS))
    for part in spans(rows.n_rows, BLOCK // combinations.shape[1]):
        marks = rows.weights[part, None] * np.sin(np.log1p(values[part].astype(float)) @ directions + 1)
        columns = rows.membership.terms(rows.designs[part].T) @ combinations
        sums[:, 0] += columns.T @ marks
        sums[:, 1] += abs(columns).T @ abs(marks)
    return sums.reshape(len(sums), -1)
