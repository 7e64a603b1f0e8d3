"""What the search for the maximum needs from a model."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from fastem.engine.breeding import Kind, Probes, redrawn
from fastem.engine.space import Space
from fastem.engine.workers import Workers


class Problem(ABC):
    """A model once the shape of its data is known. Parameters are rows of flat vectors."""

    space: Space

    few_starts = 8  # random starts for each of very many data sets

    @cached_property
    def places(self) -> np.ndarray:
        """Where among a pass's covariances that of each pair of free parameters is."""
        return self.covariance_places(self.space.members.astype(np.int32))

    def __getstate__(self) -> dict[str, Any]:
        """Copies leave out `places`, which is large and depends on `space`."""
        return {name: value for name, value in vars(self).items() if name != "places"}

    @abstractmethod
    def covariance_places(self, entries: np.ndarray) -> np.ndarray:
        """The same for these entries of the vector."""

    @abstractmethod
    def random_starts(self, data: Any, sets: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """n starts for each of these data sets: (sets, n, size)."""

    def is_concave(self, data: Any) -> bool:
        """Whether there can be only one maximum, so that one start is enough."""
        return self.space.n_params == 0

    def probes(
        self, data: Any, sets: np.ndarray, theta: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> Probes | None:
        """A few starts, made from each data set's best fit, for the maxima that random starts all tend to miss."""
        return None

    def may_lack_rare(self, data: Any, theta: np.ndarray, workers: Workers) -> bool:
        """Whether rows too few to show in a sample could make a large data set's maximum differ from `theta`."""
        return False

    def lead_from(self, other: "Problem", theta: np.ndarray) -> np.ndarray | None:
        """Fits (sets, size) of a related model as points of this one, if they can be."""
        return None

    def kinds_of_child(self, data: Any) -> list[Kind]:
        """The ways to make starts from the best fits so far."""
        return [Kind(redrawn, 1)]

    def least_power(self, data: Any, sets: np.ndarray, theta: np.ndarray, workers: Workers) -> np.ndarray:
        """How far annealing may temper each data set's likelihood, judging by its fit `theta`."""
        return np.ones(len(sets))

    def untied(self, theta: np.ndarray) -> np.ndarray:
        """One start, nudged if it has a symmetry that only the information matrix would break."""
        return theta

    def arrangement(self, theta: np.ndarray, data: Any, guide: np.ndarray | None) -> np.ndarray | None:
        """For each fit, an order of its entries that is the same model: canonical, or the nearest to `guide`."""
        return None

    def overparameterised(self, data: Any) -> np.ndarray:
        """The data sets whose design has fewer degrees of freedom than the model has parameters."""
        return np.zeros(data.n_sets, bool)

    def degenerate(self, theta: np.ndarray) -> np.ndarray:
        """The fits that are plainly on a ridge, judged without the information matrix."""
        return np.zeros(len(theta), bool)

    def spread_unknown(self, unknown: np.ndarray, data: Any) -> np.ndarray:
        """Given the entries that change along a ridge at a fit, those that change anywhere along it."""
        return unknown
