"""Reading tables of counts, and heads out of tosses."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from fastem.families.counts.rows import CountRows, count_dtype
from fastem.families.counts.sparse import SparseReader
from fastem.inputs.checks import LARGEST_COUNT, brief, check_counts, check_totals, refuse, whole_number
from fastem.inputs.frames import as_frame, matching
from fastem.inputs.stack import BLOCK, Stack
from fastem.mixture.reader import RowReader
from fastem.mixture.rows import Rows
from fastem.parallel.workers import spans

_FEWEST_NUMBERED = 20  # rows
_LEAST_SPARSE_COLUMNS, _MOST_SPARSE_SHARE = 32, 1 / 8


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def read_table(counts: Any, many: bool, items: Sequence | None) -> tuple[Stack, Any, list | None]:
    """The rows as an array or in CSR, and the names of a frame's columns. Given `items`, a frame gives just those."""
    tables = counts if many and isinstance(counts, list | tuple) and len(counts) else [counts]
    frame = as_frame(tables[0])
    names = None if frame is None else list(frame.columns)
    if all(map(_is_sparse_frame, tables)) and (tables is counts or not many):
        stack, rows = _sparse_table([_sparse_columns(each, items or names) for each in tables], many)
    elif any(map(is_sparse, tables)):
        if many and tables is not counts:
            raise ValueError("sparse counts for many data sets must be a list of matrices")
        stack, rows = _sparse_table(tables, many)
    else:
        if items or (names and tables is counts):
            ordered = [_columns_in_order(each, items or names) for each in tables]
            counts = ordered if tables is counts else ordered[0]
        stack, rows = Stack.of(counts, "counts", 1, many)
    if items is not None and rows.shape[1] != len(items):
        raise ValueError(f"counts must have {len(items)} columns, not {rows.shape[1]}")
    return stack, rows, names


def _columns_in_order(counts: Any, items: Any) -> Any:
    if (frame := as_frame(counts)) is None:
        return counts
    return frame[:, _places_of(items, frame.columns)].to_numpy()


def _sparse_columns(frame: Any, items: Any) -> Any:
    return frame.sparse.to_coo().tocsc()[:, _places_of(items, list(frame.columns))]


def _places_of(items: Any, columns: list) -> list[int]:
    place = {name: j for j, name in enumerate(columns)}
    return [place[name] for name in matching(columns, items, "counts")]


def _sparse_table(tables: Sequence, many: bool) -> tuple[Stack, Any]:
    """With sorted entries and no duplicates. The user's matrices stay as they are."""
    from scipy import sparse

    matrices = [sparse.csr_array(each.reshape(-1, 1) if np.ndim(each) == 1 else each) for each in tables]
    matrices = list(map(_canonical, matrices))
    if len({matrix.shape[1] for matrix in matrices}) > 1:
        raise ValueError("the data sets of counts differ in their number of columns")
    stack = Stack(np.cumsum([0, *(matrix.shape[0] for matrix in matrices)]), many, "counts")
    matrix = matrices[0] if len(matrices) == 1 else sparse.vstack(matrices, "csr")
    if not matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise ValueError(f"counts must have columns of numbers, not {matrix.shape[1]} of {matrix.dtype}")
    return stack, matrix


def _canonical(matrix: Any) -> Any:
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # in its own type, in which True twice is True
        matrix.sum_duplicates()
    return matrix


def _is_sparse_frame(table: Any) -> bool:
    """Of pandas, with zeros left out."""
    return (
        hasattr(table, "iloc")
        and table.ndim == 2
        and all(getattr(kind, "fill_value", None) == 0 for kind in table.dtypes)
        and table.shape[1] > 0
    )


def _largest_stored(stack: Stack, matrix: Any) -> int:
    def locate(first: int, i: int) -> str:
        row = int(np.searchsorted(matrix.indptr, first + i, side="right")) - 1
        return f"{stack.locator()(row)}, column {matrix.indices[first + i]}"

    blocks = spans(matrix.nnz, BLOCK) if matrix.nnz else []
    return max(
        (check_counts(matrix.data[each], "counts", functools.partial(locate, each.start)) for each in blocks), default=0
    )


