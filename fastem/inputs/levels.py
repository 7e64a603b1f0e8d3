"""The levels of a categorical column: what a value means, however it is spelt, and the order that they are put in."""

import numbers
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

from fastem.inputs.checks import is_missing

# How software writes a gap. Any of these may also be an answer, so the user must say which.
GAP_LIKE = re.compile(r"\.[a-z]?|\?|NA|N/A|n/a|<NA>|NaN|nan|NAN|NaT|NULL|null|#[A-Z/0]+[!?]|#N/A")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
_AMOUNT = re.compile(r"[-+−]?[$€£¥]?\s*[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£¥]?")
_DATE = re.compile(r"\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{1,4}([ T]\d.*)?")
_QUANTITY = re.compile(r"\W*\d.*|.*\d\D+\d.*")  # "70 kg" or "Jan 5, 2020", but not "site 12"
_BAND = re.compile(r"[<>≤≥]=?\s*\d+|\d+\s*(\+|[-–]\s*\d+|or \w+)")  # such as "3+", beside which "2" is a label
_MOST_BANDS = 24  # levels such as "18-24", of which more would be measurements


def plain_value(value: object) -> object:
    """A Python value, so that 2, 2.0 and np.int8(2) print alike."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_level(value: object) -> numbers.Real | str | None:
    """A number, or text without surrounding spaces, or None for a gap."""
    if is_missing(value):
        return None
    value = plain_value(value)
    if isinstance(value, numbers.Real):
        return value
    return str(value).strip() or None


def meaning_of[Value](value: Value) -> Value | str | Decimal | float:
    """Text without surrounding spaces, or the number that it spells."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if not NUMBER.fullmatch(text):
        return text
    return Decimal(text) if float(text).is_integer() else float(text)


def is_marked(value: object, markers: Sequence) -> bool:
    """Whether `missing=` lists this value, as a number or as text."""
    meaning = meaning_of(value)
    return any(meaning == meaning_of(marker) for marker in markers)


def in_order(levels: Iterable, declared: Sequence | None = None) -> tuple:
    """In the order that their column's type declares, and otherwise sorted, with numbers before text."""
    place = {level: i for i, level in enumerate(declared or ())}
    return tuple(sorted(levels, key=lambda level: (place.get(level, len(place)), isinstance(level, str), level)))


def merged_levels(orders: Iterable[tuple | None]) -> tuple | None:
    """The declared levels of one column in several data sets, if any has a categorical type."""
    declared = [order for order in dict.fromkeys(orders) if order is not None]
    return tuple(dict.fromkeys(level for order in declared for level in order)) if declared else None


def folded(text: str) -> str:
    """Without differences of case and spacing."""
    return " ".join(text.casefold().split())


def twins_among(levels: Sequence) -> tuple | None:
    """Two levels that differ only in case or spacing, if there are any."""
    spellings: dict[str, object] = {}
    for level in levels:
        twin = spellings.setdefault(folded(str(level)), level)
        if twin != level:
            return level, twin
    return None


def measurements_among(levels: Sequence) -> tuple[str, object] | None:
    """If text mostly spells what was meant as numbers: what kind of thing, and an example."""
    patterns = {"numbers": _AMOUNT, "dates": _DATE}
    if len(levels) > _MOST_BANDS:
        patterns["quantities"] = _QUANTITY
    elif any(_BAND.fullmatch(str(level)) for level in levels):
        return None
    for kind, pattern in patterns.items():
        spelt = [level for level in levels if pattern.fullmatch(str(level))]
        if 2 * len(spelt) > len(levels):
            return kind, spelt[-1]
    return None
