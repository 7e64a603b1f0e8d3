"""Data sets: a likelihood, with what the search and inference ask of the observations behind it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import numpy as np

from fastem.inputs.clusters import Clustering
from fastem.solver.likelihood import Likelihood


class RowsNotStoredError(ValueError):
    """A fit that was stored without its rows is asked for what needs them."""


class Data(Likelihood):
    """One or more checked data sets for one model. Each figure has an entry for each."""

    @abstractmethod
    def take(self, sets: np.ndarray) -> Self:
        """Only these data sets."""

    @property
    @abstractmethod
    def n_obs(self) -> np.ndarray:
        """The number of observations."""

    @property
    def constants(self) -> np.ndarray:
        """The part of the log-likelihood that passes leave out, as no parameter touches it."""
        return np.zeros(self.n_sets)

    @property
    def unit(self) -> np.ndarray:
        """The weight that the log-likelihood is judged in: 1, unless the rows weigh less."""
        return np.ones(self.n_sets)

    @property
    def weighting_effects(self) -> np.ndarray:
        """Kish's design effect of the sampling weights."""
        return np.ones(self.n_sets)

    @property
    def clustering(self) -> Clustering | None:
        return None

    @property
    def design_df(self) -> np.ndarray:
        """Its clusters less its strata, of those that have any weight. It is infinite without either."""
        return np.full(self.n_sets, np.inf)

    @property
    def emptied(self) -> np.ndarray:
        """How many of the rows held no observation."""
        return np.zeros(self.n_sets)


class Replicator(ABC):
    """Draws data sets like a given one."""

    values_per_set: int  # how much memory one takes

    @abstractmethod
    def draw(self, n_sets: int, rng: np.random.Generator) -> Data:
        """Ready to be fitted."""


class Simulator(Replicator):
    """Draws data sets from a model."""

    @abstractmethod
    def raw(self, n_sets: int, n_wanted: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """At least the first `n_wanted` data sets that `draw` gives, as rows of values, in batches."""


def plogp(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.where(counts > 0, counts, 1), dtype=float)
