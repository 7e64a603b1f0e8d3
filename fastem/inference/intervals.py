"""Confidence intervals. Each is an array whose last axis is low and high."""

import numpy as np

from fastem.inference import reference
from fastem.inference.covariance import Uncertainty, uncertainty
from fastem.inference.local_profile import local_intervals
from fastem.inference.profile import profile_intervals, real_units
from fastem.parallel.workers import Workers
from fastem.problem.options import SAMPLING
from fastem.problem.solution import Solution
from fastem.solver.chart import chart_of
from fastem.solver.protocol import HARD, RIDGE

INTERVAL_METHODS = ("auto", "wald", "sandwich", "profile")

# The likelihood counts as quadratic where the root deviance at both of Wald's ends is within this share of its due.
_QUADRATIC = 0.05
# It is taken on trust where the error on Wald's scale is below the first of these. Once any error is above the last,
# the fit is near the boundary, and only those below the second are trusted.
_PRECISE, _PRECISE_DESPITE_BOUNDARY, _NEAR_BOUNDARY = 0.1, 0.03, 0.5
_MOST_REFITTED = 200  # entries of one fit. More are profiled locally, where that is sound


def confidence_intervals(
    solution: Solution, known: Uncertainty, level: float, method: str, workers: Workers
) -> np.ndarray:
    """Of each entry of each fit, by one of INTERVAL_METHODS. `known` is the fits' own uncertainty."""
    space, theta, stderr = solution.problem.space, solution.best.theta, np.sqrt(known.variances)
    if solution.covariances is not None and method in ("sandwich", "profile"):
        raise ValueError(f"a fit made in two steps has Wald's intervals only, not {method!r}")
    if method == "sandwich" and solution.options.weight_type != SAMPLING:
        stderr = np.sqrt(uncertainty(solution, workers, covariances=False, sandwich=True).variances)
    reaches = reference.cutoffs(level, solution.data.design_df)[:, None]
    margins = reaches * stderr
    wald = space.blocks.wald_interval(theta, margins)
    if method in ("wald", "sandwich") or solution.options.method == HARD or solution.covariances is not None:
        return wald
    cutoffs, variances = np.full(theta.shape, reaches**2), stderr**2
    if solution.options.weight_type == SAMPLING:
        variances = known.of_model.variances
        cutoffs *= _design_effects(solution, stderr, variances)
    if method == "profile":
        return profile_intervals(solution, wald, np.broadcast_to(space.free, theta.shape), margins, cutoffs, 0, workers)
    wanted = _are_in_doubt(solution, stderr)
    for fit in np.flatnonzero(np.count_nonzero(wanted[:, space.members], axis=1) > _MOST_REFITTED).tolist():
        entries, ends = local_intervals(solution.only(fit), wanted[fit], variances[fit], cutoffs[fit])
        wald[fit, entries], wanted[fit, entries] = ends, False
    return profile_intervals(solution, wald, wanted, margins, cutoffs, _QUADRATIC, workers)


def scaled_errors(solution: Solution, stderr: np.ndarray) -> np.ndarray:
    """On the scale of Wald's intervals, which has no unit. Each is about the inverse root of an effective count."""
    space, theta = solution.problem.space, solution.best.theta
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.where(space.free, stderr / space.blocks.error_scale(theta), 0)
    errors[:, space.reals] /= real_units(chart_of(space, solution.data))
    return errors


def _are_in_doubt(solution: Solution, stderr: np.ndarray) -> np.ndarray:
    """The entries at a maximum whose likelihood may be far from quadratic."""
    errors = scaled_errors(solution, stderr)
    is_regular = (errors <= _NEAR_BOUNDARY).all(axis=1, keepdims=True)
    is_precise = errors <= np.where(is_regular, _PRECISE, _PRECISE_DESPITE_BOUNDARY)
    return ~is_precise & (solution.best.status[:, None] <= RIDGE)


def _design_effects(solution: Solution, stderr: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """What sampling weights multiply each entry's deviance by (Rao & Scott 1984), given the model's `variances`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        effects = stderr**2 / variances
    # Few rows bear on an estimate near the boundary, and they may all be light, so Kish's effect is the least.
    return np.fmax(effects, solution.data.weighting_effects[:, None])
