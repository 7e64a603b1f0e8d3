"""Jumps beyond the EM step, and the verdict that each kind can give on the point it starts from.

A jump is first a relative change of each free parameter, in `move`; `land` makes it a point.
"""

import numpy as np

from fastem.simd.buffers import Buffer, view
from fastem.simd.compiler import helper, inline
from fastem.simd.lanes import Mask, Vector, any_lane, maximum, minimum, sqrt, where
from fastem.solver.batch import Rules, Standing, Workspace
from fastem.solver.m_step import PackedSpace
from fastem.solver.memory import CAUTION, CURVATURE, ESCAPES, N_NUMBERS, SNAP_BELOW
from fastem.solver.newton import (
    EM_IMAGE,
    FLAT,
    RATIO,
    ROOT,
    SCALE,
    THETA,
    TOTAL,
    build_information,
    factorise,
    from_tangent,
    least_eigenvalue,
    magnitude,
    solve_factored,
)
from fastem.solver.protocol import AUTO, EM, PRECISION, RIDGE, RUNNING, SADDLE, TOLERANCE, VANISHED
from fastem.solver.secant import remember, secant_step

ROUNDING = 2e-16
RISING = 1 + 1e-8  # a zero with a larger r is not a maximum

_LONGEST_JUMP = 0.5  # in any parameter
_STEEP = 0.3  # from a start with a larger slope, the EM step is safer than Newton's
_RETRY_CAUTION, _MOST_DAMPING, _HOPELESS_DAMPING = 3.0, 1e3, 1e20
_HEAVY_DAMPING, _SHARED = 0.1, 0.7  # past the first, a real number is as stiff as this share of its row of A
_TINY_SLOPE = 1e-8  # below this, rounding has a say in the step
_BENT = 1e3  # just off a ridge, the curvature along it is up to this many times the slope
# A saddle is left by this many standard errors, and then by this factor of the last attempt.
_MOST_ESCAPES, _FIRST_ESCAPE, _NEXT_ESCAPE = 4, 0.02, -0.2
_FORGETTING = 1.2  # the least curvature that secant steps have met grows by this in each
_SECANT_WARM_UP = 2  # passes before that curvature means anything

_NEAR_ZERO = 2e-4  # from above this, no jump gets low enough to snap
_LEAST_SHRINK = 0.03  # a jump cuts the root of a parameter by no more
_FALLING, _SPENT = 0.6, 1e-3  # heading for zero: by a jump of this factor, or this far below the snapping point
_UNHELD = 1e-7  # a zero whose r is this close to 1 is not held down by the likelihood
_PROBE_LIFT, _FALSE_ZERO_LIFT = 1e-4, 1e-5
_SEEDLING = 1e-6  # a parameter below this that grows by more than this is far from settled


@inline
def rounding_noise(objective: Vector, size: Vector) -> Vector:
    """The rounding error of a responsibility, which grows with the log-likelihood of a row."""
    return ROUNDING * maximum(abs(objective) / size, 1.0)


@inline
def _reach(work: Workspace, space: PackedSpace) -> Vector:
    """A bound on how far the move changes any parameter, relative to it if it is large."""
    reach = 0.0
    for i in range(space.bounds[-1], len(work.move)):
        reach = maximum(abs(work.move[i]), reach)
    reach /= magnitude(work.point, space)
    for i in range(space.bounds[-1]):
        reach = maximum(abs(work.move[i]) * minimum(work.point[i, ROOT], 1.0), reach)
    return reach


@inline
def _wanted_damping(caution: Vector, standing: Standing, only_judges: Mask) -> Vector:
    """In proportion to the slope, which converges quadratically even onto a ridge (Fan 2003).

    A step that only judges the point is as good as undamped.
    """
    slope = standing.slope
    damping = minimum(where(standing.retries, maximum(caution, _RETRY_CAUTION), caution) * slope, _MOST_DAMPING)
    if any_lane(only_judges | (slope < _TINY_SLOPE)):
        least = ROUNDING / sqrt(maximum(slope, 10 * ROUNDING))  # with less, rounding would push a fit along a ridge
        damping = where(only_judges, minimum(least, FLAT), maximum(damping, least))
    return damping


