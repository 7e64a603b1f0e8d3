"""Poisson counts, once their columns are known."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastem.families.counts.draws import drawn_counts
from fastem.families.counts.problem import CountProblem
from fastem.families.counts.reader import count_reader, is_sparse, read_table
from fastem.inputs.checks import brief, real_number, refuse, unwrapped
from fastem.inputs.frames import as_frame, positions
from fastem.inputs.stack import Stack
from fastem.mixture import surgery
from fastem.mixture.problem import Draw
from fastem.mixture.reader import RowReader
from fastem.mixture.rows import Rows
from fastem.mixture.strata import at_hand
from fastem.parallel.workers import Workers
from fastem.plots.fits import plot_histogram
from fastem.solver.protocol import FLOOR

_MOST_EXPOSURE, _LEAST_EXPOSURE, _MOST_MEAN = 1e30, 1e-30, 1e15
_MOST_BARS, _RATE_BARS, _MOST_EXPOSURES = 60, 30, 1000  # in a plot, which takes neighbouring exposures together


class Rates(CountProblem):
    """A row's values are its counts, and last its exposure, which is its pattern. Without `items`, it has one count."""

    data_names = "counts", "exposure"
    key, has_exposure, pattern_keyword = "rates", True, "exposure"

    def __init__(self, model: Any, shape: Mapping[str, Any]) -> None:
        self.items = None if shape["items"] is None else tuple(shape["items"])
        self._needs_exposure, n = bool(shape.get("needs_exposure")), len(self.items or [0])
        super().__init__(model, shape, np.array([n + 1]), np.array(0) if self.items is None else np.arange(n))
        self.count_places = {**self.layout.index, "exposure": self.places_of(np.array(n))}
        if n == 1:
            self.newcomer_weight = 1e-4

    def own_shape(self) -> dict[str, Any]:
        return {"items": self.items, "needs_exposure": self._needs_exposure}

    def new_reader(self, data: Mapping[str, Any], many: bool) -> RowReader:
        stack, counts, _ = read_counts(data["counts"], many, self.items or (0,))
        return count_reader(stack, counts, checked_exposure(data.get("exposure", 1), stack, counts))

    def reader_of_values(self, stack: Stack, values: Any) -> RowReader:
        exposure = values[:, [-1]].toarray() if is_sparse(values) else values[:, -1]
        return count_reader(stack, values[:, :-1], _one_if_equal(exposure.ravel()))

    def order_in(self, shape: Mapping[str, Any]) -> np.ndarray | None:
        order = positions(self.items or [0], shape["items"] or [0])
        return None if order is None else np.append(order, len(order))

    def flat_probs(self, probs: np.ndarray, shape: Mapping[str, Any]) -> np.ndarray:
        return np.column_stack([probs, np.ones(len(probs))])

    def feature_names(self) -> dict[str, list]:
        return {} if self.items is None else {"item": list(self.items)}

    # The search, in which nothing may depend on the unit of exposure.

    def item_shares(self, amounts: np.ndarray, axis: int = -1) -> np.ndarray:
        return amounts / np.maximum(amounts.take([-1], axis), FLOOR)

    def blurred(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The noise adds about one to the total, however many columns there are."""
        counts = features[..., 1:-1]
        total = counts.sum(axis=-1, keepdims=True) + rng.standard_exponential((*counts.shape[:-1], 1))
        counts += rng.standard_exponential(counts.shape)
        counts *= total / counts.sum(axis=-1, keepdims=True)
        return features

    def scale_of(self, fitted: np.ndarray) -> np.ndarray:
        return surgery.pooled(fitted)

    def pseudo_row(self, fitted: np.ndarray) -> np.ndarray:
        pooled = surgery.pooled(fitted)
        return pooled / (pooled[:, :-1].sum(axis=1, keepdims=True) + FLOOR)

    def least_power(self, data: Rows, sets: np.ndarray, theta: np.ndarray, workers: Workers) -> np.ndarray:
        """A power of the rates is not one of the likelihood."""
        return np.ones(len(sets))

    def rank(self, fitted: np.ndarray) -> np.ndarray:
        return fitted[:, 1:-1].sum(axis=1)

    def comparable(self, theta: np.ndarray) -> np.ndarray:
        """Each column's rates as shares of their sum."""
        matrices = super().comparable(theta)
        return matrices / (matrices.sum(axis=2, keepdims=True) + FLOOR)

    # Rows.

    def patterns(self, values: np.ndarray) -> np.ndarray:
        return values[:, -1:].astype(float)

    def _highest(self, patterns: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """For each pattern and column, a count that is passed with a chance below 1e-15."""
        means = patterns * self.matrices(theta)[..., 1:-1, :].max(axis=-1)
        return np.ceil(means + 8 * np.sqrt(means) + 10)

    def count(self, patterns: np.ndarray, is_possible: np.ndarray, theta: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return (1 + self._highest(patterns, theta) * is_possible[:-1] * (patterns > 0)).prod(axis=1)

    def listing(self, pattern: np.ndarray, theta: np.ndarray) -> np.ndarray:
        sizes = 1 + (self._highest(pattern, theta) * (pattern > 0)).astype(np.int64)
        counts = np.arange(sizes.prod())[:, None] // (sizes.prod() // sizes.cumprod()) % sizes
        return np.column_stack([counts, pattern.repeat(len(counts))])

    def capped(self, values: np.ndarray, observed: np.ndarray, theta: np.ndarray) -> np.ndarray:
        highest = np.minimum(self._highest(values[:, -1:], theta), observed[:, :-1].max(axis=0) + 1.0)
        return np.column_stack([np.minimum(values[:, :-1], highest), values[:, -1]])

    def tails(self, rows: Rows, patterns: np.ndarray, theta: np.ndarray) -> np.ndarray:
        highest = self._highest(patterns[:, None], theta).swapaxes(0, 1)  # (sets, patterns, columns)
        largest = np.array([((rows.frequencies > 0) * column).max(axis=1) for column in self.values(rows).T[:-1]])
        cuts = [np.minimum(highest, largest.T[:, None] + 1.0)]
        if highest[0].size > 1:  # the table may then be too large to list, and all its cells count
            cuts.append(highest)
        return np.hstack(cuts).reshape(len(theta), -1)

    def drawer(self, probs: np.ndarray) -> Draw:
        def draw(labels: np.ndarray, patterns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            if (most := patterns.max() * probs[:-1].max()) > _MOST_MEAN:
                raise ValueError(f"a rate times its exposure is {most:.3g}; the limit is {_MOST_MEAN:g}")
            return drawn_counts(labels, patterns, probs[:-1], True, rng)

        return draw

    def too_few_for(self, n_params: int, data: Any) -> np.ndarray:
        return np.zeros(data.n_sets, bool)

    def example_rows(self, n: int, design: Mapping[str, Any]) -> np.ndarray:
        exposure = checked_exposure(design.get("exposure", 1), Stack(np.array([0, n]), False, "a replicate"), None)
        return np.pad(np.reshape(exposure, (-1, 1)), ((0, 0), (self.sizes[0] - 1, 0)))

    def counts_of(self, values: np.ndarray) -> np.ndarray:
        """Shaped as the user has them."""
        return values[..., 0] if self.items is None else values[..., :-1]

    def as_data(self, values: np.ndarray) -> np.ndarray:
        return super().as_data(self.counts_of(values))

    def plot(self, theta: np.ndarray, data: Any, ax: Any, intervals: Callable[[], np.ndarray]) -> Any:
        """One column's observed and fitted rows by their count, or by their rate if exposures are unequal.

        For several columns, the components' rates.
        """
        from scipy.special import pdtr

        if self.sizes[0] > 2:
            return super().plot(theta, data, ax, intervals)
        rows, (weights, rates, _) = at_hand(data), self.matrices(theta)
        counts, exposure = rows.values[rows.occupied].T.astype(float)
        frequencies, (exposures, which) = rows.weights[rows.occupied], np.unique(exposure, return_inverse=True)
        bins = which * min(len(exposures), _MOST_EXPOSURES) // len(exposures)
        exposures = (np.bincount(bins, exposure) / np.bincount(bins))[:, None]
        if len(exposures) == 1:
            step = int(counts.max()) // _MOST_BARS + 1
            scores, edges, label = counts, np.arange(-0.5, counts.max() + step, step), "count"
            below = np.floor(edges)
        else:
            scores, label = counts / exposure, "count per unit of exposure"
            edges = np.histogram_bin_edges(scores, _RATE_BARS, (0, scores.max() * (1 + 1e-9) or 1))
            below = np.ceil(exposures * edges) - 1
        chances = [np.where(below >= 0, pdtr(abs(below), rate * exposures), 0) for rate in rates]
        fitted = weights[:, None] * (np.bincount(bins, frequencies) @ np.diff(chances))
        observed = np.histogram(scores, edges, weights=frequencies)[0]
        return plot_histogram(ax, edges, observed, fitted, self.legend(theta), (label, "rows"))


def read_counts(counts: Any, many: bool, items: Sequence | None) -> tuple[Stack, Any, Sequence | None]:
    """A table with a column for each count, and their names, or None if each row is just a number."""
    counts = unwrapped(counts)
    first = counts[0] if many and isinstance(counts, list | tuple | np.ndarray) and len(counts) else counts
    is_table = (
        is_sparse(first)
        or as_frame(first) is not None
        or np.ndim(first[0] if isinstance(first, list | tuple) and first else first)
        > (not isinstance(first, list | tuple))
    )
    if is_table:
        stack, rows, names = read_table(counts, many, items)
        return stack, rows, names or range(rows.shape[1])
    if items is not None and len(items) > 1:
        raise ValueError(f"counts must have {len(items)} columns, not 1")
    stack, rows = Stack.of(counts, "counts", 0, many)
    return stack, rows[:, None], None


def checked_exposure(exposure: Any, stack: Stack, counts: Any) -> np.ndarray | float:
    """One for each row, or a number if they are all the same. Any `counts` must be 0 where it is."""
    if not np.iterable(exposure):
        if not real_number(np.asarray(exposure).item(), "exposure", _MOST_EXPOSURE) >= _LEAST_EXPOSURE:
            raise ValueError(f"exposure must be positive, not {brief(exposure)}")
        return float(exposure)
    exposure = stack.column(exposure, "exposure")
    least, most = exposure.min().item(), exposure.max().item()
    if not _LEAST_EXPOSURE <= least <= most <= _MOST_EXPOSURE:
        is_usable = (exposure == 0) | (
            (exposure >= np.float64(_LEAST_EXPOSURE)) & (exposure <= np.float64(_MOST_EXPOSURE))
        )
        refuse(~is_usable, exposure, "exposure must be known, and 0 or from 1e-30 to 1e30", stack.locator())
        if counts is not None:
            totals = np.asarray(counts.sum(axis=1)).ravel()
            refuse((exposure == 0) & (totals > 0), totals, "counts must be 0 where the exposure is 0", stack.locator())
    return _one_if_equal(exposure)


def _one_if_equal(exposure: np.ndarray) -> np.ndarray | float:
    return float(exposure[0]) if exposure[0] == exposure[-1] > 0 and exposure.min() == exposure.max() else exposure
