"""Data frames of any library, through Narwhals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastem.inputs.checks import brief

_UNLABELLED = {type(None), int, float, np.ndarray}


def as_frame(data: Any) -> Any:
    """A Narwhals frame, or None if `data` is not a frame."""
    if isinstance(data, np.ndarray) or not hasattr(type(data), "columns"):
        return None
    import narwhals

    if type(data).__module__.startswith("pyarrow"):
        data = _plain_arrow(data)

    frame = narwhals.from_native(data)
    return frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame


def _plain_arrow(data: Any) -> Any:
    """As a table, and with plain strings for string views, which Arrow's own functions cannot sort."""
    import pyarrow

    def plain(column: Any) -> Any:
        is_view = "string_view" in str(column.type)
        return pyarrow.array(column.to_pylist(), pyarrow.large_string()) if is_view else column

    return pyarrow.table([plain(column) for column in data.columns], names=data.schema.names)


def has_names(names: Any) -> bool:
    """False for the 0, 1, 2, ... that pandas gives to what has no names."""
    return list(names) != list(range(len(names)))


def matching(columns: list, items: Sequence | None, name: str) -> list:
    """The columns that stand for a fit's `items`: by name, or by position where either side has no names."""
    if items is None:
        return columns
    present = {**{str(column): column for column in columns}, **{column: column for column in columns}}
    if not (absent := [item for item in items if item not in present]):
        return [present[item] for item in items] if has_names(items) or len(items) == len(columns) else columns
    if has_names(items) and has_names(columns):
        raise ValueError(f"{name} lacks column {brief(absent[0])}")
    return columns


def positions(ours: Sequence, theirs: Sequence) -> np.ndarray | None:
    """Where each of our columns is among theirs: by name if they have the same names, or else by position."""
    if len(ours) != len(theirs):
        return None
    place = {name: j for j, name in enumerate(theirs)}
    is_named = len(place) == len(theirs) and place.keys() == set(ours)
    return np.array([place[name] for name in ours]) if is_named else np.arange(len(ours))


def check_alignment(arguments: Mapping[str, Any]) -> None:
    """Arguments are paired by position, which is a mistake if pandas has labelled the same rows in another order."""
    if sum(type(value) not in _UNLABELLED for value in arguments.values()) < 2:
        return
    lists = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, list | tuple) and value and hasattr(value[0], "iloc")
    }
    for each in zip(*lists.values(), strict=False):
        check_alignment(dict(zip(lists, each, strict=True)))
    indexed = [(name, value.index) for name, value in arguments.items() if hasattr(value, "iloc")]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all() and first.isin(index).all():
            row = int((index != first).argmax())
            raise ValueError(
                f"{name} has the index of {first_name} in another order: row {row} is {brief(index[row])} in one and "
                f"{brief(first[row])} in the other. Pass {name}.loc[{first_name}.index] to pair them by label, or "
                f"{name}.to_numpy() to pair them by position"
            )
