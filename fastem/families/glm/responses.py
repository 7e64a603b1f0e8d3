"""What differs between coins and counts, outside the kernel.

A row has a count and a size, which is its tosses or its exposure. A table has the count, and then tails or exposure.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
lazy from scipy.special import expit, gammaln, logit, xlogy
lazy from scipy.stats import beta, gamma
lazy from scipy.stats.distributions import rv_frozen

from fastem.families.counts.dense import log_coefficients_of
from fastem.families.glm.blocks import Correlations, Dispersions
from fastem.families.glm.densities import LARGEST_LOG_RATE
from fastem.families.multinomial.binomial import Binomial
from fastem.families.poisson.draws import check_means
from fastem.families.poisson.family import Poisson
from fastem.mixture.family import Family
from fastem.solver.kinds import INFINITE, Block

_LEAST_DISPERSION = 1e-20  # for draws, in which less makes no difference


class Response(ABC):
    key: str  # of the mean, among `params`
    noun: str  # for that mean
    ratio: str  # what an effect's exponential is
    are_coins: bool

    @abstractmethod
    def plain(self, shape: Mapping) -> Family:
        """The family without predictors or dispersion, which reads the rows."""

    @abstractmethod
    def dispersion(self) -> Block: ...

    @abstractmethod
    def link(self, means: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def mean(self, eta: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def variance(self, means: np.ndarray) -> np.ndarray:
        """Of the rows' own chances or rates, at a dispersion of 1."""

    @abstractmethod
    def distribution(self, means: np.ndarray, dispersions: np.ndarray) -> rv_frozen:
        """Of those. Their variance is above 0."""

    @abstractmethod
    def updated(self, means: np.ndarray, dispersions: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> tuple:
        """The mean and the dispersion of a row's own chance or rate, given its count."""

    @abstractmethod
    def draw(
        self, means: np.ndarray, dispersions: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Counts."""

    @abstractmethod
    def constants(self, counts: np.ndarray, second: np.ndarray) -> np.ndarray:
        """What the kernel's log-densities leave out."""

    def sizes(self, counts: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.add(counts, second, dtype=float) if self.are_coins else second.astype(float)

    def second(self, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return sizes - counts if self.are_coins else sizes

    def intercepts(self, means: np.ndarray) -> np.ndarray:
        """`link`, as the solver holds it."""
        with np.errstate(divide="ignore"):
            return self.link(means).clip(-INFINITE, INFINITE)


class _Coins(Response):
    key, noun, ratio, are_coins = "probs", "chance", "odds ratio", True

    def plain(self, shape: Mapping) -> Binomial:
        return Binomial()

    def dispersion(self) -> Block:
        return Correlations.of_sizes([2])

    def link(self, means: np.ndarray) -> np.ndarray:
        return logit(means)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return expit(eta)

    def variance(self, means: np.ndarray) -> np.ndarray:
        return means * (1 - means)

    def distribution(self, means: np.ndarray, dispersions: np.ndarray) -> rv_frozen:
        return beta(*_beta_shapes(means, dispersions))

    def updated(self, means: np.ndarray, dispersions: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> tuple:
        rest = np.maximum(1 - dispersions, 1e-100)
        following = (means * rest + counts * dispersions) / (rest + sizes * dispersions)
        return following, dispersions / (1 + sizes * dispersions)

    def draw(
        self, means: np.ndarray, dispersions: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if dispersions.any():
            means = np.where(self.variance(means) > 0, rng.beta(*_beta_shapes(means, dispersions)), means)
        return rng.binomial(sizes.astype(np.int64), means)

    def constants(self, counts: np.ndarray, second: np.ndarray) -> np.ndarray:
        return log_coefficients_of(np.array([counts.ravel(), second.ravel()])).reshape(counts.shape)


def _beta_shapes(means: np.ndarray, dispersions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = np.maximum(1 / np.maximum(dispersions, _LEAST_DISPERSION) - 1, 1e-10)
    return np.maximum(means * total, 1e-100), np.maximum((1 - means) * total, 1e-100)


class _Counts(Response):
    key, noun, ratio, are_coins = "rates", "rate", "rate ratio", False

    def plain(self, shape: Mapping) -> Poisson:
        return Poisson({**shape, "items": None})

    def dispersion(self) -> Block:
        return Dispersions.with_one_exposure(1)

    def link(self, means: np.ndarray) -> np.ndarray:
        return np.log(means)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(eta, LARGEST_LOG_RATE))

    def variance(self, means: np.ndarray) -> np.ndarray:
        return means**2

    def distribution(self, means: np.ndarray, dispersions: np.ndarray) -> rv_frozen:
        return gamma(1 / dispersions, scale=means * dispersions)

    def updated(self, means: np.ndarray, dispersions: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> tuple:
        gain = 1 + dispersions * counts
        return means * gain / (1 + dispersions * means * sizes), dispersions / gain

    def draw(
        self, means: np.ndarray, dispersions: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        means = means * sizes
        if dispersions.any():
            dispersions = np.maximum(dispersions, _LEAST_DISPERSION)
            means = rng.gamma(1 / dispersions, means * dispersions)
        check_means(means.max())
        return rng.poisson(means)

    def constants(self, counts: np.ndarray, second: np.ndarray) -> np.ndarray:
        return xlogy(counts, second) - gammaln(counts + 1)


COINS, COUNTS = _Coins(), _Counts()
