"""The counts of a split multinomial, and its terms laid out for the kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastem.engine.data import Data, Pass
from fastem.engine.workers import Workers
from fastem.kernels.cells import cell_pass
from fastem.kernels.protocol import INFORMED


class Terms(NamedTuple):
    """See `cell_pass`."""

    first_term: np.ndarray
    coefficients: np.ndarray
    first_factor: np.ndarray
    factors: np.ndarray
    first_entry: np.ndarray
    entries: np.ndarray

    @classmethod
    def of(cls, cells: Sequence[dict]) -> "Terms":
        """From each cell's {sorted entries of theta: coefficient}."""
        monomials = [monomial for cell in cells for monomial in cell]
        entries = [sorted({p for monomial in cell for p in monomial}) for cell in cells]
        coefficients = np.array([float(coefficient) for cell in cells for coefficient in cell.values()])
        return cls(
            _starts(cells), coefficients, _starts(monomials), _joined(monomials), _starts(entries), _joined(entries)
        )

    @property
    def cell_of_term(self) -> np.ndarray:
        return np.arange(len(self.first_term) - 1).repeat(np.diff(self.first_term))

    def values(self, theta: np.ndarray) -> np.ndarray:
        """Each term at one point."""
        products = np.multiply.reduceat(np.append(theta[self.factors], 1.0), self.first_factor)[:-1]
        return self.coefficients * np.where(np.diff(self.first_factor) > 0, products, 1.0)

    def probabilities(self, theta: np.ndarray) -> np.ndarray:
        return self.per_cell(self.values(theta))

    def per_cell(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell_of_term, values, len(self.first_term) - 1)


def _starts(groups: Sequence) -> np.ndarray:
    return np.cumsum([0, *map(len, groups)])


def _joined(groups: Sequence) -> np.ndarray:
    return np.array([p for group in groups for p in group], np.int64)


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
        return lambda n_fits: cell_pass(thetas, statistics, sets, n_fits, task, self.counts, *self.terms)

    def n_covariances(self, size: int) -> int:
        return size * (size + 1) // 2

    def cost(self, size: int, task: int) -> float:
        plain = 30 * self.counts.shape[1] + 8 * len(self.terms.factors) + 1
        return plain + (task == INFORMED) * 3 * len(self.terms.factors) ** 2 / len(self.terms.coefficients)

    def take(self, sets: np.ndarray) -> Self:
        return replace(self, counts=self.counts[sets])

    @property
    def n_obs(self) -> np.ndarray:
        return np.einsum("sc->s", self.counts, dtype=float)

    @property
    def constants(self) -> np.ndarray:
        return np.zeros(self.n_sets)
