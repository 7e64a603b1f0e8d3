"""A mixture's data as the user holds them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastem.inputs.stack import Stack
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.values import ValueReader, Values, as_columns


@dataclass(eq=False)
class RowReader:
    """A reader for each family, with the rows' weights and annotations."""

    readers: Sequence[ValueReader]
    annotations: Annotations
    weights: np.ndarray | None = None

    @property
    def stack(self) -> Stack:
        return self.readers[0].stack

    @property
    def width(self) -> int:
        return sum(len(reader.radices) for reader in self.readers)

    @cached_property
    def n_keys(self) -> int:
        return math.prod(reader.n_keys for reader in self.readers)

    def read(self, rows: slice) -> list[np.ndarray]:
        return [reader.read(rows) for reader in self.readers]

    def keys(self, rows: slice) -> np.ndarray:
        """See `ValueReader.keys`."""
        if len(self.readers) == 1:
            return self.readers[0].keys(rows)
        keys = [reader.keys(rows).astype(np.int64) for reader in self.readers]
        if any(own.max() >= reader.n_keys for own, reader in zip(keys, self.readers, strict=True)):
            self.read(rows)  # raises, and names the bad row
        return np.ravel_multi_index(keys, [reader.n_keys for reader in self.readers]).astype(np.uint32)

    def decode(self, keys: np.ndarray) -> list[np.ndarray]:
        if len(self.readers) == 1:
            return [self.readers[0].decode(keys)]
        each = np.unravel_index(keys, [reader.n_keys for reader in self.readers])
        return [reader.decode(own) for reader, own in zip(self.readers, each, strict=True)]

    def values(self, columns: Sequence[np.ndarray]) -> tuple[Values, ...]:
        """From what `read` or `decode` gave."""
        pairs = zip(self.readers, columns, strict=True)
        return tuple(reader.values(as_columns(own.T, reader.dtype)) for reader, own in pairs)
