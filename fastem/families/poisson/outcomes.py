"""The counts that an exposure allows, as far out as they have any chance."""

import numpy as np

from fastem.mixture.abilities import Outcomes
from fastem.mixture.rows.rows import Rows


class EventOutcomes(Outcomes):
    def __init__(self, n_columns: int) -> None:
        self.sizes = np.array([n_columns])

    def count(self, patterns: np.ndarray, is_possible: np.ndarray, theta: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return (1 + np.where(is_possible[:-1] & (patterns > 0), _highest(patterns, theta), 0)).prod(axis=1)

    def listing(self, pattern: np.ndarray, theta: np.ndarray) -> np.ndarray:
        sizes = 1 + np.where(pattern > 0, _highest(pattern, theta), 0).astype(np.int64)
        counts = np.arange(sizes.prod())[:, None] // (sizes.prod() // sizes.cumprod()) % sizes
        return np.column_stack([counts, pattern.repeat(len(counts))])

    def capped(self, table: np.ndarray, observed: np.ndarray, theta: np.ndarray) -> np.ndarray:
        highest = np.minimum(_highest(table[:, -1:], theta), observed[:, :-1].max(axis=0) + 1.0)
        return np.column_stack([np.minimum(table[:, :-1], highest), table[:, -1]])

    def tails(self, rows: Rows, patterns: np.ndarray, theta: np.ndarray) -> np.ndarray:
        highest = _highest(patterns[:, None], theta).swapaxes(0, 1)  # (sets, patterns, columns)
        largest = [np.where(rows.frequencies > 0, column, 0).max(axis=1) for column in rows.tables()[0].T[:-1]]
        cuts = [np.minimum(highest, np.transpose(largest)[:, None] + 1.0)]
        if highest[0].size > 1:  # the table may then be too large to list, and all its cells count
            cuts.append(highest)
        return np.hstack(cuts).reshape(len(theta), -1)


def _highest(patterns: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """For each pattern and column, a count that is passed with a chance below 1e-15."""
    means = patterns * theta[..., :-1, :].max(axis=-1)
    return np.ceil(means + 8 * np.sqrt(means) + 10)
