"""Columns that go with the rows and may hold numbers or labels: groups, covariates, outcomes, known components."""

import datetime
import numbers
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from fastem.inputs.checks import as_array, brief, is_missing, numeric, unwrapped
from fastem.inputs.frames import as_frame, has_names
from fastem.inputs.stack import BLOCK, Stack
from fastem.parallel.workers import spans

# How software writes a gap. Any of these may also be an answer, so the user must say which.
GAP_LIKE = re.compile(r"\.[a-z]?|\?|NA|N/A|n/a|<NA>|NaN|nan|NAN|NaT|NULL|null|#[A-Z/0]+[!?]|#N/A")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")


def in_order(values: Any) -> tuple:
    return tuple(sorted(values, key=lambda value: (isinstance(value, str), value)))


def plain_value(value: Any) -> Any:
    """A Python value, so that 2, 2.0 and np.int8(2) print alike."""
    value = value.item() if isinstance(value, np.generic) else float(value) if isinstance(value, Decimal) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Column(NamedTuple):
    """One column of an argument, with a value for each row of the data."""

    name: Any  # None if it has none
    values: np.ndarray
    order: tuple | None  # if its type says that it is categorical, the levels in any order that it gives them
    title: str = ""  # for messages

    @property
    def is_numeric(self) -> bool:
        return self.order is None and self.values.dtype.kind in "biuf"

    def factor(self) -> tuple[np.ndarray, tuple]:
        """Each row's level, or -1 for a gap, and the levels that occur: in their own order, or sorted."""
        values = self.values
        distinct: Any
        if values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < 1 << 16:
            distinct = np.flatnonzero(np.bincount(values))
            which = np.searchsorted(distinct, np.arange(distinct[-1] + 1))[values]
        elif values.dtype == object:
            place: dict[Any, int] = {}
            which = np.fromiter((place.setdefault(each, len(place)) for each in values.tolist()), np.intp, len(values))
            distinct = np.fromiter(place, object, len(place))
        else:
            distinct, which = np.unique(values, return_inverse=True)
        if values.dtype.kind in "mM":  # whatever their unit
            is_date = values.dtype.kind == "M"
            distinct = np.datetime_as_string(distinct, "auto") if is_date else distinct / np.timedelta64(1, "s")
            distinct = np.where(distinct == "NaT", "", distinct) if is_date else distinct
        found = [_label(each) for each in distinct.tolist()]
        present = set(found) - {None}
        levels = tuple(each for each in map(_label, self.order or ()) if each in present)
        levels += in_order(present - set(levels))
        number = {level: i for i, level in enumerate(levels)}
        return np.array([number.get(each, -1) for each in found], np.int32)[which], levels

    def codes(self, levels: Sequence, stack: Stack) -> np.ndarray:
        """Each row's place among some known levels, or -1 for a gap."""
        codes, own = self.factor()
        number = {level: i for i, level in enumerate(levels)}
        for i, level in enumerate(own):
            if level not in number:
                row = stack.locator()(int((codes == i).argmax()))
                raise ValueError(f"{self.title} has {brief(level)} in {row}, which is not among {brief(list(levels))}")
        return np.array([*(number[level] for level in own), -1], np.int32)[codes]

    def refuse_gaps(self, is_gap: np.ndarray, stack: Stack, first: int = 0) -> None:
        if is_gap.any():
            row = int(is_gap.argmax())
            raise ValueError(
                f"{self.title} has a gap ({brief(self.values[first + row])}) in {stack.locator(first)(row)}. "
                "Fill it in, or leave that row out of every argument"
            )

    def numbers(self, stack: Stack) -> np.ndarray:
        """Its values, checked to be finite."""
        for rows in spans(len(self.values), BLOCK) if self.values.dtype.kind == "f" else ():
            self.refuse_gaps(~(abs(self.values[rows]) < np.float64(1e100)), stack, rows.start)
        return self.values

    def labels(self, stack: Stack) -> tuple[np.ndarray, tuple]:
        """`factor`, for a column that may have no gaps and that could have been meant as numbers."""
        is_time = self.values.dtype.kind in "mM" or isinstance(self.values[0], datetime.date | datetime.timedelta)
        if is_time and self.order is None:
            raise TypeError(f"{self.title} holds dates or durations. Convert it to numbers, or to a categorical type")
        codes, levels = self.factor()
        self.refuse_gaps(codes < 0, stack)
        if self.order is None:
            self.refuse_gaps(np.array([bool(GAP_LIKE.fullmatch(str(each))) for each in levels])[codes], stack)
            spelt = [each for each in levels if NUMBER.fullmatch(str(each).replace(",", ""))]
            if 2 * len(spelt) > len(levels):
                raise ValueError(
                    f"{self.title} holds text, but mostly spells numbers, such as {brief(spelt[0])}. Convert it to "
                    "numbers, or to a categorical type if they are labels"
                )
            self.refuse_twins(levels)
        return codes, levels

    def refuse_twins(self, levels: Sequence) -> None:
        spellings: dict[str, Any] = {}
        for level in levels:
            if (twin := spellings.setdefault(str(level).casefold(), level)) != level:
                raise ValueError(
                    f"{self.title} has {brief(level)} and also {brief(twin)}. Spell them alike, or give the column a "
                    "categorical type"
                )


