"""What coins, dice and Poisson counts have in common."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastem.families.counts.draws import drawn_counts
from fastem.families.counts.reader import count_reader
from fastem.families.counts.sparse import SparseRows
from fastem.inputs.checks import check_counts, numeric, whole_number
from fastem.inputs.stack import Stack
from fastem.mixture.problem import Draw, MixtureProblem
from fastem.mixture.reader import RowReader
from fastem.mixture.rows import Rows
from fastem.solver.solution import ranks_within

_STORED = ("data", "indices", "indptr")


class CountProblem(MixtureProblem):
    """One item, with a category for each column of counts."""

    def values(self, rows: Any) -> np.ndarray:
        return rows.table()

    def gaps(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(values.shape, bool)

    def fixed_by_design(self, values: np.ndarray) -> np.ndarray:
        return self.patterns(values)

    def stored_values(self, rows: Rows) -> dict[str, np.ndarray]:
        if not isinstance(rows, SparseRows):
            return super().stored_values(rows)
        matrix = rows.own_matrix()[:, 1:]
        return {f"values_{name}": getattr(matrix, name) for name in _STORED}

    def values_from(self, arrays: Mapping[str, np.ndarray]) -> Any:
        if "values_data" not in arrays:
            return super().values_from(arrays)
        from scipy.sparse import csr_array

        parts = tuple(arrays[f"values_{name}"] for name in _STORED)
        matrix = csr_array(parts, (len(parts[2]) - 1, self.sizes[0]))
        matrix.check_format()
        return matrix


class TossProblem(CountProblem):
    """A row's pattern is its number of tosses."""

    pattern_keyword = "tosses"

    def __init__(self, model: Any, shape: Mapping[str, Any], n_faces: int, places: np.ndarray) -> None:
        super().__init__(model, shape, np.array([n_faces]), places)
        self.n_faces = n_faces

    def patterns(self, values: np.ndarray) -> np.ndarray:
        return values.sum(axis=1, dtype=np.int64, keepdims=True)

    def count(self, patterns: np.ndarray, is_possible: np.ndarray, theta: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return functools.reduce(
                lambda ways, d: ways * (patterns[:, 0] + d) / d, range(1, is_possible.sum()), np.ones(len(patterns))
            )

    def listing(self, pattern: np.ndarray, theta: np.ndarray) -> np.ndarray:
        rows = pattern[None]  # the last column holds the tosses that are left
        for _ in range(self.n_faces - 1):
            choices = rows[:, -1] + 1
            rows = rows.repeat(choices, axis=0)
            taken = ranks_within(np.arange(len(choices)).repeat(choices))
            rows = np.column_stack([rows[:, :-1], taken, rows[:, -1] - taken])
        return rows

    def drawer(self, probs: np.ndarray) -> Draw:
        tails = probs[::-1].cumsum(axis=0)[::-1]
        chances = (probs / np.where(tails > 0, tails, 1))[:-1]
        return lambda labels, patterns, rng: drawn_counts(labels, patterns, chances, False, rng)

    def too_few_for(self, n_params: int, data: Any) -> np.ndarray:
        """Trials of n tosses reveal only the first n moments of the dice."""
        totals = (total for total in range(n_params + 1) if math.comb(total + self.n_faces - 1, total) > n_params)
        return ~data.reaches(next(totals, n_params))

    def reader_of_values(self, stack: Stack, values: Any) -> RowReader:
        return count_reader(stack, values)

    def example_rows(self, n: int, design: Mapping[str, Any]) -> np.ndarray:
        totals = Totals(design.get("tosses"), (n,))
        if not totals.most:
            raise ValueError("tosses is 0 in every row")
        return np.pad(totals.patterns(slice(0, n)), ((0, 0), (0, self.n_faces - 1)))


class Totals:
    """The number of tosses of each simulated row: one number, or one for each row, which replicates may share."""

    def __init__(self, tosses: Any, shape: tuple[int, ...]) -> None:
        self.each = None
        if not np.iterable(tosses):
            self.most = whole_number(tosses, "tosses")
            return
        each = numeric(tosses, "tosses")
        if each.shape not in (shape, shape[-1:]):
            raise ValueError(f"tosses must be one number or have shape {shape[-1:]}, not {each.shape}")
        self.most = check_counts(each.ravel(), "tosses")
        self.each = each.ravel().astype(np.int64, copy=False)

    def patterns(self, rows: slice) -> np.ndarray:
        if self.each is None:
            return np.array([[self.most]])
        if rows.stop <= len(self.each):
            return self.each[rows, None]
        return self.each.take(np.arange(rows.start, rows.stop) % len(self.each))[:, None]
