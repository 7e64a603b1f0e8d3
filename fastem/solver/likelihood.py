"""All that the solver knows of data and of a model: passes, from parameters to statistics."""

from abc import ABC, abstractmethod

import numpy as np

from fastem.parallel.workers import Workers
from fastem.simd.blocks import into_lanes, out_of_lanes, padded
from fastem.simd.compiler import aligned_empty
from fastem.simd.lanes import LANES
from fastem.solver.compiled_pass import Pass
from fastem.solver.protocol import COUNTS, COVARIANCES, EXPECTED

_LARGEST_IDLE, LARGEST_WIDE = 1 << 12, 1 << 13  # parameters


class Likelihood(ABC):
    """That of one or more data sets, as a function of a vector of `size` parameters."""

    n_sets: int
    is_at_hand = True  # False if a pass is a round trip to a disk or a cluster
    takes_one_lane = False  # whether a pass can take blocks that are one lane wide

    @abstractmethod
    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        """A pass that fills `statistics` (see `protocol`) from `thetas`. Lane i has data set sets[i]."""

    @abstractmethod
    def cost(self, size: int, task: int) -> float:
        """A rough count of the arithmetic in one fit's pass."""

    def n_covariances(self, size: int) -> int:
        """How many covariances a COVARIANCES pass writes. By default, their lower triangle, row by row."""
        return size * (size + 1) // 2

    def covariance_places(self, entries: np.ndarray, size: int) -> np.ndarray:
        """Where among those the covariance of each two of these entries is."""
        return triangle_places(entries)

    def typical_rates(self, size: int) -> np.ndarray | float:
        """For each entry that is a positive number, what it is measured against."""
        return 1.0

    def n_statistics(self, size: int, task: int) -> int:
        return COUNTS + size + (self.n_covariances(size) if task == COVARIANCES else 0)

    def new_statistics(self, thetas: np.ndarray, task: int) -> np.ndarray:
        n_blocks, size, width = thetas.shape
        statistics = aligned_empty(n_blocks, self.n_statistics(size, task), width)
        statistics[-1] = 0  # the lanes that no fit uses
        return statistics

    def width(self, size: int, n_fits: int, task: int) -> int:
        """The lanes of a block: one, where idle lanes would cost too much, or full ones would not stay in cache."""
        is_large = size > LARGEST_WIDE or (size > _LARGEST_IDLE and n_fits <= LANES // 4)
        return 1 if is_large and self.takes_one_lane and task != COVARIANCES else LANES

    def passes_of_any_width(
        self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers
    ) -> Pass:
        """`passes`, also for blocks of one lane that this likelihood does not take."""
        if thetas.shape[2] == LANES or self.takes_one_lane:
            return self.passes(thetas, statistics, sets, task, workers)

        def run(n_fits: int) -> None:
            statistics[:n_fits, :, 0] = Likelihood.expect(self, thetas[:n_fits, :, 0], sets[:n_fits], workers, task)

        return run

    def expect(self, theta: np.ndarray, sets: np.ndarray, workers: Workers, task: int = EXPECTED) -> np.ndarray:
        """One pass's statistics, a row for each row of `theta`."""
        thetas = into_lanes(theta, self.width(theta.shape[1], len(theta), task))
        statistics = self.new_statistics(thetas, task)
        self.passes(thetas, statistics, padded(sets, thetas.shape[2]), task, workers)(len(theta))
        return out_of_lanes(statistics, len(theta))


class DerivedLikelihood(Likelihood):
    """Another likelihood seen in a new way, at the same cost."""

    def __init__(self, base: Likelihood, n_sets: int) -> None:
        self.base, self.n_sets = base, n_sets
        self.is_at_hand, self.takes_one_lane = base.is_at_hand, base.takes_one_lane

    def cost(self, size: int, task: int) -> float:
        return self.base.cost(size, task)


def triangle_places(entries: np.ndarray) -> np.ndarray:
    """The place of each pair of entries in a lower triangle that is stored row by row."""
    places = (entries * (entries + 1) // 2)[:, None] + entries  # right where the row's entry is the higher
    return np.where(entries[:, None] >= entries, places, places.T)
