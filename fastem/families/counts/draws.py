"""Drawing binomial and Poisson counts, a vector at a time.

Small means are drawn by inversion, and the others by Hörmann's (1993) transformed rejection. Each try that fails goes
back into the queue, so no lane waits for another.
"""

import math
from typing import NamedTuple

import numpy as np

from fastem.simd.buffers import Buffer, arena, block, scalars, view, wide
from fastem.simd.compiler import helper, inline, kernel_with_scratch
from fastem.simd.elementary import exp, log, log1p
from fastem.simd.lanes import LANES, Vector, any_lane, floor, minimum, sqrt, where
from fastem.simd.uniforms import new_state, uniform

_ROWS = 512  # that are drawn together
_LEAST_REJECTED = 10.0  # a mean from which the rejection methods hold
_NEGLIGIBLE = 1e-18  # a probability in the tail, where rounding has used up the rest
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# log k! less Stirling's approximation, where its series is not yet exact.
_REMAINDERS = np.array([math.lgamma(k + 1) - (k + 0.5) * math.log(k + 1) + k + 1 - _LOG_ROOT_TWO_PI for k in range(16)])


class _Queue(NamedTuple):
    """Floats, one for each count that is still to be drawn."""

    tosses: Buffer  # unused for Poisson counts
    chances: Buffer  # or their means
    places: Buffer
    tries: Buffer


@inline
def _remainder(k: Vector) -> Vector:
    inverse = 1.0 / (k + 1.0)
    square = inverse * inverse
    remainder = (1 / 12 - (1 / 360 - (1 / 1260 - square * (1 / 1680)) * square) * square) * inverse
    if any_lane(k < len(_REMAINDERS)):
        for small in range(len(_REMAINDERS)):
            remainder = where(k == small, _REMAINDERS[small], remainder)
    return remainder


@inline
def _invert(u: Vector, at_zero: Vector, slope: Vector, offset: Vector) -> Vector:
    """The count at which the probabilities pass u, if P(k)/P(k − 1) is slope/k − offset. Else -1."""
    count, chance, k = 0.0 * u, at_zero, 0.0
    while True:
        goes_on = (u > chance) & (chance > _NEGLIGIBLE)
        if not any_lane(goes_on):
            break
        k += 1.0
        count, u = where(goes_on, k, count), where(goes_on, u - chance, u)
        chance = where(goes_on, chance * (slope * (1.0 / k) - offset), chance)
    return where(chance > _NEGLIGIBLE, count, -1.0)


@helper
def _try_binomial(state: Buffer, n: Vector, chance: Vector) -> Vector:
    """Counts, or -1 where the try failed."""
    p = minimum(chance, 1.0 - chance)
    odds, is_small, u = p / (1.0 - p), n * p < _LEAST_REJECTED, uniform(state)
    count = 0.0 * u
    if any_lane(is_small):
        count = _invert(where(is_small, u, 0.0), exp(n * log1p(-p)), (n + 1.0) * odds, odds)
    if any_lane(~is_small):
        spread, mode, edge = sqrt(n * p * (1.0 - p)), floor((n + 1.0) * p), 0.5 - abs(u - 0.5)
        b = 1.15 + 2.53 * spread
        a = 0.0248 * b + 0.01 * p - 0.0873
        k = floor((2.0 * a / edge + b) * (u - 0.5) + n * p + 0.5)
        is_inside = ~is_small & (k >= 0.0) & (k <= n)
        k, mode = where(is_inside, k, len(_REMAINDERS)), where(is_inside, mode, len(_REMAINDERS))
        gap = k - mode
        log_ratio = gap * log((n - k + 1.0) * odds / (k + 1.0)) - (mode + 0.5) * log1p(gap / (mode + 1.0))
        log_ratio -= (n - mode + 0.5) * log1p(-gap / (n - mode + 1.0))
        log_ratio += _remainder(mode) + _remainder(n - mode) - _remainder(k) - _remainder(n - k)
        height = uniform(state) * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)
        count = where(is_small, count, where(is_inside & (log(height) <= log_ratio), k, -1.0))
    return where((count < 0.0) | (count > n), -1.0, where(chance > 0.5, n - count, count))


