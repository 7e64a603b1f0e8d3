"""Confidence intervals. Each is an array whose last axis is low and high."""

import copy
import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from fastem.parallel.workers import Workers
from fastem.solver.driver import Driver
from fastem.solver.options import Options
from fastem.solver.protocol import AUTO, FLOOR
from fastem.solver.search.multistart import MultiStart
from fastem.solver.solution import Solution
from fastem.solver.space import Space

_PROFILING = Options(AUTO, 1e-7, 10_000)


def normal_cutoff(level: float) -> float:
    return -NormalDist().inv_cdf((1 - level) / 2)


def logit_interval(estimate: np.ndarray, stderr: np.ndarray, level: float) -> np.ndarray:
    """Wald's interval on the logit scale. A fixed value, with error 0, is its own interval."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        stretch = np.exp(normal_cutoff(level) * stderr / (estimate * (1 - estimate)))
        ends = [estimate / (estimate + (1 - estimate) * stretch), estimate / (estimate + (1 - estimate) / stretch)]
    return np.where((stderr == 0)[..., None], estimate[..., None], np.stack(ends, axis=-1))


def sandwich_errors(solution: Solution, covariance: np.ndarray) -> np.ndarray:
    """White's (1982) standard errors, which hold even if the model is wrong."""
    bread = np.nan_to_num(covariance)
    variances = sum(
        weights @ (scores @ bread) ** 2 for weights, scores in solution.problem.scores(solution.data, solution.theta)
    )
    return np.where(np.isnan(covariance.diagonal()), np.nan, np.sqrt(variances))


def profile_intervals(solution: Solution, stderr: np.ndarray, level: float, workers: Workers) -> np.ndarray:
    """For each entry of one fit, the values around it that a likelihood-ratio test would not reject."""
    space, theta, cutoff = solution.problem.space, solution.best.theta[0], normal_cutoff(level)
    intervals = np.column_stack([theta, theta])
    simplexes = [
        (space.members[first:stop], mass)
        for first, stop, mass in zip(space.bounds, space.bounds[1:], space.masses, strict=False)
    ]
    # Of two entries that sum to a constant, one tells the other.
    ends = [(entry, side, side * mass) for own, mass in simplexes for entry in own[len(own) == 2 :] for side in (0, 1)]

    def find(end: tuple[int, int, float]) -> None:
        entry, side, limit = end
        guess = cutoff * stderr[entry] if stderr[entry] > 0 else min(1 / solution.data.n_obs[0], 0.01)
        root_deviance = _profile(solution, entry, workers)
        intervals[entry, side] = _crossing(root_deviance, theta[entry], limit, min(guess, 0.1), cutoff)

    workers.map(find, ends)
    for own, mass in simplexes:
        if len(own) == 2:
            intervals[own[0]] = mass - intervals[own[1], ::-1]
    return intervals


def _profile(solution: Solution, entry: int, workers: Workers) -> Callable[[float], float]:
    """The square root of the deviance with `entry` held at a value.

    Each refit starts from the nearest one on the estimate's side, so components keep their identity.
    """
    space, estimate = solution.problem.space, solution.best.theta[0]
    centre = space.normalise(np.ones(space.size))
    found = {float(estimate[entry]): (estimate, 0.0)}

    def root_deviance(value: float) -> float:
        if value not in found:
            held = copy.copy(solution.problem)
            held.space = Space(
                space.simplex, np.where(np.arange(space.size) == entry, value, space.fixed), space.pseudocount
            )
            inside = [known for known in found if abs(known - estimate[entry]) <= abs(value - estimate[entry])]
            nearest = held.space.normalise(found[min(inside, key=lambda known: abs(known - value))][0] + FLOOR)
            # The second start is off the boundary, where the first may be held at a lower maximum.
            starts = held.space.normalise(np.array([nearest, 0.7 * nearest + 0.3 * centre]))
            refits = MultiStart(Driver(held, solution.data, _PROFILING, workers))
            refits.climb(refits.everyone, starts[None])
            theta = refits.best.theta[0]
            prior = space.pseudocount * np.log(np.maximum(theta[space.members], FLOOR)).sum()
            deviance = 2 * (solution.best.objective[0] - refits.best.loglik[0] - prior)
            found[value] = theta, math.sqrt(min(max(deviance, 0), 1e4))
        return found[value][1]

    return root_deviance


def _crossing(function: Callable[[float], float], start: float, limit: float, step: float, cutoff: float) -> float:
    """Walk from `start` towards `limit` to where a roughly linear `function` first reaches `cutoff`."""
    from scipy.optimize import brentq

    def excess(distance: float) -> float:
        return function(limit if distance == room else start + math.copysign(distance, limit - start)) - cutoff

    inside, room = 0.0, abs(limit - start)
    while inside < room:
        trial = min(inside + max(step, 1e-16), room)
        if (short := -excess(trial)) <= 0:
            return start + math.copysign(brentq(excess, inside, trial, xtol=1e-16, rtol=1e-6), limit - start)
        inside, step = trial, min(trial * min(1.2 * cutoff / max(cutoff - short, 1e-9) - 1, 3), 0.1)
    return limit
