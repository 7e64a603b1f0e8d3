"""The covariance of the estimates, from the same information matrix that the solver steps with."""

import numpy as np

from fastem.simd.buffers import arena, block, carve, view, width_of
from fastem.simd.compiler import kernel_with_scratch
from fastem.simd.lanes import any_lane, where
from fastem.solver.m_step import PackedSpace
from fastem.solver.newton import (
    FLAT,
    N_COLUMNS,
    SCALE,
    THETA,
    build_information,
    factorise,
    from_tangent,
    lacks_data,
    least_eigenvalue,
    locate,
    solve_backward,
    solve_forward,
    to_tangent,
    whiten,
)
from fastem.solver.protocol import COUNTS, SIZE

# With A + RIDGE_DAMPING I inverted, whatever a flat direction touches has a relative variance past INFLATED.
RIDGE_DAMPING, INFLATED = 1e-9, 1e5
_CONVERGED_SLOPE, _BEND = 1e-7, 30.0


@kernel_with_scratch
def invert_information(
    scratch: np.ndarray,
    thetas: np.ndarray,
    statistics: np.ndarray,
    on_ridge: np.ndarray,
    space: PackedSpace,
    places: np.ndarray,
    variances: np.ndarray,
    covariances: np.ndarray,
) -> int:
    """Each free parameter's variance, NaN where there is none, and all covariances if there is room.

    on_ridge[b, 0] is 1 where a fit is not identified and 0 where it is. Where it is -1, that is decided here.
    """
    bounds, n_free = space.bounds[: space.n_simplexes + 1], len(space.members)
    n_tangent, first_real = n_free - space.n_simplexes, space.bounds[-1]
    point, free = carve(arena(scratch, block(thetas, 0)), n_free, N_COLUMNS)
    row, free = carve(free, n_free)
    column, free = carve(free, n_tangent)
    information, free = carve(free, n_tangent, n_tangent)
    factor, free = carve(free, n_tangent, n_tangent + 1)
    if len(free) < 0:
        return len(free) * width_of(free)

    for b in range(len(thetas)):
        theta, stats = block(thetas, b), block(statistics, b)
        locate(point, theta, stats, space)
        slope = whiten(point, stats[SIZE], space)
        build_information(information, column, point, view(stats, COUNTS + len(theta)), places, space, row, factor)

        # A fit stops a little off its ridge, which bends the ridge by about the slope.
        damping = RIDGE_DAMPING + where(slope < _CONVERGED_SLOPE, _BEND * slope, 0.0)
        flat, undecided = block(on_ridge, b)[0] > 0.0, block(on_ridge, b)[0] < 0.0
        if any_lane(undecided):
            broken = factorise(factor, information, damping, n_tangent, row)
            flat |= undecided & ~broken & (least_eigenvalue(factor, column, broken & False) < 2.0 * damping + FLAT)
        flat |= lacks_data(point, n_free)
        block(on_ridge, b)[0] = where(flat, 1.0, 0.0)
        broken = factorise(factor, information, where(flat, damping, 0.0), n_tangent, row)

        for i in range(first_real, n_free):
            point[i, THETA] = 1.0  # what a step is relative to
        s = 0
        for i in range(n_free):
            if s < space.n_simplexes and i == bounds[s + 1]:
                s += 1
            for j in range(n_free):
                row[j] = 0.0
            row[i] = 1.0
            to_tangent(column, row, point, bounds, n_free)
            relative, unit = solve_forward(factor, column, bounds[s] - s), point[i, THETA] * point[i, SCALE]
            known = ~broken & (unit > 0.0) & (~flat | (relative * damping < INFLATED * RIDGE_DAMPING))
            block(variances, b)[i] = where(known, relative * unit * unit, np.nan)
            if covariances.size:
                solve_backward(factor, column)
                from_tangent(row, column, point, bounds)
                for j in range(n_free):
                    block(covariances, b)[i * n_free + j] = where(broken, np.nan, unit * row[j] * point[j, THETA])
    return 0
