"""Values of a covariate, group, outcome or measured item that may be mistakes, or may be real. They get a warning."""

import re
from collections.abc import Sequence

import numpy as np

from fastem.inputs.checks import brief, has_fractions
from fastem.inputs.columns import Column
from fastem.inputs.items import ItemTable

_FAR = 20  # times as far from the median as all nearer values
_SAMPLE_SIZE = 1024  # rows, enough to estimate the median and the typical distance from it
_FEWEST_JUDGED = 5  # values off the median
_RARE = 20  # times rarer than the level that it resembles
_CODE_GAP = 5  # times the typical spacing of the other values
_COMMON = 10  # rows of the typical level, beside which one row stands out
_FEW_LEVELS = 12
_FEW_STRAYS = 3  # distinct far values of an item. More make a class of their own
_FEWEST_NUMBERED = 20  # rows
_MOST_COMPARED = 200  # of the rarest levels, with as many of the commonest


def _are_far(values: np.ndarray) -> np.ndarray | None:
    """Which values lie beyond a wide gap from the rest, as a total or a code for "refused" does. None if none do."""
    if values.dtype.kind == "b":
        return None
    sample = np.sort(values[:: len(values) // _SAMPLE_SIZE + 1]).astype(float)
    if sample[0] == sample[-1]:
        sample = np.sort(values).astype(float)
    median = sample[len(sample) // 2]
    deviations = np.sort(abs(sample[sample != median] - median))
    if len(deviations) < _FEWEST_JUDGED:
        return None
    median_deviation = deviations[(len(deviations) - 1) // 2]
    if max(float(values.max()) - median, median - float(values.min())) <= _FAR * median_deviation:
        return None
    distances = abs(values - median)
    tail = np.unique(distances[distances >= median_deviation])
    gaps = np.flatnonzero(tail[1:] > _FAR * tail[:-1])
    return distances > tail[gaps[0]] if len(gaps) else None


def tamed(values: np.ndarray) -> np.ndarray:
    """With the mean of the rest in place of any far values, which would hide their spread."""
    is_far = _are_far(values)
    if is_far is None:
        return values
    return np.where(is_far, values[~is_far].mean(), values)


def _are_negative_codes(values: np.ndarray) -> np.ndarray | None:
    """A few repeated whole numbers such as -9, well below a column that is otherwise not negative."""
    if values.dtype.kind not in "if":
        return None
    is_negative = values < 0
    n_negative = int(np.count_nonzero(is_negative))
    if not 1 < n_negative < len(values) / 4:
        return None
    codes = np.unique(values[is_negative])
    if len(codes) > min(3, n_negative / 2) or has_fractions(codes):
        return None
    rest = np.unique(values[~is_negative])
    is_apart = len(rest) > 1 and float(rest[0]) - float(codes[-1]) >= _CODE_GAP * np.median(np.diff(rest))
    return is_negative if is_apart else None


def far_values(column: Column, remedy: str = "leave that row out", most_distinct: float = np.inf) -> list[str]:
    """A caution, if a numeric column has any."""
    is_far = _are_far(column.values)
    if is_far is None:
        is_far = _are_negative_codes(column.values)
    if is_far is None or len(np.unique(column.values[is_far])) > most_distinct:
        return []
    rows = np.flatnonzero(is_far)
    rest = column.values[~is_far]
    more = f" and like values in {len(rows) - 1:,} more" if len(rows) > 1 else ""
    return [
        f"{column.at(int(rows[0]))}{more}, far from the rest ({rest.min():g} to {rest.max():g}). It is used as it is. "
        f"If it is a total or stands for a gap, {remedy}."
    ]


def stray_measurements(table: ItemTable, columns: np.ndarray) -> list[str]:
    """A caution for the first of these items that numbers the rows, or has far values. `columns` has NaN for a gap."""
    for item, column in zip(table.items, columns, strict=True):
        title, first = f"column {brief(item)}", column[: table.stack.bounds[1]]
        if len(first) >= _FEWEST_NUMBERED and first[1] - first[0] == 1 and (np.diff(first) == 1).all():
            return [f"{title} numbers the rows. It is used as an item. If it is an ID, leave it out."]
        if np.isnan(column.sum()):  # gaps take a value from the middle, so that each row keeps its number
            is_gap = np.isnan(column)
            sample = np.sort(column[~is_gap][:_SAMPLE_SIZE])
            column = np.where(is_gap, sample[len(sample) // 2], column)
        remedy = "leave it out, or list it in missing="
        if cautions := far_values(Column(item, column, None, table.stack, title), remedy, _FEW_STRAYS):
            return cautions
    return []


def stray_levels(column: Column, codes: np.ndarray, levels: Sequence) -> list[str]:
    """A caution for text that is a rare spelling of a common level, or is in one row only, as a total's is."""
    if column.declared is not None or column.values.dtype.kind not in "OUT" or len(levels) < 2:
        return []
    counts = np.bincount(codes[codes >= 0], minlength=len(levels)) / column.stack.n_sets
    if np.median(counts[counts > 1] if (counts > 1).any() else counts) < _COMMON:
        return []
    # With many levels, some occur once by chance. Then only the first and last rows are suspect, where totals go.
    suspects = range(len(levels)) if len(levels) <= _FEW_LEVELS else [codes[0], codes[-1]]
    if slip := rare_spelling(list(map(str, levels)), counts):
        stray, doubt = slip[0], f"another spelling of {brief(levels[slip[1]])}"
    elif alone := [i for i in suspects if i >= 0 and counts[i] <= 1 and isinstance(levels[i], str)]:
        stray, doubt = alone[0], "a total or a slip"
    else:
        return []
    return [
        f"{column.at(int((codes == stray).argmax()))}, and seldom or never again. It is used as a level. If it is "
        f"{doubt}, mend it. If not, give the column a categorical type."
    ]


def rare_spelling(levels: Sequence[str], counts: np.ndarray) -> tuple[int, int] | None:
    """The places of a rare level and of a common one that it resembles, if there are such."""
    order = np.argsort(counts, kind="stable").tolist()
    for rare in order[:_MOST_COMPARED]:
        for common in reversed(order[-_MOST_COMPARED:]):
            if counts[common] < _RARE * counts[rare]:
                break
            if _is_slip_for(levels[rare], levels[common]):
                return rare, common
    return None


def _is_slip_for(rare: str, common: str) -> bool:
    """Whether `rare` is the initial of `common`, or differs from it only in punctuation or by a typo in one word."""
    ours, theirs = (re.findall(r"[^\W_]+|[-+<>]$|^[<>]", text.casefold()) for text in (rare, common))
    if "".join(ours) == "".join(theirs) or (len(rare.strip(". ")) == 1 and ours == [common[0].casefold()]):
        return not rare.isdigit()
    differing = [pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]]
    if len(ours) != len(theirs) or len(differing) != 1:
        return False
    one, other = differing[0]
    if not (one + other).isalpha() or len(other) < 3:  # "site 11" is no typo for "site 12"
        return False
    while one[:1] == other[:1]:
        one, other = one[1:], other[1:]
    is_added = one[1:] == other
    is_lost = one == other[1:]
    is_changed = one[1:] == other[1:]
    is_swapped = one == other[1::-1] + other[2:]
    return is_added or is_lost or is_changed or is_swapped
