"""A split multinomial's counts as a sample. Each tree is a stratum."""

from collections.abc import Iterator

import numpy as np

from fastem.engine.cells import CellCounts, Terms
from fastem.engine.sampling import multinomial
from fastem.inference.sample import Contingency, Replicator, Sample, plogp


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


class CellSample(Sample):
    def __init__(self, data: CellCounts, tree_bounds: np.ndarray, is_possible: np.ndarray) -> None:
        self._counts, self._terms = data.counts[0].astype(float), data.terms
        self._bounds, self._is_possible = tree_bounds, is_possible
        self._totals = np.add.reduceat(self._counts, tree_bounds[:-1])
        self._tree = np.arange(len(self._totals)).repeat(np.diff(tree_bounds))

    def resampler(self) -> Replicator:
        return Trees(self._terms, self._bounds, self._counts, self._totals)

    def simulator(self, theta: np.ndarray) -> Replicator:
        return Trees(self._terms, self._bounds, self._terms.probabilities(theta), self._totals)

    def table(self, theta: np.ndarray) -> Contingency:
        cells = self._is_possible & (self._totals[self._tree] > 0)
        expected = self._totals[self._tree] * self._terms.probabilities(theta)
        return Contingency(self._counts[cells], expected[cells], int(cells.sum()), int((self._totals > 0).sum()))

    def saturated(self, data: CellCounts) -> np.ndarray:
        return plogp(data.counts).sum(axis=1) - plogp(self._totals).sum()

    def scores(self, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        terms = self._terms
        term = np.arange(len(terms.coefficients)).repeat(np.diff(terms.first_factor))
        slopes = np.zeros((len(self._counts), len(theta)))
        np.add.at(slopes, (terms.cell_of_term[term], terms.factors), terms.values(theta)[term])
        scale = np.outer(terms.probabilities(theta), theta)
        scores = slopes / np.where(scale > 0, scale, 1)
        # The totals are fixed, so only the scatter within each tree counts.
        means = (
            np.add.reduceat(self._counts[:, None] * scores, self._bounds[:-1]) / np.maximum(self._totals, 1)[:, None]
        )
        yield self._counts, scores - means[self._tree]

    def fingerprint(self) -> list[np.ndarray]:
        return [self._bounds, self._counts]
