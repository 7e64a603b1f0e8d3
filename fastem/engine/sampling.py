"""Random streams, and samplers that the models share."""

import numpy as np

from fastem.kernels.draws import draw

Entropy = int | np.random.SeedSequence


def substream(seed: Entropy, *key: int) -> np.random.SeedSequence:
    """Like `SeedSequence.spawn`, but by key and without changing `seed`."""
    if isinstance(seed, int):
        return np.random.SeedSequence(seed, spawn_key=key)
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def stream(seed: Entropy, *key: int) -> np.random.Generator:
    """The random numbers of one fixed piece of work, whoever runs it."""
    return np.random.default_rng(substream(seed, *key))


class Categorical:
    """Draws outcomes 0, 1, ... with given probabilities, from one random word each."""

    def __init__(self, probabilities: np.ndarray) -> None:
        cumulative = np.cumsum(probabilities)
        self._limits = (cumulative / cumulative[-1] * 2.0**63).astype(np.uint64)
        self._bits = min(len(probabilities).bit_length() + 7, 14)
        leading = np.arange(1 << self._bits, dtype=np.uint64) << np.uint64(63 - self._bits)
        self._guide = np.searchsorted(self._limits, leading, side="right").astype(np.int32)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        outcomes = np.empty(n, np.int32)
        draw(rng.bit_generator.random_raw(n), self._limits, self._guide, self._bits, outcomes)
        return outcomes


def multinomial(total: int, chances: np.ndarray, n_sets: int, rng: np.random.Generator) -> np.ndarray:
    """Counts (n_sets, cells). NumPy gives the last cell whatever rounding leaves, so that is the likeliest."""
    order = np.argsort(chances, kind="stable")
    counts = np.empty((n_sets, len(chances)), np.int64)
    counts[:, order] = rng.multinomial(total, chances[order] / chances.sum(), n_sets)
    return counts
