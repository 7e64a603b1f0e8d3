"""How the rows' likelihoods depend on one class's probabilities for one item, or for items that are tied."""

from collections import defaultdict

import numpy as np

from fastem.mixture.abilities import Posterior
from fastem.problem.roles import LocalLikelihood
from fastem.solver.space import Space

_NEGLIGIBLE = 1e-12


def item_likelihoods(
    space: Space, places: np.ndarray, digits: np.ndarray, sizes: np.ndarray, rows: Posterior, simplexes: np.ndarray
) -> list[LocalLikelihood]:
    """Each answer to a tied item counts as a row of its own, which is right to first order."""
    theta, weights, shares = rows
    copies = defaultdict(list)  # the classes and items of each simplex
    for (k, j), simplex in np.ndenumerate(space.simplex[space.source[places[:, :, 0]]]):
        copies[simplex].append((k, j))
    answered, found = [np.flatnonzero(column < size) for column, size in zip(digits.T, sizes, strict=True)], []
    for simplex in filter(copies.__contains__, simplexes):
        members = space.members_of(simplex)
        numbers = np.concatenate([answered[j] for _, j in copies[simplex]])
        chances = np.concatenate([shares[answered[j], k] for k, j in copies[simplex]])
        entries = space.source[np.concatenate([places[k, j, digits[answered[j], j]] for k, j in copies[simplex]])]
        kept = space.free[entries] & (chances > _NEGLIGIBLE * theta[entries])
        numbers, chances, entries = numbers[kept], chances[kept], entries[kept]
        slopes = np.where(entries[:, None] == members, (chances / theta[entries])[:, None], 0)
        found.append(LocalLikelihood(members, weights[numbers], np.maximum(1 - chances, 0), slopes))
    return found
