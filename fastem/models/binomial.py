"""Mixtures of coins."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastem.engine.rows import MANY_ROWS, Rows, log_coefficients_of
from fastem.engine.sampling import Categorical
from fastem.engine.workers import Workers
from fastem.inference.outcomes import Counts
from fastem.inputs.checks import Seed, holds
from fastem.inputs.chunks import Chunks
from fastem.inputs.options import Options
from fastem.inputs.table import CoinTable, Table
from fastem.kernels.elementary import LOG_ZERO
from fastem.models.base import Expectation
from fastem.models.mixture import Mixture
from fastem.models.mixture_design import MixtureDesign
from fastem.models.simulation import Sampler, Totals, simulate_rows, simulation_shape
from fastem.plots import plot_histogram
from fastem.results.fit import Fit, Fits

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


class Coins(MixtureDesign):
    """One item with two categories: heads, then tails."""

    few_starts = 3
    newcomer_weight = 1e-4
    candidates_are_ordered = True

    def __init__(self, model: "BinomialMixture") -> None:
        super().__init__(model, Counts(2), np.array([2]), np.array(0))
        self.count_places = {**self.layout.index, "probs": self.places_of(np.arange(2))}

    def new_table(self, heads: Any, tosses: Any) -> Table:
        return CoinTable(heads, tosses, many=False)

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
        elif data.bounds.size:
            rates = _rates(data.features(slice(None)))
            ends = [extreme.reduceat(rates, data.bounds[:-1])[sets] for extreme in (np.minimum, np.maximum)]
            chosen = np.sort(np.column_stack([*ends, rates[data.draw_rows(sets, (_CANDIDATES,), rng)]]))
        else:
            chosen = _spread_over(
                np.sort(_rates(data.features(slice(None)))), _CANDIDATES * (1 if data.n_sets > 1 else 2)
            )
            chosen = np.broadcast_to(chosen, (len(sets), len(chosen)))
        return np.stack([chosen, 1 - chosen], axis=-1)

    def as_data(self, values: np.ndarray) -> np.ndarray:
        return super().as_data(values[..., 0])

    def _joint(self, theta: np.ndarray, heads: np.ndarray, tosses: Any) -> np.ndarray:
        """The probability of these heads together with each coin: (rows, components)."""
        faces, fitted = np.array([heads, tosses - heads], float), self.matrices(theta)
        logs = np.log(fitted, where=fitted > 0, out=np.full(fitted.shape, LOG_ZERO))
        return np.exp(log_coefficients_of(faces)[:, None] + logs[0] + np.einsum("dr,dk->rk", faces, logs[1:]))

    def heads_sampler(self, theta: np.ndarray, totals: Totals, n_rows: int) -> Sampler:
        n = self.n_components
        if totals.each is not None or (totals.most + 1) * n > min(_LARGEST_TABLE, n_rows):
            return self.sampler(theta, totals.patterns, lambda faces: faces[:, 0])
        joint = Categorical(self._joint(theta, np.arange(totals.most + 1), totals.most).ravel())

        def from_table(rows: slice, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
            outcomes = joint.draw(rows.stop - rows.start, rng)
            return outcomes // n, lambda: outcomes % n

        return from_table

    def plot(self, theta: np.ndarray, data: Any, ax: Any) -> Any:
        """Observed and fitted trials by their heads, or by their share of heads if tosses are many or unequal."""
        from scipy.stats import binom

        rows = self.sample(data).rows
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
        return plot_histogram(ax, edges, observed, np.array(fitted), "heads" if by_heads else "share of heads")


@dataclass(frozen=True, repr=False, eq=False)
class BinomialMixture(Mixture):
    """Trials of tosses, each made with one of `n_components` unknown coins.

    `params` has "weights" (K,), how often each coin is used, and "probs" (K,), its probability of heads.
    `fixed=` holds values constant (NaN stays free), and `pseudocount=` is added to every expected count.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self._design  # checks `fixed` at once

    @cached_property
    def _design(self) -> Coins:
        return Coins(self)

    def _design_for(self, values: Any, name: str) -> Coins:
        return self._design

    def _design_of_chunks(self, chunks: Chunks, shape: tuple[int, ...]) -> Coins:
        return self._design

    def _read(self, many: bool, n_threads: int | None, **data: Any) -> tuple[Coins, Table]:
        table = CoinTable(data["heads"], data["tosses"], many)
        return self._design, table.annotated(data["sample_weight"], data["labels"], self.n_components)

    def fit(self, heads: Any, tosses: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any) -> Fit:
        """Find the coins from each trial's `heads` (N,) out of `tosses`, which is one number or (N,).

        `sample_weight` is each row's frequency, and `labels` its known coin or -1. The options are `method`,
        `init`, `n_starts`, `seed`, `tol`, `max_iter`, `trace`, `n_threads` and `progress`.
        """
        return self._fit(
            Fit, Options(**options), heads=heads, tosses=tosses, sample_weight=sample_weight, labels=labels
        )

    def fit_many(
        self, heads: Any, tosses: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any
    ) -> Fits:
        """`fit` for each data set of `heads`: an array (replicates, N), or a list of unequal ones."""
        return self._fit(
            Fits, Options(**options), heads=heads, tosses=tosses, sample_weight=sample_weight, labels=labels
        )

    def e_step(
        self, params: Any, heads: Any, tosses: Any, *, sample_weight: Any = None, labels: Any = None
    ) -> Expectation:
        """The log-likelihood, responsibilities (N, K) and expected counts. Their "probs" is (K, 2): heads, tails."""
        return self._e_step(params, sample_weight, heads=heads, tosses=tosses, labels=labels)

    def simulate(
        self,
        params: Any,
        n: int,
        *,
        tosses: Any,
        n_replicates: int | None = None,
        dtype: Any = np.int32,
        return_labels: bool = False,
        seed: Seed = None,
    ) -> Any:
        """The heads of `n` trials, (n,) or (n_replicates, n), and with `return_labels` also their coins."""
        theta = self._design.layout.to_theta(params, "params")
        shape = simulation_shape(n, n_replicates)
        totals = Totals(tosses, shape)
        sampler = self._design.heads_sampler(theta, totals, math.prod(shape))
        return simulate_rows(sampler, shape, (), holds(dtype, totals.most), return_labels, seed)
