"""Damped Newton steps, for a block of fits at once.

In u = sqrt(theta) each simplex is a sphere, and a maximum on its boundary is an ordinary one. With expected
counts c, their simplex totals n, r = c/(n theta) and q = sqrt(n theta), the observed information relative
to the complete-data information is

    A = diag((1 + r)/2) − Cov(c)/(q qᵀ)        (Louis 1982, rescaled)

on the spheres' tangent space. At a maximum its eigenvalues lie in [0, 1], and the least is 1 − EM's rate.
Where r > 1 the diagonal is r instead, which is the curvature in theta itself: a parameter that wants to
grow from near zero then takes one step to do so, where in u it would sit on a saddle.

A rate is the same with its exposure for n, and no sphere. A real number has u = 1 and no diagonal term: n is its
curvature, and r − 1 is its M step. Free parameters are numbered as `PackedSpace.members`.
"""

import numpy as np

from fastem.simd.buffers import Buffer, dot, view
from fastem.simd.compiler import helper, inline
from fastem.simd.lanes import Mask, Vector, any_lane, maximum, sqrt, where
from fastem.solver.m_step import PackedSpace, m_step
from fastem.solver.protocol import COUNTS, FLOOR, SIZE, VANISHED

# Columns of `point`, which has a row for each free parameter.
THETA, EM_IMAGE, ROOT, RATIO, TOTAL, SCALE, MIRROR, N_COLUMNS = range(8)

FLAT = 1e-10  # an eigenvalue of A below this is a direction along which the data say nothing
LARGE_REAL = 10.0  # past this the bound is far too stiff, and real numbers are measured relative to the largest
_FEW_COUNTS = 4.0  # a row
_QUICK_ROUNDS, _THOROUGH_ROUNDS = 2, 50  # of inverse iteration


@inline
def locate(point: Buffer, theta: Buffer, statistics: Buffer, space: PackedSpace) -> None:
    """Fill in THETA and its M step. TOTAL is 0 where the data say as good as nothing."""
    sums = view(statistics, COUNTS)
    m_step(view(point, EM_IMAGE, N_COLUMNS), view(point, TOTAL, N_COLUMNS), theta, sums, space, space.pseudocount)
    for i in range(len(space.members)):
        point[i, THETA] = theta[space.members[i]]
        point[i, TOTAL] = where(point[i, TOTAL] > VANISHED * statistics[SIZE], point[i, TOTAL], 0.0)
    for i in range(space.bounds[-1], len(space.members)):
        point[i, RATIO] = 1.0 + where(point[i, TOTAL] > 0.0, sums[space.members[i]] / point[i, TOTAL], 0.0)


@inline
def lacks_data(point: Buffer, n_free: int) -> Mask:
    """Where no row bears on some parameter."""
    lacks = False
    for i in range(n_free):
        lacks |= point[i, TOTAL] == 0.0
    return lacks


@inline
def magnitude(point: Buffer, space: PackedSpace) -> Vector:
    """What the real numbers' moves are judged against: the largest of them, or 1."""
    largest = 1.0
    for i in range(space.bounds[-1], len(space.members)):
        largest = maximum(abs(point[i, THETA]), largest)
    return largest


@inline
def whiten(point: Buffer, size: Vector, space: PackedSpace) -> Vector:
    """Fill in u, r and SCALE = 1/q, which is 0 for what has vanished. Returns the gradient's largest entry."""
    slope, bounds, masses = 0.0, space.bounds, space.masses
    for s in range(len(masses)):
        root_total = sqrt(point[bounds[s], TOTAL])
        steepness = where(root_total > 0.0, 1.0, 0.0)
        shrink = 1.0 / masses[s] if s < space.n_simplexes else 1.0
        # With many counts in each row, the same ratio is a steeper slope.
        if any_lane(point[bounds[s], TOTAL] > _FEW_COUNTS * size):
            steepness *= sqrt(maximum(point[bounds[s], TOTAL] / (_FEW_COUNTS * size), 1.0))
        for i in range(bounds[s], bounds[s + 1]):
            theta = maximum(point[i, THETA], FLOOR)
            point[i, ROOT] = root = sqrt(theta * shrink)
            point[i, RATIO] = ratio = point[i, EM_IMAGE] / theta
            point[i, SCALE] = where((theta > VANISHED) & (root_total > 0.0), 1.0 / (root_total * root), 0.0)
            slope = maximum(steepness * root * abs(ratio - 1.0), slope)
    looseness = maximum(magnitude(point, space) * (1.0 / LARGE_REAL), 1.0)
    for i in range(bounds[-1], len(space.members)):
        point[i, ROOT] = 1.0
        point[i, SCALE] = where(point[i, TOTAL] > 0.0, looseness / sqrt(point[i, TOTAL]), 0.0)
        slope = maximum(abs(point[i, RATIO] - 1.0) * looseness, slope)
    return slope


