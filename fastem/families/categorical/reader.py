"""A table of categorical items, packed as it is read."""

import numpy as np

from fastem.families.categorical.categories import Categories, ItemValues
from fastem.families.categorical.packing import packing_for
from fastem.families.categorical.values import PackedItems
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import ValueReader


class ItemReader(ValueReader):
    """`raw` has a byte for each row and item: a digit (see `Packing`), or what stands for digit_of[item, byte]."""

    dtype = np.uint8

    def __init__(
        self, stack: Stack, raw: np.ndarray, sizes: np.ndarray, has_gaps: np.ndarray, digit_of: np.ndarray | None = None
    ) -> None:
        self.stack, self._raw = stack, raw
        self._digit_of = np.broadcast_to(np.arange(256), (len(sizes), 256)) if digit_of is None else digit_of
        self._packing = packing_for(sizes, has_gaps, stack.n_rows / stack.n_sets)
        self.radices, self._worth = self._packing.radices, self._packing.worth(self._digit_of)

    def read(self, rows: slice) -> np.ndarray:
        return self._packing.pack(self._raw[rows], self._worth)

    def values(self, columns: np.ndarray) -> PackedItems:
        return PackedItems(columns, self._packing)


def item_reader(values: ItemValues, categories: Categories) -> ItemReader:
    sizes = np.array([len(each) for each in categories])
    return ItemReader(values.responses.stack, values.responses.raw, sizes, values.has_gaps, values.digits(categories))
