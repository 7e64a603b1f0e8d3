"""The rows of mixture data, compressed and laid out for the kernels."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastem.mixture import separation
from fastem.mixture.annotations import Annotations
from fastem.mixture.membership import POOLED, Groups, Logit, Membership
from fastem.parallel.workers import Workers, spans
from fastem.simd.blocks import into_lanes, padded
from fastem.simd.lanes import LANES
from fastem.solver.data import Data, Pass, plogp
from fastem.solver.protocol import COVARIANCES, EXPECTED, FLOOR

# A pass is cut into parts of about this cost, which are the same for any number of threads.
_PART_COST, _LONGEST_PART, _MOST_PARTS = 6e6, 4e8, 32
MANY_ROWS = 1000  # distinct rows, among which random draws would miss a few odd ones
_REPORTED_ROWS = 1 << 15  # at once
_FEW_GROUPS = 4
_RARE = 500  # a sample may lack a component that has one row in this many
_NO_REPORT, _NO_LABELS = np.empty((0, 0)), np.empty((0, 0), np.uint8)
NO_BOUNDS, NO_FREQUENCIES = np.empty(0, np.int64), np.empty((1, 0))


def as_columns(values: np.ndarray, dtype: Any) -> np.ndarray:
    """(rows, width) transposed, with zeros after the last row so that a vector can be loaded at any row."""
    columns = np.zeros((values.shape[1], len(values) + LANES), dtype)
    columns[:, : len(values)] = values.T
    return columns


@dataclass(frozen=True, eq=False)
class Rows(Data):
    """Rows with frequencies.

    Without `bounds`, all data sets share the rows, and set s has frequencies[s]. With them, set s has rows
    bounds[s]..bounds[s + 1] and there is one row of frequencies. Empty frequencies mean ones.
    """

    columns: np.ndarray  # see `as_columns`
    frequencies: np.ndarray
    bounds: np.ndarray
    annotations: Annotations  # from `take`

    # With sampling weights no rows are merged, and each data set's weights are divided by these to have mean 1.
    scales: np.ndarray | None = field(default=None, kw_only=True)
    n_empty: np.ndarray | None = field(default=None, kw_only=True)  # each data set's rows that held nothing

    _kernel: ClassVar[Any]  # the E pass

    @property
    @abstractmethod
    def n_features(self) -> int:
        """The length of a row's features, the first of which is the constant 1."""

    @abstractmethod
    def features(self, rows: slice | np.ndarray) -> np.ndarray:
        """These rows' features, as floats."""

    @abstractmethod
    def row_cost(self, n_components: int, task: int) -> float:
        """A rough count of the arithmetic for one row."""

    @property
    @abstractmethod
    def kernel_values(self) -> tuple:
        """The rows as the family's E pass takes them."""

    @property
    @abstractmethod
    def occupied(self) -> np.ndarray:
        """Which rows hold any observation."""

    @property
    def row_width(self) -> int:
        """The values in a row, once it is gathered with others."""
        return len(self.columns)

    @property
    def least_part(self) -> int:
        """Fewer rows than this are not worth a sweep's preparations."""
        return 2048

    def constants_of(self, rows: slice) -> np.ndarray | float:
        """These rows' part of `constants`."""
        return 0.0

    @property
    def shares_rows(self) -> bool:
        return self.bounds.size == 0

    @cached_property
    def n_terms(self) -> int:
        """The parameters of one component."""
        return self.n_features + self.membership.n_terms

    @property
    def membership(self) -> Membership:
        return self.annotations.membership

    @property
    def designs(self) -> np.ndarray:
        return self.annotations.designs

    @property
    def has_design(self) -> bool:
        return self.annotations.design is not None

    @property
    def plain(self) -> Self:
        """Without groups or covariates."""
        return self._without_design if self.has_design else self

    @cached_property
    def _without_design(self) -> Self:
        return replace(self, annotations=self.annotations.with_design(POOLED, None))

    def for_pass(self, theta: np.ndarray) -> np.ndarray:
        """Rows of parameters as `passes` takes them."""
        if not self.has_design:
            return theta
        matrices = theta.reshape(len(theta), self.n_terms, -1).copy()
        matrices[:, 0], matrices[:, self.n_features :] = 1, self.membership.to_pass(matrices[:, self.n_features :])
        return matrices.reshape(theta.shape)

    def expect(self, theta: np.ndarray, sets: np.ndarray, workers: Workers, task: int = EXPECTED) -> np.ndarray:
        return super().expect(self.for_pass(theta), sets, workers, task)

    def may_be_certain(self, theta: np.ndarray) -> np.ndarray:
        """False for the fits of a logit that give no row long odds."""
        assert isinstance(self.membership, Logit)
        coef, centre = (
            theta.reshape(len(theta), self.n_terms, theta.shape[1] // self.n_terms)[:, self.n_features :],
            self.membership.centre,
        )
        reach = np.maximum(self.designs.max(axis=0) - centre, centre - self.designs.min(axis=0))
        return (abs(coef[:, 0] + centre @ coef[:, 1:]) + reach @ abs(coef[:, 1:])).max(axis=1) > 5

    logit_information = separation.logit_information

    @property
    def is_weighted(self) -> bool:
        return self.frequencies.size > 0

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.columns.shape[1] - LANES

    @property
    def n_sets(self) -> int:  # type: ignore[override]
        return len(self.bounds) - 1 if not self.shares_rows else len(self.frequencies)

    @property
    def rows_per_set(self) -> int:
        return self.n_rows // self.n_sets if not self.shares_rows else self.n_rows

    @property
    def values(self) -> np.ndarray:
        return self.columns[:, : self.n_rows].T

    @property
    def weights(self) -> np.ndarray:
        """The first data set's frequency of each row."""
        return self.frequencies[0] if self.is_weighted else np.broadcast_to(1.0, self.n_rows)

    @property
    def given_weights(self) -> np.ndarray:
        """`weights` before any scaling."""
        return self.weights if self.scales is None else self.weights * self.scales[0]

    def total(self, values: np.ndarray) -> np.ndarray:
        """Each data set's weighted sum of one value a row."""
        if not self.shares_rows:
            return np.add.reduceat(values * self.weights, self.bounds[:-1])
        if self.is_weighted:
            return np.einsum("sr,r->s", self.frequencies, values)  # BLAS would let its threads change the sum
        return np.array([values.sum()], float)

    def weights_of(self, own: int) -> tuple[int, np.ndarray]:
        """One data set's first row, and from there on each row's weight."""
        first, stop = self.bounds[own : own + 2].tolist() if not self.shares_rows else (0, self.n_rows)
        return first, self.frequencies[own] if len(self.frequencies) > 1 else self.weights[first:stop]

    @cached_property
    def n_obs(self) -> np.ndarray:
        total = self.total(self.occupied)
        return total if self.scales is None else total.round()

    @cached_property
    def constants(self) -> np.ndarray:
        each = self.constants_of(slice(None))
        return self.total(each) if isinstance(each, np.ndarray) else np.zeros(self.n_sets)

    @cached_property
    def unit(self) -> np.ndarray:
        if not self.is_weighted:
            return super().unit
        present = self.frequencies > 0
        n_rows = (
            np.add.reduceat(present[0], self.bounds[:-1], dtype=int) if not self.shares_rows else present.sum(axis=1)
        )
        return np.minimum(self.n_obs / n_rows, 1)

    @property
    def emptied(self) -> np.ndarray:
        return super().emptied if self.n_empty is None else self.n_empty

    @property
    def weighting_effects(self) -> np.ndarray:
        return self.total(self.weights) / self.n_obs

    @property
    def set_bounds(self) -> np.ndarray:
        """`bounds`, for data sets that have rows of their own, or for just one."""
        return np.array([0, self.n_rows]) if self.shares_rows else self.bounds

    def as_survey(self) -> Self:
        """These unmerged rows, with their weights taken as sampling weights."""
        counted = self.occupied & (self.weights > 0)
        scales = self.n_obs / np.add.reduceat(counted, self.set_bounds[:-1], dtype=int)
        frequencies = (self.weights / scales.repeat(np.diff(self.set_bounds)))[None]
        return replace(self, frequencies=frequencies, scales=scales)

    def cost(self, size: int, task: int) -> float:
        return self.rows_per_set * self.full_row_cost(size // self.n_terms, task)

    def full_row_cost(self, n_components: int, task: int) -> float:
        """`row_cost` with the design's."""
        cost, n = self.row_cost(n_components, task), self.membership.n_terms
        if n:
            n_pairs = n_components * (n_components - 1) // 2 * (task == COVARIANCES)
            cost += (
                n_components * (25 + 2 * n) + n * self.row_cost(n_pairs, EXPECTED) * bool(n_pairs) / 4 + n**2 * n_pairs
            )
        return cost

    def n_covariances(self, size: int) -> int:
        n_components = size // self.n_terms
        return self.membership.n_pairs(self.n_features) * n_components * (n_components + 1) // 2

    def _arguments(self, report: np.ndarray = _NO_REPORT) -> tuple:
        labels, columns = self.annotations.label_column, self.annotations.design
        label_bytes = _NO_LABELS if labels is None else labels[None].view(np.uint8)
        design = None if columns is None else self.membership.kernel_values(np.asarray(columns))
        return (self.frequencies, self.bounds, label_bytes, report), tuple(self.kernel_values), design

    def _parts(self, cost: float) -> list[slice]:
        n_parts = min(max(min(cost // _PART_COST, _MOST_PARTS), cost // _LONGEST_PART), self.n_rows // self.least_part)
        return spans(self.n_rows, -(-self.n_rows // max(int(n_parts), 1)))

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        cost, n_rows, arguments = self.cost(thetas.shape[1], task), self.n_rows, self._arguments()

        def run(n_fits: int) -> None:
            if n_fits * cost < 2 * _PART_COST or not self.shares_rows:
                self._kernel(thetas, statistics, sets, n_fits, task, (0, n_rows), *arguments)
                return

            def sweep(rows: slice) -> np.ndarray:
                part = self.new_statistics(thetas[:used], task)
                self._kernel(thetas, part, sets, n_fits, task, (rows.start, rows.stop), *arguments)
                return part

            used, parts = -(-n_fits // thetas.shape[2]), self._parts(n_fits * cost)
            statistics[:used] = 0
            for group in spans(len(parts), min(_MOST_PARTS, max(2, (1 << 23) // statistics.size))):
                for part in workers.map(sweep, parts[group]):
                    statistics[:used] += part

        return run

    def _report_on(self, theta: np.ndarray, rows: slice, report: np.ndarray) -> np.ndarray:
        thetas = into_lanes(self.for_pass(theta[None]), self.width(len(theta), 1, EXPECTED))
        unweighted = self.reweighted(NO_FREQUENCIES, NO_BOUNDS)
        outputs = thetas, self.new_statistics(thetas, EXPECTED), np.zeros(LANES, np.int64), 1, EXPECTED
        self._kernel(*outputs, (rows.start, rows.stop), *unweighted._arguments(report))
        return report

    def report(self, theta: np.ndarray, workers: Workers) -> np.ndarray:
        """For each row, its responsibilities and then its log-likelihood without `constants_of`."""
        n_components = len(theta) // self.n_terms
        report, cost = np.empty((self.n_rows, n_components + 1)), self.n_rows * self.row_cost(n_components, EXPECTED)
        if (order := self._group_order()) is not None:
            report[order] = self.select(order, NO_FREQUENCIES, self.bounds).report(theta, workers)
        else:
            workers.map(lambda rows: self._report_on(theta, rows, report[rows]), self._parts(cost))
        return report

    def report_each(self, theta: np.ndarray, workers: Workers) -> np.ndarray:
        """The same for data sets with rows of their own, each under its own row of `theta`."""
        if len(theta) == 1:
            return self.report(theta[0], workers)
        report = np.empty((self.n_rows, theta.shape[1] // self.n_terms + 1))
        arguments = self.reweighted(NO_FREQUENCIES, self.bounds)._arguments(report)

        def score(part: slice) -> None:
            sets = np.arange(part.start, part.stop)
            width = self.width(theta.shape[1], len(sets), EXPECTED)
            thetas = into_lanes(self.for_pass(theta[part]), width)
            outputs = thetas, self.new_statistics(thetas, EXPECTED), padded(sets, width), len(sets), EXPECTED
            self._kernel(*outputs, (0, self.n_rows), *arguments)

        workers.map(score, spans(len(theta), int(_PART_COST / (self.cost(theta.shape[1], EXPECTED) + theta.shape[1]))))
        return report

    def _group_order(self) -> np.ndarray | None:
        """A sweep visits each group between a tile's lowest and highest, so rows of many groups must be sorted."""
        if not isinstance(self.membership, Groups) or self.membership.n_terms <= _FEW_GROUPS:
            return None
        sets = np.arange(len(self.set_bounds) - 1).repeat(np.diff(self.set_bounds))
        groups = self.designs[:, 0].astype(np.uint16)
        if (np.diff(sets * self.membership.n_terms + groups) >= 0).all():
            return None
        return np.lexsort((groups, sets))

    def in_group_order(self) -> Self:
        """The same data sets, with their rows sorted by group if there are many groups."""
        if (order := self._group_order()) is None:
            return self
        ordered = self.select(order, self.frequencies[:, order] if self.is_weighted else NO_FREQUENCIES, self.bounds)
        return replace(ordered, scales=self.scales, n_empty=self.n_empty)

    def _weighted_logliks(self, own: int, theta: np.ndarray, workers: Workers) -> tuple[int, np.ndarray, np.ndarray]:
        """One data set's first row, and from there on each row's weight and log-likelihood."""
        first, weights = self.weights_of(own)
        logliks = np.empty(len(weights), np.float32)

        def score(part: slice) -> None:
            rows = slice(first + part.start, first + part.stop)
            report = np.empty((rows.stop - rows.start, len(theta) // self.n_terms + 1))
            logliks[part] = np.maximum(self._report_on(theta, rows, report)[:, -1], -1e30) + self.constants_of(rows)

        workers.map(score, spans(len(logliks), max(_REPORTED_ROWS, self.least_part)))
        logliks[weights == 0] = 0
        return first, weights, logliks

    def misfit(self, theta: np.ndarray, workers: Workers) -> float:
        """The most that the log-likelihood of the worst-fitted rows, too few for a sample to show, could rise."""
        _, weights, logliks = self._weighted_logliks(0, theta, workers)
        worst = np.argpartition(logliks, n := len(logliks) // _RARE)[: n + 1]
        return float(-(weights[worst] * logliks[worst]).sum())

    def worst_fitted(self, own: int, theta: np.ndarray, n: int, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
        """The features and log-likelihoods of up to n of one data set's least likely rows."""
        first, _, logliks = self._weighted_logliks(own, theta, workers)
        worst = np.argpartition(logliks, min(n, len(logliks) - 1))[:n]
        return self.features(first + worst), logliks[worst]

    def candidate_rows(
        self, sets: np.ndarray, theta: np.ndarray, n: int, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """The features of n rows of each data set. Where a draw would miss the odd ones, half are the worst fitted."""
        features = self.features(self.draw_rows(sets, (n,), rng))
        if self.rows_per_set > MANY_ROWS:
            for i, own in enumerate(sets):
                worst, _ = self.worst_fitted(own, np.maximum(theta[i], FLOOR), n // 2, workers)
                features[i, : len(worst)] = worst
        return features

    def reweighted(self, frequencies: np.ndarray, bounds: np.ndarray) -> Self:
        """Other data sets over the same rows. What was known of each of these is dropped."""
        frequencies = np.ascontiguousarray(frequencies, float)
        return replace(self, frequencies=frequencies, bounds=bounds, scales=None, n_empty=None)

    def select(self, rows: slice | np.ndarray, frequencies: np.ndarray, bounds: np.ndarray = NO_BOUNDS) -> Self:
        """Other data sets over a range of the rows, or over those with these numbers."""
        columns, annotations = as_columns(self.values[rows], self.columns.dtype), self.annotations.take(rows)
        return replace(self.reweighted(frequencies, bounds), columns=columns, annotations=annotations).repacked()

    def repacked(self) -> Self:
        """In the layout that suits the number of rows that are left."""
        return self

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

    def subsets(self, sets: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> Self:
        """Data set i has about shares[i] of the rows of sets[i], and the others with weight zero."""
        if self.shares_rows:
            weights = self.frequencies[sets] if self.is_weighted else 1.0
            return self.reweighted(weights * (rng.random((len(sets), self.n_rows)) < shares[:, None]), NO_BOUNDS)
        copies = self.take(sets)
        kept = rng.random(copies.n_rows) < shares.repeat(np.diff(self.bounds)[sets])
        return copies.reweighted((copies.weights * kept)[None], copies.bounds)

    def draw_rows(self, sets: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Rows of each data set, (sets, *shape). Every distinct row is as likely, so rare ones get their turn."""
        uniform = rng.random((len(sets), *shape))
        along = (slice(None), *[None] * len(shape))
        if not self.shares_rows:
            return (self.bounds[sets][along] + uniform * np.diff(self.bounds)[sets][along]).astype(np.int64)
        if self.n_sets == 1:
            return (uniform * self.n_rows).astype(np.int64)
        present = self.frequencies[sets] > 0
        counts = present.sum(axis=1)
        return np.nonzero(present)[1][((np.cumsum(counts) - counts)[along] + uniform * counts[along]).astype(np.int64)]

    def is_large(self, size: int) -> bool:
        return self.rows_per_set >= 3 * sample_size(self.rows_per_set, size)

    def thinned(self, unit: float, rng: np.random.Generator) -> Self:
        """An unbiased sample, in which a light row stands in for `unit` of weight. Heavy rows are all kept."""
        units: Any = np.float32(unit)
        if self.has_labels and (labelled := self.annotations.labels >= 0).any():  # few labels must not get lost
            units = np.where(labelled, min(unit, self.weights[labelled].sum() / 1024), unit)
        rows = np.flatnonzero(rng.random(self.n_rows, np.float32) * units < self.weights)
        return self.select(rows, np.maximum(self.weights[rows], np.broadcast_to(units, self.n_rows)[rows])[None])

    def on_sample(self, function: Callable[[Any], Any], size: int, rng: np.random.Generator) -> Any:
        return function(self.thinned(self.weights.sum() / sample_size(self.n_rows, size), rng))

    @property
    def has_labels(self) -> bool:
        return self.annotations.label_column is not None

    def label_counts(self, n_components: int) -> np.ndarray:
        """Each data set's weight of unlabelled rows, then of each label: (sets, 1 + components)."""
        labels = self.annotations.labels
        return np.column_stack([self.total(labels == k) for k in range(-1, n_components)])

    def _responsibilities(self, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of the first data set's rows: their weights and responsibilities."""
        n_components = len(theta) // self.n_terms
        for rows in spans(self.n_rows, max(_REPORTED_ROWS, self.least_part)):
            yield (
                self.weights[rows],
                self._report_on(theta, rows, np.empty((rows.stop - rows.start, n_components + 1)))[:, :-1],
            )

    def assignments(self, theta: np.ndarray) -> np.ndarray:
        """(K, K): the first data set's responsibilities, summed over the rows assigned to each component."""
        sums = np.zeros((len(theta) // self.n_terms,) * 2)
        for weights, shares in self._responsibilities(theta):
            likeliest = shares.argmax(axis=1)
            sums += np.column_stack([np.bincount(likeliest, weights * own, len(sums)) for own in shares.T])
        return sums

    def entropy(self, theta: np.ndarray) -> float:
        """Of the responsibilities, summed over the first data set."""
        return -sum(
            float(np.einsum("r,rk->", weights, plogp(shares))) for weights, shares in self._responsibilities(theta)
        )


def sample_size(n_rows: int, size: int) -> int:
    """Enough rows to rank the maxima of `size` parameters, and few enough to race many starts."""
    return max(min(n_rows // 64, 200 * size), 8 * size, 4096)
