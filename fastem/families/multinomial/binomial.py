"""Coins."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy.stats import binom

from fastem.families.counts.dense import log_coefficients_of
from fastem.families.multinomial.coin_reader import CoinReader
from fastem.families.multinomial.family import Tossed
from fastem.mixture.abilities import Histogram, OneColumn, QuickDraws, Ranked, Sampler
from fastem.mixture.draws import OutcomeTable
from fastem.mixture.family import Parameter, Simulation
from fastem.simd.elementary import LOG_ZERO

_MOST_BARS, _SHARE_BARS = 60, 30
_LARGEST_TABLE = 1 << 18  # outcomes of (heads, coin) that a sampler lists


class Binomial(Tossed, Ranked, QuickDraws, OneColumn):
    """The faces are heads, then tails. Users see only the first."""

    arguments = "heads", "tosses"

    def __init__(self) -> None:
        super().__init__(2)
        self.parameters = (Parameter("probs", np.array(0), {"probs": np.arange(2)}),)

    def read(self, data: Mapping[str, object], many: bool) -> CoinReader:
        return CoinReader(data["heads"], data.get("tosses"), many)

    def simulation(self, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike) -> Simulation:
        return super().simulation(keywords, shape, dtype)._replace(as_data=_heads)

    def rank(self, theta: np.ndarray) -> np.ndarray:
        return theta[:, 0]

    def sampler(self, weights: np.ndarray, theta: np.ndarray, pattern: np.ndarray, n_rows: int) -> Sampler | None:
        """From a table of every number of heads together with every coin."""
        tosses, n = int(pattern[0]), len(weights)
        if (tosses + 1) * n > min(_LARGEST_TABLE, n_rows):
            return None
        heads, chances = np.arange(tosses + 1.0), np.vstack([weights, theta])
        faces = np.array([heads, tosses - heads])
        logs = np.log(chances, where=chances > 0, out=np.full(chances.shape, LOG_ZERO))
        joint = np.exp(log_coefficients_of(faces)[:, None] + logs[0] + np.einsum("dr,dk->rk", faces, logs[1:]))
        table = OutcomeTable(joint.ravel())

        def sample(n_drawn: int, rng: np.random.Generator) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
            outcomes = table.draw(n_drawn, rng)
            return outcomes // n, lambda: outcomes % n

        return sample

    def histogram(self, table: np.ndarray, weights: np.ndarray, theta: np.ndarray) -> Histogram:
        """Trials by their heads, or by their share of heads if tosses are many or unequal."""
        lengths, which = np.unique(table.sum(axis=1, dtype=float), return_inverse=True)
        by_heads = len(lengths) == 1 and lengths[0] <= _MOST_BARS
        units = np.ones(len(lengths)) if by_heads else np.maximum(lengths, 1)
        scores = table[:, 0] / units[which]
        edges = np.arange(-0.5, lengths[0] + 1) if by_heads else np.histogram_bin_edges(scores, _SHARE_BARS)
        edges[[0, -1]] += np.array([-1e-9, 1e-9]) * (edges[1] - edges[0])
        trials, below = np.bincount(which, weights), np.ceil(np.outer(units, edges)) - 1
        fitted = np.array([trials @ np.diff(binom.cdf(below, lengths[:, None], p)) for p in theta[0]])
        observed = np.histogram(scores, edges, weights=weights)[0]
        return Histogram(edges, observed, fitted, ("heads" if by_heads else "share of heads", "trials"))


def _heads(table: np.ndarray) -> np.ndarray:
    return table[..., 0]
