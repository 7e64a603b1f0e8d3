"""Looking for the components that a mixture's fit lacks."""

import numpy as np

from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.reports import rough_logliks
from fastem.mixture.rows.rows import MixtureData, Rows
from fastem.mixture.search import components
from fastem.mixture.search.candidates import candidates, is_one_probability
from fastem.mixture.search.partitions import locks_rows, partitioned
from fastem.parallel.workers import Workers
from fastem.problem.roles import Tables
from fastem.problem.starts import Probes, Probing
from fastem.solver.batch import Rules
from fastem.solver.driver import Driver, relative_newton_cost
from fastem.solver.protocol import AUTO, COUNTS, FLOOR, LOGLIK, MOMENTUM, SIZE

_TRIAL_WEIGHT = 2e-6  # of the candidates together, in the pass that tries them all
_MERGES, _PROBES = 3, 12  # the most pairs that are merged, and the probes that they share
# The weight of a new component. With one parameter, a heavier one would drift off its few rows to its neighbours'.
_NEW_WEIGHT, _NEW_WEIGHT_ON_A_LINE = 0.005, 1e-4
# Annealing tempers until a row tells about this much of its component, in nats, and in any case to this power.
_OPEN_INFORMATION, _MILDEST_POWER = 1.5, 0.6
_ADDED_WEIGHT = 0.1  # of a component that is added on trial, and then gets these steps
_TRIAL_BY_NEWTON, _TRIAL_BY_MOMENTUM = Rules(AUTO, 0.0, 4), Rules(MOMENTUM, 0.0, 2)
_FEW_ROWS = 24  # with fewer distinct ones, often not even the saturated model gains much
_RARE = 500  # a sample may lack a component that has one row in this many


