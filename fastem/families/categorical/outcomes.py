"""The patterns of answers that a row's gaps allow."""

import math

import numpy as np

from fastem.mixture.abilities import Outcomes
from fastem.mixture.rows.rows import MixtureData


class ItemOutcomes(Outcomes):
    needs_pearson = True

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes = sizes

    def count(self, patterns: np.ndarray, is_possible: np.ndarray, theta: np.ndarray) -> np.ndarray:
        n_possible = np.add.reduceat(is_possible, np.cumsum(self.sizes) - self.sizes, dtype=float)
        with np.errstate(over="ignore"):
            return np.where(patterns, 1, n_possible).prod(axis=1)

    def listing(self, pattern: np.ndarray, theta: np.ndarray) -> np.ndarray:
        sizes = np.where(pattern, 1, self.sizes)
        digits = np.arange(sizes.prod())[:, None] // (sizes.prod() // sizes.cumprod()) % sizes
        return np.where(pattern, self.sizes, digits).astype(np.uint8)

    def gaps(self, table: np.ndarray) -> np.ndarray:
        return table == self.sizes.astype(np.uint8)

    def fixed_by_design(self, patterns: np.ndarray) -> np.ndarray:
        return np.zeros((len(patterns), 1), np.uint8)

    def too_few_for(self, n_params: int, data: MixtureData) -> np.ndarray:
        largest = np.sort(self.sizes)[-64:]  # enough to pass any number of parameters
        return np.full(data.n_sets, math.prod(largest.tolist()) <= n_params)
