"""The ways in which some tosses can fall."""

import functools
import math
from typing import cast

import numpy as np

from fastem.families.counts.values import Counts
from fastem.mixture.abilities import Outcomes
from fastem.mixture.rows.rows import MixtureData, Rows
from fastem.problem.solution import ranks_within


class TossOutcomes(Outcomes):
    def __init__(self, n_faces: int) -> None:
        self.sizes, self._n_faces = np.array([n_faces]), n_faces

    def count(self, patterns: np.ndarray, is_possible: np.ndarray, theta: np.ndarray) -> np.ndarray:
        ways = np.ones(len(patterns))
        with np.errstate(over="ignore"):
            for d in range(1, is_possible.sum()):
                ways = ways * (patterns[:, 0] + d) / d
        return ways

    def listing(self, pattern: np.ndarray, theta: np.ndarray) -> np.ndarray:
        rows = pattern[None]  # the last column holds the tosses that are left
        for _ in range(self._n_faces - 1):
            choices = rows[:, -1] + 1
            rows = rows.repeat(choices, axis=0)
            taken = ranks_within(np.arange(len(choices)).repeat(choices))
            rows = np.column_stack([rows[:, :-1], taken, rows[:, -1] - taken])
        return rows

    def too_few_for(self, n_params: int, data: MixtureData) -> np.ndarray:
        """Trials of n tosses reveal only the first n moments of the dice."""
        total = _revealing_total(self._n_faces, n_params)
        return data.summed(f"reaches_{total}", functools.partial(_reaches, total)) == 0


@functools.lru_cache
def _revealing_total(n_faces: int, n_params: int) -> int:
    """The fewest tosses that can fall in more ways than there are parameters."""
    enough = (total for total in range(n_params + 1) if math.comb(total + n_faces - 1, total) > n_params)
    return next(enough, n_params)


def _reaches(total: int, rows: Rows) -> np.ndarray:
    """Which data sets have a row of at least this many tosses."""
    counts = cast(Counts, rows.values[0])
    if rows.n_sets == 1 and rows.weights[0] and counts.totals(slice(1))[0] >= total:
        return np.array([True])  # nearly always, the first row tells
    return rows.total(counts.totals(slice(None)) >= total) > 0
