"""Deciding what is a category and what is a gap, and packing the rows."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastem.engine.item_rows import ItemRows, Packing
from fastem.engine.rows import Rows
from fastem.engine.workers import Workers, spans
from fastem.inputs.checks import brief, is_missing
from fastem.inputs.responses import MOST_CATEGORIES, Responses, column_name
from fastem.inputs.stack import BLOCK
from fastem.inputs.table import Table
from fastem.kernels.compiler import read_only
from fastem.kernels.packing import mark_seen

Categories = tuple[tuple, ...]


class ItemTable(Table):
    """`categories` are found in the rows that have any weight, unless they are given."""

    dtype = np.uint8

    def __init__(
        self,
        responses: Responses,
        categories: Categories | None,
        missing: tuple,
        weights: np.ndarray | None,
        workers: Workers,
    ) -> None:
        self.stack, self.weights, self._responses = responses.stack, weights, responses
        self.names, n_items = responses.names, responses.raw.shape[1]
        if categories is not None and len(categories) != n_items:
            raise ValueError(
                f"responses has {n_items} columns, but there are categories for {len(categories)} items"
            )
        self.digit_of = np.zeros((n_items, 256), np.uint8)
        found, has_gaps = [], np.zeros(n_items, bool)
        for j, seen in enumerate(self._seen(workers)):
            used = {byte: _plain(responses.values[j][byte]) for byte in np.flatnonzero(seen).tolist()}
            present = {byte: value for byte, value in used.items() if not _is_gap(value, missing)}
            found.append(self._find(j, present, bool(missing)) if categories is None else categories[j])
            digits = {value: digit for digit, value in enumerate(found[j])}
            for byte, value in used.items():
                if byte in present and value not in digits:
                    self._refuse(j, byte, f"which is not among its categories {brief(list(found[j]))}")
                self.digit_of[j, byte] = digits[value] if byte in present else len(digits)
            has_gaps[j] = len(present) < len(used)
        self.categories: Categories = tuple(found)
        self.packing = Packing(
            np.array([len(each) for each in found]), has_gaps, self.stack.n_rows / self.stack.n_sets
        )
        self.radices = self.packing.radices
        self._worth = self.packing.worth(self.digit_of)

    def _seen(self, workers: Workers) -> np.ndarray:
        raw = self._responses.raw

        def look(part: slice) -> np.ndarray:
            seen = np.zeros((raw.shape[1], 256), bool)
            for rows in blocks[part]:
                workers.check()
                block = raw[rows] if self.weights is None else raw[rows][self.weights[rows] > 0]
                mark_seen(read_only(np.ascontiguousarray(block)), seen)
            return seen

        blocks = spans(len(raw), 4 * BLOCK // raw.shape[1])
        return np.any(workers.map(look, spans(len(blocks), len(blocks) // 8 + 1)), axis=0)

    def _refuse(self, j: int, byte: int, cause: str) -> None:
        matches = self._responses.raw[:, j] == byte
        row = int((matches if self.weights is None else matches & (self.weights > 0)).argmax())
        value = _plain(self._responses.values[j][byte])
        raise ValueError(
            f"{column_name(self.names, j)} has {brief(value)} in {self.stack.locator()(row)}, {cause}"
        )

    def _find(self, j: int, present: dict[int, Any], has_marker: bool) -> tuple:
        if not 0 < len(present) <= MOST_CATEGORIES:
            cause = (
                f"more than the limit of {MOST_CATEGORIES} categories. Is it an ID column?"
                if present
                else "nothing in it"
            )
            raise ValueError(f"{column_name(self.names, j)} has {cause}")
        spellings: dict[str, Any] = {}
        for byte, value in present.items():
            if isinstance(value, numbers.Real):
                if not isinstance(value, int):
                    self._refuse(j, byte, "but a fractional value is not a category")
                if value < 0 and not has_marker:  # type: ignore[operator]
                    self._refuse(
                        j,
                        byte,
                        f"which may be a category or mark a gap. Say which, with categories= or missing={value}",
                    )
            elif not isinstance(value, str):
                raise TypeError(
                    f"{column_name(self.names, j)} must hold numbers, strings or booleans, not {brief(value)}"
                )
            if (twin := spellings.setdefault(str(value).strip().casefold(), value)) != value:
                self._refuse(
                    j, byte, f"and also {brief(twin)}. Spell them alike, or list both in categories="
                )
        values = list(spellings.values())
        return tuple(
            values if j in self._responses.ordered else sorted(values, key=lambda v: (isinstance(v, str), v))
        )

    def gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each gap, row by row."""
        raw, is_gap = self._responses.raw, self.digit_of == self.packing.sizes[:, None]
        blocks = spans(len(raw), BLOCK // raw.shape[1])
        found = [
            np.argwhere(is_gap[np.arange(raw.shape[1]), raw[rows]]) + np.array([rows.start, 0])
            for rows in blocks
        ]
        rows, columns = np.concatenate(found).T
        return rows, columns

    def read(self, rows: slice) -> np.ndarray:
        return self.packing.pack(self._responses.raw[rows], self._worth)

    def to_rows(self, *fields: Any) -> Rows:
        return ItemRows(*fields, self.packing).repacked()  # type: ignore[call-arg]


def _plain(value: Any) -> Any:
    """A Python value, so that 2, 2.0 and np.int8(2) print alike."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_gap(value: Any, missing: tuple) -> bool:
    return is_missing(value) or (isinstance(value, str) and not value.strip()) or value in missing


def check_missing(missing: Any) -> tuple:
    markers = (
        ()
        if missing is None
        else tuple(map(_plain, missing if isinstance(missing, list | tuple | set) else [missing]))
    )
    if not all(marker is None or isinstance(marker, str | numbers.Real) for marker in markers):
        raise TypeError(f"missing must be a number, a string or a list of them, not {brief(missing)}")
    return markers


def check_categories(categories: Any, missing: tuple) -> Categories:
    def is_list(value: Any) -> bool:
        return (
            isinstance(value, Sequence | np.ndarray)
            and np.iterable(value)
            and not isinstance(value, str | bytes)
        )

    if not is_list(categories) or not len(categories) or not all(map(is_list, categories)):
        raise TypeError(f"categories must be a list with a list for each item, not {brief(categories)}")
    for j, own in enumerate(categories):
        if not 0 < len(own) <= MOST_CATEGORIES:
            raise ValueError(
                f"categories[{j}] must have from 1 to {MOST_CATEGORIES} values, not {len(own):,}"
            )
        for value in map(_plain, own):
            if not isinstance(value, str | numbers.Real) or _is_gap(value, missing):
                raise ValueError(
                    f"categories[{j}] must hold numbers, strings or booleans that are not gaps, but has {brief(value)}"
                )
        if len(set(own)) < len(own):
            raise ValueError(f"categories[{j}] repeats a value: {brief(list(own))}")
    return tuple(tuple(map(_plain, own)) for own in categories)
