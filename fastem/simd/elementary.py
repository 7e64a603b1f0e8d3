"""exp and log on vectors, good to about two units in the last place.

Numba's own would call the C library lane by lane. The coefficients are Chebyshev fits.
"""

import math

from fastem.simd.buffers import Buffer
from fastem.simd.compiler import inline
from fastem.simd.lanes import Vector, add_bits, into_exponent, out_of_exponent, subtract_bits, where

# Stands for log(0): minus infinity would turn 0 × log(0) into NaN.
LOG_ZERO = -1e200
LEAST_POSSIBLE = 1e-50 * LOG_ZERO  # a log-likelihood below this has a LOG_ZERO in it, however lightly weighted

# exp is 0 below this, so that a product of two results is never a slow subnormal number.
_NEGLIGIBLE = -345.0

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the lowest bits
_SQRT2 = math.sqrt(2)


@inline
def exp(x: Vector) -> Vector:
    """exp(x) for x < 700."""
    rounded = x * _LOG2_E + _ROUNDER
    twos = rounded - _ROUNDER
    r = x - twos * _LN2_HIGH - twos * _LN2_LOW
    square = r * r  # two short chains run faster than one long one
    odd = (2.510038549551032e-08 * square + 2.7557268459997064e-06) * square + 0.00019841269863053618
    even = (2.7620088445409746e-07 * square + 2.4801521295954376e-05) * square + 0.0013888888917213717
    odd = (odd * square + 0.008333333333330062) * square + 0.16666666666666669
    even = (even * square + 0.04166666666662413) * square + 0.5000000000000001
    series = (odd * r + even) * square + r + 1.0
    return where(x > _NEGLIGIBLE, add_bits(series, into_exponent(rounded)), 0.0)


@inline
def _artanh_series(z: Vector) -> Vector:
    """(2 artanh s − 2s)/s³ at z = s², for s up to (√2 − 1)/(√2 + 1)."""
    series = ((0.14616585424888623 * z + 0.15331710618210773) * z + 0.18182889455674947) * z
    series = (((series + 0.22222211130259878) * z + 0.2857142862600327) * z + 0.39999999999899444) * z
    return series + 0.666666666666667


@inline
def log(x: Vector) -> Vector:
    """log(x) for finite x, and LOG_ZERO at 0. With x = m 2ⁿ, log m is 2 artanh((m − 1)/(m + 1))."""
    biased = out_of_exponent(x * _SQRT2)
    twos = add_bits(biased, 2.0**52) - (2.0**52 + 1023)
    m = add_bits(subtract_bits(x, into_exponent(biased)), 1.0)
    s = (m - 1.0) / (m + 1.0)
    series = _artanh_series(s * s) * (s * s) * s + twos * _LN2_LOW
    return where(x > 0.0, twos * _LN2_HIGH + (series + 2.0 * s), LOG_ZERO)


@inline
def exp_each(x: Buffer, n: int) -> None:
    """Exponentiate the first n vectors in place, and one more if n is odd. The CPU overlaps the two of a pair."""
    for i in range(0, n, 2):
        x[i], x[i + 1] = exp(x[i]), exp(x[i + 1])


@inline
def log1p(x: Vector) -> Vector:
    """log(1 + x). The second term corrects for the rounding of 1 + x, which matters for a small x."""
    rounded = 1.0 + x
    return log(rounded) + (x - (rounded - 1.0)) / rounded


@inline
def log1p_quotients(x: Vector) -> tuple[Vector, Vector, Vector]:
    """For x >= 0: log(1 + x)/x, then (1 − that)/x, and minus the first one's derivative. None cancels near 0."""
    inverse, is_small = 1.0 / (1.0 + x), x < _SQRT2 - 1
    over = 1.0 / where(is_small, 2.0 + x, x)
    s = where(is_small, x * over, 0.0)
    near, far = (1.0 - s * over * _artanh_series(s * s)) * over, log(1.0 + x) * over
    return (
        where(is_small, 1.0 - x * near, far),
        where(is_small, near, (1.0 - far) * over),
        where(is_small, inverse - near, (far - inverse) * over),
    )
