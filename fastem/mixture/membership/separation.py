"""Separation: where covariates tell some rows' component for certain, coefficients have their maximum at infinity."""

import functools
import zlib
from collections.abc import Sequence

import numpy as np
lazy from scipy.linalg import eigh

from fastem.inputs.checks import brief
from fastem.inputs.covariates import Columns, Covariates
from fastem.inputs.stack import BLOCK
from fastem.mixture.membership.base import softmax
from fastem.mixture.rows.rows import MixtureData, Rows
from fastem.parallel.workers import spans
from fastem.problem.roles import Separation
from fastem.solver.chart import whitening
from fastem.solver.kinds import Basis
from fastem.solver.space import Space

# A direction is flat if the information of known components along it is below this share of its bound.
FLAT = 1e-8
_LEAST_LOADING = 1e-3
# Chances are a step, or nearly, if the log-odds between two components have this standard deviation in most rows.
_STEP_LIKE = 10.0
# What a step seldom gains by chance on the best finite maximum, in log-likelihood. Each covariate adds one.
_LEAST_GAIN, _MOST_GAIN = 6.0, 16.0
_LONG_ODDS = 5  # log-odds below which no row is near certainty


def chance_of_step(variances: np.ndarray, n_terms: int) -> np.ndarray:
    """The handicaps of fits whose log-odds have these variances over the rows."""
    return np.where(variances > _STEP_LIKE**2, min(_LEAST_GAIN + n_terms, _MOST_GAIN), 0.0)


def flat_coefficients(space: Space, entries: np.ndarray, basis: Basis, information_and_bound: np.ndarray) -> np.ndarray:
    """Which of one block's are in a flat direction, given those two matrices in a pass's terms."""
    _, unwhiten, to_pass = whitening(space, entries, basis)
    if not (is_member := np.isin(entries, space.reals)).any():
        return is_member
    unwhiten, to_pass = unwhiten[:, is_member], to_pass[:, is_member]
    information, bound = to_pass.T @ information_and_bound @ to_pass
    ridge = 1e-12 * bound.max() * np.eye(len(bound))  # a covariate that is constant here does not diverge
    values, directions = eigh(information + ridge, bound + ridge)
    loadings = unwhiten @ np.linalg.qr(directions[:, values < FLAT])[0]
    return (loadings**2).sum(axis=1) > _LEAST_LOADING**2 * (unwhiten**2).sum(axis=1)


def usual_moments(terms: np.ndarray, weights: np.ndarray, total: float) -> np.ndarray:
    """No ordinary row has a leverage above 1. An outlier's would make the others' information look like none."""
    weighted = terms.T * weights
    return (weighted / np.maximum((weighted.T * terms).sum(axis=1) / total, 1)) @ terms


