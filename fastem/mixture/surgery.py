"""Comparing, merging and placing the components of mixtures.

Everything here works on stacks of (features, components) matrices, whose first row is the weights.
"""

import itertools

import numpy as np

from fastem.solver.protocol import FLOOR


def pooled(fitted: np.ndarray) -> np.ndarray:
    """Each fit's probabilities, averaged over its components."""
    weights = fitted[:, 0] / fitted[:, 0].sum(axis=1, keepdims=True)
    return np.einsum("sak,sk->sa", fitted[:, 1:], weights)


def squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Between each column of `left` and each of `right`: (fits, components, components)."""
    differences = (left[:, :, k, None] - right for k in range(left.shape[2]))
    return np.stack([np.einsum("sak,sak->sk", each, each) for each in differences], axis=1)


def hellinger(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The same between the square roots of the probabilities. It is quicker, but not exact near 0."""
    one, other = (np.sqrt(fitted[:, 1:].swapaxes(1, 2), order="C") for fitted in (left, right))
    totals = np.einsum("sak->sk", left[:, 1:])[:, :, None] + np.einsum("sak->sk", right[:, 1:])[:, None]
    return np.maximum(totals - 2 * np.einsum("ska,sla->skl", one, other), 0)


def cheapest_matching(cost: np.ndarray) -> np.ndarray:
    """For each matrix, the column of each row in the cheapest one-to-one matching."""
    n = cost.shape[1]
    if n <= 4:  # few enough to try every order, for all matrices at once
        orders = np.array(list(itertools.permutations(range(n))))
        totals = np.sum([cost[:, k, orders[:, k]] for k in range(n)], axis=0)
        return orders[totals.argmin(axis=1)]
    from scipy.optimize import linear_sum_assignment

    return np.array([linear_sum_assignment(matrix)[1] for matrix in cost])


def pairs_by_cost(fitted: np.ndarray) -> np.ndarray:
    """Each fit's pairs of components, from the cheapest to merge by Ward's criterion: (fits, pairs, 2)."""
    if fitted.shape[2] == 2:
        return np.array([[[1, 0]]]).repeat(len(fitted), axis=0)
    pairs = np.argwhere(np.tri(fitted.shape[2], k=-1, dtype=bool))
    one, other = pairs.T
    weights = fitted[:, 0] + FLOOR
    cost = hellinger(fitted, fitted)[:, one, other] / (1 / weights[:, one] + 1 / weights[:, other])
    return pairs[np.argsort(cost, axis=1, kind="stable")]


def merge(fitted: np.ndarray, pairs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fold one of each fit's pair into the other, in place. Returns the one that is left without weight."""
    # Fixed values and labels tell the two apart, so either may be the one to free.
    kept, freed = np.where(rng.random((len(pairs), 1)) < 0.5, pairs, pairs[:, ::-1]).T
    everyone = np.arange(len(fitted))
    one, other = fitted[everyone, :, kept], fitted[everyone, :, freed]
    share = (one[:, :1] + FLOOR) / (one[:, :1] + other[:, :1] + 2 * FLOOR)
    place(fitted, kept, share * one[:, 1:] + (1 - share) * other[:, 1:], one[:, 0] + other[:, 0])
    fitted[everyone, 0, freed] = 0
    return freed


def place(fitted: np.ndarray, components: np.ndarray, probs: np.ndarray, weight: np.ndarray | float) -> None:
    """Give one component of each fit these probabilities and this weight."""
    everyone = np.arange(len(fitted))
    fitted[everyone, 1:, components] = probs
    fitted[everyone, 0, components] = weight


def doubled(fitted: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Component k shared between k and K + k. The two part a little on all items, or sharply on one."""
    n_fits, _, n = fitted.shape
    on_one_item = np.where(np.arange(len(sizes))[:, None] == rng.integers(len(sizes), size=(n_fits, 1, n)), 3.0, 0.05)
    spread = np.where(rng.random((n_fits, 1, 1)) < 0.5, on_one_item, 0.4)  # on the logit scale
    share = np.full(fitted.shape, 0.5)
    share[:, 1:] = 1 / (1 + np.exp(spread.repeat(sizes, axis=1) * rng.standard_normal(share[:, 1:].shape)))
    return np.concatenate([share * fitted, (1 - share) * fitted], axis=2)


def weighted_choice(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each row."""
    return (weights / rng.standard_exponential(weights.shape)).argmax(axis=1)
