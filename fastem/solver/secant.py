"""Limited-memory BFGS steps, for fits whose information matrix would cost too much.

It works in u = sqrt(theta), with the EM step as its preconditioner (Jamshidian & Jennrich 1997): with
no history the step is EM's. For a real number u is half its value, which gives it the same metric.
"""

from fastem.simd.buffers import Buffer, view
from fastem.simd.compiler import helper
from fastem.simd.lanes import Mask, Vector, maximum, sqrt, where
from fastem.solver.newton import RATIO, ROOT, SCALE, THETA, TOTAL

DEPTH = 10  # pairs of steps and gradient changes that are remembered

_LEAST_CURVATURE = 1e-7


def history_size(n_free: int) -> int:
    """The last point and gradient, and DEPTH times a step, a change of gradient and 1/(their product)."""
    return 2 * n_free + DEPTH * (2 * n_free + 1)


@helper
def remember(history: Buffer, point: Buffer, gradient: Buffer, first_real: int, n_pass: int, accepted: Mask) -> Vector:
    """Compute the gradient and record the last step. Returns the relative curvature along it (1 if none)."""
    n = len(gradient)
    last_root, last_gradient = history, view(history, n)
    steps, changes = (
        view(history, 2 * n + n_pass % DEPTH * (2 * n + 1)),
        view(history, 3 * n + n_pass % DEPTH * (2 * n + 1)),
    )
    if n_pass == 0:
        for i in range(2 * n + DEPTH * (2 * n + 1)):
            history[i] = 0.0
    product = length = 0.0
    for i in range(n):
        moves = point[i, SCALE] > 0.0
        gradient[i] = where(moves, 2.0 * point[i, TOTAL] * point[i, ROOT] * (point[i, RATIO] - 1.0), 0.0)
        root = point[i, ROOT] if i < first_real else 0.5 * point[i, THETA]
        usable = moves & ((last_root[i] > 0.0) | (i >= first_real and n_pass > 0))
        steps[i] = where(usable, root - last_root[i], 0.0)
        changes[i] = where(usable, last_gradient[i] - gradient[i], 0.0)
        product += steps[i] * changes[i]
        length += 4.0 * point[i, TOTAL] * steps[i] * steps[i]
        last_root[i] = where(accepted, where(moves, root, 0.0), last_root[i])
        last_gradient[i] = where(accepted, gradient[i], last_gradient[i])

    # Near a saddle the curvature is negative. Reflecting it sends the next step away from there.
    usable = accepted & (length > 0.0)
    curvature = maximum(abs(product / length), _LEAST_CURVATURE)
    shift = where(usable, curvature - product / length, 0.0)
    for i in range(n):
        changes[i] += shift * 4.0 * point[i, TOTAL] * steps[i]
    changes[n] = where(usable, 1.0 / (curvature * length), 0.0)
    return where(usable, curvature, 1.0)


@helper
def secant_step(move: Buffer, history: Buffer, point: Buffer, first_real: int, n_pass: int, shares: Buffer) -> None:
    """Replace the gradient in `move` by the relative change of each theta, by the two-loop recursion."""
    n = len(move)
    depth = min(DEPTH, n_pass)
    for age in range(depth):
        steps = view(history, 2 * n + (n_pass - age) % DEPTH * (2 * n + 1))
        changes, overlap = view(steps, n), 0.0
        for i in range(n):
            overlap += steps[i] * move[i]
        shares[age] = share = overlap * changes[n]
        for i in range(n):
            move[i] -= share * changes[i]
    for i in range(n):
        stiffness = 2.0 * point[i, TOTAL] * (1.0 + (sqrt(point[i, RATIO]) if i < first_real else 1.0))
        move[i] = where(point[i, SCALE] > 0.0, move[i] / stiffness, 0.0)
    for age in range(depth - 1, -1, -1):
        steps = view(history, 2 * n + (n_pass - age) % DEPTH * (2 * n + 1))
        changes, overlap = view(steps, n), 0.0
        for i in range(n):
            overlap += changes[i] * move[i]
        share = shares[age] - overlap * changes[n]
        for i in range(n):
            move[i] += share * steps[i]
    for i in range(first_real, n):
        move[i] *= 2.0
    for i in range(first_real):
        relative = where(point[i, SCALE] > 0.0, move[i] / point[i, ROOT], 0.0)
        move[i] = relative * (2.0 + maximum(relative, 0.0))
