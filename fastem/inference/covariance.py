"""Standard errors and covariances from the observed information."""

from typing import NamedTuple

import numpy as np

from fastem.inference.inversion import INFLATED, invert_information
from fastem.inference.survey import SurveyDesign
from fastem.parallel.workers import Workers, spans
from fastem.problem.data import Data
from fastem.problem.solution import Solution
from fastem.simd.blocks import into_lanes, out_of_lanes, padded
from fastem.simd.compiler import aligned_empty
from fastem.simd.lanes import LANES
from fastem.solver.chart import Chart, chart_of
from fastem.solver.newton import LARGE_REAL
from fastem.solver.protocol import COVARIANCES, HARD, LARGEST_INFORMATION, MAX_ITER, PRECISION, RIDGE, SADDLE, TOLERANCE
from fastem.solver.space import Space

UNDECIDED = -1

# By status, for a solver that did not and did see the information matrix.
_RIDGE_BY_STATUS = np.full((2, MAX_ITER + 1), UNDECIDED, np.int8)
_RIDGE_BY_STATUS[:, [RIDGE, SADDLE]] = 1
_RIDGE_BY_STATUS[1, [TOLERANCE, PRECISION]] = 0

_BATCH_DOUBLES, _FEW_MEMBERS = 1 << 18, 48
_MANY_COVARIANCES = 1 << 17  # too many to hold in idle lanes too


class Uncertainty(NamedTuple):
    on_ridge: np.ndarray  # (fits,)
    variances: np.ndarray  # (fits, size)
    covariances: np.ndarray  # (fits, size, size) if asked for, or else (fits, 0, 0)
    bread: Uncertainty | None = None  # where those are a sandwich's

    @property
    def of_model(self) -> Uncertainty:
        """From the inverse information, whatever the weights mean."""
        return self if self.bread is None else self.bread

    def without_covariances(self) -> Uncertainty:
        bread = None if self.bread is None else self.bread.without_covariances()
        return Uncertainty(self.on_ridge, self.variances.copy(), np.empty((len(self.variances), 0, 0)), bread)


def known_ridges(solution: Solution) -> np.ndarray:
    """1 where a fit is not identified, 0 where it is, and UNDECIDED where only its information can tell."""
    problem, status = solution.problem, solution.best.status
    ridges = _RIDGE_BY_STATUS[int(solution.checked)].take(status)
    if problem.tables is not None:
        ridges[problem.tables.overparameterised(solution.data)] = 1
    if problem.ridges is not None and np.count_nonzero(undecided := ridges == UNDECIDED):
        ridges[undecided & problem.ridges.degenerate(solution.best.theta)] = 1
    if problem.separation is not None:
        ridges[solution.diverging.any(axis=1)] = 1
    return ridges


def uncertainty(solution: Solution, workers: Workers, covariances: bool, sandwich: bool) -> Uncertainty:
    """Fixed entries get 0. Those on the boundary or along a ridge get NaN, and the rest are conditional on them."""
    if (matrices := solution.covariances) is not None:
        known = Uncertainty(known_ridges(solution) > 0, matrices.diagonal(axis1=1, axis2=2), matrices)
    elif sandwich:
        bread = _inverse_information(solution, workers, True)
        if solution.data.clustering is None:
            matrices = _sandwiches(solution, bread.covariances)
        else:
            matrices = np.vstack([_sandwiches(solution.only(s), own[None]) for s, own in enumerate(bread.covariances)])
        known = Uncertainty(bread.on_ridge, matrices.diagonal(axis1=1, axis2=2), matrices, bread)
    else:
        return _inverse_information(solution, workers, covariances)
    return known if covariances else known.without_covariances()


def _sandwiches(solution: Solution, covariances: np.ndarray) -> np.ndarray:
    """White's (1982) covariances, which hold even if the model is wrong."""
    bread, units = np.nan_to_num(covariances), solution.problem.scores.by_unit(solution.data, solution.best.theta)
    robust = SurveyDesign.of(solution).covariance((weights, scores @ bread) for weights, scores in units)
    return np.where(np.isnan(covariances), np.nan, robust)


