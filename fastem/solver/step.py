"""The solver's step: given a pass's statistics, judge each fit and name its next parameters.

A fit moves by EM steps, which ascend, and by jumps, which are kept only if the objective did not fall. It
has converged when its estimated distance from the maximum is within `tol`. A fit that stops improving before that
has stalled, and its curvature tells whether on a ridge, on a saddle or at the limit of precision.
"""

from collections.abc import Callable

import numpy as np

from fastem.simd.buffers import Buffer, block, scalars, view, width_of
from fastem.simd.compiler import inline
from fastem.simd.elementary import LEAST_POSSIBLE
from fastem.simd.lanes import Mask, Vector, any_lane, lane_numbers, maximum, minimum, where
from fastem.solver.ascents import Ascents
from fastem.solver.batch import Batch, Race, Rules, Standing, Workspace, new_workspace
from fastem.solver.jumps import RISING, ROUNDING, land, newton_jump, rounding_noise, secant_jump
from fastem.solver.loop import is_outrun, looping, retire
from fastem.solver.m_step import PackedSpace, log_prior
from fastem.solver.memory import (
    BEST,
    CAUTION,
    ESCAPES,
    IDLE,
    ITERATIONS,
    JUMPED,
    LAST_MOVE,
    LEAST_SLOPE,
    MISSES,
    N_NUMBERS,
    SNAP_BELOW,
    SNAPPED,
    STEPPED,
    STRIDE,
)
from fastem.solver.newton import EM_IMAGE, THETA, lacks_data, locate, whiten
from fastem.solver.protocol import (
    AUTO,
    COUNTS,
    EM,
    FLOOR,
    HARD,
    IMPOSSIBLE,
    LOGLIK,
    MAX_ITER,
    PAUSED,
    RIDGE,
    RUNNING,
    SIZE,
    SLACK,
    TOLERANCE,
    VANISHED,
)

_ESCAPED = 1e3  # a gain of this many slacks means that a saddle has been left
_OVERSHOT, _SHORTENED = 1e3, 0.125  # an EM step that loses this many slacks is cut to this share
_LIFT = 1e-12  # where an EM step restarts a false zero
_LONGEST_PATIENCE = 40  # passes without progress, after which even zeros that have not settled are accepted
_STILL_SLOPING = 50  # times the rounding noise: plain steps can be this slow, and still be getting there
_MOST_RETRIES, _RETRY_SLOPE = 3, 1.0  # from a steeper place, another jump would not make up for a loss
# Caution shortens jumps. It grows quickly when one fails, and falls slowly when one succeeds at once.
_AFTER_FAILURE, _AFTER_SUCCESS, _LEAST_CAUTION, _MOST_CAUTION = 8.0, 0.7, 0.05, 1e12
_AFTER_FALSE_SNAP = 0.03  # the snapping point falls by this when snapping to zero loses


