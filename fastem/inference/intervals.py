"""Confidence intervals. Each is an array whose last axis is low and high."""

from statistics import NormalDist

import numpy as np

from fastem.inference.covariance import uncertainty
from fastem.inference.local_profile import local_intervals
from fastem.inference.profile import profile_intervals, real_units
from fastem.parallel.workers import Workers
from fastem.solver.chart import chart_of
from fastem.solver.options import SAMPLING
from fastem.solver.protocol import HARD, RIDGE
from fastem.solver.solution import Solution
from fastem.solver.space import Space

INTERVAL_METHODS = ("auto", "wald", "sandwich", "profile")

# The likelihood counts as quadratic where the root deviance at both of Wald's ends is within this share of its due.
_QUADRATIC = 0.05
# That is not even tested for an error on the logit scale below these, unless it or another is near the boundary.
_PRECISE, _PRECISE_DESPITE_BOUNDARY, _NEAR_BOUNDARY = 0.1, 0.03, 0.5
_MOST_REFITTED = 200  # entries of one fit. More are profiled locally, where that is sound


def normal_cutoff(level: float) -> float:
    return -NormalDist().inv_cdf((1 - level) / 2)


def logit_interval(estimate: np.ndarray, stderr: np.ndarray, level: float) -> np.ndarray:
    """Wald's interval on the logit scale. A fixed value, with error 0, is its own interval."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        stretch = np.exp(normal_cutoff(level) * stderr / (estimate * (1 - estimate)))
        ends = [estimate / (estimate + (1 - estimate) * stretch), estimate / (estimate + (1 - estimate) / stretch)]
    return np.where((stderr == 0)[..., None], estimate[..., None], np.stack(ends, axis=-1))


def wald_interval(space: Space, estimate: np.ndarray, stderr: np.ndarray, level: float) -> np.ndarray:
    """On the logit scale for a probability, the log scale for a rate, and its own for a real number."""
    intervals = logit_interval(estimate, stderr, level)
    if not space.is_probability.all():
        margins = normal_cutoff(level) * stderr[..., None] * [-1, 1]
        with np.errstate(over="ignore"):
            stretched = estimate[..., None] * np.exp(margins / np.where(estimate > 0, estimate, 1)[..., None])
        intervals = np.where(space.is_rate[:, None], stretched, intervals)
        intervals = np.where(space.is_real[:, None], estimate[..., None] + margins, intervals)
    return intervals


def confidence_intervals(
    solution: Solution, stderr: np.ndarray, level: float, method: str, workers: Workers
) -> np.ndarray:
    """Of each entry of each fit, by one of INTERVAL_METHODS. `stderr` is the fits' own, (fits, size)."""
    space, theta = solution.problem.space, solution.best.theta
    if solution.covariances is not None and method in ("sandwich", "profile"):
        raise ValueError(f"a fit made in two steps has Wald's intervals only, not {method!r}")
    if method == "sandwich" and solution.options.weight_type != SAMPLING:
        stderr = np.sqrt(uncertainty(solution, workers, covariances=False, sandwich=True).variances)
    wald = wald_interval(space, theta, stderr, level)
    if method in ("wald", "sandwich") or solution.options.method == HARD or solution.covariances is not None:
        return wald
    cutoffs, variances = np.full(theta.shape, normal_cutoff(level) ** 2), stderr**2
    if solution.options.weight_type == SAMPLING:
        variances = uncertainty(solution, workers, covariances=False, sandwich=False).variances
        cutoffs *= _design_effects(solution, stderr, variances)
    margins = normal_cutoff(level) * stderr
    if method == "profile":
        return profile_intervals(solution, wald, np.broadcast_to(space.free, theta.shape), margins, cutoffs, 0, workers)
    wanted = _are_in_doubt(solution, stderr)
    for fit in np.flatnonzero(np.count_nonzero(wanted[:, space.members], axis=1) > _MOST_REFITTED).tolist():
        entries, ends = local_intervals(solution.only(fit), wanted[fit], variances[fit], cutoffs[fit])
        wald[fit, entries], wanted[fit, entries] = ends, False
    return profile_intervals(solution, wald, wanted, margins, cutoffs, _QUADRATIC, workers)


def _are_in_doubt(solution: Solution, stderr: np.ndarray) -> np.ndarray:
    """The entries at a maximum whose likelihood may be far from quadratic."""
    space, theta = solution.problem.space, solution.best.theta
    with np.errstate(divide="ignore", invalid="ignore"):
        logit_errors = np.where(space.free, stderr / np.where(space.is_rate, theta, theta * (1 - theta)), 0)
    logit_errors[:, space.reals] = stderr[:, space.reals] / real_units(chart_of(solution.problem, solution.data))
    is_regular = (logit_errors <= _NEAR_BOUNDARY).all(axis=1, keepdims=True)
    is_precise = logit_errors <= np.where(is_regular, _PRECISE, _PRECISE_DESPITE_BOUNDARY)
    return ~is_precise & (solution.best.status[:, None] <= RIDGE)


def _design_effects(solution: Solution, stderr: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """What sampling weights multiply each entry's deviance by (Rao & Scott 1984), given the model's `variances`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        effects = stderr**2 / variances
    # Few rows bear on an estimate near the boundary, and they may all be light, so Kish's effect is the least.
    return np.fmax(effects, solution.data.weighting_effects[:, None])
