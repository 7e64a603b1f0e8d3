"""How the rows' likelihoods depend on one group's weights."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastem.mixture.rows import Rows
from fastem.parallel.workers import Workers
from fastem.solver.problem import LocalLikelihood

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem


def group_likelihoods(
    problem: "MixtureProblem", rows: Rows, theta: np.ndarray, simplexes: np.ndarray
) -> Iterator[LocalLikelihood]:
    space, places = problem.space, problem.layout.index["weights"]
    shares, groups = rows.report(theta, Workers())[:, :-1], rows.designs[:, 0]
    order = np.argsort(groups, kind="stable")
    bounds = np.searchsorted(groups[order], np.arange(len(places) + 1))
    for g in np.flatnonzero(np.isin(space.simplex[places[:, 0]], simplexes)):
        own, is_free = order[bounds[g] : bounds[g + 1]], space.free[places[g]]
        members, rest = places[g, is_free], shares[own][:, ~is_free].sum(axis=1)
        slopes = np.ascontiguousarray(shares[own][:, is_free] / theta[members])
        yield LocalLikelihood(members, rows.weights[own], rest, slopes)
