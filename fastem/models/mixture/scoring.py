"""Scoring a reader row by row: responsibilities, and last the row's log-likelihood."""

from collections.abc import Callable

import numpy as np

from fastem.inputs.checks import fits_in_memory
from fastem.inputs.stack import BLOCK
from fastem.models.mixture.compress import as_they_are
from fastem.models.mixture.reader import RowReader
from fastem.models.mixture.rows import NO_BOUNDS, NO_FREQUENCIES, Rows, as_columns
from fastem.parallel.workers import Workers, spans
from fastem.results.status import warn
from fastem.simd.elementary import LEAST_POSSIBLE

Pick = Callable[[np.ndarray], np.ndarray]  # what is wanted of a block of scores


def _scored(rows: Rows, theta: np.ndarray, pick: Pick, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """The answers, and which rows are impossible."""
    scores = rows.report(theta, workers)
    impossible, example = scores[:, -1] < LEAST_POSSIBLE, pick(scores[:1])
    if example.ndim == 1 and example.dtype == float:  # only log-likelihoods need the rows' coefficients
        scores[:, -1] += rows.constants_of(slice(None))
    if impossible.any():
        scores[impossible, :-1], scores[impossible, -1] = np.nan, -np.inf
    return pick(scores), impossible


def score_rows(reader: RowReader, theta: np.ndarray, n_components: int, pick: Pick) -> tuple[np.ndarray, int]:
    """The answers, and the number of rows that no component can produce. Those score NaN and -inf."""
    workers, n_rows = Workers(), reader.stack.n_rows
    example = pick(np.zeros((1, n_components + 1)))

    # Where few rows are possible, score each once and look the others up.
    known = None
    if reader.labels is None and reader.design is None and reader.n_keys <= min(n_rows // 4, (1 << 22) // n_components):
        possible = as_columns(reader.decode(np.arange(reader.n_keys)).T, reader.dtype)
        picked, impossible = _scored(reader.to_rows(possible, NO_FREQUENCIES, NO_BOUNDS, None), theta, pick, workers)
        known = np.ascontiguousarray(picked), impossible
    fits_in_memory(n_rows * example.nbytes, "the answer")
    answers = np.empty((n_rows, *example.shape[1:]), example.dtype)

    def fill(rows: slice) -> int:
        if known is None:
            answers[rows], impossible = _scored(
                as_they_are(reader, np.array([rows.start, rows.stop]), workers), theta, pick, workers
            )
            return int(impossible.sum())
        keys = reader.keys(rows)
        if keys.max() >= reader.n_keys:
            reader.read(rows)  # raises, and names the bad row
        keys = keys.astype(np.intp)
        known[0].take(keys, axis=0, out=answers[rows], mode="clip")
        return int(known[1][keys].sum()) if known[1].any() else 0

    size = min(max(BLOCK // (n_components + 1), 16_384), 32 * BLOCK // len(reader.radices))
    return answers, sum(workers.map(fill, spans(n_rows, size)))


def warn_impossible(n_rows: int) -> None:
    if n_rows:
        warn(
            f"No component can produce {n_rows:,} of the rows. A pseudocount keeps probabilities off zero.",
            RuntimeWarning,
        )


def score_sets(reader: RowReader, theta: np.ndarray, n_components: int, pick: Pick) -> np.ndarray | list[np.ndarray]:
    """Each data set's answers under its own fit: one array, or a list if they differ in size."""
    bounds, workers = reader.stack.bounds, Workers()
    if reader.stack.n_sets != len(theta):
        raise ValueError(f"{reader.stack.name} has {reader.stack.n_sets} replicates, but there are {len(theta)} fits")
    answers, n_impossible = [], 0
    for s, own in enumerate(theta):
        picked, impossible = _scored(as_they_are(reader, bounds[s : s + 2], workers), own, pick, workers)
        answers.append(picked)
        n_impossible += int(impossible.sum())
    warn_impossible(n_impossible)
    return answers if np.ptp(np.diff(bounds)) else np.array(answers)
