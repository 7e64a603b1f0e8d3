"""What the solver needs from checked data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastem.engine.workers import Workers
from fastem.kernels.compiler import aligned_empty
from fastem.kernels.lanes import LANES
from fastem.kernels.protocol import COUNTS, EXPECTED, INFORMED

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
        """How many covariances an INFORMED pass writes, given `size` parameters."""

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

    def is_large(self, size: int) -> bool:
        """Whether starts of `size` parameters had better race on a sample."""
        return False

    def on_sample(self, function: Callable[[Any], Any], size: int, rng: np.random.Generator) -> Any:
        """function(a sample of the one data set), run where the data are."""
        raise NotImplementedError

    def new_statistics(self, thetas: np.ndarray, task: int) -> np.ndarray:
        n_blocks, size, _ = thetas.shape
        statistics = aligned_empty(
            n_blocks, COUNTS + size + (self.n_covariances(size) if task == INFORMED else 0), LANES
        )
        statistics[-1] = 0  # the lanes that no fit uses
        return statistics

    def expect(self, theta: np.ndarray, sets: np.ndarray, workers: Workers, task: int = EXPECTED) -> np.ndarray:
        """One pass's statistics, a row for each row of `theta`."""
        thetas = into_lanes(theta)
        statistics = self.new_statistics(thetas, task)
        self.passes(thetas, statistics, padded(sets), task, workers)(len(theta))
        return out_of_lanes(statistics, len(theta))


def padded(values: np.ndarray) -> np.ndarray:
    """A copy whose last row is repeated to fill the last block of lanes."""
    filled = np.empty((-(-len(values) // LANES) * LANES, *values.shape[1:]), values.dtype)
    filled[: len(values)] = values
    filled[len(values) :] = values[-1]
    return filled


def into_lanes(rows: np.ndarray) -> np.ndarray:
    """(fits, n) to (blocks, n, LANES)."""
    n_blocks, n_full = -(-len(rows) // LANES), len(rows) // LANES
    blocks = aligned_empty(n_blocks, rows.shape[1], LANES)
    if len(rows) == 1:
        blocks[...] = rows[..., None]
        return blocks
    lanes = blocks.transpose(0, 2, 1)
    if n_full:
        lanes[:n_full] = rows[: n_full * LANES].reshape(n_full, LANES, -1)
    if n_full < n_blocks:
        lanes[-1] = rows[-1]
        lanes[-1, : len(rows) % LANES] = rows[n_full * LANES :]
    return blocks


def out_of_lanes(blocks: np.ndarray, n_fits: int) -> np.ndarray:
    return blocks[:, :, :n_fits].transpose(0, 2, 1).reshape(len(blocks) * min(n_fits, LANES), blocks.shape[1])[:n_fits]
