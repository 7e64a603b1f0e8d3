"""Reading heads out of tosses."""

import numpy as np

from fastem.families.counts.dense import count_dtype
from fastem.families.counts.tables import FEWEST_NUMBERED
from fastem.families.multinomial.values import DenseFaces
from fastem.inputs.checks import check_counts, check_totals, refuse, whole_number
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import ValueReader


class CoinReader(ValueReader):
    """Rows are (heads, tails). With one number of tosses, the heads are themselves the keys."""

    def __init__(self, heads: object, tosses: object, many: bool) -> None:
        self.stack, self._heads = Stack.of(heads, "heads", 0, many)
        is_one_number = isinstance(tosses, int) or not np.iterable(tosses)
        self._tosses = None if is_one_number else self.stack.column(tosses, "tosses")
        if self._tosses is None:
            self._most = whole_number(tosses, "tosses")
        else:
            self._most = self.stack.largest(self._tosses, "tosses")
            if self._tosses.min() == self._most:
                self._tosses = None
        self.radices, self.dtype = [self._most + 1] * 2, count_dtype(self._most)

    def check_totals(self) -> None:
        """Of many data sets, the first is looked at, unless it is so short that this may be chance."""
        n = int(self.stack.bounds[1])
        if self._tosses is None or (self.stack.many and n < FEWEST_NUMBERED):
            return
        tosses = self._tosses[:n]
        if max(tosses[0], tosses[-1]) == (tosses.max() if self.stack.many else self._most):
            check_totals(np.column_stack([self._heads[:n], tosses]), "heads and tosses")

    def read(self, rows: slice) -> np.ndarray:
        heads, locate = self._heads[rows], self.stack.locator(rows.start)
        columns = np.empty((2, len(heads)), self.dtype)
        columns[1] = self._most if self._tosses is None else self._tosses[rows]
        if check_counts(heads, "heads", locate) > self._most or self._tosses is not None:
            refuse(heads > columns[1], heads, "heads must be at most tosses", locate)
        columns[0] = heads
        columns[1] -= columns[0]
        return columns

    def values(self, columns: np.ndarray) -> DenseFaces:
        return DenseFaces(columns)

    @property
    def n_keys(self) -> int:
        return self._most + 1 if self._tosses is None else super().n_keys

    def keys(self, rows: slice) -> np.ndarray:
        if self._tosses is not None:
            return super().keys(rows)
        heads = self._heads[rows]
        # Read as unsigned, a negative number is out of range, unless the range is wider than the type.
        if heads.dtype.kind == "f" or not heads.dtype.isnative or self._most >> (8 * heads.itemsize - 1):
            return self.read(rows)[0].view(f"u{np.dtype(self.dtype).itemsize}")
        return np.ascontiguousarray(heads).view(f"u{heads.itemsize}")

    def decode(self, keys: np.ndarray) -> np.ndarray:
        if self._tosses is not None:
            return super().decode(keys)
        return np.array([keys, self._most - keys], self.dtype)
