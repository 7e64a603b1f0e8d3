"""What a mixture's rows can be: counts of faces, or categories of items.

A row's `values` are its counts, or its digits. Its pattern is the part that the design sets and the model
does not: the number of tosses, or where the gaps are.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastem.engine.rows import Rows
from fastem.engine.workers import Workers
from fastem.inputs.compress import compress
from fastem.inputs.item_table import ItemTable
from fastem.inputs.stack import Stack
from fastem.inputs.table import DiceTable, Table
from fastem.kernels.draws import draw_items

# A row for each of some labels. There is one pattern, or one for each.
Draw = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


class Outcomes(ABC):
    @abstractmethod
    def values(self, rows: Any) -> np.ndarray: ...

    @abstractmethod
    def patterns(self, values: np.ndarray) -> np.ndarray:
        """Each row's pattern, as a row of numbers."""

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
    def _table(self, stack: Stack, values: np.ndarray) -> Table: ...

    def table(self, values: np.ndarray, n_sets: int = 1, weights: Any = None, labels: Any = None) -> Table:
        """Data sets of equal size, laid end to end."""
        table = self._table(Stack(np.arange(n_sets + 1) * (len(values) // n_sets), n_sets > 1, "the data"), values)
        table.weights, table.labels = weights, labels
        return table

    def join(self, parts: Sequence[Rows | None]) -> Rows:
        """One data set with the rows of several."""
        present = [rows for rows in parts if rows is not None and rows.n_rows]
        labels = [np.full(rows.n_rows, -1) if rows.labels is None else rows.labels for rows in present]
        table = self.table(
            np.concatenate([self.values(rows) for rows in present]),
            weights=np.concatenate([rows.weights for rows in present]),
            labels=np.concatenate(labels) if any(rows.has_labels for rows in present) else None,
        )
        return compress(table, slice(0, 1), Workers(1))


class Counts(Outcomes):
    def __init__(self, n_faces: int) -> None:
        self._n_faces = n_faces

    def values(self, rows: Rows) -> np.ndarray:
        return rows.values

    def patterns(self, values: np.ndarray) -> np.ndarray:
        return values.sum(axis=1, dtype=np.int64, keepdims=True)

    def count(self, patterns: np.ndarray, is_possible: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return functools.reduce(
                lambda ways, d: ways * (patterns[:, 0] + d) / d, range(1, is_possible.sum()), np.ones(len(patterns))
            )

    def listing(self, pattern: np.ndarray) -> np.ndarray:
        rows = pattern[None]  # the last column holds the tosses that are left
        for _ in range(self._n_faces - 1):
            choices = rows[:, -1] + 1
            rows = rows.repeat(choices, axis=0)
            taken = np.arange(len(rows)) - (np.cumsum(choices) - choices).repeat(choices)
            rows = np.column_stack([rows[:, :-1], taken, rows[:, -1] - taken])
        return rows

    def drawer(self, probs: np.ndarray) -> Draw:
        def draw(labels: np.ndarray, patterns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            if self._n_faces > 2:
                return rng.multinomial(patterns[:, 0], probs.T[labels])
            heads = rng.binomial(patterns[:, 0], probs[0][labels])
            return np.array([heads, patterns[:, 0] - heads][: self._n_faces]).T

        return draw

    def too_few_for(self, n_params: int, data: Any) -> np.ndarray:
        """Trials of n tosses reveal only the first n moments of the dice."""
        totals = (total for total in range(n_params + 1) if math.comb(total + self._n_faces - 1, total) > n_params)
        return ~data.reaches(next(totals, n_params))

    def _table(self, stack: Stack, values: np.ndarray) -> Table:
        return DiceTable(stack, values)


class Items(Outcomes):
    def __init__(self, sizes: np.ndarray) -> None:
        self._sizes = sizes.astype(np.uint8)
        self._first = np.cumsum(sizes) - sizes

    def values(self, rows: Any) -> np.ndarray:
        return rows.digits()

    def patterns(self, values: np.ndarray) -> np.ndarray:
        return values == self._sizes

    def count(self, patterns: np.ndarray, is_possible: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.where(patterns, 1, np.add.reduceat(is_possible * 1.0, self._first)).prod(axis=1)

    def listing(self, pattern: np.ndarray) -> np.ndarray:
        sizes = np.where(pattern, 1, self._sizes).astype(np.int64)
        digits = np.arange(sizes.prod())[:, None] // (sizes.prod() // sizes.cumprod()) % sizes
        return np.where(pattern, self._sizes, digits).astype(np.uint8)

    def drawer(self, probs: np.ndarray) -> Draw:
        sizes = self._sizes.astype(np.int64)
        digit = np.arange(sizes.max())[:, None]
        cumulative = (probs.T[:, np.minimum(digit, sizes - 1) + self._first] * (digit < sizes)).cumsum(axis=1)
        limits = (cumulative[:, :-1] / cumulative[:, -1:] * 2.0**63).astype(np.uint64, order="C")

        def draw(labels: np.ndarray, patterns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            digits = np.empty((len(labels), len(sizes)), np.uint8)
            draw_items(rng.bit_generator.random_raw(digits.shape), labels, limits, digits)
            return np.where(patterns, self._sizes, digits) if patterns.any() else digits

        return draw

    def too_few_for(self, n_params: int, data: Any) -> np.ndarray:
        return np.full(data.n_sets, math.prod(np.sort(self._sizes)[-64:].tolist()) <= n_params)

    def _table(self, stack: Stack, values: np.ndarray) -> Table:
        return ItemTable(stack, values, self._sizes.astype(np.int64), values.max(axis=0) == self._sizes)
