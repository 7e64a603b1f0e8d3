"""From the fit of one mixture to a start for a related one."""

from collections.abc import Callable

import numpy as np

from fastem.mixture.matching import order_in
from fastem.mixture.mixture import Mixture
from fastem.mixture.search import components
from fastem.solver.protocol import FLOOR


def with_level_chances(mixture: Mixture, plain: np.ndarray) -> np.ndarray:
    """From points in proportion to the plain mixture's, to those whose rows all have its weights."""
    shares = plain[..., : mixture.n_components] + FLOOR
    rows = mixture.membership.rows_for(shares / shares.sum(axis=-1, keepdims=True))
    return np.concatenate([plain, rows.reshape(*plain.shape[:-1], -1)], axis=-1)


def lead_from(
    mixture: Mixture, other: Mixture, theta: np.ndarray, to_own_rows: Callable[[np.ndarray], np.ndarray] | None = None
) -> np.ndarray | None:
    """The other's fits with their most similar components merged, or with empty ones added.

    Components that keep their places keep their chances too, if the memberships are the same or `to_own_rows` says how
    the other's is part of ours.
    """
    if (order := order_in(mixture, other)) is None:
        return None
    fitted, rng = other.matrices(theta)[:, order], np.random.default_rng(0)
    while (n := fitted.shape[2]) > mixture.n_components:
        freed = components.merge(mixture.profile, fitted, components.pairs_by_cost(mixture.profile, fitted)[:, 0], rng)
        others = np.arange(n - 1) + (np.arange(n - 1) >= freed[:, None])
        fitted = np.take_along_axis(fitted, others[:, None], axis=2)
    plain = np.zeros((*fitted.shape[:2], mixture.n_components))
    plain[..., :n], plain[:, 1:, n:] = fitted, components.pooled(fitted)[..., None]
    lead = mixture.plain.space.normalise(plain.reshape(len(theta), -1))
    if not mixture.membership.n_terms:
        return lead

    lead = with_level_chances(mixture, lead)
    if other.n_components <= mixture.n_components:
        if other.membership.shape() == mixture.membership.shape():
            mixture.membership_rows(lead)[..., :n] = other.membership_rows(theta)
        elif to_own_rows is not None:
            mixture.membership_rows(lead)[..., :n] = to_own_rows(other.membership_rows(theta))
    return mixture.space.normalise(lead)
