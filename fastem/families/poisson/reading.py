"""Reading counts of events, and their exposures."""

from collections.abc import Sequence

import numpy as np

from fastem.families.counts.tables import CountTable, is_sparse, read_table
from fastem.families.poisson.values import Exposure
from fastem.inputs.checks import brief, real_number, refuse, unwrapped
from fastem.inputs.frames import as_frame
from fastem.inputs.stack import Stack

_MOST_EXPOSURE, _LEAST_EXPOSURE = np.float64(1e30), np.float64(1e-30)


def read_counts(counts: object, many: bool, items: Sequence | None) -> tuple[Stack, CountTable, Sequence | None]:
    """A table with a column for each count, and their names, or None if each row is just a number."""
    counts = unwrapped(counts)
    first = counts[0] if many and isinstance(counts, list | tuple | np.ndarray) and len(counts) else counts
    if _is_table(first):
        stack, table, names = read_table(counts, many, items)
        return stack, table, names or range(table.shape[1])
    if items is not None and len(items) > 1:
        raise ValueError(f"counts must have {len(items)} columns, not 1")
    stack, column = Stack.of(counts, "counts", 0, many)
    return stack, column[:, None], None


def _is_table(counts: object) -> bool:
    if isinstance(counts, list | tuple):  # the first row tells, without converting the rest
        return not counts or np.ndim(counts[0]) > 0
    return is_sparse(counts) or as_frame(counts) is not None or np.ndim(counts) > 1  # type: ignore[arg-type]


def checked_exposure(exposure: object, stack: Stack, counts: CountTable | None) -> Exposure:
    """Any `counts` must be 0 where it is."""
    if not np.iterable(exposure):
        number = real_number(np.asarray(exposure).item(), "exposure", float(_MOST_EXPOSURE))
        if not number >= _LEAST_EXPOSURE:
            raise ValueError(f"exposure must be positive, not {brief(exposure)}")
        return float(number)
    each = stack.column(exposure, "exposure")
    if not _LEAST_EXPOSURE <= each.min().item() <= each.max().item() <= _MOST_EXPOSURE:
        is_usable = (each == 0) | ((each >= _LEAST_EXPOSURE) & (each <= _MOST_EXPOSURE))
        refuse(~is_usable, each, "exposure must be known, and 0 or from 1e-30 to 1e30", stack.locator())
        if counts is not None:
            totals = np.asarray(counts.sum(axis=1)).ravel()
            refuse((each == 0) & (totals > 0), totals, "counts must be 0 where the exposure is 0", stack.locator())
    return one_if_equal(each)


def one_if_equal(exposure: np.ndarray) -> Exposure:
    return float(exposure[0]) if exposure[0] == exposure[-1] > 0 and exposure.min() == exposure.max() else exposure
