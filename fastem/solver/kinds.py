"""The kinds of parameter. A block is some neighbouring entries of the vector that are of one kind.

A pass gives a sum for each entry. For a probability or a positive number it is an expected count, and for a real number
the gradient. What an M step divides that sum by is either its simplex's total or the sum of a further entry, a divisor,
which a block keeps after its parameters and whose own value is 1.

Methods take and give arrays with the block's entries on the last axis.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from fastem.solver.protocol import FLOOR

# The rules of `m_step`: count / total of the simplex, count / exposure, and value + gradient / curvature.
SHARE, RATIO, GRADIENT = range(3)
NO_DIVISOR = -1
INFINITE = 1e6  # stands for that in a fixed coefficient, where a true infinity would spread NaN
_START_NOISE = 0.2  # in the units of a real number


class Basis(NamedTuple):
    """For real numbers that go together, and lead their block."""

    to_pass: np.ndarray  # a pass takes this matrix times them
    root: np.ndarray  # in a pass's terms, rootᵀ root is in proportion to their usual information


class Variances(NamedTuple):
    """Real numbers that stay above a floor, and whose logarithms the solver steps in."""

    entries: np.ndarray
    means: np.ndarray  # the entry that each one's squares are taken about
    floors: np.ndarray


class Block(ABC):
    """`simplex` numbers each entry's simplex from 0. An entry that is no probability is alone in one."""

    rule: ClassVar[int]
    lowest: float | np.ndarray
    highest: ClassVar[float]
    allowed: ClassVar[str]  # those limits in words
    singular: ClassVar[str]
    plural: ClassVar[str]
    is_reported = False  # if so a pass takes ones, and the entries only report the shares of their counts
    has_true_counts = True  # if not, its counts are made up so as to give the gradient, and an M step may lose
    overshoots = False  # its entries each take a whole step though they go together, so momentum soon loses
    basis: Basis | None = None
    variances: Variances | None = None

    def __init__(self, simplex: np.ndarray, divisors: np.ndarray | None = None) -> None:
        self.size, self.simplex = len(simplex), simplex
        self.divisors = np.full(self.size, NO_DIVISOR) if divisors is None else divisors
        self.is_parameter = np.ones(self.size, bool)
        self.given = np.full(self.size, np.nan)  # the values that the model itself fixes
        if divisors is not None:
            self.is_parameter = divisors != NO_DIVISOR
            self.given[~self.is_parameter] = 1
        self.units = np.ones(self.size)  # the size of a change that matters, where the block knows it
        self.origins = np.zeros(self.size)  # a pass takes each entry less this

    @abstractmethod
    def interleaved(self, n: int) -> Block:
        """n independent copies, in which entry i of copy k is entry i·n + k."""

    @abstractmethod
    def wald_interval(self, estimate: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ends of estimate ± margin, taken on a scale that has no limits."""

    @abstractmethod
    def error_scale(self, estimate: np.ndarray) -> np.ndarray:
        """What a standard error is divided by to be on that scale."""

    @abstractmethod
    def gradient(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Of the log-likelihood, from sums like a pass's. A count adds nothing where its parameter is 0."""

    def along_own_axes(self, sums: np.ndarray) -> np.ndarray:
        """From a pass's sums, to those that give the same M step for the parameters themselves."""
        return sums

    def to_counts(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """A pass's sums as `e_step` gives them, in a form that does not depend on `theta`."""
        return sums

    def from_counts(self, theta: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """And back."""
        return counts

    # How the search makes and changes starts. The defaults suit whatever cannot be negative.

    @property
    def item_sizes(self) -> np.ndarray:
        """The lengths of the runs of entries that make sense only together."""
        return np.bincount(self.simplex)

    def coordinates(self, theta: np.ndarray) -> np.ndarray:
        """In which equal distances are about equally easy to detect."""
        return np.sqrt(theta)

    def comparable(self, theta: np.ndarray) -> np.ndarray:
        """Of the components on the last axis but one, so that their distances depend on no unit."""
        return theta / self.units

    def merged(self, one: np.ndarray, other: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The values that suit the rows of two components together, if the first has this share of them."""
        return share * one + (1 - share) * other

    def perturbed(self, theta: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Changed by random positive factors."""
        return theta * factors

    def redrawn(self, typical: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The same, with no more of the `typical` values kept than is needed to be plausible."""
        return self.perturbed(typical, factors)

    @abstractmethod
    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The sums of one row for each of a start's components, (..., components, entries), plus noise."""

    @abstractmethod
    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """The sums of one row, plus those of a row that says little and agrees with the `typical` values."""


class Simplexes(Block):
    """Probabilities. Those with the same number in `simplex` sum to one."""

    rule, lowest, highest, allowed = SHARE, 0.0, 1.0, "from 0 to 1"
    singular, plural = "probability", "probabilities"

    @classmethod
    def of_sizes(cls, sizes: np.ndarray | list[int]) -> Simplexes:
        return cls(np.arange(len(sizes)).repeat(sizes))

    def interleaved(self, n: int) -> Simplexes:
        return type(self)(_interleaved(self.simplex, n))

    def wald_interval(self, estimate: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stretch = np.exp(margin / self.error_scale(estimate))
        return estimate / (estimate + (1 - estimate) * stretch), estimate / (estimate + (1 - estimate) / stretch)

    def error_scale(self, estimate: np.ndarray) -> np.ndarray:
        return estimate * (1 - estimate)

    def gradient(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return sums * _inverse(theta)

    def redrawn(self, typical: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return factors

    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return sums + rng.standard_exponential(sums.shape)

    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        return sums + typical + FLOOR


class Averages(Simplexes):
    """One simplex that is no parameter. It reports the shares of its counts."""

    is_reported = True

    def __init__(self, n: int) -> None:
        super().__init__(np.zeros(n, np.int64))
        self.given[:] = 1 / n


class Positives(Block):
    """Numbers such as rates, whose log-likelihood is count × log θ − exposure × θ. The divisors are the exposures."""

    rule, lowest, highest, allowed = RATIO, 0.0, np.inf, "finite and not negative"
    singular, plural = "rate", "rates"

    def __init__(self, divisors: np.ndarray) -> None:
        super().__init__(np.arange(len(divisors)), divisors)

    @classmethod
    def with_one_exposure(cls, n: int) -> Positives:
        return cls(np.append(np.full(n, n), NO_DIVISOR))

    def interleaved(self, n: int) -> Positives:
        return type(self)(np.where(self.is_parameter.repeat(n), _interleaved(self.divisors, n), NO_DIVISOR))

    def wald_interval(self, estimate: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stretch = np.exp(margin / np.where(estimate > 0, estimate, 1))
        return estimate / stretch, estimate * stretch

    def error_scale(self, estimate: np.ndarray) -> np.ndarray:
        return estimate

    def gradient(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return np.where(self.is_parameter, sums * _inverse(theta) - sums[..., self.divisors], 0)

    @property
    def item_sizes(self) -> np.ndarray:
        return np.array([self.size])

    def comparable(self, theta: np.ndarray) -> np.ndarray:
        return theta / (theta.sum(axis=-2, keepdims=True) + FLOOR)

    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The noise adds about one to the total count, however many counts there are."""
        counts, noisy = sums[..., self.is_parameter], sums.copy()
        total = counts.sum(axis=-1, keepdims=True) + rng.standard_exponential((*counts.shape[:-1], 1))
        counts += rng.standard_exponential(counts.shape)
        noisy[..., self.is_parameter] = counts * (total / counts.sum(axis=-1, keepdims=True))
        return noisy

    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """The added row has one count in all, so that the unit of exposure does not matter."""
        return sums + typical / (typical[..., self.is_parameter].sum(axis=-1, keepdims=True) + FLOOR) + FLOOR


class Reals(Block):
    """Any numbers. The divisors are their curvatures. A step by those need not ascend, so the solver checks it.

    A row's "sum", from which starts are made, is a value that suits the row.
    """

    rule, lowest, highest, allowed = GRADIENT, -np.inf, np.inf, "finite"
    singular, plural = "value", "values"

    def __init__(self, units: np.ndarray) -> None:
        n = len(units)
        super().__init__(np.arange(2 * n), np.append(n + np.arange(n), np.full(n, NO_DIVISOR)))
        self.units[:n] = units

    def interleaved(self, n: int) -> Reals:
        return Reals(self.units[self.is_parameter].repeat(n))

    def wald_interval(self, estimate: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return estimate - margin, estimate + margin

    def error_scale(self, estimate: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.units, estimate.shape)

    def gradient(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return np.where(self.is_parameter, sums, 0)

    def coordinates(self, theta: np.ndarray) -> np.ndarray:
        return theta / (2 * self.units)  # as with the root of a probability, a row's information is then about 4

    def perturbed(self, theta: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """As for a rate, what counts is a factor over that of its divisor."""
        return theta + np.where(self.is_parameter, self.units * np.log(factors / factors[..., self.divisors]), 0)

    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.perturbed(sums, np.exp(_START_NOISE * rng.standard_normal(sums.shape)))

    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        return sums


class Coefficients(Reals):
    """Real numbers that have no divisors: their basis bounds the information of a unit of weight (Böhning 1992)."""

    def __init__(self, basis: Basis, given: np.ndarray) -> None:
        Block.__init__(self, np.arange(len(given)))
        self.basis, self.given = basis, given

    def perturbed(self, theta: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """They have no units of their own."""
        return theta * factors


def _interleaved(numbers: np.ndarray, n: int) -> np.ndarray:
    return np.add.outer(n * numbers, np.arange(n)).ravel()


def _inverse(theta: np.ndarray) -> np.ndarray:
    return np.divide(1, theta, out=np.zeros(theta.shape), where=theta > 0)
