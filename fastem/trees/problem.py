"""A split multinomial as the search, inference and results see it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fastem.problem.model import Model
from fastem.problem.params import Shape
from fastem.problem.problem import Problem
from fastem.problem.roles import Scores, Storage
from fastem.trees.data import CellCounts
from fastem.trees.replicates import TreeReplicates
from fastem.trees.starts import TreeStarts
from fastem.trees.tables import TreeTables
from fastem.trees.tree import Trees


@dataclass(eq=False, kw_only=True)
class TreeProblem(Problem):
    trees: Trees

    @classmethod
    def of(cls, model: Model, trees: Trees, needs_names: bool) -> TreeProblem:
        return cls(
            trees=trees,
            model=model,
            layout=trees.layout,
            space=trees.space,
            starts=TreeStarts(trees),
            scores=_CellScores(trees),
            replicates=TreeReplicates(trees),
            tables=TreeTables(trees),
            storage=_CellStorage(trees, needs_names),
        )


class _CellScores(Scores[CellCounts]):
    """Each cell is a row."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees

    def by_unit(self, data: CellCounts, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        counts = data.counts.astype(float)
        yield counts, np.array(list(map(self._of_cells, counts, theta, strict=True)))

    def _of_cells(self, counts: np.ndarray, theta: np.ndarray) -> np.ndarray:
        trees, terms = self._trees, self._trees.terms
        term = np.arange(len(terms.coefficients)).repeat(np.diff(terms.first_factor))
        slopes = np.zeros((len(counts), len(theta)))
        np.add.at(slopes, (terms.cell_of_term[term], terms.factors), terms.values(theta)[term])
        scale = np.outer(terms.probabilities(theta), theta)
        scores = slopes / np.where(scale > 0, scale, 1)
        # The totals are fixed, so only the scatter within each tree counts.
        sums = np.add.reduceat(counts[:, None] * scores, trees.bounds[:-1])
        return scores - (sums / np.maximum(trees.totals(counts), 1)[:, None])[trees.tree_of]


class _CellStorage(Storage[CellCounts]):
    def __init__(self, trees: Trees, needs_names: bool) -> None:
        self._trees, self._needs_names = trees, needs_names

    def shape(self) -> Shape:
        return {"needs_names": self._needs_names}

    def to_arrays(self, data: CellCounts) -> dict[str, np.ndarray]:
        return {"counts": data.counts}

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> CellCounts:
        return self._trees.check(arrays["counts"], 0)
