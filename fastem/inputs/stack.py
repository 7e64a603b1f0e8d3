"""One data set or many, as one run of rows."""

from collections.abc import Callable
from typing import TypeGuard

import numpy as np

from fastem.inputs.checks import NothingToFitError, check_counts, numeric, refuse, row_name, set_name, unwrapped
from fastem.parallel.workers import spans

BLOCK = 1 << 18  # values checked or converted at once, which bounds the temporary arrays


class Stack:
    """Data sets laid end to end: set s has rows bounds[s]..bounds[s + 1]."""

    def __init__(self, bounds: np.ndarray, many: bool, name: str) -> None:
        self.bounds, self.many, self.name = bounds, many, name
        self.n_sets = len(bounds) - 1
        self.n_rows = int(bounds[-1])
        if not self.n_rows:
            raise ValueError(f"{name} has no rows")
        if many and not np.diff(bounds).all():
            raise ValueError(f"{name} has no rows in replicate {np.diff(bounds).argmin()}")

    @classmethod
    def of(cls, data: object, name: str, row_ndim: int, many: bool) -> tuple[Stack, np.ndarray]:
        """The stack and the rows of numeric data whose rows have `row_ndim` axes."""
        if many:
            data = unwrapped(data)
        if many and is_ragged(data):
            sets = [
                shaped(numeric(each, f"{name}[{s}]"), f"{name}[{s}]", row_ndim, False) for s, each in enumerate(data)
            ]
            for s, each in enumerate(sets):
                if each.shape[1:] != sets[0].shape[1:]:
                    raise ValueError(f"{name}[{s}] has {each.shape[1]} columns, but {name}[0] has {sets[0].shape[1]}")
            return cls(np.cumsum([0, *map(len, sets)]), many, name), np.concatenate(sets)
        return cls.of_array(numeric(data, name), name, row_ndim, many)

    @classmethod
    def of_array(cls, array: np.ndarray, name: str, row_ndim: int, many: bool) -> tuple[Stack, np.ndarray]:
        array = shaped(array, name, row_ndim, many)
        if not many:
            return cls(np.array([0, len(array)]), many, name), array
        return cls(np.arange(len(array) + 1) * array.shape[1], many, name), array.reshape(-1, *array.shape[2:])

    @property
    def given(self) -> Stack:
        """The rows that the user gives a value for. See `Units`."""
        return self

    def from_given(self, values: np.ndarray, title: str) -> np.ndarray:
        """From a value for each of those."""
        return values

    def row_name(self, row: int) -> str:
        own = int(np.searchsorted(self.bounds, row, side="right")) - 1
        return row_name(row - self.bounds[own]) + (f" of {set_name(own)}" if self.many else "")

    def check_sets(self, n_fits: int) -> None:
        if self.n_sets != n_fits:
            raise ValueError(f"{self.name} has {self.n_sets} replicates, but there are {n_fits} fits")

    def locator(self, first: int = 0) -> Callable[[int], str]:
        """Names row i of a block that starts at row `first`."""
        return lambda i: self.row_name(first + i)

    def column(self, values: object, name: str) -> np.ndarray:
        """An argument with a value for each row. Replicates may share theirs, or have one each, as (replicates, 1)."""
        if self.many:
            values = unwrapped(values)
        if self.many and not is_ragged(values):
            array = numeric(values, name)
            lengths = np.diff(self.bounds)
            if array.shape == (self.n_sets, 1) or (array.shape == (self.n_sets,) and np.ptp(lengths)):
                return array.ravel().repeat(lengths)
            values = np.broadcast_to(array, (self.n_sets, len(array))) if array.ndim == 1 else array
        own, flat = Stack.of(values, name, 0, self.many)
        if own.n_sets != self.n_sets:
            raise ValueError(f"{name} has {own.n_sets} replicates, but {self.name} has {self.n_sets}")
        if (differs := own.bounds != self.bounds).any():
            s = differs.argmax() - 1
            where = f" in replicate {s}. For one value a replicate, use shape ({self.n_sets}, 1)" if self.many else ""
            given, needed = np.diff(own.bounds)[s], np.diff(self.bounds)[s]
            raise ValueError(f"{name} has {given} rows, but {self.name} has {needed}{where}")
        return flat

    def largest(self, counts: np.ndarray, name: str, least: int = 0) -> int:
        """Check that `counts` are whole numbers, block by block, and return the largest."""
        blocks = spans(len(counts), BLOCK * len(counts) // counts.size)
        return max(check_counts(counts[rows], name, self.locator(rows.start), least) for rows in blocks)

    def weights(self, sample_weight: object) -> np.ndarray | None:
        if sample_weight is None:
            return None
        weights = self.column(sample_weight, "sample_weight")
        if not 0 <= weights.min().item() <= weights.max().item() <= 1e30:
            bad = ~((weights >= 0) & (weights <= np.float64(1e30)))
            refuse(bad, weights, "sample_weight must be from 0 to 1e30", self.locator())
        has_no_weight = np.maximum.reduceat(weights, self.bounds[:-1]) < np.float64(1e-30)
        if has_no_weight.any():
            where = f" in replicate {has_no_weight.argmax()}" if self.many else ""
            raise NothingToFitError(f"sample_weight is zero (or below 1e-30) in every row{where}")
        return weights


class Subset(Stack):
    """Some rows of another, under the names that they have there."""

    def __init__(self, whole: Stack, is_kept: np.ndarray) -> None:
        self._whole, self._rows = whole, np.flatnonzero(is_kept)
        super().__init__(np.unique(np.searchsorted(self._rows, whole.bounds)), whole.many, whole.name)

    def row_name(self, row: int) -> str:
        return self._whole.row_name(self._rows[row])


def length_of(value: object) -> int:
    """-1 for a single value."""
    return len(value) if hasattr(value, "__len__") and getattr(value, "shape", None) != () else -1


def is_ragged(data: object) -> TypeGuard[list | tuple | np.ndarray]:
    """Whether this is a list of data sets of unequal size."""
    if isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 1):
        return len(set(map(length_of, data)) - {-1}) > 1
    return False


def shaped(array: np.ndarray, name: str, row_ndim: int, many: bool) -> np.ndarray:
    """Check the number of axes. A one-column table will do for a vector."""
    axes = ["replicates", "rows"] if many else ["rows"]
    if row_ndim:
        axes.append("columns")
    if not row_ndim and array.ndim == len(axes) + 1 and array.shape[-1] == 1:
        return array[..., 0]
    if array.ndim and not len(array):
        raise ValueError(f"{name} has no {axes[0]}")
    if array.ndim != len(axes):
        hint = "; fit_many takes several data sets" if array.ndim == len(axes) + 1 and not many else ""
        raise ValueError(f"{name} must have shape ({', '.join(axes)}), not {array.shape}{hint}")
    if row_ndim and not array.shape[-1]:
        raise ValueError(f"{name} has no columns")
    return array
