"""A split multinomial as the engine and the results see it."""

from typing import Any

import numpy as np

from fastem.algebra.equations import Equations
from fastem.engine.cells import CellCounts
from fastem.engine.problem import Problem
from fastem.inference.cell_sample import CellSample, Trees
from fastem.inference.design import Design
from fastem.inputs.checks import check_counts, numeric, whole_number
from fastem.inputs.layout import Layout
from fastem.plots import plot_cells


class Cells(Design):
    has_named_parameters = True

    def __init__(self, model: Any, equations: Equations) -> None:
        index = {name: np.array(entry) for name, entry in equations.entries.items()}
        super().__init__(model, Layout(index, equations.simplex, model.fixed, model.pseudocount))
        self.equations, self.terms, self.tree_bounds = equations, equations.terms, equations.tree_bounds
        self.few_starts = min(4 + 2 * self.space.n_params, 16)
        grouped = {name for group in equations.simplexes for name in group}
        self.count_places = {name: p if name in grouped else p + np.arange(2) for name, p in index.items()}
        self.is_possible = self.terms.probabilities(np.where(self.space.fixed == 0, 0.0, 1.0)) > 0

    def sample(self, data: CellCounts) -> CellSample:
        return CellSample(data, self.tree_bounds, self.is_possible)

    def adopt(self, data: CellCounts) -> CellCounts:
        return CellCounts(data.counts, self.terms)

    def plot(self, theta: np.ndarray, data: CellCounts, ax: Any) -> Any:
        totals = np.add.reduceat(data.counts[0], self.tree_bounds[:-1], dtype=float).repeat(np.diff(self.tree_bounds))
        names = self.equations.cell_names if self.equations.is_named else self.equations.texts
        return plot_cells(ax, names, data.counts[0], totals * self.terms.probabilities(theta))

    def covariance_places(self, entries: np.ndarray) -> np.ndarray:
        high = np.maximum.outer(entries, entries)
        return high * (high + 1) // 2 + np.minimum.outer(entries, entries)

    def is_concave(self, data: CellCounts) -> bool:
        return super().is_concave(data) or np.diff(self.terms.first_term).max() <= 1

    def random_starts(self, data: CellCounts, sets: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.space.normalise(rng.standard_exponential((len(sets), n, self.space.size)))

    def lead_from(self, other: Problem, theta: np.ndarray) -> np.ndarray | None:
        """Names that both models have keep their values, and the others start in the middle."""
        if not isinstance(other, Cells):
            return None
        lead = self.space.normalise(np.ones((len(theta), self.space.size)))
        for name, places in self.count_places.items():
            if name in other.count_places and places.shape == other.count_places[name].shape:
                lead[:, places] = theta[:, other.count_places[name]]
        return self.space.normalise(lead)

    def overparameterised(self, data: CellCounts) -> np.ndarray:
        freedom = self.is_possible.sum() - (len(self.tree_bounds) - 1)
        return np.full(data.n_sets, self.space.n_params > freedom and not self.space.pseudocount)

    def check(self, counts: np.ndarray, first: int | None) -> CellCounts:
        """These rows of counts, which begin at replicate `first` if there are many."""

        def locate(row: int, cell: int | None = None) -> str:
            replicate = [] if first is None else [f"replicate {first + row}"]
            return " of ".join([*([] if cell is None else [self.equations.describe(cell)]), *replicate])

        largest = check_counts(counts.reshape(-1), "counts", lambda i: locate(*divmod(i, counts.shape[1])))
        data = CellCounts.of(counts, largest, self.terms)
        if not data.counts.all() and not data.n_obs.all():
            raise ValueError(" in ".join(filter(None, ["counts are all zero", locate(int(data.n_obs.argmin()))])))
        if not self.is_possible.all() and (impossible := (counts > 0) & ~self.is_possible).any():
            row, cell = np.argwhere(impossible)[0]
            raise ValueError(f"{locate(row, cell)} has probability zero, but a count of {counts[row, cell]}")
        return data

    def replicator(self, theta: np.ndarray, totals: np.ndarray) -> Trees:
        return Trees(self.terms, self.tree_bounds, self.terms.probabilities(theta), totals)

    def tree_totals(self, n: Any) -> np.ndarray:
        n_trees = len(self.tree_bounds) - 1
        if not np.iterable(n):
            return np.full(n_trees, whole_number(n, "n"))
        if (totals := numeric(n, "n")).shape != (n_trees,):
            raise ValueError(f"n must be one total, or one for each of the {n_trees} trees, not shape {totals.shape}")
        if not check_counts(totals, "n", "tree {}".format):
            raise ValueError("n is 0 for every tree")
        return totals.astype(np.int64)
