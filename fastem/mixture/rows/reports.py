"""Each row's responsibilities and log-likelihood under a fit. The log-likelihoods leave out the rows' constants."""

from collections.abc import Iterator

import numpy as np

from fastem.inputs.distinct import owners_of
from fastem.mixture.rows.rows import NO_FREQUENCIES, Rows
from fastem.mixture.rows.sweeping import PART_COST
from fastem.parallel.workers import Workers, spans
from fastem.simd.blocks import into_lanes, padded
from fastem.simd.lanes import LANES
from fastem.solver.protocol import EXPECTED

_REPORTED_ROWS = 1 << 15  # at once


def _report_on(rows: Rows, theta: np.ndarray, part: slice, out: np.ndarray | None = None) -> np.ndarray:
    if out is None:
        out = np.empty((part.stop - part.start, len(theta) // rows.passing.n_terms + 1))
    thetas = into_lanes(rows.passing.for_pass(theta[None]), rows.width(len(theta), 1, EXPECTED))
    rows.passing.unweighted_sweep().report(thetas, np.zeros(LANES, np.int64), 1, part, out)
    return out


def _blocks(rows: Rows, n_rows: int) -> list[slice]:
    return spans(n_rows, max(_REPORTED_ROWS, *(own.least_part for own in rows.values)))


def report(rows: Rows, theta: np.ndarray, workers: Workers) -> np.ndarray:
    """For each row, its responsibilities and then its log-likelihood."""
    out = np.empty((rows.n_rows, len(theta) // rows.passing.n_terms + 1))
    if (order := rows.sweep_order()) is not None:
        out[order] = report(rows.select(order, NO_FREQUENCIES, rows.bounds), theta, workers)
    else:
        parts = rows.passing.unweighted_sweep().parts(rows.n_rows * rows.passing.row_cost(len(theta), EXPECTED))
        workers.map(lambda part: _report_on(rows, theta, part, out[part]), parts)
    return out


def responsibilities(rows: Rows, theta: np.ndarray) -> np.ndarray:
    return report(rows, theta, Workers())[:, :-1]


def report_each(rows: Rows, theta: np.ndarray, workers: Workers) -> np.ndarray:
    """`report` for data sets with rows of their own, each under its own row of `theta`."""
    if len(theta) == 1:
        return report(rows, theta[0], workers)
    size, sweep = theta.shape[1], rows.passing.unweighted_sweep(by_set=True)
    out = np.empty((rows.n_rows, size // rows.passing.n_terms + 1))

    def score(part: slice) -> None:
        sets = np.arange(part.start, part.stop)
        width = rows.width(size, len(sets), EXPECTED)
        thetas = into_lanes(rows.passing.for_pass(theta[part]), width)
        sweep.report(thetas, padded(sets, width), len(sets), slice(0, rows.n_rows), out)

    workers.map(score, spans(len(theta), int(PART_COST / (rows.cost(size, EXPECTED) + size))))
    return out


def row_logliks(rows: Rows, theta: np.ndarray) -> np.ndarray:
    """Each row's under each fit, with its constant: (fits, rows)."""
    copies = rows
    if len(theta) > 1:
        numbers = np.tile(np.arange(rows.n_rows), len(theta))
        copies = rows.select(numbers, NO_FREQUENCIES, np.arange(len(theta) + 1) * rows.n_rows)
    logliks = report_each(copies, theta, Workers())[:, -1].reshape(len(theta), -1)
    return logliks + rows.row_constants(slice(None))


def rough_logliks(rows: Rows, own: int, theta: np.ndarray, workers: Workers) -> np.ndarray:
    """Of one data set's rows, less the highest possible, in single precision. A row without weight gets 0."""
    (first, weights), families = rows.passing.weights_of(own), rows.passing.by_family(theta)
    logliks = np.empty(len(weights), np.float32)

    def score(part: slice) -> None:
        shifted = slice(first + part.start, first + part.stop)
        highest = sum(values.highest_logliks(shifted, matrix) for values, matrix in families)
        logliks[part] = np.maximum(_report_on(rows, theta, shifted)[:, -1], -1e30) - highest

    workers.map(score, _blocks(rows, len(logliks)))
    logliks[weights == 0] = 0
    return logliks


def weighted_responsibilities(rows: Rows, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of rows: their data sets, their weights, and their responsibilities under that one's row of `theta`."""
    if len(theta) > 1:
        rows = rows.apart()
        yield owners_of(rows.bounds), rows.weights, report_each(rows, theta, Workers())[:, :-1]
        return
    for part in _blocks(rows, rows.n_rows):
        yield np.zeros(part.stop - part.start, int), rows.weights[part], _report_on(rows, theta[0], part)[:, :-1]
