"""A mixture once its faces or items are known."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from fastem.inputs.chunks import as_chunks
from fastem.inputs.frames import check_alignment
from fastem.inputs.stack import BLOCK, Stack
from fastem.models.mixture import offspring, replicates, saturation, starts, strata, surgery
from fastem.models.mixture.compress import as_they_are, compress
from fastem.models.mixture.draws import Categorical
from fastem.models.mixture.parted import PartedRows
from fastem.models.mixture.reader import RowReader
from fastem.models.mixture.rows import MANY_ROWS, Rows
from fastem.models.mixture.scoring import Pick, score_rows, warn_impossible
from fastem.models.mixture.strata import at_hand
from fastem.parallel.workers import Workers, spans
from fastem.plots import plot_profiles
from fastem.solver.layout import PADDING, Layout, shape_behind
from fastem.solver.problem import Problem
from fastem.solver.protocol import FLOOR
from fastem.solver.search.breeding import Kind

MOST_PARAMETERS = 2_000_000

# Draws a row's values for each of some components. There is one pattern, or one for each.
Draw = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


class MixtureProblem(Problem):
    """The flat vector is a (features, components) matrix: the weights, then each item's categories.

    `sizes` has each item's number of categories; a coin or a die is one item. `places` has the shape of one
    component's `probs`, and numbers its entries across all items.

    A row's `values` are its counts, or its digits. Its pattern is the part that the design sets and the model does
    not: the number of tosses, or where the gaps are.
    """

    data_names: tuple[str, ...]  # of the arguments of `fit`
    few_starts = 8
    newcomer_weight = 0.005
    candidates_are_ordered = False  # whether they lie along one line, and cover it

    def __init__(self, model: Any, sizes: np.ndarray, places: np.ndarray) -> None:
        n = self.n_components = model.n_components
        self.sizes = sizes
        if n * sizes.sum() > MOST_PARAMETERS:
            raise ValueError(f"the model has {n * sizes.sum():,} probabilities; the limit is {MOST_PARAMETERS:,}")
        components, item = np.arange(n), np.arange(len(sizes)).repeat(sizes)
        simplex = np.append(np.zeros(n, int), 1 + n * item[:, None] + components)
        index = {"weights": components, "probs": self.places_of(places)}
        super().__init__(model, Layout(index, simplex, model.fixed, model.pseudocount, optional=("weights",)))

    # What each family says.

    @abstractmethod
    def new_reader(self, data: dict[str, Any]) -> RowReader:
        """Other data of the same shape, given as to `fit`."""

    @abstractmethod
    def values(self, rows: Any) -> np.ndarray:
        """The values of `Rows`."""

    @abstractmethod
    def patterns(self, values: np.ndarray) -> np.ndarray:
        """Each row's pattern, as a row of numbers."""

    @abstractmethod
    def gaps(self, values: np.ndarray) -> np.ndarray:
        """Which values are missing."""

    @abstractmethod
    def fixed_by_design(self, values: np.ndarray) -> np.ndarray:
        """The part of each row's pattern that is not its gaps."""

    @abstractmethod
    def count(self, patterns: np.ndarray, is_possible: np.ndarray) -> np.ndarray:
        """How many rows each pattern allows, as floats, with only the possible categories."""

    @abstractmethod
    def listing(self, pattern: np.ndarray) -> np.ndarray:
        """Every row that one pattern allows."""

    @abstractmethod
    def drawer(self, probs: np.ndarray) -> Draw:
        """Draws from probs (categories, components)."""

    @abstractmethod
    def too_few_for(self, n_params: int, data: Any) -> np.ndarray:
        """The data sets whose rows have fewer degrees of freedom than this."""

    @abstractmethod
    def reader_of_values(self, stack: Stack, values: np.ndarray) -> RowReader: ...

    @abstractmethod
    def example_rows(self, n: int, tosses: Any) -> np.ndarray:
        """Any rows with a study's patterns: one for all, or one for each of n."""

    def feature_names(self) -> dict[str, list]:
        """Columns that name each category, if the parameters' own names will not do."""
        return {}

    def as_data(self, values: np.ndarray) -> np.ndarray:
        """Rows of values as `simulate` returns them by default."""
        return values.astype(np.int32 if values.max() < 2**31 else np.int64)

    def order_in(self, shape: Mapping[str, Any]) -> np.ndarray | None:
        """Where each of our categories is among those of another problem's `shape`, if it has just the same ones."""
        return np.arange(self.sizes.sum())

    def in_our_columns(self, values: np.ndarray, other: Any, order: np.ndarray) -> np.ndarray:
        """Another problem's values, given what `order_in` said of it."""
        return values[:, order]

    def flat_probs(self, probs: np.ndarray, shape: Mapping[str, Any]) -> np.ndarray:
        """The `probs` of a problem of that shape, as (components, categories)."""
        return probs

    # The vector.

    def places_of(self, categories: np.ndarray) -> np.ndarray:
        """The places in the vector of these categories: (components, *categories.shape)."""
        places = np.add.outer(np.arange(self.n_components), self.n_components * (1 + categories))
        return np.where(categories == PADDING, PADDING, places)

    def in_own_order(self, params: Any) -> Any:
        shape = shape_behind(params, type(self))
        if not shape or shape == self.shape() or np.ndim(params.get("probs")) != self.layout.index["probs"].ndim:
            return params
        order = self.order_in(shape)
        if order is None or len(params["probs"]) != self.n_components:
            return params
        theta = np.append(np.zeros(self.n_components), self.flat_probs(params["probs"], shape)[:, order].T)
        return {**params, "probs": self.layout.to_params(theta)["probs"]}

    def order_of(self, other: Problem) -> np.ndarray | None:
        return self.order_in(other.shape()) if type(other) is type(self) else None

    def adopt(self, data: Rows, other: Problem) -> Rows | PartedRows | None:
        if (order := self.order_of(other)) is None:
            return None
        if np.array_equal(order, np.arange(len(order))):
            return data
        arrays = other.to_arrays(at_hand(data))
        return self.from_arrays({**arrays, "values": self.in_our_columns(arrays["values"], other, order)})

    def contains(self, other: Problem, theta: np.ndarray) -> bool:
        """With as many components, each value that is fixed here must be so there."""
        assert isinstance(other, MixtureProblem)
        if other.n_components != self.n_components:
            return other.n_components < self.n_components
        order = np.append(0, 1 + cast(np.ndarray, self.order_of(other)))
        ours, theirs = self.matrices(self.space.fixed)[:, :, None], other.matrices(other.space.fixed)[order, None]
        clashes = (~np.isnan(ours) & ~(abs(ours - theirs) < 1e-9)).any(axis=0)
        return not clashes[np.arange(self.n_components), surgery.cheapest_matching(clashes[None] * 1.0)[0]].any()

    def places_of_other(self, other: Problem) -> np.ndarray | None:
        same = (
            isinstance(other, type(self))
            and other.space.size == self.space.size
            and other.n_components == self.n_components
        )
        return np.arange(self.space.size) if same else None

    def matrices(self, theta: np.ndarray) -> np.ndarray:
        return theta.reshape(*theta.shape[:-1], -1, self.n_components)

    def item_shares(self, amounts: np.ndarray, axis: int = -1) -> np.ndarray:
        """Normalise each item along an axis of categories, which leaves out the weight."""
        totals = np.add.reduceat(amounts, np.cumsum(self.sizes) - self.sizes, axis=axis)
        return amounts / totals.repeat(self.sizes, axis=axis)

    def covariance_places(self, entries: np.ndarray) -> np.ndarray:
        n_pairs = self.n_components * (self.n_components - 1) // 2
        feature, component = np.divmod(entries, self.n_components)
        a, b = np.maximum.outer(feature, feature), np.minimum.outer(feature, feature)
        k, other = np.maximum.outer(component, component), np.minimum.outer(component, component)
        pair = np.where(k == other, n_pairs, k * (k - 1) // 2) + other
        return (a * (a + 1) // 2 + b) * (n_pairs + self.n_components) + pair

    # The search.

    random_starts = starts.random_starts
    probes = starts.probes
    may_lack_rare = starts.may_lack_rare
    lead_from = starts.lead_from
    least_power = starts.least_power

    def is_concave(self, data: Rows) -> bool:
        only_weights = not self.matrices(self.space.free)[1:].any()
        all_labelled = data.has_labels and not data.label_counts(0).any()
        return self.n_components == 1 or only_weights or all_labelled

    def candidates(
        self, data: Rows, sets: np.ndarray, fitted: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """Places for a new component, (sets, n, categories): rows, drawn towards the pooled probabilities."""
        n = min(6 * self.n_components, 1000)  # enough to hit the rows of a missing component
        rows = data.candidate_rows(sets, fitted.reshape(len(sets), -1), n, rng, workers)
        return self.item_shares(rows[..., 1:] + surgery.pooled(fitted)[:, None] + FLOOR)

    def kinds_of_child(self, data: Rows) -> list[Kind]:
        if self.n_components == 1:
            return super().kinds_of_child(data)
        return offspring.kinds_of_child(
            self, data.is_at_hand and data.rows_per_set < 10 * MANY_ROWS, not (data.has_labels or self._kinds.any())
        )

    def rank(self, fitted: np.ndarray) -> np.ndarray:
        """Interchangeable components are sorted by this, rising."""
        return -fitted[:, 0]

    @cached_property
    def _kinds(self) -> np.ndarray:
        """Components of one kind have the same fixed values."""
        return np.unique(np.nan_to_num(self.matrices(self.space.fixed), nan=-1), axis=1, return_inverse=True)[1].ravel()

    def arrangement(self, theta: np.ndarray, data: Rows | None, guide: np.ndarray | None) -> np.ndarray:
        fitted, n = self.matrices(theta), self.n_components
        kinds = self._kinds[None].repeat(len(theta), axis=0)
        if data is not None and data.has_labels:  # a component that a label names is of a kind of its own
            kinds = np.where(data.label_counts(n)[:, 1:] > 0, n + np.arange(n), kinds)
        if guide is None:
            order = np.empty((len(theta), n), np.int64)
            slots = np.argsort(kinds, axis=1, kind="stable")
            np.put_along_axis(order, slots, np.lexsort([self.rank(fitted), kinds]), axis=1)
        else:
            cost = surgery.squared_distances(self.matrices(np.atleast_2d(guide)), fitted)
            order = surgery.cheapest_matching(np.where(kinds[:, :, None] == kinds[:, None], cost, 1e9))
        return (n * np.arange(fitted.shape[1])[:, None] + order[:, None]).reshape(len(theta), -1)

    def untied(self, theta: np.ndarray) -> np.ndarray:
        if np.unique(self.matrices(theta)[1:], axis=1).shape[1] == self.n_components:
            return theta
        return self.space.normalise(theta * np.random.default_rng(0).uniform(0.999, 1.001, len(theta)))

    # Identification.

    def overparameterised(self, data: Rows | PartedRows) -> np.ndarray:
        if self.space.pseudocount or data.has_labels:
            return super().overparameterised(data)
        return self.too_few_for(self.space.n_params, data)

    def degenerate(self, theta: np.ndarray) -> np.ndarray:
        fitted, free = self.matrices(theta), self.matrices(self.space.free)
        empty = (fitted[:, 0] == 0) & free[1:].any(axis=0)
        twins = np.triu(surgery.squared_distances(fitted[:, 1:], fitted[:, 1:]) < 1e-13, 1) & np.outer(free[0], free[0])
        return empty.any(axis=1) | twins.any(axis=(1, 2))

    def spread_unknown(self, unknown: np.ndarray, data: Rows) -> np.ndarray:
        """A component whose weight is unknown may have none, and then could be anywhere."""
        each = self.matrices(unknown)
        return (each | each[:, :1]).reshape(unknown.shape) | self.overparameterised(data)[:, None]

    # Rows.

    def reader(self, values: np.ndarray, n_sets: int = 1, weights: Any = None, labels: Any = None) -> RowReader:
        """Data sets of equal size, laid end to end."""
        reader = self.reader_of_values(
            Stack(np.arange(n_sets + 1) * (len(values) // n_sets), n_sets > 1, "the data"), values
        )
        reader.weights, reader.labels = weights, labels
        return reader

    def join(self, parts: Sequence[Rows | None]) -> Rows:
        """One data set with the rows of several."""
        present = [rows for rows in parts if rows is not None and rows.n_rows]
        labels = [np.full(rows.n_rows, -1) if rows.labels is None else rows.labels for rows in present]
        reader = self.reader(
            np.concatenate([self.values(rows) for rows in present]),
            weights=np.concatenate([rows.weights for rows in present]),
            labels=np.concatenate(labels) if any(rows.has_labels for rows in present) else None,
        )
        return compress(reader, slice(0, 1), Workers(1))

    def chunk_reader(self, data: dict[str, Any]) -> RowReader:
        return self.new_reader(data).annotated(data, self.n_components)

    def row_scores(self, theta: np.ndarray, pick: Pick, data: dict[str, Any]) -> np.ndarray:
        names = [self.data_names[0] if name == "data" else name for name in data]
        if names != list(self.data_names):
            raise TypeError(f"a {type(self.model).__name__} predicts from {' and '.join(self.data_names)}, not {names}")
        data = dict(zip(names, data.values(), strict=True))
        check_alignment(data)
        chunked = as_chunks(data, None)
        parts = [self._score(data, theta, pick)] if chunked is None else chunked[0].gather(self._score, theta, pick)
        warn_impossible(sum(n_impossible for _, n_impossible in parts))
        return parts[0][0] if len(parts) == 1 else np.concatenate([answers for answers, _ in parts])

    def _score(self, data: dict[str, Any], theta: np.ndarray, pick: Pick) -> tuple[np.ndarray, int]:
        return score_rows(self.new_reader(data), theta, self.n_components, pick)

    def sampler(self, theta: np.ndarray) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        """draw(n, patterns, rng) gives the values of n rows, and their components."""
        fitted = self.matrices(theta)
        components, draw_values = Categorical(fitted[0]), self.drawer(fitted[1:])

        def draw(n: int, patterns: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            labels = components.draw(n, rng)
            return draw_values(labels, patterns, rng), labels

        return draw

    # Resampling and tests.

    resampler = replicates.resampler
    simulator = replicates.simulator
    contingency = saturation.contingency
    saturated = saturation.saturated
    fingerprint = strata.fingerprint

    def scores(self, data: Rows, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        shares = at_hand(data).report(theta, Workers())[:, :-1]
        inverse = (theta > 0) / np.where(theta > 0, theta, 1)
        for rows in spans(data.n_rows, max(BLOCK // len(theta), 16)):
            expected = data.features(rows)[:, :, None] * shares[rows, None]
            yield data.weights[rows], expected.reshape(len(expected), -1) * inverse

    # Results and storage.

    def entropy(self, data: Rows | PartedRows, theta: np.ndarray) -> tuple[float, float]:
        return data.entropy(theta), data.n_obs[0] * np.log(self.n_components)

    def classification(self, data: Rows | PartedRows, theta: np.ndarray) -> np.ndarray:
        sums = data.assignments(theta)
        with np.errstate(invalid="ignore"):
            return sums / sums.sum(axis=1, keepdims=True)

    def naming_columns(self) -> dict[str, Any]:
        return {"component": self.layout.shown % self.n_components, **self._feature_columns()}

    def _feature_columns(self) -> dict[str, list[str]]:
        n = self.n_components
        return {key: [""] * n + list(map(str, each)) * n for key, each in self.feature_names().items()}

    def parameter_columns(self, estimates: dict[str, np.ndarray]) -> dict[str, Any]:
        columns = super().parameter_columns(estimates)
        return {"parameter": columns.pop("parameter"), **self._feature_columns(), **columns}

    def plot(self, theta: np.ndarray, data: Any, ax: Any) -> Any:
        fitted, item = self.matrices(theta), np.arange(len(self.sizes)).repeat(self.sizes)
        names = np.array([": ".join(map(str, parts)) for parts in zip(*self.feature_names().values(), strict=True)])
        if len(self.sizes) > 1 and (self.sizes == 2).all():  # one category tells the other
            return plot_profiles(ax, names[1::2].tolist(), 0 * self.sizes, fitted[0], fitted[2::2].T)
        return plot_profiles(ax, names.tolist(), item, fitted[0], fitted[1:].T)

    def to_arrays(self, data: Rows | PartedRows) -> dict[str, np.ndarray]:
        if isinstance(data, PartedRows):
            rows = data.gathered()
            return data.facts if rows is None else self.to_arrays(rows)
        arrays = {"values": self.values(data), "frequencies": data.frequencies, "bounds": data.bounds}
        optional = {"labels": None if data.labels is None else data.labels.astype(np.int16), "scales": data.scales}
        return arrays | {name: array for name, array in optional.items() if array is not None}

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> Rows | PartedRows:
        if "values" not in arrays:
            return PartedRows(None, dict(arrays), self)
        bounds, n_rows = arrays["bounds"], len(arrays["values"])
        reader = self.reader_of_values(
            Stack(bounds if bounds.size else np.array([0, n_rows]), False, "the data"), arrays["values"]
        )
        reader.labels = arrays.get("labels")
        rows = as_they_are(reader, np.array([0, n_rows]), Workers(1))
        return replace(
            rows, frequencies=np.ascontiguousarray(arrays["frequencies"]), bounds=bounds, scales=arrays.get("scales")
        )
