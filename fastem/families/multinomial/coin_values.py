"""Rows of several coins: each one's heads, and then its tails."""

from functools import cached_property

import numpy as np
lazy from scipy.sparse import csr_array, hstack
lazy from scipy.special import gammaln

from fastem.families.counts.dense import DenseCounts, DenseReader, log_coefficients_of
from fastem.families.counts.dense_kernel import Columns, DenseWork, dense_kernel
from fastem.families.counts.sparse import FeatureMatrix, SparseCounts, SparseReader, as_arrays
from fastem.families.counts.sparse_kernel import Entries, SparseWork, sparse_kernel
from fastem.families.counts.tables import CountTable, is_mostly_zeros
from fastem.families.multinomial.values import SparseFaces
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import Selection, ValueReader, Values
from fastem.mixture.sweep.narrow import copy_into_lane, log_each
from fastem.mixture.sweep.posterior import Tile
from fastem.simd.addresses import Implementation
from fastem.simd.buffers import Buffer, view, wide
from fastem.simd.compiler import inline
from fastem.simd.elementary import log
from fastem.simd.lanes import where
from fastem.solver.protocol import FLOOR

_LOG_FLOOR = float(np.log(FLOOR))
_MOST_PARTITIONED = 1 << 23  # features of all rows, if they must be written out


def coins_reader(stack: Stack, faces: CountTable) -> ValueReader:
    """Of a checked table. With an odd number of columns it has no tails, and last each row's tosses of every coin."""
    if faces.shape[1] % 2:
        return SparseReader(stack, _HeadsMatrix(csr_array(faces)), _SparseHeads)
    if is_mostly_zeros(faces):
        return SparseReader(stack, _CoinsMatrix(faces), SparseFaces)
    return DenseReader(stack, faces, int(faces.max()), _DenseCoins)


@inline
def _dense_logs(columns: Columns, work: DenseWork, tile: Tile, flat: Buffer) -> None:
    """The likelier face is known best as 1 minus the other, and very many tosses multiply any error in its log."""
    theta = view(wide(flat), 0, tile.n_components)
    for k in range(tile.n_components):
        work.natural[0, k] = log(theta[0, k])
        for a in range(1, columns.n_features):
            own, other = theta[a, k], theta[a + 1 if a % 2 else a - 1, k]
            work.natural[a, k] = log(own) + where(own > 0.9, (1.0 - own) - other, 0.0)


_DENSE = dense_kernel(_dense_logs)


class _DenseCoins(DenseCounts):
    def for_sweep(self) -> tuple[Implementation, tuple]:
        return _DENSE, self.kernel_values

    def constants(self, rows: slice) -> np.ndarray:
        faces = self.columns[:, : self.n_rows][:, rows]
        coins = faces.reshape(len(faces) // 2, 2, -1).swapaxes(0, 1)
        return log_coefficients_of(coins.reshape(2, -1)).reshape(coins.shape[1:]).sum(axis=0)


def _summed_log_factorials(counts: csr_array) -> np.ndarray:
    return csr_array((gammaln(counts.data + 1), counts.indices, counts.indptr), counts.shape).sum(axis=1)


class _CoinsMatrix(FeatureMatrix):
    @cached_property
    def log_coefficients(self) -> np.ndarray:
        tosses = self.matrix[:, 1::2] + self.matrix[:, 2::2]
        return _summed_log_factorials(tosses) - _summed_log_factorials(self.matrix)


class _HeadsMatrix(FeatureMatrix):
    """The first coin's tails have the row's tosses in their place."""

    def __init__(self, faces: csr_array) -> None:
        super().__init__(hstack([faces[:, :1], faces[:, -1:], faces[:, 2:-1]], "csr"))
        self.faces, self.tosses = faces, faces[:, -1:].toarray()

    @cached_property
    def log_coefficients(self) -> np.ndarray:
        heads = self.faces[:, :-1]
        tosses = self.tosses.repeat(np.diff(heads.indptr))
        each = gammaln(tosses + 1) - gammaln(heads.data + 1) - gammaln(tosses - heads.data + 1)
        return csr_array((each, heads.indices, heads.indptr), heads.shape).sum(axis=1)


@inline
def _log_odds(entries: Entries, work: SparseWork, tile: Tile, theta: Buffer) -> None:
    """A row is first taken to be all tails, and then each head trades one for itself."""
    n = tile.n_components * tile.width
    log_each(work.natural, theta, entries.n_features * n)
    logs = view(work.natural, 0, n)
    for i in range(n):
        all_tails = 0.0
        for a in range(1, entries.n_features, 2):
            tails = max(logs[a + 1, i], _LOG_FLOOR)
            logs[a, i] -= tails
            all_tails += tails
        logs[2, i] = all_tails


@inline
def _read_with_tails(
    entries: Entries, work: SparseWork, table: Buffer, n_columns: int, out: Buffer, stride: int, lane: int
) -> None:
    copy_into_lane(out, stride, lane, table, entries.n_features, n_columns)
    for k in range(n_columns):
        tosses = out[2 * stride + k, lane]
        for a in range(1, entries.n_features, 2):
            out[(a + 1) * stride + k, lane] = max(tosses - out[a * stride + k, lane], 0.0)


_HEADS = sparse_kernel(_log_odds, _read_with_tails)


class _SparseHeads(SparseCounts):
    """Mostly tails, which are never written out for a pass."""

    whole: _HeadsMatrix
    has_pair_sums = False

    def for_sweep(self) -> tuple[Implementation, tuple]:
        return _HEADS, self.kernel_values

    def constants(self, rows: slice) -> np.ndarray:
        return self.log_coefficients(rows)

    def features(self, rows: Selection) -> np.ndarray:
        features = super().features(rows)
        features[..., 2::2] = features[..., 2:3] - features[..., 1::2]
        return features

    @property
    def can_list_features(self) -> bool:
        return self.n_rows * self.n_features <= _MOST_PARTITIONED

    def sparse_features(self, rows: np.ndarray) -> csr_array:
        return Values.sparse_features(self, rows)

    def table(self) -> np.ndarray:
        table = super().table()
        table[:, 1::2] = table[:, 1:2] - table[:, ::2]
        return table

    def to_arrays(self) -> dict[str, np.ndarray]:
        return as_arrays(self.whole.faces[self.stored[:, 0]]) | {"lacks_tails": np.array(True)}
