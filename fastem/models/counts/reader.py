"""Reading counts of faces, and heads out of tosses."""

from typing import Any

import numpy as np

from fastem.inputs.checks import brief, check_counts, check_totals, refuse, whole_number
from fastem.inputs.stack import Stack
from fastem.models.counts.rows import CountRows, count_dtype
from fastem.models.mixture.reader import RowReader
from fastem.models.mixture.rows import Rows

_FEWEST_NUMBERED = 20  # rows


class DiceReader(RowReader):
    def __init__(self, stack: Stack, counts: np.ndarray) -> None:
        self.stack, self._counts = stack, counts
        largest = self.stack.largest(self._counts, "counts")
        self.radices, self.dtype = [largest + 1] * self._counts.shape[1], count_dtype(largest)

    def read(self, rows: slice) -> np.ndarray:
        return self._counts[rows].T.astype(self.dtype)

    def to_rows(self, *fields: Any) -> Rows:
        return CountRows(*fields)


class CoinReader(RowReader):
    """Rows are (heads, tails). With one number of tosses, the heads are themselves the keys."""

    def __init__(self, heads: Any, tosses: Any, many: bool) -> None:
        self.stack, self._heads = Stack.of(heads, "heads", 0, many)
        self._tosses = (
            self.stack.column(tosses, "tosses") if not isinstance(tosses, int) and np.iterable(tosses) else None
        )
        if self._tosses is None:
            self._most = whole_number(tosses, "tosses")
        else:
            self._most = self.stack.largest(self._tosses, "tosses")
            if self._tosses.min() == self._most:
                self._tosses = None
        self.radices, self.dtype = [self._most + 1] * 2, count_dtype(self._most)

    def check_totals(self) -> None:
        tosses = self._tosses
        if tosses is not None and not self.stack.many and self._most in (tosses[0], tosses[-1]):
            check_totals(np.column_stack([self._heads, tosses]), "heads and tosses")

    def read(self, rows: slice) -> np.ndarray:
        heads, locate = self._heads[rows], self.stack.locator(rows.start)
        columns = np.empty((2, len(heads)), self.dtype)
        columns[1] = self._most if self._tosses is None else self._tosses[rows]
        if check_counts(heads, "heads", self.stack.locator(rows.start)) > self._most or self._tosses is not None:
            refuse(heads > columns[1], heads, "heads must be at most tosses", locate)
        columns[0] = heads
        columns[1] -= columns[0]
        return columns

    def to_rows(self, *fields: Any) -> Rows:
        return CountRows(*fields)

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


def check_stray_counts(counts: np.ndarray, names: list | None) -> None:
    """Refuse one data set's row of totals, and a column that numbers its rows."""
    check_totals(counts, "counts")
    if len(counts) >= _FEWEST_NUMBERED:
        for j in np.flatnonzero((np.diff(counts[:_FEWEST_NUMBERED].astype(float), axis=0) == 1).all(axis=0)):
            if counts.shape[1] > 2 and len(np.unique(counts[:, j])) == len(counts):
                column = j if names is None else brief(names[j])
                raise ValueError(f"column {column} of counts numbers the rows. If it is an ID, leave it out")
