"""Deciding what is a category and what is a gap."""

import functools
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn, TypeGuard

import numpy as np

from fastem.families.categorical.responses import MEASURED, MOST_CATEGORIES, as_bytes, column_name
from fastem.inputs.checks import brief
from fastem.inputs.items import ItemTable, is_gap, is_list
from fastem.inputs.levels import GAP_LIKE, folded, in_order, meaning_of, plain_value
from fastem.inputs.stack import BLOCK
from fastem.parallel.workers import Workers, spans
from fastem.simd.compiler import kernel, read_only

Categories = tuple[tuple, ...]


@kernel
def count_bytes(raw: np.ndarray, counts: np.ndarray) -> None:
    """Add to counts[j, b] how often column j has the byte b."""
    for i in range(len(raw)):
        for j in range(raw.shape[1]):
            counts[j, raw[i, j]] += 1


class ItemValues:
    """The values that each item takes, in the rows that have any weight."""

    def __init__(self, table: ItemTable, sample_weight: object = None, n_threads: int | None = None) -> None:
        workers, missing = Workers(n_threads), table.markers
        self.responses = responses = as_bytes(table, workers)
        self.weights = table.stack.weights(sample_weight)
        self.counts = self._count(workers)
        seen = self.counts > 0
        values = responses.values
        # In a wide table most columns have the same values, so only the first column of each kind is examined.
        first_of: dict[tuple, int] = {}
        self._first: list[int] = []  # for each item, the first column of its kind
        for j, own in enumerate(seen):
            kind = id(values[j]), missing[j], own.tobytes()
            self._first.append(first_of.setdefault(kind, j))
        self._present: dict[int, dict[int, object]] = {}  # for each first column, its values by byte
        for j in first_of.values():
            used = {byte: plain_value(values[j][byte]) for byte in seen[j].nonzero()[0].tolist()}
            self._present[j] = {byte: value for byte, value in used.items() if not is_gap(value, missing[j])}
        self.has_gaps = seen.sum(axis=1) > [len(self._present[j]) for j in self._first]

    def _count(self, workers: Workers) -> np.ndarray:
        """How often each item has each byte."""
        raw, weights = self.responses.raw, self.weights
        blocks = spans(len(raw), 4 * BLOCK // raw.shape[1])

        def count_part(part: slice) -> np.ndarray:
            counts = np.zeros((raw.shape[1], 257), np.uint32)  # an odd stride spreads the columns over the cache
            for rows in blocks[part]:
                workers.check()
                block = raw[rows] if weights is None else raw[rows][weights[rows] > 0]
                count_bytes(read_only(np.ascontiguousarray(block)), counts)
            return counts[:, :256]

        return functools.reduce(np.add, workers.map(count_part, spans(len(blocks), len(blocks) // 8 + 1)))

    def answers(self, j: int) -> dict[int, object]:
        """Item j's values by byte, without its gaps."""
        return self._present[self._first[j]]

    def _refuse(self, j: int, byte: int, cause: str) -> NoReturn:
        stack, raw, _, names, *_ = self.responses
        matches = raw[:, j] == byte
        if self.weights is not None:
            matches &= self.weights > 0
        row = stack.row_name(int(matches.argmax()))
        raise ValueError(f"{column_name(names, j)} has {brief(self.answers(j)[byte])} in {row}, {cause}")

    def categories(self, listed: list[tuple]) -> Categories:
        """Each item's `listed` categories, or else its distinct values in order. An item may have none."""
        unlisted = {j for j, own in zip(self._first, listed, strict=True) if not own}
        found = {j: self._categories_of(j) for j in sorted(unlisted)}
        return tuple(own or found[j] for j, own in zip(self._first, listed, strict=True))

    def _categories_of(self, j: int) -> tuple:
        spellings: dict[object, object] = {}
        for byte, value in self._present[j].items():
            if not isinstance(value, str | numbers.Real):
                name = column_name(self.responses.names, j)
                raise TypeError(f"{name} must hold numbers, strings or booleans, not {brief(value)}")
            if not isinstance(value, str | int):
                self._refuse(j, byte, f"but a fractional value is not a category. {MEASURED}")
            meaning = meaning_of(value)
            may_be_gap = GAP_LIKE.fullmatch(meaning) if isinstance(meaning, str) else meaning < 0
            if may_be_gap:
                self._refuse(
                    j, byte, f"which may be a category or a gap. Say which, with categories= or missing={value!r}"
                )
            key = folded(meaning) if isinstance(meaning, str) else meaning
            twin = spellings.setdefault(key, value)
            if twin != value:
                self._refuse(j, byte, f"and also {brief(twin)}. Spell them alike, or list both in categories=")
        return in_order(spellings.values(), self.responses.declared.get(j))

    def digits(self, categories: Categories) -> np.ndarray:
        """For each item and byte, the number of its category. A gap comes after the last."""
        first_of: dict[tuple, int] = {}
        first = [first_of.setdefault(kind, j) for j, kind in enumerate(zip(self._first, categories, strict=True))]
        digits = np.zeros((len(categories), 256), np.uint8)
        for (column, own), j in first_of.items():
            if self.has_gaps[j]:
                digits[j] = len(own)
            for byte, value in self._present[column].items():
                digit = find_category(value, own)
                if digit < 0:
                    self._refuse(
                        j, byte, f"which is not among its categories {brief(list(own))}. List it in categories="
                    )
                digits[j, byte] = digit
        return digits[first]


def check_found(categories: Categories, names: Sequence) -> Categories:
    for j, own in enumerate(categories):
        if not own:
            raise ValueError(f"{column_name(names, j)} has nothing in it")
        if len(own) > MOST_CATEGORIES:
            raise ValueError(
                f"{column_name(names, j)} has more than the limit of {MOST_CATEGORIES} categories. Is it an ID column?"
            )
    return categories


def find_category(value: object, categories: Sequence) -> int:
    """Its place among the categories, or else that of the one that is the same number, or else -1."""
    if value in categories:
        return categories.index(value)
    meaning = meaning_of(value)
    if isinstance(meaning, str):
        return -1
    same = [c for c, each in enumerate(categories) if meaning_of(each) == meaning]
    return same[0] if len(same) == 1 else -1


def _is_ordered(value: object) -> TypeGuard[Collection]:
    return is_list(value) and not isinstance(value, set | frozenset)


def check_categories(categories: object, missing: tuple | dict) -> tuple | dict[object, tuple]:
    """Those of all items, a tuple of each item's, or a dict by column."""
    lists: Mapping = {}
    if isinstance(categories, Mapping):
        lists = categories
    elif _is_ordered(categories):
        lists = dict(enumerate(categories))
        if lists and not any(map(is_list, lists.values())):  # one list for all items
            return _checked_list(categories, "categories", () if isinstance(missing, dict) else missing)
    if not lists or not all(map(_is_ordered, lists.values())):
        raise TypeError(
            f"categories must be one list, a list for each item or a dict of lists, not {brief(categories)}"
        )
    checked = {}
    for key, own in lists.items():
        markers = missing.get(key, ()) if isinstance(missing, dict) else missing
        checked[plain_value(key)] = _checked_list(own, f"categories[{key!r}]", markers)
    return checked if isinstance(categories, Mapping) else tuple(checked.values())


def _checked_list(own: Collection, label: str, missing: tuple) -> tuple:
    if not 0 < len(own) <= MOST_CATEGORIES:
        raise ValueError(f"{label} must have from 1 to {MOST_CATEGORIES} values, not {len(own):,}")
    for value in map(plain_value, own):
        if not isinstance(value, str | numbers.Real) or is_gap(value, missing):
            raise ValueError(
                f"{label} must hold numbers, strings or booleans that are not gaps, but has {brief(value)}"
            )
    if len(set(own)) < len(own):
        raise ValueError(f"{label} repeats a value: {brief(list(own))}")
    return tuple(map(plain_value, own))
