"""Checks of arguments and arrays that are the same for every model."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Protocol, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from fastem.parallel.streams import Entropy

LARGEST_COUNT = 2**53  # float64 holds every whole number up to here
LARGEST_RESULT = 2**37  # bytes

_FEWEST_TOTALLED = 5  # rows; in a shorter table, one may be the sum of the others by chance
_SCREENED_ROWS = 16

_first_row = ContextVar("first_row", default=0)
_first_set = ContextVar("first_set", default=0)


class _Series(Protocol):
    """A series of pandas or Polars."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator: ...
    def to_list(self) -> list: ...


class NothingToFitError(ValueError):
    """The data hold no observation. For one chunk of many, that is no error."""


def whole_number(value: object, name: str, least: int = 1, most: int = LARGEST_COUNT) -> int:
    if type(value) is int and least <= value <= most:  # the abstract types below are slow to test
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {brief(value)}")
    if not (least <= value <= most and value % 1 == 0):  # type: ignore[operator]
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {brief(value)}")
    return int(value)  # type: ignore[call-overload]


def real_number(value: object, name: str, most: float) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {brief(value)}")
    if not 0 <= value <= most:  # type: ignore[operator]
        raise ValueError(f"{name} must be from 0 to {most:g}, not {brief(value)}")
    return float(value)


def one_of(value: object, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {brief(value)}")
    return value


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {brief(value)}")
    return bool(value)


def fits_in_memory(n_bytes: float, what: str) -> None:
    if n_bytes > LARGEST_RESULT:
        raise ValueError(f"{what} would take {n_bytes / 2**30:,.0f} GiB; the limit is {LARGEST_RESULT >> 30} GiB")


def holds(dtype: DTypeLike | None, largest: int) -> np.dtype:
    """Check that `dtype` holds every whole number up to `largest`."""
    try:
        checked: np.dtype = np.dtype(dtype)
    except TypeError, ValueError, SyntaxError:
        raise TypeError(f"dtype must be a NumPy type, not {brief(dtype)}") from None
    if checked.kind not in "biuf":
        raise TypeError(f"dtype must be a type of numbers, not {checked}")
    if checked.kind == "b":
        most = 1
    elif checked.kind == "f":
        most = 2 ** (np.finfo(checked).nmant + 1)
    else:
        most = np.iinfo(checked).max
    if largest > most:
        raise ValueError(f"dtype {checked} cannot hold {largest:,}; use a wider one, such as np.int64")
    return checked


def brief(value: object) -> str:
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else text[:57] + "..."


def check_level(level: object, name: str = "level") -> float:
    if not 0 < (number := real_number(level, name, 1)) < 1:
        raise ValueError(f"{name} must be between 0 and 1, not {level}")
    return number


def check_seed(seed: object) -> Entropy:
    """Something that `stream` can use any number of times. A Generator is drawn from once."""
    if isinstance(seed, np.random.SeedSequence):
        return seed
    if isinstance(seed, np.random.Generator):
        return np.random.SeedSequence(seed.integers(2**63, size=2).tolist())
    return np.random.SeedSequence() if seed is None else whole_number(seed, "seed", 0, 2**256)


def _is_series(value: object) -> TypeGuard[_Series]:
    return hasattr(value, "to_list")


def unwrapped(value: object) -> object:
    """Compute a Dask array or a lazy frame, and turn a Series of lists into a list. Anything else stays as it is."""
    if hasattr(value, "to_delayed") and hasattr(value, "compute"):
        return value.compute()
    if hasattr(value, "collect_schema") and hasattr(value, "collect"):
        return value.collect()
    if _is_series(value) and len(value) > 0 and np.ndim(next(iter(value))) > 0:
        return value.to_list()
    return value


def as_array(value: object, name: str) -> np.ndarray:
    """An array, masked if anything in `value` is."""
    value = unwrapped(value)
    if isinstance(value, np.ndarray):
        return value if isinstance(value, np.ma.MaskedArray) else np.asarray(value)
    try:
        if isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray):
            return np.ma.stack(value) if any(map(np.ma.is_masked, value)) else np.asarray(value)
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length") from None
    if array.dtype.kind in "US":  # an array of text would turn NaN into "nan"
        return np.asarray(value, object)
    return array


def numeric(value: object, name: str) -> np.ndarray:
    """An array of booleans, integers or floats, without a copy if it is one. Missing entries become NaN."""
    array = value if type(value) is np.ndarray else as_array(value, name)
    if isinstance(array, np.ma.MaskedArray):
        array = _unmasked(array)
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


def _unmasked(array: np.ma.MaskedArray) -> np.ndarray:
    """With NaN for each masked number, and None for any other masked entry."""
    if not np.ma.is_masked(array):
        return array.data
    if array.dtype.kind in "biuf":
        return np.where(array.mask, np.nan, array.data)
    return np.where(array.mask, np.array(None), array.data)


def is_missing(entry: object) -> bool:
    """None, NaN, a masked entry, or pandas' NA, NaT and missing values of Stata."""
    if isinstance(entry, float | np.floating):
        return bool(np.isnan(entry))
    return entry is None or entry is np.ma.masked or type(entry).__name__ in ("NAType", "NaTType", "StataMissingValue")


@contextlib.contextmanager
def _counted_from(origin: ContextVar[int], first: int) -> Iterator[None]:
    """Make this thread's messages count rows, or replicates, from `first`: where a chunk starts in the user's data."""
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
        advice = ""
        if name in ("heads", "counts") and 0 < wide[bad][0] < LARGEST_COUNT:  # a fraction, perhaps added to smooth
            advice = ". To keep estimates off zero, add nothing to them and give the model a pseudocount"
        refuse(bad, counts, f"{name} must be whole numbers from {least} to 2**53", locate, advice)
    return int(largest)


def has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((np.floor(values) != values).any())


def check_totals(counts: np.ndarray, name: str) -> None:
    """Refuse a table of counts (rows, columns) whose first or last row is the sum of the others."""
    if len(counts) < _FEWEST_TOTALLED:
        return
    for row, others in ((len(counts) - 1, counts[:-1]), (0, counts[1:])):
        first_rows = others[:_SCREENED_ROWS]  # these nearly always rule out a total, which saves summing the table
        is_dense = np.count_nonzero(first_rows) > 2 * counts.shape[1]
        could_be = is_dense and (counts[row] >= first_rows.sum(axis=0, dtype=float)).all()
        if could_be and (counts[row] == others.sum(axis=0, dtype=float)).all():
            raise ValueError(
                f"{row_name(row)} of {name} is the sum of all the others. If it holds totals, leave it out"
            )