def count_reader(stack: Stack, counts: Any, exposure: np.ndarray | float | None = None) -> RowReader:
    """Whichever suits these counts, however they are held. With a checked exposure, they are Poisson's."""
    largest = _largest_stored(stack, counts) if is_sparse(counts) else stack.largest(counts, "counts")
    if counts.shape[1] >= _LEAST_SPARSE_COLUMNS and _has_few_entries(counts):
        from scipy.sparse import csr_array

        return SparseReader(stack, csr_array(counts, dtype=None if is_sparse(counts) else float), exposure)
    return DiceReader(stack, counts, largest) if exposure is None else PoissonReader(stack, counts, largest, exposure)


def _has_few_entries(counts: Any) -> bool:
    most = _MOST_SPARSE_SHARE * counts.shape[0] * counts.shape[1]
    if is_sparse(counts):
        return bool(np.count_nonzero(counts.data) <= most)
    totals = itertools.accumulate(
        np.count_nonzero(counts[rows]) for rows in spans(len(counts), BLOCK // counts.shape[1])
    )
    return all(total <= most for total in totals)


class DiceReader(RowReader):
    def __init__(self, stack: Stack, counts: Any, largest: int) -> None:
        self.stack, self._counts = stack, counts
        self.radices, self.dtype = [largest + 1] * self._counts.shape[1], count_dtype(largest)

    def read(self, rows: slice) -> np.ndarray:
        block = self._counts[rows]
        return (block.toarray() if is_sparse(block) else block).T.astype(self.dtype)

    def to_rows(self, *fields: Any) -> Rows:
        return CountRows(*fields)

    def keys(self, rows: slice) -> np.ndarray:
        counts = self._counts
        if counts.shape[1] > 1 or is_sparse(counts) or counts.dtype.kind == "f" or not counts.dtype.isnative:
            return super().keys(rows)
        return np.ascontiguousarray(counts[rows, 0]).view(f"u{counts.itemsize}")


class PoissonReader(RowReader):
    """Rows are the counts, then the exposure. With one exposure, the counts alone make the keys."""

    def __init__(self, stack: Stack, counts: Any, largest: int, exposure: np.ndarray | float) -> None:
        self.stack, self._counts, self._exposure = stack, DiceReader(stack, counts, largest), exposure
        is_whole = isinstance(exposure, float) and exposure.is_integer()
        self.radices = [*self._counts.radices, 1 if isinstance(exposure, float) else LARGEST_COUNT]
        self.dtype = count_dtype(max(largest, float(exposure))) if is_whole else np.float64

    def _with_exposure(self, counts: np.ndarray, exposure: np.ndarray | float) -> np.ndarray:
        columns = np.empty((len(counts) + 1, counts.shape[1]), self.dtype)
        columns[:-1], columns[-1] = counts, exposure
        return columns

    def read(self, rows: slice) -> np.ndarray:
        return self._with_exposure(
            self._counts.read(rows), self._exposure if isinstance(self._exposure, float) else self._exposure[rows]
        )

    def to_rows(self, *fields: Any) -> Rows:
        return CountRows(*fields, has_exposure=True)

    @property
    def n_keys(self) -> int:
        return self._counts.n_keys * self.radices[-1]

    def keys(self, rows: slice) -> np.ndarray:
        return self._counts.keys(rows)

    def decode(self, keys: np.ndarray) -> np.ndarray:
        return self._with_exposure(self._counts.decode(keys), self._exposure)


class CoinReader(RowReader):
    """Rows are (heads, tails). With one number of tosses, the heads are themselves the keys."""

    def __init__(self, heads: Any, tosses: Any, many: bool) -> None:
        self.stack, self._heads = Stack.of(heads, "heads", 0, many)
        self._tosses = (
            self.stack.column(tosses, "tosses") if not isinstance(tosses, int) and np.iterable(tosses) else None
        )
        if self._tosses is None:
            self._most = whole_number(tosses, "tosses")
        else:
            self._most = self.stack.largest(self._tosses, "tosses")
            if self._tosses.min() == self._most:
                self._tosses = None
        self.radices, self.dtype = [self._most + 1] * 2, count_dtype(self._most)

    def check_totals(self) -> None:
        """Of many data sets, the first is looked at, unless it is so short that this may be chance."""
        n = int(self.stack.bounds[1])
        if self._tosses is None or (self.stack.many and n < _FEWEST_NUMBERED):
            return
        tosses = self._tosses[:n]
        if max(tosses[0], tosses[-1]) == (tosses.max() if self.stack.many else self._most):
            check_totals(np.column_stack([self._heads[:n], tosses]), "heads and tosses")

    def read(self, rows: slice) -> np.ndarray:
        heads, locate = self._heads[rows], self.stack.locator(rows.start)
        columns = np.empty((2, len(heads)), self.dtype)
        columns[1] = self._most if self._tosses is None else self._tosses[rows]
        if check_counts(heads, "heads", self.stack.locator(rows.start)) > self._most or self._tosses is not None:
            refuse(heads > columns[1], heads, "heads must be at most tosses", locate)
        columns[0] = heads
        columns[1] -= columns[0]
        return columns

    def to_rows(self, *fields: Any) -> Rows:
        return CountRows(*fields)

    @property
    def n_keys(self) -> int:
        return self._most + 1 if self._tosses is None else super().n_keys

    def keys(self, rows: slice) -> np.ndarray:
        if self._tosses is not None:
            return super().keys(rows)
        heads = self._heads[rows]
        # Read as unsigned, a negative number is out of range, unless the range is wider than the type.
        if heads.dtype.kind == "f" or not heads.dtype.isnative or self._most >> (8 * heads.itemsize - 1):
            return self.read(rows)[0].view(f"u{np.dtype(self.dtype).itemsize}")
        return np.ascontiguousarray(heads).view(f"u{heads.itemsize}")

    def decode(self, keys: np.ndarray) -> np.ndarray:
        if self._tosses is not None:
            return super().decode(keys)
        return np.array([keys, self._most - keys], self.dtype)


def check_stray_counts(stack: Stack, counts: Any, names: list | None) -> None:
    """Refuse totals, and a column that numbers the rows. Of many data sets, the first is looked at."""
    counts = counts[: stack.bounds[1]] if stack.many else counts
    if counts.shape[0] < _FEWEST_NUMBERED and (stack.many or counts.shape[1] == 1):  # where that may be chance
        return
    if is_sparse(counts):
        if counts.shape[0] >= _FEWEST_NUMBERED:
            check_totals(np.reshape(counts.sum(axis=1), (-1, 1)), "counts")
        return
    check_totals(counts, "counts")
    if len(counts) < _FEWEST_NUMBERED or counts.shape[1] < 3:
        return

    def refuse_column(j: int, cause: str) -> NoReturn:
        raise ValueError(f"column {j if names is None else brief(names[j])} of counts {cause}, leave it out")

    first = counts[:_FEWEST_NUMBERED].astype(float)  # nearly always, these tell
    for j in np.flatnonzero((np.diff(first, axis=0) == 1).all(axis=0)).tolist():
        if len(np.unique(counts[:, j])) == len(counts):
            refuse_column(j, "numbers the rows. If it is an ID")
    for j in np.flatnonzero((2 * first == first.sum(axis=1, keepdims=True)).all(axis=0) & first.any(axis=0)).tolist():
        is_spread = np.count_nonzero(counts) >= 2 * np.count_nonzero(counts[:, j]) + _FEWEST_NUMBERED
        if is_spread and (2.0 * counts[:, j] == counts.sum(axis=1, dtype=float)).all():
            refuse_column(j, "is the sum of all the others. If it holds totals")
