"""How the rows' likelihoods depend on one class's probabilities for one item, or for items that are tied."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastem.families.categorical.rows import ItemRows
from fastem.parallel.workers import Workers
from fastem.solver.problem import LocalLikelihood

if TYPE_CHECKING:
    from fastem.families.categorical.problem import Classes

_NEGLIGIBLE = 1e-12


def item_likelihoods(
    problem: "Classes", rows: ItemRows, theta: np.ndarray, simplexes: np.ndarray
) -> Iterator[LocalLikelihood]:
    """Each answer to a tied item counts as a row of its own, which is right to first order."""
    space, places = problem.space, problem.layout.index["probs"]
    copies = defaultdict(list)  # the classes and items of each simplex
    for (k, j), simplex in np.ndenumerate(space.simplex[space.source[places[:, :, 0]]]):
        copies[simplex].append((k, j))
    if not (own := [simplex for simplex in simplexes if simplex in copies]):
        return
    shares, digits = rows.report(theta, Workers())[:, :-1], rows.digits()
    answered = [np.flatnonzero(column < size) for column, size in zip(digits.T, problem.sizes, strict=True)]
    for simplex in own:
        members = space.members_of(simplex)
        numbers = np.concatenate([answered[j] for _, j in copies[simplex]])
        chances = np.concatenate([shares[answered[j], k] for k, j in copies[simplex]])
        entries = space.source[np.concatenate([places[k, j, digits[answered[j], j]] for k, j in copies[simplex]])]
        kept = space.free[entries] & (chances > _NEGLIGIBLE * theta[entries])
        numbers, chances, entries = numbers[kept], chances[kept], entries[kept]
        slopes = (entries[:, None] == members) * (chances / theta[entries])[:, None]
        yield LocalLikelihood(members, rows.weights[numbers], np.maximum(1 - chances, 0), slopes)