@inline
def _factorise_damped(work: Workspace, damping: Vector, active: Mask) -> Vector:
    """Factorise A + damping I, raising the damping until that is positive definite. Returns the damping."""
    while True:
        failed = factorise(work.factor, work.information, damping, len(work.step), work.row)
        failed &= active & (damping < _HOPELESS_DAMPING)
        if not any_lane(failed):
            return damping
        damping = where(failed, 4.0 * damping, damping)


@helper
def _newton_verdict(work: Workspace, standing: Standing, damping: Vector, reach: Vector, tol: float) -> Vector:
    """Judge a point by its Newton step and by A's least eigenvalue, whose vector goes to `work.step`."""
    noise = rounding_noise(standing.objective, standing.size)
    damped = least_eigenvalue(work.factor, work.step, standing.stalled & (damping > 10 * FLAT))
    least = damped - damping
    distance = reach * damped / least  # the undamped step is no longer than this
    curved = abs(least) > maximum(_BENT * standing.slope, FLAT)
    # Kantorovich's condition, or rounding's: without either, a Newton step does not measure the distance.
    regular = curved & (least > damping) & (distance < maximum(0.1 * least, 20 * noise / least))
    near = regular & (2.0 * distance + noise / least < tol)
    ending = where(regular, PRECISION, where(curved & (least < -10 * FLAT), SADDLE, RIDGE))
    return where(near, TOLERANCE, where(standing.stalled, ending, RUNNING))


@helper
def _escape(work: Workspace, memory: Buffer, bounds: np.ndarray, size: Vector, escapes: Mask) -> None:
    """Leave a saddle along its direction of ascent: each attempt shorter, and the other way."""
    length = _FIRST_ESCAPE * sqrt(size)
    for tried in range(_MOST_ESCAPES):
        length *= where(memory[ESCAPES] > tried, _NEXT_ESCAPE, 1.0)
    memory[ESCAPES] += where(escapes, 1.0, 0.0)
    from_tangent(work.row, work.step, work.point, bounds)
    for i in range(len(work.move)):
        work.move[i] = where(escapes, length * work.row[i], work.move[i])


@helper
def _row_sum(work: Workspace, j: int, space: PackedSpace) -> Vector:
    """Of A's sizes among the real numbers. Those that go together would overshoot if each took its own whole step."""
    total = 0.0
    for other in range(space.bounds[-1] - space.n_simplexes, len(work.step)):
        total += abs(work.information[max(j, other), min(j, other)])
    return total


@inline
def newton_jump(
    work: Workspace,
    memory: Buffer,
    standing: Standing,
    covariances: Buffer,
    places: np.ndarray,
    space: PackedSpace,
    rules: Rules,
    n_pass: int,
) -> tuple[Vector, Mask, Vector]:
    """Fill `work.move`. Returns how much of it to take, in which lanes, and the verdict."""
    build_information(work.information, work.step, work.point, covariances, places, space, work.row, work.factor)
    moves, bounds = standing.accepted | standing.retries, space.bounds[: space.n_simplexes + 1]
    damping = _wanted_damping(memory[CAUTION], standing, standing.stalled | (rules.method == EM))
    damping = _factorise_damped(work, damping, moves)
    solve_factored(work.factor, work.step)
    for i in range(space.bounds[-1] - space.n_simplexes):
        work.step[i] *= 1.0 + damping  # so that heavy damping gives the EM step, not a standstill
    for i in range(space.bounds[-1], len(space.members)):
        j, bound = i - space.n_simplexes, work.point[i, SCALE] * work.point[i, SCALE] * work.point[i, TOTAL]
        stiffness = maximum(work.information[j, j], bound)  # an outlier's exceeds the bound
        if any_lane(damping > _HEAVY_DAMPING):
            stiffness = maximum(where(damping > _HEAVY_DAMPING, _SHARED * _row_sum(work, j, space), 0.0), stiffness)
        work.step[j] *= 1.0 + damping / stiffness
    from_tangent(work.move, work.step, work.point, bounds)
    reach, verdict = _reach(work, space), float(RUNNING)
    jumps = moves & ((n_pass > 0) | (standing.slope < _STEEP))
    if any_lane(standing.stalled | (standing.accepted & (2.0 * reach < rules.tol))):
        verdict = _newton_verdict(work, standing, damping, reach, rules.tol)
        on_saddle = (verdict == SADDLE) & (rules.method == AUTO)
        if any_lane(on_saddle):
            escapes = on_saddle & (memory[ESCAPES] < _MOST_ESCAPES)
            _escape(work, memory, bounds, standing.size, escapes)
            verdict = where(escapes, RUNNING, where(on_saddle, RIDGE, verdict))
            reach, jumps = _reach(work, space), jumps | escapes
    # A dispersion that is cut too far takes many steps back, so beside one a jump leaves a quarter of each share.
    for i in range(space.first_checked, space.bounds[-1]):
        reach = maximum(where(work.point[i, THETA] > _NEAR_ZERO, -_LONGEST_JUMP * work.move[i], 0.0), reach)
    length = minimum(_LONGEST_JUMP / reach, 1.0) if any_lane(reach > _LONGEST_JUMP) else 1.0
    return length, jumps, verdict


