"""Annealing a start: a few EM steps under a prior and a tempered likelihood, both of which fade.

A plain EM step lets a component lock on to its own rows and its own zeros. The prior keeps probabilities off zero,
and tempering (Ueda & Nakano 1998) keeps rows from being claimed outright while the components are still vague.
"""

import numpy as np

from fastem.parallel.workers import Workers
from fastem.search.annealed_step import POWER, PRIOR, annealed_m_step
from fastem.simd.blocks import for_kernel, into_lanes, out_of_lanes, padded
from fastem.solver.chart import Chart
from fastem.solver.protocol import EXPECTED

_STEPS = 9
_LEAST_PSEUDOCOUNT, _MOST_PSEUDOCOUNT = 0.05, 6  # small ones matter too, as a prior hides tiny components
_FADED = 0.1  # the share of the pseudocount that is left in the last step
_BATCH_COST = 1e7


def random_heats(least_power: np.ndarray, unit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A pseudocount and a power for each start. No one heat suits all data, so they vary widely."""
    pseudocounts = unit * _LEAST_PSEUDOCOUNT * (_MOST_PSEUDOCOUNT / _LEAST_PSEUDOCOUNT) ** rng.random(len(unit))
    powers = least_power ** rng.random(len(unit))
    return np.column_stack([pseudocounts, powers])


def anneal(chart: Chart, starts: np.ndarray, sets: np.ndarray, heats: np.ndarray, workers: Workers) -> np.ndarray:
    """Where starts[i] has got to on data set sets[i], once heats[i] has faded."""
    data, space, annealed = chart.data, chart.space, chart.inward(starts).copy()
    width = data.width(space.size, len(starts), EXPECTED)
    size = width * max(1, int(_BATCH_COST / (data.cost(space.size, EXPECTED) + 100 * space.size)) // width)
    size = size if data.is_at_hand else len(starts)
    fixed = np.flatnonzero(~space.free & space.is_probability)

    def run_batch(first: int) -> None:
        own = slice(first, first + size)
        n_fits, initial = len(sets[own]), into_lanes(heats[own], width)
        np.power(annealed[own], heats[own, POWER, None], out=annealed[own], where=space.is_probability)
        thetas = space.floored(into_lanes(annealed[own], width))
        statistics, heat = data.new_statistics(thetas, EXPECTED), initial.copy()
        run_pass = data.passes(thetas, statistics, padded(sets[own], width), EXPECTED, workers)
        for cooled in np.linspace(0, 1, _STEPS):
            workers.check()
            run_pass(n_fits)
            heat[:, PRIOR] = space.pseudocount + initial[:, PRIOR] * _FADED**cooled
            heat[:, POWER] = initial[:, POWER] ** (1 - cooled)
            annealed_m_step(*map(for_kernel, (thetas, statistics, heat)), (fixed, space.fixed[fixed]), chart.blocks)
            workers.count("passes", 1)
        annealed[own] = out_of_lanes(thetas, n_fits)

    workers.map(run_batch, range(0, len(starts), size))
    return space.normalise(chart.outward(annealed))