@inline
def to_tangent(out: Buffer, x: Buffer, point: Buffer, bounds: np.ndarray, stop: int) -> None:
    """out[:, 0] = x[:stop] in an orthonormal basis of the tangent space. `bounds` are the simplexes'.

    The basis is the Householder reflection that takes each simplex's u to its last axis, less that axis.
    """
    for s in range(len(bounds) - 1):
        last = bounds[s + 1] - 1
        overlap = x[last]
        for i in range(bounds[s], last + 1):
            overlap += point[i, ROOT] * x[i]
        for i in range(bounds[s], last):
            out[i - s, 0] = x[i] - point[i, MIRROR] * overlap
    for i in range(bounds[-1], stop):
        out[i - (len(bounds) - 1), 0] = x[i]


@inline
def from_tangent(out: Buffer, y: Buffer, point: Buffer, bounds: np.ndarray) -> None:
    """The relative change of each theta that the tangent step y stands for, or a real number's own change."""
    for s in range(len(bounds) - 1):
        last = bounds[s + 1] - 1
        overlap = 0.0
        for i in range(bounds[s], last):
            overlap += point[i, MIRROR] * y[i - s]
        for i in range(bounds[s], last):
            out[i] = (y[i - s] - point[i, ROOT] * overlap) * point[i, SCALE]
        out[last] = -(1.0 + point[last, ROOT]) * overlap * point[last, SCALE]
    for i in range(bounds[-1], len(y) + len(bounds) - 1):
        out[i] = y[i - (len(bounds) - 1)] * point[i, SCALE]


@inline
def build_information(
    information: Buffer,
    gradient: Buffer,
    point: Buffer,
    covariances: Buffer,
    places: np.ndarray,
    space: PackedSpace,
    row: Buffer,
    overlaps: Buffer,
) -> None:
    """A and the gradient q (r − 1), in the tangent basis. Cov(c_i, c_j) is covariances[places[i, j]].

    What has vanished gets a row of the identity, so that it neither moves nor looks flat.
    `row` (free) and `overlaps` (twice tangent) are scratch. Only the lower triangle of A is filled.
    """
    bounds, n_free = space.bounds[: space.n_simplexes + 1], len(space.members)
    for s in range(len(bounds) - 1):
        shrink = 1.0 / (1.0 + point[bounds[s + 1] - 1, ROOT])
        for i in range(bounds[s], bounds[s + 1]):
            point[i, MIRROR] = point[i, ROOT] * shrink
    for i in range(n_free):
        row[i] = (point[i, RATIO] - 1.0) * point[i, TOTAL] * point[i, ROOT] * point[i, ROOT] * point[i, SCALE]
    to_tangent(gradient, row, point, bounds, n_free)

    for s in range(len(bounds) - 1):
        first, last = bounds[s], bounds[s + 1] - 1
        n = last - s  # the columns of the lower triangle, up to this simplex's own
        for j in range(n):
            overlaps[j] = 0.0
        # The reflection is applied to each row, then down the columns. The last row has no place of its own.
        for i in range(first, last + 1):
            _information_row(row, point, covariances, places, space, i, last + 1)
            reflected = view(information, (i - s) * len(gradient)) if i < last else view(overlaps, len(gradient))
            to_tangent(reflected, row, point, bounds[: s + 2], last + 1)
            share = point[i, ROOT] + (1.0 if i == last else 0.0)
            for j in range(n):
                overlaps[j] += share * reflected[j]
        for i in range(first, last):
            for j in range(n):
                information[i - s, j] -= point[i, MIRROR] * overlaps[j]
    for i in range(bounds[-1], n_free):
        _information_row(row, point, covariances, places, space, i, i + 1)
        to_tangent(view(information, (i - space.n_simplexes) * len(gradient)), row, point, bounds, i + 1)


