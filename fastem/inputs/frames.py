"""Data frames of any library, through Narwhals."""

from typing import Any

import numpy as np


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
