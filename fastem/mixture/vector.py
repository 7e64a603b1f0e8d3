"""Where a mixture's parameters are in its vector, and what holds between them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastem.mixture.membership import Logit
from fastem.mixture.ties import tied_entries
from fastem.solver.layout import Layout
from fastem.solver.space import SIMPLEXES

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

MOST_COEFFICIENTS = 4000


def mixture_layout(problem: "MixtureProblem", model: Any, places: np.ndarray) -> Layout:
    """`places` are those of the components' own parameters."""
    membership, n = problem.membership, problem.n_components
    entries = np.arange(problem.n_plain + n * membership.n_terms).reshape(-1, n)
    weights, features, terms = entries[0], entries[1 : problem.n_plain // n], entries[problem.n_plain // n :]
    index, structure = {"weights": weights, problem.key: places}, SIMPLEXES

    simplex = np.zeros(entries.size, np.int64)
    if problem.has_exposure:  # which is alone in a simplex, and so is 1
        simplex[features] = features - n + 1
        exposures = np.full(entries.size, -1)
        exposures[features[:-1]] = features[-1]
        structure = structure._replace(exposures=exposures)
    else:
        simplex[features] = 1 + n * np.arange(len(problem.sizes)).repeat(problem.sizes)[:, None] + weights

    if membership.n_terms:
        given = np.where(entries.ravel() < n, 1 / n, np.nan)
        structure = structure._replace(averages=weights, given=given)
        if isinstance(membership, Logit):
            if terms.size > MOST_COEFFICIENTS:
                raise ValueError(f"the model has {terms.size:,} coefficients; the limit is {MOST_COEFFICIENTS:,}")
            simplex[terms], given[terms[:, 0]] = simplex.max() + 1 + terms - terms[0, 0], 0
            index, structure = {"coef": terms.T, problem.key: places}, structure._replace(reals=membership.reals(terms))
        else:
            simplex[terms], index["weights"] = simplex.max() + 1 + np.arange(len(terms))[:, None], terms
    if model.equal is not None:
        structure = structure._replace(ties=tied_entries(model.equal[problem.key], problem.key, places, simplex))
    return Layout(index, simplex, model.fixed, model.pseudocount, ("weights",), structure)
