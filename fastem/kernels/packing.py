"""From a byte an item to a byte a group of items."""

import numpy as np

from fastem.kernels.compiler import kernel


@kernel
def mark_seen(raw: np.ndarray, seen: np.ndarray) -> None:
    """Set seen[j, b] for each byte b in column j."""
    for i in range(len(raw)):
        for j in range(raw.shape[1]):
            seen[j, raw[i, j]] = True


@kernel
def pack(raw: np.ndarray, worth: np.ndarray, first_item: np.ndarray, codes: np.ndarray) -> None:
    """codes[g, i] is the sum of worth[j, raw[i, j]] over group g's items."""
    for g in range(len(codes)):
        for i in range(len(raw)):
            code = 0
            for j in range(np.uint64(first_item[g]), np.uint64(first_item[g + 1])):
                code += worth[j, raw[i, j]]
            codes[g, i] = code
