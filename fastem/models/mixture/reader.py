"""A mixture's data as the user holds them, read and checked one block of rows at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastem.inputs.factors import one_column
from fastem.inputs.stack import Stack
from fastem.models.mixture.designs import component_names
from fastem.models.mixture.membership import POOLED, Columns, Membership
from fastem.models.mixture.rows import Rows
from fastem.simd.lanes import LANES


class RowReader(ABC):
    """Each row is a few small numbers, column c below radices[c]."""

    stack: Stack
    radices: list[int]
    dtype: Any
    weights: np.ndarray | None = None
    labels: np.ndarray | None = None
    membership: Membership = POOLED
    design: Columns | None = None
    may_repeat = True  # whether it is worth looking for equal rows

    @abstractmethod
    def read(self, rows: slice) -> np.ndarray:
        """These rows, checked: (columns, rows) of `dtype`."""

    @abstractmethod
    def to_rows(self, *fields: Any) -> Rows:
        """`Rows` from their fields, with `columns` as `read` gives them."""

    def annotate(self, data: Mapping[str, Any], n_components: int, names: tuple) -> None:
        """Take the `labels` of a call's data, which may be among the components' `names`."""
        labels = data.get("labels")
        if names and labels is not None and component_names(labels, self.stack):
            labels = one_column(labels, "labels", self.stack).codes((*names, -1), self.stack)
            self.labels = np.where(labels < len(names), labels, -1)
        else:
            self.labels = self.stack.labels(labels, n_components)

    def finished(self, rows: Rows, design: Columns | None) -> Rows:
        """With their design, which is given as columns of just these rows."""
        if design is None:
            return rows
        columns = np.zeros((len(design), rows.n_rows + LANES))
        for target, column in zip(columns, design, strict=True):
            target[: rows.n_rows] = column
        return replace(rows, membership=self.membership, design=columns)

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
