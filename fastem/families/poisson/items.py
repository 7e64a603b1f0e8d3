"""Independent counts as the items of latent classes, any of which may be missing."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy.special import gammaln

from fastem.families.counts.dense import DenseCounts, DenseReader
from fastem.families.counts.dense_kernel import Columns, DenseWork, dense_kernel
from fastem.families.poisson.draws import draw_events
from fastem.inputs.checks import LARGEST_COUNT, holds
from fastem.inputs.frames import positions
from fastem.inputs.items import ItemTable, OwnColumns
from fastem.inputs.stack import Stack
from fastem.mixture.abilities import Measured
from fastem.mixture.family import Draw, Parameter, Simulation
from fastem.mixture.sweep.posterior import Tile
from fastem.problem.data import plogp
from fastem.problem.params import Shape
from fastem.simd.addresses import Implementation
from fastem.simd.buffers import Buffer, view, wide
from fastem.simd.compiler import inline
from fastem.simd.elementary import log
from fastem.solver.kinds import NO_DIVISOR, Positives
from fastem.solver.protocol import FLOOR

_BORROWED = 0.01  # of the rows of a start's other classes, which give a class a rate where its own row has a gap


class PoissonItems(Measured):
    """A table has two columns for each item: its count, and its exposure, which is 1 or in a gap 0."""

    keys = ("poisson_items",)

    def __init__(self, shape: Shape, missing: object = None) -> None:
        self.own = OwnColumns.of(shape["poisson_items"], shape, missing)
        self.n_columns = 2 * len(self.own.items)
        rates = np.arange(0, self.n_columns, 2)
        self.blocks = (_ItemRates(np.column_stack([rates + 1, np.full(len(rates), NO_DIVISOR)]).ravel()),)
        self.parameters = (Parameter("rates", rates, {"rates": rates, "counted": rates + 1}),)

    def read(self, data: Mapping[str, object], many: bool) -> DenseReader:
        table = self.own.read(data, many)
        return count_reader(table.stack, read_counts(table))

    def reader(self, stack: Stack, table: np.ndarray) -> DenseReader:
        return count_reader(stack, self.measurements(table).T)

    def drawer(self, theta: np.ndarray) -> Draw:
        def draw(labels: np.ndarray, gaps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            table = np.empty((len(labels), self.n_columns))
            table[:, 1::2] = ~gaps
            table[:, ::2] = draw_events(theta[::2], labels, np.ones((1, 1)), rng)[:, :-1] * ~gaps
            return table

        return draw

    def moments(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return theta[::2], theta[::2]

    def measurements(self, table: np.ndarray) -> np.ndarray:
        return np.where(table[:, 1::2] > 0, table[:, ::2], np.nan)

    def shape(self) -> Shape:
        return {"poisson_items": self.own.items, "columns": self.own.columns, **self.own.shape()}

    def term_names(self) -> dict[str, list]:
        return {"item": [item for item in self.own.items for _ in range(2)]}

    def patterns(self, table: np.ndarray) -> np.ndarray:
        return table[:, 1::2] == 0

    def simulation(self, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike) -> Simulation:
        no_gaps, kind = np.zeros((1, len(self.own.items)), bool), holds(dtype, 0)
        return Simulation(no_gaps, kind, functools.partial(_counts_in, kind), self.own.places)

    def order_in(self, shape: Shape) -> np.ndarray | None:
        columns = positions(self.own.items, shape.get("poisson_items", ()))
        return None if columns is None else np.add.outer(2 * columns, np.arange(2)).ravel()


def _counts_in(dtype: np.dtype, table: np.ndarray) -> np.ndarray:
    holds(dtype, int(table.max()))
    return table[..., ::2].astype(dtype)


def read_counts(table: ItemTable) -> np.ndarray:
    """(columns, rows), checked, with NaN for a gap."""
    columns = table.numbers()
    for j, column in enumerate(columns):
        if (is_bad := (column < 0) | (column > LARGEST_COUNT) | (np.floor(column) < column)).any():
            table.refuse(j, column, is_bad, "a count must be a whole number from 0 to 2**53, or a gap in missing=")
    return columns


def count_reader(stack: Stack, columns: np.ndarray) -> DenseReader:
    """Of such columns."""
    table = np.stack([np.fmax(columns, 0), ~np.isnan(columns)], axis=1).reshape(-1, columns.shape[1]).T
    reader = DenseReader(stack, table, int(table.max()), _CountedItems)
    reader.radices = [int(largest) + 1 for largest in table.max(axis=0)]
    return reader


class _ItemRates(Positives):
    """Each rate is followed by an exposure of its own."""

    @property
    def item_sizes(self) -> np.ndarray:
        return np.full(self.size // 2, 2)

    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        sums = sums + _BORROWED * sums.sum(axis=-2, keepdims=True)
        sums[..., 1::2] += sums[..., 1::2] == 0
        sums[..., ::2] += sums[..., 1::2] * rng.standard_exponential(sums[..., ::2].shape)
        return sums

    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        return sums + typical / (1 + typical[..., ::2]).repeat(2, axis=-1) + FLOOR


@inline
def _natural(columns: Columns, work: DenseWork, tile: Tile, flat: Buffer) -> None:
    theta = view(wide(flat), 0, tile.n_components)
    for k in range(tile.n_components):
        work.natural[0, k] = log(theta[0, k])
        for a in range(1, columns.n_features, 2):
            work.natural[a, k], work.natural[a + 1, k] = log(theta[a, k]), -theta[a, k]


_KERNEL = dense_kernel(_natural)


class _CountedItems(DenseCounts):
    def for_sweep(self) -> tuple[Implementation, tuple]:
        return _KERNEL, self.kernel_values

    def constants(self, rows: slice) -> np.ndarray:
        return -gammaln(self.columns[::2, : self.n_rows][:, rows] + 1.0).sum(axis=0)

    def highest_logliks(self, rows: slice, theta: np.ndarray) -> np.ndarray:
        counts = self.columns[::2, : self.n_rows][:, rows].astype(float)
        return (plogp(counts) - counts).sum(axis=0)

    def typical_rate(self, total: Callable[[np.ndarray], float]) -> np.ndarray:
        totals = np.array([total(column) or 1 for column in self.stored.T])
        return np.append(1, (totals[::2] / totals[1::2]).repeat(2))
