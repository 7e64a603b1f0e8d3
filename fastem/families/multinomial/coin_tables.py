"""Reading heads out of tosses for coins in several columns."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.sparse import coo_array, csr_array, hstack

from fastem.families.counts.dense import count_dtype
from fastem.families.counts.tables import FEWEST_NUMBERED, CountTable, is_sparse, largest_count, read_table
from fastem.families.multinomial.coin_values import coins_reader
from fastem.inputs.checks import brief, check_totals, fits_in_memory, numeric, refuse, unwrapped
from fastem.inputs.frames import as_frame, matching, places_by_name
from fastem.inputs.stack import Stack, is_ragged, length_of
from fastem.mixture.rows.values import ValueReader


def has_columns(heads: object, many: bool) -> bool:
    """Whether there are several coins in a row."""
    if type(heads) is np.ndarray and heads.dtype != object:
        return heads.ndim > 1 + many and heads.shape[-1] > 1
    heads = unwrapped(heads)
    if many:
        return isinstance(heads, list | tuple | np.ndarray) and length_of(heads) > 0 and has_columns(heads[0], False)
    if isinstance(heads, list | tuple):  # the first row tells, without converting the rest
        return len(heads) > 0 and np.ndim(heads[0]) > 0 and len(heads[0]) > 1
    shape: Sequence[int] = getattr(heads, "shape", ())
    return len(shape) > 1 and shape[-1] > 1


def broadcast_tosses(tosses: object, shape: tuple[int, ...]) -> np.ndarray:
    given = numeric(tosses.toarray() if hasattr(tosses, "toarray") else tosses, "tosses")
    try:
        return np.broadcast_to(given, shape)
    except ValueError:
        hint = ". For one number a row, give tosses[..., None]" if given.shape in (shape[:-1], shape[-2:-1]) else ""
        raise ValueError(f"tosses must have shape {shape}, or broadcast to it, not {given.shape}{hint}") from None


def read_coins(heads: object, tosses: object, many: bool, items: Sequence | None) -> tuple[Sequence, ValueReader]:
    """With the names of the columns. Given `items`, a frame gives just those."""
    heads, tosses = unwrapped(heads), unwrapped(tosses)
    stack, table, names = read_table(heads, many, items, "heads")
    trials = _read_tosses(tosses, stack, len(names) if names else table.shape[1], names, items or names)
    columns = names or range(table.shape[1])
    if not isinstance(table, np.ndarray) or not isinstance(trials, np.ndarray):
        return columns, coins_reader(stack, _sparse_faces(stack, csr_array(table), trials))
    faces = _dense_faces(stack, table, trials)
    if items is None and not many:  # these rows are to be fitted
        _refuse_raw_tosses(table, tosses)
        check_totals(faces, "heads and tosses")
    return columns, coins_reader(stack, faces)


def _read_tosses(
    tosses: object, stack: Stack, n_columns: int, names: list | None, items: Sequence | None
) -> CountTable:
    """`names` are the columns of a frame of heads, of which `items` were taken."""
    each = tosses if stack.many and isinstance(tosses, list | tuple) and tosses else [tosses]
    frame, lengths = as_frame(each[0]), np.diff(stack.bounds)
    if frame is None and not is_sparse(each[0]) and not (stack.many and is_ragged(tosses)):
        shape = (stack.n_sets, int(lengths[0])) if stack.many and not np.ptp(lengths) else (stack.n_rows,)
        table: CountTable = broadcast_tosses(tosses, (*shape, n_columns))
        table = table.reshape(stack.n_rows, -1)
    else:
        is_named_alike = frame is not None and any(j is not None for j in places_by_name(items or (), frame.columns))
        shared = [tosses] * stack.n_sets if stack.many and each is not tosses and not is_ragged(tosses) else tosses
        own, table, _ = read_table(shared, stack.many, items if is_named_alike else None, "tosses")
        if not np.array_equal(own.bounds, stack.bounds):
            raise ValueError(f"tosses has {own.n_rows:,} rows, but heads has {stack.n_rows:,}")
        if is_named_alike:
            return table
        if table.shape[1] != n_columns:
            table = broadcast_tosses(table, (stack.n_rows, n_columns))
    if names is None or list(items or ()) == names:
        return table
    return table[:, [names.index(name) for name in matching(names, items, "heads")]]  # columns go with those of heads


def _refuse_raw_tosses(heads: np.ndarray, tosses: object) -> None:
    if isinstance(tosses, int) and tosses == heads.shape[1] > 2 and heads.size >= FEWEST_NUMBERED and heads.max() == 1:
        raise ValueError(
            f"heads has {tosses} columns of 0 and 1, each out of {tosses} tosses. If they are one coin's raw tosses, "
            "count them with count_tosses. If each is a coin, give tosses=1"
        )


def _dense_faces(stack: Stack, heads: np.ndarray, tosses: np.ndarray) -> np.ndarray:
    """Heads that are missing are a gap, whatever their tosses."""
    if heads.dtype.kind == "f" and (is_gap := np.isnan(heads)).any():
        heads, tosses = np.where(is_gap, 0, heads), np.where(is_gap, 0, tosses)
    if tosses.dtype.kind == "f":
        tosses = np.where(np.isnan(tosses) & (heads == 0), 0, tosses)
    stack.largest(heads, "heads")
    faces = np.empty((stack.n_rows, heads.shape[1], 2), count_dtype(stack.largest(tosses, "tosses")))
    refuse(heads > tosses, heads, "heads must be at most tosses", stack.locator())
    faces[..., 0], faces[..., 1] = heads, tosses
    faces[..., 1] -= faces[..., 0]
    return faces.reshape(stack.n_rows, -1)


def _sparse_faces(stack: Stack, heads: csr_array, tosses: CountTable) -> csr_array:
    """Where a row's coins all have the same tosses, that number is a last column, and the tails are left out."""
    largest_count(stack, heads, "heads")
    stored = heads.astype(float).tocoo()
    if isinstance(tosses, np.ndarray) and not tosses.strides[1]:
        stack.largest(tosses[:, 0], "tosses")
        _refuse_excess(stack, coo_array((tosses[stored.row, 0] - stored.data, stored.coords), heads.shape))
        return hstack([_spread(stored, 0), csr_array(tosses[:, :1], dtype=float)], "csr")
    if isinstance(tosses, np.ndarray):
        fits_in_memory(64 * int(np.count_nonzero(tosses[0])) * stack.n_rows, "the tails")
    largest_count(stack, tosses, "tosses")
    tails = (csr_array(tosses, dtype=float) - stored).tocoo()
    _refuse_excess(stack, tails)
    return csr_array(_spread(stored, 0) + _spread(tails, 1))


def _spread(counts: coo_array, face: int) -> coo_array:
    """As one of each coin's two columns."""
    return coo_array((counts.data, (counts.row, 2 * counts.col + face)), (counts.shape[0], 2 * counts.shape[1]))


def _refuse_excess(stack: Stack, tails: coo_array) -> None:
    if (tails.data < 0).any():
        i = int((tails.data < 0).argmax())
        where = f"{stack.row_name(int(tails.row[i]))}, column {tails.col[i]}"
        raise ValueError(f"heads must be at most tosses, but {where} has {brief(int(-tails.data[i]))} more")