@inline
def _information_row(
    row: Buffer, point: Buffer, covariances: Buffer, places: np.ndarray, space: PackedSpace, i: int, stop: int
) -> None:
    """Row i of A, up to `stop`, before the spheres are projected out."""
    scale, ratio = -point[i, SCALE], point[i, RATIO]
    for j in range(stop):
        row[j] = covariances[places[i, j]] * scale * point[j, SCALE]
    diagonal = maximum(ratio, 0.5 + 0.5 * ratio) * (1.0 if i < space.bounds[-1] else 0.0)
    row[i] += where(scale < 0.0, diagonal, 1.0)


@helper
def factorise(factor: Buffer, information: Buffer, damping: Vector, n: int, row: Buffer) -> Mask:
    """L D Lᵀ of A + damping I, with 1/D on the diagonal and rows n apart. Returns where it is not positive."""
    failed = False
    for i in range(n):
        pivot = information[i, i] + damping
        for j in range(i):
            row[j] = entry = information[i, j] - dot(row, view(factor, j * n), j)
            factor[i * n + j] = share = entry * factor[j * n + j]
            pivot -= entry * share
        failed |= ~(pivot > 0.0)
        factor[i * n + i] = where(failed, 0.0, 1.0 / pivot)
    return failed


@inline
def solve_forward(factor: Buffer, x: Buffer, first: int) -> Vector:
    """Replace x, which is zero before `first`, by L⁻¹ x. Returns xᵀ M⁻¹ x, where M was factorised."""
    form, n = 0.0, len(x)
    for i in range(first, n):
        x[i] = entry = x[i] - dot(view(factor, i * n + first), view(x, first), i - first)
        form += entry * entry * factor[i * n + i]
    return form


@inline
def solve_backward(factor: Buffer, x: Buffer) -> None:
    """Finish M⁻¹ x."""
    n = len(x)
    for i in range(n):
        x[i] *= factor[i * n + i]
    for i in range(n - 1, 0, -1):
        entry = x[i]
        for j in range(i):
            x[j] -= factor[i * n + j] * entry


@inline
def solve_factored(factor: Buffer, x: Buffer) -> Vector:
    """Replace x by M⁻¹ x. Returns xᵀ M⁻¹ x."""
    form = solve_forward(factor, x, 0)
    solve_backward(factor, x)
    return form


@inline
def _arbitrary(i: int) -> float:
    """A fixed number in (−1, 1) for each i, with no pattern that a symmetry of the model could share."""
    return ((i + 7) * (i + 3) * 40503 % 65521) / 32760.5 - 1.0


@helper
def least_eigenvalue(factor: Buffer, direction: Buffer, thorough: Mask) -> Vector:
    """The least eigenvalue of a factorised matrix, and its unit `direction`, by inverse iteration.

    Two rounds tell a tiny eigenvalue from the rest. Where `thorough`, more tell it from near neighbours.
    """
    n = len(direction)
    for i in range(n):
        direction[i] = _arbitrary(i)
    least = 1.0
    for iteration in range(min(_THOROUGH_ROUNDS if any_lane(thorough) else _QUICK_ROUNDS, n * n)):
        form, norm = solve_factored(factor, direction), 0.0
        for i in range(n):
            norm += direction[i] * direction[i]
        least, shrink = where(thorough | (iteration < _QUICK_ROUNDS), form / norm, least), 1.0 / sqrt(norm)
        for i in range(n):
            direction[i] *= shrink
    return least
