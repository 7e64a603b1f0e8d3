"""The solver's step: given a pass's statistics, judge each fit and name its next parameters.

It knows no model. A fit moves by EM steps, which always ascend, and by jumps, which are kept only if the
objective did not fall. It has converged when its estimated distance from the maximum is within `tol`. A
fit that stops improving before that has stalled, and its curvature tells whether on a ridge, on a saddle
or at the limit of precision.
"""

import numpy as np

from fastem.kernels.buffers import Buffer, arena, block, carve, scalars, view
from fastem.kernels.compiler import inline, kernel_with_scratch
from fastem.kernels.elementary import LEAST_POSSIBLE, log
from fastem.kernels.jumps import (
    LONGEST_JUMP,
    MOST_KICKS,
    RISING,
    ROUNDING,
    damp,
    kick,
    land,
    newton_verdict,
    reach_of,
    secant_jump,
    wanted_damping,
)
from fastem.kernels.lanes import LANES, Mask, Vector, any_lane, lane_numbers, maximum, minimum, where
from fastem.kernels.memory import (
    BEST,
    CAUTION,
    FRESH_MEMORY,
    IDLE,
    ITERATIONS,
    JUMPED,
    KICKS,
    LAST_MOVE,
    LEAST_SLOPE,
    MILESTONE,
    MISSES,
    N_NUMBERS,
    SNAP_BELOW,
    SNAPPED,
    STEPPED,
)
from fastem.kernels.newton import (
    EM_IMAGE,
    N_COLUMNS,
    RATIO,
    THETA,
    TOTAL,
    build_information,
    from_tangent,
    m_step,
    solve,
    whiten,
)
from fastem.kernels.protocol import (
    AUTO,
    COUNTS,
    EM,
    FLOOR,
    HARD,
    IMPOSSIBLE,
    LOGLIK,
    MAX_ITER,
    PAUSED,
    PRECISION,
    RIDGE,
    RUNNING,
    SADDLE,
    SIZE,
    TOLERANCE,
    VANISHED,
)
from fastem.kernels.secant import DEPTH

_SLACK = 4e-15  # a smaller relative change of the objective is rounding
_LIFT = 1e-12  # where an EM step restarts a false zero
_NEWTON_PATIENCE, _SECANT_PATIENCE = 8, 40  # passes without progress that make a stall
_MOST_MISSES = 3
# A race looks at its fits every lap of so many passes, and expects so many more laps of each.
_NEWTON_LAP, _NEWTON_HORIZON, _SECANT_LAP, _SECANT_HORIZON = 2, 20.0, 3, 8.0


@inline
def _review(
    memory: Buffer, objective: Vector, size: Vector, slope: Vector, most_misses: int, alive: Mask
) -> tuple[Mask, Mask]:
    """Book the move that led here. Returns where it is accepted, and where to jump on from it anyway.

    In a curved valley a long jump lands on the slope, a little too low. The next one usually mends that.
    """
    slack = _SLACK * (abs(objective) + size)
    gain, jumped = objective - memory[BEST], memory[LAST_MOVE] > STEPPED
    accepted = alive & (~jumped | (gain >= -slack))
    mends = alive & ~accepted & (memory[MISSES] < most_misses) & (slope < 1.0)
    failed = ~(accepted | mends)
    at_once = jumped & accepted & (memory[MISSES] == 0.0)
    caution = memory[CAUTION] * where(failed, 8.0, where(at_once, 0.7, 1.0))
    memory[CAUTION] = minimum(maximum(caution, 0.05), 1e12)
    memory[MISSES] = where(mends, memory[MISSES] + 1.0, 0.0)
    memory[SNAP_BELOW] *= where(~accepted & (memory[LAST_MOVE] == SNAPPED), 0.03, 1.0)
    memory[KICKS] = where(gain > 1e3 * slack, 0.0, memory[KICKS])
    memory[BEST] = where(accepted & (gain > 0.0), objective, memory[BEST])
    memory[ITERATIONS] += where(accepted, 1.0, 0.0)

    # The objective stops changing long before the parameters do, so a shrinking slope is progress too.
    progress = accepted & ((gain > slack) | (slope < 0.5 * memory[LEAST_SLOPE]))
    memory[LEAST_SLOPE] = where(progress, slope, memory[LEAST_SLOPE])
    memory[IDLE] = where(progress, 0.0, memory[IDLE] + 1.0)
    return accepted, mends


