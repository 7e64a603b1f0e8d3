"""The four distributions, with their derivatives in η, the logit or logarithm of the mean, and in λ, the dispersion's.

Each fills its figures of one value: out[figure, 0]. A total is what the solver takes for the curvature, or for a
probability or rate, the total or the exposure of counts that give its score. It is near the information, and no
less than keeps those counts from being negative.
"""

from fastem.families.glm.rising import BEND, BY_A, BY_B, LOG, N_FIGURES
from fastem.simd.buffers import Buffer, view
from fastem.simd.compiler import inline
from fastem.simd.elementary import exp, log1p, log1p_quotients
from fastem.simd.lanes import Vector, maximum, minimum, where

# Derivatives in η, then in λ. The first of all holds η, and then the log-density.
DENSITY, SCORE, TOTAL, CURVATURE, SPREAD_SCORE, SPREAD_TOTAL, CROSSED, SPREAD_CURVATURE, N_PLANES = range(9)
LARGEST_LOG_RATE = 150.0


@inline
def chances_at(eta: Vector) -> tuple[Vector, Vector, Vector]:
    """Of heads and of tails, and the lesser's odds."""
    odds = exp(-abs(eta))
    greater = 1.0 / (1.0 + odds)
    return where(eta > 0.0, greater, odds * greater), where(eta > 0.0, odds * greater, greater), odds


@inline
def _write_counts(out: Buffer, count: Vector, expected: Vector, has_effects: bool) -> None:
    """With the mean of the two for a curvature, a step is nearly the logarithm of their ratio, and at most 2."""
    out[SCORE, 0], out[TOTAL, 0] = count - expected, 0.5 * (count + expected) if has_effects else expected


@inline
def binomial(out: Buffer, heads: Vector, tails: Vector, eta: Vector, has_effects: bool) -> None:
    p, q, odds = chances_at(eta)
    out[DENSITY, 0] = where(eta > 0.0, -tails, heads) * eta - (heads + tails) * log1p(odds)
    out[CURVATURE, 0] = -(heads + tails) * p * q
    out[SCORE, 0] = q * heads - p * tails
    out[TOTAL, 0] = 0.5 * (q * heads + p * tails) if has_effects else heads + tails


@inline
def poisson(out: Buffer, count: Vector, exposure: Vector, eta: Vector, has_effects: bool) -> None:
    mean = exposure * exp(minimum(eta, LARGEST_LOG_RATE))
    out[DENSITY, 0], out[CURVATURE, 0] = count * minimum(eta, LARGEST_LOG_RATE) - mean, -mean
    _write_counts(out, count, mean, has_effects)


@inline
def _any(n: Vector) -> Vector:
    return minimum(n, 1.0)


@inline
def beta_binomial(
    out: Buffer, heads: Vector, tails: Vector, chances: tuple, inverses: tuple, rising: Buffer, has_effects: bool
) -> None:
    """`inverses` are of ρ and 1 − ρ. `rising` is for heads, tails and tosses, from p, q and 1 times 1 − ρ."""
    (p, q), (over_rho, over_rest), tosses = chances, inverses, heads + tails
    of_heads, of_tails, of_tosses = rising, view(rising, N_FIGURES), view(rising, 2 * N_FIGURES)
    by_p, by_q = _any(heads) + of_heads[BY_A], _any(tails) + of_tails[BY_A]
    out[DENSITY, 0] = of_heads[LOG] + of_tails[LOG] - of_tosses[LOG]
    out[CURVATURE, 0] = q * q * of_heads[BEND] + p * p * of_tails[BEND] - p * q * (by_p + by_q)
    out[SCORE, 0] = slope = q * by_p - p * by_q
    worth = minimum(tosses, over_rho)  # in independent tosses, nearly
    if has_effects:
        out[TOTAL, 0] = maximum(0.5 * abs(slope), p * q * worth)
    else:
        out[TOTAL, 0] = maximum(slope / where(slope > 0.0, q, -p), worth)

    # Of two forms of the score, this takes the one with the smaller terms.
    by_rest = (_any(tosses) - _any(heads) - _any(tails)) + (of_tosses[BY_A] - of_heads[BY_A] - of_tails[BY_A])
    score = where(tosses * over_rest > over_rho, by_rest, of_heads[BY_B] + of_tails[BY_B] - of_tosses[BY_B])
    least = score * where(score > 0.0, over_rest, -over_rho)
    out[SPREAD_SCORE, 0], out[SPREAD_TOTAL, 0] = score, maximum(0.5 * (least + minimum(tosses - 1.0, over_rho)), least)
    out[CROSSED, 0] = p * of_tails[BEND] - q * of_heads[BEND]
    out[SPREAD_CURVATURE, 0] = of_heads[BEND] + of_tails[BEND] - of_tosses[BEND]


@inline
def negative_binomial(
    out: Buffer, count: Vector, mean: Vector, eta: Vector, alpha: Vector, rising: Buffer, has_effects: bool
) -> None:
    """`rising` has the figures of the count, from 1 by α."""
    excess = alpha * mean
    shrink, (quotient, _, slope) = 1.0 / (1.0 + excess), log1p_quotients(excess)
    share, gain = excess * shrink, mean * (excess * slope)
    out[DENSITY, 0] = rising[LOG] + count * (eta - excess * quotient) - mean * quotient
    out[CURVATURE, 0] = -(mean * shrink + count * share) * shrink
    _write_counts(out, count * shrink, mean * shrink, has_effects)

    score = gain + where(excess > 1.0, count * shrink - _any(count) - rising[BY_A], rising[BY_B] - count * share)
    out[SPREAD_SCORE, 0], out[SPREAD_TOTAL, 0] = score, maximum(0.5 * (share + maximum(-score, 0.0)), -score)
    out[CROSSED, 0] = crossed = (mean - count) * shrink * share
    out[SPREAD_CURVATURE, 0] = rising[BEND] + crossed - gain
