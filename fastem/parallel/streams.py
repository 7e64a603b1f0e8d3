"""Random streams that depend only on a seed and the name of a piece of work."""

import numpy as np

Entropy = int | np.random.SeedSequence


def substream(seed: Entropy, *key: int) -> np.random.SeedSequence:
    """Like `SeedSequence.spawn`, but by key and without changing `seed`."""
    if isinstance(seed, int):
        return np.random.SeedSequence(seed, spawn_key=key)
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def stream(seed: Entropy, *key: int) -> np.random.Generator:
    """The random numbers of one fixed piece of work, whoever runs it."""
    return np.random.default_rng(substream(seed, *key))


def multinomial(total: int, chances: np.ndarray, n_sets: int, rng: np.random.Generator) -> np.ndarray:
    """Counts (n_sets, cells). NumPy gives its last cell any rounding error, so the likeliest cell is put last."""
    order = np.argsort(chances if chances.ndim == 1 else chances.min(axis=0), kind="stable")
    counts = np.empty((n_sets, len(order)), np.int64)
    counts[:, order] = rng.multinomial(total, chances[..., order] / chances.sum(axis=-1, keepdims=True), n_sets)
    return counts
