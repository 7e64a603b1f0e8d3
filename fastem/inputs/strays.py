"""Values of a covariate, a group or an outcome that may be mistakes, but may also be real. They get a warning."""

import difflib
import re
from collections.abc import Sequence

import numpy as np

from fastem.inputs.checks import brief
from fastem.inputs.columns import Column

_FAR = 20  # times as far from the median as all nearer values
_GLANCE = 1024  # rows, which tell the median and the typical distance from it
_FEWEST_JUDGED = 5  # values off the median
_RARE = 20  # times rarer than the level that it resembles
_ALIKE = 0.75  # the share of their letters that two spellings have in common
_COMMON, _FEW_LEVELS, _MOST_COMPARED = 10, 12, 500


def _are_far(values: np.ndarray) -> np.ndarray | None:
    """A minority that a wide gap parts from the rest, as with a code for "refused" or a total."""
    if values.dtype.kind == "b":
        return None
    glance = np.sort(values[:: len(values) // _GLANCE + 1]).astype(float)
    if glance[0] == glance[-1]:
        glance = np.sort(values).astype(float)
    median = glance[len(glance) // 2]
    typical = np.sort(abs(glance[glance != median] - median))
    if len(typical) < _FEWEST_JUDGED:
        return None
    reach = typical[3 * (len(typical) - 1) // 4]
    if max(float(values.max()) - median, median - float(values.min())) <= _FAR * reach:
        return None
    distances = abs(values - median)
    tail = np.unique(distances[distances >= reach])
    gaps = np.flatnonzero(tail[1:] > _FAR * tail[:-1])
    return distances > tail[gaps[0]] if len(gaps) else None


def tamed(values: np.ndarray) -> np.ndarray:
    """With the mean of the rest in place of any far values, which would hide their spread."""
    return values if (is_far := _are_far(values)) is None else np.where(is_far, values[~is_far].mean(), values)


def far_values(column: Column) -> list[str]:
    """A caution, if a numeric column has any."""
    if (is_far := _are_far(column.values)) is None:
        return []
    rows, rest = np.flatnonzero(is_far), column.values[~is_far]
    more = f" and like values in {len(rows) - 1:,} more" if len(rows) > 1 else ""
    return [
        f"{column.at(int(rows[0]))}{more}, far from the rest ({rest.min():g} to {rest.max():g}). It is used as it is. "
        "If it is a total or stands for a gap, leave that row out."
    ]


def stray_levels(column: Column, codes: np.ndarray, levels: Sequence) -> list[str]:
    """Cautions for text that is in one row only, as a total's is, or is a rare spelling of a common level."""
    if column.declared is not None or column.values.dtype.kind not in "OUT" or len(levels) < 2:
        return []
    counts = np.bincount(codes[codes >= 0], minlength=len(levels)) / column.stack.n_sets
    if np.median(counts[counts > 1] if (counts > 1).any() else counts) < _COMMON:
        return []
    common = [i for i in np.argsort(-counts, kind="stable")[:_MOST_COMPARED] if counts[i] >= _RARE]
    for i in np.argsort(counts, kind="stable")[:_MOST_COMPARED]:
        if not isinstance(levels[i], str):
            continue
        likes = (levels[j] for j in common if counts[j] >= _RARE * counts[i] and _are_alike(levels[i], str(levels[j])))
        # Among many levels, only one at an end of the table stands out for being alone.
        is_alone = counts[i] <= 1 and (len(levels) <= _FEW_LEVELS or i in (codes[0], codes[-1]))
        if (like := next(likes, None)) is not None or is_alone:
            doubt = "a total or a slip" if like is None else f"another spelling of {brief(like)}"
            return [
                f"{column.at(int((codes == i).argmax()))}, and {'in no other' if counts[i] <= 1 else 'seldom again'}. "
                f"It is used as a level. If it is {doubt}, mend it. If not, give the column a categorical type."
            ]
    return []


def _are_alike(rare: str, common: str) -> bool:
    rare, common = rare.casefold(), common.casefold()
    if re.findall(r"\d+", rare) != re.findall(r"\d+", common):  # "site 1" is not "site 11"
        return False
    if common.startswith(rare.rstrip(".")):
        return True
    matcher = difflib.SequenceMatcher(None, rare, common)
    return matcher.quick_ratio() >= _ALIKE and matcher.ratio() >= _ALIKE
