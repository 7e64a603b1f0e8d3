"""Independent categorical items, any of which may be missing."""

import functools
from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.categorical.categories import Categories, ItemValues, find_category
from fastem.families.categorical.draws import item_drawer
from fastem.families.categorical.local import item_likelihoods
from fastem.families.categorical.outcomes import ItemOutcomes
from fastem.families.categorical.reader import ItemReader, item_reader
from fastem.inputs.checks import holds, numeric
from fastem.inputs.frames import positions
from fastem.inputs.items import OwnColumns
from fastem.inputs.levels import in_order
from fastem.inputs.stack import Stack
from fastem.mixture.abilities import Items, Listable, LocallyLinear, Posterior, ShortForms
from fastem.mixture.family import Draw, Parameter, Simulation
from fastem.problem.layout import PADDING
from fastem.problem.params import Shape
from fastem.problem.roles import LocalLikelihood
from fastem.solver.kinds import Simplexes
from fastem.solver.space import Space


class Categorical(Listable, Items, ShortForms, LocallyLinear):
    """A table has digits: each item's category, or its number of categories for a gap. A row's pattern is its gaps."""

    keys = ("items", "categories")

    def __init__(self, shape: Shape, missing: object = None) -> None:
        self.categories: Categories = tuple(map(tuple, shape["categories"]))
        self.items = tuple(range(len(self.categories)) if shape["items"] is None else shape["items"])
        self.own = OwnColumns.of(self.items, shape, missing)
        self.sizes = np.array([len(each) for each in self.categories])
        self._first, digits = np.cumsum(self.sizes) - self.sizes, np.arange(self.sizes.max())
        index = np.where(digits < self.sizes[:, None], self._first[:, None] + digits, PADDING)
        self.blocks, self.parameters = (Simplexes.of_sizes(self.sizes),), (Parameter("probs", index),)
        self.n_columns, self.outcomes = len(self.sizes), ItemOutcomes(self.sizes)

    def read(self, data: Mapping[str, object], many: bool) -> ItemReader:
        values = ItemValues(self.own.read(data, many), data.get("sample_weight"))
        return item_reader(values, self.categories)

    def reader(self, stack: Stack, table: np.ndarray) -> ItemReader:
        return ItemReader(stack, table, self.sizes, table.max(axis=0) == self.sizes)

    def drawer(self, theta: np.ndarray) -> Draw:
        return item_drawer(theta, self.sizes)

    def shape(self) -> Shape:
        return {"items": self.items, "categories": self.categories, **self.own.shape()}

    def term_names(self) -> dict[str, list]:
        items = [item for item, own in zip(self.items, self.categories, strict=True) for _ in own]
        return {"item": items, "category": [category for own in self.categories for category in own]}

    def patterns(self, table: np.ndarray) -> np.ndarray:
        return self.outcomes.gaps(table)

    @property
    def _are_positions(self) -> bool:
        """Whether every item's categories are 0, 1, ..."""
        return all(own == tuple(range(len(own))) for own in set(self.categories))

    def simulation(self, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike) -> Simulation:
        """Its data are the categories: in `dtype` if that holds them all, and otherwise as objects."""
        no_gaps, kind = np.zeros((1, len(self.sizes)), bool), holds(dtype, int(self.sizes.max()) - 1)
        if self._are_positions:
            return Simulation(no_gaps, kind, places=self.own.places)
        values = np.array([own + own[:1] * (self.sizes.max() - len(own)) for own in self.categories], object)
        if all(isinstance(value, int) and abs(value) < 2**53 for value in values.flat):
            narrow = values.astype(np.int64).astype(kind)
            values = narrow if (narrow == values).all() else values
        return Simulation(no_gaps, values.dtype, functools.partial(_categories_of, values), self.own.places)

    def order_in(self, shape: Shape) -> np.ndarray | None:
        columns, theirs = positions(self.items, shape.get("items", ())), shape.get("categories", ())
        if columns is None:
            return None
        first, order = np.cumsum([0, *map(len, theirs)]), []
        for own, j in zip(self.categories, columns, strict=True):
            digits = [find_category(value, theirs[j]) for value in own]
            if len(own) != len(theirs[j]) or set(digits) != set(range(len(own))):
                return None
            order += [first[j] + digit for digit in digits]
        return np.array(order)

    def in_own_columns(self, table: np.ndarray, other: Self, order: np.ndarray) -> np.ndarray:
        columns = np.searchsorted(other._first, order[self._first], side="right") - 1
        item = np.arange(len(self.sizes)).repeat(self.sizes)
        digit_of = self.sizes.astype(np.uint8)[:, None].repeat(256, axis=1)  # a gap stays one
        digit_of[item, order - other._first[columns][item]] = np.arange(len(order)) - self._first[item]
        return digit_of[np.arange(len(columns)), table[:, columns]]

    def places_of(self, other: Self) -> np.ndarray | None:
        """Items by name, and categories by value. Where ours are mere positions, and theirs are not, by position."""
        if (items := positions(other.items, self.items)) is None:
            return None
        readings = [self.categories]
        if self._are_positions:
            readings.append(tuple(other.categories[j] for j in np.argsort(items)))
            readings.append((in_order(set().union(*other.categories)),) * len(self.sizes))
        theirs = [(j, value) for j, own in zip(items, other.categories, strict=True) for value in own]
        for categories in readings:
            ours = [(j, value) for j, own in enumerate(categories) for value in own]
            number = {pair: i for i, pair in enumerate(ours)}
            if number.keys() >= set(theirs) and list(map(len, categories)) == self.sizes.tolist():
                return np.array([number[pair] for pair in theirs])
        return None

    def in_full(self, params: Mapping[str, object], n_components: int) -> Mapping[str, object]:
        """Binary items may give only the chance of their second category."""
        if "probs" in params and (self.sizes <= 2).all():
            probs = numeric(params["probs"], "probs")
            if probs.shape == (n_components, len(self.sizes)):
                return {**params, "probs": np.stack([1.0 - probs, probs], axis=-1)}
        return params

    def short_names(self, theta: np.ndarray) -> dict[str, float]:
        if (self.sizes != 2).any():
            return {}
        return {f"probs{list(place)}": float(value) for place, value in np.ndenumerate(theta[1::2].T)}

    def local_likelihoods(
        self, space: Space, places: np.ndarray, table: np.ndarray, rows: Posterior, simplexes: np.ndarray
    ) -> list[LocalLikelihood]:
        return item_likelihoods(space, places, table, self.sizes, rows, simplexes)


def _categories_of(values: np.ndarray, digits: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values)), digits.astype(np.uint8, copy=False)]
