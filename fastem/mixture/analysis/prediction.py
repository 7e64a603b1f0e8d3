"""Scoring rows one by one: responsibilities, and last the row's log-likelihood."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from fastem.inputs.checks import fits_in_memory
from fastem.inputs.chunks import as_chunks, is_lazy
from fastem.inputs.stack import BLOCK, Stack
from fastem.inputs.units import Units
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import named_arguments, needs_memory, read
from fastem.mixture.reading.chunk_annotations import encoded_for
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.compress import as_they_are
from fastem.mixture.rows.reader import RowReader
from fastem.mixture.rows.reports import report_each
from fastem.mixture.rows.rows import NO_BOUNDS, NO_FREQUENCIES, Rows
from fastem.parallel.workers import Workers, spans
from fastem.problem.solution import joined
from fastem.simd.elementary import LEAST_POSSIBLE

Pick = Callable[[np.ndarray], np.ndarray]  # what is wanted of a block of scores


class Oddities(NamedTuple):
    """How many of the scored rows no component can produce, and how many hold no observation."""

    n_impossible: int
    n_empty: int


def row_responsibilities(scores: np.ndarray) -> np.ndarray:
    return scores[:, :-1]


def score(
    mixture: Mixture, theta: np.ndarray, pick: Pick, data: Mapping[str, object], many: bool
) -> tuple[np.ndarray | list[np.ndarray], Oddities]:
    """What `pick` makes of the scores of a result's new rows, under each of its fits."""
    named = named_arguments(mixture, data)
    if many:
        return _score_sets(read(mixture, named, many), theta, pick)
    if not is_lazy(next(iter(named.values()))) or needs_memory(named) or mixture.variation is not None:
        return _score_chunk(named, mixture, theta[0], pick)
    chunks, _ = as_chunks(encoded_for(mixture.membership, named, mixture.model._markers), None)
    answers, oddities = zip(*chunks.gather(_score_chunk, mixture, theta[0], pick), strict=True)
    return joined(list(answers)), Oddities(*np.sum(oddities, axis=0).tolist())


def _score_chunk(
    data: dict[str, object], mixture: Mixture, theta: np.ndarray, pick: Pick
) -> tuple[np.ndarray, Oddities]:
    reader = read(mixture, data)
    answers, oddities = score_rows(reader, theta, mixture.n_components, pick)
    return for_given_rows(reader.stack, answers), oddities


def for_given_rows(stack: Stack, answers: np.ndarray) -> np.ndarray:
    """A unit's rows each have its answer, and an equal share of its log-likelihood."""
    if not isinstance(stack, Units):
        return answers
    return (answers / stack.lengths if _are_logliks(answers) else answers)[stack.of_row]


def _are_logliks(answers: np.ndarray) -> bool:
    return answers.ndim == 1 and answers.dtype == float


def _scored(rows: Rows, theta: np.ndarray, pick: Pick, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """The answers under each data set's row of `theta`, and flags for each row: (impossible, empty)."""
    scores = report_each(rows, theta, workers)
    impossible, example = scores[:, -1] < LEAST_POSSIBLE, pick(scores[:1])
    if _are_logliks(example):  # only log-likelihoods need the rows' coefficients
        scores[:, -1] += rows.row_constants(slice(None))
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
        values = reader.values(reader.decode(np.arange(reader.n_keys)))
        possible = Rows(values, NO_FREQUENCIES, NO_BOUNDS, Annotations(reader.n_keys))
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

    size = min(max(BLOCK // (n_components + 1), 16_384), 32 * BLOCK // reader.width)
    return answers, Oddities(*np.sum(workers.map(fill, spans(n_rows, size)), axis=0).tolist())


def _score_sets(reader: RowReader, theta: np.ndarray, pick: Pick) -> tuple[np.ndarray | list[np.ndarray], Oddities]:
    """Each data set's answers under its own fit."""
    stack, workers = reader.stack, Workers()
    stack.check_sets(len(theta))

    def score_part(sets: slice) -> tuple[np.ndarray, np.ndarray]:
        rows = as_they_are(reader, stack.bounds[sets.start : sets.stop + 1], workers)
        answers, flags = _scored(rows, theta[sets], pick, workers)
        return answers, flags.sum(axis=1)

    parts, counts = zip(
        *workers.map(score_part, spans(stack.n_sets, BLOCK * stack.n_sets // stack.n_rows)), strict=True
    )
    answers, oddities = for_given_rows(stack, np.concatenate(parts)), Oddities(*np.sum(counts, axis=0).tolist())
    return in_data_sets(stack.given, answers), oddities


def in_data_sets(stack: Stack, answers: np.ndarray) -> np.ndarray | list[np.ndarray]:
    """One array, or a list if they differ in size."""
    if np.ptp(np.diff(stack.bounds)):
        return np.split(answers, stack.bounds[1:-1])
    return answers.reshape(stack.n_sets, -1, *answers.shape[1:])
