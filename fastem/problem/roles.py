"""What inference and storage ask of a model, a class for each topic."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastem.parallel.workers import Workers
from fastem.problem.data import Data, Replicator, Simulator
from fastem.problem.params import Shape


class Contingency(NamedTuple):
    """Some data sets beside their saturated models. Counts and ratios have a row for each."""

    weights: np.ndarray  # of each distinct observation
    log_ratios: np.ndarray  # its log-probability under the saturated model, less that under the fit
    df: float  # of the saturated model
    # The table, unless it is far too large for the data: each outcome's counts, and the multinomial it belongs to.
    # With gaps, the outcomes are those of the rows with fewest, and nothing is said of what was observed.
    expected: np.ndarray | None
    observed: np.ndarray | None
    multinomials: np.ndarray | None


class TooLargeError(ValueError):
    """The saturated model of data with gaps has too many outcomes to fit."""


class Tables[OwnData: Data](ABC):
    """The data as counts of outcomes that can be listed."""

    needs_pearson = False  # whether a bootstrap of G² would be far from its size, where that of X² is not

    @abstractmethod
    def overparameterised(self, data: OwnData) -> np.ndarray:
        """The data sets whose table has fewer degrees of freedom than the model has parameters."""

    @abstractmethod
    def alike(self, data: OwnData, theta: np.ndarray) -> list[np.ndarray]:
        """Any number of data sets and their fits, in batches whose tables have the same outcomes."""

    @abstractmethod
    def contingency(self, data: OwnData, theta: np.ndarray, workers: Workers) -> Contingency:
        """For one such batch."""

    @abstractmethod
    def saturated(self, data: OwnData, workers: Workers) -> np.ndarray:
        """For each of any number of data sets, the log-likelihood with every outcome's probability free."""


class Ridges[OwnData: Data](ABC):
    """What a model knows of its own ridges, along which the likelihood is flat."""

    @abstractmethod
    def degenerate(self, theta: np.ndarray) -> np.ndarray:
        """The fits that are plainly on one, judged without the information matrix."""

    @abstractmethod
    def cause(self, data: OwnData, theta: np.ndarray) -> str:
        """In words, if one data set's ridge is for want of rows that bear on some probabilities."""

    @abstractmethod
    def spread(self, unknown: np.ndarray, data: OwnData) -> np.ndarray:
        """Given the entries that change along a ridge at a fit, those that change anywhere along it."""


class Separation[OwnData: Data](ABC):
    """Maxima at which coefficients are infinite."""

    @abstractmethod
    def handicaps(self, theta: np.ndarray) -> np.ndarray:
        """By how much each of these maxima must beat the others to be the estimate, as chance can make it high."""

    @abstractmethod
    def has_far_rows(self, data: OwnData) -> bool:
        """Whether some row may be so far out that the coefficients' EM step, which ignores it, goes astray."""

    @abstractmethod
    def diverging(self, data: OwnData, sets: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Which entries of these data sets' fits are on their way to infinity."""

    @abstractmethod
    def cause(self, diverging: np.ndarray, theta: np.ndarray) -> str:
        """In words, or nothing if it is only an ordinary ridge."""


class Collapse(ABC):
    """Maxima that are high only because a component has shrunk on to a few rows or a few values."""

    @abstractmethod
    def handicaps(self, theta: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
        """As for `Separation`, given the size of each one's data set."""

    @abstractmethod
    def has_collapsed(self, theta: np.ndarray) -> np.ndarray:
        """Which of these fits are no estimates."""

    @abstractmethod
    def cause(self, theta: np.ndarray) -> str:
        """In words, for some that have."""

    @abstractmethod
    def passed_over(self) -> str:
        """What to say, if anything, of a sound fit that some start ended above."""


class LocalLikelihood(NamedTuple):
    """With all else held, each row's likelihood is in proportion to rest + slopes @ the members of one simplex."""

    members: np.ndarray
    weights: np.ndarray  # (rows,)
    rest: np.ndarray  # (rows,)
    slopes: np.ndarray  # (rows, members)

    def with_prior(self, pseudocount: float) -> LocalLikelihood:
        """A pseudocount is a row for each member."""
        if not pseudocount:
            return self
        n = len(self.members)
        weights, rest = np.append(self.weights, np.full(n, pseudocount)), np.append(self.rest, np.zeros(n))
        return LocalLikelihood(self.members, weights, rest, np.vstack([self.slopes, np.eye(n)]))


class Scores[OwnData: Data](ABC):
    """How each row bears on the parameters."""

    @abstractmethod
    def by_unit(self, data: OwnData, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of rows: their weights (sets, rows), and the gradient of each one's log-likelihood, or 0 at a zero.

        Data with a `clustering` must be one data set. They have one block, with each cluster's weighted total.
        """

    def local_likelihoods(self, data: OwnData, theta: np.ndarray, simplexes: np.ndarray) -> list[LocalLikelihood]:
        """For one data set, and any of these simplexes in which a row's likelihood is linear. No free theta is 0."""
        return []


class Replicates[OwnData: Data](ABC):
    """Ways to draw data sets like one that is given."""

    @abstractmethod
    def resampler(self, data: OwnData) -> Replicator:
        """Draws from the data themselves."""

    @abstractmethod
    def simulator(self, data: OwnData, theta: np.ndarray) -> Simulator:
        """Draws from the model, keeping whatever the design of the study fixed."""


class Nesting[OwnData: Data](ABC):
    """A null model beside a larger one, each with a fit of one data set."""

    @abstractmethod
    def fingerprints(self, null_data: OwnData, data: OwnData) -> tuple[list[np.ndarray], list[np.ndarray]] | None:
        """Equal exactly if the two fits' data hold the same observations. None if their variables differ."""

    @abstractmethod
    def is_special_case(self, theta: np.ndarray) -> bool:
        """False if the larger model can be seen not to include the null's distributions near its fit `theta`."""

    @abstractmethod
    def simulator(self, null_data: OwnData, data: OwnData, theta: np.ndarray) -> Simulator:
        """Draws from the null's fit, with all that the larger model's data have."""

    @abstractmethod
    def for_both(self, drawn: OwnData) -> tuple[OwnData, OwnData]:
        """What that drew, as data of the null and of the larger model."""

    @abstractmethod
    def leads(self, theta: np.ndarray) -> np.ndarray | None:
        """Fits of the null as points of the larger model, or near enough to start from."""

    def points(self, theta: np.ndarray) -> np.ndarray | None:
        """The same, with more trouble taken to give the same distributions."""
        return self.leads(theta)


class Storage[OwnData: Data](ABC):
    """See docs/storage.md."""

    @abstractmethod
    def shape(self) -> Shape:
        """From this, the model makes the problem again."""

    @abstractmethod
    def to_arrays(self, data: OwnData) -> dict[str, np.ndarray]:
        """The data as plain arrays."""

    @abstractmethod
    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> OwnData:
        """And back."""
