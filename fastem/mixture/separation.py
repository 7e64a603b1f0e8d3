"""Separation: where covariates tell some rows' component for certain, coefficients have their maximum at infinity."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastem.inputs.checks import brief
from fastem.inputs.stack import BLOCK
from fastem.mixture import surgery
from fastem.mixture.membership import Logit
from fastem.parallel.workers import spans
from fastem.solver.chart import whitening

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

# A direction is flat if the information of known components along it is below this share of its bound.
_FLAT = 1e-8
_LEAST_LOADING = 1e-3
# Chances are a step, or nearly, if the log-odds between two components have this standard deviation over the rows.
_STEP_LIKE = 10.0
_LEAST_GAIN, _MOST_GAIN = 6.0, 16.0


def chance_gain(logit: Logit) -> float:
    """What a step seldom gains by chance on the best finite maximum, in log-likelihood. Each covariate helps it."""
    return min(_LEAST_GAIN + len(logit.names), _MOST_GAIN)


def handicaps(problem: "MixtureProblem", theta: np.ndarray) -> np.ndarray:
    """In few rows, some step in the chances always fits a little better than the truth does."""
    slopes = problem.membership.to_pass(problem.membership_rows(theta))[:, 1:]
    variances = surgery.squared_distances(slopes, slopes).max(axis=(1, 2))
    return np.where(variances > _STEP_LIKE**2, problem.largest_handicap, 0.0)


def logit_information(rows: Any, own: int, theta: np.ndarray) -> np.ndarray:
    """In a pass's terms, that of data set `own` if its rows' components were known, and the bound on it."""
    logit, n = rows.membership, len(theta) // rows.n_terms
    coef, (first, weights) = theta[rows.n_features * n :].reshape(-1, n), rows.weights_of(own)
    information, bound = np.zeros((2, logit.n_terms, n, logit.n_terms, n))
    total = weights.sum()
    for part in spans(len(weights), BLOCK // coef.size):
        design = rows.designs[first + part.start : first + part.stop].T
        terms, chances = logit.terms(logit.basis.T @ (design - logit.centre[:, None])), logit.chances(coef, design)
        weighted = terms.T * weights[part]
        for k, other in np.argwhere(np.tri(n, k=-1)):  # pair by pair, so that nothing cancels
            contrast = np.eye(n)[k] - np.eye(n)[other]
            moments = (weighted * (chances[:, k] * chances[:, other])) @ terms
            information += np.einsum("pq,k,l->pkql", moments, contrast, contrast)
        # No ordinary row has a leverage above 1. An outlier's would make the others' information look like none.
        leverages = np.maximum((weighted.T * terms).sum(axis=1) / total, 1)
        bound += np.einsum("pq,kl->pkql", (weighted / leverages) @ terms, (np.eye(n) - 1 / n) / 2)
    return np.array([information, bound]).reshape(2, coef.size, coef.size)


def diverging(problem: "MixtureProblem", data: Any, sets: np.ndarray, theta: np.ndarray) -> np.ndarray:
    from scipy.linalg import eigh

    space, flags = problem.space, np.zeros(theta.shape, bool)
    _, unwhiten, to_pass = whitening(space)
    is_free = space.free[space.is_real]
    unwhiten, to_pass = unwhiten[np.ix_(is_free, is_free)], to_pass[:, is_free]
    for i in np.flatnonzero(data.may_be_certain(theta)):
        information, bound = to_pass.T @ data.logit_information(sets[i], theta[i]) @ to_pass
        ridge = 1e-12 * bound.max() * np.eye(len(bound))  # a covariate that is constant here does not diverge
        values, directions = eigh(information + ridge, bound + ridge)
        loadings = unwhiten @ np.linalg.qr(directions[:, values < _FLAT])[0]
        flags[i, space.reals] = (loadings**2).sum(axis=1) > _LEAST_LOADING**2 * (unwhiten**2).sum(axis=1)
    return flags


def cause_of_divergence(problem: "MixtureProblem", diverging: np.ndarray, theta: np.ndarray) -> str:
    """A component without rows has such coefficients too, but no covariate is to blame."""
    logit = problem.membership
    assert isinstance(logit, Logit)
    has_rows = problem.matrices(theta)[:, 0].min(axis=1) > _FLAT
    slopes = problem.membership_rows(diverging[has_rows])[:, 1:].sum(axis=(0, 2))
    names = ", ".join(brief(name) for name, flag in zip(logit.names, slopes, strict=True) if flag)
    return names and (
        f"the components are separated by {names}: some rows' chances are 0 or 1, so the likelihood has its maximum "
        "where coefficients are infinite. Those have no standard error. Merge levels, or fix or leave out a covariate"
    )
