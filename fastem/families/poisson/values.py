"""Rows of Poisson counts, each followed by its exposure. η is each rate's logarithm, and last minus their sum."""

from collections.abc import Callable

import numpy as np
lazy from scipy.special import gammaln, xlogy

from fastem.families.counts.dense import DenseCounts, DenseReader, count_dtype
from fastem.families.counts.dense_kernel import Columns, DenseWork, dense_kernel
from fastem.families.counts.sparse import FeatureMatrix, SparseCounts, SparseReader
from fastem.families.counts.sparse_kernel import Entries, SparseWork, sparse_kernel
from fastem.families.counts.tables import CountTable, is_mostly_zeros, largest_count
from fastem.families.counts.values import Counts
from fastem.inputs.checks import LARGEST_COUNT
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import ValueReader
from fastem.mixture.sweep.narrow import log_each
from fastem.mixture.sweep.posterior import Tile
from fastem.simd.addresses import Implementation
from fastem.simd.buffers import Buffer, clear, scalars, view
from fastem.simd.compiler import inline

Exposure = np.ndarray | float  # one for each row, or a number if they are all the same


@inline
def _fill_natural(natural: Buffer, theta: Buffer, n_features: int, n: int) -> None:
    """Both are floats, n for each feature."""
    log_each(natural, theta, (n_features - 1) * n)
    totals = view(natural, (n_features - 1) * n)
    clear(totals, n)
    for a in range(1, n_features - 1):
        for i in range(n):
            totals[i] -= theta[a * n + i]


@inline
def _dense_natural(columns: Columns, work: DenseWork, tile: Tile, theta: Buffer) -> None:
    _fill_natural(scalars(work.natural), theta, columns.n_features, tile.n_components * tile.width)


@inline
def _sparse_natural(entries: Entries, work: SparseWork, tile: Tile, theta: Buffer) -> None:
    _fill_natural(work.natural, theta, entries.n_features, tile.n_components * tile.width)


_DENSE, _SPARSE = dense_kernel(_dense_natural), sparse_kernel(_sparse_natural)


class _Events(Counts):
    n_further = 1

    def constants(self, rows: slice) -> np.ndarray:
        totals = self.totals(rows)
        return self.log_coefficients(rows) + xlogy(totals, self.last_column(rows)) - gammaln(totals + 1)

    def typical_rate(self, total: Callable[[np.ndarray], float]) -> float:
        """Of one column."""
        n_events, exposure = total(self.totals(slice(None))), total(self.last_column(slice(None)))
        return float((n_events or 1) / exposure / (self.n_features - 2))


class DenseEvents(_Events, DenseCounts):
    def for_sweep(self) -> tuple[Implementation, tuple]:
        return _DENSE, self.kernel_values

    @property
    def occupied(self) -> np.ndarray:
        return self.stored[:, -1] > 0


class SparseEvents(_Events, SparseCounts):
    def for_sweep(self) -> tuple[Implementation, tuple]:
        return _SPARSE, self.kernel_values


def event_reader(stack: Stack, counts: CountTable, exposure: Exposure) -> ValueReader:
    """The exposure has been checked."""
    largest = largest_count(stack, counts)
    if is_mostly_zeros(counts):
        return SparseReader(stack, FeatureMatrix(counts, [exposure]), SparseEvents)
    return _ExposedReader(DenseReader(stack, counts, largest, DenseEvents), largest, exposure)


class _ExposedReader(ValueReader):
    """With one exposure for all rows, the counts alone make the keys."""

    def __init__(self, counts: DenseReader, largest: int, exposure: Exposure) -> None:
        self.stack, self._counts, self._exposure = counts.stack, counts, exposure
        is_whole = isinstance(exposure, float) and exposure.is_integer()
        self.radices = [*counts.radices, 1 if isinstance(exposure, float) else LARGEST_COUNT]
        self.dtype = count_dtype(max(largest, float(exposure))) if is_whole else np.float64

    def _with_exposure(self, counts: np.ndarray, exposure: Exposure) -> np.ndarray:
        columns = np.empty((len(counts) + 1, counts.shape[1]), self.dtype)
        columns[:-1], columns[-1] = counts, exposure
        return columns

    def read(self, rows: slice) -> np.ndarray:
        exposure = self._exposure if isinstance(self._exposure, float) else self._exposure[rows]
        return self._with_exposure(self._counts.read(rows), exposure)

    def values(self, columns: np.ndarray) -> DenseEvents:
        return DenseEvents(columns)

    @property
    def n_keys(self) -> int:
        return self._counts.n_keys * self.radices[-1]

    def keys(self, rows: slice) -> np.ndarray:
        return self._counts.keys(rows)

    def decode(self, keys: np.ndarray) -> np.ndarray:
        return self._with_exposure(self._counts.decode(keys), self._exposure)
