"""The strata of a mixture's data: rows with one pattern and design, that are all labelled or all not."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastem.inputs.distinct import distinct
from fastem.mixture.annotations import Annotations
from fastem.mixture.compress import as_they_are
from fastem.mixture.rows import NO_FREQUENCIES, Rows
from fastem.parallel.workers import Workers
from fastem.solver.data import Data

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem


class Strata(NamedTuple):
    patterns: np.ndarray
    is_labelled: np.ndarray
    designs: np.ndarray
    of_row: np.ndarray

    @classmethod
    def of(cls, problem: "MixtureProblem", rows: Rows) -> "Strata":
        patterns = problem.patterns(problem.values(at_hand(rows)))
        labelled = rows.annotations.labels >= 0
        first, which = distinct(with_design(np.column_stack([patterns, labelled]), rows))
        return cls(patterns[first], labelled[first], rows.designs[first], which)

    def n_cells(self, problem: "MixtureProblem", theta: np.ndarray, is_possible: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            n_labels = np.where(self.is_labelled, problem.n_components, 1)
            return np.minimum(problem.count(self.patterns, is_possible, theta) * n_labels, 1e300)

    def take(self, strata: np.ndarray) -> "Strata":
        return Strata(self.patterns[strata], self.is_labelled[strata], self.designs[strata], self.of_row[:0])

    def listed(self, problem: "MixtureProblem", theta: np.ndarray) -> tuple[Rows, list[int]]:
        """Every row that each stratum allows, and how many those are."""
        values, labels = [], []
        for pattern, is_labelled in zip(self.patterns, self.is_labelled, strict=True):
            listing = problem.listing(pattern, theta)
            own = np.arange(problem.n_components) if is_labelled else np.array([-1])
            values.append(listing.repeat(len(own), axis=0))
            labels.append(np.tile(own, len(listing)))
        lengths = list(map(len, values))
        known = np.concatenate(labels) if self.is_labelled.any() else None
        annotations = Annotations.of(sum(lengths), known, problem.membership, self.designs.repeat(lengths, axis=0).T)
        reader = problem.reader(np.concatenate(values), annotations)
        return as_they_are(reader, reader.stack.bounds, Workers(1)), lengths


def with_design(columns: np.ndarray, rows: Rows) -> np.ndarray:
    return np.column_stack([columns, rows.designs]) if rows.has_design else columns


def at_hand(data: Data) -> Rows:
    if not isinstance(data, Rows):
        raise ValueError("this needs the distinct rows in memory, but the fit left them in chunks. Fit a NumPy array")
    return data


def row_logliks(rows: Rows, theta: np.ndarray) -> np.ndarray:
    """Each row's under each fit: (fits, rows)."""
    copies = rows
    if len(theta) > 1:
        numbers = np.tile(np.arange(rows.n_rows), len(theta))
        copies = rows.select(numbers, NO_FREQUENCIES, np.arange(len(theta) + 1) * rows.n_rows)
    logliks = copies.report_each(theta, Workers())[:, -1].reshape(len(theta), -1)
    return logliks + rows.constants_of(slice(None))


def fingerprint(problem: "MixtureProblem", data: Rows) -> list[np.ndarray]:
    cells = at_hand(data).annotations.beside(problem.values(data))[data.weights > 0]
    first, which = distinct(cells)
    return [cells[first], np.bincount(which, data.weights[data.weights > 0])]
