"""Rows of categorical items, several to a byte."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastem.families.categorical.kernel import item_kernel
from fastem.families.categorical.packing import Packing, packing_for, table_capacity
from fastem.families.categorical.tables import Codes
from fastem.mixture.rows.values import Selection, Values, as_columns
from fastem.simd.addresses import Implementation

_MOST_LOG_PATTERNS = 200  # with more, ordinary rows may be too unlikely for products


@dataclass(frozen=True, eq=False)
class PackedItems(Values):
    packing: Packing

    takes_one_lane = has_pair_sums = True

    @property
    def n_features(self) -> int:
        return self.packing.n_features

    @property
    def has_products(self) -> bool:
        return self.packing.log_patterns < _MOST_LOG_PATTERNS

    def for_sweep(self) -> tuple[Implementation, tuple]:
        packing = self.packing
        tables = packing.offsets, packing.first_item, packing.places, packing.features_of, packing.first_sum
        return item_kernel, Codes(self.columns, *tables, self.n_features)

    def features(self, rows: Selection) -> np.ndarray:
        packing = self.packing
        if isinstance(rows, np.ndarray) and rows.size > self.n_rows:
            return self.features(slice(None))[rows]
        present = packing.features_of.take(self.stored[rows] + packing.offsets[:-1], axis=0)
        features = np.zeros((*present.shape[:-2], 1 + self.n_features))  # the first column takes the gaps
        firsts = np.arange(1, features.size + 1, features.shape[-1]).reshape(*present.shape[:-2], 1, 1)
        features.ravel()[firsts + present] = 1
        return features[..., 1:]

    def row_cost(self, n_components: int, n_rows: int, with_pairs: bool) -> float:
        cost = 30.0 + n_components * ((15 if self.has_products else 30) + 5 * len(self.columns))
        if with_pairs:
            sums = (len(self.packing.sizes) + 2) * len(self.columns) + 5 * self.packing.first_sum[-1] / max(n_rows, 256)
            cost += sums * (n_components * (n_components - 1) + 2)
        return cost

    @property
    def occupied(self) -> np.ndarray:
        if not self.packing.has_gaps.all():
            return np.ones(self.n_rows, bool)
        occupied = np.zeros(self.n_rows, bool)
        for codes, radix in zip(self.columns, self.packing.radices, strict=True):
            occupied |= codes[: self.n_rows] != radix - 1  # the last code is all gaps
        return occupied

    def table(self) -> np.ndarray:
        return self.packing.digits(self.stored)

    @property
    def least_part(self) -> int:
        return 128 * self.packing.capacity

    def repacked(self, n_rows: int) -> Self:
        if table_capacity(n_rows) >= self.packing.capacity:
            return self
        packing = packing_for(self.packing.sizes, self.packing.has_gaps, n_rows)
        return type(self)(as_columns(packing.pack(self.table()).T, np.uint8), packing)
