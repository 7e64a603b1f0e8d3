"""One data set as a sample: what else could have been observed, and how to draw that."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastem.engine.data import Data


class Replicator(ABC):
    """Draws data sets of one design."""

    values_per_set: int  # how much memory one takes

    @abstractmethod
    def draw(self, n_sets: int, rng: np.random.Generator) -> Data: ...

    def raw(self, n_sets: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The data sets that `draw` gives, as rows of values, in batches that fit in memory."""
        raise NotImplementedError


class Contingency(NamedTuple):
    """A sample as a table of counts. Cells that are not listed were not observed."""

    observed: np.ndarray
    expected: np.ndarray
    n_cells: float
    n_strata: int  # multinomials, each with a total that the design sets


class Sample(ABC):
    @abstractmethod
    def resampler(self) -> Replicator:
        """Draws from the sample itself."""

    @abstractmethod
    def simulator(self, theta: np.ndarray) -> Replicator:
        """Draws from the model, keeping the sample's design."""

    @abstractmethod
    def table(self, theta: np.ndarray) -> Contingency: ...

    @abstractmethod
    def saturated(self, data: Any) -> np.ndarray:
        """For each data set of this design, the log-likelihood with every cell's probability free."""

    @abstractmethod
    def scores(self, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of rows: their weights, and the gradient of each one's log-likelihood (0 for a zero of theta)."""

    @abstractmethod
    def fingerprint(self) -> list[np.ndarray]:
        """Equal for two samples exactly if they hold the same observations."""


def plogp(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.where(counts > 0, counts, 1), dtype=float)
