"""Drawing items."""

import numpy as np

from fastem.simd.compiler import kernel


@kernel
def draw_items(bits: np.ndarray, labels: np.ndarray, limits: np.ndarray, out: np.ndarray) -> None:
    """out[i, j] is the number of limits[labels[i], :, j], out of 2**63, that 64 random bits reach."""
    for i in range(len(bits)):
        k = np.uint64(labels[i])
        for j in range(bits.shape[1]):
            uniform, digit = bits[i, j] >> np.uint64(1), 0
            for c in range(limits.shape[1]):
                digit += uniform >= limits[k, c, j]
            out[i, j] = digit
