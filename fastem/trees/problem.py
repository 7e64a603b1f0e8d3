"""A split multinomial as the solver and the results see it. Each tree is a stratum."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fastem.inputs.checks import check_counts, numeric, whole_number
from fastem.inputs.distinct import equal_rows
from fastem.inputs.frames import positions
from fastem.inputs.stack import BLOCK
from fastem.parallel.workers import Workers, spans
from fastem.plots.fits import plot_cells
from fastem.search.solve import ImpossibleDataError, solve
from fastem.solver.chart import triangle_places
from fastem.solver.data import plogp
from fastem.solver.layout import Layout
from fastem.solver.options import Options
from fastem.solver.problem import Contingency, Problem
from fastem.solver.protocol import AUTO
from fastem.solver.space import Space
from fastem.trees.data import CellCounts
from fastem.trees.equations import Equations
from fastem.trees.replicates import Trees

_MANY = 1e6  # observations, among which a model that lacks another shows it


class Cells(Problem):
    has_named_parameters = may_have_mirrors = True

    def __init__(self, model: Any, equations: Equations) -> None:
        index = {name: np.array(entry) for name, entry in equations.entries.items()}
        super().__init__(model, Layout(index, equations.simplex, model.fixed, model.pseudocount))
        self.equations, self.terms, self.tree_bounds = equations, equations.terms, equations.tree_bounds
        self._tree = np.arange(len(self.tree_bounds) - 1).repeat(np.diff(self.tree_bounds))  # of each cell
        self.few_starts = min(4 + 2 * self.space.n_params, 16)
        grouped = {name for group in equations.simplexes for name in group}
        self.count_places = {name: p if name in grouped else p + np.arange(2) for name, p in index.items()}
        self.is_possible = self.terms.probabilities(np.where(self.space.fixed == 0, 0.0, 1.0)) > 0

    def _totals(self, counts: np.ndarray) -> np.ndarray:
        """Of each tree, along the last axis."""
        return np.add.reduceat(counts, self.tree_bounds[:-1], axis=-1, dtype=float)

    def resampler(self, data: CellCounts) -> Trees:
        return Trees(self.terms, self.tree_bounds, data.counts[0].astype(float), self._totals(data.counts[0]))

    def simulator(self, data: CellCounts, theta: np.ndarray) -> Trees:
        return self.replicator(theta, self._totals(data.counts[0]))

    def alike_tables(self, data: CellCounts, theta: np.ndarray) -> list[np.ndarray]:
        most = BLOCK // (1 + len(self.terms.factors))
        return [sets[part] for sets in equal_rows(self._totals(data.counts) > 0) for part in spans(len(sets), most)]

    def contingency(self, data: CellCounts, theta: np.ndarray, workers: Workers) -> Contingency:
        totals = self._totals(data.counts)[:, self._tree]
        cells, chances = self.is_possible & (totals[0] > 0), self.terms.probabilities(theta)
        observed, expected = data.counts[:, cells].astype(float), (totals * chances)[:, cells]
        trees, strata = np.unique(self._tree[cells], return_inverse=True)
        log_ratios = np.log(np.maximum(observed, 1) / np.maximum(expected, 1e-300))
        return Contingency(observed, log_ratios, cells.sum() - len(trees), expected, observed, strata)

    def saturated(self, data: CellCounts, workers: Workers) -> np.ndarray:
        return plogp(data.counts).sum(axis=1) - plogp(self._totals(data.counts)).sum(axis=1)

    def scores(self, data: CellCounts, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        terms, counts = self.terms, data.counts[0].astype(float)
        term = np.arange(len(terms.coefficients)).repeat(np.diff(terms.first_factor))
        slopes = np.zeros((len(counts), len(theta)))
        np.add.at(slopes, (terms.cell_of_term[term], terms.factors), terms.values(theta)[term])
        scale = np.outer(terms.probabilities(theta), theta)
        scores = slopes / np.where(scale > 0, scale, 1)
        # The totals are fixed, so only the scatter within each tree counts.
        sums = np.add.reduceat(counts[:, None] * scores, self.tree_bounds[:-1])
        yield counts, scores - (sums / np.maximum(self._totals(counts), 1)[:, None])[self._tree]

    def fingerprint(self, data: CellCounts) -> list[np.ndarray]:
        return [self.tree_bounds, data.counts[0]]

    def shape(self) -> dict[str, Any]:
        return {"needs_names": self.model._needs_names}

    def to_arrays(self, data: CellCounts) -> dict[str, np.ndarray]:
        return {"counts": data.counts}

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> CellCounts:
        return self.check(arrays["counts"], 0)

    def adopt(self, data: CellCounts, other: Problem) -> CellCounts | None:
        if not isinstance(other, Cells) or not np.array_equal(other.tree_bounds, self.tree_bounds):
            return None
        order = positions(self.equations.cell_names, other.equations.cell_names)
        return CellCounts(np.ascontiguousarray(data.counts[:, order]), self.terms)

    def contains(self, other: Problem, theta: np.ndarray) -> bool:
        """Whether this model reproduces the other's cell probabilities, at a point off any boundary near its fit."""
        assert isinstance(other, Cells)
        inside = other.space.normalise(theta + np.random.default_rng(0).uniform(0.05, 0.2, len(theta)))
        data = self.adopt(CellCounts(_MANY * other.terms.probabilities(inside)[None], other.terms), other)
        assert data is not None
        unsmoothed = copy.copy(self)
        unsmoothed.space = Space(self.space.simplex, self.space.fixed, 0.0)
        try:
            (best,) = solve(unsmoothed, data, Options(AUTO, 1e-8, 10_000), 0, None, Workers(1))
        except ImpossibleDataError:
            return False
        return bool(self.saturated(data, Workers(1))[0] - best.logliks[0] < 0.1)

    def plot(self, theta: np.ndarray, data: CellCounts, ax: Any, intervals: Callable[[], np.ndarray]) -> Any:
        totals = self._totals(data.counts[0])[self._tree]
        numbers = np.arange(len(self._tree)) - self.tree_bounds[self._tree]
        unnamed = [
            f"{tree}." * (len(self.tree_bounds) > 2) + str(cell) for tree, cell in zip(self._tree, numbers, strict=True)
        ]
        names = self.equations.cell_names if self.equations.is_named else unnamed
        return plot_cells(ax, names, data.counts[0], totals * self.terms.probabilities(theta))

    def covariance_places(self, entries: np.ndarray) -> np.ndarray:
        return triangle_places(entries)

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
