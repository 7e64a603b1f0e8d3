"""The rows of a mixture's data sets, with their frequencies."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastem.inputs.clusters import Clustering
from fastem.mixture.membership.base import Membership
from fastem.mixture.membership.pooled import POOLED
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.passes import RowPasses
from fastem.mixture.rows.values import Selection, Values
from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.solver.compiled_pass import Pass
from fastem.solver.protocol import EXPECTED

NO_BOUNDS, NO_FREQUENCIES = np.empty(0, np.int64), np.empty((1, 0))
type Question = Callable[[Rows], ArrayLike]


class MixtureData(Data):
    """Rows in memory, or in parts that stay on a disk or a cluster."""

    n_rows: int
    has_labels: bool
    passing: RowPasses  # of these rows, or of some like them

    @abstractmethod
    def ask[Outcome](self, question: Callable[[Rows], Outcome]) -> list[Outcome]:
        """The answer of each part."""

    @abstractmethod
    def summed(self, name: str, question: Question) -> np.ndarray:
        """Those answers added up. The sum may be remembered under its name."""

    @property
    @abstractmethod
    def plain(self) -> MixtureData:
        """Without groups or covariates."""

    def expect(self, theta: np.ndarray, sets: np.ndarray, workers: Workers, task: int = EXPECTED) -> np.ndarray:
        """This takes the parameters themselves, where `passes` takes them as the membership wants."""
        return super().expect(self.passing.for_pass(theta), sets, workers, task)

    def n_covariances(self, size: int) -> int:
        return self.passing.n_covariances(size)

    def covariance_places(self, entries: np.ndarray, size: int) -> np.ndarray:
        return self.passing.covariance_places(entries, size)

    def label_counts(self, n_components: int) -> np.ndarray:
        """Each data set's weight of unlabelled rows, then of each label: (sets, 1 + components)."""

        def count(rows: Rows) -> np.ndarray:
            labels = rows.annotations.labels
            return np.column_stack([rows.total(labels == k) for k in range(-1, n_components)])

        return self.summed(f"label_counts_{n_components}", count)