def _label(value: Any) -> Any:
    """As a number or as text without surrounding spaces, or None for a gap."""
    if is_missing(value):
        return None
    value = plain_value(value)
    return value if isinstance(value, numbers.Real) else str(value).strip() or None


def read_columns(value: Any, name: str, stack: Stack) -> list[Column]:
    """A vector, a table, a frame or a dict of columns. Replicates may each have their own, or share one."""
    value, lengths = unwrapped(value), np.diff(stack.bounds)
    if not stack.many:
        parts = [_columns(value, name)]
    elif isinstance(value, np.ndarray) and value.shape[:2] == (stack.n_sets, lengths[0]) and not np.ptp(lengths):
        parts, lengths = [_columns(value.reshape(-1, *value.shape[2:]), name)], np.array([stack.n_rows])
    elif isinstance(value, list | tuple) and len(value) == stack.n_sets and np.iterable(value[0]):
        parts = [_columns(each, name) for each in value]
    elif getattr(value, "ndim", 0) > 2:
        raise ValueError(
            f"{name} has shape {value.shape}, but {stack.name} has {stack.n_sets} sets of {lengths[0]} rows"
        )
    else:
        parts = [_columns(value, name)] * stack.n_sets

    names = [column.name for column in parts[0]]
    for s, (part, length) in enumerate(zip(parts, lengths, strict=True)):
        where = f" in replicate {s}" * stack.many
        if wrong := [len(column.values) for column in part if len(column.values) != length]:
            raise ValueError(f"{name} has {wrong[0]} rows, but {stack.name} has {length}{where}")
        if len(part) != len(names) or {column.name for column in part} != set(names):
            raise ValueError(f"{name} has other columns{where} than in the first")
    parts = [part if None in names else sorted(part, key=lambda column: names.index(column.name)) for part in parts]
    return [_joined(pieces, name, j, len(names)) for j, pieces in enumerate(zip(*parts, strict=True))]


def one_column(value: Any, name: str, stack: Stack) -> Column:
    if len(columns := read_columns(value, name, stack)) > 1:
        raise ValueError(f"{name} must be one column, not {len(columns)}")
    return columns[0]._replace(title=name)


def _joined(pieces: Sequence[Column], name: str, j: int, n_columns: int) -> Column:
    first, arrays = pieces[0], [piece.values for piece in pieces]
    is_mixed = len({array.dtype.kind in "biuf" for array in arrays}) > 1
    values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, dtype=object if is_mixed else None)
    is_alone = first.name is None and n_columns == 1
    title = name if is_alone else f"column {j if first.name is None else brief(first.name)} of {name}"
    return first._replace(values=values, title=title)


def _columns(value: Any, name: str) -> list[Column]:
    if (frame := as_frame(value)) is not None:
        names = frame.columns if has_names(frame.columns) else [None] * len(frame.columns)
        columns = [
            _column(frame.get_column(key).to_native(), own, name) for key, own in zip(frame.columns, names, strict=True)
        ]
    elif isinstance(value, Mapping):
        columns = [_column(each, key, name) for key, each in value.items()]
    elif hasattr(value, "to_list") or (array := as_array(value, name)).ndim != 2:
        columns = [_column(value, getattr(value, "name", None) or None, name)]
    else:
        columns = [_column(column, None, name) for column in array.T]
    if not columns:
        raise ValueError(f"{name} has no columns")
    return columns


def _column(value: Any, own_name: Any, name: str) -> Column:
    kind, order = getattr(value, "dtype", getattr(value, "type", None)), None
    if re.match("categor|enum|dictionary", str(kind), re.IGNORECASE):
        order = tuple(kind.categories) if str(kind).startswith(("category", "Enum")) else ()  # type: ignore[union-attr]
    if order is not None and hasattr(value, "unify_dictionaries"):  # of Arrow
        order = tuple(value.combine_chunks().dictionary.to_pylist()) if value.type.ordered else ()
    values = np.array(value.to_pylist(), object) if hasattr(value, "to_pylist") else as_array(value, name)
    if values.ndim != 1:
        raise ValueError(f"{name} must be dense, with a value for each row, not {brief(value)}")
    is_numeric = values.dtype.kind in "biuf" or (
        values.dtype == object and all(isinstance(each, numbers.Real | Decimal) or is_missing(each) for each in values)
    )
    if is_numeric and order is None:
        return Column(own_name, numeric(values, name), None)
    return Column(own_name, np.array(values.tolist(), object) if np.ma.is_masked(values) else np.asarray(values), order)
