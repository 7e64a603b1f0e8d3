"""Counts that are nearly all zeros, held as their other entries."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.sparse import csr_array, hstack
lazy from scipy.special import gammaln

from fastem.families.counts.dense import count_dtype
from fastem.families.counts.sparse_kernel import Entries
from fastem.families.counts.tables import CountTable
from fastem.families.counts.values import Counts
from fastem.inputs.checks import LARGEST_COUNT
from fastem.inputs.stack import BLOCK, Stack
from fastem.mixture.rows.values import Selection, ValueReader
from fastem.parallel.workers import spans

_STORED = ("data", "indices", "indptr")
_MOST_DENSE = 1 << 27  # values that may be written out in full
_ENTRIES_PER_FEATURE = 150  # in a part of a pass, which must first take the logarithm of every parameter


class FeatureMatrix:
    """The constant, the counts and any further columns, as a sparse matrix. Selections of its rows share it."""

    def __init__(self, counts: CountTable, further: Sequence[np.ndarray | float] = ()) -> None:
        self.dense = [np.broadcast_to(column, counts.shape[0]) for column in (1.0, *further)]
        first, *last = (csr_array(column[:, None], dtype=float) for column in self.dense)
        own = csr_array(counts, dtype=float if isinstance(counts, np.ndarray) else None)
        self.matrix, self._n_counts = hstack([first, own, *last], "csr", float), counts.shape[1]
        self.matrix.eliminate_zeros()
        self.starts = self.matrix.indptr.astype(np.int64)
        self.features = self.matrix.indices.astype(np.int32, copy=False).view(np.uint32)

    def _sums(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Of a function of each row's counts, which is 0 at 0."""
        sums = np.empty(self.matrix.shape[0])
        for rows in spans(len(sums), 4 * BLOCK * len(sums) // self.matrix.nnz):
            entries = slice(self.starts[rows.start], self.starts[rows.stop])
            is_count = (self.features[entries] > 0) & (self.features[entries] <= self._n_counts)
            values = function(np.where(is_count, self.matrix.data[entries], 0))
            sums[rows] = np.add.reduceat(values, self.starts[rows] - entries.start)
        return sums

    @cached_property
    def totals(self) -> np.ndarray:
        return self._sums(lambda counts: counts)

    @cached_property
    def log_coefficients(self) -> np.ndarray:
        return gammaln(self.totals + 1) - self._sums(lambda counts: gammaln(counts + 1))


@dataclass(frozen=True, eq=False)
class SparseCounts(Counts):
    """The one column has each row's number in `whole`."""

    whole: FeatureMatrix

    takes_one_lane = True

    @property
    def n_features(self) -> int:
        return self.whole.matrix.shape[1]

    @property
    def width(self) -> int:
        return self.n_features

    @property
    def _entries_per_row(self) -> float:
        return self.whole.matrix.nnz / self.whole.matrix.shape[0]

    @property
    def least_part(self) -> int:
        return max(super().least_part, int(_ENTRIES_PER_FEATURE * self.n_features / self._entries_per_row))

    def features(self, rows: Selection) -> np.ndarray:
        numbers = self.stored[rows, 0]
        return self.whole.matrix[numbers.ravel()].toarray().reshape(*numbers.shape, -1)

    def sparse_features(self, rows: np.ndarray) -> csr_array:
        return self.whole.matrix[self.stored[rows, 0]]

    def row_cost(self, n_components: int, n_rows: int, with_pairs: bool) -> float:
        n_entries, n_features = self._entries_per_row, self.n_features
        pairs = (n_components**2 + 8) * (n_entries**2 + 4 * n_features**2 / n_rows) if with_pairs else 0
        return 30 + n_components * 30 + (n_components + 2) * 5 * (n_entries + 10 * n_features / n_rows) + pairs

    @property
    def kernel_values(self) -> Entries:
        return Entries(self.columns[0], self.whole.starts, self.whole.features, self.whole.matrix.data, self.n_features)

    @property
    def occupied(self) -> np.ndarray:
        return np.diff(self.whole.starts)[self.stored[:, 0]] > 1

    def _own_matrix(self) -> csr_array:
        return self.whole.matrix[self.stored[:, 0]][:, 1:]

    def table(self) -> np.ndarray:
        if self.n_rows * self.n_features > _MOST_DENSE:
            raise ValueError(f"this needs the table of counts in full, which is limited to {_MOST_DENSE:,} cells")
        return self._own_matrix().astype(float if self.n_further else count_dtype(self.whole.totals.max())).toarray()

    def to_arrays(self) -> dict[str, np.ndarray]:
        return as_arrays(self._own_matrix())

    def totals(self, rows: slice) -> np.ndarray:
        return self.whole.totals[self.stored[rows, 0]]

    def log_coefficients(self, rows: slice) -> np.ndarray:
        return self.whole.log_coefficients[self.stored[rows, 0]]

    def last_column(self, rows: slice) -> np.ndarray:
        return self.whole.dense[-1][self.stored[rows, 0]].astype(float)


def as_arrays(matrix: csr_array) -> dict[str, np.ndarray]:
    return {f"values_{name}": getattr(matrix, name) for name in _STORED}


def stored_counts(arrays: Mapping[str, np.ndarray], n_columns: int) -> CountTable | None:
    """See `Family.stored_table`."""
    if "values_data" not in arrays:
        return arrays.get("values")
    data, indices, starts = (arrays[f"values_{name}"] for name in _STORED)
    matrix = csr_array((data, indices, starts), (len(starts) - 1, n_columns))
    matrix.check_format()
    return matrix


class SparseReader(ValueReader):
    dtype, may_repeat = np.int64, False

    def __init__(self, stack: Stack, whole: FeatureMatrix, kind: type[SparseCounts]) -> None:
        self.stack, self._whole, self._kind, self.radices = stack, whole, kind, [LARGEST_COUNT]

    def read(self, rows: slice) -> np.ndarray:
        return np.arange(rows.start, rows.stop)[None]

    def values(self, columns: np.ndarray) -> SparseCounts:
        return self._kind(columns, self._whole)
