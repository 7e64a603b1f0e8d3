"""Sparse linear maps of blocks of parameters and of their statistics, as stages of a pass."""

from typing import NamedTuple

import numpy as np

from fastem.simd.buffers import Buffer, arena, block, carve, triangle, view, width_of
from fastem.simd.compiler import inline
from fastem.simd.lanes import maximum
from fastem.solver.compiled_pass import PASS, blocks_in_use
from fastem.solver.protocol import COUNTS, FLOOR, SIZE


class Terms(NamedTuple):
    """Each adds a factor times a source to an output. The three broadcast together."""

    outputs: np.ndarray
    sources: np.ndarray | int
    factors: np.ndarray | float


class LinearMap(NamedTuple):
    """Output i is the sum of factors[e] × input[sources[e]], for e from starts[i] to starts[i + 1]."""

    starts: np.ndarray
    sources: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, n_outputs: int, *terms: Terms) -> LinearMap:
        outputs, sources, factors = (
            np.concatenate(each) for each in zip(*(np.broadcast_arrays(*term) for term in terms), strict=True)
        )
        order = np.argsort(outputs, kind="stable")
        return cls(
            np.searchsorted(outputs[order], np.arange(n_outputs + 1)), sources[order], factors[order].astype(float)
        )


@inline
def _output(linear: LinearMap, i: int, inputs: Buffer) -> Buffer:
    total = 0.0
    for e in range(linear.starts[i], linear.starts[i + 1]):
        total += linear.factors[e] * inputs[linear.sources[e]]
    return total


class _Mapping(NamedTuple):
    linear: tuple
    inputs: np.ndarray
    outputs: np.ndarray
    empty: float  # the value of an output without terms


@inline
def _apply(mapping: _Mapping, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    terms = LinearMap(*mapping.linear)
    for b in range(blocks_in_use(mapping.inputs, n_fits)):
        inputs, outputs = block(mapping.inputs, b), block(mapping.outputs, b)
        for i in range(len(terms.starts) - 1):
            has_terms = terms.starts[i + 1] > terms.starts[i]
            outputs[i] = _output(terms, i, inputs) + (0.0 if has_terms else mapping.empty)
    return (), 0


apply_map = PASS.implement(_Mapping, run=_apply)


class _Reporting(NamedTuple):
    statistics: np.ndarray
    thetas: np.ndarray
    entries: tuple[int, int]


@inline
def _report(job: _Reporting, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    """Entries that are no parameters get the shares of their counts."""
    for b in range(blocks_in_use(job.thetas, n_fits)):
        statistics, theta = block(job.statistics, b), block(job.thetas, b)
        for p in range(*job.entries):
            theta[p] = statistics[COUNTS + p] / maximum(statistics[SIZE], FLOOR)
    return (), 0


report_shares = PASS.implement(_Reporting, run=_report)


class _Copying(NamedTuple):
    inputs: np.ndarray
    outputs: np.ndarray
    entries: tuple[int, int]


@inline
def _copy(job: _Copying, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    for b in range(blocks_in_use(job.inputs, n_fits)):
        inputs, outputs = block(job.inputs, b), block(job.outputs, b)
        for i in range(*job.entries):
            outputs[i] = inputs[i]
    return (), 0


copy_entries = PASS.implement(_Copying, run=_copy)


@inline
def _add_covariances(row: Buffer, linear: LinearMap, i: int, scale: Buffer, given: Buffer, places: np.ndarray) -> None:
    """Add `scale` times the covariance of output i with each count."""
    for e in range(linear.starts[i], linear.starts[i + 1]):
        factor, own = scale * linear.factors[e], places[linear.sources[e] - COUNTS]
        for p in range(len(own)):
            row[COUNTS + p] += factor * given[own[p]]


class _CovarianceMapping(NamedTuple):
    linear: tuple
    members: np.ndarray
    rates: tuple[int, int]
    places: np.ndarray
    thetas: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray


@inline
def _map_covariances(job: _CovarianceMapping, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    """The covariances of the members' mapped counts, as a lower triangle after the other outputs.

    For members in the range `rates`, they are those of the count less the rate times its exposure.
    """
    linear, members, rates, places, thetas, inputs, outputs = job
    terms, n_counts = LinearMap(*linear), COUNTS + thetas.shape[1]
    row, rest = carve(arena(free, block(thetas, 0)), n_counts)
    if len(rest) < 0:
        return (), len(rest) * width_of(rest)
    for b in range(blocks_in_use(thetas, n_fits)):
        theta, given = block(thetas, b), view(block(inputs, b), n_counts)
        out = view(block(outputs, b), len(terms.starts) - 1)
        for i in range(len(members)):
            for p in range(n_counts):
                row[p] = 0.0
            _add_covariances(row, terms, COUNTS + members[i], 1.0, given, places)
            if rates[0] <= i < rates[1]:
                _add_covariances(row, terms, n_counts + i - rates[0], -theta[members[i]], given, places)
            for j in range(i + 1):
                covariance = _output(terms, COUNTS + members[j], row)
                if rates[0] <= j < rates[1]:
                    covariance -= theta[members[j]] * _output(terms, n_counts + j - rates[0], row)
                out[triangle(i + 1) + j] = covariance
    return (), 0


map_covariances = PASS.implement(_CovarianceMapping, run=_map_covariances)
