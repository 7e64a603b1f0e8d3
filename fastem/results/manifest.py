"""Strict JSON for settings and names. What JSON lacks is an object of one entry, such as {"$date": "2020-01-31"}."""

import json
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

from fastem.inputs.frames import plain_name

type Manifest = Mapping[str, Any]  # as it was read: its values are checked by their use

_READERS: dict[str, Callable[[str], object]] = {
    "$float": float,
    "$decimal": Decimal,
    "$datetime": datetime.fromisoformat,
    "$date": date.fromisoformat,
}


def to_json(manifest: Mapping[str, object]) -> str:
    return json.dumps(_tagged(manifest), allow_nan=False)


def from_json(text: bytes) -> Manifest:
    return json.loads(text, object_hook=_untagged)


def _tagged(value: object) -> object:
    """`value` in JSON's types. A column's name of an unknown type becomes text, and is later matched as text."""
    if isinstance(value, Mapping):
        return {key: _tagged(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_tagged(each) for each in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, Decimal):
        return {"$decimal": str(value)}
    if isinstance(value, date) and str(value) != "NaT" and not getattr(value, "nanosecond", 0):
        return {"$datetime" if isinstance(value, datetime) else "$date": value.isoformat()}
    return plain_name(value)


def _untagged(entries: dict[str, object]) -> object:
    for tag, text in entries.items():
        if len(entries) == 1 and tag in _READERS and isinstance(text, str):
            return _READERS[tag](text)
    return entries
