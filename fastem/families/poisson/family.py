"""Independent Poisson counts."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy.special import pdtr

from fastem.families.counts.sparse import stored_counts
from fastem.families.counts.tables import CountTable
from fastem.families.poisson.draws import draw_events
from fastem.families.poisson.outcomes import EventOutcomes
from fastem.families.poisson.reading import checked_exposure, one_if_equal, read_counts
from fastem.families.poisson.values import event_reader
from fastem.inputs.checks import holds
from fastem.inputs.frames import positions
from fastem.inputs.stack import Stack
from fastem.mixture.abilities import Histogram, Listable, NamedColumns, OneColumn, Ranked
from fastem.mixture.family import Draw, Parameter, Simulation
from fastem.mixture.rows.values import ValueReader
from fastem.mixture.simulation import simulation_stack
from fastem.problem.params import Shape
from fastem.solver.kinds import Positives

_MOST_BARS, _RATE_BARS, _MOST_EXPOSURES = 60, 30, 1000  # in a plot, which takes neighbouring exposures together


class Poisson(Listable, NamedColumns, Ranked, OneColumn):
    """A table has the counts, and last the exposure, which is a row's pattern. Without "items" there is one count."""

    arguments, pattern_keyword = ("counts", "exposure"), "exposure"

    def __init__(self, shape: Shape) -> None:
        self.items = None if shape["items"] is None else tuple(shape["items"])
        self.optional = () if shape.get("needs_exposure") else ("exposure",)
        n = len(self._columns)
        index = np.array(0) if self.items is None else np.arange(n)
        counts = {"rates": index, "exposure": np.array(n)}
        self.blocks, self.parameters = (Positives.with_one_exposure(n),), (Parameter("rates", index, counts),)
        self.n_columns, self.outcomes = n + 1, EventOutcomes(n + 1)

    @property
    def _columns(self) -> tuple:
        return self.items or (0,)

    def read(self, data: Mapping[str, object], many: bool) -> ValueReader:
        stack, counts, _ = read_counts(data["counts"], many, self._columns)
        return event_reader(stack, counts, checked_exposure(data.get("exposure", 1), stack, counts))

    def reader(self, stack: Stack, table: CountTable) -> ValueReader:
        exposure = table[:, -1] if isinstance(table, np.ndarray) else table[:, [-1]].toarray().ravel()
        return event_reader(stack, table[:, :-1], one_if_equal(exposure))

    def drawer(self, theta: np.ndarray) -> Draw:
        return functools.partial(draw_events, theta[:-1])

    def shape(self) -> Shape:
        return {"items": self.items, "needs_exposure": not self.optional}

    def term_names(self) -> dict[str, list]:
        return {} if self.items is None else {"item": list(self.items)}

    def patterns(self, table: np.ndarray) -> np.ndarray:
        return table[:, -1:].astype(float)

    def simulation(self, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike) -> Simulation:
        exposure, kind = checked_exposure(keywords.get("exposure", 1), simulation_stack(shape), None), holds(dtype, 0)
        return Simulation(np.reshape(exposure, (-1, 1)).astype(float), kind, functools.partial(self._counts_in, kind))

    def _counts_in(self, dtype: np.dtype, table: np.ndarray) -> np.ndarray:
        """Shaped as the user has them. No count has a bound, so only now can `dtype` be checked."""
        counts = table[..., 0] if self.items is None else table[..., :-1]
        holds(dtype, int(counts.max()))
        return counts

    def stored_table(self, arrays: Mapping[str, np.ndarray]) -> CountTable | None:
        return stored_counts(arrays, self.n_columns)

    def order_in(self, shape: Shape) -> np.ndarray | None:
        order = positions(self._columns, shape["items"] or (0,))
        return None if order is None else np.append(order, len(order))

    def rank(self, theta: np.ndarray) -> np.ndarray:
        return theta[:, :-1].sum(axis=1)

    @property
    def has_histogram(self) -> bool:
        return len(self._columns) == 1

    def histogram(self, table: np.ndarray, weights: np.ndarray, theta: np.ndarray) -> Histogram:
        """Rows by their count, or by their rate if exposures are unequal."""
        is_exposed = table[:, -1] > 0
        (counts, exposure), weights = table[is_exposed].T.astype(float), weights[is_exposed]
        exposures, which = np.unique(exposure, return_inverse=True)
        bins = which * min(len(exposures), _MOST_EXPOSURES) // len(exposures)
        exposures = (np.bincount(bins, exposure) / np.bincount(bins))[:, None]
        if len(exposures) == 1:
            step = int(counts.max()) // _MOST_BARS + 1
            scores, edges, label = counts, np.arange(-0.5, counts.max() + step, step), "count"
            below = np.floor(edges)
        else:
            scores, label = counts / exposure, "count per unit of exposure"
            edges = np.histogram_bin_edges(scores, _RATE_BARS, (0, scores.max() * (1 + 1e-9) or 1))
            below = np.ceil(exposures * edges) - 1
        chances = [np.where(below >= 0, pdtr(abs(below), rate * exposures), 0) for rate in theta[0]]
        fitted = np.bincount(bins, weights) @ np.diff(chances)
        return Histogram(edges, np.histogram(scores, edges, weights=weights)[0], fitted, (label, "rows"))
