"""The M step of annealed EM."""

import numpy as np

from fastem.simd.buffers import block
from fastem.simd.compiler import kernel
from fastem.simd.elementary import exp, log
from fastem.simd.lanes import any_lane
from fastem.solver.protocol import COUNTS
from fastem.solver.space import Simplexes

PRIOR, POWER = range(2)  # the rows of `heats`


@kernel
def annealed_m_step(
    thetas: np.ndarray, statistics: np.ndarray, heats: np.ndarray, fixed: np.ndarray, space: Simplexes
) -> None:
    """Each lane's estimate under its own pseudocount, raised to its own power.

    The next pass then shares out the rows in proportion to that power of their likelihoods.
    """
    members, bounds, masses, _ = space
    for b in range(len(thetas)):
        theta, stats = block(thetas, b), block(statistics, b)
        prior, power = block(heats, b)[PRIOR], block(heats, b)[POWER]
        for p in range(len(theta)):
            theta[p] = fixed[p]
        for s in range(len(masses)):
            total = 0.0
            for i in range(bounds[s], bounds[s + 1]):
                total += stats[COUNTS + members[i]] + prior
            scale = masses[s] / total
            for i in range(bounds[s], bounds[s + 1]):
                theta[members[i]] = (stats[COUNTS + members[i]] + prior) * scale
        if any_lane(power < 1.0):
            for p in range(len(theta)):
                theta[p] = exp(power * log(theta[p]))
