"""Reading tables of counts."""

import functools
import itertools
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
lazy from pandas import DataFrame
lazy from scipy.sparse import csc_array, csr_array, vstack

from fastem.inputs.checks import brief, check_counts, check_totals
from fastem.inputs.frames import as_frame, is_pandas, matching
from fastem.inputs.stack import BLOCK, Stack
from fastem.parallel.workers import spans

type CountTable = np.ndarray | csr_array

FEWEST_NUMBERED = 20  # rows
_LEAST_SPARSE_COLUMNS, _MOST_SPARSE_SHARE = 32, 1 / 8


def is_sparse(value: object) -> bool:
    return hasattr(value, "tocsr")


def read_table(
    counts: object, many: bool, items: Sequence | None, name: str = "counts"
) -> tuple[Stack, CountTable, list | None]:
    """The rows as an array or in CSR, and the names of a frame's columns. Given `items`, a frame gives just those."""
    tables = counts if many and isinstance(counts, list | tuple) and len(counts) else [counts]
    frame = as_frame(tables[0])
    names = None if frame is None else list(frame.columns)
    if all(map(_is_sparse_frame, tables)) and (tables is counts or not many):
        stack, rows = _sparse_table([_sparse_columns(each, items or names, name) for each in tables], many, name)
    elif any(map(is_sparse, tables)):
        if many and tables is not counts:
            raise ValueError(f"sparse {name} for many data sets must be a list of matrices")
        stack, rows = _sparse_table(tables, many, name)
    else:
        if items or (names and tables is counts):
            ordered = [_columns_in_order(each, items or names, name) for each in tables]
            counts = ordered if tables is counts else ordered[0]
        stack, rows = Stack.of(counts, name, 1, many)
    if items is not None and rows.shape[1] != len(items):
        raise ValueError(f"{name} must have {len(items)} columns, not {rows.shape[1]}")
    return stack, rows, names


def _columns_in_order(counts: object, items: Sequence | None, name: str) -> object:
    if (frame := as_frame(counts)) is None:
        return counts
    return frame[:, _places_of(items, frame.columns, name)].to_numpy()


def _sparse_columns(frame: DataFrame, items: Sequence | None, name: str) -> csc_array:
    return frame.sparse.to_coo().tocsc()[:, _places_of(items, list(frame.columns), name)]


def _places_of(items: Sequence | None, columns: list, name: str) -> list[int]:
    place = {column: j for j, column in enumerate(columns)}
    return [place[column] for column in matching(columns, items, name)]


def _sparse_table(tables: Sequence, many: bool, name: str) -> tuple[Stack, csr_array]:
    """With sorted entries and no duplicates. The user's matrices stay as they are."""
    matrices = [csr_array(each.reshape(-1, 1) if np.ndim(each) == 1 else each) for each in tables]
    matrices = list(map(_canonical, matrices))
    if len({matrix.shape[1] for matrix in matrices}) > 1:
        raise ValueError(f"the data sets of {name} differ in their number of columns")
    stack = Stack(np.cumsum([0, *(matrix.shape[0] for matrix in matrices)]), many, name)
    matrix = matrices[0] if len(matrices) == 1 else vstack(matrices, "csr")
    if not matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise ValueError(f"{name} must have columns of numbers, not {matrix.shape[1]} of {matrix.dtype}")
    return stack, matrix


def _canonical(matrix: csr_array) -> csr_array:
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # in its own type, in which True twice is True
        matrix.sum_duplicates()
    return matrix


def _is_sparse_frame(table: object) -> bool:
    """Of pandas, with zeros left out."""
    if not is_pandas(table) or table.ndim != 2 or not table.shape[1]:
        return False
    return all(getattr(kind, "fill_value", None) == 0 for kind in table.dtypes)


def _largest_stored(stack: Stack, matrix: csr_array, name: str) -> int:
    def locate(first: int, i: int) -> str:
        row = int(np.searchsorted(matrix.indptr, first + i, side="right")) - 1
        return f"{stack.row_name(row)}, column {matrix.indices[first + i]}"

    blocks = spans(matrix.nnz, BLOCK) if matrix.nnz else []
    return max(
        (check_counts(matrix.data[each], name, functools.partial(locate, each.start)) for each in blocks), default=0
    )


def largest_count(stack: Stack, counts: CountTable, name: str = "counts") -> int:
    """Having checked them all."""
    return stack.largest(counts, name) if isinstance(counts, np.ndarray) else _largest_stored(stack, counts, name)


def is_mostly_zeros(counts: CountTable) -> bool:
    """Whether they are better held as their other entries, however they came."""
    if counts.shape[1] < _LEAST_SPARSE_COLUMNS:
        return False
    most = _MOST_SPARSE_SHARE * counts.shape[0] * counts.shape[1]
    if not isinstance(counts, np.ndarray):
        return bool(np.count_nonzero(counts.data) <= most)
    totals = itertools.accumulate(
        np.count_nonzero(counts[rows]) for rows in spans(len(counts), BLOCK // counts.shape[1])
    )
    return all(total <= most for total in totals)


def check_stray_counts(stack: Stack, counts: CountTable, names: list | None) -> None:
    """Refuse totals, and a column that numbers the rows. Of many data sets, the first is looked at."""
    counts = counts[: stack.bounds[1]] if stack.many else counts
    if counts.shape[0] < FEWEST_NUMBERED and (stack.many or counts.shape[1] == 1):  # where that may be chance
        return
    if not isinstance(counts, np.ndarray):
        if counts.shape[0] >= FEWEST_NUMBERED:
            check_totals(np.reshape(counts.sum(axis=1), (-1, 1)), "counts")
        return
    check_totals(counts, "counts")
    if len(counts) < FEWEST_NUMBERED or counts.shape[1] < 3:
        return

    def refuse_column(j: int, cause: str) -> NoReturn:
        raise ValueError(f"column {j if names is None else brief(names[j])} of counts {cause}, leave it out")

    first = counts[:FEWEST_NUMBERED].astype(float)  # nearly always, these tell
    for j in np.flatnonzero((np.diff(first, axis=0) == 1).all(axis=0)).tolist():
        if len(np.unique(counts[:, j])) == len(counts):
            refuse_column(j, "numbers the rows. If it is an ID")
    for j in np.flatnonzero((2 * first == first.sum(axis=1, keepdims=True)).all(axis=0) & first.any(axis=0)).tolist():
        is_spread = np.count_nonzero(counts) >= 2 * np.count_nonzero(counts[:, j]) + FEWEST_NUMBERED
        if is_spread and (2.0 * counts[:, j] == counts.sum(axis=1, dtype=float)).all():
            refuse_column(j, "is the sum of all the others. If it holds totals")
