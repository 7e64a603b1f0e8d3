"""Latent classes once their items' categories are known."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np

from fastem.families.categorical.categories import Categories, find_category
from fastem.families.categorical.dependence import local_dependence
from fastem.families.categorical.draws import draw_items
from fastem.families.categorical.imputation import Imputation
from fastem.families.categorical.local import item_likelihoods
from fastem.families.categorical.reader import ItemReader, item_reader
from fastem.inputs.checks import numeric
from fastem.inputs.frames import positions
from fastem.inputs.levels import in_order
from fastem.inputs.stack import Stack
from fastem.mixture.problem import LACKING_COUNTS, Draw, MixtureProblem
from fastem.mixture.reader import RowReader
from fastem.mixture.scoring import score_rows
from fastem.mixture.surgery import cheapest_matching
from fastem.results.status import warn_impossible
from fastem.simd.lanes import LANES
from fastem.simd.uniforms import new_state
from fastem.solver.layout import PADDING
from fastem.solver.problem import LocalLikelihood


class Classes(MixtureProblem):
    """A row's values are digits: each item's category, or its number of categories for a gap."""

    data_names = ("responses",)

    def __init__(self, model: Any, shape: Mapping[str, Any]) -> None:
        self.categories: Categories = tuple(map(tuple, shape["categories"]))
        sizes = np.array([len(each) for each in self.categories])
        digits, first = np.arange(sizes.max()), np.cumsum(sizes) - sizes
        super().__init__(model, shape, sizes, np.where(digits < sizes[:, None], first[:, None] + digits, PADDING))
        self._sizes, self._first = sizes.astype(np.uint8), first
        self.items: tuple = tuple(range(len(sizes)) if shape["items"] is None else shape["items"])

    def new_reader(self, data: Mapping[str, Any], many: bool) -> ItemReader:
        values = self.model._item_values(data["responses"], data.get("sample_weight"), many, wanted=self.items)
        return item_reader(values, self.categories)

    def in_own_order(self, params: Any) -> Any:
        """Binary items may give only the chance of their second category."""
        if isinstance(params, Mapping) and "probs" in params and (self.sizes <= 2).all():
            probs = numeric(params["probs"], "probs")
            if probs.shape == (self.n_components, len(self.sizes)):
                params = {**params, "probs": np.stack([1 - probs * 1.0, probs], axis=-1)}
        return super().in_own_order(params)

    @property
    def _are_positions(self) -> bool:
        """Whether every item's categories are 0, 1, ..."""
        return all(own == tuple(range(len(own))) for own in set(self.categories))

    @cached_property
    def _are_ratings(self) -> bool:
        """Whether `equal` ties whole columns and nothing else, and there is a class for each of their answers."""
        if self.model.equal is None or len(set(self.categories)) > 1 or self.sizes[0] != self.n_components:
            return False
        if (numeric(self.model.equal["probs"], "equal") < 0).all():
            return False
        places = self.layout.index["probs"]
        offsets = places - self.space.source[places]
        return bool((offsets == offsets[:1, :, :1]).all() and (offsets % places[:, 0].size == 0).all())

    def _answers_of(self, fitted: np.ndarray) -> np.ndarray:
        """For ratings, the answer that each class stands for: (fits, classes)."""
        n = self.n_components
        return cheapest_matching(-fitted[:, 1:].reshape(len(fitted), -1, n, n).mean(axis=1).swapaxes(1, 2))

    def rank(self, fitted: np.ndarray) -> np.ndarray:
        return self._answers_of(fitted) if self._are_ratings else super().rank(fitted)

    def names_of_components(self, theta: np.ndarray) -> list:
        may_be_answers = self._are_ratings and not self.component_names
        if may_be_answers and (self._answers_of(self.matrices(theta)) == np.arange(self.n_components)).all():
            return list(self.categories[0])
        return super().names_of_components(theta)

    def cause_of_ridge(self, data: Any, theta: np.ndarray) -> str:
        """Raters' classes are known, and three ratings of a task are enough to identify them."""
        fallback = LACKING_COUNTS if self._are_ratings and len(self.sizes) >= 3 else ""
        return super().cause_of_ridge(data, theta) or fallback

    def values_by_name(self, theta: np.ndarray) -> dict[str, float]:
        """Binary items also under the short names."""
        seconds = np.ndenumerate(self.matrices(theta)[2::2].T) if (self.sizes == 2).all() else ()
        return super().values_by_name(theta) | {f"probs{list(place)}": float(value) for place, value in seconds}

    def features_of_other(self, other: "Classes") -> np.ndarray | None:
        """Items by name, and categories by value. Where ours are mere positions, and theirs are not, by position."""
        if (items := positions(other.items, self.items)) is None:
            return None
        readings = [self.categories]
        if self._are_positions:
            readings += [
                tuple(other.categories[j] for j in np.argsort(items)),
                (in_order(set().union(*other.categories)),) * len(self.sizes),
            ]
        for categories in readings:
            pairs = ((j, value) for j, own in enumerate(categories) for value in own)
            number = {pair: i for i, pair in enumerate(pairs)}
            theirs = [
                number.get((j, value), PADDING) for j, own in zip(items, other.categories, strict=True) for value in own
            ]
            if PADDING not in theirs and np.array_equal(list(map(len, categories)), self.sizes):
                return np.array(theirs)
        return None

    def labeller(self, dtype: Any) -> tuple[Callable[[np.ndarray], np.ndarray], Any]:
        """From digits to categories, and the type of those: `dtype` if it holds them all."""
        if self._are_positions:
            return np.asarray, dtype
        values = np.array([own + own[:1] * (self.sizes.max() - len(own)) for own in self.categories], object)
        if all(isinstance(value, int) and abs(value) < 2**53 for value in values.flat):
            narrow = values.astype(np.int64).astype(dtype)
            values = narrow if (narrow == values).all() else values
        return lambda digits: values[np.arange(len(values)), digits], values.dtype

    def as_data(self, values: np.ndarray) -> np.ndarray:
        label, dtype = self.labeller(np.int32)
        return label(values).astype(dtype)

    def feature_names(self) -> dict[str, list]:
        items = [item for item, own in zip(self.items, self.categories, strict=True) for _ in own]
        return {"item": items, "category": [category for own in self.categories for category in own]}

    def impute(self, theta: np.ndarray, data: Mapping[str, Any]) -> Imputation:
        reader = cast(ItemReader, self.read(self.named(data)))
        classes, (n_impossible, _) = score_rows(reader, theta, self.n_components, lambda scores: scores[:, :-1])
        warn_impossible(n_impossible)
        rows, items = reader.gaps()
        probs = self.layout.to_params(theta)["probs"]
        posterior = sum(classes[rows, k, None] * probs[k, items] for k in range(self.n_components))
        return Imputation(rows, items, np.asarray(posterior), self.items, self.categories)

    local_dependence = local_dependence

    def local_likelihoods(self, data: Any, theta: np.ndarray, simplexes: np.ndarray) -> Iterator[LocalLikelihood]:
        yield from super().local_likelihoods(data, theta, simplexes)
        if data.is_at_hand:
            yield from item_likelihoods(self, data, theta, simplexes)

    def values(self, rows: Any) -> np.ndarray:
        return rows.digits()

    def patterns(self, values: np.ndarray) -> np.ndarray:
        return values == self._sizes

    gaps = patterns

    def fixed_by_design(self, values: np.ndarray) -> np.ndarray:
        return np.zeros((len(values), 1), np.uint8)

    def count(self, patterns: np.ndarray, is_possible: np.ndarray, theta: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.where(patterns, 1, np.add.reduceat(is_possible * 1.0, self._first)).prod(axis=1)

    def listing(self, pattern: np.ndarray, theta: np.ndarray) -> np.ndarray:
        sizes = np.where(pattern, 1, self._sizes).astype(np.int64)
        digits = np.arange(sizes.prod())[:, None] // (sizes.prod() // sizes.cumprod()) % sizes
        return np.where(pattern, self._sizes, digits).astype(np.uint8)

    def drawer(self, probs: np.ndarray) -> Draw:
        sizes = self._sizes.astype(np.int64)
        digit = np.arange(sizes.max())[:, None]
        cumulative = (probs.T[:, np.minimum(digit, sizes - 1) + self._first] * (digit < sizes)).cumsum(axis=1)
        padded = np.pad(cumulative[:, :-1] / cumulative[:, -1:], ((0, 0), (0, 0), (0, -len(sizes) % LANES)))
        by_vector = padded.reshape(*padded.shape[:2], padded.shape[2] // LANES, LANES).swapaxes(1, 2)
        limits = np.ascontiguousarray(by_vector).reshape(len(padded), padded[0].size // LANES, LANES)

        def draw(labels: np.ndarray, patterns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            flat = np.empty(len(labels) * len(sizes) + LANES, np.uint8)
            draw_items(new_state(rng), labels, limits, len(sizes), flat)
            digits = flat[:-LANES].reshape(len(labels), -1)
            return np.where(patterns, self._sizes, digits) if patterns.any() else digits

        return draw

    def too_few_for(self, n_params: int, data: Any) -> np.ndarray:
        return np.full(data.n_sets, math.prod(np.sort(self._sizes)[-64:].tolist()) <= n_params)

    def reader_of_values(self, stack: Stack, values: np.ndarray) -> RowReader:
        return ItemReader(stack, values, self._sizes.astype(np.int64), values.max(axis=0) == self._sizes)

    def example_rows(self, n: int, design: Mapping[str, Any]) -> np.ndarray:
        return np.zeros((1, len(self.sizes)), np.uint8)

    def own_shape(self) -> dict[str, Any]:
        return {"items": self.items, "categories": self.categories}

    def order_in(self, shape: Mapping[str, Any]) -> np.ndarray | None:
        columns, theirs = positions(self.items, shape["items"]), shape["categories"]
        if columns is None:
            return None
        first, order = np.cumsum([0, *map(len, theirs)]), []
        for own, j in zip(self.categories, columns, strict=True):
            digits = [find_category(value, theirs[j]) for value in own]
            if len(own) != len(theirs[j]) or set(digits) != set(range(len(own))):
                return None
            order += [first[j] + digit for digit in digits]
        return np.array(order)

    def in_our_columns(self, values: np.ndarray, other: "Classes", order: np.ndarray) -> np.ndarray:
        columns = np.searchsorted(other._first, order[self._first], side="right") - 1
        item = np.arange(len(self.sizes)).repeat(self.sizes)
        digit_of = self._sizes[:, None].repeat(256, axis=1)  # a gap stays one
        digit_of[item, order - other._first[columns][item]] = np.arange(len(order)) - self._first[item]
        return digit_of[np.arange(len(columns)), values[:, columns]]

    def flat_probs(self, probs: np.ndarray, shape: Mapping[str, Any]) -> np.ndarray:
        return probs[:, np.arange(probs.shape[2]) < np.array([len(own) for own in shape["categories"]])[:, None]]
