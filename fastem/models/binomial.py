"""Mixtures of coins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastem.engine.rows import Rows, log_coefficients_of
from fastem.engine.sampling import Categorical
from fastem.inputs.checks import Seed, holds
from fastem.inputs.options import Options
from fastem.inputs.table import CoinTable, Table
from fastem.kernels.elementary import LOG_ZERO
from fastem.models.base import Expectation
from fastem.models.mixture import Mixture, MixtureDesign, Sampler, simulate_rows, simulation_shape
from fastem.models.totals import Totals
from fastem.results.fit import Fit, Fits

_CANDIDATES = 32
_LARGEST_TABLE = 1 << 18  # outcomes of (heads, coin) that a sampler lists


class Coins(MixtureDesign):
    """One item with two categories: heads, then tails."""

    few_starts = 3
    newcomer_weight = 1e-4
    rebuilds_cover_space = True

    def __init__(self, model: "BinomialMixture") -> None:
        super().__init__(model, np.array([2]), np.array(0))
        self.count_places = {**self.layout.index, "probs": self.places_of(np.arange(2))}

    def new_table(self, heads: Any, tosses: Any) -> Table:
        return CoinTable(heads, tosses, many=False)

    def rank(self, fitted: np.ndarray) -> np.ndarray:
        return fitted[:, 1]

    def candidates(
        self, data: Rows, sets: np.ndarray, pooled: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Rates of heads in rising order, from the lowest that a row has to the highest."""
        heads, tails = data.features(slice(None))[:, 1:].T
        rates = (heads + 0.01) / (heads + tails + 0.02)
        if data.bounds.size:
            ends = [extreme.reduceat(rates, data.bounds[:-1])[sets] for extreme in (np.minimum, np.maximum)]
            chosen = np.sort(np.column_stack([*ends, rates[data.draw_rows(sets, (_CANDIDATES,), rng)]]))
        else:
            # Half follow the rows, and half the gaps between them, where a rare coin's few rows lie.
            ranked = np.sort(rates)
            n = min(len(ranked), _CANDIDATES * (1 if data.n_sets > 1 else 2))
            chosen = ranked[np.linspace(0, len(ranked) - 1, n).round().astype(int)]
            if n < len(ranked):
                evenly = np.searchsorted(ranked, np.linspace(ranked[0], ranked[-1], n))
                chosen = np.unique(np.append(chosen[::2], ranked[evenly]))
            chosen = np.broadcast_to(chosen, (len(sets), len(chosen)))
        return np.stack([chosen, 1 - chosen], axis=-1)

    def freedom(self, data: Rows) -> Any:
        """Trials of n tosses reveal only the first n moments of the coins."""
        enough = data.columns.sum(axis=0)[: data.n_rows] >= self.space.n_params
        return self.space.n_params * (enough.all() or data.total(enough) > 0)

    def outcomes(self, theta: np.ndarray, tosses: int) -> np.ndarray:
        """The joint probability of each number of heads and each coin: (tosses + 1, components)."""
        faces = np.array([np.arange(tosses + 1.0), np.arange(tosses, -1.0, -1)])
        logs = np.log(
            self.matrices(theta),
            where=self.matrices(theta) > 0,
            out=np.full((3, self.n_components), LOG_ZERO),
        )
        return np.exp(
            log_coefficients_of(faces)[:, None]
            + logs[0]
            + np.outer(faces[0], logs[1])
            + np.outer(faces[1], logs[2])
        )

    def sampler(self, theta: np.ndarray, totals: Totals, n_rows: int) -> Sampler:
        weights, probs, _ = self.matrices(theta)
        n = self.n_components
        if totals.each is None and (totals.most + 1) * n <= min(_LARGEST_TABLE, n_rows):
            joint = Categorical(self.outcomes(theta, totals.most).ravel())

            def from_table(rows: slice, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
                outcomes = joint.draw(rows.stop - rows.start, rng)
                return outcomes // n, lambda: outcomes % n

            return from_table
        coins = Categorical(weights)

        def coin_by_coin(rows: slice, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
            labels = coins.draw(rows.stop - rows.start, rng)
            return rng.binomial(totals.of(rows), probs[labels]), lambda: labels

        return coin_by_coin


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

    def fit(
        self, heads: Any, tosses: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any
    ) -> Fit:
        """Find the coins from each trial's `heads` (N,) out of `tosses`, which is one number or (N,).

        `sample_weight` is each row's frequency, and `labels` its known coin or -1. The options are `method`,
        `init`, `n_starts`, `seed`, `tol`, `max_iter`, `trace`, `n_threads` and `progress`.
        """
        table = self._annotate(CoinTable(heads, tosses, many=False), sample_weight, labels)
        return self._fit(Fit, self._design, table, Options(**options))

    def fit_many(
        self, heads: Any, tosses: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any
    ) -> Fits:
        """`fit` for each data set of `heads`: an array (replicates, N), or a list of unequal ones."""
        table = self._annotate(CoinTable(heads, tosses, many=True), sample_weight, labels)
        return self._fit(Fits, self._design, table, Options(**options))

    def e_step(
        self, params: Any, heads: Any, tosses: Any, *, sample_weight: Any = None, labels: Any = None
    ) -> Expectation:
        """The log-likelihood, responsibilities (N, K) and expected counts, whose "probs" is (K, 2): heads, tails."""
        return self._e_step(
            params, self._design, self._annotate(CoinTable(heads, tosses, many=False), sample_weight, labels)
        )

    def m_step(self, counts: Any) -> dict[str, np.ndarray]:
        """The parameters that make `e_step`'s expected counts likeliest."""
        return self._design.maximise(counts)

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
        sampler = self._design.sampler(theta, totals, np.prod(shape, dtype=object))
        return simulate_rows(sampler, shape, (), holds(dtype, totals.most), return_labels, seed)
