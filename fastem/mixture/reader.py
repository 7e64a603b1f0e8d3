"""A mixture's data as the user holds them, read and checked one block of rows at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastem.inputs.stack import Stack
from fastem.mixture.annotations import Annotations
from fastem.mixture.rows import Rows


class RowReader(ABC):
    """Each row is a few small numbers, column c below radices[c]."""

    stack: Stack
    radices: list[int]
    dtype: Any
    weights: np.ndarray | None = None
    annotations: Annotations
    cautions: Sequence[str] = ()  # about values that may be mistakes
    may_repeat = True  # whether it is worth looking for equal rows

    @abstractmethod
    def read(self, rows: slice) -> np.ndarray:
        """These rows, checked: (columns, rows) of `dtype`."""

    @abstractmethod
    def to_rows(self, *fields: Any) -> Rows:
        """`Rows` from their fields, with `columns` as `read` gives them."""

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
