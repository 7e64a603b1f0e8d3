"""Rows of categorical items, several to a byte."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastem.engine.rows import Rows, as_columns
from fastem.kernels.compiler import read_only
from fastem.kernels.items import item_pass
from fastem.kernels.packing import pack
from fastem.kernels.protocol import INFORMED


class Packing:
    """Groups neighbouring items into mixed-radix codes. An item's digit is its category, or sizes[j] for a gap."""

    def __init__(self, sizes: np.ndarray, has_gaps: np.ndarray, n_rows: float) -> None:
        self.sizes, self.has_gaps, self.capacity = sizes, has_gaps, _capacity(n_rows)
        self._radices = sizes + has_gaps
        self.radices: list[int] = []
        first_item: list[int] = []
        units = []
        for j, radix in enumerate(self._radices.tolist()):
            if not j or self.radices[-1] * radix > self.capacity or j - first_item[-1] == 8:
                first_item.append(j)
                self.radices.append(1)
            units.append(self.radices[-1])
            self.radices[-1] *= radix
        self._first_item, self._units = np.array([*first_item, len(sizes)]), np.array(units)
        self._group = np.arange(len(first_item)).repeat(np.diff(self._first_item))
        self.first_feature = 1 + np.cumsum(sizes) - sizes
        self.offsets = np.cumsum([0, *self.radices])

    @cached_property
    def features_of(self) -> np.ndarray:
        """See `kernels.items`. The first group also carries the constant feature."""
        group = np.arange(len(self.radices)).repeat(self.radices)
        items = self._first_item[group, None] + np.arange(np.diff(self._first_item).max())
        inside = items < self._first_item[group + 1, None]
        items = np.where(inside, items, 0)
        digits = (np.arange(len(group)) - self.offsets[group])[:, None] // self._units[items] % self._radices[items]
        features = np.where(inside & (digits < self.sizes[items]), self.first_feature[items] + digits, -1)
        return np.column_stack([np.where(group == 0, 0, -1), features]).astype(np.int32)

    @cached_property
    def first_sum(self) -> np.ndarray:
        """Sums for the information matrix are kept for each code, then for each feature with each earlier group's
        code. Those of feature a are first_sum[a]..first_sum[a + 1]."""
        return np.cumsum([self.offsets[-1], 0, *self.offsets[self._group].repeat(self.sizes).tolist()])

    def worth(self, digit_of: np.ndarray) -> np.ndarray:
        """What each byte of each item adds to its group's code, if it stands for digit_of[j, byte]."""
        return (digit_of * self._units[:, None]).astype(np.uint8)

    def pack(self, raw: np.ndarray, worth: np.ndarray | None = None) -> np.ndarray:
        """Codes (groups, rows) from bytes (rows, items), which without `worth` are digits."""
        worth = self.worth(np.arange(256)) if worth is None else worth
        codes = np.empty((len(self.radices), len(raw)), np.uint8)
        pack(read_only(np.ascontiguousarray(raw, np.uint8)), worth, self._first_item, codes)
        return codes

    def digits(self, codes: np.ndarray) -> np.ndarray:
        """From codes (..., groups) to digits (..., items)."""
        return (codes[..., self._group] // self._units.astype(np.uint16) % self._radices.astype(np.uint16)).astype(
            np.uint8
        )


def _capacity(n_rows: float) -> int:
    """A larger table saves look-ups, but every pass must fill it."""
    return 27 if n_rows < 10_000 else 81 if n_rows < 40_000 else 256


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemRows(Rows):
    packing: Packing

    _kernel = staticmethod(item_pass)

    @property
    def n_features(self) -> int:
        return int(self.packing.first_feature[-1] + self.packing.sizes[-1])

    @property
    def least_part(self) -> int:
        return 128 * self.packing.capacity

    def digits(self, rows: Any = slice(None)) -> np.ndarray:
        return self.packing.digits(self.values[rows])

    def features(self, rows: slice | np.ndarray) -> np.ndarray:
        packing = self.packing
        present = packing.features_of[self.values[rows] + packing.offsets[:-1]]
        features = np.zeros((*present.shape[:-2], self.n_features + 1))  # the last column takes the gaps
        np.put_along_axis(features, present.reshape(*present.shape[:-2], -1), 1, axis=-1)
        return features[..., :-1]

    def row_cost(self, n_components: int, task: int) -> float:
        n_items = len(self.packing.sizes)
        sums = (n_items + 2) * len(self.columns) + 5 * self.packing.first_sum[-1] / max(self.rows_per_set, 256)
        pairs = sums * (n_components * (n_components - 1) / 2 + 1) if task == INFORMED else 0
        return 30 + n_components * (30 + 5 * len(self.columns)) + pairs

    @property
    def _own_arguments(self) -> tuple:
        return self.columns, self.packing.offsets, self.packing.features_of, self.packing.first_sum

    @property
    def occupied(self) -> np.ndarray:
        if not self.packing.has_gaps.all():
            return np.ones(self.n_rows, bool)
        all_gaps = np.array(self.packing.radices) - 1
        occupied = np.zeros(self.n_rows, bool)
        for codes, nothing in zip(self.columns, all_gaps.tolist(), strict=True):
            occupied |= codes[: self.n_rows] != nothing
        return occupied

    def repacked(self) -> Self:
        n_rows = self.rows_per_set
        if _capacity(n_rows) >= self.packing.capacity:
            return self
        packing = Packing(self.packing.sizes, self.packing.has_gaps, n_rows)
        return replace(self, columns=as_columns(packing.pack(self.digits()).T, np.uint8), packing=packing)
