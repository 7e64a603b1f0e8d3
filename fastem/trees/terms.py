"""The positive terms of a split multinomial, as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastem.inputs.distinct import owners_of, sums_within


class Terms(NamedTuple):
    """Cell c has terms first_term[c]..first_term[c + 1].

    Term t is coefficients[t] times theta[p] for each p in factors[first_factor[t]:first_factor[t + 1]], which are
    sorted. The distinct p of a cell's terms are entries[first_entry[c]:first_entry[c + 1]], sorted too.
    """

    first_term: np.ndarray
    coefficients: np.ndarray
    first_factor: np.ndarray
    factors: np.ndarray
    first_entry: np.ndarray
    entries: np.ndarray

    @classmethod
    def of(cls, cells: Sequence[dict]) -> Terms:
        """From each cell's {sorted entries of theta: coefficient}."""
        monomials = [monomial for cell in cells for monomial in cell]
        entries = [sorted({p for monomial in cell for p in monomial}) for cell in cells]
        coefficients = np.array([float(coefficient) for cell in cells for coefficient in cell.values()])
        return cls(
            _starts(cells), coefficients, _starts(monomials), _joined(monomials), _starts(entries), _joined(entries)
        )

    @property
    def cell_of_term(self) -> np.ndarray:
        return owners_of(self.first_term)

    def values(self, theta: np.ndarray) -> np.ndarray:
        """Each term at a point, or at each of a stack of them."""
        # `reduceat` needs an entry at every start, and does not give 1 for an empty product.
        factors = np.concatenate([theta[..., self.factors], np.ones((*theta.shape[:-1], 1))], axis=-1)
        products = np.multiply.reduceat(factors, self.first_factor, axis=-1)[..., :-1]
        return self.coefficients * np.where(np.diff(self.first_factor) > 0, products, 1.0)

    def probabilities(self, theta: np.ndarray) -> np.ndarray:
        return self.per_cell(self.values(theta))

    def per_cell(self, values: np.ndarray) -> np.ndarray:
        n_cells = len(self.first_term) - 1
        sums = sums_within(np.atleast_2d(values), self.cell_of_term, n_cells)
        return sums.reshape(*values.shape[:-1], -1)


def _starts(groups: Sequence) -> np.ndarray:
    return np.cumsum([0, *map(len, groups)])


def _joined(groups: Sequence) -> np.ndarray:
    return np.array([p for group in groups for p in group], np.int64)
