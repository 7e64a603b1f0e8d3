"""Multinomials whose cells are sums of terms, and the vector of their parameters. Each multinomial is a tree."""

import numpy as np

from fastem.inputs.checks import check_counts, numeric, whole_number
from fastem.inputs.distinct import owners_of
from fastem.problem.layout import Layout
from fastem.problem.model import Model
from fastem.solver.blocks import Blocks
from fastem.solver.kinds import Simplexes
from fastem.trees.data import CellCounts
from fastem.trees.equations import Equations


class Trees:
    def __init__(self, model: Model, equations: Equations) -> None:
        index = {name: np.array(entry) for name, entry in equations.entries.items()}
        grouped = {name for group in equations.simplexes for name in group}
        # A name outside the simplexes counts its successes, and then its failures.
        count_index = {name: p if name in grouped else p + np.arange(2) for name, p in index.items()}
        self.layout = Layout(index, count_index, Blocks([Simplexes(equations.simplex)]), model.fixed, model.pseudocount)
        self.space, self.equations, self.terms = self.layout.space, equations, equations.terms
        self.bounds = equations.tree_bounds
        self.tree_of = owners_of(self.bounds)  # for each cell
        self.is_possible = self.terms.probabilities(np.where(self.space.fixed == 0, 0.0, 1.0)) > 0

    def totals(self, counts: np.ndarray) -> np.ndarray:
        """Of each tree, along the last axis."""
        return np.add.reduceat(counts, self.bounds[:-1], axis=-1, dtype=float)

    def check(self, counts: np.ndarray, first: int | None) -> CellCounts:
        """These rows of counts, which begin at replicate `first` if there are many."""

        def locate(row: int, cell: int | None = None) -> str:
            names = [] if cell is None else [self.equations.describe(cell)]
            if first is not None:
                names.append(f"replicate {first + row}")
            return " of ".join(names)

        largest = check_counts(counts.reshape(-1), "counts", lambda i: locate(*divmod(i, counts.shape[1])))
        data = CellCounts.of(counts, largest, self.terms)
        if not data.counts.all() and not data.n_obs.all():
            raise ValueError(" in ".join(filter(None, ["counts are all zero", locate(int(data.n_obs.argmin()))])))
        if not self.is_possible.all() and (impossible := (counts > 0) & ~self.is_possible).any():
            row, cell = np.argwhere(impossible)[0]
            raise ValueError(f"{locate(row, cell)} has probability zero, but a count of {counts[row, cell]}")
        return data

    def checked_totals(self, n: object) -> np.ndarray:
        """From the `n` of a simulation."""
        n_trees = len(self.bounds) - 1
        if not np.iterable(n):
            return np.full(n_trees, whole_number(n, "n"))
        if (totals := numeric(n, "n")).shape != (n_trees,):
            raise ValueError(f"n must be one total, or one for each of the {n_trees} trees, not shape {totals.shape}")
        if not check_counts(totals, "n", "tree {}".format):
            raise ValueError("n is 0 for every tree")
        return totals.astype(np.int64)
