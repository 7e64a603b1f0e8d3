"""Rows of categorical items, several to a byte."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastem.families.categorical.kernel import Codes, item_pass
from fastem.families.categorical.packing import Packing, table_capacity
from fastem.mixture.rows import Rows, as_columns
from fastem.solver.protocol import COVARIANCES


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemRows(Rows):
    packing: Packing

    _kernel = staticmethod(item_pass)
    takes_one_lane = True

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
        pairs = sums * (n_components * (n_components - 1) / 2 + 1) if task == COVARIANCES else 0
        return 30 + n_components * (30 + 5 * len(self.columns)) + pairs

    @property
    def kernel_values(self) -> Codes:
        packing = self.packing
        return Codes(self.columns, packing.offsets, packing.features_of, packing.first_sum, self.n_features)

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
        if table_capacity(n_rows) >= self.packing.capacity:
            return self
        packing = Packing(self.packing.sizes, self.packing.has_gaps, n_rows)
        return replace(self, columns=as_columns(packing.pack(self.digits()).T, np.uint8), packing=packing)
