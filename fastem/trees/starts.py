"""The starts of a split multinomial."""

import numpy as np

from fastem.problem.starts import Move, Parents, Starts
from fastem.trees.data import CellCounts
from fastem.trees.tree import Trees


class TreeStarts(Starts[CellCounts]):
    def __init__(self, trees: Trees) -> None:
        self._trees, self._space = trees, trees.space
        self.n_scouts = min(4 + 2 * trees.space.n_params, 16)

    def random(self, data: CellCounts, sets: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._space.normalise(rng.standard_exponential((len(sets), n, self._space.size)))

    def is_concave(self, data: CellCounts) -> bool:
        """So it is if no cell hides a split."""
        return self._space.n_params == 0 or np.diff(self._trees.terms.first_term).max() <= 1

    def moves(self, data: CellCounts) -> list[Move]:
        return [Move(self._redraw, 1)]

    def _redraw(self, parents: Parents, runs: np.ndarray) -> np.ndarray:
        """A parent with some of its simplexes drawn anew, and the others moved off their boundaries."""
        simplex, rng = self._space.simplex, parents.rng
        is_new = rng.random((len(runs), simplex.max() + 1)) < rng.uniform(0.2, 1, (len(runs), 1))
        fresh = self.random(parents.data, parents.sets[runs], 1, rng)[:, 0]
        return np.where(is_new[:, simplex], fresh, 0.9 * parents.couples(runs)[0] + 0.1 * fresh)

    def lead_from(self, other: Starts, theta: np.ndarray) -> np.ndarray | None:
        """Names that both models have keep their values, and the others start in the middle."""
        if not isinstance(other, TreeStarts):
            return None
        lead, theirs = np.tile(self._space.centre, (len(theta), 1)), other._trees.layout.count_index
        for name, places in self._trees.layout.count_index.items():
            if name in theirs and places.shape == theirs[name].shape:
                lead[:, places] = theta[:, theirs[name]]
        return self._space.normalise(lead)
