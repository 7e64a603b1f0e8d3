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

_LARGEST_IDLE, LARGEST_WIDE = 1 << 12, 1 << 16  # parameters

Pass = Callable[[int], None]  # runs for this many leading lanes


class RowsNotStoredError(ValueError):
    """A fit that was stored without its rows is asked for what needs them."""


class Data(ABC):
    """One or more data sets for one model, ready for E passes."""

    n_sets: int
    n_rows: int
    is_at_hand = True  # whether starts can be made from the rows themselves
    takes_one_lane = False  # whether a pass can take blocks that are one lane wide

    @abstractmethod
    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        """A pass that fills `statistics` (see `protocol`) from `thetas`. Lane i has data set sets[i]."""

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
    def weighting_effects(self) -> np.ndarray:
        """Kish's design effect of each data set's sampling weights."""
        return np.ones(self.n_sets)

    @property
    def emptied(self) -> np.ndarray:
        """How many of each data set's rows held no observation."""
        return np.zeros(self.n_sets)

    @property
    def typical_rate(self) -> float:
        """For a space with rates: what they are measured against."""
        raise NotImplementedError

    def is_large(self, size: int) -> bool:
        """Whether starts of `size` parameters had better race on a sample."""
        return False

    def on_sample(self, function: Callable[[Any], Any], size: int, rng: np.random.Generator) -> Any:
        """function(a sample of the one data set), run where the data are."""
        raise NotImplementedError

    def remember(self, theta: np.ndarray, with_covariances: bool) -> None:
        """Data that are not at hand may be gone by the time that their fit `theta` is read."""
        raise NotImplementedError

    def n_statistics(self, size: int, task: int) -> int:
        return COUNTS + size + (self.n_covariances(size) if task == COVARIANCES else 0)

    def new_statistics(self, thetas: np.ndarray, task: int) -> np.ndarray:
        n_blocks, size, width = thetas.shape
        statistics = aligned_empty(n_blocks, self.n_statistics(size, task), width)
        statistics[-1] = 0  # the lanes that no fit uses
        return statistics

    def width(self, size: int, n_fits: int, task: int) -> int:
        """The lanes of a block: one, where idle lanes would cost too much time, or full ones too much memory."""
        is_large = size > LARGEST_WIDE or (size > _LARGEST_IDLE and n_fits <= LANES // 4)
        return 1 if is_large and self.takes_one_lane and task != COVARIANCES else LANES

    def passes_of_any_width(
        self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers
    ) -> Pass:
        """`passes`, also for blocks of one lane that these data do not take."""
        if thetas.shape[2] == LANES or self.takes_one_lane:
            return self.passes(thetas, statistics, sets, task, workers)

        def run(n_fits: int) -> None:
            statistics[:n_fits, :, 0] = Data.expect(self, thetas[:n_fits, :, 0], sets[:n_fits], workers, task)

        return run

    def expect(self, theta: np.ndarray, sets: np.ndarray, workers: Workers, task: int = EXPECTED) -> np.ndarray:
        """One pass's statistics, a row for each row of `theta`."""
        thetas = into_lanes(theta, self.width(theta.shape[1], len(theta), task))
        statistics = self.new_statistics(thetas, task)
        self.passes(thetas, statistics, padded(sets, thetas.shape[2]), task, workers)(len(theta))
        return out_of_lanes(statistics, len(theta))


class DerivedData(Data):
    """Data set i is set bases[i] of `base`, seen in another way."""

    def __init__(self, base: Data, bases: np.ndarray) -> None:
        self.base, self.bases, self.n_sets = base, bases, len(bases)
        self.is_at_hand, self.takes_one_lane = base.is_at_hand, base.takes_one_lane

    def take(self, sets: np.ndarray) -> Self:
        raise NotImplementedError

    @property
    def n_obs(self) -> np.ndarray:
        return self.base.n_obs[self.bases]

    @property
    def constants(self) -> np.ndarray:
        return self.base.constants[self.bases]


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
