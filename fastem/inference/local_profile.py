"""Profile intervals for a model of many small probability vectors, such as groups' weights or raters' errors.

Each vector bears on few rows, or little on any, so moving it hardly moves the others. An end is then found by refitting
that vector alone, on its own rows. The cut-off is raised by what estimating the others adds to the variance.
"""

import math

import numpy as np

from fastem.problem.roles import LocalLikelihood
from fastem.problem.solution import Solution
from fastem.simd.compiler import helper, kernel
from fastem.solver.protocol import FLOOR

_MOST_INFLATION = 2.0  # of a variance, past which an entry needs refits of the whole model
_MOST_ROUNDS, _CLOSE = 60, 1e-5  # of the search for an end, and the share of the cut-off that ends it
_MOST_STEPS, _LEAST_GAIN = 300, 1e-4  # of EM within a vector
_OFF_ZERO = 0.01


def local_intervals(
    solution: Solution, wanted: np.ndarray, variances: np.ndarray, cutoffs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For one fit: those of the `wanted` entries that can be profiled locally, and their intervals."""
    space, theta = solution.problem.space, solution.theta
    intervals, inflations = np.full((space.size, 2), np.nan), np.full(space.size, np.nan)
    simplexes = np.unique(space.simplex[space.shares[wanted[space.shares]]])
    likelihoods = [
        local.with_prior(space.pseudocount)
        for local in solution.problem.scores.local_likelihoods(solution.data, space.off_zero(theta), simplexes)
        if (space.repeats[local.members] == 1).all()
    ]
    for local in likelihoods:
        inflations[local.members] = variances[local.members] / _variances(local, theta[local.members])
    # An estimate on the boundary has no variance, and takes after the rest.
    typical = np.median(inflations[inflations > 0]) if (inflations > 0).any() else 1.0
    inflations = np.maximum(np.where(inflations > 0, inflations, typical), 1)
    for members, weights, rest, slopes in likelihoods:
        own = np.where(wanted[members] & (inflations[members] < _MOST_INFLATION), cutoffs[members], np.nan)
        ends, scratch = np.empty((len(members), 2)), np.empty((2, len(members)))
        _find_ends(weights, rest, slopes, theta[members], own * inflations[members], scratch, ends)
        intervals[members] = ends
    entries = np.flatnonzero(~np.isnan(intervals[:, 0]))
    return entries, intervals[entries]


def _variances(local: LocalLikelihood, estimates: np.ndarray) -> np.ndarray:
    """Given all other vectors. NaN on the boundary, and where the rows leave the vector open."""
    variances, inside = np.full(len(estimates), np.nan), np.flatnonzero(estimates > 0)
    if len(inside) > 1:
        contrasts = np.vstack([np.eye(len(inside) - 1), -np.ones(len(inside) - 1)])
        scores = local.slopes[:, inside] @ contrasts / (local.rest + local.slopes @ estimates)[:, None]
        values, axes = np.linalg.eigh(scores.T @ (local.weights[:, None] * scores))
        if values[0] > 1e-12 * values[-1]:
            variances[inside] = (contrasts @ axes) ** 2 @ (1 / values)
    return variances


@kernel
def _find_ends(
    weights: np.ndarray,
    rest: np.ndarray,
    slopes: np.ndarray,
    estimates: np.ndarray,
    cutoffs: np.ndarray,
    scratch: np.ndarray,
    ends: np.ndarray,
) -> None:
    """The values of each entry at which the deviance is its cut-off, by Newton's method within a bracket."""
    probs, gradient = scratch[0], scratch[1]
    mass, top = 0.0, _evaluate(weights, rest, slopes, estimates, gradient)
    for estimate in estimates:
        mass += estimate
    for entry in range(len(estimates)):
        for side in range(2):
            inside, outside, value = estimates[entry], side * mass, side * mass
            for c in range(len(estimates)):
                probs[c] = estimates[c]
            for n_round in range(0 if np.isnan(cutoffs[entry]) or inside == outside else _MOST_ROUNDS):
                loglik, slope = _refit(weights, rest, slopes, probs, gradient, entry, value, mass)
                excess = 2 * (top - loglik) - cutoffs[entry]
                if abs(excess) < _CLOSE * cutoffs[entry] or (excess < 0 and n_round == 0):
                    break
                inside, outside = (value, outside) if excess < 0 else (inside, value)
                aim = value + excess / (2 * slope)
                # Near a limit the deviance is a logarithm, on which Newton's steps are tiny.
                is_sound = n_round > 0 and (aim - inside) * (aim - outside) < 0
                value = aim if is_sound else (inside + outside) / 2
            ends[entry, side] = np.nan if np.isnan(cutoffs[entry]) else value


@helper
def _refit(
    weights: np.ndarray,
    rest: np.ndarray,
    slopes: np.ndarray,
    probs: np.ndarray,
    gradient: np.ndarray,
    entry: int,
    value: float,
    mass: float,
) -> tuple[float, float]:
    """Maximise by EM with one entry held at a value. Returns the log-likelihood, and its slope in that value."""
    loglik = mean = 0.0
    for c in range(len(probs)):
        probs[c], gradient[c] = probs[c] + _OFF_ZERO * (mass - value) + FLOOR, 1.0
    for _ in range(_MOST_STEPS):
        total = 0.0
        for c in range(len(probs)):
            probs[c] = 0.0 if c == entry else probs[c] * gradient[c] + FLOOR
            total += probs[c]
        for c in range(len(probs)):
            probs[c] = max(value if c == entry else probs[c] / total * (mass - value), FLOOR)
        loglik = _evaluate(weights, rest, slopes, probs, gradient)
        mean = steepest = 0.0
        for c in range(len(probs)):
            if c != entry:
                mean += gradient[c] * probs[c] / max(mass - value, FLOOR)
                steepest = max(steepest, gradient[c])
        if (mass - value) * (steepest - mean) < _LEAST_GAIN:  # which bounds what is left to gain
            break
    return loglik, gradient[entry] - mean


@helper
def _evaluate(
    weights: np.ndarray, rest: np.ndarray, slopes: np.ndarray, probs: np.ndarray, gradient: np.ndarray
) -> float:
    """The log-likelihood, and in `gradient` its gradient."""
    loglik = 0.0
    for c in range(len(probs)):
        gradient[c] = 0.0
    for i in range(len(weights)):
        likelihood = rest[i]
        for c in range(len(probs)):
            likelihood += slopes[i, c] * probs[c]
        loglik += weights[i] * math.log(likelihood)
        for c in range(len(probs)):
            gradient[c] += weights[i] * slopes[i, c] / likelihood
    return loglik
