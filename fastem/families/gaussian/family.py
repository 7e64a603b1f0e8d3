"""Independent Gaussian items, any of which may be missing."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.gaussian.block import MEAN, MEAN_DIVISOR, N_ENTRIES, VARIANCE, Normals
from fastem.families.gaussian.scales import ColumnSummary
from fastem.families.gaussian.values import MeasurementReader
from fastem.inputs.checks import holds
from fastem.inputs.frames import positions
from fastem.inputs.items import ItemTable, OwnColumns
from fastem.inputs.stack import Stack
from fastem.mixture.abilities import Measured
from fastem.mixture.family import Draw, Parameter, Simulation
from fastem.problem.params import Shape

LARGEST_VALUE = 1e30


class Gaussian(Measured):
    """A table has the values, and NaN for a gap. A row's pattern is its gaps."""

    keys = ("gaussian_items", "scales")

    def __init__(self, shape: Shape, missing: object = None) -> None:
        self.own = OwnColumns.of(shape["gaussian_items"], shape, missing)
        self._scales, self.n_columns = np.array(shape["scales"], float), len(self.own.items)
        first = N_ENTRIES * np.arange(self.n_columns)
        self.blocks = (Normals(self._scales),)
        self.parameters = (
            Parameter("means", first + MEAN, {"means": first + MEAN, "measured": first + MEAN_DIVISOR}),
            Parameter("variances", first + VARIANCE),
        )

    def read(self, data: Mapping[str, object], many: bool) -> MeasurementReader:
        table = self.own.read(data, many)
        return self.reader(table.stack, read_measurements(table).T)

    def reader(self, stack: Stack, table: np.ndarray) -> MeasurementReader:
        return MeasurementReader(stack, table.T, self._scales)

    def drawer(self, theta: np.ndarray) -> Draw:
        means, variances = (np.ascontiguousarray(own.T) for own in self.moments(theta))
        deviations = np.sqrt(variances)

        def draw(labels: np.ndarray, gaps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            values = rng.standard_normal((len(labels), self.n_columns))
            values *= deviations.take(labels, axis=0)
            values += means.take(labels, axis=0)
            return np.where(gaps, np.nan, values) if gaps.any() else values

        return draw

    def moments(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return theta[MEAN::N_ENTRIES], theta[VARIANCE::N_ENTRIES]

    def measurements(self, table: np.ndarray) -> np.ndarray:
        return table

    def shape(self) -> Shape:
        scales = tuple(map(tuple, self._scales.tolist()))
        return {"gaussian_items": self.own.items, "scales": scales, "columns": self.own.columns, **self.own.shape()}

    def term_names(self) -> dict[str, list]:
        return {"item": [item for item in self.own.items for _ in range(N_ENTRIES)]}

    def patterns(self, table: np.ndarray) -> np.ndarray:
        return np.isnan(table)

    def simulation(self, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike) -> Simulation:
        kind = holds(dtype, 0)
        no_gaps = np.zeros((1, self.n_columns), bool)
        return Simulation(no_gaps, kind if kind.kind == "f" else np.dtype(float), places=self.own.places)

    def order_in(self, shape: Shape) -> np.ndarray | None:
        columns = positions(self.own.items, shape.get("gaussian_items", ()))
        return None if columns is None else np.add.outer(N_ENTRIES * columns, np.arange(N_ENTRIES)).ravel()

    def in_own_columns(self, table: np.ndarray, other: Self, order: np.ndarray) -> np.ndarray:
        return table[:, order[::N_ENTRIES] // N_ENTRIES]


def read_measurements(table: ItemTable) -> np.ndarray:
    """(columns, rows), checked."""
    columns = table.numbers()
    for j, column in enumerate(columns):
        if np.fmax.reduce(column) > LARGEST_VALUE or np.fmin.reduce(column) < -LARGEST_VALUE:
            table.refuse(j, column, abs(column) > LARGEST_VALUE, "a Gaussian item must be finite, and within 1e30 of 0")
    return columns


def summaries_of(columns: np.ndarray, weights: np.ndarray | None) -> list[ColumnSummary]:
    """Of the rows that have any weight."""
    counted = columns if weights is None or weights.all() else columns[:, weights > 0]
    return [ColumnSummary.of(column[~np.isnan(column)] if np.isnan(column.sum()) else column) for column in counted]
