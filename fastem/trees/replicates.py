"""Drawing the counts of a split multinomial."""

from collections.abc import Iterator

import numpy as np

from fastem.parallel.streams import multinomial
from fastem.solver.data import Replicator
from fastem.trees.data import CellCounts
from fastem.trees.terms import Terms


class Trees(Replicator):
    def __init__(self, terms: Terms, tree_bounds: np.ndarray, chances: np.ndarray, totals: np.ndarray) -> None:
        self._terms, self._totals, self._chances = (
            terms,
            totals.astype(np.int64),
            np.split(chances, tree_bounds[1:-1]),
        )
        self.values_per_set = len(chances)

    def counts(self, n_sets: int, rng: np.random.Generator) -> np.ndarray:
        trees = zip(self._totals, self._chances, strict=True)
        return np.hstack([multinomial(total, chances + (total == 0), n_sets, rng) for total, chances in trees])

    def draw(self, n_sets: int, rng: np.random.Generator) -> CellCounts:
        return CellCounts.of(self.counts(n_sets, rng), self._totals.max(), self._terms)

    def raw(self, n_sets: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        yield self.counts(n_sets, rng)