@inline
def _noise(objective: Vector, size: Vector) -> Vector:
    """The rounding error of a responsibility, which grows with the log-likelihood of a row."""
    return ROUNDING * maximum(abs(objective) / size, 1.0)


@inline
def _is_outrun(memory: Buffer, accepted: Mask, jobs: np.ndarray, race: tuple, horizon: float, goals: Buffer) -> Mask:
    """Where some more laps like the last would not take a fit clearly past the best of its run."""
    runs, bars, margins = race
    for lane in range(len(jobs)):
        run = runs[jobs[lane]]
        bars[run] = max(bars[run], scalars(memory)[BEST, lane])
    for lane in range(len(jobs)):
        scalars(goals)[lane] = bars[runs[jobs[lane]]] + margins[jobs[lane]]
    gain = memory[BEST] - memory[MILESTONE]
    memory[MILESTONE] = where(accepted, memory[BEST], memory[MILESTONE])
    return accepted & (memory[BEST] + horizon * gain < goals[0])


@inline
def _copy_lane(target: Buffer, target_lane: int, source: Buffer, source_lane: int) -> None:
    for i in range(len(source)):
        scalars(target)[i, target_lane] = scalars(source)[i, source_lane]


@kernel_with_scratch
def advance(
    scratch: np.ndarray,
    n_fits: int,
    n_pass: int,
    thetas: np.ndarray,
    statistics: np.ndarray,
    memories: np.ndarray,
    sets: np.ndarray,
    jobs: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
    masses: np.ndarray,
    places: np.ndarray | None,
    pseudocount: float,
    method: int,
    tol: float,
    max_iter: int,
    race: tuple,
    estimates: np.ndarray,
    logliks: np.ndarray,
    objectives: np.ndarray,
    statuses: np.ndarray,
    n_iterations: np.ndarray,
    n_passes: np.ndarray,
) -> int:
    """Step the first `n_fits` lanes, and return how many still run.

    A finished fit goes to row `job` of the last six arrays, and the last running one takes its lane.
    With `places` (see `build_information`) jumps are Newton's, and without them secant steps.
    """
    n_free = len(members)
    n_tangent = 0 if places is None else n_free - len(masses)
    point, free = carve(arena(scratch, block(thetas, 0)), n_free, N_COLUMNS)
    move, free = carve(free, n_free)
    row, free = carve(free, max(n_free, DEPTH))
    step, free = carve(free, n_tangent)
    information, free = carve(free, n_tangent, n_tangent)
    factor, free = carve(free, n_tangent, n_tangent + 1)
    outcome, free = carve(free, 2)
    if len(free) < 0:
        return len(free) * LANES

    for b in range((n_fits - 1) // LANES, -1, -1):
        theta, stats, memory = block(thetas, b), block(statistics, b), block(memories, b)
        fallback, n_lanes = view(memory, N_NUMBERS), min(LANES, n_fits - b * LANES)
        for i in range(BEST, N_NUMBERS if n_pass == 0 else 0):
            memory[i] = FRESH_MEMORY[i - BEST]
        if pseudocount:  # which rules zeros out
            memory[SNAP_BELOW] = 0.0
        objective, size = stats[LOGLIK], stats[SIZE]
        for i in range(n_free if pseudocount else 0):
            objective += pseudocount * log(theta[members[i]])
        m_step(point, theta, stats, members, bounds, masses, pseudocount)
        slope = whiten(point, size, bounds, masses)
        alive = lane_numbers(size) < n_lanes
        most_misses = _MOST_MISSES if n_tangent and method == AUTO else 0
        accepted, mends = _review(memory, objective, size, slope, most_misses, alive)
        if method != AUTO:  # plain steps can be this slow, and still be getting there
            memory[IDLE] = where(slope > 50 * _noise(objective, size), 0.0, memory[IDLE])
        patience = _SECANT_PATIENCE if places is None else _NEWTON_PATIENCE
        stalled = accepted & (tol > 0) & ((slope < 10 * ROUNDING) | (memory[IDLE] >= patience))

        status = where(stalled, TOLERANCE, RUNNING)
        jumps = snapped = accepted & False
        if n_free and (method == AUTO or (method == EM and tol > 0)):
            if places is None:
                history = view(fallback, n_free)
                length, near = secant_jump(move, history, point, memory, n_pass, accepted, slope, tol, row)
                verdict = where(near, TOLERANCE, where(stalled, PRECISION, RUNNING))
                jumps = accepted & (n_pass > 0)
            else:
                build_information(
                    information, step, point, view(stats, COUNTS + len(theta)), places, bounds, row, factor
                )
                damping = wanted_damping(memory[CAUTION], slope, mends, stalled | (method == EM))
                damping = damp(factor, information, damping, n_tangent, accepted | mends, row)
                solve(factor, step)
                for i in range(n_tangent):
                    step[i] *= 1.0 + damping  # so that heavy damping gives the EM step, not a standstill
                from_tangent(move, step, point, bounds)
                reach = reach_of(move, point)
                verdict = where(accepted, RUNNING, RUNNING)
                jumps = (accepted | mends) & ((n_pass > 0) | (slope < 0.3))
                if any_lane(stalled | (accepted & (2.0 * reach < tol))):
                    verdict = newton_verdict(factor, step, damping, reach, slope, _noise(objective, size), stalled, tol)
                    saddle = (verdict == SADDLE) & (method == AUTO)
                    if any_lane(saddle):
                        kicked = saddle & (memory[KICKS] < MOST_KICKS)
                        kick(move, step, point, bounds, memory, size, kicked, row)
                        verdict = where(kicked, RUNNING, where(saddle, RIDGE, verdict))
                        reach, jumps = reach_of(move, point), jumps | kicked
                length = minimum(LONGEST_JUMP / reach, 1.0) if any_lane(reach > LONGEST_JUMP) else 1.0
            ends = accepted & (verdict < RUNNING)
            probe = ends & (verdict < RIDGE) & (memory[KICKS] == 0.0) & (most_misses > 0)
            snapped, unsettled = land(move, point, memory, length, probe, bounds, masses)
            jumps = ((jumps | ends) & (method == AUTO)) | (ends & snapped)
            status = where(ends & (~unsettled | (memory[IDLE] > _SECANT_PATIENCE)), verdict, RUNNING)

        for s in range(len(masses)):
            status = where((status < RIDGE) & (point[bounds[s], TOTAL] == 0.0), RIDGE, status)
        lap, horizon = (_SECANT_LAP, _SECANT_HORIZON) if places is None else (_NEWTON_LAP, _NEWTON_HORIZON)
        if len(race[0]) and n_pass % lap == 0:
            outrun = _is_outrun(memory, accepted, jobs[b * LANES : b * LANES + n_lanes], race, horizon, outcome)
            status = where(outrun & (status == RUNNING), PAUSED, status)
        status = where(accepted & (status == RUNNING) & (memory[ITERATIONS] >= max_iter), MAX_ITER, status)
        status = where(accepted & ~(objective > LEAST_POSSIBLE), IMPOSSIBLE, status)
        memory[LAST_MOVE] = where(jumps, where(snapped, SNAPPED, JUMPED), STEPPED)
        for i in range(n_free):
            false_zero = (point[i, THETA] <= VANISHED) & (point[i, RATIO] > RISING) & (method != HARD)
            fallback[i] = where(accepted, maximum(point[i, EM_IMAGE], where(false_zero, _LIFT, FLOOR)), fallback[i])
            following = where(jumps, maximum(move[i], FLOOR), fallback[i])
            theta[members[i]] = where(alive & (status == RUNNING), following, point[i, THETA])

        outcome[0], outcome[1] = status, objective
        for lane in range(n_lanes - 1 if any_lane(status < RUNNING) else -1, -1, -1):
            if scalars(outcome)[0, lane] == RUNNING:
                continue
            slot = b * LANES + lane
            job = np.uint64(jobs[slot])
            for p in range(len(theta)):
                value = scalars(theta)[p, lane]
                estimates[job, p] = value if value > VANISHED else 0.0
            statuses[job] = scalars(outcome)[0, lane]
            objectives[job] = scalars(outcome)[1, lane]
            logliks[job] = scalars(stats)[LOGLIK, lane]
            n_iterations[job] = scalars(memory)[ITERATIONS, lane]
            n_passes[job] = n_pass + 1
            n_fits -= 1
            if slot < n_fits:
                jobs[slot], sets[slot] = jobs[n_fits], sets[n_fits]
                _copy_lane(theta, lane, block(thetas, n_fits // LANES), n_fits % LANES)
                _copy_lane(memory, lane, block(memories, n_fits // LANES), n_fits % LANES)
    return n_fits