@helper
def _try_poisson(state: Buffer, mean: Vector) -> Vector:
    is_small, u = mean < _LEAST_REJECTED, uniform(state)
    count = 0.0 * u
    if any_lane(is_small):
        count = _invert(where(is_small, u, 0.0), exp(-mean), mean, 0.0)
    if any_lane(~is_small):
        b, edge = 0.931 + 2.53 * sqrt(mean), 0.5 - abs(u - 0.5)
        a = 0.02483 * b - 0.059
        k = floor((2.0 * a / edge + b) * (u - 0.5) + mean + 0.43)
        gap = k + 1.0 - mean
        log_chance = gap - k * log1p(gap / mean) - 0.5 * log(k + 1.0) - _LOG_ROOT_TWO_PI - _remainder(k)
        height = uniform(state) * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
        count = where(is_small, count, where((k >= 0.0) & (log(height) <= log_chance), k, -1.0))
    return count


@inline
def _drain(state: Buffer, queue: _Queue, n: int, is_poisson: bool, out: np.ndarray) -> None:
    tosses, chances, places, tries = queue
    while n:
        for i in range(n, n + LANES):
            tosses[i], chances[i] = tosses[n - 1], chances[n - 1]
        for v in range((n + LANES - 1) // LANES):
            own = wide(chances)[v]
            wide(tries)[v] = _try_poisson(state, own) if is_poisson else _try_binomial(state, wide(tosses)[v], own)
        n_failed = 0
        for i in range(n):  # without a branch, which would often be mispredicted
            out[np.uint64(places[i])] = tries[i]
            tosses[n_failed], chances[n_failed], places[n_failed] = tosses[i], chances[i], places[i]
            n_failed += tries[i] < 0.0
        n = n_failed


@kernel_with_scratch
def draw_counts(
    scratch: np.ndarray, state: np.ndarray, labels: np.ndarray, chances: np.ndarray, is_poisson: bool, out: np.ndarray
) -> int:
    """Fill all but the last row of `out` (columns, rows), which comes with each row's tosses or exposure.

    chances[d, k] is component k's rate for column d, or its chance of face d given none of the earlier ones. Of
    tosses, the last row keeps those that are left for the last face.
    """
    free, size = scalars(arena(scratch, block(state, 0))), _ROWS + 2 * LANES
    queue = _Queue(free, view(free, size), view(free, 2 * size), view(free, 3 * size))
    if len(free) < 4 * size:
        return len(free) - 4 * size
    for first in range(0, len(labels), _ROWS):
        own, left = labels[first : first + _ROWS], out[-1, first : first + _ROWS]
        for d in range(len(out) - 1):
            drawn = out[d, first : first + _ROWS]
            for i in range(np.uint64(len(own))):
                queue.tosses[i], queue.places[i] = left[i], i
                queue.chances[i] = chances[d, np.uint32(own[i])] * (left[i] if is_poisson else 1.0)
            _drain(block(state, 0), queue, len(own), is_poisson, drawn)
            if not is_poisson:
                for i in range(np.uint64(len(own))):
                    left[i] -= drawn[i]
    return 0


def drawn_counts(
    labels: np.ndarray, patterns: np.ndarray, chances: np.ndarray, is_poisson: bool, rng: np.random.Generator
) -> np.ndarray:
    """Rows of values, as floats. There is one pattern, or one for each row."""
    columns = np.empty((len(chances) + 1, len(labels)))
    columns[-1] = patterns[:, 0]
    draw_counts(new_state(rng), labels, np.ascontiguousarray(chances), is_poisson, columns)
    return columns.T
