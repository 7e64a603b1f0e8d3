"""What the search asks of a model: starts, ways to make more from its best fits, and which fits are the same."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastem.parallel.workers import Workers
from fastem.problem.data import Data


class Parents[OwnData: Data](NamedTuple):
    """The best maxima of some runs, and what it takes to make children of them."""

    data: OwnData
    sets: np.ndarray  # the data set of each run
    theta: np.ndarray  # (runs, parents, size), best first
    rng: np.random.Generator
    workers: Workers

    def couples(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a child in each of `runs`, the parent that it takes after, most often the best, and another one."""
        n_parents = self.theta.shape[1]
        first = (n_parents * self.rng.random(len(runs)) ** 3).astype(int)
        second = (first + self.rng.integers(1, n_parents, len(runs))) % n_parents
        return self.theta[runs, first], self.theta[runs, second]


class Move(NamedTuple):
    """A way to make children, with the shares of a generation that it gets as it is and annealed.

    make(parents, runs) gives a child for each entry of `runs`, as `Space.normalise` takes it. A model whose shares add
    up to more than 1 gets larger generations.
    """

    make: Callable[[Parents, np.ndarray], np.ndarray]
    plain_share: float
    annealed_share: float = 0.0


class Probes(NamedTuple):
    """A few starts for each of some data sets."""

    theta: np.ndarray  # (sets, n, size)
    wanted: np.ndarray  # (sets, n): which are worth running


class Starts[OwnData: Data](ABC):
    """Every model has these."""

    n_scouts: int  # random starts for each of very many data sets

    @abstractmethod
    def random(self, data: OwnData, sets: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """n starts for each of these data sets: (sets, n, size)."""

    @abstractmethod
    def is_concave(self, data: OwnData) -> bool:
        """Whether there can be only one maximum, so that one start is enough."""

    @abstractmethod
    def moves(self, data: OwnData) -> list[Move]:
        """The ways to make starts from the best fits so far."""

    @abstractmethod
    def lead_from(self, other: Starts, theta: np.ndarray) -> np.ndarray | None:
        """Fits (sets, size) of the model that has the `other` starts, as points of this one, if they can be."""


class Probing[OwnData: Data](ABC):
    """How a model whose data are rows looks at them to guide the search."""

    @abstractmethod
    def partitions(
        self, data: OwnData, sets: np.ndarray, n: int, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray | None:
        """Starts (sets, n, size) made by moving rows between components, or None where random ones do as well."""

    @abstractmethod
    def probes(
        self, data: OwnData, sets: np.ndarray, theta: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> Probes:
        """A few starts, made from each data set's best fit, for the maxima that random starts all tend to miss."""

    @abstractmethod
    def is_right_size(
        self,
        data: OwnData,
        sets: np.ndarray,
        theta: np.ndarray,
        chance: np.ndarray,
        rng: np.random.Generator,
        workers: Workers,
    ) -> np.ndarray:
        """Whether each data set's fit needs all its parts and no more, by over `chance` in log-likelihood."""

    @abstractmethod
    def least_power(self, data: OwnData, sets: np.ndarray, theta: np.ndarray, workers: Workers) -> np.ndarray:
        """How far annealing may temper each data set's likelihood, judging by its fit `theta`."""

    @abstractmethod
    def may_lack_rare(self, data: OwnData, theta: np.ndarray, workers: Workers) -> bool:
        """Whether rows too few to show in a sample could make a large data set's maximum differ from `theta`."""


class Sampling[OwnData: Data](ABC):
    """How a model whose data are rows lets the search begin on some of them."""

    @abstractmethod
    def is_large(self, data: OwnData) -> bool:
        """Whether that pays."""

    @abstractmethod
    def on_sample[Outcome](
        self, data: OwnData, search: Callable[[Data, int], Outcome], rng: np.random.Generator
    ) -> Outcome:
        """search(a sample of the one data set, its number of rows), run where the data are."""


class Symmetry[OwnData: Data](ABC):
    """The known ways in which different vectors are the same model."""

    @abstractmethod
    def arrangement(self, theta: np.ndarray, data: OwnData | None, guide: np.ndarray | None) -> np.ndarray:
        """For each fit, an order of its entries that is the same model: canonical, or the nearest to `guide`.

        There is one guide, or one for each fit. `data` may be None, if they tell no entries apart.
        """

    @abstractmethod
    def rearranged(self, theta: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Vectors on the last axis, in such an order."""

    @abstractmethod
    def broken(self, theta: np.ndarray) -> np.ndarray:
        """One start, nudged if it is symmetric: only the information matrix would move it off that saddle."""
