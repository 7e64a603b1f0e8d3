"""Drawing the counts of a split multinomial."""

from collections.abc import Iterator

import numpy as np

from fastem.parallel.streams import multinomial
from fastem.problem.data import Simulator
from fastem.problem.roles import Replicates
from fastem.trees.data import CellCounts
from fastem.trees.tree import Trees


class CellSimulator(Simulator):
    """Each tree has its total, and its cells' chances are in proportion to `chances`: a row, or one a replicate."""

    def __init__(self, trees: Trees, chances: np.ndarray, totals: np.ndarray) -> None:
        self._terms, self._totals, self.values_per_set = trees.terms, totals.astype(np.int64), chances.shape[-1]
        self._chances = np.split(chances, trees.bounds[1:-1], axis=-1)

    def counts(self, n_sets: int, rng: np.random.Generator) -> np.ndarray:
        trees = zip(self._totals, self._chances, strict=True)
        # A tree without observations may have no chances either.
        return np.hstack(
            [multinomial(total, chances if total else chances + 1, n_sets, rng) for total, chances in trees]
        )

    def draw(self, n_sets: int, rng: np.random.Generator) -> CellCounts:
        return CellCounts.of(self.counts(n_sets, rng), int(self._totals.max()), self._terms)

    def raw(self, n_sets: int, n_wanted: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        yield self.counts(n_sets, rng)


class TreeReplicates(Replicates[CellCounts]):
    def __init__(self, trees: Trees) -> None:
        self._trees = trees

    def resampler(self, data: CellCounts) -> CellSimulator:
        return CellSimulator(self._trees, data.counts[0].astype(float), self._trees.totals(data.counts[0]))

    def simulator(self, data: CellCounts, theta: np.ndarray) -> CellSimulator:
        trees = self._trees
        return CellSimulator(trees, trees.terms.probabilities(theta), trees.totals(data.counts[0]))
