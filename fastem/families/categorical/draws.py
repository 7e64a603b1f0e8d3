"""Drawing items."""

import numpy as np

from fastem.mixture.family import Draw
from fastem.simd.buffers import block, store_bytes, view
from fastem.simd.compiler import kernel
from fastem.simd.lanes import LANES, where
from fastem.simd.uniforms import new_state, uniform


def item_drawer(theta: np.ndarray, sizes: np.ndarray) -> Draw:
    digit, first = np.arange(sizes.max())[:, None], np.cumsum(sizes) - sizes
    cumulative = np.where(digit < sizes, theta.T[:, np.minimum(digit, sizes - 1) + first], 0).cumsum(axis=1)
    padded = np.pad(cumulative[:, :-1] / cumulative[:, -1:], ((0, 0), (0, 0), (0, -len(sizes) % LANES)))
    by_vector = padded.reshape(*padded.shape[:2], padded.shape[2] // LANES, LANES).swapaxes(1, 2)
    limits = np.ascontiguousarray(by_vector).reshape(len(padded), padded[0].size // LANES, LANES)

    def draw(labels: np.ndarray, gaps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        flat = np.empty(len(labels) * len(sizes) + LANES, np.uint8)
        draw_items(new_state(rng), labels, limits, len(sizes), flat)
        digits = flat[:-LANES].reshape(len(labels), -1)
        return np.where(gaps, sizes.astype(np.uint8), digits) if gaps.any() else digits

    return draw


@kernel
def draw_items(state: np.ndarray, labels: np.ndarray, limits: np.ndarray, n_items: int, out: np.ndarray) -> None:
    """Each row's digit is how many of its class's limits a uniform number passes.

    limits[k] has, for each vector of items, one for each category but the last. `out` is flat, with LANES to spare.
    """
    n_vectors = (n_items + LANES - 1) // LANES
    n_limits = limits.shape[1] // n_vectors
    for i in range(len(labels)):
        own = view(block(limits, labels[i]), 0, n_limits)
        for v in range(n_vectors):
            chance, digits = uniform(block(state, 0)), 0.0
            for c in range(n_limits):
                digits += where(chance > own[v, c], 1.0, 0.0)
            store_bytes(out, i * n_items + v * LANES, digits)
