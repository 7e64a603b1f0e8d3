"""The saturated model of data with gaps: a multinomial over the complete outcomes (Fuchs 1982)."""

from typing import Any, Self

import numpy as np

from fastem.parallel.workers import Workers
from fastem.simd.blocks import into_lanes, out_of_lanes
from fastem.solver.batch import Race
from fastem.solver.chart import Chart
from fastem.solver.data import Data, Pass
from fastem.solver.driver import ascend
from fastem.solver.options import Options
from fastem.solver.protocol import AUTO, FLOOR
from fastem.solver.space import Space

_OPTIONS = Options(AUTO, 1e-7, 20_000)
_MARGIN = 1e-8  # in log-likelihood


class Incomplete(Data):
    """Counts (sets, observations). `incidence` (observations, outcomes) has a 1 where one may stand for the other."""

    def __init__(self, counts: np.ndarray, incidence: Any) -> None:
        self._counts, self._incidence, self.n_sets = counts, incidence, len(counts)

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        def run(n_fits: int) -> None:
            theta, counts = out_of_lanes(thetas, n_fits).T, self._counts[sets[:n_fits]].T
            chances = self._incidence @ theta
            expected = theta * (self._incidence.T @ (counts / chances))
            own = into_lanes(np.vstack([(counts * np.log(chances)).sum(axis=0), counts.sum(axis=0), expected]).T)
            statistics[: len(own)] = own

        return run

    def n_covariances(self, size: int) -> int:
        return 0

    def cost(self, size: int, task: int) -> float:
        return 20 * self._incidence.nnz

    def take(self, sets: np.ndarray) -> Self:
        return type(self)(self._counts[sets], self._incidence)

    @property
    def n_obs(self) -> np.ndarray:
        return self._counts.sum(axis=1)

    @property
    def constants(self) -> np.ndarray:
        return np.zeros(self.n_sets)


def saturated_chances(counts: np.ndarray, incidence: Any, strata: np.ndarray, workers: Workers) -> np.ndarray:
    """Each observation's probability at the maximum, (sets, observations). `strata` numbers each outcome's multinomial.

    The likelihood is concave, so one start is enough.
    """
    space, data, every = (
        Space(strata, np.full(len(strata), np.nan), 0.0),
        Incomplete(counts, incidence),
        np.arange(len(counts)),
    )
    starts = space.normalise((counts / incidence.sum(axis=1)) @ incidence + FLOOR)
    race = Race(every, np.full(len(counts), -np.inf), np.full(len(counts), _MARGIN))
    return ascend(Chart(space, data), data, starts, every, _OPTIONS, workers, False, race).theta @ incidence.T
