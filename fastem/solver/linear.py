"""Sparse linear maps of blocks of parameters and of their statistics."""

from typing import NamedTuple

import numpy as np

from fastem.simd.buffers import Buffer, arena, block, carve, triangle, view, width_of
from fastem.simd.compiler import inline, kernel, kernel_with_scratch
from fastem.solver.protocol import COUNTS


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


@kernel
def apply_map(linear: tuple, inputs: np.ndarray, outputs: np.ndarray, n_blocks: int, empty: float) -> None:
    """An output without terms gets the value `empty`."""
    terms = LinearMap(*linear)
    for b in range(n_blocks):
        for i in range(len(terms.starts) - 1):
            has_terms = terms.starts[i + 1] > terms.starts[i]
            block(outputs, b)[i] = _output(terms, i, block(inputs, b)) + (0.0 if has_terms else empty)


@inline
def _add_covariances(row: Buffer, linear: LinearMap, i: int, scale: Buffer, given: Buffer, places: np.ndarray) -> None:
    """Add `scale` times the covariance of output i with each count."""
    for e in range(linear.starts[i], linear.starts[i + 1]):
        factor, own = scale * linear.factors[e], places[linear.sources[e] - COUNTS]
        for p in range(len(own)):
            row[COUNTS + p] += factor * given[own[p]]


@kernel_with_scratch
def map_covariances(
    scratch: np.ndarray,
    linear: tuple,
    members: np.ndarray,
    rates: tuple[int, int],
    places: np.ndarray,
    thetas: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    n_blocks: int,
) -> int:
    """The covariances of the members' mapped counts, as a lower triangle after the other outputs.

    For members in the range `rates`, they are those of the count less the rate times its exposure.
    """
    terms, n_counts = LinearMap(*linear), COUNTS + thetas.shape[1]
    row, free = carve(arena(scratch, block(thetas, 0)), n_counts)
    if len(free) < 0:
        return len(free) * width_of(free)
    for b in range(n_blocks):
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
    return 0
