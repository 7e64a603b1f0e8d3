"""The M step, for every model and every caller."""

from typing import NamedTuple

import numpy as np

from fastem.simd.buffers import Buffer, arena, block, carve, view, width_of
from fastem.simd.compiler import inline, kernel_with_scratch
from fastem.simd.elementary import log
from fastem.simd.lanes import Vector, where


class PackedSpace(NamedTuple):
    """A `Space` as kernels see it. Group s is members[bounds[s]:bounds[s + 1]], and any further members are real.

    The first `n_simplexes` groups sum to their masses. Each of the others is one rate, whose mass is the exposure that
    comes with a pseudocount. From member `first_checked` on, an M step may lose, and is then shortened.
    """

    members: np.ndarray
    bounds: np.ndarray
    masses: np.ndarray
    n_simplexes: int
    pseudocount: float
    first_checked: int


@inline
def m_step(images: Buffer, totals: Buffer, theta: Buffer, sums: Buffer, space: PackedSpace, prior: Vector) -> None:
    """Give member i its next value in images[i, 0], and what its sum was divided by in totals[i, 0].

    `sums` has one for each entry, and then the divisor of each rate and real number. `prior` is the pseudocount.
    A member whose total is 0 stays where it is.
    """
    members, bounds, masses, n_simplexes, _, _ = space
    divisors = view(sums, len(theta) - n_simplexes)
    for s in range(len(masses)):
        if s < n_simplexes:
            total, mass = 0.0, masses[s]
            for i in range(bounds[s], bounds[s + 1]):
                total += sums[members[i]] + prior
        else:
            total, mass = divisors[s] + prior * masses[s], 1.0
        for i in range(bounds[s], bounds[s + 1]):
            share = (sums[members[i]] + prior) / total
            images[i, 0], totals[i, 0] = where(total > 0.0, share * mass, theta[members[i]]), total
    for i in range(bounds[-1], len(members)):
        totals[i, 0] = curvature = divisors[len(masses) + i - bounds[-1]]
        images[i, 0] = theta[members[i]] + where(curvature > 0.0, sums[members[i]] / curvature, 0.0)


@inline
def log_prior(theta: Buffer, space: PackedSpace) -> Vector:
    """What the pseudocount adds to the objective."""
    total = 0.0
    if space.pseudocount:
        for i in range(space.bounds[-1]):
            total += log(theta[space.members[i]])
        for s in range(space.n_simplexes, len(space.masses)):
            total -= space.masses[s] * theta[space.members[space.bounds[s]]]
    return space.pseudocount * total


@kernel_with_scratch
def take_m_steps(
    scratch: np.ndarray, thetas: np.ndarray, sums: np.ndarray, first: int, priors: np.ndarray, packed: tuple
) -> int:
    """In place, for blocks of fits whose sums begin at `first`. `priors` has a block for each, or one for all."""
    space = PackedSpace(*packed)
    images, free = carve(arena(scratch, block(thetas, 0)), len(space.members))
    totals, free = carve(free, len(space.members))
    if len(free) < 0:
        return len(free) * width_of(free)
    for b in range(len(thetas)):
        theta = block(thetas, b)
        m_step(images, totals, theta, view(block(sums, b), first), space, block(priors, b % len(priors))[0])
        for i in range(len(space.members)):
            theta[space.members[i]] = images[i]
    return 0
