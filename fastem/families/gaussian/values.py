"""Rows of Gaussian items, with NaN for a gap."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastem.families.gaussian.block import MEAN, MEAN_DIVISOR, N_ENTRIES, VARIANCE
from fastem.families.gaussian.kernel import NormalColumns, normal_kernel
from fastem.inputs.checks import LARGEST_COUNT
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import Selection, ValueReader, Values
from fastem.simd.addresses import Implementation

_GLANCE = 1024  # rows


@dataclass(frozen=True, eq=False)
class Measurements(Values):
    centres: np.ndarray  # each column's `Scale`
    variances: np.ndarray
    has_gaps: bool

    @property
    def n_features(self) -> int:
        return 1 + N_ENTRIES * len(self.columns)

    def to_pass(self, theta: np.ndarray) -> np.ndarray:
        centred = theta.copy()
        centred[..., 1 + MEAN :: N_ENTRIES, :] -= self.centres[:, None]
        return centred

    @cached_property
    def covarying(self) -> np.ndarray:  # type: ignore[override]
        return np.flatnonzero(np.append(True, np.arange(self.n_features - 1) % N_ENTRIES < MEAN_DIVISOR))

    def for_sweep(self) -> tuple[Implementation, tuple]:
        return normal_kernel, NormalColumns(self.columns.view(np.uint8), self.centres, self.variances, self.has_gaps)

    def features(self, rows: Selection) -> np.ndarray:
        """A gap has its column's centre for a mean, and 0 for that mean's divisor."""
        x = self.stored[rows]
        features = np.ones((*x.shape[:-1], self.n_features))
        features[..., 1 + MEAN :: N_ENTRIES] = np.where(np.isnan(x), self.centres, x)
        features[..., 1 + MEAN_DIVISOR :: N_ENTRIES] = ~np.isnan(x)
        return features

    def row_cost(self, n_components: int, n_rows: int, with_pairs: bool) -> float:
        return 30 + n_components * (25 + (9 if self.has_gaps else 6) * len(self.columns))

    @property
    def occupied(self) -> np.ndarray:
        if not self.has_gaps:
            return np.ones(self.n_rows, bool)
        return ~np.isnan(self.columns[:, : self.n_rows]).all(axis=0)

    def _summed_where_seen(self, rows: slice, figures: np.ndarray) -> np.ndarray:
        """For each row, the sum of a figure for each column."""
        columns = self.columns[:, : self.n_rows][:, rows]
        if not self.has_gaps:
            return np.full(columns.shape[1], figures.sum())
        return np.einsum("j,jr->r", figures, ~np.isnan(columns))

    def constants(self, rows: slice) -> np.ndarray:
        return self._summed_where_seen(rows, -0.5 * np.log(2 * math.pi * self.variances))

    def highest_logliks(self, rows: slice, theta: np.ndarray) -> np.ndarray:
        narrowest = theta[1 + VARIANCE :: N_ENTRIES].min(axis=1)
        return self._summed_where_seen(rows, -0.5 * np.log(narrowest / self.variances))

    def _slopes(self, rows: Selection, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Deviations over variances, and precisions, which are both 0 in a gap: (columns, components, rows)."""
        x = (self.columns[:, : self.n_rows][:, rows] - self.centres[:, None])[:, None]
        precisions = ~np.isnan(x) / theta[1 + VARIANCE :: N_ENTRIES, :, None]
        return (np.where(np.isnan(x), 0, x) - theta[1 + MEAN :: N_ENTRIES, :, None]) * precisions, precisions

    def statistics(self, rows: Selection, theta: np.ndarray) -> np.ndarray:
        """Without the divisors, which nothing asks of single rows."""
        slopes, precisions = self._slopes(rows, theta)
        statistics = np.zeros((*theta.shape, slopes.shape[2]))
        statistics[0] = 1
        statistics[1 + MEAN :: N_ENTRIES] = slopes
        statistics[1 + VARIANCE :: N_ENTRIES] = (slopes**2 - precisions) / 2
        return np.moveaxis(statistics, 2, 0)

    def second_derivatives(self, rows: slice, theta: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        (slopes, precisions), by_component = self._slopes(rows, theta), np.ascontiguousarray(amounts.T)
        information, gradient, squares = (
            np.einsum("jkr,kr->kj", own, by_component) for own in (precisions, slopes, slopes**2)
        )
        precision = 1 / theta[1 + VARIANCE :: N_ENTRIES].T
        means = 1 + MEAN + N_ENTRIES * np.arange(len(self.columns))
        variances, second = means + (VARIANCE - MEAN), np.zeros((theta.shape[1], len(theta), len(theta)))
        second[:, means, means] = -information
        second[:, means, variances] = -precision * gradient
        second[:, variances, means] = second[:, means, variances]
        second[:, variances, variances] = precision * (information / 2 - squares)
        return second


class MeasurementReader(ValueReader):
    """Of checked `columns`, whose `scales` are the columns of `Scale`."""

    dtype = np.float64

    def __init__(self, stack: Stack, columns: np.ndarray, scales: np.ndarray) -> None:
        self.stack, self._columns, self._scales = stack, columns, scales
        self.radices = [LARGEST_COUNT] * len(columns)

    @cached_property
    def may_repeat(self) -> bool:  # type: ignore[override]
        """Only rounded values do."""
        glance = self._columns[:, : min(self.stack.bounds[1], _GLANCE)]
        return not self.stack.many and len(np.unique(glance.T, axis=0)) < 0.9 * glance.shape[1]

    def read(self, rows: slice) -> np.ndarray:
        return self._columns[:, rows]

    def values(self, columns: np.ndarray) -> Measurements:
        centres, variances, _ = np.ascontiguousarray(self._scales.T)
        return Measurements(columns, centres, variances, self._has_gaps)

    @cached_property
    def _has_gaps(self) -> bool:
        return bool(np.isnan(self._columns.sum()))
