"""Which of a mixture's components can trade places, and the order that they are put in."""

from functools import cached_property

import numpy as np

from fastem.mixture.abilities import Ranked
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.rows import MixtureData
from fastem.mixture.search import components
from fastem.mixture.ties import split_kinds
from fastem.problem.starts import Symmetry

_FORBIDDEN = 1e9  # the cost of matching components of different kinds


def comparable_profiles(mixture: Mixture, theta: np.ndarray) -> np.ndarray:
    """(fits, profile, components), scaled so that distances between components do not depend on any unit."""
    profiles = mixture.matrices(theta)[:, 1:]
    if mixture.profile.are_probabilities:
        return profiles
    return mixture.profile.comparable(profiles.swapaxes(1, 2)).swapaxes(1, 2)


class ComponentSymmetry(Symmetry[MixtureData]):
    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture

    @cached_property
    def kinds(self) -> np.ndarray:
        """Components of one kind have the same fixed values and ties."""
        mixture, space = self._mixture, self._mixture.space
        kinds = np.zeros(mixture.n_components, np.int64)
        if mixture.model.fixed:
            of_membership = mixture.membership.fixed_pattern(mixture.membership_rows(space.fixed))
            fixed = np.vstack([mixture.matrices(space.fixed), of_membership])
            kinds = np.unique(np.nan_to_num(fixed, nan=-np.inf), axis=1, return_inverse=True)[1].ravel()
        return kinds if space.ties is None else split_kinds(kinds, space.ties)

    def arrangement(self, theta: np.ndarray, data: MixtureData | None, guide: np.ndarray | None) -> np.ndarray:
        n = self._mixture.n_components
        kinds = self.kinds[None].repeat(len(theta), axis=0)
        if data is not None and data.has_labels:  # a component that a label names is of a kind of its own
            kinds = np.where(data.label_counts(n)[:, 1:] > 0, n + np.arange(n), kinds)
        if guide is None:
            order, slots = np.empty((len(theta), n), np.int64), np.argsort(kinds, axis=1, kind="stable")
            order[np.arange(len(theta))[:, None], slots] = np.lexsort([self._ranks(theta), kinds])
        else:
            cost = components.squared_distances(self._comparable(np.atleast_2d(guide)), self._comparable(theta))
            order = components.cheapest_matching(np.where(kinds[:, :, None] == kinds[:, None], cost, _FORBIDDEN))
        return (np.arange(0, theta.shape[1], n)[:, None] + order[:, None]).reshape(len(theta), -1)

    def _ranks(self, theta: np.ndarray) -> np.ndarray:
        """A lone family may have its own order. Otherwise the largest component comes first."""
        (family, own), *others = self._mixture.by_family(theta)
        if isinstance(family, Ranked) and not others:
            return family.rank(own)
        return -self._mixture.matrices(theta)[:, 0]

    def _comparable(self, theta: np.ndarray) -> np.ndarray:
        """With groups or covariates, a guide's first row says nothing."""
        profiles = comparable_profiles(self._mixture, theta)
        if self._mixture.membership.n_terms:
            return profiles
        return np.hstack([self._mixture.matrices(theta)[:, :1], profiles])

    def rearranged(self, theta: np.ndarray, order: np.ndarray) -> np.ndarray:
        mixture, moved = self._mixture, np.take_along_axis(theta, order, axis=-1)
        if mixture.membership.n_terms:
            rows = mixture.membership.rebased(mixture.membership_rows(moved))
            moved[..., mixture.n_plain :] = rows.reshape(*theta.shape[:-1], -1)
        return moved

    def broken(self, theta: np.ndarray) -> np.ndarray:
        mixture = self._mixture
        if len({column.tobytes() for column in mixture.matrices(theta)[1:].T}) == mixture.n_components:
            return theta
        factors = np.random.default_rng(0).uniform(0.999, 1.001, len(theta))
        return mixture.space.normalise(mixture.space.blocks.perturbed(theta, factors))