@dataclass(frozen=True, eq=False)
class Rows(MixtureData):
    """Each family's values, for the same rows.

    Without `bounds`, all data sets share the rows, and set s has frequencies[s]. With them, set s has rows
    bounds[s]..bounds[s + 1] and there is one row of frequencies. Empty frequencies mean ones.
    """

    values: tuple[Values, ...]
    frequencies: np.ndarray
    bounds: np.ndarray
    annotations: Annotations  # from `take`
    # With sampling weights no rows are merged, and each data set's weights are divided by these to have mean 1.
    scales: np.ndarray | None = field(default=None, kw_only=True)
    n_empty: np.ndarray | None = field(default=None, kw_only=True)  # each data set's rows that held nothing

    def __post_init__(self) -> None:
        n_rows, shares_rows = self.annotations.n_rows, self.bounds.size == 0
        vars(self).update(
            n_rows=n_rows,
            n_sets=len(self.frequencies) if shares_rows else len(self.bounds) - 1,
            has_labels=self.annotations.label_column is not None,
            passing=RowPasses(self.values, self.annotations, self.frequencies, self.bounds),
            takes_one_lane=all(own.takes_one_lane for own in self.values),
        )

    def ask[Outcome](self, question: Callable[[Rows], Outcome]) -> list[Outcome]:
        return [question(self)]

    def summed(self, name: str, question: Question) -> np.ndarray:
        return np.asarray(question(self))

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        return self.passing.passes(thetas, statistics, sets, task, workers)

    def cost(self, size: int, task: int) -> float:
        return self.rows_per_set * self.passing.row_cost(size, task)

    # What the rows hold.

    @property
    def membership(self) -> Membership:
        return self.annotations.membership

    @property
    def designs(self) -> np.ndarray:
        return self.annotations.designs

    @property
    def occupied(self) -> np.ndarray:
        """Which rows hold any observation."""
        occupied = self.values[0].occupied
        for own in self.values[1:]:
            occupied = occupied | own.occupied
        return occupied

    def tables(self) -> list[np.ndarray]:
        return [own.table() for own in self.values]

    def features(self, rows: Selection) -> np.ndarray:
        """Those of all families, side by side."""
        each = [own.features(rows) for own in self.values]
        return each[0] if len(each) == 1 else np.concatenate(each, axis=-1)

    def row_constants(self, rows: slice) -> np.ndarray | float:
        """These rows' part of `constants`."""
        return sum((own.constants(rows) for own in self.values[1:]), self.values[0].constants(rows))

    # Their weights, and the data sets that they make up.

    @property
    def shares_rows(self) -> bool:
        return self.bounds.size == 0

    @property
    def rows_per_set(self) -> int:
        return self.passing.rows_per_set

    @property
    def set_bounds(self) -> np.ndarray:
        """`bounds`, for data sets that have rows of their own, or for just one."""
        return np.array([0, self.n_rows]) if self.shares_rows else self.bounds

    @property
    def is_weighted(self) -> bool:
        return self.frequencies.size > 0

    @property
    def weights(self) -> np.ndarray:
        """The first data set's frequency of each row."""
        return self.frequencies[0] if self.is_weighted else np.broadcast_to(1.0, self.n_rows)

    @cached_property
    def present(self) -> tuple[np.ndarray, np.ndarray]:
        """Of rows that are shared, those that each data set has: bounds, and the rows' numbers end to end."""
        places = np.flatnonzero(self.frequencies > 0)
        return np.searchsorted(places, self.n_rows * np.arange(self.n_sets + 1)), (places % self.n_rows).astype(
            np.int32
        )

    def total(self, figures: np.ndarray) -> np.ndarray:
        """Each data set's weighted sum of one figure a row."""
        if not self.shares_rows:
            return np.add.reduceat(figures * self.weights, self.bounds[:-1])
        if self.is_weighted:
            return np.einsum("sr,r->s", self.frequencies, figures)  # BLAS would let its threads change the sum
        return np.array([figures.sum()], float)

    @cached_property
    def n_obs(self) -> np.ndarray:
        total = self.total(self.occupied)
        return total if self.scales is None else total.round()

    @cached_property
    def constants(self) -> np.ndarray:
        each = self.row_constants(slice(None))
        return self.total(each) if isinstance(each, np.ndarray) else np.zeros(self.n_sets)

    @cached_property
    def unit(self) -> np.ndarray:
        if not self.is_weighted:
            return super().unit
        present = self.frequencies > 0
        if self.shares_rows:
            return np.minimum(self.n_obs / present.sum(axis=1), 1)
        return np.minimum(self.n_obs / np.add.reduceat(present[0], self.bounds[:-1], dtype=int), 1)

    @property
    def emptied(self) -> np.ndarray:
        return super().emptied if self.n_empty is None else self.n_empty

    @property
    def weighting_effects(self) -> np.ndarray:
        return self.total(self.weights) / self.n_obs

    @property
    def clustering(self) -> Clustering | None:
        return self.annotations.clustering

    @cached_property
    def n_clusters_and_strata(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.clustering is not None
        return self.clustering.counts(self.occupied & (self.weights > 0), self.set_bounds)

    @property
    def design_df(self) -> np.ndarray:
        if self.clustering is None:
            return super().design_df
        return np.maximum(np.subtract(*self.n_clusters_and_strata), 1.0)

    def typical_rates(self, size: int) -> np.ndarray:
        return self._rates_by_term.repeat(size // self.passing.n_terms)

    @cached_property
    def _rates_by_term(self) -> np.ndarray:
        rates = np.ones(self.passing.n_terms)
        for own, terms in self.passing.families:
            rates[terms] = own.typical_rate(lambda figures: self.total(figures).sum())
        return rates

    # Other data sets from these.

    @property
    def plain(self) -> Rows:
        return self if self.annotations.design is None else self._without_design

    @cached_property
    def _without_design(self) -> Rows:
        return replace(self, annotations=self.annotations.with_design(POOLED, None))

    @property
    def unannotated(self) -> Rows:
        return replace(self, annotations=Annotations(self.n_rows))

    def reweighted(self, frequencies: np.ndarray, bounds: np.ndarray) -> Self:
        """Other data sets over the same rows. What was known of each of these is dropped."""
        return type(self)(self.values, np.ascontiguousarray(frequencies, float), bounds, self.annotations)

    def select(self, rows: Selection, frequencies: np.ndarray, bounds: np.ndarray = NO_BOUNDS) -> Self:
        """Other data sets over a range of the rows, or over those with these numbers."""
        annotations = self.annotations.take(rows)
        n_rows = annotations.n_rows // max(len(bounds) - 1, 1)
        values = tuple(own.take(rows).repacked(n_rows) for own in self.values)
        return type(self)(values, np.ascontiguousarray(frequencies, float), bounds, annotations)

    def take(self, sets: np.ndarray) -> Self:
        if self.n_sets == len(sets) == 1:
            return self
        if self.shares_rows:
            rows = np.flatnonzero(self.frequencies[sets].any(axis=0))
            return replace(self.select(rows, self.frequencies[sets][:, rows]), n_empty=self.emptied[sets])
        lengths = np.diff(self.bounds)[sets]
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.arange(bounds[-1]) + np.repeat(self.bounds[sets] - bounds[:-1], lengths)
        frequencies = self.frequencies[:, rows] if self.is_weighted else NO_FREQUENCIES
        taken = self.select(rows, frequencies, bounds if len(sets) > 1 else NO_BOUNDS)
        return replace(taken, scales=None if self.scales is None else self.scales[sets], n_empty=self.emptied[sets])

    def apart(self) -> Self:
        """These several data sets, each with rows of its own."""
        if not self.shares_rows:
            return self
        bounds, present = self.present
        return self.select(present, self.frequencies[self.frequencies > 0][None], bounds)

    @property
    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Each data set's own rows, and their weights: (sets, rows). Short ones repeat their last, without weight."""
        lengths = np.diff(self.set_bounds)[:, None]
        places = self.set_bounds[:-1, None] + np.minimum(np.arange(lengths.max()), lengths - 1)
        return places, self.weights[places] * (np.arange(lengths.max()) < lengths)

    def as_survey(self) -> Self:
        """These unmerged rows, with their weights taken as sampling weights."""
        counted = self.occupied & (self.weights > 0)
        scales = self.n_obs / np.add.reduceat(counted, self.set_bounds[:-1], dtype=int)
        frequencies = (self.weights / scales.repeat(np.diff(self.set_bounds)))[None]
        return replace(self, frequencies=frequencies, scales=scales)

    def sweep_order(self) -> np.ndarray | None:
        """An order of each data set's rows that the membership can sweep much faster, if there is one."""
        if self.annotations.design is None:
            return None
        return self.membership.sweep_order(self.designs.T, self.set_bounds)

    def in_sweep_order(self) -> Self:
        if (order := self.sweep_order()) is None:
            return self
        ordered = self.select(order, self.frequencies[:, order] if self.is_weighted else NO_FREQUENCIES, self.bounds)
        return replace(ordered, scales=self.scales, n_empty=self.n_empty)


def at_hand(data: Data) -> Rows:
    if not isinstance(data, Rows):
        raise ValueError("this needs the distinct rows in memory, but the fit left them in chunks. Fit a NumPy array")
    return data