class Separations(Separation[MixtureData]):
    """Of several blocks of coefficients."""

    def __init__(self, each: Sequence[Separation]) -> None:
        self._each = each

    def handicaps(self, theta: np.ndarray) -> np.ndarray:
        return np.sum([own.handicaps(theta) for own in self._each], axis=0)

    def has_far_rows(self, data: MixtureData) -> bool:
        return any(own.has_far_rows(data) for own in self._each)

    def diverging(self, data: MixtureData, sets: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return np.logical_or.reduce([own.diverging(data, sets, theta) for own in self._each])

    def cause(self, diverging: np.ndarray, theta: np.ndarray) -> str:
        return ". Also, ".join(filter(None, (own.cause(diverging, theta) for own in self._each)))


class LogitSeparation(Separation[MixtureData]):
    """The coefficients are the last entries of the space."""

    def __init__(self, covariates: Covariates, space: Space, n_components: int) -> None:
        self._covariates, self._space, self._n_components = covariates, space, n_components
        self._entries, self._basis = space.blocks.coefficients[-1]

    def _coefficients(self, theta: np.ndarray) -> np.ndarray:
        """(..., terms, components)."""
        return theta[..., self._entries].reshape(*theta.shape[:-1], 1 + len(self._covariates.names), self._n_components)

    def handicaps(self, theta: np.ndarray) -> np.ndarray:
        """In few rows, some step in the chances always fits a little better than the truth does."""
        slopes = np.einsum("pq,sqk->spk", self._covariates.bulk_root, self._coefficients(theta)[:, 1:])
        variances = ((slopes[..., None] - slopes[:, :, None]) ** 2).sum(axis=1).max(axis=(1, 2), initial=0)
        return chance_of_step(variances, len(self._covariates.names))

    def diverging(self, data: MixtureData, sets: np.ndarray, theta: np.ndarray) -> np.ndarray:
        flags = np.zeros(theta.shape, bool)
        for i in np.flatnonzero(self._may_be_certain(data, theta) & self._space.free[self._entries].any()):
            coef = self._coefficients(theta[i])
            question = functools.partial(_information_and_bound, self._covariates, coef, sets[i])
            summed = data.summed(f"information_{zlib.crc32(theta[i].tobytes())}", question)
            flags[i, self._entries] = flat_coefficients(self._space, self._entries, self._basis, summed)
        return flags

    def _may_be_certain(self, data: MixtureData, theta: np.ndarray) -> np.ndarray:
        """False for the fits that can be seen to give no row long odds."""
        if not isinstance(data, Rows) or not len(theta):
            return np.ones(len(theta), bool)
        coef, centre = self._coefficients(theta), self._covariates.centre
        return (abs(coef[:, 0] + centre @ coef[:, 1:]) + self._reach(data) @ abs(coef[:, 1:])).max(axis=1) > _LONG_ODDS

    def has_far_rows(self, data: MixtureData) -> bool:
        """No row that the spread takes in is more standard deviations away than the root of their number."""
        if not isinstance(data, Rows):
            return True
        return bool((self._reach(data) > self._covariates.spreads * np.sqrt(data.n_obs.min())).any())

    def _reach(self, rows: Rows) -> np.ndarray:
        """How far each covariate gets from its centre."""
        centre = self._covariates.centre
        return np.maximum(rows.designs.max(axis=0) - centre, centre - rows.designs.min(axis=0))

    def cause(self, diverging: np.ndarray, theta: np.ndarray) -> str:
        """A component without rows has such coefficients too, but no covariate is to blame."""
        has_rows = theta[:, : self._n_components].min(axis=1) > FLAT
        are_blamed = self._coefficients(diverging[has_rows])[:, 1:].sum(axis=(0, 2)) > 0
        names = [brief(name) for name, is_blamed in zip(self._covariates.names, are_blamed, strict=True) if is_blamed]
        if not names:
            return ""
        return (
            f"the components are separated by {', '.join(names)}: some rows' chances are 0 or 1, so the likelihood has "
            "its maximum where coefficients are infinite. Those have no standard error. Merge levels, or fix or leave "
            "out a covariate"
        )


def logit_information(covariates: Covariates, rows: np.ndarray, design: Columns, weights: np.ndarray) -> np.ndarray:
    """See `Membership.information`. `rows` are a logit's coefficients."""
    n_terms, n = rows.shape
    information = np.zeros((n_terms, n, n_terms, n))
    for part in spans(len(weights), BLOCK // rows.size):
        terms = covariates.pass_terms(np.asarray(design)[:, part])
        chances, weighted = softmax(terms @ rows), terms.T * weights[part]
        for k, other in np.argwhere(np.tri(n, k=-1)):  # pair by pair, so that nothing cancels
            contrast = np.eye(n)[k] - np.eye(n)[other]
            moments = (weighted * (chances[:, k] * chances[:, other])) @ terms
            information += np.einsum("pq,k,l->pkql", moments, contrast, contrast)
    return information.reshape(rows.size, rows.size)


def _information_and_bound(covariates: Covariates, coef: np.ndarray, own: int, rows: Rows) -> np.ndarray:
    """In a pass's terms, that of data set `own` if its rows' components were known, and the bound on it."""
    (first, weights), n = rows.passing.weights_of(own), coef.shape[1]
    design, total = rows.designs[first : first + len(weights)].T, weights.sum()
    moments = np.zeros((len(coef), len(coef)))
    for part in spans(len(weights), BLOCK // coef.size):
        moments += usual_moments(covariates.pass_terms(design[:, part]), weights[part], total)
    information = logit_information(covariates, covariates.pass_matrix @ coef, design, weights)
    return np.array([information, np.kron(moments, (np.eye(n) - 1 / n) / 2)])
