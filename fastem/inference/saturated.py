"""The saturated model of data with gaps: a multinomial over the complete outcomes (Fuchs 1982)."""

import numpy as np
lazy from scipy.sparse import csr_array

from fastem.parallel.workers import Workers
from fastem.simd.blocks import into_lanes, out_of_lanes
from fastem.solver.batch import Race, Rules
from fastem.solver.blocks import Blocks
from fastem.solver.compiled_pass import Pass
from fastem.solver.driver import Driver
from fastem.solver.kinds import Simplexes
from fastem.solver.likelihood import Likelihood
from fastem.solver.protocol import AUTO, FLOOR
from fastem.solver.space import Space

_RULES = Rules(AUTO, 1e-7, 20_000)
_MARGIN = 1e-8  # in log-likelihood


class _Incomplete(Likelihood):
    """Of counts (sets, observations), where observations[i] may stand for outcomes[i]."""

    def __init__(self, counts: np.ndarray, observations: np.ndarray, outcomes: np.ndarray) -> None:
        self._counts, self.n_sets = counts, len(counts)
        self.incidence = csr_array((np.ones(len(outcomes)), (observations, outcomes)))

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        def run(n_fits: int) -> None:
            theta, counts = out_of_lanes(thetas, n_fits).T, self._counts[sets[:n_fits]].T
            chances = self.incidence @ theta
            expected = theta * (self.incidence.T @ (counts / chances))
            own = into_lanes(np.vstack([(counts * np.log(chances)).sum(axis=0), counts.sum(axis=0), expected]).T)
            statistics[: len(own)] = own

        return run

    def cost(self, size: int, task: int) -> float:
        return 20 * self.incidence.nnz


def saturated_chances(
    counts: np.ndarray, observations: np.ndarray, outcomes: np.ndarray, multinomials: np.ndarray, workers: Workers
) -> np.ndarray:
    """Each observation's probability at the maximum, (sets, observations). `multinomials` numbers each outcome's.

    The likelihood is concave, so one start is enough.
    """
    space, likelihood = Space(Blocks([Simplexes(multinomials)])), _Incomplete(counts, observations, outcomes)
    incidence, every = likelihood.incidence, np.arange(len(counts))
    starts = space.normalise((counts / incidence.sum(axis=1)) @ incidence + FLOOR)
    race = Race(every, np.full(len(counts), -np.inf), np.full(len(counts), _MARGIN))
    return Driver(space, likelihood, _RULES, workers).climb(starts, every, False, race).theta @ incidence.T
