"""Rows that share a component, as a person's visits do."""

from collections.abc import Sequence

import numpy as np

from fastem.inputs.checks import brief, fits_in_memory, is_missing
from fastem.inputs.columns import one_column
from fastem.inputs.distinct import owners_of
from fastem.inputs.stack import Stack


class Units(Stack):
    """Its rows are the units of the `given` ones. Given row r is visit visits[r] of unit of_row[r].

    A data set's units go from the fewest visits to the most, so that neighbours have about as many.
    """

    def __init__(self, given: Stack, labels: object) -> None:
        column = one_column(labels, "units", given)
        codes = np.unique(column.numbers(), return_inverse=True)[1] if column.is_numeric else column.labels()[0]
        sets = owners_of(given.bounds)
        keys = sets * (int(codes.max()) + 1) + codes
        _, firsts, of_row, lengths = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        order = np.lexsort([firsts, lengths, sets[firsts]])
        super().__init__(np.searchsorted(sets[firsts], np.arange(given.n_sets + 1)), given.many, given.name)
        self._given, self._labels, self._firsts, self.lengths = given, column.values, firsts[order], lengths[order]
        self.of_row, self.visits = np.argsort(order)[of_row], np.empty(given.n_rows, np.int64)
        starts = (np.cumsum(self.lengths) - self.lengths).repeat(self.lengths)
        self.visits[np.argsort(self.of_row, kind="stable")] = np.arange(given.n_rows) - starts

    @property
    def given(self) -> Stack:
        return self._given

    def row_name(self, row: int) -> str:
        return self._given.row_name(self._firsts[row])

    def column(self, values: object, name: str) -> np.ndarray:
        return self.from_given(self._given.column(values, name), name)

    def from_given(self, values: np.ndarray, title: str) -> np.ndarray:
        known = values
        if values.dtype == object:
            known = np.fromiter((None if is_missing(each) else each for each in values), object, len(values))
        firsts = known[self._firsts][self.of_row]
        if (differs := (known != firsts) & ((known == known) | (firsts == firsts))).any():
            row = int(differs.argmax())
            raise ValueError(
                f"{title} must be the same in all rows of a unit, but unit {brief(self._labels[row])} has "
                f"{brief(firsts[row])} in {self.row_name(self.of_row[row])} and {brief(values[row])} in "
                f"{self._given.row_name(row)}"
            )
        return values[self._firsts]

    def side_by_side(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """(visits × columns, units), with zeros for the visits that a unit lacks."""
        shape = int(self.lengths.max()), len(columns), self.n_rows
        fits_in_memory(
            32 * shape[0] * shape[1] * shape[2], f"giving every unit room for the longest one's {shape[0]:,} rows"
        )
        table = np.zeros(shape)
        for j, column in enumerate(columns):
            table[self.visits, j, self.of_row] = column
        return table.reshape(-1, self.n_rows)


def in_units(stack: Stack, labels: object) -> Stack:
    return stack if labels is None else Units(stack, labels)
