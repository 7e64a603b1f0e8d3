"""Means and variances as the solver and the search see them."""

import numpy as np
from numpy.typing import ArrayLike

from fastem.solver.kinds import GRADIENT, NO_DIVISOR, Block, Reals, Variances

MEAN, VARIANCE, MEAN_DIVISOR, VARIANCE_DIVISOR, N_ENTRIES = range(5)  # of one column
_LEAST_VARIANCE = 1e-100
_SHARPEST_START, _VAGUEST_START = 0.2, 2.0  # times the variance of a start's means


class Normals(Reals):
    """For n copies of some columns, whose `scales` are the columns of `Scale`."""

    rule, allowed = GRADIENT, "finite, and above 0 if it is a variance"
    lowest: np.ndarray  # type: ignore[assignment]
    variances: Variances

    def __init__(self, scales: np.ndarray, n: int = 1) -> None:
        self._scales, places = scales, np.arange(len(scales) * N_ENTRIES * n).reshape(-1, N_ENTRIES, n)
        self._means, self._variances, self._mean_divisors, self._variance_divisors = (
            places[:, entry].ravel() for entry in range(N_ENTRIES)
        )
        divisors = np.full(places.size, NO_DIVISOR)
        divisors[self._means], divisors[self._variances] = self._mean_divisors, self._variance_divisors
        Block.__init__(self, places.ravel(), divisors)
        origins, variances, floors = scales.repeat(n, axis=0).T
        self.origins[self._means] = origins
        self.units[self._means], self.units[self._variances] = np.sqrt(variances), variances
        self.variances = Variances(self._variances, self._means, floors)
        self.lowest = self._with(np.zeros(self.size), -np.inf, _LEAST_VARIANCE)

    def interleaved(self, n: int) -> Normals:
        return Normals(self._scales, n)

    def _with(self, others: np.ndarray, means: ArrayLike, variances: ArrayLike) -> np.ndarray:
        changed = others.copy()
        changed[..., self._means], changed[..., self._variances] = means, variances
        return changed

    def _moments(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return theta[..., self._means], theta[..., self._variances]

    def wald_interval(self, estimate: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (means, variances), (margins, variance_margins) = self._moments(estimate), self._moments(margin)
        stretch = np.exp(variance_margins / variances)
        low = self._with(estimate, means - margins, variances / stretch)
        return low, self._with(estimate, means + margins, variances * stretch)

    def error_scale(self, estimate: np.ndarray) -> np.ndarray:
        variances = estimate[..., self._variances]
        return self._with(estimate, np.sqrt(variances), variances)

    def to_counts(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Each class's sum of values, its sum of squares about their mean, and as a mean's divisor their number."""
        (means, variances), (slopes, variance_slopes) = self._moments(theta), self._moments(sums)
        n, deviations = sums[..., self._mean_divisors] * variances, slopes * variances
        squares = (2 * variances * variance_slopes + n) * variances - deviations**2 / np.where(n > 0, n, 1)
        counts = self._with(sums, n * means + deviations, np.maximum(squares, 0))
        counts[..., self._mean_divisors] = n
        return counts

    def from_counts(self, theta: np.ndarray, counts: np.ndarray) -> np.ndarray:
        (means, variances), (totals, squares) = self._moments(theta), self._moments(counts)
        n = counts[..., self._mean_divisors]
        deviations = totals - n * means
        squares = squares + deviations**2 / np.where(n > 0, n, 1)
        sums = self._with(counts, deviations / variances, (squares / variances - n) / (2 * variances))
        sums[..., self._mean_divisors], sums[..., self._variance_divisors] = n / variances, n / (2 * variances**2)
        return sums

    @property
    def item_sizes(self) -> np.ndarray:
        return np.full(len(self._scales), N_ENTRIES)

    def coordinates(self, theta: np.ndarray) -> np.ndarray:
        means, variances = self._moments((theta - self.origins) / self.units)
        return self._with(theta, means / 2, np.log(variances) / 8)

    def merged(self, one: np.ndarray, other: np.ndarray, share: np.ndarray) -> np.ndarray:
        merged = super().merged(one, other, share)
        merged[..., self._variances] += share * (1 - share) * (one - other)[..., self._means] ** 2
        return merged

    def perturbed(self, theta: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """A mean moves in its class's own standard deviations."""
        means, variances = self._moments(theta)
        ratios, variance_ratios = self._moments(factors / factors[..., self.divisors])
        return self._with(theta, means + np.sqrt(variances) * np.log(ratios), variances * np.sqrt(variance_ratios))

    def redrawn(self, typical: np.ndarray, factors: np.ndarray) -> np.ndarray:
        means, variances = self._moments(typical)
        ratios, _ = self._moments(factors / factors[..., self.divisors])
        return self._with(typical, means + 0.5 * self.units[self._means] * np.log(ratios), variances)

    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A start's variances follow from how far apart its own rows are, so they suit each data set of a batch."""
        means = sums[..., self._means]
        spreads = means.var(axis=-2, keepdims=True)
        spreads = np.where(spreads > self.variances.floors, spreads, self.units[self._variances])
        sharpness = _SHARPEST_START * (_VAGUEST_START / _SHARPEST_START) ** rng.random((*means.shape[:-2], 1, 1))
        noise = 0.05 * np.sqrt(spreads) * rng.standard_normal(means.shape)  # the same row may be drawn twice
        return self._with(sums, means + noise, spreads * sharpness)

    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        means, variances = self._moments(typical)
        return self._with(sums, np.where(sums[..., self._mean_divisors] > 0, sums[..., self._means], means), variances)
