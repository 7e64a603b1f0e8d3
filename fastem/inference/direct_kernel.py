"""A step towards the end of a profile interval, which needs a plain pass and the fit's own covariance.

An end is where the deviance equals the cut-off, and the gradient is normal to the surface on which the profiled value
is held (Venzon & Moolgavkar 1988). A step mends both. It is taken in u, which is the root of a probability or a rate,
and a real number itself, because there the information changes least on the way from the estimate. A zero stays where
it is, so an end at which it has come loose has not been found.
"""

from typing import NamedTuple

import numpy as np

from fastem.simd.buffers import Buffer, block, carve, dot, scalars, view
from fastem.simd.compiler import inline
from fastem.simd.lanes import LANES, Mask, any_lane, lane_numbers, maximum, sqrt, where
from fastem.solver.ascents import Ascents
from fastem.solver.batch import Batch, Race, Rules
from fastem.solver.loop import looping, retire
from fastem.solver.m_step import PackedSpace, log_prior, m_step
from fastem.solver.memory import ITERATIONS, N_NUMBERS
from fastem.solver.protocol import COUNTS, FLOOR, LOGLIK, MAX_ITER, RUNNING, TOLERANCE

# An end's row of `Targets.aims`, which is also its memory from N_NUMBERS on, has these numbers. Then come the
# derivative in u of what is profiled, the covariance times that, which points outwards, and last the most that an
# M step may multiply each member by.
TOP, ROOT_CUTOFF, PROMISED, N_AIMS = range(4)  # PROMISED is twice the gain that the last step expected

_LEVEL_ERROR = 30  # times `tol`, in the root deviance: the step that mends it leaves about its square
_HOPELESS = 4.0  # cut-offs that a step promises to gain


class Targets(NamedTuple):
    aims: np.ndarray
    owners: np.ndarray  # each end's matrix
    covariances: np.ndarray  # in u: (matrices, columns // LANES × members, LANES)


