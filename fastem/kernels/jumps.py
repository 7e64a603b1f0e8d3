"""Jumps beyond the EM step, and the verdict that each kind can give on the point it starts from.

A jump is first a relative change of each free parameter, in `move`; `land` makes it a point.
"""

import numpy as np

from fastem.kernels.buffers import Buffer
from fastem.kernels.compiler import helper, inline
from fastem.kernels.lanes import Mask, Vector, any_lane, maximum, minimum, sqrt, where
from fastem.kernels.memory import CAUTION, CURVATURE, KICKS, SNAP_BELOW
from fastem.kernels.newton import EM_IMAGE, FLAT, RATIO, ROOT, THETA, TOTAL, factorise, from_tangent, least_eigenvalue
from fastem.kernels.protocol import PRECISION, RIDGE, RUNNING, SADDLE, TOLERANCE, VANISHED
from fastem.kernels.secant import remember, secant_step

ROUNDING = 2e-16
RISING = 1 + 1e-8  # a zero with a larger r is not a maximum
LONGEST_JUMP = 0.5
MOST_KICKS = 4
_NEAR_ZERO = 2e-4  # from above this, no jump gets low enough to snap


@inline
def reach_of(move: Buffer, point: Buffer) -> Vector:
    """A bound on how far a move changes any parameter."""
    reach = 0.0
    for i in range(len(move)):
        reach = maximum(abs(move[i]) * point[i, ROOT], reach)
    return reach


@inline
def wanted_damping(caution: Vector, slope: Vector, mends: Mask, judges: Mask) -> Vector:
    """In proportion to the slope, which converges quadratically even onto a ridge (Fan 2003).

    A step that only `judges` the point is as good as undamped.
    """
    damping = minimum(where(mends, maximum(caution, 3.0), caution) * slope, 1e3)
    if any_lane(judges | (slope < 1e-8)):
        least = ROUNDING / sqrt(maximum(slope, 10 * ROUNDING))  # with less, rounding would push a fit along a ridge
        damping = where(judges, minimum(least, FLAT), maximum(damping, least))
    return damping


@inline
def damp(factor: Buffer, information: Buffer, damping: Vector, n: int, active: Mask, row: Buffer) -> Vector:
    """Factorise A + damping I, raising the damping until that is positive definite. Returns the damping."""
    while True:
        failed = active & factorise(factor, information, damping, n, row) & (damping < 1e20)
        if not any_lane(failed):
            return damping
        damping = where(failed, 4.0 * damping, damping)


@helper
def newton_verdict(
    factor: Buffer,
    direction: Buffer,
    damping: Vector,
    reach: Vector,
    slope: Vector,
    noise: Vector,
    stalled: Mask,
    tol: float,
) -> Vector:
    """Judge a point by its Newton step and by A's least eigenvalue, whose vector goes to `direction`."""
    damped = least_eigenvalue(factor, direction, stalled & (damping > 10 * FLAT))
    least = damped - damping
    distance = reach * damped / least  # the undamped step is no longer than this
    # Just off a ridge the curvature along it is of the order of the slope, and says nothing.
    curved = abs(least) > maximum(1e3 * slope, FLAT)
    # Kantorovich's condition, or rounding's: without either, a Newton step does not measure the distance.
    regular = curved & (least > damping) & (distance < maximum(0.1 * least, 20 * noise / least))
    near = regular & (2.0 * distance + noise / least < tol)
    ending = where(regular, PRECISION, where(curved & (least < -10 * FLAT), SADDLE, RIDGE))
    return where(near, TOLERANCE, where(stalled, ending, RUNNING))


@helper
def kick(
    move: Buffer,
    direction: Buffer,
    point: Buffer,
    bounds: np.ndarray,
    memory: Buffer,
    size: Vector,
    kicked: Mask,
    row: Buffer,
) -> None:
    """Leave a saddle along its direction of ascent: each attempt shorter, and the other way."""
    length = 0.02 * sqrt(size)
    for tried in range(MOST_KICKS):
        length *= where(memory[KICKS] > tried, -0.2, 1.0)
    memory[KICKS] += where(kicked, 1.0, 0.0)
    from_tangent(row, direction, point, bounds)
    for i in range(len(move)):
        move[i] = where(kicked, length * row[i], move[i])


@inline
def land(
    move: Buffer, point: Buffer, memory: Buffer, length: Vector, probe: Mask, bounds: np.ndarray, masses: np.ndarray
) -> tuple[Mask, Mask]:
    """Replace `move` by the point that `length` times it leads to.

    What is heading for zero and nearly there snaps to it, and a false zero is lifted. Where `probe`, so is a
    zero that nothing holds down: it may be the end of a ridge, and only from inside does that show.
    Returns where something snapped, and where the set of zeros is still unsettled.
    """
    snap_below = memory[SNAP_BELOW]
    snapped = unsettled = False
    for s in range(len(masses)):
        occupied, total = point[bounds[s], TOTAL] > 0.0, 0.0
        for i in range(bounds[s], bounds[s + 1]):
            theta, ratio, change = point[i, THETA], point[i, RATIO], move[i] * length
            shrink = maximum(1.0 + 0.5 * change, 0.03)
            growth = where(change > 0.0, 1.0 + change, shrink * shrink)
            move[i] = target = theta * growth
            if any_lane((theta < _NEAR_ZERO) | ~occupied):
                moves = occupied & (theta > VANISHED)
                fades = (growth < 0.6) | ((ratio < RISING) & (target < 1e-3 * snap_below))
                falls = moves & fades & (theta < _NEAR_ZERO)
                snaps = falls & (target < snap_below)
                lifts = occupied & ~moves & (ratio > RISING)
                probes = occupied & ~moves & probe & (abs(ratio - 1.0) < 1e-7)
                lifted = where(probes, 1e-4, where(lifts, 1e-5 * minimum(ratio - 1.0, 1.0), 0.0))
                move[i] = where(moves, where(snaps, 0.0, target), maximum(point[i, EM_IMAGE], lifted))
                memory[KICKS] = where(probes, 1.0, memory[KICKS])
                snapped |= snaps
                unsettled |= falls | lifts | probes | (moves & (theta < 1e-6) & (ratio > 1 + 1e-6))
            total += move[i]
        for i in range(bounds[s], bounds[s + 1]):
            move[i] = move[i] / total * masses[s]
    return snapped, unsettled


@helper
def secant_jump(
    move: Buffer,
    history: Buffer,
    point: Buffer,
    memory: Buffer,
    n_pass: int,
    accepted: Mask,
    slope: Vector,
    tol: float,
    row: Buffer,
) -> tuple[Vector, Mask]:
    """Fill `move`. Returns how much of it to take, and where the maximum seems to be within `tol`."""
    curvature = minimum(remember(history, point, move, n_pass, accepted), 1.2 * memory[CURVATURE])
    memory[CURVATURE] = curvature
    secant_step(move, history, point, n_pass, row)
    reach = reach_of(move, point)
    length = minimum(maximum(LONGEST_JUMP / maximum(memory[CAUTION], 1.0), slope) / reach, 1.0)
    return length, (n_pass > 2) & (2.0 * maximum(reach, slope / curvature) < tol)
