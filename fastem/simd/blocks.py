"""Converting between arrays with a row for each fit and blocks with a lane for each. A block has LANES lanes, or 1."""

import numpy as np

from fastem.simd.compiler import aligned_empty
from fastem.simd.lanes import LANES


def padded(values: np.ndarray, width: int = LANES) -> np.ndarray:
    """A copy whose last row is repeated to fill the last block of lanes."""
    n_blocks = (len(values) + width - 1) // width
    filled = np.empty((n_blocks * width, *values.shape[1:]), values.dtype)
    filled[: len(values)] = values
    filled[len(values) :] = values[-1]
    return filled


def into_lanes(rows: np.ndarray, width: int = LANES) -> np.ndarray:
    """(fits, n) to (blocks, n, width)."""
    n_blocks = (len(rows) + width - 1) // width
    n_full = len(rows) // width
    blocks = aligned_empty(n_blocks, rows.shape[1], width)
    if len(rows) == 1:
        blocks[...] = rows[..., None]
        return blocks
    lanes = blocks.transpose(0, 2, 1)
    if n_full:
        lanes[:n_full] = rows[: n_full * width].reshape(n_full, width, -1)
    if n_full < n_blocks:
        lanes[-1] = rows[-1]
        lanes[-1, : len(rows) % width] = rows[n_full * width :]
    return blocks


def out_of_lanes(blocks: np.ndarray, n_fits: int) -> np.ndarray:
    """(blocks, n, width) to (fits, n)."""
    n_blocks, n, width = blocks.shape
    return blocks[:, :, :n_fits].transpose(0, 2, 1).reshape(n_blocks * min(n_fits, width), n)[:n_fits]


def for_kernel(blocks: np.ndarray) -> np.ndarray:
    """Blocks of one lane lose that axis, so that `block` gives floats and a kernel is compiled for those."""
    return blocks if blocks.shape[2] > 1 else blocks.reshape(blocks.shape[:2])