@inline
def _step(
    free: Buffer,
    n_fits: int,
    n_pass: int,
    given: tuple,
    batch: Batch,
    space: PackedSpace,
    rules: Rules,
    race: Race,
    ended: Ascents,
) -> int:
    """An end that is found has the status TOLERANCE, and as its objective the root deviance's slope along its aim."""
    targets, n = Targets(*given), len(space.members)
    roots, free = carve(free, n)
    gradient, free = carve(free, n)
    normal, free = carve(free, n)
    move, free = carve(free, n + LANES)
    spare, free = carve(free, 2)
    if len(free) < 0:
        return len(free) * LANES
    for b in range((n_fits - 1) // LANES, -1, -1):
        theta, statistics, memory = block(batch.thetas, b), block(batch.statistics, b), block(batch.memories, b)
        jobs, aims = batch.jobs[b * LANES : min(n_fits, (b + 1) * LANES)], view(memory, N_NUMBERS)
        for lane in range(LANES if n_pass == 0 else 0):
            for i in range(len(aims)):
                scalars(aims)[i, lane] = targets.aims[jobs[min(lane, len(jobs) - 1)], i]
        held, outwards, ceilings = view(aims, N_AIMS), view(aims, N_AIMS + n), view(aims, N_AIMS + 2 * n)
        has_loose_zero = _locate(roots, gradient, normal, theta, view(statistics, COUNTS), held, ceilings, space)

        slope, overlap = dot(gradient, outwards, n), dot(normal, outwards, n)
        for i in range(n):
            gradient[i] -= slope / overlap * normal[i]
        _times_covariances(move, gradient, targets, jobs)
        promised = dot(gradient, move, n)
        deviance = 2.0 * (aims[TOP] - statistics[LOGLIK] - log_prior(theta, space)) - promised
        root = sqrt(maximum(deviance, 0.0))
        length = (root - aims[ROOT_CUTOFF]) * root / slope

        cutoff, alive = aims[ROOT_CUTOFF] * aims[ROOT_CUTOFF], lane_numbers(root) < len(jobs)
        is_sound = (slope < 0.0) & (root > 0.0) & (promised < _HOPELESS * cutoff)
        is_sound &= promised < 2.0 * maximum(aims[PROMISED], rules.tol * cutoff)
        is_found = (promised < rules.tol * cutoff) & (abs(root / aims[ROOT_CUTOFF] - 1.0) < _LEVEL_ERROR * rules.tol)
        has_failed = ~is_sound | (~is_found & (n_pass >= rules.max_iter)) | (is_found & has_loose_zero)
        aims[PROMISED], memory[ITERATIONS] = promised, n_pass
        for i in range(n):
            roots[i] += where(alive & is_sound, move[i] + length * outwards[i], 0.0)
        _square(theta, roots, space)
        spare[0] = where(alive & has_failed, MAX_ITER, where(alive & is_found, TOLERANCE, RUNNING))
        spare[1] = -slope / (overlap * root)
        if any_lane(spare[0] < RUNNING):
            n_fits = retire(scalars(spare), batch, b, n_fits, n_pass, ended)
    return n_fits


advance_to_ends = looping(_step)


@inline
def _locate(
    roots: Buffer,
    gradient: Buffer,
    normal: Buffer,
    theta: Buffer,
    sums: Buffer,
    held: Buffer,
    ceilings: Buffer,
    space: PackedSpace,
) -> Mask:
    """Fill in u, and the gradients along the spheres of the objective and of `held`. Returns where a zero is loose."""
    members, bounds, images, totals = space.members, space.bounds, gradient, normal
    has_loose_zero = False
    m_step(images, totals, theta, sums, space, space.pseudocount)
    for s in range(len(space.masses)):
        shrink, overlap = 1.0 / space.masses[s] if s < space.n_simplexes else 1.0, 0.0
        for i in range(bounds[s], bounds[s + 1]):
            value = theta[members[i]]
            has_loose_zero |= images[i] > ceilings[i] * value
            roots[i] = sqrt(value)
            gradient[i] = 2.0 * shrink * totals[i] * (images[i] - value) / roots[i]
            overlap += held[i] * roots[i]
        for i in range(bounds[s], bounds[s + 1]):
            normal[i] = held[i] - roots[i] * overlap * (shrink if s < space.n_simplexes else 0.0)
    for i in range(bounds[-1], len(members)):
        roots[i], gradient[i], normal[i] = theta[members[i]], sums[members[i]], held[i]
    return has_loose_zero


@inline
def _times_covariances(out: Buffer, x: Buffer, targets: Targets, jobs: np.ndarray) -> None:
    """Lanes may have different matrices, so the vectors here run along a row."""
    n = len(x)
    for first in range(0, n, LANES):
        for lane in range(len(jobs)):
            columns = view(block(targets.covariances, targets.owners[jobs[lane]]), first // LANES * n)
            even = odd = 0.0  # two sums, so that neither waits for the other
            for i in range(0, n - 1, 2):
                even += columns[i] * scalars(x)[i, lane]
                odd += columns[i + 1] * scalars(x)[i + 1, lane]
            if n % 2:
                even += columns[n - 1] * scalars(x)[n - 1, lane]
            out[n + lane] = even + odd
        for i in range(min(LANES, n - first)):
            for lane in range(len(jobs)):
                scalars(out)[first + i, lane] = scalars(out)[n + lane, i]


@inline
def _square(theta: Buffer, roots: Buffer, space: PackedSpace) -> None:
    """From u to the parameters."""
    members, bounds = space.members, space.bounds
    for s in range(len(space.masses)):
        total = 0.0
        for i in range(bounds[s], bounds[s + 1]):
            total += roots[i] * roots[i]
        scale = space.masses[s] / total if s < space.n_simplexes else 1.0
        for i in range(bounds[s], bounds[s + 1]):
            theta[members[i]] = maximum(roots[i] * roots[i] * scale, FLOOR)
    for i in range(bounds[-1], len(members)):
        theta[members[i]] = roots[i]
