"""The counts of a split multinomial, and its terms laid out for the kernel."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.solver.compiled_pass import CompiledPass, Pass
from fastem.solver.protocol import COVARIANCES
from fastem.trees.kernel import cell_pass
from fastem.trees.terms import Terms


@dataclass(frozen=True, eq=False)
class CellCounts(Data):
    counts: np.ndarray  # (sets, cells), as int32 or float64
    terms: Terms

    @classmethod
    def of(cls, counts: np.ndarray, largest: int, terms: Terms) -> Self:
        return cls(counts.astype(np.int32 if largest < 2**31 else float, order="C"), terms)

    @property
    def n_sets(self) -> int:  # type: ignore[override]
        return len(self.counts)

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        return CompiledPass(cell_pass, (thetas, statistics, sets, task, self.counts, tuple(self.terms)))

    def cost(self, size: int, task: int) -> float:
        cost = 30.0 * self.counts.shape[1] + 8 * len(self.terms.factors) + 1
        if task == COVARIANCES:
            cost += 3 * len(self.terms.factors) ** 2 / len(self.terms.coefficients)
        return cost

    def take(self, sets: np.ndarray) -> Self:
        return replace(self, counts=self.counts[sets])

    @property
    def n_obs(self) -> np.ndarray:
        return np.einsum("sc->s", self.counts, dtype=float)
