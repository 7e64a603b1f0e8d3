"""The search of a mixture with groups or covariates. Starts are made for the plain mixture, and then given chances."""

import functools
from collections.abc import Callable

import numpy as np

from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.rows import MixtureData
from fastem.mixture.search.leads import with_level_chances
from fastem.mixture.search.probing import MixtureProbing
from fastem.mixture.search.starts import MixtureStarts
from fastem.parallel.workers import Workers
from fastem.problem.roles import Separation
from fastem.problem.starts import Move, Parents, Probes, Probing

_TILTED_PROBES = 3
_MILDEST_TILT, _STEEPEST_TILT = 0.3, 5  # log-odds between groups, or for a standard deviation of a covariate


def tilted(mixture: Mixture, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With chances that differ from row to row at random."""
    rows = mixture.membership_rows(theta)
    steepness = _MILDEST_TILT * (_STEEPEST_TILT / _MILDEST_TILT) ** rng.random((*rows.shape[:-2], 1, 1))
    rows = mixture.membership.perturbed(rows, steepness * rng.standard_normal(rows.shape))
    return np.concatenate([theta[..., : mixture.n_plain], rows.reshape(*theta.shape[:-1], -1)], axis=-1)


class DesignedStarts(MixtureStarts):
    def random(self, data: MixtureData, sets: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Every other one has tilted chances."""
        theta = with_level_chances(self.mixture, super().random(data.plain, sets, n, rng))
        if n > 1:
            theta[:, 1::2] = tilted(self.mixture, theta[:, 1::2], rng)
        return self.mixture.space.normalise(theta)

    def moves(self, data: MixtureData) -> list[Move]:
        return [move._replace(make=functools.partial(self._child, move.make)) for move in super().moves(data)]

    def _child(self, make_plain: Callable, parents: Parents, runs: np.ndarray) -> np.ndarray:
        """Half of the children inherit some of how the chances differ between rows in their run's best fit."""
        mixture, best = self.mixture, parents.theta[runs, 0]
        plain = parents._replace(data=parents.data.plain, theta=parents.theta[..., : mixture.n_plain])
        children = with_level_chances(mixture, make_plain(plain, runs))
        level = mixture.membership_rows(with_level_chances(mixture, best[:, : mixture.n_plain]))
        rows, share = mixture.membership_rows(children), parents.rng.uniform(-1, 1, (len(runs), 1, 1)).clip(0)
        rows[:] = mixture.membership.inheriting(rows, mixture.membership_rows(best), level, share)
        return children


class DesignedProbing(Probing[MixtureData]):
    def __init__(self, mixture: Mixture, separation: Separation | None) -> None:
        self._mixture, self._separation = mixture, separation

    @property
    def _plain(self) -> MixtureProbing:
        return MixtureProbing(self._mixture.plain)

    def partitions(
        self, data: MixtureData, sets: np.ndarray, n: int, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray | None:
        if (plain := self._plain.partitions(data.plain, sets, n, rng, workers)) is None:
            return None
        return self._mixture.space.normalise(with_level_chances(self._mixture, plain))

    def probes(
        self, data: MixtureData, sets: np.ndarray, theta: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> Probes:
        """The plain mixture's, and the same components with other chances: a fit cannot undo a false certainty."""
        mixture = self._mixture
        plain = self._plain.probes(data.plain, sets, theta[:, : mixture.n_plain], rng, workers)
        level = with_level_chances(mixture, theta[:, None, : mixture.n_plain])
        others = np.hstack([level, tilted(mixture, level.repeat(_TILTED_PROBES, axis=1), rng)])
        starts = mixture.space.normalise(np.hstack([with_level_chances(mixture, plain.theta), others]))
        return Probes(starts, np.hstack([plain.wanted, np.ones(others.shape[:2], bool)]))

    def is_right_size(
        self,
        data: MixtureData,
        sets: np.ndarray,
        theta: np.ndarray,
        chance: np.ndarray,
        rng: np.random.Generator,
        workers: Workers,
    ) -> np.ndarray:
        """The plain mixture must be, and the fit must not be certain of any rows' components."""
        if not self._mixture.has_free_components:
            return np.zeros(len(sets), bool)
        is_right = self._plain.is_right_size(data.plain, sets, theta[:, : self._mixture.n_plain], chance, rng, workers)
        if self._separation is not None:
            is_right &= ~self._separation.diverging(data, sets, theta).any(axis=1)
        return is_right

    def may_lack_rare(self, data: MixtureData, theta: np.ndarray, workers: Workers) -> bool:
        """A sample may also be separated where the whole is not."""
        if self._separation is not None and self._separation.diverging(data, np.zeros(1, np.int64), theta[None]).any():
            return True
        return self._plain.may_lack_rare(data.plain, theta[: self._mixture.n_plain], workers)

    def least_power(self, data: MixtureData, sets: np.ndarray, theta: np.ndarray, workers: Workers) -> np.ndarray:
        return self._plain.least_power(data.plain, sets, theta[:, : self._mixture.n_plain], workers)
