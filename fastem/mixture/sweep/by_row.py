"""What each row adds to a family's sums, from the family's own kernel."""

import numpy as np

from fastem.mixture.sweep.interfaces import add_to_table, begin, fill_joint, read_table, reserve, table_size
from fastem.mixture.sweep.posterior import ACROSS, Span, new_tile
from fastem.simd.addresses import RECORD_SHAPE, Implementation
from fastem.simd.blocks import into_lanes, out_of_lanes
from fastem.simd.buffers import arena, block, carve, clear, lanes_of
from fastem.simd.compiler import aligned_empty, kernel_with_scratch
from fastem.simd.lanes import LANES
from fastem.solver.protocol import EXPECTED


def sums_by_row(family: tuple[Implementation, tuple], n_rows: int, theta: np.ndarray) -> np.ndarray:
    """See `Values.statistics`. `family` is what `for_sweep` gave."""
    records, sums = np.zeros((1, *RECORD_SHAPE)), aligned_empty(-(-n_rows // LANES), theta.size, LANES)
    family[0](records, 0, tuple(family[1]))
    _sum_each(records, into_lanes(theta.reshape(1, -1)), theta.shape[1], n_rows, sums)
    return out_of_lanes(sums, n_rows).reshape(n_rows, *theta.shape)


@kernel_with_scratch
def _sum_each(
    scratch: np.ndarray, records: np.ndarray, theta: np.ndarray, n_components: int, n_rows: int, sums: np.ndarray
) -> int:
    """One vector of rows is added to an empty table, which is then read as if each lane were a fit of its own."""
    family = block(records, 0)
    tile, free = new_tile(arena(scratch, family), n_components, EXPECTED, LANES)
    free, _ = reserve(family, tile, free, False)
    table, free = carve(free, table_size(family, n_components, False))
    if len(free) < 0:
        return len(free) * LANES
    begin(family, tile, lanes_of(theta, 0), 0)
    for b in range(len(sums)):
        rows = Span(b * LANES, min(b * LANES + LANES, n_rows), 1, 0)
        fill_joint(family, tile, rows)
        for k in range(n_components):
            tile.joint[k] = 1.0
        clear(table, len(table))
        add_to_table(family, table, tile.joint, n_components, rows)
        read_table(family, table, n_components, lanes_of(sums, b), n_components, ACROSS)
    return 0
