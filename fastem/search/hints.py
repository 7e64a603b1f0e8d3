"""What may be known about some data sets before they are searched."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.problem.options import Options
from fastem.problem.solution import Agreement


class Hints(NamedTuple):
    """Each has a row for each data set, or is None."""

    leads: np.ndarray | None = None  # fits by a related model, in this one's terms
    goals: np.ndarray | None = None  # log-likelihoods, if all that matters is whether the maximum reaches them
    stakes: np.ndarray | None = None  # log-likelihoods, if a maximum below them will only be passed over

    def take(self, sets: np.ndarray | slice) -> Hints:
        return Hints._make(None if field is None else field[sets] for field in self)


NO_HINTS = Hints()


class Staged(ABC):
    """`Starts` that come from the fits of a simpler model."""

    @abstractmethod
    def leads(self, data: Data, options: Options, part: int, workers: Workers) -> np.ndarray:
        """See `Hints`."""

    @abstractmethod
    def assembled(
        self, data: Data, options: Options, part: int, workers: Workers
    ) -> tuple[np.ndarray, Agreement] | None:
        """The highest maxima themselves, where the likelihood is a sum of parts that share no parameter."""
