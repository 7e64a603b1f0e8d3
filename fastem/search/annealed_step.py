"""The M step of annealed EM."""

import numpy as np

from fastem.simd.buffers import block, view
from fastem.simd.compiler import inline, kernel
from fastem.simd.elementary import exp, log
from fastem.simd.lanes import Vector, any_lane
from fastem.solver.protocol import COUNTS
from fastem.solver.space import Blocks

PRIOR, POWER = range(2)  # the rows of `heats`


@kernel
def annealed_m_step(
    thetas: np.ndarray, statistics: np.ndarray, heats: np.ndarray, held: tuple[np.ndarray, np.ndarray], space: Blocks
) -> None:
    """Each lane's estimate under its own pseudocount, raised to its own power.

    The next pass then shares out the rows in proportion to that power of their likelihoods. `held` has the places and
    the values of the fixed probabilities, which are tempered too.
    """
    members, bounds, masses, n_simplexes, _ = space
    for b in range(len(thetas)):
        theta, counts = block(thetas, b), view(block(statistics, b), COUNTS)
        totals, prior, power = view(counts, len(theta) - n_simplexes), block(heats, b)[PRIOR], block(heats, b)[POWER]
        for s in range(n_simplexes):
            total = 0.0
            for i in range(bounds[s], bounds[s + 1]):
                total += counts[members[i]] + prior
            scale = masses[s] / total
            for i in range(bounds[s], bounds[s + 1]):
                theta[members[i]] = _tempered((counts[members[i]] + prior) * scale, power)
        for s in range(n_simplexes, len(masses)):
            theta[members[bounds[s]]] = (counts[members[bounds[s]]] + prior) / (totals[s] + prior)
        for i in range(bounds[-1], len(members)):
            theta[members[i]] += counts[members[i]] / totals[len(masses)]
        for i in range(len(held[0])):
            theta[held[0][i]] = held[1][i]
            theta[held[0][i]] = _tempered(theta[held[0][i]], power)


@inline
def _tempered(probability: Vector, power: Vector) -> Vector:
    return exp(power * log(probability)) if any_lane(power < 1.0) else probability
