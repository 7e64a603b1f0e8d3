"""Columns that go with the rows and may hold numbers or labels: groups, covariates, outcomes, known components."""

import datetime
import numbers
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple, NoReturn, TypeGuard

import numpy as np

from fastem.inputs.checks import LARGEST_COUNT, as_array, brief, is_missing, numeric, unwrapped
from fastem.inputs.frames import as_frame, declared_levels, has_names
from fastem.inputs.levels import (
    GAP_LIKE,
    as_level,
    in_order,
    is_marked,
    meaning_of,
    measurements_among,
    merged_levels,
    plain_value,
    twins_among,
)
from fastem.inputs.stack import BLOCK, Stack, Subset, length_of
from fastem.parallel.workers import spans

# Text with more levels than this, and fewer rows for each, is taken for an ID and not a factor.
_FEW_LEVELS, _LEAST_ROWS_PER_LEVEL = 24, 3


class Column(NamedTuple):
    """One column of an argument, with a value for each row of the `stack`."""

    name: Hashable  # None if it has none
    values: np.ndarray
    declared: tuple | None  # see `declared_levels`
    stack: Stack
    title: str  # for messages

    @property
    def is_numeric(self) -> bool:
        return self.declared is None and self.values.dtype.kind in "biuf"

    def at(self, row: int) -> str:
        """A row's value and place, for a message."""
        return f"{self.title} has {brief(self.values[row])} in {self.stack.row_name(row)}"

    def factor(self) -> tuple[np.ndarray, tuple]:
        """Each row's level, or -1 for a gap, and the levels that occur, in order."""
        distinct, which = distinct_values(self.values)
        if distinct.dtype.kind == "M":  # dates become text that does not depend on their unit
            distinct = np.where(np.isnat(distinct), "", np.datetime_as_string(distinct, "auto"))
        if distinct.dtype.kind == "m":  # and durations, seconds
            distinct = distinct / np.timedelta64(1, "s")
        found = [as_level(each) for each in distinct.tolist()]
        levels = in_order(set(found) - {None}, [as_level(each) for each in self.declared or ()])
        number = {level: i for i, level in enumerate(levels)}
        return np.array([number.get(each, -1) for each in found], np.int32)[which], levels

    def codes(self, levels: Sequence) -> np.ndarray:
        """Each row's place among some known levels, or -1 for a gap."""
        codes, own = self.factor()
        number = {level: i for i, level in enumerate(levels)}
        for i, level in enumerate(own):
            if level not in number:
                raise ValueError(f"{self.at(int((codes == i).argmax()))}, which is not among {brief(list(levels))}")
        return np.array([*(number[level] for level in own), -1], np.int32)[codes]

    def without_gaps(self) -> tuple[Column, np.ndarray]:
        """With the rows that are left."""
        is_known = self.values == self.values if self.is_numeric else self.factor()[0] >= 0
        if not is_known.any():
            raise ValueError(f"{self.title} has nothing in it")
        if is_known.all():
            return self, is_known
        return self._replace(values=self.values[is_known], stack=Subset(self.stack, is_known)), is_known

    def refuse_gaps(self, is_gap: np.ndarray, first: int = 0, other_remedy: str = "") -> None:
        if is_gap.any():
            row = first + int(is_gap.argmax())
            raise ValueError(
                f"{self.title} has a gap ({brief(self.values[row])}) in {self.stack.row_name(row)}. "
                f"Fill it in, or leave that row out of every argument{other_remedy}"
            )

    def refuse_marked(self, markers: Sequence) -> None:
        """Refuse a value that `missing=` lists: in this column it could be either a gap or a real value."""
        if not markers:
            return
        if self.is_numeric:
            marked = [float(meaning) for meaning in map(meaning_of, markers) if not isinstance(meaning, str)]
            is_gap = np.isin(self.values, marked)
        else:
            codes, levels = self.factor()
            is_gap = np.array([*(is_marked(level, markers) for level in levels), False])[codes]
        self.refuse_gaps(is_gap, other_remedy=". If it is a real value here, give missing= as a dict of the items")

    def numbers(self) -> np.ndarray:
        """Its values, checked to be finite."""
        if self.values.dtype.kind == "f":
            for rows in spans(len(self.values), BLOCK):
                self.refuse_gaps(~(abs(self.values[rows]) < np.float64(1e100)), rows.start)
        return self.values

    def labels(self) -> tuple[np.ndarray, tuple]:
        """`factor`, for a column that may have no gaps."""
        codes, levels = self.factor()
        self.refuse_gaps(codes < 0)
        if self.declared is None and not self.is_numeric:
            is_gap = np.array([bool(GAP_LIKE.fullmatch(str(level))) for level in levels])
            self.refuse_gaps(is_gap[codes], other_remedy=". If it is a level, give the column a categorical type")
            self.refuse_twins(codes, levels)
        return codes, levels

    def nominal(self) -> tuple[np.ndarray, tuple]:
        """`labels`, for a column that could have been meant as numbers."""
        if self.declared is not None:
            return self.labels()
        if self.values.dtype.kind in "mM" or isinstance(self.values[0], datetime.date | datetime.timedelta):
            raise TypeError(f"{self.title} holds dates or durations. Convert it to numbers, or to a categorical type")
        codes, levels = self.labels()
        if (measured := measurements_among(levels)) is not None:
            kind, example = measured
            odd = [i for i, level in enumerate(levels) if measurements_among([level]) is None]
            cause = f"holds text, but mostly spells {kind}, such as {brief(example)}"
            if odd and kind != "quantities":
                row = int((codes == odd[0]).argmax())
                cause += f", and has {brief(levels[odd[0]])} in {self.stack.row_name(row)}"
            self._refuse_text(cause)
        if len(levels) > max(_FEW_LEVELS, len(codes) / self.stack.n_sets / _LEAST_ROWS_PER_LEVEL):
            self._refuse_text(f"has {len(levels):,} levels, which hardly repeat. If it is an ID, leave it out")
        return codes, levels

    def _refuse_text(self, cause: str) -> NoReturn:
        raise ValueError(f"{self.title} {cause}. Convert it to numbers, or to a categorical type if they are labels")

    def refuse_twins(self, codes: np.ndarray, levels: Sequence) -> None:
        if twins := twins_among(levels):
            rarer = min(twins, key=lambda level: np.count_nonzero(codes == levels.index(level)))
            row = self.stack.row_name(int((codes == levels.index(rarer)).argmax()))
            raise ValueError(
                f"{self.title} has {brief(twins[0])} and also {brief(twins[1])}, the rarer in {row}. Spell them "
                "alike, or give the column a categorical type"
            )