class MixtureProbing(Probing[MixtureData]):
    """For two or more components, without groups or covariates."""

    def __init__(self, mixture: Mixture, tables: Tables | None = None) -> None:
        self._mixture, self._tables = mixture, tables

    def partitions(
        self, data: MixtureData, sets: np.ndarray, n: int, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray | None:
        if not (isinstance(data, Rows) and locks_rows(self._mixture, data)):
            return None
        counts = np.array([partitioned(self._mixture, data, own, n, rng, workers) for own in sets])
        return self._mixture.space.normalise(counts.reshape(len(sets), n, -1))

    def probes(
        self, data: MixtureData, sets: np.ndarray, theta: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> Probes:
        """Merge two similar components, and put the freed one where the likelihood wants it most."""
        mixture = self._mixture
        pairs = components.pairs_by_cost(mixture.profile, mixture.matrices(theta))[:, :_MERGES]
        merged = mixture.matrices(theta).repeat(pairs.shape[1], axis=0)
        freed = components.merge(mixture.profile, merged, pairs.reshape(-1, 2), rng)
        n_peaks = _PROBES // pairs.shape[1]
        places, wanted = self._peaks(data, sets.repeat(pairs.shape[1]), merged, n_peaks, rng, workers)
        starts = merged.repeat(n_peaks, axis=0)
        weight = _NEW_WEIGHT_ON_A_LINE if mixture.profile.size == 2 else _NEW_WEIGHT
        components.place(starts, freed.repeat(n_peaks), places.reshape(len(starts), -1), weight)
        probes = mixture.space.normalise(starts.reshape(len(sets), -1, mixture.space.size))
        return Probes(probes, wanted.reshape(len(sets), -1))

    def _gradient(
        self,
        data: MixtureData,
        sets: np.ndarray,
        fitted: np.ndarray,
        weight: float,
        rng: np.random.Generator,
        workers: Workers,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some places for another component of each fit, and the rows that each gets if they share this `weight`.

        For a tiny weight, those are in proportion to Lindsay's (1983) gradient, the mean of f(y | place) / f(y).
        """
        mixture, n = self._mixture, self._mixture.n_components
        places = candidates(mixture, data, sets, fitted, rng, workers)
        trial = np.full((len(sets), fitted.shape[1], n + places.shape[1]), weight / places.shape[1])
        trial[..., :n], trial[:, 1:, n:] = mixture.off_zero(fitted), places.swapaxes(1, 2)
        statistics = data.expect(trial.reshape(len(sets), -1), sets, workers)
        return places, statistics[:, COUNTS + n : COUNTS + trial.shape[2]]

    def _peaks(
        self,
        data: MixtureData,
        sets: np.ndarray,
        fitted: np.ndarray,
        n: int,
        rng: np.random.Generator,
        workers: Workers,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The n places where each fit most wants a component, and which of them are worth a start."""
        places, gradient = self._gradient(data, sets, fitted, _TRIAL_WEIGHT, rng, workers)
        if is_one_probability(self._mixture):  # neighbours lead to the same place, so only peaks count
            rises = gradient[:, 1:] > gradient[:, :-1]
            gradient[:, 1:][~rises] = 0
            gradient[:, :-1][rises] = 0
        ranks, everyone = np.arange(n), np.arange(len(sets))[:, None]
        highest = np.argsort(-gradient, axis=1, kind="stable")[:, ranks % gradient.shape[1]]
        return places[everyone, highest], (gradient[everyone, highest] > 0) & (ranks < gradient.shape[1])

    def is_right_size(
        self,
        data: MixtureData,
        sets: np.ndarray,
        theta: np.ndarray,
        chance: np.ndarray,
        rng: np.random.Generator,
        workers: Workers,
    ) -> np.ndarray:
        """A probe trades one component for another. That cannot pay if mergers lose much and additions gain little.

        An expected count near zero leaves doubt too, as maxima crowd on the boundary.
        """
        if not self._mixture.has_free_components or data.has_labels:  # those may be in each other's places
            return np.zeros(len(sets), bool)
        before, after = self._before_and_after_merger(data, sets, theta, workers)
        logliks, spare = before[:, LOGLIK], before[:, LOGLIK] - after[:, LOGLIK] - chance
        counts = self._mixture.matrices(before[:, COUNTS:])[:, 1:][:, self._mixture.profile.is_counted]
        is_right = (spare > 0) & (counts > data.unit[sets, None, None]).all(axis=(1, 2))
        too_high, is_open = logliks + np.minimum(chance / 2, spare), is_right.copy()
        is_small = isinstance(data, Rows) and self._mixture.space.n_params < data.rows_per_set < _FEW_ROWS
        if self._tables is not None and is_small:
            is_open &= (self._tables.saturated(data, workers) - data.constants)[sets] >= too_high
        if len(own := np.flatnonzero(is_open)):
            is_right[own] = self._with_one_more(data, sets[own], theta[own], rng, workers) < too_high[own]
        return is_right

    def _with_one_more(
        self, data: MixtureData, sets: np.ndarray, theta: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """Each fit's log-likelihood, a few steps after it is given another component where it most wants one."""
        fitted, space = self._mixture.matrices(theta), self._mixture.space_for_one_more
        places, gradient = self._gradient(data, sets, fitted, _ADDED_WEIGHT, rng, workers)
        larger = np.full((len(sets), fitted.shape[1], fitted.shape[2] + 1), _ADDED_WEIGHT)
        larger[..., :-1], larger[:, 1:, -1] = fitted, places[np.arange(len(sets)), gradient.argmax(axis=1)]
        larger[:, 0, :-1] *= 1 - _ADDED_WEIGHT
        newton = relative_newton_cost(data, self._mixture.space) < 0
        driver = Driver(space, data, _TRIAL_BY_NEWTON if newton else _TRIAL_BY_MOMENTUM, workers)
        return driver.climb(larger.reshape(len(sets), -1), sets, newton).loglik

    def _before_and_after_merger(
        self, data: MixtureData, sets: np.ndarray, theta: np.ndarray, workers: Workers
    ) -> np.ndarray:
        """A pass at each fit, and one with its two most similar components merged: (2, sets, statistics)."""
        mixture = self._mixture
        both = mixture.matrices(np.concatenate([theta, theta]))
        merged = both[len(theta) :]
        components.merge(mixture.profile, merged, components.pairs_by_cost(mixture.profile, merged)[:, 0])
        statistics = data.expect(mixture.off_zero(both).reshape(len(both), -1), np.concatenate([sets, sets]), workers)
        return statistics.reshape(2, len(theta), -1)

    def may_lack_rare(self, data: MixtureData, theta: np.ndarray, workers: Workers) -> bool:
        """Only if a merger, which would free a component, loses less than the worst-fitted rows could gain."""
        before, after = self._before_and_after_merger(data, np.zeros(1, np.int64), theta[None], workers)[:, 0, LOGLIK]
        possible = self._mixture.off_zero(self._mixture.matrices(theta)).ravel()
        local = workers if data.is_at_hand else None
        return before - after < sum(data.ask(lambda rows: _misfit(rows, possible, local or Workers(1))))

    def least_power(self, data: MixtureData, sets: np.ndarray, theta: np.ndarray, workers: Workers) -> np.ndarray:
        """The more that a row tells about its component, the more tempering it takes to leave that open."""
        mixture = self._mixture
        if not mixture.is_multinomial:  # a power of other parameters is not one of the likelihood
            return np.ones(len(sets))
        statistics = data.expect(np.maximum(theta, FLOOR), sets, workers)
        counts, probs = mixture.matrices(statistics[:, COUNTS:])[:, 1:], mixture.matrices(theta)[:, 1:]
        pooled = components.pooled(mixture.matrices(theta))[..., None]
        information = (counts * np.log((probs + FLOOR) / (pooled + FLOOR))).sum(axis=(1, 2)) / statistics[:, SIZE]
        return np.minimum(_OPEN_INFORMATION / np.maximum(information, FLOOR), _MILDEST_POWER)


def _misfit(rows: Rows, theta: np.ndarray, workers: Workers) -> float:
    """The most that the log-likelihood of the worst-fitted rows, too few for a sample to show, could rise."""
    logliks, n = rough_logliks(rows, 0, theta, workers), rows.n_rows // _RARE
    worst = np.argpartition(logliks, n)[: n + 1]
    return float(-(rows.weights[worst] * logliks[worst]).sum())
