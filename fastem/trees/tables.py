"""A split multinomial's counts beside their saturated model."""

import numpy as np

from fastem.inputs.distinct import equal_rows
from fastem.inputs.stack import BLOCK
from fastem.parallel.workers import Workers, spans
from fastem.problem.data import plogp
from fastem.problem.roles import Contingency, Tables
from fastem.trees.data import CellCounts
from fastem.trees.tree import Trees


class TreeTables(Tables[CellCounts]):
    def __init__(self, trees: Trees) -> None:
        self._trees = trees

    def overparameterised(self, data: CellCounts) -> np.ndarray:
        space, df = self._trees.space, self._trees.is_possible.sum() - (len(self._trees.bounds) - 1)
        return np.full(data.n_sets, space.n_params > df and not space.pseudocount)

    def alike(self, data: CellCounts, theta: np.ndarray) -> list[np.ndarray]:
        most, has_counts = BLOCK // (1 + len(self._trees.terms.factors)), self._trees.totals(data.counts) > 0
        return [sets[part] for sets in equal_rows(has_counts) for part in spans(len(sets), most)]

    def contingency(self, data: CellCounts, theta: np.ndarray, workers: Workers) -> Contingency:
        trees = self._trees
        totals = trees.totals(data.counts)[:, trees.tree_of]
        cells, chances = trees.is_possible & (totals[0] > 0), trees.terms.probabilities(theta)
        observed, expected = data.counts[:, cells].astype(float), (totals * chances)[:, cells]
        present, multinomials = np.unique(trees.tree_of[cells], return_inverse=True)
        log_ratios = np.log(np.maximum(observed, 1) / np.maximum(expected, 1e-300))
        return Contingency(observed, log_ratios, cells.sum() - len(present), expected, observed, multinomials)

    def saturated(self, data: CellCounts, workers: Workers) -> np.ndarray:
        return plogp(data.counts).sum(axis=1) - plogp(self._trees.totals(data.counts)).sum(axis=1)
