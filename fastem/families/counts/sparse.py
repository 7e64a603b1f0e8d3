"""Counts that are nearly all zeros, held as their other entries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastem.families.counts.rows import Counts, count_dtype
from fastem.families.counts.sparse_kernel import Entries, sparse_pass
from fastem.inputs.checks import LARGEST_COUNT
from fastem.inputs.stack import BLOCK, Stack
from fastem.mixture.reader import RowReader
from fastem.mixture.rows import Rows
from fastem.parallel.workers import spans
from fastem.solver.protocol import COVARIANCES

_MOST_DENSE = 1 << 27  # values that may be written out in full
_ENTRIES_PER_FEATURE = 150  # in a part of a pass, which must first take the logarithm of every parameter


class FeatureMatrix:
    """A sparse matrix of features: the constant, the counts and any exposure. Selections of its rows share it."""

    def __init__(self, counts: Any, exposure: np.ndarray | float | None) -> None:
        from scipy import sparse

        columns = [np.ones(counts.shape[0])] + (
            [] if exposure is None else [np.broadcast_to(exposure, counts.shape[0])]
        )
        first, *last = (sparse.csr_array(column[:, None], dtype=float) for column in columns)
        self.matrix, self.exposure = sparse.hstack([first, counts, *last], "csr", float), columns[-1]
        self.matrix.eliminate_zeros()
        self.starts, self.has_exposure = self.matrix.indptr.astype(np.int64), exposure is not None
        self.features = self.matrix.indices.astype(np.int32, copy=False).view(np.uint32)

    def _sums(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Of a function of each row's counts, which is 0 at 0."""
        sums = np.empty(self.matrix.shape[0])
        for rows in spans(len(sums), 4 * BLOCK * len(sums) // self.matrix.nnz):
            entries = slice(self.starts[rows.start], self.starts[rows.stop])
            is_count = (self.features[entries] > 0) & (
                self.features[entries] < self.matrix.shape[1] - self.has_exposure
            )
            sums[rows] = np.add.reduceat(
                function(self.matrix.data[entries] * is_count), self.starts[rows] - entries.start
            )
        return sums

    @cached_property
    def totals(self) -> np.ndarray:
        return self._sums(lambda counts: counts)

    @cached_property
    def log_coefficients(self) -> np.ndarray:
        from scipy.special import gammaln

        return gammaln(self.totals + 1) - self._sums(lambda counts: gammaln(counts + 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseRows(Counts):
    """The one column has each row's number in `stored`."""

    stored: FeatureMatrix

    _kernel = staticmethod(sparse_pass)
    takes_one_lane = True

    @property
    def n_features(self) -> int:
        return self.stored.matrix.shape[1]

    @property
    def row_width(self) -> int:
        return self.n_features

    @property
    def _entries_per_row(self) -> float:
        return self.stored.matrix.nnz / self.stored.matrix.shape[0]

    @property
    def least_part(self) -> int:
        return max(super().least_part, int(_ENTRIES_PER_FEATURE * self.n_features / self._entries_per_row))

    def features(self, rows: slice | np.ndarray) -> np.ndarray:
        numbers = self.values[rows, 0]
        return self.stored.matrix[numbers.ravel()].toarray().reshape(*numbers.shape, -1)

    def row_cost(self, n_components: int, task: int) -> float:
        n_entries, n_features, n_rows = self._entries_per_row, self.n_features, max(self.rows_per_set, 1)
        pairs = (n_components**2 + 8) * (n_entries**2 + 4 * n_features**2 / n_rows) if task == COVARIANCES else 0
        return 30 + n_components * 30 + (n_components + 2) * 5 * (n_entries + 10 * n_features / n_rows) + pairs

    @property
    def kernel_values(self) -> Entries:
        stored = self.stored
        return Entries(
            self.columns[0], stored.starts, stored.features, stored.matrix.data, self.n_features, self.has_exposure
        )

    def own_matrix(self) -> Any:
        return self.stored.matrix[self.values[:, 0]]

    def table(self) -> np.ndarray:
        if self.n_rows * self.n_features > _MOST_DENSE:
            raise ValueError(f"this needs the table of counts in full, which is limited to {_MOST_DENSE:,} cells")
        return (
            self.own_matrix()[:, 1:]
            .astype(float if self.has_exposure else count_dtype(self.stored.totals.max()))
            .toarray()
        )

    def totals(self, rows: slice) -> np.ndarray:
        return self.stored.totals[self.values[rows, 0]]

    def exposures(self, rows: slice) -> np.ndarray:
        return self.stored.exposure[self.values[rows, 0]].astype(float)

    @property
    def occupied(self) -> np.ndarray:
        return np.diff(self.stored.starts)[self.values[:, 0]] > 1

    def log_coefficients(self, rows: slice) -> np.ndarray:
        return self.stored.log_coefficients[self.values[rows, 0]]


class SparseReader(RowReader):
    dtype, may_repeat = np.int64, False

    def __init__(self, stack: Stack, counts: Any, exposure: np.ndarray | float | None) -> None:
        self.stack, self._stored, self.radices = stack, FeatureMatrix(counts, exposure), [LARGEST_COUNT]

    def read(self, rows: slice) -> np.ndarray:
        return np.arange(rows.start, rows.stop)[None]

    def to_rows(self, *fields: Any) -> Rows:
        return SparseRows(*fields, stored=self._stored, has_exposure=self._stored.has_exposure)
