"""Coins: dice with two faces, whose components lie along one line."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastem.families.counts.problem import TossProblem, Totals
from fastem.families.counts.reader import CoinReader
from fastem.families.counts.rows import log_coefficients_of
from fastem.mixture.draws import Categorical
from fastem.mixture.membership import Columns
from fastem.mixture.reader import RowReader
from fastem.mixture.rows import MANY_ROWS, Rows
from fastem.mixture.simulation import Sampler, row_sampler
from fastem.mixture.strata import at_hand
from fastem.parallel.workers import Workers
from fastem.plots.fits import plot_histogram
from fastem.simd.elementary import LOG_ZERO

_CANDIDATES = 32
_MOST_BARS = 60
_LARGEST_TABLE = 1 << 18  # outcomes of (heads, coin) that a sampler lists


def _rates(features: np.ndarray) -> np.ndarray:
    return (features[..., 1] + 0.01) / (features[..., 1] + features[..., 2] + 0.02)


def _spread_over(ranked: np.ndarray, n: int) -> np.ndarray:
    """Half follow the sorted rates, and half the gaps between them, where a rare coin's few rows lie."""
    if len(ranked) <= n:
        return ranked
    by_rank = np.linspace(0, len(ranked) - 1, n // 2).round().astype(int)
    return np.unique(ranked[np.append(by_rank, np.searchsorted(ranked, np.linspace(ranked[0], ranked[-1], n)))])


class Coins(TossProblem):
    """One item with two categories: heads, then tails."""

    data_names = "heads", "tosses"
    few_starts = 3
    newcomer_weight = 1e-4
    candidates_are_ordered = True

    def __init__(self, model: Any, shape: Mapping[str, Any]) -> None:
        super().__init__(model, shape, 2, np.array(0))
        self.count_places = {**self.layout.index, "probs": self.places_of(np.arange(2))}

    def own_shape(self) -> dict[str, Any]:
        return {}

    def new_reader(self, data: Mapping[str, Any], many: bool) -> RowReader:
        return CoinReader(data["heads"], data.get("tosses"), many)

    def rank(self, fitted: np.ndarray) -> np.ndarray:
        return fitted[:, 1]

    def candidates(
        self, data: Rows, sets: np.ndarray, fitted: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """Rates of heads in rising order, from the lowest that a row has to the highest."""
        if not data.is_at_hand or data.rows_per_set > MANY_ROWS:
            rates = _rates(data.candidate_rows(sets, fitted.reshape(len(sets), -1), _CANDIDATES, rng, workers))
            evenly = np.linspace(rates.min(axis=1), rates.max(axis=1), _CANDIDATES, axis=1)
            chosen = np.sort(np.hstack([rates, evenly]))
        elif not data.shares_rows:
            rates = _rates(data.features(slice(None)))
            ends = [extreme.reduceat(rates, data.bounds[:-1])[sets] for extreme in (np.minimum, np.maximum)]
            chosen = np.sort(np.column_stack([*ends, rates[data.draw_rows(sets, (_CANDIDATES,), rng)]]))
        else:
            chosen = _spread_over(
                np.sort(_rates(data.features(slice(None)))), _CANDIDATES * (1 if data.n_sets > 1 else 2)
            )
            chosen = chosen[None].repeat(len(sets), axis=0)
        return np.stack([chosen, 1 - chosen], axis=-1)

    def as_data(self, values: np.ndarray) -> np.ndarray:
        return super().as_data(values[..., 0])

    def _joint(self, theta: np.ndarray, heads: np.ndarray, tosses: Any) -> np.ndarray:
        """The probability of these heads together with each coin: (rows, components)."""
        faces, fitted = np.array([heads, tosses - heads], float), self.matrices(theta)
        logs = np.log(fitted, where=fitted > 0, out=np.full(fitted.shape, LOG_ZERO))
        return np.exp(log_coefficients_of(faces)[:, None] + logs[0] + np.einsum("dr,dk->rk", faces, logs[1:]))

    def heads_sampler(self, theta: np.ndarray, totals: Totals, n_rows: int, design: Columns | None) -> Sampler:
        n = self.n_components
        if design is not None or totals.each is not None or (totals.most + 1) * n > min(_LARGEST_TABLE, n_rows):
            return row_sampler(self.sampler(theta), totals.patterns, lambda faces: faces[:, 0], design)
        joint = Categorical(self._joint(theta, np.arange(totals.most + 1), totals.most).ravel())

        def from_table(rows: slice, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
            outcomes = joint.draw(rows.stop - rows.start, rng)
            return outcomes // n, lambda: outcomes % n

        return from_table

    def plot(self, theta: np.ndarray, data: Any, ax: Any, intervals: Callable[[], np.ndarray]) -> Any:
        """Observed and fitted trials by their heads, or by their share of heads if tosses are many or unequal."""
        from scipy.stats import binom

        rows = at_hand(data)
        heads, tosses = rows.values[:, 0], rows.values.sum(axis=1, dtype=float)
        lengths, which = np.unique(tosses, return_inverse=True)
        by_heads = len(lengths) == 1 and lengths[0] <= _MOST_BARS
        units = np.ones(len(lengths)) if by_heads else np.maximum(lengths, 1)
        scores = heads / units[which]
        edges = np.arange(-0.5, lengths[0] + 1) if by_heads else np.histogram_bin_edges(scores, 30)
        edges[[0, -1]] += np.array([-1e-9, 1e-9]) * (edges[1] - edges[0])
        trials = np.bincount(which, rows.weights)
        weights, probs, _ = self.matrices(theta)
        below = np.ceil(np.outer(units, edges)) - 1
        fitted = [
            weight * trials @ np.diff(binom.cdf(below, lengths[:, None], p))
            for weight, p in zip(weights, probs, strict=True)
        ]
        observed = np.histogram(scores, edges, weights=rows.weights)[0]
        return plot_histogram(
            ax,
            edges,
            observed,
            np.array(fitted),
            self.legend(theta),
            ("heads" if by_heads else "share of heads", "trials"),
        )
