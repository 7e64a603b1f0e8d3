"""From raw tosses to heads and totals."""

import numpy as np

from fastem.hints import Integers, TableLike
from fastem.inputs.checks import brief, is_missing, numeric, refuse, unwrapped
from fastem.inputs.stack import BLOCK, is_ragged, length_of, shaped
from fastem.parallel.workers import spans

_HEADS, _TAILS, _SEPARATORS = "Hh1正", "Tt0反", ",;_/|，、；"
_DIGITS = {"0": "0", "0.0": "0", "False": "0", "1": "1", "1.0": "1", "True": "1"}
_IGNORED, _HEAD, _TAIL, _UNKNOWN = range(4)


def count_tosses(x: TableLike) -> tuple[Integers, Integers]:
    """Count the heads and the tosses of each trial.

    Parameters
    ----------
    x : array_like or str
        A trial a row: a 0/1 or boolean matrix with NaN for a toss not made, or strings such as "HTTH", "h t t h",
        "1001" or "正反反正". One string is one trial.

    Returns
    -------
    heads, tosses : ndarray of shape (N,)

    Examples
    --------
    >>> fastem.count_tosses(["HTTH", "HH"])
    (array([2, 2]), array([4, 2]))
    """
    return _count([x] if isinstance(x, str) else unwrapped(x))


def _count(x: object) -> tuple[np.ndarray, np.ndarray]:
    if is_ragged(x) and not any(isinstance(trial, str) for trial in x):
        longest = max(length_of(trial) for trial in x)
        x = [[*trial, *[None] * (longest - length_of(trial))] if np.iterable(trial) else trial for trial in x]
    array: np.ma.MaskedArray = np.ma.asarray(x, dtype=object if isinstance(x, list | tuple) else None)
    if array.dtype.kind in "UT" or (array.dtype == object and any(isinstance(entry, str) for entry in array.data.flat)):
        if array.ndim not in (1, 2) or not array.size:
            raise ValueError(f"x must have a trial a row, not shape {array.shape}")
        rows = array.reshape(len(array), -1).tolist()
        return _count_letters([_spelt(row) for row in rows])

    matrix = numeric(array, "x")
    if matrix.ndim == 1 and matrix.size:
        raise ValueError("x must have a trial a row: write [x] for one trial, or x[:, None] for one toss a trial")
    matrix = shaped(matrix, "x", 1, False)
    heads, tosses = np.empty((2, len(matrix)), np.int64)
    for rows in spans(len(matrix), BLOCK // matrix.shape[1]):
        block = matrix[rows]
        is_head = block == 1
        made = block == block  # false for NaN
        bad = made & ~is_head & (block != 0)
        refuse(bad, block, "x must hold 0, 1 or NaN", lambda i, first=rows.start: f"row {first + i}")  # type: ignore[misc]
        heads[rows] = np.einsum("ij->i", is_head, dtype=np.int64)
        tosses[rows] = block.shape[1] if made.all() else np.einsum("ij->i", made, dtype=np.int64)
    return heads, tosses


def _spelt(entries: list) -> str:
    """A number among strings must be one toss: 10 is not two."""
    tosses = (entry for entry in entries if not is_missing(entry))
    return "".join(toss if isinstance(toss, str) else _DIGITS.get(str(toss), "?") for toss in tosses)


def _count_letters(trials: list[str]) -> tuple[np.ndarray, np.ndarray]:
    text = "".join(trials)
    letters = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
    kinds = np.full(letters.max(initial=0) + 1, _UNKNOWN, np.uint8)
    separators = _SEPARATORS if "1" in text else _SEPARATORS + "-"  # beside a 1, "-1" may mean tails
    for code in np.flatnonzero(np.bincount(letters)):
        letter = chr(code)
        if letter in _HEADS:
            kinds[code] = _HEAD
        elif letter in _TAILS:
            kinds[code] = _TAIL
        elif letter in separators or letter.isspace():
            kinds[code] = _IGNORED
    kinds = kinds[letters]
    bounds = np.cumsum([0, *map(len, trials)])
    if (unknown := kinds == _UNKNOWN).any():
        row = np.searchsorted(bounds, unknown.argmax(), side="right") - 1
        raise ValueError(f"x must spell tosses as H/T, 1/0 or 正/反, but row {row} has {brief(text[unknown.argmax()])}")
    return _count_by_trial(kinds == _HEAD, bounds), _count_by_trial(kinds != _IGNORED, bounds)


def _count_by_trial(flags: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    running_total = np.append(0, np.cumsum(flags))
    return np.diff(running_total[bounds])