def _stepper(jump: Callable, patience: int, lap: int, horizon: float) -> Callable[..., int]:
    """The step with one kind of jump, which is compiled only when it is first used.

    A fit has stalled after `patience` passes without progress. A race looks at its fits every `lap` passes, and
    expects `horizon` more laps of each.
    """

    @inline
    def step(
        free: Buffer,
        n_fits: int,
        n_pass: int,
        places: np.ndarray | None,
        batch: Batch,
        space: PackedSpace,
        rules: Rules,
        race: Race,
        ended: Ascents,
    ) -> int:
        n_free = len(space.members)
        work, free = new_workspace(free, n_free, 0 if places is None else n_free - space.n_simplexes)
        width = width_of(free)
        if len(free) < 0:
            return len(free) * width
        # Plain EM works a jump out only to learn how far the maximum is, so without a `tol` it needs none.
        needs_jump = n_free > 0 and (rules.method == AUTO or (rules.method == EM and rules.tol > 0))
        for b in range((n_fits - 1) // width, -1, -1):
            theta, statistics, memory = block(batch.thetas, b), block(batch.statistics, b), block(batch.memories, b)
            n_lanes = min(width, n_fits - b * width)
            standing = _review(work, memory, theta, statistics, space, rules, patience, n_lanes)
            if needs_jump:
                covariances = view(statistics, COUNTS + len(theta))
                length, jumps, verdict = jump(work, memory, standing, covariances, places, space, rules, n_pass)
                jumps, snapped, verdict = _aim(work, memory, standing, length, jumps, verdict, space, rules)
            else:
                jumps = snapped = standing.accepted & False
                verdict = where(standing.stalled, TOLERANCE, RUNNING)
            status = _judge(work, memory, standing, verdict, rules)
            if len(race.runs) and n_pass % lap == 0:
                is_paused = is_outrun(
                    work.spare, memory, standing.accepted, batch.jobs, b * width, n_lanes, race, horizon
                )
                status = where((status == RUNNING) & is_paused, PAUSED, status)
            _move(work, memory, theta, standing, status, jumps, space, rules)
            memory[LAST_MOVE] = where(jumps, where(snapped, SNAPPED, JUMPED), STEPPED)
            if any_lane(status < RUNNING):
                work.spare[0], work.spare[1] = status, standing.objective
                n_fits = retire(scalars(work.spare), batch, b, n_fits, n_pass, ended)
        return n_fits

    return looping(step)


advance_by_newton = _stepper(newton_jump, patience=8, lap=2, horizon=20.0)
advance_by_secant = _stepper(secant_jump, patience=_LONGEST_PATIENCE, lap=3, horizon=8.0)


@inline
def _review(
    work: Workspace,
    memory: Buffer,
    theta: Buffer,
    statistics: Buffer,
    space: PackedSpace,
    rules: Rules,
    patience: int,
    n_lanes: int,
) -> Standing:
    """Take the M step, and book the move that led here.

    In a curved valley a long jump lands on the slope, a little too low. The next one usually makes up for that.
    """
    objective, size = statistics[LOGLIK] + log_prior(theta, space), statistics[SIZE]
    if space.pseudocount:
        memory[SNAP_BELOW] = 0.0  # a prior rules zeros out
    locate(work.point, theta, statistics, space)
    slope = whiten(work.point, size, space) if rules.method == AUTO or rules.tol > 0 else 1.0

    alive, slack = lane_numbers(size) < n_lanes, SLACK * (abs(objective) + size)
    gain, jumped = objective - memory[BEST], memory[LAST_MOVE] > STEPPED
    overshot = ~jumped & (gain < -_OVERSHOT * slack) & _have_checked_moved(work, memory, space)
    overshot &= rules.method != HARD  # whose steps need not raise this objective
    memory[STRIDE] *= where(overshot & (rules.method == EM), _SHORTENED, 1.0)
    accepted = alive & ~overshot & (~jumped | (gain >= -slack))
    most_retries = _MOST_RETRIES if _jumps_by_newton(work, rules) else 0
    retries = alive & jumped & ~accepted & (memory[MISSES] < most_retries) & (slope < _RETRY_SLOPE)
    at_once = jumped & accepted & (memory[MISSES] == 0.0)
    caution = memory[CAUTION] * where(
        jumped & ~(accepted | retries), _AFTER_FAILURE, where(at_once, _AFTER_SUCCESS, 1.0)
    )
    memory[CAUTION] = minimum(maximum(caution, _LEAST_CAUTION), _MOST_CAUTION)
    memory[MISSES] = where(retries, memory[MISSES] + 1.0, 0.0)
    memory[SNAP_BELOW] *= where(~accepted & (memory[LAST_MOVE] == SNAPPED), _AFTER_FALSE_SNAP, 1.0)
    memory[ESCAPES] = where(gain > _ESCAPED * slack, 0.0, memory[ESCAPES])
    memory[BEST] = where(accepted & (gain > 0.0), objective, memory[BEST])
    memory[ITERATIONS] += where(accepted, 1.0, 0.0)

    # The objective stops changing long before the parameters do, so a halved slope is progress too.
    progress = accepted & ((gain > slack) | (slope < 0.5 * memory[LEAST_SLOPE]))
    memory[LEAST_SLOPE] = where(progress, slope, memory[LEAST_SLOPE])
    memory[IDLE] = where(progress, 0.0, memory[IDLE] + 1.0)
    if rules.method != AUTO:
        memory[IDLE] = where(slope > _STILL_SLOPING * rounding_noise(objective, size), 0.0, memory[IDLE])
    stalled = accepted & (rules.tol > 0) & ((slope < 10 * ROUNDING) | (memory[IDLE] >= patience))
    return Standing(objective, size, slope, alive, accepted, retries, stalled)


@inline
def _have_checked_moved(work: Workspace, memory: Buffer, space: PackedSpace) -> Mask:
    """From the last accepted point, if there is one."""
    anchor, distance = view(memory, N_NUMBERS + len(space.members)), 0.0
    for i in range(space.first_checked, len(space.members)):
        distance += abs(work.point[i, THETA] - anchor[i - space.first_checked])
    return (memory[BEST] > LEAST_POSSIBLE) & (distance > 0.0)


@inline
def _jumps_by_newton(work: Workspace, rules: Rules) -> bool:
    return len(work.step) > 0 and rules.method == AUTO


@inline
def _aim(
    work: Workspace,
    memory: Buffer,
    standing: Standing,
    length: Vector,
    jumps: Mask,
    verdict: Vector,
    space: PackedSpace,
    rules: Rules,
) -> tuple[Mask, Mask, Vector]:
    """Put a jump's target in `work.move`. Returns where to take it, where it snaps to zero, and the verdict.

    Plain EM takes a jump only to end on a zero.
    """
    ends = standing.accepted & (verdict < RUNNING)
    probe = ends & (verdict < RIDGE) & (memory[ESCAPES] == 0.0) & _jumps_by_newton(work, rules)
    snapped, unsettled = land(work, memory, length, probe, space)
    jumps = ((jumps | ends) & (rules.method == AUTO)) | (ends & snapped)
    return jumps, snapped, where(ends & (~unsettled | (memory[IDLE] > _LONGEST_PATIENCE)), verdict, RUNNING)


@inline
def _judge(work: Workspace, memory: Buffer, standing: Standing, verdict: Vector, rules: Rules) -> Vector:
    """The verdict, unless a parameter has no data, the budget is spent or the data are impossible."""
    status = verdict
    if any_lane(status < RIDGE):
        status = where((status < RIDGE) & lacks_data(work.point, len(work.move)), RIDGE, status)
    is_spent = standing.accepted & (status == RUNNING) & (memory[ITERATIONS] >= rules.max_iter)
    status = where(is_spent, MAX_ITER, status)
    return where(standing.accepted & ~(standing.objective > LEAST_POSSIBLE), IMPOSSIBLE, status)


@inline
def _move(
    work: Workspace,
    memory: Buffer,
    theta: Buffer,
    standing: Standing,
    status: Vector,
    jumps: Mask,
    space: PackedSpace,
    rules: Rules,
) -> None:
    """Send the running fits to their jump's target, or else to the EM step from their last accepted point.

    Where that step only follows a guess at the curvature and has lost, it is shortened.
    """
    point, fallback, anchor = work.point, view(memory, N_NUMBERS), view(memory, N_NUMBERS + len(space.members))
    for i in range(len(space.members)):
        em_image, target = point[i, EM_IMAGE], work.move[i]
        if i >= space.first_checked:
            em_image = point[i, THETA] + memory[STRIDE] * (em_image - point[i, THETA])
            last = where(standing.accepted, point[i, THETA], anchor[i - space.first_checked])
            anchor[i - space.first_checked] = last
            fallback[i] = where(memory[LAST_MOVE] == STEPPED, last + _SHORTENED * (fallback[i] - last), fallback[i])
        if i < space.bounds[-1]:
            false_zero = (point[i, THETA] <= VANISHED) & (em_image > RISING * point[i, THETA]) & (rules.method != HARD)
            em_image, target = maximum(em_image, where(false_zero, _LIFT, FLOOR)), maximum(target, FLOOR)
        fallback[i] = where(standing.accepted, em_image, fallback[i])
        following = where(jumps, target, fallback[i])
        theta[space.members[i]] = where(standing.alive & (status == RUNNING), following, point[i, THETA])
