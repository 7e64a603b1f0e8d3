"""Effects and dispersions as the solver and the search see them."""

import numpy as np
lazy from scipy.linalg import solve_triangular

from fastem.solver.kinds import Basis, Positives, Reals, Simplexes

MOST_EFFECTS = 4000
_LARGEST_FINITE = 1e3  # in a pass's terms
_FARTHEST = 4.0  # standard deviations: a start takes its row to be no farther out
_MILDEST_START, _STEEPEST_START = 0.1, 1.5  # times the spread of the starts' rows
_NARROWEST_START = 0.1  # of the dispersion that would double its row's variance


class Effects(Reals):
    """An intercept and slopes, for each of n components. The search changes them as a pass takes them.

    A row's "sums" are a flat line through it, and in place of the slopes' divisors its predictors.
    """

    singular, plural = "effect", "effects"
    overshoots = True

    def __init__(self, to_pass: np.ndarray, n: int = 1) -> None:
        self._to_pass, self._n_effects = to_pass, len(to_pass) * n
        if self._n_effects > MOST_EFFECTS:
            raise ValueError(f"the model has {self._n_effects:,} effects; the limit is {MOST_EFFECTS:,}")
        super().__init__(np.ones(self._n_effects))
        self._matrix = np.kron(to_pass, np.eye(n))
        self._inverse = np.kron(solve_triangular(to_pass, np.eye(len(to_pass))), np.eye(n))
        self.basis = Basis(self._matrix, np.eye(self._n_effects))

    def interleaved(self, n: int) -> Effects:
        return Effects(self._to_pass, n)

    def _times(self, matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.einsum("pq,...q->...p", matrix, values[..., : self._n_effects])

    def _standard(self, theta: np.ndarray) -> np.ndarray:
        """An infinite intercept would be no use to another component, so it counts as 0."""
        standard = self._times(self._matrix, theta)
        return np.where(abs(standard) > _LARGEST_FINITE, 0, standard)

    def _with_ones(self, effects: np.ndarray) -> np.ndarray:
        return np.concatenate([effects, np.ones(effects.shape)], axis=-1)

    def _from_standard(self, standard: np.ndarray) -> np.ndarray:
        return self._with_ones(self._times(self._inverse, standard))

    def gradient(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        slopes = self._times(self._matrix.T, sums)
        return np.concatenate([slopes, np.zeros(slopes.shape)], axis=-1)

    def to_counts(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return self.gradient(theta, sums)

    def along_own_axes(self, sums: np.ndarray) -> np.ndarray:
        slopes, curvatures = np.split(sums, 2, axis=-1)
        return self._from_standard(slopes / np.where(curvatures > 0, curvatures, np.inf))

    @property
    def item_sizes(self) -> np.ndarray:
        return np.array([self.size])

    def coordinates(self, theta: np.ndarray) -> np.ndarray:
        return self._with_ones(self._standard(theta) / 2)

    def comparable(self, theta: np.ndarray) -> np.ndarray:
        return self.coordinates(theta)

    def merged(self, one: np.ndarray, other: np.ndarray, share: np.ndarray) -> np.ndarray:
        return self._from_standard(super().merged(self._standard(one), self._standard(other), share))

    def perturbed(self, theta: np.ndarray, factors: np.ndarray) -> np.ndarray:
        noise = np.log(np.divide(*np.split(factors, 2, axis=-1))) / np.sqrt(len(self._to_pass))
        return self._from_standard(self._standard(theta) + noise)

    def _through(self, sums: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Lines through these rows."""
        intercepts = sums[..., :1] - (slopes * self._predictors(sums)).sum(axis=-1, keepdims=True)
        return self._from_standard(np.concatenate([intercepts, slopes], axis=-1))

    def _predictors(self, sums: np.ndarray) -> np.ndarray:
        return sums[..., self._n_effects + 1 :].clip(-_FARTHEST, _FARTHEST)

    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Slopes scatter about those that all of a data set's drawn rows suggest."""
        levels, predictors, drawn = sums[..., :1], self._predictors(sums), (-3, -2)
        deviations = levels - levels.mean(axis=drawn, keepdims=True)
        steepness = _log_uniform(_MILDEST_START, _STEEPEST_START, (*sums.shape[:-2], 1, 1), rng)
        steepness *= (deviations.std(axis=drawn, keepdims=True) + _MILDEST_START) / np.sqrt(predictors.shape[-1])
        common = (deviations * predictors).mean(axis=drawn, keepdims=True)
        common *= predictors[0, ..., 0].size / (predictors[0, ..., 0].size + predictors.shape[-1])  # few tell little
        return self._through(sums, common + steepness * rng.standard_normal(predictors.shape))

    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        return self._through(sums, np.broadcast_to(self._standard(typical)[..., 1:], self._predictors(sums).shape))


def _log_uniform(low: np.ndarray | float, high: float, shape: tuple, rng: np.random.Generator) -> np.ndarray:
    return low * (high / low) ** rng.random(shape)


class Dispersions(Positives):
    """A negative binomial's α. A row's "sums" are the dispersion that would double its variance, and 1."""

    singular, plural, has_true_counts = "dispersion", "dispersions", False

    def coordinates(self, theta: np.ndarray) -> np.ndarray:
        return np.sqrt(theta / (1 + theta))

    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _started(sums, 2.0, rng)

    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        return sums * [_NARROWEST_START, 1]


class Correlations(Simplexes):
    """A beta-binomial's ρ, and 1 − ρ. A row's "sums" are as for `Dispersions`."""

    singular, plural, has_true_counts = "dispersion", "dispersions", False

    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _started(sums, 0.5, rng)

    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        return sums * [_NARROWEST_START, 1]


def _started(sums: np.ndarray, widest: float, rng: np.random.Generator) -> np.ndarray:
    return np.stack([_log_uniform(_NARROWEST_START * sums[..., 0], widest, sums.shape[:-1], rng), sums[..., 1]], -1)
