"""A split multinomial within a larger one that was fitted to the same counts."""

from dataclasses import replace
from typing import cast

import numpy as np

from fastem.inputs.frames import positions
from fastem.parallel.workers import Workers
from fastem.problem.data import Simulator
from fastem.problem.options import Options
from fastem.problem.roles import Nesting
from fastem.problem.solution import Solution
from fastem.search.hints import NO_HINTS
from fastem.search.solve import ImpossibleDataError, solve
from fastem.solver.protocol import AUTO
from fastem.solver.space import Space
from fastem.trees.data import CellCounts
from fastem.trees.problem import TreeProblem
from fastem.trees.tables import TreeTables
from fastem.trees.tree import Trees

_MANY = 1e6  # observations, among which a model that lacks another shows it
_AS_GOOD_AS_ZERO = 1e-4


class TreeNesting(Nesting[CellCounts]):
    def __init__(self, null: TreeProblem, larger: TreeProblem) -> None:
        self._null, self._larger = null, larger

    def fingerprints(self, null_data: CellCounts, data: CellCounts) -> tuple[list, list] | None:
        null, larger = self._null.trees, self._larger.trees
        if not np.array_equal(null.bounds, larger.bounds):
            return None
        return [_moved(data, larger, null).counts[0]], [null_data.counts[0]]

    def is_special_case(self, theta: np.ndarray) -> bool:
        """Whether the larger model reproduces the null's cell probabilities, near its fit but off any zero."""
        null, larger = self._null.trees, self._larger.trees
        inside = null.space.normalise(theta + np.random.default_rng(0).uniform(0.05, 0.2, len(theta)))
        best = self._fitted_to(inside[None])
        return best is not None and bool(
            TreeTables(larger).saturated(cast(CellCounts, best.data), Workers(1))[0] - best.logliks[0] < 0.1
        )

    def _fitted_to(self, theta: np.ndarray) -> Solution | None:
        """The larger model's fits of the counts that these points of the null expect."""
        null, larger = self._null.trees, self._larger.trees
        expected = _MANY * null.terms.probabilities(theta)
        data = _moved(CellCounts(expected, null.terms), null, larger)
        unsmoothed = replace(self._larger, space=Space(larger.space.blocks, larger.space.fixed))
        try:
            return solve(unsmoothed, data, Options(AUTO, 1e-11, 10_000), 0, NO_HINTS, Workers(1))[0]
        except ImpossibleDataError:
            return None

    def points(self, theta: np.ndarray) -> np.ndarray | None:
        """The two may name their parameters differently. A fit only creeps to a boundary that fits exactly."""
        if not np.array_equal(self._null.trees.bounds, self._larger.trees.bounds):
            return None
        if (best := self._fitted_to(theta)) is None:
            return None
        return np.where(self._larger.space.free & (best.best.theta < _AS_GOOD_AS_ZERO), 0, best.best.theta)

    def simulator(self, null_data: CellCounts, data: CellCounts, theta: np.ndarray) -> Simulator:
        return self._null.replicates.simulator(null_data, theta)

    def for_both(self, drawn: CellCounts) -> tuple[CellCounts, CellCounts]:
        return drawn, _moved(drawn, self._null.trees, self._larger.trees)

    def leads(self, theta: np.ndarray) -> np.ndarray | None:
        return self._larger.starts.lead_from(self._null.starts, theta)


def _moved(data: CellCounts, source: Trees, target: Trees) -> CellCounts:
    """In the target's order of cells."""
    order = positions(target.equations.cell_names, source.equations.cell_names)
    return CellCounts(np.ascontiguousarray(data.counts[:, order]), target.terms)
