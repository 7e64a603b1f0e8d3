"""Drawing from a table of probabilities."""

import numpy as np

from fastem.kernels.compiler import kernel


@kernel
def draw(bits: np.ndarray, limits: np.ndarray, guide: np.ndarray, guide_bits: int, out: np.ndarray) -> None:
    """Turn 64 random bits into the first outcome whose limit, out of 2**63, is above them.

    guide[b] is the first possible outcome for the leading bits b, so the search seldom takes a step.
    """
    for i in range(len(bits)):
        uniform = bits[i] >> np.uint64(1)
        outcome = np.uint64(guide[uniform >> np.uint64(63 - guide_bits)])
        while uniform >= limits[outcome]:
            outcome += np.uint64(1)
        out[i] = outcome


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
