"""Any table of categorical responses as one byte an entry, with what each byte stands for."""

import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy import narwhals
lazy import pandas

from fastem.inputs.checks import brief, is_missing
from fastem.inputs.frames import declared_levels
from fastem.inputs.items import ItemTable
from fastem.inputs.levels import merged_levels
from fastem.inputs.stack import BLOCK, Stack
from fastem.mixture.rows.register import Register
from fastem.parallel.workers import Workers, spans

MOST_CATEGORIES = 254
MEASURED = "If it holds measurements or counts, call it 'gaussian' or 'poisson' in families="
_NULL = 255

Coded = tuple[np.ndarray, list]  # a byte for each row, and the value of each byte (None if it is missing)


class Responses(NamedTuple):
    stack: Stack
    raw: np.ndarray  # (rows, items) of bytes
    values: list[list]  # for each item, the value of each byte
    names: Sequence
    declared: dict[int, tuple]  # the levels of the items whose type puts them in order
    is_frame: bool = False


def column_name(names: Sequence, j: int) -> str:
    return f"column {brief(names[j])}"


def as_bytes(table: ItemTable, workers: Workers) -> Responses:
    stack, names, _, array, _, mask = table
    if array is None:
        responses = _from_frames(table)
        if mask is not None:
            responses.raw[mask] = _NULL
        return responses
    if np.ma.is_masked(array):
        mask = np.ma.getmaskarray(array) if mask is None else mask | np.ma.getmaskarray(array)
    array = np.asarray(array)
    if array.dtype.kind in "biuf" and (coded := _small_numbers(array, mask, workers)):
        return Responses(stack, coded[0], [coded[1]] * array.shape[1], names, {})
    columns = [
        _factorise(array[:, j], None if mask is None else mask[:, j], column_name(names, j))
        for j in range(array.shape[1])
    ]
    return _from_columns(stack, columns, names, {})


