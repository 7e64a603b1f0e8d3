"""EM steps with momentum (Nesterov 1983), which take starts near their maxima at little more than a pass each.

They only race. They cannot tell when a fit has converged, and other steps take over from them.
"""

from fastem.simd.buffers import Buffer, block, carve, scalars, view, width_of
from fastem.simd.compiler import inline
from fastem.simd.elementary import LEAST_POSSIBLE, LOG_ZERO
from fastem.simd.lanes import Mask, Vector, any_lane, lane_numbers, maximum, where
from fastem.solver.ascents import Ascents
from fastem.solver.batch import Batch, Race, Rules
from fastem.solver.loop import is_outrun, looping, retire
from fastem.solver.m_step import PackedSpace, log_prior, m_step
from fastem.solver.memory import BEST, ITERATIONS, MISSES, N_NUMBERS, STREAK
from fastem.solver.protocol import COUNTS, FLOOR, IMPOSSIBLE, LOGLIK, MAX_ITER, PAUSED, RUNNING, SLACK

LAP = 4  # passes from one look at the log-likelihood to the next. A lap that gains counts as an iteration
_HORIZON = 8.0  # laps
_LEAST_SHARE = 0.3  # of its EM step, that momentum leaves a probability or a rate
_MOST_MISSES = 2  # laps in a row that lose
_INERTIA = 3.0  # steps after which half of the last one is added


@inline
def _step(
    free: Buffer,
    n_fits: int,
    n_pass: int,
    given: None,
    batch: Batch,
    space: PackedSpace,
    rules: Rules,
    race: Race,
    ended: Ascents,
) -> int:
    images, free = carve(free, len(space.members))
    totals, free = carve(free, len(space.members))
    spare, free = carve(free, 2)
    width = width_of(free)
    if len(free) < 0:
        return len(free) * width
    for b in range((n_fits - 1) // width, -1, -1):
        theta, statistics, memory = block(batch.thetas, b), block(batch.statistics, b), block(batch.memories, b)
        n_lanes = min(width, n_fits - b * width)
        runs = lane_numbers(theta[0]) < n_lanes
        if n_pass % LAP == 0:
            objective = maximum(statistics[LOGLIK] + log_prior(theta, space), LOG_ZERO)
            accepted, status = _book_lap(memory, theta, objective, runs, space, rules, n_pass)
            if len(race.runs):
                is_paused = is_outrun(spare, memory, accepted, batch.jobs, b * width, n_lanes, race, _HORIZON)
                status = where((status == RUNNING) & is_paused, PAUSED, status)
            spare[0], spare[1] = status, objective
            runs &= spare[0] == RUNNING
        m_step(images, totals, theta, view(statistics, COUNTS), space, space.pseudocount)
        _move(theta, memory, images, totals, runs & (memory[MISSES] < _MOST_MISSES), space, n_pass)
        if n_pass % LAP == 0 and any_lane(spare[0] < RUNNING):
            n_fits = retire(scalars(spare), batch, b, n_fits, n_pass, ended)
    return n_fits


advance_by_momentum = looping(_step, judged_every=LAP)


@inline
def _book_lap(
    memory: Buffer, theta: Buffer, objective: Vector, runs: Mask, space: PackedSpace, rules: Rules, n_pass: int
) -> tuple[Mask, Vector]:
    """Returns where the lap is accepted, and the status.

    A fit that keeps losing goes back to its last accepted point, and after a look at that is left to other steps.
    """
    is_back = memory[MISSES] >= _MOST_MISSES
    accepted = runs & ((objective >= memory[BEST] - SLACK * abs(objective)) | is_back | (n_pass == 0))
    memory[BEST] = where(accepted, objective, memory[BEST])
    memory[ITERATIONS] += where(accepted, 1.0, 0.0)
    memory[MISSES] = where(accepted | ~runs, 0.0, memory[MISSES] + 1.0)
    memory[STREAK] = where(accepted, memory[STREAK], 0.0)
    anchor, goes_back = view(memory, N_NUMBERS + len(space.members)), memory[MISSES] >= _MOST_MISSES
    for i in range(len(space.members)):
        anchor[i] = where(accepted, theta[space.members[i]], anchor[i])
        theta[space.members[i]] = where(goes_back, anchor[i], theta[space.members[i]])
    is_spent = accepted & (is_back | (memory[ITERATIONS] >= rules.max_iter))
    return accepted, where(runs & ~(memory[BEST] > LEAST_POSSIBLE), IMPOSSIBLE, where(is_spent, MAX_ITER, RUNNING))


@inline
def _move(
    theta: Buffer, memory: Buffer, images: Buffer, totals: Buffer, runs: Mask, space: PackedSpace, n_pass: int
) -> None:
    """To the EM step, and on by a share of the way from the last one.

    That share grows for as long as the two point the same way (O'Donoghue & Candès 2015).
    """
    members, bounds, last = space.members, space.bounds, view(memory, N_NUMBERS)
    agreement = 0.0
    for i in range(len(members)):
        if n_pass == 0:
            last[i] = images[i]
        agreement += totals[i] * (images[i] - theta[members[i]]) * (images[i] - last[i])
    memory[STREAK] = where(agreement > 0.0, memory[STREAK] + 1.0, 0.0)
    share = memory[STREAK] / (memory[STREAK] + _INERTIA)
    for s in range(len(space.masses)):
        total = 0.0
        for i in range(bounds[s], bounds[s + 1]):
            image = images[i]
            images[i] = target = maximum(image + share * (image - last[i]), _LEAST_SHARE * image)
            last[i] = image
            total += target
        scale = space.masses[s] / total if s < space.n_simplexes else 1.0
        for i in range(bounds[s], bounds[s + 1]):
            theta[members[i]] = where(runs, maximum(images[i] * scale, FLOOR), theta[members[i]])
    for i in range(bounds[-1], len(members)):
        theta[members[i]] = where(runs, images[i] + share * (images[i] - last[i]), theta[members[i]])
        last[i] = images[i]
