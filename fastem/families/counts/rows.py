"""Rows that count the faces of a die."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastem.families.counts.kernel import Faces, dice_pass
from fastem.mixture.rows import Rows
from fastem.parallel.workers import spans
from fastem.simd.compiler import kernel
from fastem.solver.protocol import COVARIANCES


@dataclass(frozen=True, eq=False)
class Counts(Rows):
    """Rows that count how often each face came up. Those of Poisson counts end with their exposure."""

    has_exposure: bool = field(default=False, kw_only=True)

    @abstractmethod
    def table(self) -> np.ndarray:
        """The values, in full."""

    @abstractmethod
    def totals(self, rows: slice) -> np.ndarray:
        """The sum of each of these rows' counts."""

    @abstractmethod
    def exposures(self, rows: slice) -> np.ndarray: ...

    @abstractmethod
    def log_coefficients(self, rows: slice) -> np.ndarray:
        """The multinomial ones, of the counts."""

    def reaches(self, total: int) -> np.ndarray:
        """Which data sets have a row of at least this many tosses."""
        if self.n_sets == 1 and self.weights[0] and self.totals(slice(1))[0] >= total:
            return np.array([True])  # nearly always, the first row tells
        return self.total(self.totals(slice(None)) >= total) > 0

    def constants_of(self, rows: slice) -> np.ndarray:
        if not self.has_exposure:
            return self.log_coefficients(rows)
        from scipy.special import gammaln, xlogy

        totals = self.totals(rows)
        return self.log_coefficients(rows) + xlogy(totals, self.exposures(rows)) - gammaln(totals + 1)

    @cached_property
    def typical_rate(self) -> float:
        """Of one column, in all data sets together."""
        counts, exposure = (self.total(each(slice(None))).sum() for each in (self.totals, self.exposures))
        return float((counts or 1) / exposure / (self.n_features - 2))


@dataclass(frozen=True, eq=False)
class CountRows(Counts):
    """With a column for each face."""

    _kernel = staticmethod(dice_pass)

    @property
    def n_features(self) -> int:
        return len(self.columns) + 1

    def features(self, rows: slice | np.ndarray) -> np.ndarray:
        values = self.values[rows]
        features = np.ones((*values.shape[:-1], self.n_features))
        features[..., 1:] = values
        return features

    def row_cost(self, n_components: int, task: int) -> float:
        pairs = (n_components**2 + 2) * self.n_features**2 / 3 if task == COVARIANCES else 0
        return 30 + n_components * (25 + 3 * self.n_features) + pairs

    @property
    def kernel_values(self) -> Faces:
        return Faces(self.columns.view(np.uint8), self.columns.itemsize, self.n_features, self.has_exposure)

    def table(self) -> np.ndarray:
        return self.values

    def _counts(self, rows: slice) -> np.ndarray:
        return self.columns[: len(self.columns) - self.has_exposure, : self.n_rows][:, rows]

    def totals(self, rows: slice) -> np.ndarray:
        return np.add.reduce(self._counts(rows), dtype=float)

    def exposures(self, rows: slice) -> np.ndarray:
        return self.values[rows, -1].astype(float)

    @property
    def occupied(self) -> np.ndarray:
        return self.values[:, -1] > 0 if self.has_exposure else np.asarray(self.values.any(axis=1))

    def log_coefficients(self, rows: slice) -> np.ndarray:
        return log_coefficients_of(self._counts(rows))


def log_coefficients_of(faces: np.ndarray) -> np.ndarray:
    """The log multinomial coefficient of each column."""
    logs = np.empty(faces.shape[1])
    for rows in spans(len(logs), (1 << 20) // len(faces)):
        block = faces[:, rows].astype(float, order="C")
        _log_coefficients(block, np.empty(int(min(block.size // 8, block.max() * len(block) + 1))), logs[rows])
    return logs


def count_dtype(largest: float) -> Any:
    """The smallest type that the dice kernel reads and that holds `largest`."""
    return np.uint8 if largest < 2**8 else np.uint16 if largest < 2**16 else np.int32 if largest < 2**31 else np.float64


@kernel
def _log_coefficients(faces: np.ndarray, log_factorials: np.ndarray, out: np.ndarray) -> None:
    """The log multinomial coefficient of each column of `faces`. `log_factorials` is scratch for a table."""
    for count in range(len(log_factorials)):
        log_factorials[count] = math.lgamma(count + 1.0)
    for i in range(len(out)):
        total, below = 0.0, 0.0
        for d in range(len(faces) + 1):
            value = faces[d, i] if d < len(faces) else total
            term = log_factorials[int(value)] if value < len(log_factorials) else math.lgamma(value + 1.0)
            out[i] = term - below
            total += value
            below += term
