"""Comparing, merging and placing the components of mixtures.

Everything here works on stacks of (features, components) matrices, whose first row is the weights.
"""

import functools
import itertools

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from fastem.solver.blocks import Blocks
from fastem.solver.protocol import FLOOR


def pooled(fitted: np.ndarray) -> np.ndarray:
    """Each fit's profiles, averaged over its components."""
    weights = fitted[:, 0] / fitted[:, 0].sum(axis=1, keepdims=True)
    return np.einsum("sak,sk->sa", fitted[:, 1:], weights)


def squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Between each column of `left` and each of `right`: (fits, components, components)."""
    differences = (left[:, :, k, None] - right for k in range(left.shape[2]))
    return np.stack([np.einsum("sak,sak->sk", each, each) for each in differences], axis=1)


def separations(profile: Blocks, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The same between profiles in their `coordinates`: for probabilities, Hellinger's. It is not exact near 0."""
    one, other = (profile.coordinates(np.ascontiguousarray(fitted[:, 1:].swapaxes(1, 2))) for fitted in (left, right))
    lengths = np.einsum("ska,ska->sk", one, one)[:, :, None] + np.einsum("ska,ska->sk", other, other)[:, None]
    return np.maximum(lengths - 2 * np.einsum("ska,sla->skl", one, other), 0)


def cheapest_matching(cost: np.ndarray) -> np.ndarray:
    """For each matrix, the column of each row in the cheapest one-to-one matching."""
    n = cost.shape[1]
    if n <= 4:  # few enough to try every order, for all matrices at once
        orders = np.array(list(itertools.permutations(range(n))))
        totals = np.sum([cost[:, k, orders[:, k]] for k in range(n)], axis=0)
        return orders[totals.argmin(axis=1)]
    return np.array([linear_sum_assignment(matrix)[1] for matrix in cost])


def pairs_by_cost(profile: Blocks, fitted: np.ndarray) -> np.ndarray:
    """Each fit's pairs of components, from the cheapest to merge by Ward's criterion: (fits, pairs, 2)."""
    pairs = _pairs_of(fitted.shape[2])
    if len(pairs) == 1:
        return pairs[None].repeat(len(fitted), axis=0)
    one, other = pairs.T
    weights = fitted[:, 0] + FLOOR
    cost = separations(profile, fitted, fitted)[:, one, other] / (1 / weights[:, one] + 1 / weights[:, other])
    return pairs[np.argsort(cost, axis=1, kind="stable")]


@functools.lru_cache
def _pairs_of(n: int) -> np.ndarray:
    return np.argwhere(np.tri(n, k=-1, dtype=bool))


def merge(profile: Blocks, fitted: np.ndarray, pairs: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """Fold one of each fit's pair into the other, in place. Returns the one that is left without weight."""
    if rng is not None:  # fixed values and labels tell the two apart, so either may be the one to free
        pairs = np.where(rng.random((len(pairs), 1)) < 0.5, pairs, pairs[:, ::-1])
    kept, freed = pairs.T
    everyone, columns = np.arange(len(fitted)), fitted.swapaxes(1, 2)
    one, other = columns[everyone, kept], columns[everyone, freed]
    weights = one[:, :1] + other[:, :1]
    share = (one[:, :1] + FLOOR) / (weights + 2 * FLOOR)
    merged = np.hstack([weights, profile.merged(one[:, 1:], other[:, 1:], share)])
    columns[everyone, kept], columns[everyone, freed, 0] = merged, 0
    return freed


def place(fitted: np.ndarray, components: np.ndarray, profiles: np.ndarray, weight: np.ndarray | float) -> None:
    """Give one component of each fit this profile and this weight."""
    everyone = np.arange(len(fitted))
    fitted[everyone, 1:, components] = profiles
    fitted[everyone, 0, components] = weight


def weighted_choice(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each row."""
    return (weights / rng.standard_exponential(weights.shape)).argmax(axis=1)
