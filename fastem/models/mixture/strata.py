"""A mixture's rows as contingency tables. Rows with one pattern, that are all labelled or all not, form a stratum."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastem.models.mixture.rows import Rows
from fastem.parallel.workers import Workers
from fastem.solver.data import Data, plogp
from fastem.solver.problem import Contingency

if TYPE_CHECKING:
    from fastem.models.mixture.problem import MixtureProblem


class Strata(NamedTuple):
    patterns: np.ndarray
    is_labelled: np.ndarray
    of_row: np.ndarray

    @classmethod
    def of(cls, problem: "MixtureProblem", rows: Rows) -> "Strata":
        patterns = problem.patterns(problem.values(at_hand(rows)))
        labelled = np.zeros(rows.n_rows, bool) if rows.labels is None else rows.labels >= 0
        first, which = distinct(np.column_stack([patterns, labelled]))
        return cls(patterns[first], labelled[first], which)

    def n_cells(self, problem: "MixtureProblem", is_possible: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            n_labels = np.where(self.is_labelled, problem.n_components, 1)
            return np.minimum(problem.count(self.patterns, is_possible) * n_labels, 1e300)


def at_hand(data: Data) -> Rows:
    if not isinstance(data, Rows):
        raise ValueError("this needs the distinct rows in memory, but the fit left them in chunks. Fit a NumPy array")
    return data


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row, in sorted order, and which of those each row is."""
    rows = np.ascontiguousarray(np.packbits(rows, axis=1) if rows.dtype == bool else rows)
    _, first, which = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return first, which


def row_logliks(rows: Rows, theta: np.ndarray) -> np.ndarray:
    return rows.report(theta, Workers())[:, -1] + rows.constants_of(slice(None))


def _cells(problem: "MixtureProblem", rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    values = problem.values(rows)
    return distinct(values if rows.labels is None else np.column_stack([values, rows.labels.astype(np.int16)]))


def contingency(problem: "MixtureProblem", data: Rows, theta: np.ndarray) -> Contingency:
    strata = Strata.of(problem, data)
    first, cell = _cells(problem, data)
    observed, totals = np.bincount(cell, data.weights), np.bincount(strata.of_row, data.weights)
    expected = totals[strata.of_row[first]] * np.exp(row_logliks(data, theta)[first])
    is_possible = (problem.matrices(problem.space.fixed)[1:] != 0).any(axis=1)
    n_cells = math.fsum(strata.n_cells(problem, is_possible)[totals > 0])
    return Contingency(observed[observed > 0], expected[observed > 0], n_cells, int((totals > 0).sum()))


def saturated(problem: "MixtureProblem", data: Rows) -> np.ndarray:
    def entropy(group: np.ndarray) -> np.ndarray:
        if data.shares_rows:
            frequencies = data.frequencies if data.is_weighted else data.weights[None]
            return np.array([plogp(np.bincount(group, own)).sum() for own in frequencies])
        sets = np.arange(data.n_sets).repeat(np.diff(data.bounds))
        first, which = distinct(np.column_stack([sets, group]))
        return np.bincount(sets[first], plogp(np.bincount(which, data.weights)))

    return entropy(_cells(problem, data)[1]) - entropy(Strata.of(problem, data).of_row)


def fingerprint(problem: "MixtureProblem", data: Rows) -> list[np.ndarray]:
    labels = at_hand(data).labels
    labels = np.full(data.n_rows, -1) if labels is None else labels
    cells = np.column_stack([problem.values(data), labels]).astype(np.int64)[data.weights > 0]
    first, which = distinct(cells)
    return [cells[first], np.bincount(which, data.weights[data.weights > 0])]