@inline
def secant_jump(
    work: Workspace,
    memory: Buffer,
    standing: Standing,
    covariances: Buffer,
    places: None,
    space: PackedSpace,
    rules: Rules,
    n_pass: int,
) -> tuple[Vector, Mask, Vector]:
    """The same from the fit's own recent steps, with no use for covariances."""
    history = view(memory, N_NUMBERS + 2 * len(work.move) - space.first_checked)
    curvature = remember(history, work.point, work.move, space.bounds[-1], n_pass, standing.accepted)
    memory[CURVATURE] = curvature = minimum(curvature, _FORGETTING * memory[CURVATURE])
    secant_step(work.move, history, work.point, space.bounds[-1], n_pass, work.row)
    reach = _reach(work, space)
    length = minimum(maximum(_LONGEST_JUMP / maximum(memory[CAUTION], 1.0), standing.slope) / reach, 1.0)
    near = (n_pass > _SECANT_WARM_UP) & (2.0 * maximum(reach, standing.slope / curvature) < rules.tol)
    verdict = where(near, TOLERANCE, where(standing.stalled, PRECISION, RUNNING))
    return length, standing.accepted & (n_pass > 0), verdict


@inline
def land(work: Workspace, memory: Buffer, length: Vector, probe: Mask, space: PackedSpace) -> tuple[Mask, Mask]:
    """Replace `work.move` by the point that `length` times it leads to.

    What is heading for zero and nearly there snaps to it, and a false zero is lifted. Where `probe`, so is a
    zero that nothing holds down: it may be the end of a ridge, and only from inside does that show.
    Returns where something snapped, and where the set of zeros is still unsettled.
    """
    point, move, bounds, snap_below = work.point, work.move, space.bounds, memory[SNAP_BELOW]
    snapped = unsettled = False
    for s in range(len(space.masses)):
        occupied, total = point[bounds[s], TOTAL] > 0.0, 0.0
        for i in range(bounds[s], bounds[s + 1]):
            theta, ratio, change = point[i, THETA], point[i, RATIO], move[i] * length
            shrink = maximum(1.0 + 0.5 * change, _LEAST_SHRINK)
            growth = where(change > 0.0, 1.0 + change, shrink * shrink)
            move[i] = target = theta * growth
            if any_lane((theta < _NEAR_ZERO) | ~occupied):
                moves = occupied & (theta > VANISHED)
                fades = (growth < _FALLING) | ((ratio < RISING) & (target < _SPENT * snap_below))
                falls = moves & fades & (theta < _NEAR_ZERO)
                snaps = falls & (target < snap_below)
                lifts = occupied & ~moves & (ratio > RISING)
                probes = occupied & ~moves & probe & (abs(ratio - 1.0) < _UNHELD)
                lifted = where(probes, _PROBE_LIFT, where(lifts, _FALSE_ZERO_LIFT * minimum(ratio - 1.0, 1.0), 0.0))
                move[i] = where(moves, where(snaps, 0.0, target), maximum(point[i, EM_IMAGE], lifted))
                memory[ESCAPES] = where(probes, 1.0, memory[ESCAPES])
                snapped |= snaps
                unsettled |= falls | lifts | probes | (moves & (theta < _SEEDLING) & (ratio > 1 + _SEEDLING))
            total += move[i]
        if s < space.n_simplexes:
            for i in range(bounds[s], bounds[s + 1]):
                move[i] = move[i] / total * space.masses[s]
    for i in range(bounds[-1], len(move)):
        move[i] = point[i, THETA] + move[i] * length
    return snapped, unsettled
