"""A mixture once its faces or items are known."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from fastem.inputs.checks import brief
from fastem.inputs.chunks import as_chunks, is_lazy, loaded_arguments
from fastem.inputs.distinct import distinct
from fastem.inputs.stack import BLOCK, Stack
from fastem.mixture import (
    description,
    lifting,
    offspring,
    outcomes,
    pictures,
    regression,
    replicates,
    saturation,
    separation,
    starts,
    strata,
    surgery,
)
from fastem.mixture.annotations import Annotations
from fastem.mixture.arrangement import arrangement, kinds_of_component, rearranged, with_components
from fastem.mixture.chunk_annotations import encoded_for
from fastem.mixture.compress import as_they_are, compress
from fastem.mixture.draws import Categorical
from fastem.mixture.labels import TooFewComponentsError, read_labels
from fastem.mixture.local import group_likelihoods
from fastem.mixture.membership import POOLED, Columns, Groups, Logit, Membership, membership_of
from fastem.mixture.nesting import Nesting, find_nesting
from fastem.mixture.parted import PartedRows
from fastem.mixture.reader import RowReader
from fastem.mixture.rows import MANY_ROWS, Rows
from fastem.mixture.scoring import Oddities, Pick, score_rows, score_sets
from fastem.mixture.strata import at_hand
from fastem.mixture.vector import mixture_layout
from fastem.parallel.workers import Workers, spans
from fastem.search.breeding import Kind, Probes
from fastem.solver.layout import PADDING, shape_behind
from fastem.solver.problem import LocalLikelihood, Problem
from fastem.solver.protocol import COUNTS, FLOOR, SIZE
from fastem.solver.solution import joined

MOST_PARAMETERS = 2_000_000
ROW_KEYWORDS = ("sample_weight", "labels", "groups", "covariates")
LACKING_COUNTS = (
    "too few rows bear on some probabilities, as when a rater never met a class. A pseudocount, such as 0.1, settles "
    "them"
)
_ROWS_PER_CELL = 5

# Draws a row's values for each of some components. There is one pattern, or one for each.
Draw = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


class MixtureProblem(Problem):
    """The flat vector is a (features, components) matrix: the weights, then each item's categories.

    `sizes` has each item's number of categories; a coin or a die is one item. `places` has the shape of one
    component's `probs`, and numbers its entries across all items. With groups or covariates the first row only reports
    the components' shares, and the membership's rows follow the last.

    A row's `values` are its counts, or its digits. Its pattern is the part that the design sets and the model does
    not: the number of tosses, the exposure, or where the gaps are.
    """

    data_names: tuple[str, ...]  # of the arguments of `fit`
    pattern_keyword = ""  # of the argument that sets simulated rows' patterns
    key = "probs"  # among `params`, of what each component has
    has_exposure = False  # if so, those are rates, and the last feature is their exposure
    has_components = True
    newcomer_weight = 0.005
    candidates_are_ordered = False  # whether they lie along one line, and cover it
    nesting: Nesting | None = None  # see `nested_in`

    def __init__(self, model: Any, shape: Mapping[str, Any], sizes: np.ndarray, places: np.ndarray) -> None:
        n = self.n_components = model.n_components
        self.sizes, self.n_plain = sizes, n * (1 + int(sizes.sum()))
        self.membership, self.component_names = membership_of(shape), tuple(shape.get("components", ()))
        if self.n_plain - n > MOST_PARAMETERS:
            what = "rates" if self.has_exposure else "probabilities"
            raise ValueError(f"the model has {self.n_plain - n:,} {what}; the limit is {MOST_PARAMETERS:,}")
        if len(self.component_names) > n:
            n_named = len(self.component_names)
            raise TooFewComponentsError(
                f"labels names {n_named} components, {brief(list(self.component_names))}, but the model has {n}",
                n_named,
            )
        if isinstance(self.membership, Logit):
            self.covariate_names = list(map(str, self.membership.names))
            self.largest_handicap = separation.chance_gain(self.membership)
        super().__init__(model, mixture_layout(self, model, self.places_of(places)))

    # What each family says.

    @abstractmethod
    def own_shape(self) -> dict[str, Any]:
        """The family's part of `shape`."""

    @abstractmethod
    def new_reader(self, data: Mapping[str, Any], many: bool) -> RowReader:
        """The values of other data of the same shape, given as to `fit` or `fit_many`."""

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
    def count(self, patterns: np.ndarray, is_possible: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """How many rows each pattern allows, as floats, with only the possible categories. `theta` cuts any tail."""

    @abstractmethod
    def listing(self, pattern: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Every row that one pattern allows."""

    @abstractmethod
    def drawer(self, probs: np.ndarray) -> Draw:
        """Draws from probs (categories, components)."""

    @abstractmethod
    def too_few_for(self, n_params: int, data: Any) -> np.ndarray:
        """The data sets whose rows have fewer degrees of freedom than this."""

    @abstractmethod
    def reader_of_values(self, stack: Stack, values: Any) -> RowReader: ...

    @abstractmethod
    def example_rows(self, n: int, design: Mapping[str, Any]) -> np.ndarray:
        """Any rows with the patterns in a study's keywords: one for all, or one for each of n."""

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

    def capped(self, values: np.ndarray, observed: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """With those in an endless tail, past the `observed` values, made equal."""
        return values

    def tails(self, rows: Rows, patterns: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """For data sets that share their rows: numbers that say where `listing` and `capped` cut each one's tail."""
        return np.empty((len(theta), 0))

    def blurred(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Rows' features plus noise, as the counts of components near them."""
        features[..., 1:] += rng.standard_exponential(features[..., 1:].shape)
        return features

    def scale_of(self, fitted: np.ndarray) -> np.ndarray | float:
        """What random `item_shares` are multiplied by to be plausible for these fits."""
        return 1.0

    def pseudo_row(self, fitted: np.ndarray) -> np.ndarray:
        """The features, but for the first, of a row that says little and is typical of each fit."""
        return surgery.pooled(fitted)

    def stored_values(self, rows: Rows) -> dict[str, np.ndarray]:
        return {"values": self.values(rows)}

    def values_from(self, arrays: Mapping[str, np.ndarray]) -> Any:
        """What `stored_values` gave, or None if the rows were not stored."""
        return arrays.get("values")

    # The vector.

    def places_of(self, categories: np.ndarray) -> np.ndarray:
        """The places in the vector of these categories: (components, *categories.shape)."""
        places = np.add.outer(np.arange(self.n_components), self.n_components * (1 + categories))
        return np.where(categories == PADDING, PADDING, places)

    def shape(self) -> dict[str, Any]:
        names = {"components": self.component_names} if self.component_names else {}
        return {**self.own_shape(), **self.membership.shape(), **names}

    def with_membership(self, membership: Membership) -> "MixtureProblem":
        """The same components, with another membership in which nothing is fixed."""
        fixed = {key: values for key, values in (self.model.fixed or {}).items() if key == self.key}
        shape = {**self.own_shape(), **membership.shape(), "components": self.component_names}
        return replace(self.model, fixed=fixed)._problem_of(shape)

    @cached_property
    def plain(self) -> "MixtureProblem":
        """Without groups or covariates. Its vector is the first `n_plain` entries of this one's."""
        return self.with_membership(POOLED) if self.membership.n_terms else self

    def in_own_order(self, params: Any) -> Any:
        """Plain weights also serve to start groups or covariates."""
        shape = shape_behind(params, type(self))
        if shape and (components := self.components_named(shape.get("components", ()))) is not None:
            params = with_components(params, components)
        given = params
        if (
            self.membership.n_terms
            and isinstance(params, Mapping)
            and np.shape(params.get("weights", ())) == (self.n_components,)
        ):
            shares = self.plain.layout.to_theta({"weights": params["weights"]}, "init", partial=True)[
                : self.n_components
            ]
            rows = self.membership.rows_for(shares)
            given = {key: values for key, values in params.items() if key != "weights"}
            given[self.membership.key] = rows.T if self.membership.key == "coef" else rows
        if shape and self.membership.n_terms and (key := self.membership.key) in params:
            theirs = membership_of(shape)
            if None not in (terms := theirs.terms_of(self.membership)) and theirs.n_terms:
                given = {**given, key: np.take(params[key], cast(list[int], terms), axis=1 if key == "coef" else 0)}
        own = np.asarray(params.get(self.key, ())) if shape else np.empty(0)
        if not shape or own.ndim < 2 or own.ndim != self.layout.index[self.key].ndim or len(own) != self.n_components:
            return given
        if (order := self.order_in(shape)) is None:
            return given
        theta = np.zeros(self.space.size)
        self.matrices(theta)[1:] = self.flat_probs(own, shape)[:, order].T
        return {**given, self.key: self.layout.to_params(theta)[self.key]}

    def components_named(self, names: Sequence) -> np.ndarray | None:
        """Where each of our components is among others with these names, if any name is shared."""
        shared = {k: names.index(name) for k, name in enumerate(self.component_names) if name in names}
        if not shared or len(names) > self.n_components:
            return None
        rest = (k for k in range(self.n_components) if k not in shared.values())
        return np.array([shared[k] if k in shared else next(rest) for k in range(self.n_components)])

    def order_of(self, other: Problem) -> np.ndarray | None:
        return self.order_in(other.shape()) if type(other) is type(self) else None

    def nested_in(self, data: Rows, other: Problem, other_data: Rows) -> "MixtureProblem":
        if not self.membership.n_terms or (order := self.order_of(other)) is None:
            return self
        assert isinstance(other, MixtureProblem)
        if not other.membership.n_terms or other.membership.shape() == self.membership.shape():
            return self
        nested, theirs = copy.copy(self), self.in_our_columns(other.values(at_hand(other_data)), other, order)
        nested.nesting = find_nesting(at_hand(data), self.values(data), other_data, theirs)
        return nested

    def adopt(self, data: Rows, other: Problem) -> Rows | PartedRows | None:
        if (order := self.order_of(other)) is None:
            return None
        assert isinstance(other, MixtureProblem)
        if not self.membership.n_terms:
            data = data.plain
        elif self.membership.shape() != other.membership.shape():
            if self.nesting is None:
                return None
            annotations = at_hand(data).annotations.with_design(self.membership, self.nesting.design_of(data.designs))
            data = replace(data, annotations=annotations.take(slice(None))).in_group_order()
        if np.array_equal(order, np.arange(len(order))):
            return data
        arrays = {name: array for name, array in other.to_arrays(at_hand(data)).items() if "values" not in name}
        return self.from_arrays({**arrays, "values": self.in_our_columns(other.values(data), other, order)})

    def in_design_of(self, other: Problem, theta: np.ndarray) -> tuple[Problem, np.ndarray]:
        if not isinstance(other, MixtureProblem) or other.membership.shape() == self.membership.shape():
            return self, theta
        wider = self.with_membership(other.membership)
        return wider, cast(np.ndarray, wider.lead_from(self, theta[None]))[0]

    def contains(self, other: Problem, theta: np.ndarray) -> bool:
        """With as many components, each value that is fixed here must be so there."""
        assert isinstance(other, MixtureProblem)
        if other.n_components != self.n_components:
            return other.n_components < self.n_components
        order = np.append(0, 1 + cast(np.ndarray, self.order_of(other)))
        ours, theirs = self.matrices(self.space.fixed)[:, :, None], other.matrices(other.space.fixed)[order, None]
        clashes = (~np.isnan(ours) & ~(abs(ours - theirs) < 1e-9))[self.membership.n_terms > 0 :].any(axis=0)
        return not clashes[np.arange(self.n_components), surgery.cheapest_matching(clashes[None] * 1.0)[0]].any()

    def features_of_other(self, other: Any) -> np.ndarray | None:
        """Where each category of another problem of this family is among ours."""
        return other.order_of(self) if other.n_plain == self.n_plain else None

    def places_of_other(self, other: Problem) -> np.ndarray | None:
        if not isinstance(other, type(self)) or other.n_components != self.n_components:
            return None
        if (features := self.features_of_other(other)) is None:
            return None
        first, n = self.n_plain, self.n_components
        terms = np.array(
            [
                PADDING if p is None else first + p * n + k
                for p in self.membership.terms_of(other.membership)
                for k in range(n)
            ],
            np.int64,
        )
        return np.concatenate([np.arange(self.n_components), self.places_of(features).T.ravel(), terms])

    def matrices(self, theta: np.ndarray) -> np.ndarray:
        """A view of the plain mixture in these vectors: (..., features, components)."""
        return theta[..., : self.n_plain].reshape(
            *theta.shape[:-1], self.n_plain // self.n_components, self.n_components
        )

    def membership_rows(self, theta: np.ndarray) -> np.ndarray:
        """A view of the rest: (..., terms, components)."""
        return theta[..., self.n_plain :].reshape(*theta.shape[:-1], self.membership.n_terms, self.n_components)

    def comparable(self, theta: np.ndarray) -> np.ndarray:
        """`matrices` in which distances between components mean something."""
        return self.matrices(theta)[:, self.membership.n_terms > 0 :]

    def item_shares(self, amounts: np.ndarray, axis: int = -1) -> np.ndarray:
        """Normalise each item along an axis of categories, which leaves out the weight."""
        totals = np.add.reduceat(amounts, np.cumsum(self.sizes) - self.sizes, axis=axis)
        return amounts / totals.repeat(self.sizes, axis=axis)

    def covariance_places(self, entries: np.ndarray) -> np.ndarray:
        n, n_features = self.n_components, self.n_plain // self.n_components
        n_pairs, (feature, component) = n * (n - 1) // 2, np.divmod(entries, n)
        places = np.empty((len(entries), len(entries)), np.int32)
        for rows in spans(len(entries), BLOCK // max(len(entries), 1)):  # which bounds the temporary arrays
            a, b = np.maximum.outer(feature[rows], feature), np.minimum.outer(feature[rows], feature)
            k, other = np.maximum.outer(component[rows], component), np.minimum.outer(component[rows], component)
            pair = np.where(k == other, n_pairs, k * (k - 1) // 2) + other
            places[rows] = self.membership.pair_places(a, b, n_features) * (n_pairs + n) + pair
        return places

    # The search.

    @property
    def _starts(self) -> Any:
        return lifting if self.membership.n_terms else starts

    def random_starts(self, data: Rows, sets: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._starts.random_starts(self, data, sets, n, rng)

    def probes(
        self, data: Rows, sets: np.ndarray, theta: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> Probes | None:
        return self._starts.probes(self, data, sets, theta, rng, workers)

    def may_lack_rare(self, data: Rows, theta: np.ndarray, workers: Workers) -> bool:
        return self._starts.may_lack_rare(self, data, theta, workers)

    def lead_from(self, other: Problem, theta: np.ndarray) -> np.ndarray | None:
        return self._starts.lead_from(self, other, theta)

    def least_power(self, data: Rows, sets: np.ndarray, theta: np.ndarray, workers: Workers) -> np.ndarray:
        return self._starts.least_power(self, data, sets, theta, workers)

    def is_concave(self, data: Rows) -> bool:
        if self.n_components == 1 or len(self.space.reals):
            return self.n_components == 1
        only_weights = not self.matrices(self.space.free)[1:].any()
        return only_weights or (data.has_labels and not data.label_counts(0).any())

    def candidates(
        self, data: Rows, sets: np.ndarray, fitted: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """Places for a new component, (sets, n, categories): rows, drawn towards the pooled probabilities."""
        n = min(6 * self.n_components, 1000)  # enough to hit the rows of a missing component
        rows = data.candidate_rows(sets, fitted.reshape(len(sets), -1), n, rng, workers)
        return self.item_shares(rows[..., 1:] + self.pseudo_row(fitted)[:, None] + FLOOR)

    def kinds_of_child(self, data: Rows) -> list[Kind]:
        if self.n_components == 1:
            return super().kinds_of_child(data)
        rows_are_few = data.is_at_hand and data.rows_per_set < 10 * MANY_ROWS
        kinds = offspring.kinds_of_child(self.plain, rows_are_few, not (data.has_labels or self.kinds.any()))
        return lifting.lifted_kinds(kinds) if self.membership.n_terms else kinds

    def rank(self, fitted: np.ndarray) -> np.ndarray:
        """Interchangeable components are sorted by this, rising."""
        return -fitted[:, 0]

    kinds = cached_property(kinds_of_component)
    arrangement = arrangement
    rearranged = rearranged

    def untied(self, theta: np.ndarray) -> np.ndarray:
        if len({column.tobytes() for column in self.matrices(theta)[1:].T}) == self.n_components:
            return theta
        return self.space.normalise(theta * np.random.default_rng(0).uniform(0.999, 1.001, len(theta)))

    # Identification.

    def overparameterised(self, data: Rows | PartedRows) -> np.ndarray:
        if self.space.pseudocount or data.has_labels or self.membership.n_terms or self.has_exposure:
            return super().overparameterised(data)
        return self.too_few_for(self.space.n_params, data)

    def degenerate(self, theta: np.ndarray) -> np.ndarray:
        free, is_designed = self.matrices(self.space.free), self.membership.n_terms > 0
        has_weight = free[0] | self.membership_rows(self.space.free).any(axis=0)
        empty = (self.matrices(theta)[:, 0] == 0) & free[1:].any(axis=0) & (self.space.structure.ties is None)
        profiles = self.comparable(theta)[:, not is_designed :]
        twins = np.triu(surgery.squared_distances(profiles, profiles) < 1e-13, 1) & np.outer(has_weight, has_weight)
        return empty.any(axis=1) | twins.any(axis=(1, 2))

    def cause_of_ridge(self, data: Rows | PartedRows, theta: np.ndarray) -> str:
        if not data.is_at_hand or self.degenerate(theta[None])[0] or self.overparameterised(data)[0]:
            return ""
        counts = data.expect(self.space.off_zero(theta)[None], np.zeros(1, np.int64), Workers())[0, COUNTS:]
        if isinstance(self.membership, Groups) and not (sizes := self.membership_rows(counts).sum(axis=1)).all():
            return f"group {brief(self.membership.labels[sizes.argmin()])} has no observations. Leave its rows out"
        totals = self.space.totals(self.space.pooled(counts)[self.space.shares])
        if (totals < data.unit[0]).any() and counts[: self.n_components].min() >= 2 * data.unit[0]:
            return LACKING_COUNTS
        return ""

    def spread_unknown(self, unknown: np.ndarray, data: Rows) -> np.ndarray:
        """A component whose weight is unknown may have none, and then could be anywhere."""
        spread = unknown | self.overparameterised(data)[:, None]
        self.matrices(spread)[:] |= self.matrices(unknown)[:, :1]
        return spread

    handicaps = separation.handicaps
    diverging = separation.diverging
    cause_of_divergence = separation.cause_of_divergence

    # Rows.

    def reader(self, values: Any, annotations: Annotations, n_sets: int = 1, weights: Any = None) -> RowReader:
        """Data sets of equal size, laid end to end."""
        stack = Stack(np.arange(n_sets + 1) * values.shape[0] // n_sets, n_sets > 1, "the data")
        reader = self.reader_of_values(stack, values)
        reader.weights, reader.annotations = weights, annotations
        return reader

    def read(self, data: Mapping[str, Any], many: bool = False) -> RowReader:
        """Other data of the same shape, with their weights, labels and design."""
        reader, markers = self.new_reader(data, many), self.model._markers
        stack, reader.weights = reader.stack, reader.stack.weights(data.get("sample_weight"))
        labels = read_labels(data.get("labels"), stack, self.n_components, markers, self.component_names)
        design = self.membership.design_in(data, stack, markers)
        reader.annotations = Annotations.of(stack.n_rows, labels.codes, self.membership, design)
        return reader

    def join(self, parts: Sequence[Rows | None]) -> Rows:
        """One data set with the rows of several."""
        present = [rows for rows in parts if rows is not None and rows.n_rows]
        reader = self.reader(
            np.concatenate([self.values(rows) for rows in present]),
            Annotations.concatenate([rows.annotations for rows in present]),
            weights=np.concatenate([rows.weights for rows in present]),
        )
        n_empty = np.sum([rows.emptied for rows in present], axis=0)
        return replace(compress(reader, slice(0, 1), Workers(1)), n_empty=n_empty)

    def named(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """A result's arguments under the names that `fit` has for them, checked."""
        by_position = dict(zip(("data", "tosses"), self.data_names, strict=False))
        named = {by_position.get(name, name): value for name, value in data.items()}
        given = [name for name in named if name not in (*ROW_KEYWORDS, "outcome")]
        optional = ["exposure"] * (self.has_exposure and not self.shape().get("needs_exposure"))
        if sorted({*given, *optional}) != sorted(self.data_names) or len(named) < len(data):
            needed = " and ".join(name for name in self.data_names if name not in optional)
            raise TypeError(f"this {type(self.model).__name__} predicts from {needed}, not {given}")
        return loaded_arguments({self.data_names[0]: None, **named})

    def row_scores(self, theta: np.ndarray, pick: Pick, data: Mapping[str, Any], many: bool) -> Any:
        data = self.named(data)
        if many:
            return score_sets(self.read(data, many), theta, pick)
        if not is_lazy(data[self.data_names[0]]):
            return self._score(data, theta[0], pick)
        chunks, _ = as_chunks(encoded_for(self.membership, data, self.model._markers), None)
        answers, oddities = zip(*chunks.gather(self._score, theta[0], pick), strict=True)
        return joined(list(answers)), Oddities(*np.sum(oddities, axis=0).tolist())

    def _score(self, data: dict[str, Any], theta: np.ndarray, pick: Pick) -> tuple[np.ndarray, Oddities]:
        return score_rows(self.read(data), theta, self.n_components, pick)

    def sampler(self, theta: np.ndarray) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        """draw(n, patterns, rng, design) gives the values of n rows, and their components."""
        fitted, rows = self.matrices(theta), self.membership_rows(theta)
        components, draw_values = Categorical(fitted[0]), self.drawer(fitted[1:])

        def draw(
            n: int, patterns: np.ndarray, rng: np.random.Generator, design: Columns
        ) -> tuple[np.ndarray, np.ndarray]:
            if self.membership.n_terms:
                limits = self.membership.chances(rows, design).cumsum(axis=1)
                labels = (rng.random((n, 1)) * limits[:, -1:] >= limits[:, :-1]).sum(axis=1, dtype=np.int32)
            else:
                labels = components.draw(n, rng)
            return draw_values(labels, patterns, rng), labels

        return draw

    # Resampling and tests.

    resampler = replicates.resampler
    simulator = replicates.simulator
    alike_tables = saturation.alike_tables
    contingency = saturation.contingency
    saturated = saturation.saturated
    fingerprint = strata.fingerprint

    def stand_in(self, data: Rows, theta: np.ndarray) -> tuple[Problem, Rows, np.ndarray] | None:
        """A table for each value of the covariates is often too thin to test, where that of all rows is not."""
        if not isinstance(self.membership, Logit):
            return None
        n_cells = self.count(self.patterns(self.values(at_hand(data))), np.ones(self.sizes.sum(), bool), theta).max()
        if len(distinct(data.designs)[0]) * _ROWS_PER_CELL <= data.n_obs[0] / n_cells:
            return None
        rows = data.plain if data.scales is not None else self.plain.join([data.plain])
        return self.plain, rows, theta[: self.n_plain]

    def terms(self, data: Rows, rows: slice | np.ndarray) -> np.ndarray:
        """These rows' features, then the terms of their design."""
        features = data.features(rows)
        return np.hstack([features, self.membership.terms(data.designs[rows].T)]) if data.has_design else features

    def slopes(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Sums of each term times an amount for each component, (..., size), as a gradient: 0 at a zero of theta.

        The amounts are derivatives in the joint log-probabilities.
        """
        is_scaled = ~self.space.is_real & (theta > 0)
        slopes = sums * np.where(is_scaled, 1 / np.where(is_scaled, theta, 1), self.space.is_real)
        if self.has_exposure:
            self.matrices(slopes)[..., 1:, :] -= self.matrices(sums)[..., -1:, :]
        return slopes

    def scores(self, data: Rows, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        shares = at_hand(data).report(theta, Workers())[:, :-1]
        for rows in spans(data.n_rows, max(BLOCK // len(theta), 16)):
            yield data.weights[rows], self.scores_of(data, theta, rows, shares[rows])

    def scores_of(self, data: Rows, theta: np.ndarray, rows: slice | np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The gradient of each of these rows' log-likelihoods, given their responsibilities."""
        terms = self.terms(data, rows)[:, :, None]
        sums = terms * shares[:, None]
        if isinstance(self.membership, Logit):
            chances = self.membership.chances(self.membership_rows(theta), data.designs[rows].T)
            sums[:, data.n_features :] -= terms[:, data.n_features :] * chances[:, None]
        return self.slopes(theta, sums.reshape(len(sums), -1))

    def local_likelihoods(self, data: Rows, theta: np.ndarray, simplexes: np.ndarray) -> Iterator[LocalLikelihood]:
        if data.is_at_hand and isinstance(self.membership, Groups):
            yield from group_likelihoods(self, data, theta, simplexes)

    regress = regression.regress
    outcome_means = outcomes.outcome_means

    # Results and storage.

    def shares(self, data: Rows | PartedRows, theta: np.ndarray, at_maximum: bool) -> np.ndarray:
        are_weights = at_maximum and not self.space.pseudocount and self.space.free[: self.n_components].all()
        if self.membership.n_terms or are_weights:
            return self.matrices(theta)[:, 0]
        statistics = data.expect(np.maximum(theta, FLOOR), np.arange(len(theta)), Workers())
        return statistics[:, COUNTS : COUNTS + self.n_components] / statistics[:, [SIZE]]

    @property
    def title(self) -> str:
        return super().title + f" with {self.membership.keyword}" * bool(self.membership.keyword)

    def names_of_components(self, theta: np.ndarray) -> list:
        return [*self.component_names, *range(len(self.component_names), self.n_components)]

    def share_gradients(self, data: Rows | PartedRows, own: int, theta: np.ndarray) -> np.ndarray:
        n, membership = self.n_components, self.membership
        gradients = np.zeros((n, self.space.size))
        if isinstance(membership, Logit):  # the intercepts' rows of the information are the slopes of summed chances
            slopes = data.logit_information(own, theta)[0, :n] @ np.kron(membership.pass_matrix, np.eye(n))
            gradients[:, self.n_plain :] = slopes / data.n_obs[own]
        elif membership.n_terms:
            counts = data.expect(np.maximum(theta, FLOOR)[None], np.array([own]), Workers())[0, COUNTS:]
            sizes = self.membership_rows(counts).sum(axis=1)
            gradients[:, self.n_plain :] = np.kron(sizes / sizes.sum(), np.eye(n))
        else:
            gradients[:, :n] = np.eye(n)
        return gradients

    def maximise(self, counts: Any) -> dict[str, Any]:
        if isinstance(self.membership, Logit):
            raise TypeError(
                "the M step for covariates needs the rows. Use fit(..., init=params, method='em', max_iter=1)"
            )
        return super().maximise(counts)

    def entropy(self, data: Rows | PartedRows, theta: np.ndarray) -> tuple[float, float]:
        return data.entropy(theta), data.n_obs[0] * np.log(self.n_components)

    def classification(self, data: Rows | PartedRows, theta: np.ndarray) -> np.ndarray:
        sums = data.assignments(theta)
        with np.errstate(invalid="ignore"):
            return sums / sums.sum(axis=1, keepdims=True)

    describe = description.describe
    naming_columns = description.naming_columns
    legend = pictures.legend
    plot_shares = pictures.plot_membership

    def plot(self, theta: np.ndarray, data: Any, ax: Any, intervals: Callable[[], np.ndarray]) -> Any:
        return pictures.plot_components(self, theta, ax, intervals)

    def to_arrays(self, data: Rows | PartedRows) -> dict[str, np.ndarray]:
        if isinstance(data, PartedRows):
            rows = data.gathered()
            return data.facts if rows is None else self.to_arrays(rows)
        arrays = {**self.stored_values(data), "frequencies": data.frequencies, "bounds": data.bounds}
        optional = {"scales": data.scales, "n_empty": data.n_empty}
        return (
            arrays | data.annotations.to_arrays() | {name: each for name, each in optional.items() if each is not None}
        )

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> Rows | PartedRows:
        if (values := self.values_from(arrays)) is None:
            return PartedRows(None, dict(arrays), self)
        n_rows, bounds = values.shape[0], arrays["bounds"]
        reader = self.reader(values, Annotations.from_arrays(n_rows, arrays, self.membership), max(len(bounds) - 1, 1))
        rows = as_they_are(reader, np.array([0, n_rows]), Workers(1)).reweighted(arrays["frequencies"], bounds)
        return replace(rows, scales=arrays.get("scales"), n_empty=arrays.get("n_empty"))
