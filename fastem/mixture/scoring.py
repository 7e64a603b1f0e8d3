"""Scoring a reader row by row: responsibilities, and last the row's log-likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastem.inputs.checks import fits_in_memory
from fastem.inputs.stack import BLOCK
from fastem.mixture.annotations import Annotations
from fastem.mixture.compress import as_they_are
from fastem.mixture.reader import RowReader
from fastem.mixture.rows import NO_BOUNDS, NO_FREQUENCIES, Rows, as_columns
from fastem.parallel.workers import Workers, spans
from fastem.simd.elementary import LEAST_POSSIBLE

Pick = Callable[[np.ndarray], np.ndarray]  # what is wanted of a block of scores


class Oddities(NamedTuple):
    """How many of the scored rows no component can produce, and how many hold no observation."""

    n_impossible: int
    n_empty: int


def _scored(rows: Rows, theta: np.ndarray, pick: Pick, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """The answers under each data set's row of `theta`, and flags for each row: (impossible, empty)."""
    scores = rows.report_each(theta, workers)
    impossible, example = scores[:, -1] < LEAST_POSSIBLE, pick(scores[:1])
    if example.ndim == 1 and example.dtype == float:  # only log-likelihoods need the rows' coefficients
        scores[:, -1] += rows.constants_of(slice(None))
    if impossible.any():
        scores[impossible, :-1], scores[impossible, -1] = np.nan, -np.inf
    return pick(scores), np.array([impossible, ~rows.occupied])


def score_rows(reader: RowReader, theta: np.ndarray, n_components: int, pick: Pick) -> tuple[np.ndarray, Oddities]:
    """Rows that no component can produce score NaN and -inf."""
    workers, n_rows, annotations = Workers(), reader.stack.n_rows, reader.annotations
    example = pick(np.zeros((1, n_components + 1)))
    # Where few rows are possible, score each once and look the others up.
    known = None
    is_plain = annotations.label_column is None and annotations.design is None
    if is_plain and reader.n_keys <= min(n_rows // 4, (1 << 22) // n_components):
        columns = as_columns(reader.decode(np.arange(reader.n_keys)).T, reader.dtype)
        possible = reader.to_rows(columns, NO_FREQUENCIES, NO_BOUNDS, Annotations(reader.n_keys))
        picked, flags = _scored(possible, theta[None], pick, workers)
        known = np.ascontiguousarray(picked), flags
    fits_in_memory(n_rows * example.nbytes, "the answer")
    answers = np.empty((n_rows, *example.shape[1:]), example.dtype)

    def fill(rows: slice) -> list:
        if known is None:
            own = as_they_are(reader, np.array([rows.start, rows.stop]), workers)
            answers[rows], flags = _scored(own, theta[None], pick, workers)
            return [np.count_nonzero(each) for each in flags]
        keys = reader.keys(rows)
        if keys.max() >= reader.n_keys:
            reader.read(rows)  # raises, and names the bad row
        keys = keys.astype(np.intp)
        known[0].take(keys, axis=0, out=answers[rows], mode="clip")
        return [np.count_nonzero(each[keys]) if each.any() else 0 for each in known[1]]

    size = min(max(BLOCK // (n_components + 1), 16_384), 32 * BLOCK // len(reader.radices))
    return answers, Oddities(*np.sum(workers.map(fill, spans(n_rows, size)), axis=0).tolist())


def score_sets(reader: RowReader, theta: np.ndarray, pick: Pick) -> tuple[np.ndarray | list[np.ndarray], Oddities]:
    """Each data set's answers under its own fit: one array, or a list if they differ in size."""
    stack, workers = reader.stack, Workers()
    if stack.n_sets != len(theta):
        raise ValueError(f"{stack.name} has {stack.n_sets} replicates, but there are {len(theta)} fits")

    def score(sets: slice) -> tuple[np.ndarray, np.ndarray]:
        rows = as_they_are(reader, stack.bounds[sets.start : sets.stop + 1], workers)
        answers, flags = _scored(rows, theta[sets], pick, workers)
        return answers, flags.sum(axis=1)

    parts, counts = zip(*workers.map(score, spans(stack.n_sets, BLOCK * stack.n_sets // stack.n_rows)), strict=True)
    answers, oddities = np.concatenate(parts), Oddities(*np.sum(counts, axis=0).tolist())
    if np.ptp(np.diff(stack.bounds)):
        return np.split(answers, stack.bounds[1:-1]), oddities
    return answers.reshape(stack.n_sets, -1, *answers.shape[1:]), oddities
