"""Data frames of any library, through Narwhals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastem.inputs.checks import brief


def as_frame(data: Any) -> Any:
    """A Narwhals frame, or None if `data` is not a frame."""
    if isinstance(data, np.ndarray) or not hasattr(data, "columns"):
        return None
    import narwhals

    frame = narwhals.from_native(data)
    return frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame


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
