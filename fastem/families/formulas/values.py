"""Columns of numbers that are independent within a component, and follow one set of formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numba.core.dispatcher import Dispatcher

from fastem.families.formulas.kernel import FloatColumns, by_value, sweep_kernel
from fastem.inputs.checks import LARGEST_COUNT, refuse
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import Selection, ValueReader, Values
from fastem.simd.addresses import Implementation

_COST_PER_VALUE = 60


class Formulas:
    """For one value x, whose column has `n_entries` entries in the family's blocks: theta[0, 0], theta[1, 0], ...

    Three are compiled, for vectors and floats alike:
        log_density(x, theta) returns it.
        statistics(x, theta, out) puts in out[a] what x adds to entry a's sum: see `solver.kinds`.
        second_derivatives(x, theta, out) puts in out[a * n_entries + b] those of the log-density that involve a real
            number. A positive number enters by its logarithm.
    In NumPy, start(x) gives a list with an array for each entry: the sums from which to start a component near x.
    """

    def __init__(
        self,
        n_entries: int,
        log_density: Dispatcher,
        statistics: Dispatcher,
        second_derivatives: Dispatcher,
        start: Callable[[np.ndarray], list[np.ndarray]],
    ) -> None:
        self.n_entries, self.start, self.for_sweep = n_entries, start, sweep_kernel(log_density, statistics)
        self.statistics, self.second_derivatives = by_value(statistics), by_value(second_derivatives)


@dataclass(frozen=True, eq=False)
class FormulaValues(Values):
    """A family subclasses this, with its `formulas`."""

    formulas: ClassVar[Formulas]

    @property
    def n_features(self) -> int:
        return 1 + len(self.columns) * self.formulas.n_entries

    def for_sweep(self) -> tuple[Implementation, tuple]:
        return self.formulas.for_sweep, FloatColumns(self.columns.view(np.uint8), self.formulas.n_entries)

    def features(self, rows: Selection) -> np.ndarray:
        x = self.stored[rows]
        return np.concatenate([np.ones((*x.shape[:-1], 1)), *self.formulas.start(x)], axis=-1)

    def row_cost(self, n_components: int, n_rows: int, with_pairs: bool) -> float:
        return 30 + n_components * (25 + _COST_PER_VALUE * len(self.columns))

    @property
    def occupied(self) -> np.ndarray:
        return np.ones(self.n_rows, bool)

    def _applied(self, formula: Callable, rows: Selection, theta: np.ndarray, n_figures: int) -> np.ndarray:
        """(rows, columns, components, figures)."""
        x, n_entries, n = self.stored[rows], self.formulas.n_entries, theta.shape[1]
        out = np.zeros((*x.shape, n, n_figures))
        formula(x.repeat(n), np.ascontiguousarray(theta[1:].reshape(n_entries, -1).T), out.reshape(-1, n_figures))
        return out

    def statistics(self, rows: Selection, theta: np.ndarray) -> np.ndarray:
        each = self._applied(self.formulas.statistics, rows, theta, self.formulas.n_entries)
        own = each.transpose(0, 3, 1, 2).reshape(len(each), -1, theta.shape[1])
        return np.hstack([np.ones_like(own[:, :1]), own])

    def second_derivatives(self, rows: slice, theta: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        n_entries, n_columns, n = self.formulas.n_entries, len(self.columns), theta.shape[1]
        each = self._applied(self.formulas.second_derivatives, rows, theta, n_entries**2)
        sums = np.einsum("rjkf,rk->jkf", each, amounts).reshape(n_columns, n, n_entries, n_entries)
        within_columns = np.einsum("jkab,ji->kajbi", sums, np.eye(n_columns))
        return np.pad(within_columns.reshape(n, self.n_features - 1, -1), ((0, 0), (1, 0), (1, 0)))


class FloatReader(ValueReader):
    """Of a table of numbers, which become values of this `kind`."""

    dtype = np.float64

    def __init__(self, stack: Stack, table: np.ndarray, kind: type[FormulaValues]) -> None:
        self.stack, self._table, self._kind, self.radices = stack, table, kind, [LARGEST_COUNT] * table.shape[1]

    def read(self, rows: slice) -> np.ndarray:
        block = self._table[rows]
        refuse(~np.isfinite(block), block, f"{self.stack.name} must be finite", self.stack.locator(rows.start))
        return block.T.astype(float)

    def values(self, columns: np.ndarray) -> FormulaValues:
        return self._kind(columns)
