"""The logarithm of a (a + b) (a + 2b) ... to n terms, and its derivatives in log a and log b.

A difference of log-gammas would lose digits as b nears 0. Here the first terms are multiplied out, and the rest follow
Stirling's series in a form that cancels nowhere. These figures are written:

    LOG                          the logarithm
    BY_A = Σ a/(a + jb)          its derivative in log a, less the first term's 1
    BY_B = Σ jb/(a + jb)         its derivative in log b
    BEND = Σ a jb/(a + jb)²      its second derivative in either, and minus that in both
"""

from fastem.mixture.sweep.posterior import ACROSS
from fastem.simd.buffers import Buffer, look_up, narrow, scalars, view
from fastem.simd.compiler import helper, inline
from fastem.simd.elementary import log, log1p_quotients
from fastem.simd.lanes import LANES, Vector, any_lane, lane_numbers, maximum, where

LOG, BY_A, BY_B, BEND, N_FIGURES = range(5)
_HEAD = 8  # terms, after which the series is good to 1e-15
_BERNOULLI = {14: 7 / 6, 12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_LOG_GAMMA = tuple(number / (n * (n - 1)) for n, number in _BERNOULLI.items())
_DIGAMMA = tuple(number / n for n, number in _BERNOULLI.items())
_TRIGAMMA = tuple(_BERNOULLI.values())
_MOST_ADDED = 2  # vectors of a list, for each that is asked for, so that it never costs much more than it saves


@inline
def _series(c: tuple, x: Vector) -> Vector:
    z = x * x
    return (((((c[0] * z + c[1]) * z + c[2]) * z + c[3]) * z + c[4]) * z + c[5]) * z + c[6]


@helper
def write_rising(out: Buffer, first: Vector, step: Vector, n: Vector) -> None:
    """Either of a and b, `first` and `step`, may be 0."""
    scale = first + step
    over_scale = 1.0 / scale
    a, b = first * over_scale, step * over_scale
    product, by_a, by_b, by_both = 1.0, 0.0, 0.0, 0.0
    for j in range(1, _HEAD):
        is_in = where(n > j, 1.0, 0.0)
        term = where(n > j, a + j * b, 1.0)
        by_both = by_both * term + (j * by_a + by_b) * is_in
        by_a, by_b = by_a * term + product * is_in, by_b * term + product * is_in * j
        product *= term

    # The other m terms are base × (1 + ix). These are the sums of 1 and of i over 1 + ix, and over its square.
    m, base = maximum(n - _HEAD, 0.0), a + _HEAD * b
    over_both = 1.0 / (product * base)
    over_product, over_base = over_both * base, over_both * product
    x = b * over_base
    t, last = m * x, 1.0 / (1.0 + m * x)
    quotient, lack, slope = log1p_quotients(t)
    digamma = _series(_DIGAMMA, x) - last * last * _series(_DIGAMMA, x * last)
    trigamma = _series(_TRIGAMMA, x) - last * last * last * _series(_TRIGAMMA, x * last)
    ones, steps = m * quotient + 0.5 * t * last + x * digamma, m * (m * lack - 0.5 * last) - digamma
    squared_ones = m * last + 0.5 * (1.0 - last * last) + x * trigamma
    squared_steps = m * (m * slope - 0.5 * last * last) + digamma - trigamma
    tail = t * ((m - 0.5) * quotient - m * lack) + x * (last * _series(_LOG_GAMMA, x * last) - _series(_LOG_GAMMA, x))

    head = where(n > 0.0, log(first) + (n - 1.0) * log(scale), 0.0) + log(product)
    by_a, by_b, by_both = by_a * over_product, by_b * over_product, by_both * over_product
    out[LOG] = head + m * log(base) + tail
    out[BY_A] = a * (by_a + ones * over_base)
    out[BY_B] = b * (by_b + (_HEAD * ones + steps) * over_base)
    out[BEND] = a * b * (by_a * by_b - by_both + (_HEAD * squared_ones + squared_steps) * over_base * over_base)


@inline
def list_size(room: int) -> int:
    """A list has its length, and then `room` times the figures: of one n for all lanes, or of LANES values of n."""
    return 1 + N_FIGURES * room


@inline
def recall_rising(out: Buffer, listed: Buffer, room: int, first: Vector, step: Vector, n: Vector, lane: int) -> None:
    """The same, from a list for each n that grows as it is used. Its a and b are always the same."""
    if any_lane(n >= scalars(listed)[0]) and not _is_lengthened(out, listed, room, first, step, n, lane):
        write_rising(out, first, step, n)
    elif lane == ACROSS:
        for figure in range(N_FIGURES):
            out[figure] = listed[1 + N_FIGURES * int(n[0]) + figure]
    else:
        out[LOG], out[BY_A], out[BY_B], out[BEND] = look_up(narrow(view(listed, 1)), n)


@helper
def _is_lengthened(spare: Buffer, listed: Buffer, room: int, first: Vector, step: Vector, n: Vector, lane: int) -> bool:
    """Whether it now has these n."""
    length, at_once = int(scalars(listed)[0]), 1 if lane == ACROSS else LANES
    for _ in range(0 if any_lane(n >= room * at_once) else _MOST_ADDED):
        added = view(listed, 1 + N_FIGURES * length // at_once)
        if lane == ACROSS:
            write_rising(added, first, step, length + 0.0 * n)
        else:
            write_rising(spare, first, step, length + lane_numbers(n))
            for i in range(LANES * N_FIGURES):
                scalars(added)[i] = scalars(spare)[i % N_FIGURES, i // N_FIGURES]
        scalars(listed)[0] = length = length + at_once
        if not any_lane(n >= length):
            return True
    return False
