"""One family's values in some rows: as the user holds them, and laid out for the sweep."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy.sparse import csr_array, vstack

from fastem.inputs.stack import BLOCK, Stack
from fastem.parallel.workers import spans
from fastem.simd.addresses import Implementation
from fastem.simd.lanes import LANES

Selection = slice | np.ndarray  # of rows


def as_columns(table: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """(rows, width) transposed, with zeros after the last row so that a vector can be loaded at any row."""
    columns = np.zeros((table.shape[1], len(table) + LANES), dtype)
    columns[:, : len(table)] = table.T
    return columns


@dataclass(frozen=True, eq=False)
class Values(ABC):
    """The family has `n_features` parameters for each component, of which the first is the weight, or 1."""

    columns: np.ndarray  # see `as_columns`

    takes_one_lane = False
    has_pair_sums = False  # whether its kernel has `add_pairs`, for features that are the same in all components
    has_scores = False  # or else that and `add_crossed`, for those that are `covarying`

    @property
    def has_products(self) -> bool:
        """Whether its kernel can give densities, and not only their logarithms."""
        return False

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @abstractmethod
    def for_sweep(self) -> tuple[Implementation, tuple]:
        """An implementation of `FAMILY`, and the values that it takes."""

    @abstractmethod
    def features(self, rows: Selection) -> np.ndarray:
        """(..., features): the sums of a component that had only this row."""

    @abstractmethod
    def row_cost(self, n_components: int, n_rows: int, with_pairs: bool) -> float:
        """A rough count of the arithmetic for one of a data set's `n_rows`."""

    @property
    @abstractmethod
    def occupied(self) -> np.ndarray:
        """Which rows hold any observation."""

    @property
    def can_list_features(self) -> bool:
        """Whether `sparse_features` of all the rows would fit in memory."""
        return True

    def sparse_features(self, rows: np.ndarray) -> csr_array:
        """The same as a sparse matrix."""
        parts = spans(len(rows), BLOCK // self.n_features)
        return vstack([csr_array(self.features(rows[part])) for part in parts], "csr")

    def statistics(self, rows: np.ndarray | slice, theta: np.ndarray) -> np.ndarray:
        """What each row adds to each sum, under `theta` (features, components) as a pass takes it.

        The last axis is the components, or 1 where they all agree. By default it is the features.
        """
        return self.features(rows)[..., None]

    def second_derivatives(self, rows: slice, theta: np.ndarray, amounts: np.ndarray) -> np.ndarray | float:
        """Of the log-densities, summed with `amounts` (rows, components): (components, features, features).

        Only those that involve a real number count. The solver knows the rest.
        """
        return 0.0

    def constants(self, rows: slice) -> np.ndarray | float:
        """The part of these rows' log-densities that the kernel leaves out."""
        return 0.0

    def highest_logliks(self, rows: slice, theta: np.ndarray) -> np.ndarray | float:
        """What no component like those of `theta` could pass on these rows, without their `constants`."""
        return -self.constants(rows)

    def typical_rate(self, total: Callable[[np.ndarray], float]) -> np.ndarray | float:
        """The usual size of its rates, or of each feature's. `total` sums a figure for each row, with their weights."""
        return 1.0

    @property
    def covarying(self) -> np.ndarray:
        """The features whose covariances matter: all but the divisors of real numbers."""
        return np.arange(self.n_features)

    def to_pass(self, theta: np.ndarray) -> np.ndarray:
        """Parameters (..., features, components) as a pass takes them. See `Block.origins` and `Block.basis`."""
        return theta

    @property
    def n_rows(self) -> int:
        return self.columns.shape[1] - LANES

    @property
    def stored(self) -> np.ndarray:
        """(rows, columns), in the kernel's coding."""
        return self.columns[:, : self.n_rows].T

    def table(self) -> np.ndarray:
        """(rows, columns), as `Family.reader` takes them."""
        return self.stored

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"values": self.table()}

    @property
    def width(self) -> int:
        """The numbers in a row, once it is gathered with others."""
        return len(self.columns)

    @property
    def least_part(self) -> int:
        """Fewer rows than this are not worth a sweep's preparations."""
        return 2048

    def take(self, rows: Selection) -> Self:
        return replace(self, columns=as_columns(self.stored[rows], self.columns.dtype))

    def repacked(self, n_rows: int) -> Self:
        """In the layout that suits data sets of this many rows."""
        return self


class ValueReader(ABC):
    """Reads and checks the user's values a block of rows at a time. Column c of a row is below radices[c]."""

    stack: Stack
    radices: list[int]
    dtype: type[np.generic]
    cautions: Sequence[str] = ()  # about values that may be mistakes
    refusal = ""  # why these values cannot be fitted, though they can be scored
    may_repeat = True  # whether it is worth looking for equal rows
    most_keys = 1 << 16  # possible rows, up to which each may be counted

    @abstractmethod
    def read(self, rows: slice) -> np.ndarray:
        """These rows, checked: (columns, rows) of `dtype`."""

    @abstractmethod
    def values(self, columns: np.ndarray) -> Values:
        """From what `read` gave, padded as by `as_columns`."""

    @property
    def n_keys(self) -> int:
        """How many rows are possible, or some huge number."""
        return math.prod(self.radices[:64])

    def keys(self, rows: slice) -> np.ndarray:
        """Number these rows among the possible ones. A bad row may get a key out of range instead of an error."""
        columns = self.read(rows)
        keys = columns[0].astype(np.uint8 if self.n_keys < 256 else np.uint32)
        for column, radix in zip(columns[1:], self.radices[1:], strict=True):
            keys *= radix
            keys += column
        return keys

    def decode(self, keys: np.ndarray) -> np.ndarray:
        """The columns of the rows with these keys."""
        return np.array(np.unravel_index(keys, self.radices), self.dtype)
