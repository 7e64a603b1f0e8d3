"""Drawing counts, a vector at a time.

Small means are drawn by inversion, and the others by Hörmann's (1993) transformed rejection. Each try that fails goes
back into the queue, so no lane waits for another.
"""

import math
from collections.abc import Callable

import numpy as np
from numba.core.dispatcher import Dispatcher

from fastem.simd.buffers import arena, block, scalars, view, wide
from fastem.simd.compiler import inline, kernel_with_scratch
from fastem.simd.lanes import LANES, Vector, any_lane, where
from fastem.simd.uniforms import new_state

_ROWS = 512  # that are drawn together
LEAST_REJECTED = 10.0  # a mean from which the rejection methods hold
_NEGLIGIBLE = 1e-18  # a probability in the tail, where rounding has used up the rest
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# log k! less Stirling's approximation, where its series is not yet exact.
REMAINDERS = np.array([math.lgamma(k + 1) - (k + 0.5) * math.log(k + 1) + k + 1 - LOG_ROOT_TWO_PI for k in range(16)])


# A `Draw` whose first argument is the chances (columns, components). Its table is floats, and ends with the sizes.
CountDrawer = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


@inline
def stirling_remainder(k: Vector) -> Vector:
    inverse = 1.0 / (k + 1.0)
    square = inverse * inverse
    remainder = (1 / 12 - (1 / 360 - (1 / 1260 - square * (1 / 1680)) * square) * square) * inverse
    if any_lane(k < len(REMAINDERS)):
        for small in range(len(REMAINDERS)):
            remainder = where(k == small, REMAINDERS[small], remainder)
    return remainder


@inline
def by_inversion(u: Vector, at_zero: Vector, slope: Vector, offset: Vector) -> Vector:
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


def count_drawer(attempt: Dispatcher, uses_up: bool) -> CountDrawer:
    """From attempt(state, sizes, chances), which gives counts, or -1 where a try failed.

    A row's size is its pattern. If the counts of one column use it up (`uses_up`), the next column gets what is left.
    """

    @kernel_with_scratch
    def draw_counts(
        scratch: np.ndarray, state: np.ndarray, labels: np.ndarray, chances: np.ndarray, out: np.ndarray
    ) -> int:
        """Fill all but the last row of `out` (columns, rows), which has the rows' sizes."""
        free, length = scalars(arena(scratch, block(state, 0))), _ROWS + 2 * LANES
        sizes, own_chances, places, tries = free, view(free, length), view(free, 2 * length), view(free, 3 * length)
        if len(free) < 4 * length:
            return len(free) - 4 * length
        for first in range(0, len(labels), _ROWS):
            own, left = labels[first : first + _ROWS], out[-1, first : first + _ROWS]
            for d in range(len(out) - 1):
                drawn, n = out[d, first : first + _ROWS], len(own)
                for i in range(np.uint64(n)):
                    sizes[i], own_chances[i], places[i] = left[i], chances[d, np.uint32(own[i])], i
                while n:
                    for i in range(n, n + LANES):
                        sizes[i], own_chances[i] = sizes[n - 1], own_chances[n - 1]
                    for v in range((n + LANES - 1) // LANES):
                        wide(tries)[v] = attempt(block(state, 0), wide(sizes)[v], wide(own_chances)[v])
                    n_failed = 0
                    for i in range(n):  # without a branch, which would often be mispredicted
                        drawn[np.uint64(places[i])] = tries[i]
                        sizes[n_failed], own_chances[n_failed], places[n_failed] = sizes[i], own_chances[i], places[i]
                        n_failed += tries[i] < 0.0
                    n = n_failed
                if uses_up:
                    for i in range(np.uint64(len(own))):
                        left[i] -= drawn[i]
        return 0

    def draw(chances: np.ndarray, labels: np.ndarray, patterns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        columns = np.empty((len(chances) + 1, len(labels)))
        columns[-1] = patterns[:, 0]
        draw_counts(new_state(rng), labels, np.ascontiguousarray(chances), columns)
        return columns.T

    return draw
