"""Passes for a solver that steps in the logarithms of variances, and keeps each above its floor.

There a step is of the same size whatever a variance's own, and the likelihood is nearer to a quadratic.
"""

from typing import NamedTuple

import numpy as np

from fastem.parallel.workers import Workers
from fastem.simd.blocks import for_kernel
from fastem.simd.buffers import Buffer, block, triangle, view
from fastem.simd.compiler import aligned_empty, inline
from fastem.simd.elementary import exp, log1p
from fastem.simd.lanes import Vector, maximum, minimum, where
from fastem.solver.compiled_pass import PASS, CompiledPass, Pass, blocks_in_use, chained
from fastem.solver.likelihood import DerivedLikelihood, Likelihood
from fastem.solver.linear import copy_entries
from fastem.solver.protocol import COUNTS, COVARIANCES
from fastem.solver.space import Space

_LARGEST_LOG = 150.0
_STEEPEST_FALL = -1 + 1e-15  # of a variance in one M step, as a share of it


class _Logged(NamedTuple):
    """The variances that are no copies, free ones first."""

    entries: np.ndarray
    least_logs: np.ndarray
    members: np.ndarray  # each free one's number among the space's
    n_shares: int  # after which member i has divisor i − n_shares
    n_members: int
    centring: np.ndarray  # rows of a mean's entry, its member's number, and the entry of the variance about it


class LogVariances(DerivedLikelihood):
    """The `base` takes variances in their units, as a `LinearChart` has them, and this takes their logarithms.

    An M step takes the squares about the means that the pass had. With `recentres` they are about the new means, as in
    textbook EM, but a variance's sum is then not quite its gradient.
    """

    def __init__(self, base: Likelihood, space: Space, recentres: bool) -> None:
        super().__init__(base, base.n_sets)
        assert space.blocks.variances is not None
        entries, means, floors = space.blocks.variances
        number = np.zeros(space.size, np.int64)
        number[space.members] = np.arange(len(space.members))
        pairs = (
            np.unique(space.source[np.column_stack([means, entries])], axis=0) if recentres else np.empty((0, 2), int)
        )
        # A mean that is tied across several variances has no M step in closed form.
        pairs = pairs[space.free[pairs].all(axis=1) & (np.bincount(pairs[:, 0])[pairs[:, 0]] == 1)]
        own = np.flatnonzero(space.source[entries] == entries)
        own = own[np.argsort(~space.free[entries[own]], kind="stable")]
        entries, is_free = entries[own], space.free[entries[own]]
        least_logs = np.where(is_free, np.log(floors[own] / space.blocks.units[entries]), -_LARGEST_LOG)
        centring = np.column_stack([pairs[:, 0], number[pairs[:, 0]], pairs[:, 1]])
        self._logged = _Logged(
            entries, least_logs, number[entries[is_free]], len(space.shares), len(space.members), centring
        )
        self._reported = space.blocks.reported

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        taken = aligned_empty(*thetas.shape)
        blocks = tuple(map(for_kernel, (thetas, taken, statistics)))
        job = tuple(self._logged), *blocks, task == COVARIANCES
        run_pass = self.base.passes(taken, statistics, sets, task, workers)
        stages: list[Pass] = [CompiledPass(_from_logarithms, job), run_pass, CompiledPass(_to_logarithms, job)]
        if self._reported is not None:
            stages.append(
                CompiledPass(copy_entries, (blocks[1], blocks[0], (self._reported.start, self._reported.stop)))
            )
        return chained(*stages)

    def n_statistics(self, size: int, task: int) -> int:
        return self.base.n_statistics(size, task)

    def n_covariances(self, size: int) -> int:
        return self.base.n_covariances(size)


class _Job(NamedTuple):
    logged: tuple
    points: np.ndarray
    taken: np.ndarray  # by the pass
    statistics: np.ndarray
    has_covariances: bool


@inline
def _exponentiate(job: _Job, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    """A point that has jumped below a floor is put back on it."""
    logged, points, taken = _Logged(*job.logged), job.points, job.taken
    for b in range(blocks_in_use(points, n_fits)):
        point, theta = block(points, b), block(taken, b)
        for p in range(len(point)):
            theta[p] = point[p]
        for i, p in enumerate(logged.entries):
            point[p] = minimum(maximum(point[p], logged.least_logs[i]), _LARGEST_LOG)
            theta[p] = exp(point[p])
    return (), 0


@inline
def _map_sums(job: _Job, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    """In place. A variance's divisor becomes whatever makes gradient / divisor the logarithm of its M step."""
    packed, points, taken, statistics, has_covariances = job
    logged = _Logged(*packed)
    for b in range(blocks_in_use(points, n_fits)):
        point, theta, sums = block(points, b), block(taken, b), view(block(statistics, b), COUNTS)
        divisors = view(sums, len(point) - logged.n_shares)
        for row in range(len(logged.centring)):
            mean, member, p = logged.centring[row, 0], logged.centring[row, 1], logged.centring[row, 2]
            sums[p] -= where(divisors[member] > 0.0, 0.5 * sums[mean] * (sums[mean] / divisors[member]), 0.0) / theta[p]
        for i, member in enumerate(logged.members):
            p = logged.entries[i]
            gradient, curvature = sums[p] * theta[p], divisors[member] * theta[p] * theta[p]
            step = log1p(maximum(where(curvature > 0.0, gradient / curvature, 0.0), _STEEPEST_FALL))
            to_floor = logged.least_logs[i] - point[p]
            is_held = step < to_floor
            sums[p] = where(is_held, curvature * to_floor, gradient)
            divisors[member] = where(is_held | (step == 0.0), curvature, gradient / step)
            if has_covariances:
                hessian = view(divisors, logged.n_members)
                _rescale(hessian, member, logged.n_members, where(is_held, 0.0, theta[p]))
                hessian[triangle(member + 1) + member] += where(is_held, -curvature, gradient)
    return (), 0


_from_logarithms, _to_logarithms = PASS.implement(_Job, run=_exponentiate), PASS.implement(_Job, run=_map_sums)


@inline
def _rescale(lower: Buffer, i: int, n: int, factor: Vector) -> None:
    """Row and column i of a symmetric matrix, of which this is the lower triangle."""
    for j in range(i + 1):
        lower[triangle(i + 1) + j] *= factor
    for j in range(i, n):
        lower[triangle(j + 1) + i] *= factor
