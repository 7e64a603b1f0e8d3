"""What containers know beside their values: the names of columns, the order of levels, and the index of rows."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import SupportsFloat, TypeGuard

import numpy as np
lazy import narwhals
lazy import pandas
lazy import pyarrow
lazy from narwhals.typing import IntoFrame

from fastem.inputs.checks import brief

PLAIN_TYPES = {type(None), int, float, np.ndarray}  # of arguments that have no names, levels or index


def _is_frame(data: object) -> TypeGuard[IntoFrame]:
    return not isinstance(data, np.ndarray) and hasattr(type(data), "columns")


def is_pandas(value: object) -> TypeGuard[pandas.Series | pandas.DataFrame]:
    return hasattr(value, "iloc")


def as_frame(data: object) -> narwhals.DataFrame | None:
    """A Narwhals frame, or None if `data` is not a frame."""
    if not _is_frame(data):
        return None
    is_arrow = type(data).__module__.startswith("pyarrow")
    frame = narwhals.from_native(_plain_arrow(data) if is_arrow else data)
    return frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame


def _plain_arrow(data: pyarrow.Table | pyarrow.RecordBatch) -> pyarrow.Table:
    """As a table, and with plain strings for string views, which Arrow's own functions cannot sort."""

    def plain(column: pyarrow.Array | pyarrow.ChunkedArray) -> pyarrow.Array | pyarrow.ChunkedArray:
        if "string_view" not in str(column.type):
            return column
        if not (levels := declared_levels(column)):
            return pyarrow.array(column.to_pylist(), pyarrow.large_string())
        place = {level: i for i, level in enumerate(levels)}
        codes = pyarrow.array(map(place.get, column.to_pylist()), pyarrow.int32())
        return pyarrow.DictionaryArray.from_arrays(codes, list(levels), ordered=True)

    return pyarrow.table([plain(column) for column in data.columns], names=data.schema.names)


def declared_levels(column: object) -> tuple | None:
    """The levels in the order of a categorical type, no levels if that type has no order, and None for other types."""
    kind = getattr(column, "dtype", getattr(column, "type", None))
    if kind is None or isinstance(kind, np.dtype):
        return None
    if hasattr(kind, "pyarrow_dtype"):  # Arrow within pandas
        return declared_levels(pyarrow.array(column))
    if hasattr(kind, "index_type"):  # Arrow's dictionary
        chunks = getattr(column, "chunks", [column]) if kind.ordered else []
        return tuple(dict.fromkeys(level for chunk in chunks for level in chunk.dictionary.to_pylist()))
    if str(kind).startswith(("category", "Enum")):  # of pandas, and of Polars
        return tuple(kind.categories)
    return () if str(kind).startswith("Categorical") else None


def plain_name(name: object) -> str | int | float | tuple | None:
    """A column's name in a form that JSON can hold, so that a loaded fit still finds the column."""
    if isinstance(name, np.generic):
        name = name.item()
    if isinstance(name, tuple | list):
        return tuple(map(plain_name, name))
    if isinstance(name, str | int | None):
        return name
    return float(name) if isinstance(name, SupportsFloat) and math.isfinite(name) else str(name)


def has_names(names: Collection[object]) -> bool:
    """False for the 0, 1, 2, ... that pandas gives to what has no names."""
    return list(names) != list(range(len(names)))


def places_by_name(ours: Sequence, theirs: Sequence) -> list[int | None]:
    """Where each of our names is among theirs, or None."""
    place = {form(name): j for form in (str, plain_name) for j, name in enumerate(theirs)}
    return [place.get(plain_name(name)) for name in ours]


def matching(columns: list, items: Sequence | None, name: str) -> list:
    """The columns that stand for a fit's `items`: by name, or by position where either side has no names."""
    if items is None:
        return columns
    places = places_by_name(items, columns)
    if None not in places and (has_names(items) or len(items) == len(columns)):
        return [columns[j] for j in places if j is not None]
    if has_names(items) and has_names(columns):
        raise ValueError(f"{name} lacks column {brief(items[places.index(None)])}")
    return columns


def positions(ours: Sequence, theirs: Sequence) -> np.ndarray | None:
    """Where each of our columns is among theirs: by name if they have the same names, or else by position."""
    if len(ours) != len(theirs):
        return None
    if tuple(ours) != tuple(theirs):
        places = places_by_name(ours, theirs)
        if len(set(places) - {None}) == len(ours):
            return np.array(places)
    return np.arange(len(ours))


def check_alignment(arguments: Mapping[str, object]) -> None:
    """Arguments are paired by position, which is a mistake if pandas has labelled the same rows in another order."""
    if all(type(value) in PLAIN_TYPES for value in arguments.values()):
        return
    columns = dict(_with_dicts_opened(arguments))
    replicates = {
        name: value
        for name, value in columns.items()
        if isinstance(value, list | tuple) and value and (is_pandas(value[0]) or isinstance(value[0], Mapping))
    }
    shared = {name: value for name, value in columns.items() if is_pandas(value)}
    for each in zip(*replicates.values(), strict=False):
        check_alignment({**dict(zip(replicates, each, strict=True)), **shared})
    indexed = [(name, value.index) for name, value in shared.items()]
    for i, (name, index) in enumerate(indexed[1:], 1):
        if not index.equals(indexed[0][1]):
            for earlier in indexed[:i]:
                _refuse_reordered(*earlier, name, index)


def _with_dicts_opened(arguments: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for name, value in arguments.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}[{key!r}]", column) for key, column in value.items())
        else:
            yield name, value


def _refuse_reordered(first_name: str, first: pandas.Index, name: str, index: pandas.Index) -> None:
    """Refuse two indexes that have the same rows in another order, or mostly the same, as after a `dropna` of each.

    An index of 0, 1, 2, ... may have been reset, so a partial overlap with it is no evidence.
    """
    if len(index) != len(first) or index.equals(first):
        return
    share = min(index.isin(first).mean(), first.isin(index).mean())
    if share == 1 or (share > 0.5 and has_names(index) and has_names(first)):
        row = int((index != first).argmax())
        relation = "in another order" if share == 1 else "in part"
        raise ValueError(
            f"{name} has the index of {first_name} {relation}: row {row} is {brief(index[row])} in one and "
            f"{brief(first[row])} in the other. Select the same rows of both, as with {name}.loc[{first_name}.index], "
            f"or pass {name}.to_numpy() to pair them by position"
        )