def covariance_root(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """It is root @ diag(signs) @ root.T, with as few columns as it has rank."""
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    scales = np.where(errors > 0, 1 / np.where(errors > 0, errors, 1), 0)  # so that no column's unit matters
    variances, axes = np.linalg.eigh(covariance * np.outer(scales, scales))
    is_kept = abs(variances) > 1e-14 * abs(variances).max()
    return errors[:, None] * axes[:, is_kept] * np.sqrt(abs(variances[is_kept])), np.sign(variances[is_kept])


def _inverse_information(solution: Solution, workers: Workers, covariances: bool) -> Uncertainty:
    problem, data, theta = solution.problem, solution.data, solution.best.theta
    space, chart = problem.space, chart_of(problem.space, data)
    if not space.has_information:
        sizes = f"{space.n_params:,}"
        if space.ties is not None:
            sizes += f" with {np.count_nonzero(space.free):,} copies"
        raise ValueError(f"standard errors are limited to {LARGEST_INFORMATION:,} free parameters, not {sizes}")
    members, needs_all = space.members, covariances or len(space.reals) > 0
    on_ridge, variances = known_ridges(solution), np.zeros(theta.shape)
    n_kept = space.size if covariances else 0
    matrices = np.zeros((len(theta), n_kept, n_kept))

    def invert(fits: slice) -> None:
        points = chart.inward(theta[fits])
        ridges, diagonal, full, _ = _inverted(
            chart, points, np.arange(fits.start, fits.stop), on_ridge[fits], needs_all, workers
        )
        if not space.is_plain:
            looseness = abs(points[:, space.reals]).max(axis=1, initial=LARGE_REAL) / LARGE_REAL
            stiffness = ridges * data.n_obs[fits] / looseness**2 if len(space.reals) else None
            _to_parameters(chart, theta[fits], diagonal, full, stiffness)
        on_ridge[fits], variances[fits, members] = ridges, diagonal
        if covariances:
            matrices[fits, members[:, None], members] = full

    if solution.options.method == HARD:  # such a fit is not at a maximum of the likelihood
        variances[:] = np.nan
    elif space.n_params:
        workers.map(invert, spans(len(theta), fits_at_once(data, space)))
    variances, boundary = space.spread(variances), solution.at_boundary
    unknown = np.isnan(variances) & ~boundary
    if on_ridge.any():
        unknown = _with_complements(space, unknown, boundary)
        if problem.ridges is not None:
            unknown = np.where(on_ridge[:, None] > 0, problem.ridges.spread(unknown, data), unknown)
    unknown = (unknown | boundary) & space.free
    variances[unknown] = np.nan
    variances[:, ~space.free] = 0
    if covariances:
        matrices = space.spread(space.spread(matrices).swapaxes(1, 2))
        matrices = (matrices + matrices.swapaxes(1, 2)) / 2
        matrices[unknown[:, :, None] | unknown[:, None]] = np.nan
        matrices[:, ~space.free] = matrices[:, :, ~space.free] = 0
    return Uncertainty(on_ridge > 0, variances, matrices)


def fits_at_once(data: Data, space: Space) -> int:
    """How many fits' information matrices to hold together."""
    return max(LANES, _BATCH_DOUBLES // (data.n_covariances(space.size) + 4 * space.size))


def chart_covariances(solution: Solution, chart: Chart, fits: np.ndarray, workers: Workers) -> np.ndarray:
    """Of the members of these fits, in a chart's coordinates. They are NaN for a fit that is not identified."""
    points, on_ridge = chart.inward(solution.best.theta[fits]), np.full(len(fits), UNDECIDED)
    on_ridge, _, covariances, _ = _inverted(chart, points, fits, on_ridge, True, workers)
    covariances[on_ridge > 0] = np.nan
    return covariances


def _inverted(
    chart: Chart, points: np.ndarray, sets: np.ndarray, on_ridge: np.ndarray, needs_all: bool, workers: Workers
) -> Uncertainty:
    """That of the members, at points in a chart."""
    space, likelihood, n, n_members = chart.space, chart.likelihood, len(sets), len(chart.space.members)
    n_inverted, is_large = n_members if needs_all else 0, likelihood.n_covariances(space.size) > _MANY_COVARIANCES
    # A few large matrices are inverted one at a time. For small ones, that is not worth compiling.
    is_alone = n < LANES // 4 and (is_large or n_members > _FEW_MEMBERS)
    width = 1 if is_alone and is_large and (likelihood.takes_one_lane or not space.is_plain) else LANES
    thetas = space.floored(into_lanes(points, width))
    statistics = likelihood.new_statistics(thetas, COVARIANCES)
    likelihood.passes(thetas, statistics, padded(sets, width), COVARIANCES, workers)(n)
    inputs = [thetas, statistics, into_lanes(on_ridge[:, None], width)]
    if is_alone:
        inputs = [np.ascontiguousarray(out_of_lanes(array, n)) for array in inputs]
    outputs = [aligned_empty(len(inputs[0]), size, *inputs[0].shape[2:]) for size in (n_members, n_inverted**2)]
    invert_information(*inputs, chart.packed, chart.places, *outputs)
    ridges, diagonal, full = (array if array.ndim == 2 else out_of_lanes(array, n) for array in (inputs[2], *outputs))
    return Uncertainty(ridges[:, 0], diagonal, full.reshape(n, n_inverted, n_inverted))


def _with_complements(space: Space, unknown: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """A probability cannot move along a ridge alone, so if only one of a simplex is unknown, the others are too."""
    is_lone = space.totals(unknown[:, space.shares].astype(np.int32)) == 1
    spread = unknown.copy()
    spread[:, space.shares] |= is_lone & ~boundary[:, space.shares]
    return space.spread(spread)


def _to_parameters(
    chart: Chart, theta: np.ndarray, variances: np.ndarray, covariances: np.ndarray, stiffness: np.ndarray | None
) -> None:
    """From the members' coordinates in a chart, in place. `stiffness` is the curvature of fits on a ridge, else 0."""
    if stiffness is not None:
        matrix, reals = chart.mixing, slice(chart.packed.bounds[-1], None)
        covariances[:, reals] = matrix @ covariances[:, reals]
        covariances[:, :, reals] = covariances[:, :, reals] @ matrix.T
        own = covariances[:, reals, reals].diagonal(axis1=1, axis2=2)
        variances[:, reals] = np.where(own * stiffness[:, None] < INFLATED * (matrix**2).sum(axis=1), own, np.nan)
    slopes = chart.slopes_at(theta[:, chart.space.members], chart.space.members)
    variances *= slopes**2
    if covariances.size:
        covariances *= slopes[:, :, None] * slopes[:, None]
