"""Counts with a column for each."""

import math

import numpy as np

from fastem.families.counts.dense_kernel import Columns
from fastem.families.counts.tables import CountTable
from fastem.families.counts.values import Counts
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import Selection, ValueReader
from fastem.parallel.workers import spans
from fastem.simd.compiler import kernel


class DenseCounts(Counts):
    @property
    def n_features(self) -> int:
        return len(self.columns) + 1

    def features(self, rows: Selection) -> np.ndarray:
        stored = self.stored[rows]
        features = np.ones((*stored.shape[:-1], self.n_features))
        features[..., 1:] = stored
        return features

    def row_cost(self, n_components: int, n_rows: int, with_pairs: bool) -> float:
        pairs = (n_components**2 + 2) * self.n_features**2 / 3 if with_pairs else 0
        return 30 + n_components * (25 + 3 * self.n_features) + pairs

    @property
    def kernel_values(self) -> Columns:
        return Columns(self.columns.view(np.uint8), self.columns.itemsize, self.n_features)

    @property
    def occupied(self) -> np.ndarray:
        return np.logical_or.reduce(self.columns[:, : self.n_rows])

    def _counts(self, rows: slice) -> np.ndarray:
        return self.columns[: len(self.columns) - self.n_further, : self.n_rows][:, rows]

    def totals(self, rows: slice) -> np.ndarray:
        return np.add.reduce(self._counts(rows), dtype=float)

    def log_coefficients(self, rows: slice) -> np.ndarray:
        return log_coefficients_of(self._counts(rows))

    def last_column(self, rows: slice) -> np.ndarray:
        return self.stored[rows, -1].astype(float)


class DenseReader(ValueReader):
    """Of checked counts, which go no higher than `largest` and become values of this `kind`."""

    def __init__(self, stack: Stack, counts: CountTable, largest: int, kind: type[DenseCounts]) -> None:
        self.stack, self._counts, self._kind = stack, counts, kind
        self.radices, self.dtype = [largest + 1] * counts.shape[1], count_dtype(largest)

    def read(self, rows: slice) -> np.ndarray:
        block = self._counts[rows]
        return (block if isinstance(block, np.ndarray) else block.toarray()).T.astype(self.dtype)

    def values(self, columns: np.ndarray) -> DenseCounts:
        return self._kind(columns)

    def keys(self, rows: slice) -> np.ndarray:
        """One column of whole numbers is its own keys."""
        counts = self._counts
        if (
            counts.shape[1] > 1
            or not isinstance(counts, np.ndarray)
            or counts.dtype.kind == "f"
            or not counts.dtype.isnative
        ):
            return super().keys(rows)
        return np.ascontiguousarray(counts[rows, 0]).view(f"u{counts.itemsize}")


def log_coefficients_of(faces: np.ndarray) -> np.ndarray:
    """The log multinomial coefficient of each column."""
    logs = np.empty(faces.shape[1])
    for rows in spans(len(logs), (1 << 20) // len(faces)):
        block = faces[:, rows].astype(float, order="C")
        _log_coefficients(block, np.empty(int(min(block.size // 8, block.max() * len(block) + 1))), logs[rows])
    return logs


def count_dtype(largest: float) -> type[np.generic]:
    """The smallest type that the kernel reads and that holds `largest`."""
    if largest < 2**16:
        return np.uint8 if largest < 2**8 else np.uint16
    return np.int32 if largest < 2**31 else np.float64


@kernel
def _log_coefficients(faces: np.ndarray, log_factorials: np.ndarray, out: np.ndarray) -> None:
    """`log_factorials` is scratch for a table."""
    for count in range(len(log_factorials)):
        log_factorials[count] = math.lgamma(count + 1.0)
    for i in range(len(out)):
        total, below = 0.0, 0.0
        for d in range(len(faces) + 1):  # the last turn is the total's
            value = faces[d, i] if d < len(faces) else total
            term = log_factorials[int(value)] if value < len(log_factorials) else math.lgamma(value + 1.0)
            out[i] = term - below
            total += value
            below += term
