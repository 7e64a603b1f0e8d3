"""Tables whose rows are a few narrow vectors that run across the components, for passes that look rows up."""

from fastem.mixture.sweep.posterior import TILE, Tile
from fastem.simd.buffers import NARROW, Buffer, carve, clear, narrow, scalars, transposed, view, wide
from fastem.simd.compiler import helper, inline
from fastem.simd.elementary import log
from fastem.simd.lanes import LANES


@inline
def narrow_width(n: int) -> int:
    """One or none, or else an even number, so that they can be `paired`."""
    return (n + NARROW - 1) // NARROW if n <= NARROW else (n + 2 * NARROW - 1) // (2 * NARROW) * 2


@inline
def narrow_size(n_rows: int, n_columns: int) -> int:
    """Of a table, in whole vectors."""
    return 1 + n_rows * narrow_width(n_columns) * NARROW // LANES


@inline
def reserve_logs(free: Buffer, tile: Tile, n_features: int) -> tuple[Buffer, Buffer]:
    """Room for the logarithms of a block of fits: floats, [entry, lane]."""
    logs, free = carve(free, 1 + n_features * tile.n_components * tile.width // LANES)
    return view(scalars(logs), 0, tile.width), free


@helper
def log_each(logs: Buffer, theta: Buffer, n: int) -> None:
    """Of the first n floats."""
    for i in range(n // LANES):
        wide(logs)[i] = log(wide(theta)[i])
    for i in range(n - n % LANES, n):
        logs[i] = log(theta[i])


@helper
def copy_from_lane(table: Buffer, source: Buffer, lane: int, n_rows: int, n_columns: int) -> None:
    """Spare columns get zeros."""
    n_padded = narrow_width(n_columns) * NARROW
    target = view(scalars(table), 0, n_padded)
    for i in range(n_rows):
        for k in range(n_columns):
            target[i, k] = source[i * n_columns + k, lane]
        for k in range(n_columns, n_padded):
            target[i, k] = 0.0


@helper
def copy_into_lane(target: Buffer, stride: int, lane: int, table: Buffer, n_rows: int, n_columns: int) -> None:
    source = view(scalars(table), 0, narrow_width(n_columns) * NARROW)
    for i in range(n_rows):
        for k in range(n_columns):
            target[i * stride + k, lane] = source[i, k]


@inline
def reserve_by_row(free: Buffer, tile: Tile) -> tuple[Buffer, Buffer]:
    """Room for `transpose`."""
    by_row, free = carve(free, (TILE + 1) * NARROW * narrow_width(max(tile.n_components, tile.n_pairs)))
    if len(free) >= 0:
        clear(by_row, len(by_row))  # spare columns are computed with, and stale numbers there could be slow ones
    return by_row, free


@helper
def transpose(by_row: Buffer, tile: Buffer, n: int, n_columns: int, into_tile: bool) -> None:
    """Copy between a tile's (n, n_columns) vectors and a narrow row for each of its rows. Both run over a little."""
    across, down = narrow(tile), narrow(by_row)
    quarters, width = LANES // NARROW, narrow_width(n_columns)
    for t in range(n):
        for c in range((n_columns + NARROW - 1) // NARROW):
            for q in range(quarters):
                columns = view(across, (t * n_columns + c * NARROW) * quarters + q, quarters)
                rows = view(down, (t * LANES + q * NARROW) * width + c, width)
                source, target = (rows, columns) if into_tile else (columns, rows)
                target[0, 0], target[1, 0], target[2, 0], target[3, 0] = transposed(
                    source[0, 0], source[1, 0], source[2, 0], source[3, 0]
                )


@helper
def sum_rows(totals: Buffer, by_row: Buffer, n: int, n_columns: int) -> None:
    """Give n vectors of a tile the sums of their rows in `by_row`, whose spare columns are zero."""
    width = narrow_width(n_columns)
    for i in range(n * LANES // NARROW):
        rows = view(narrow(by_row), i * NARROW * width, width)
        first, second, third, fourth = rows[0, 0], rows[1, 0], rows[2, 0], rows[3, 0]
        for c in range(1, width):
            first, second, third, fourth = (
                first + rows[0, c],
                second + rows[1, c],
                third + rows[2, c],
                fourth + rows[3, c],
            )
        columns = transposed(first, second, third, fourth)
        narrow(totals)[i] = (columns[0] + columns[1]) + (columns[2] + columns[3])