def distinct_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and which of them each row has."""
    if values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < 1 << 16:  # counting is faster than sorting
        values = values.astype(np.intp, copy=False)
        distinct = np.flatnonzero(np.bincount(values))
        return distinct, np.searchsorted(distinct, np.arange(distinct[-1] + 1))[values]
    if values.dtype == object:  # values of mixed types cannot be sorted
        place: dict[Hashable, int] = {}
        which = np.fromiter((place.setdefault(each, len(place)) for each in values.tolist()), np.intp, len(values))
        return np.fromiter(place, object, len(place)), which
    return np.unique(values, return_inverse=True)


class _Piece(NamedTuple):
    """A column of one data set, or of all."""

    name: Hashable
    values: np.ndarray
    declared: tuple | None


def read_columns(value: object, name: str, stack: Stack, markers: Sequence = ()) -> list[Column]:
    """A vector, a table, a frame or a dict of columns. Replicates may each have their own, or share one.

    No column may hold any of the `markers` of a gap.
    """
    pieces = _read_pieces(unwrapped(value), name, stack.given)
    if not pieces:
        raise ValueError(f"{name} has no columns")
    columns = []
    for j, piece in enumerate(pieces):
        if piece.name is not None:
            title = f"column {brief(piece.name)} of {name}"
        elif len(pieces) > 1:
            title = f"column {j} of {name}"
        else:
            title = name
        column = Column(piece.name, stack.from_given(piece.values, title), piece.declared, stack, title)
        column.refuse_marked(markers)
        columns.append(column)
    return columns


def one_column(value: object, name: str, stack: Stack, markers: Sequence = ()) -> Column:
    columns = read_columns(value, name, stack, markers)
    if len(columns) > 1:
        raise ValueError(f"{name} must be one column, not {len(columns)}")
    return columns[0]._replace(title=name)


def _read_pieces(value: object, name: str, stack: Stack) -> list[_Piece]:
    """Each column, over all the rows of the stack."""
    if isinstance(value, Mapping):
        return [_one_piece(each, f"{name}[{key!r}]", stack)._replace(name=key) for key, each in value.items()]
    lengths = np.diff(stack.bounds)
    if not stack.many:
        parts = [_pieces_of(value, name)]
    elif isinstance(value, np.ndarray) and value.shape[:2] == (stack.n_sets, lengths[0]) and not np.ptp(lengths):
        return _pieces_of(value.reshape(-1, *value.shape[2:]), name)
    elif _lists_replicates(value, lengths):
        parts = [_pieces_of(unwrapped(each), name) for each in value]
    elif getattr(value, "ndim", 0) > 2 and hasattr(value, "shape"):
        raise ValueError(
            f"{name} has shape {value.shape}, but {stack.name} has {stack.n_sets} sets of {lengths[0]} rows"
        )
    else:
        parts = [_pieces_of(value, name)] * stack.n_sets
    names = [piece.name for piece in parts[0]]
    for s, (part, length) in enumerate(zip(parts, lengths, strict=True)):
        where = f" in replicate {s}" if stack.many else ""
        if wrong := [len(piece.values) for piece in part if len(piece.values) != length]:
            raise ValueError(f"{name} has {wrong[0]} rows, but {stack.name} has {length}{where}")
        if len(part) != len(names) or {piece.name for piece in part} != set(names):
            raise ValueError(f"{name} has other columns{where} than in the first")
    if None not in names:
        parts = [sorted(part, key=lambda piece: names.index(piece.name)) for part in parts]
    return [_joined(pieces) for pieces in zip(*parts, strict=True)]


def _one_piece(value: object, name: str, stack: Stack) -> _Piece:
    pieces = _read_pieces(unwrapped(value), name, stack)
    if len(pieces) != 1:
        raise ValueError(f"{name} must be one column, not {len(pieces)}")
    return pieces[0]


def _lists_replicates(value: object, lengths: np.ndarray) -> TypeGuard[list | tuple]:
    """Whether a list has an entry for each replicate. There may be as many rows as replicates."""
    if not isinstance(value, list | tuple) or len(value) != len(lengths):
        return False
    if isinstance(value[0], str) or length_of(value[0]) < 0:
        return False
    return isinstance(value[0], Mapping) or len(value) != lengths[0] or len(value[0]) == lengths[0]


def _joined(pieces: Sequence[_Piece]) -> _Piece:
    if len(pieces) == 1:
        return pieces[0]
    arrays = [piece.values for piece in pieces]
    kinds = {array.dtype.kind for array in arrays}
    is_exact = len(kinds) == 1 or kinds <= set("bif")
    declared = merged_levels(piece.declared for piece in pieces)
    values = np.concatenate(arrays, dtype=None if is_exact else object)
    return _Piece(pieces[0].name, _numbers_if_any(values), declared)


def _pieces_of(value: object, name: str) -> list[_Piece]:
    """The columns of one data set."""
    if (frame := as_frame(value)) is not None:
        names = frame.columns if has_names(frame.columns) else [None] * len(frame.columns)
        return [
            _piece(frame.get_column(key).to_native(), own, name) for key, own in zip(frame.columns, names, strict=True)
        ]
    if isinstance(value, Mapping):
        return [_piece(unwrapped(each), key, name) for key, each in value.items()]
    if hasattr(value, "to_list") or hasattr(value, "to_pylist") or declared_levels(value) is not None:
        return [_piece(value, getattr(value, "name", None) or None, name)]
    array = _as_exact_array(value, name)
    return [_piece(column, None, name) for column in (array.T if array.ndim == 2 else [array])]


def _piece(value: object, own_name: Hashable, name: str) -> _Piece:
    values = _as_exact_array(value, name)
    if values.ndim != 1:
        raise ValueError(f"{name} must be dense, with a value for each row, not {brief(value)}")
    values = np.array(values.tolist(), object) if np.ma.is_masked(values) else np.asarray(values)
    return _Piece(own_name, _numbers_if_any(values), declared_levels(value))


def _as_exact_array(value: object, name: str) -> np.ndarray:
    """Without rounding long IDs, as NumPy does to some lists of integers."""
    if hasattr(value, "to_pylist"):  # of Arrow
        value = value.to_pylist()
    array = as_array(value, name)
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (abs(array) > LARGEST_COUNT).any():
        return np.array(value, object)
    return array


def _numbers_if_any(values: np.ndarray) -> np.ndarray:
    """Objects that are all numbers or gaps become an array of numbers, unless that would round an integer."""
    if values.dtype != object:
        return values
    if not all(isinstance(each, numbers.Real | Decimal | np.bool_) or is_missing(each) for each in values):
        return values
    floats = numeric(values, "a column")
    if not (abs(floats) > LARGEST_COUNT).any():
        return floats
    exact = [plain_value(each) for each in values]
    if not all(isinstance(each, int) for each in exact):
        return floats
    integers = np.array(exact)
    return integers if integers.dtype.kind in "iu" else values