def _small_numbers(array: np.ndarray, mask: np.ndarray | None, workers: Workers) -> Coded | None:
    """The usual case: whole numbers within a byte's range of each other. Bytes are used as they are."""
    if array.itemsize == 1 and mask is None:
        return array.view(np.uint8), np.arange(256, dtype=np.uint8).view(array.dtype).tolist()
    first = array[: BLOCK // array.shape[1] + 1]
    if mask is not None:
        first = np.where(mask[: len(first)], 0, first)
    typical = np.fmin.reduce(first, axis=None).item()
    # Centring the range on the first rows saves a pass over the data; the rest is checked below.
    low = int(typical) - 100 if abs(typical) < 1e15 else -100
    raw = np.empty(array.shape, np.uint8)

    def convert(rows: slice) -> bool:
        block = np.ascontiguousarray(array[rows])
        absent = np.isnan(block) if block.dtype.kind == "f" else None
        if mask is not None:
            absent = mask[rows] if absent is None else absent | mask[rows]
        if absent is not None and absent.any():
            block = np.where(absent, float(low + _NULL), block)
            if np.count_nonzero(block == low + _NULL) > np.count_nonzero(absent):
                return False
        elif block.max().item() >= low + _NULL:
            return False
        if block.min().item() < low:
            return False
        if block.dtype.kind == "f" and (block.max() > low + _NULL or (np.floor(block) != block).any()):
            return False
        np.subtract(block, low, out=raw[rows], dtype=np.int64, casting="unsafe")
        return True

    if not all(workers.map(convert, spans(len(array), BLOCK // 4 // array.shape[1]))):
        return None
    values: list = list(range(low, low + _NULL))
    if array.dtype == bool:
        values = list(map(bool, values))
    return raw, [*values, None]


def _refuse_too_many(distinct: list, name: str) -> None:
    if len(distinct) > MOST_CATEGORIES:
        fractions = [value for value in distinct[: 10 * MOST_CATEGORIES] if isinstance(value, float) and value % 1]
        cause = (
            f"Fractional values such as {fractions[0]:g} are not categories." if fractions else "Is it an ID column?"
        )
        advice = "" if isinstance(distinct[0], str) else f" {MEASURED}"
        raise ValueError(
            f"{name} has {len(distinct):,} distinct values; the limit is {MOST_CATEGORIES}. {cause}{advice}"
        )


def _factorise(column: np.ndarray, mask: np.ndarray | None, name: str) -> Coded:
    if column.dtype.kind in "biuf":
        if coded := _small_numbers(column[:, None], None if mask is None else mask[:, None], Workers(1)):
            return coded[0][:, 0], coded[1]
        present = column == column  # false for NaN
        if mask is not None:
            present &= ~mask
        distinct = np.unique(column[present])
        _refuse_too_many(distinct.tolist(), name)
        return np.where(present, np.searchsorted(distinct, column), _NULL).astype(np.uint8), distinct.tolist()
    if column.dtype.kind == "U" and mask is None:  # hash the raw bytes, which saves making a Python string for each
        register = Register(column.itemsize // 8 + 1)
        raw = np.empty(len(column), np.uint8)
        padded = f"U{register.words.shape[1] * 2}"
        for rows in spans(len(column), BLOCK // 64):
            raw[rows] = register.number(column[rows, None].astype(padded).view(np.uint64))
        values = register.words.view(padded).ravel().tolist()
        _refuse_too_many(values, name)
        return raw, values
    entries = np.ma.array(column, mask=mask).tolist() if mask is not None else column.tolist()
    try:
        byte_of = dict.fromkeys(entries, _NULL)
    except TypeError:  # Stata's missing values cannot be hashed
        entries = [None if is_missing(entry) else entry for entry in entries]
        try:
            byte_of = dict.fromkeys(entries, _NULL)
        except TypeError:
            raise TypeError(f"{name} must hold numbers, strings or booleans, one an entry") from None
    values = [value for value in byte_of if not is_missing(value)]
    _refuse_too_many(values, name)
    byte_of.update({value: byte for byte, value in enumerate(values)})
    return np.fromiter(map(byte_of.__getitem__, entries), np.uint8, len(entries)), values


def _from_columns(stack: Stack, columns: list[Coded], names: Sequence, declared: dict[int, tuple]) -> Responses:
    raw = np.empty((stack.n_rows, len(columns)), np.uint8)
    for rows in spans(len(raw), max(BLOCK // len(columns), 1024)):  # transposed in pieces that stay in cache
        raw[rows] = np.array([column[rows] for column, _ in columns]).T
    return Responses(stack, raw, [values + [None] * (256 - len(values)) for _, values in columns], names, declared)


def _from_frames(table: ItemTable) -> Responses:
    columns, declared = [], {}
    for j, series in enumerate(table.series):
        name = column_name(table.items, j)
        columns.append(_merge([_from_series(each, name) for each in series], name))
        if levels := merged_levels(declared_levels(each.to_native()) for each in series):
            declared[j] = tuple(map(_as_category, levels))
    return _from_columns(table.stack, columns, table.items, declared)._replace(is_frame=True)


def _as_category(level: object) -> str | numbers.Number:
    """Levels of other types, such as the intervals of `pandas.cut`, go by their text."""
    return level if isinstance(level, str | numbers.Number) else str(level)


def _from_pandas(series: pandas.Series, name: str) -> Coded:
    if series.dtype == object:
        return _factorise(series.to_numpy(), None, name)
    if series.dtype.name == "category":
        if len(series.cat.categories) > MOST_CATEGORIES:
            series = series.cat.remove_unused_categories()
        codes = series.cat.codes.to_numpy()
        values = list(map(_as_category, series.cat.categories.tolist()))
    elif "string_view" in str(series.dtype) or declared_levels(series) is not None:
        return _factorise(np.array(series.tolist(), object), None, name)
    else:
        codes, distinct = series.factorize()
        values = distinct.tolist()
    _refuse_too_many(values, name)
    return codes.astype(np.uint8), values  # a missing -1 becomes _NULL


def _from_series(series: narwhals.Series, name: str) -> Coded:
    native = series.to_native()
    if series.dtype.is_float() or series.dtype.is_integer():
        return _factorise(series.to_numpy(), None, name)
    if series.implementation.is_pandas():
        return _from_pandas(native, name)
    if hasattr(native, "chunks") and declared_levels(native) is not None:  # Arrow's levels may be of any type
        return _factorise(np.array(native.to_pylist(), object), None, name)
    if series.dtype not in (narwhals.String, narwhals.Categorical, narwhals.Enum, narwhals.Boolean):
        return _factorise(series.to_numpy(), None, name)
    if series.dtype != narwhals.Boolean:
        series = series.cast(narwhals.String)
    values = series.unique().drop_nulls().sort().to_list()
    _refuse_too_many(values, name)
    codes = series.replace_strict(values, list(range(len(values))), default=_NULL, return_dtype=narwhals.UInt8)
    return codes.fill_null(_NULL).to_numpy(), values


def _merge(columns: list[Coded], name: str) -> Coded:
    """One item's columns from several data sets, on one set of bytes."""
    if len(columns) == 1:
        return columns[0]
    byte_of: dict = {None: _NULL}
    pieces = []
    for raw, values in columns:
        recode = np.full(256, _NULL)
        for byte in np.flatnonzero(np.bincount(raw, minlength=256)[: len(values)]):
            recode[byte] = byte_of.setdefault(values[byte], len(byte_of) - 1)
        pieces.append(recode.astype(np.uint8)[raw])
    merged = list(byte_of)[1:]  # without the None
    _refuse_too_many(merged, name)
    return np.concatenate(pieces), merged
