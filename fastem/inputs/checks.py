"""Checks of arguments and arrays that know no model."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from fastem.parallel.streams import Entropy

LARGEST_COUNT = 2**53  # float64 holds every whole number up to here
LARGEST_RESULT = 2**37  # bytes


_FEWEST_TOTALLED, _GLANCE = 5, 16  # rows
_first_row, _first_set = ContextVar("first_row", default=0), ContextVar("first_set", default=0)


class NothingToFitError(ValueError):
    """The data hold no observation. For one chunk of many, that is no error."""


def whole_number(value: Any, name: str, least: int = 1, most: int = LARGEST_COUNT) -> int:
    if type(value) is int and least <= value <= most:  # the abstract types below are slow to test
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {brief(value)}")
    if not (least <= value <= most and value % 1 == 0):  # type: ignore[operator]
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {brief(value)}")
    return int(value)  # type: ignore[call-overload]


def real_number(value: Any, name: str, most: float) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {brief(value)}")
    if not 0 <= value <= most:  # type: ignore[operator]
        raise ValueError(f"{name} must be from 0 to {most:g}, not {brief(value)}")
    return float(value)


def one_of(value: Any, name: str, choices: Any) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {brief(value)}")
    return value


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {brief(value)}")
    return bool(value)


def fits_in_memory(n_bytes: float, what: str) -> None:
    if n_bytes > LARGEST_RESULT:
        raise ValueError(f"{what} would take {n_bytes / 2**30:,.0f} GiB; the limit is {LARGEST_RESULT >> 30} GiB")


def holds(dtype: Any, largest: int) -> np.dtype:
    """Check that `dtype` holds every whole number up to `largest`."""
    try:
        dtype = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"dtype must be a NumPy type, not {brief(dtype)}") from None
    if dtype.kind not in "biuf":
        raise TypeError(f"dtype must be a type of numbers, not {dtype}")
    most = 1 if dtype.kind == "b" else 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max
    if largest > most:
        raise ValueError(f"dtype {dtype} cannot hold {largest:,}; use a wider one, such as np.int64")
    return dtype


def brief(value: Any) -> str:
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else text[:57] + "..."


def check_seed(seed: Any) -> Entropy:
    """Something that `stream` can use any number of times. A Generator is drawn from once."""
    if isinstance(seed, np.random.SeedSequence):
        return seed
    if isinstance(seed, np.random.Generator):
        return np.random.SeedSequence(seed.integers(2**63, size=2).tolist())
    return np.random.SeedSequence() if seed is None else whole_number(seed, "seed", 0, 2**256)


def unwrapped(value: Any) -> Any:
    """A Dask array or a lazy frame computed, and a Series of lists as a list."""
    if hasattr(value, "to_delayed"):
        return value.compute()
    if hasattr(value, "collect_schema") and hasattr(value, "collect"):
        return value.collect()
    is_series = hasattr(value, "to_list") and len(value)
    return value.to_list() if is_series and np.ndim(next(iter(value))) else value


def as_array(value: Any, name: str) -> np.ndarray:
    """An array, masked if anything in `value` is."""
    if isinstance(value := unwrapped(value), np.ndarray):
        return value if isinstance(value, np.ma.MaskedArray) else np.asarray(value)
    try:
        if isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray):
            return (np.ma.stack if any(map(np.ma.is_masked, value)) else np.asarray)(value)
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length") from None
    return np.asarray(value, object) if array.dtype.kind in "US" else array  # or NaN would be spelt "nan"


def numeric(value: Any, name: str) -> np.ndarray:
    """An array of booleans, integers or floats, without a copy if it is one. Missing entries become NaN."""
    array: Any = value if type(value) is np.ndarray else as_array(value, name)
    if isinstance(array, np.ma.MaskedArray):
        filler: Any = np.nan if array.dtype.kind in "biuf" else None
        array = np.where(array.mask, filler, array.data) if np.ma.is_masked(array) else array.data
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "mM":
        raise TypeError(f"{name} must hold numbers, not dates or durations. Convert it to a unit, such as days")
    flat = np.empty(array.size)
    for i, entry in enumerate(array.ravel().tolist()):
        if is_missing(entry) and array.ndim:
            flat[i] = np.nan
        elif (
            array.dtype == object and hasattr(entry, "__float__") and np.ndim(entry) == 0 and not isinstance(entry, str)
        ):
            flat[i] = float(entry) if abs(entry) < 1e308 else np.inf
        else:
            where = f" in {row_name(int(np.unravel_index(i, array.shape)[0]))}" if array.ndim else ""
            raise TypeError(f"{name} must hold numbers, but has {brief(entry)}{where}")
    return flat.reshape(array.shape)


def is_missing(entry: Any) -> bool:
    """None, NaN, a masked entry, or pandas' NA, NaT and missing values of Stata."""
    if isinstance(entry, float | np.floating):
        return bool(np.isnan(entry))
    return entry is None or entry is np.ma.masked or type(entry).__name__ in ("NAType", "NaTType", "StataMissingValue")


@contextlib.contextmanager
def _counted_from(origin: ContextVar[int], first: int) -> Iterator[None]:
    """Within, on this thread, the data are a chunk that starts at this row, or replicate, of the user's."""
    token = origin.set(first)
    try:
        yield
    finally:
        origin.reset(token)


rows_counted_from = functools.partial(_counted_from, _first_row)
sets_counted_from = functools.partial(_counted_from, _first_set)


def set_name(index: int) -> str:
    return f"replicate {_first_set.get() + index}"


def row_name(row: int) -> str:
    return f"row {_first_row.get() + row}"


def refuse(
    bad: np.ndarray, values: np.ndarray, rule: str, locate: Callable[[int], str] = row_name, advice: str = ""
) -> None:
    """Raise for the first value that breaks a rule, if any does."""
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        column = f", column {place[1]}" if len(place) > 1 else ""
        raise ValueError(f"{rule}, but {locate(int(place[0]))}{column} has {brief(values[place])}{advice}")


def check_counts(counts: np.ndarray, name: str, locate: Callable[[int], str] = row_name, least: int = 0) -> int:
    """Raise unless all are whole numbers from `least` to LARGEST_COUNT. Returns the largest."""
    smallest, largest = counts.min().item(), counts.max().item()
    if has_fractions(counts) or smallest < least or largest > LARGEST_COUNT:
        wide = counts.astype(np.longdouble)
        bad = (np.floor(wide) != wide) | (wide < least) | (wide > LARGEST_COUNT)
        is_smoothed = name in ("heads", "counts") and 0 < wide[bad][0] < LARGEST_COUNT
        advice = ". To keep estimates off zero, add nothing to them and give the model a pseudocount" * bool(
            is_smoothed
        )
        refuse(bad, counts, f"{name} must be whole numbers from {least} to 2**53", locate, advice)
    return int(largest)


def has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((np.floor(values) != values).any())


def check_totals(counts: np.ndarray, name: str) -> None:
    """Refuse a table of counts (rows, columns) whose first or last row is the sum of the others."""
    if len(counts) < _FEWEST_TOTALLED:
        return
    for row, others in ((len(counts) - 1, counts[:-1]), (0, counts[1:])):
        glance = others[:_GLANCE]  # nearly always, these tell
        is_dense = np.count_nonzero(glance) > 2 * counts.shape[1]
        could_be = is_dense and (counts[row] >= glance.sum(axis=0, dtype=float)).all()
        if could_be and (counts[row] == others.sum(axis=0, dtype=float)).all():
            raise ValueError(
                f"{row_name(row)} of {name} is the sum of all the others. If it holds totals, leave it out"
            )
