"""Rows that count the faces of a die. Their η is the logarithm of each probability."""

import numpy as np

from fastem.families.counts.dense import DenseCounts, DenseReader
from fastem.families.counts.dense_kernel import Columns, DenseWork, dense_kernel
from fastem.families.counts.sparse import FeatureMatrix, SparseCounts, SparseReader
from fastem.families.counts.sparse_kernel import Entries, SparseWork, sparse_kernel
from fastem.families.counts.tables import CountTable, is_mostly_zeros, largest_count
from fastem.families.counts.values import Counts
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import ValueReader
from fastem.mixture.sweep.narrow import log_each
from fastem.mixture.sweep.posterior import Tile
from fastem.simd.addresses import Implementation
from fastem.simd.buffers import Buffer, view, wide
from fastem.simd.compiler import inline
from fastem.simd.elementary import log
from fastem.simd.lanes import where

_NEAR_ONE = 0.9


@inline
def _dense_logs(columns: Columns, work: DenseWork, tile: Tile, flat: Buffer) -> None:
    """A face near 1 is known best as 1 minus the others, and very many tosses multiply any error in its log."""
    theta = view(wide(flat), 0, tile.n_components)
    for k in range(tile.n_components):
        others = 0.0
        for a in range(1, columns.n_features):
            others += where(theta[a, k] > _NEAR_ONE, 0.0, theta[a, k])
        for a in range(columns.n_features):
            correction = where((theta[a, k] > _NEAR_ONE) & (a > 0), (1.0 - theta[a, k]) - others, 0.0)
            work.natural[a, k] = log(theta[a, k]) + correction


@inline
def _sparse_logs(entries: Entries, work: SparseWork, tile: Tile, theta: Buffer) -> None:
    log_each(work.natural, theta, entries.n_features * tile.n_components * tile.width)


_DENSE, _SPARSE = dense_kernel(_dense_logs), sparse_kernel(_sparse_logs)


class _Faces(Counts):
    def constants(self, rows: slice) -> np.ndarray:
        return self.log_coefficients(rows)


class DenseFaces(_Faces, DenseCounts):
    def for_sweep(self) -> tuple[Implementation, tuple]:
        return _DENSE, self.kernel_values


class SparseFaces(_Faces, SparseCounts):
    def for_sweep(self) -> tuple[Implementation, tuple]:
        return _SPARSE, self.kernel_values


def face_reader(stack: Stack, counts: CountTable) -> ValueReader:
    largest = largest_count(stack, counts)
    if is_mostly_zeros(counts):
        return SparseReader(stack, FeatureMatrix(counts), SparseFaces)
    return DenseReader(stack, counts, largest, DenseFaces)
