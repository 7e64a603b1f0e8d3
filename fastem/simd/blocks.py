"""Between arrays with a row for each fit and blocks with a lane for each."""

import numpy as np

from fastem.simd.compiler import aligned_empty
from fastem.simd.lanes import LANES


def padded(values: np.ndarray) -> np.ndarray:
    """A copy whose last row is repeated to fill the last block of lanes."""
    filled = np.empty((-(-len(values) // LANES) * LANES, *values.shape[1:]), values.dtype)
    filled[: len(values)] = values
    filled[len(values) :] = values[-1]
    return filled


def into_lanes(rows: np.ndarray) -> np.ndarray:
    """(fits, n) to (blocks, n, LANES)."""
    n_blocks, n_full = -(-len(rows) // LANES), len(rows) // LANES
    blocks = aligned_empty(n_blocks, rows.shape[1], LANES)
    if len(rows) == 1:
        blocks[...] = rows[..., None]
        return blocks
    lanes = blocks.transpose(0, 2, 1)
    if n_full:
        lanes[:n_full] = rows[: n_full * LANES].reshape(n_full, LANES, -1)
    if n_full < n_blocks:
        lanes[-1] = rows[-1]
        lanes[-1, : len(rows) % LANES] = rows[n_full * LANES :]
    return blocks


def out_of_lanes(blocks: np.ndarray, n_fits: int) -> np.ndarray:
    return blocks[:, :, :n_fits].transpose(0, 2, 1).reshape(len(blocks) * min(n_fits, LANES), blocks.shape[1])[:n_fits]
