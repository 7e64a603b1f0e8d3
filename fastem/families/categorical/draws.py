"""Drawing items."""

import numpy as np

from fastem.simd.buffers import block, store_bytes, view
from fastem.simd.compiler import kernel
from fastem.simd.lanes import LANES, where
from fastem.simd.uniforms import uniform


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
