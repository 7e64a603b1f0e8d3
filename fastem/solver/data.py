"""What the solver needs from checked data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastem.parallel.workers import Workers
from fastem.simd.blocks import into_lanes, out_of_lanes, padded
from fastem.simd.compiler import aligned_empty
from fastem.simd.lanes import LANES
from fastem.solver.protocol import COUNTS, COVARIANCES, EXPECTED

Pass = Callable[[int], None]  # runs for this many leading lanes


class Data(ABC):
    """One or more data sets for one model, ready for E passes."""

    n_sets: int
    n_rows: int
    is_at_hand = True  # whether starts can be made from the rows themselves

    @abstractmethod
    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        """A pass that fills `statistics` (see `kernels.protocol`) from `thetas`. Lane i has data set sets[i]."""

    @abstractmethod
    def n_covariances(self, size: int) -> int:
        """How many covariances a COVARIANCES pass writes, given `size` parameters."""

    @abstractmethod
    def cost(self, size: int, task: int) -> float:
        """A rough count of the arithmetic in one fit's pass."""

    @abstractmethod
    def take(self, sets: np.ndarray) -> Self:
        """Only these data sets."""

    @property
    @abstractmethod
    def n_obs(self) -> np.ndarray:
        """The number of observations in each data set."""

    @property
    @abstractmethod
    def constants(self) -> np.ndarray:
        """The part of each data set's log-likelihood that passes leave out, as no parameter touches it."""

    @property
    def unit(self) -> np.ndarray:
        """The weight that each data set's log-likelihood is judged in: 1, unless its rows weigh less."""
        return np.ones(self.n_sets)

    @property
    def weight_scales(self) -> np.ndarray | float:
        """What each data set's weights were divided by. Log-likelihoods are reported without that."""
        return 1.0

    @property
    def weighting_effects(self) -> np.ndarray:
        """Kish's design effect of each data set's sampling weights."""
        return np.ones(self.n_sets)

    def is_large(self, size: int) -> bool:
        """Whether starts of `size` parameters had better race on a sample."""
        return False

    def on_sample(self, function: Callable[[Any], Any], size: int, rng: np.random.Generator) -> Any:
        """function(a sample of the one data set), run where the data are."""
        raise NotImplementedError

    def remember(self, theta: np.ndarray, with_covariances: bool) -> None:
        """Data that are not at hand may be gone by the time that their fit `theta` is read."""
        raise NotImplementedError

    def new_statistics(self, thetas: np.ndarray, task: int) -> np.ndarray:
        n_blocks, size, _ = thetas.shape
        statistics = aligned_empty(
            n_blocks, COUNTS + size + (self.n_covariances(size) if task == COVARIANCES else 0), LANES
        )
        statistics[-1] = 0  # the lanes that no fit uses
        return statistics

    def expect(self, theta: np.ndarray, sets: np.ndarray, workers: Workers, task: int = EXPECTED) -> np.ndarray:
        """One pass's statistics, a row for each row of `theta`."""
        thetas = into_lanes(theta)
        statistics = self.new_statistics(thetas, task)
        self.passes(thetas, statistics, padded(sets), task, workers)(len(theta))
        return out_of_lanes(statistics, len(theta))


class Replicator(ABC):
    """Draws data sets of one design."""

    values_per_set: int  # how much memory one takes

    @abstractmethod
    def draw(self, n_sets: int, rng: np.random.Generator) -> Data: ...

    def raw(self, n_sets: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The data sets that `draw` gives, as rows of values, in batches that fit in memory."""
        raise NotImplementedError


def plogp(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.where(counts > 0, counts, 1), dtype=float)
