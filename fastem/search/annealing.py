"""Annealing a start: a few EM steps under a prior and a tempered likelihood, both of which fade.

A plain EM step lets a component lock on to its own rows and its own zeros. The prior keeps probabilities off zero,
and tempering (Ueda & Nakano 1998) keeps rows from being claimed outright while the components are still vague.
"""

import numpy as np

from fastem.parallel.workers import Workers
from fastem.simd.blocks import for_kernel, into_lanes, out_of_lanes, padded
from fastem.simd.buffers import block
from fastem.simd.compiler import kernel
from fastem.simd.elementary import exp, log
from fastem.simd.lanes import any_lane
from fastem.solver.chart import Chart
from fastem.solver.m_step import take_m_steps
from fastem.solver.protocol import COUNTS, EXPECTED

_STEPS = 9
_LEAST_PSEUDOCOUNT, _MOST_PSEUDOCOUNT = 0.05, 6  # small ones matter too, as a prior hides tiny components
_FADED = 0.1  # the share of the pseudocount that is left in the last step
_BATCH_COST = 1e7


def anneal(
    chart: Chart,
    starts: np.ndarray,
    sets: np.ndarray,
    least_powers: np.ndarray,
    units: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
) -> np.ndarray:
    """Where starts[i] has got to on data set sets[i], whose weights are in units[i].

    No one schedule suits all data, so each start draws its first pseudocount, and its first power of the likelihood
    from least_powers[i] to 1.
    """
    pseudocounts = units * _LEAST_PSEUDOCOUNT * (_MOST_PSEUDOCOUNT / _LEAST_PSEUDOCOUNT) ** rng.random(len(starts))
    powers = least_powers ** rng.random(len(starts))
    likelihood, space, annealed = chart.likelihood, chart.space, chart.inward(starts).copy()
    width = likelihood.width(space.size, len(starts), EXPECTED)
    size = width * max(1, int(_BATCH_COST / (likelihood.cost(space.size, EXPECTED) + 100 * space.size)) // width)
    if not likelihood.is_at_hand:
        size = len(starts)
    fixed = np.flatnonzero(~space.free & space.blocks.is_probability)
    packed = tuple(chart.packed._replace(masses=space.packed.masses))  # a rate's prior is then free of its unit

    def run_batch(first: int) -> None:
        own = slice(first, first + size)
        n_fits = len(sets[own])
        np.power(annealed[own], powers[own, None], out=annealed[own], where=space.blocks.is_probability)
        thetas = space.floored(into_lanes(annealed[own], width))
        statistics = likelihood.new_statistics(thetas, EXPECTED)
        run_pass = likelihood.passes(thetas, statistics, padded(sets[own], width), EXPECTED, workers)
        pseudocount, power = (for_kernel(into_lanes(each[own, None], width)) for each in (pseudocounts, powers))
        for progress in np.linspace(0, 1, _STEPS):
            workers.check()
            run_pass(n_fits)
            prior = space.pseudocount + pseudocount * _FADED**progress
            take_m_steps(for_kernel(thetas), for_kernel(statistics), COUNTS, prior, packed)
            _temper(for_kernel(thetas), power ** (1 - progress), space.shares, fixed, space.fixed)
            workers.count("passes", 1)
        annealed[own] = out_of_lanes(thetas, n_fits)

    workers.map(run_batch, range(0, len(starts), size))
    return space.normalise(chart.outward(annealed))


@kernel
def _temper(thetas: np.ndarray, powers: np.ndarray, free: np.ndarray, fixed: np.ndarray, values: np.ndarray) -> None:
    """Raise the `free` probabilities to each lane's power, and the `fixed` ones from their `values`.

    The next pass then shares out the rows in proportion to that power of their likelihoods.
    """
    for b in range(len(thetas)):
        theta, power = block(thetas, b), block(powers, b)[0]
        for p in fixed:
            theta[p] = values[p]
        if any_lane(power < 1.0):
            for i in range(len(free) + len(fixed)):
                p = free[i] if i < len(free) else fixed[i - len(free)]
                theta[p] = exp(power * log(theta[p]))
