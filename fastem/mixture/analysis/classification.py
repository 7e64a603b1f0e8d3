"""How a fitted mixture shares out its own rows."""

import functools
import zlib
from typing import cast

import numpy as np

from fastem.mixture.membership.base import Designed
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.reports import weighted_responsibilities
from fastem.mixture.rows.rows import MixtureData, Rows
from fastem.parallel.workers import Workers
from fastem.problem.data import plogp
from fastem.solver.protocol import COUNTS, SIZE


def shares(mixture: Mixture, data: MixtureData, theta: np.ndarray, at_maximum: bool) -> np.ndarray:
    """Each fit's mean responsibilities."""
    n, space = mixture.n_components, mixture.space
    are_weights = at_maximum and not space.pseudocount and space.free[:n].all()
    if mixture.membership.n_terms or are_weights:
        return mixture.matrices(theta)[:, 0]
    points = mixture.off_zero(mixture.matrices(theta)).reshape(theta.shape)
    statistics = data.expect(points, np.arange(len(theta)), Workers())
    return statistics[:, COUNTS : COUNTS + n] / statistics[:, [SIZE]]


def share_gradients(mixture: Mixture, data: MixtureData, own: int, theta: np.ndarray) -> np.ndarray:
    """Of the mean chance of each component in one data set: (components, size)."""
    n, membership, coefficients = mixture.n_components, mixture.membership, mixture.membership_rows(theta)
    if not membership.n_terms:
        return np.eye(n, mixture.space.size)

    def slopes_and_weight(rows: Rows) -> tuple[np.ndarray, float]:
        first, weights = rows.passing.weights_of(own)
        design = rows.designs[first : first + len(weights)].T
        return cast(Designed, membership).share_slopes(coefficients, design, weights), weights.sum()

    slopes, weights = zip(*data.ask(slopes_and_weight), strict=True)
    return np.hstack([np.zeros((n, mixture.n_plain)), np.sum(slopes, axis=0).reshape(n, -1) / sum(weights)])


def entropy(data: MixtureData, theta: np.ndarray) -> np.ndarray:
    """Of the responsibilities, summed over each data set."""

    def of_rows(rows: Rows) -> np.ndarray:
        sums = np.zeros(len(theta))
        for sets, weights, shares in weighted_responsibilities(rows, theta):
            sums -= np.bincount(sets, np.einsum("r,rk->r", weights, plogp(shares)), len(theta))
        return sums

    return data.summed(f"entropy_{zlib.crc32(np.sort(theta).tobytes())}", of_rows).reshape(len(theta))


def classification(mixture: Mixture, data: MixtureData, theta: np.ndarray) -> np.ndarray:
    """(sets, K, K): the mean responsibilities among the rows that are assigned to each component."""
    sums = np.sum(data.ask(functools.partial(_assignments, mixture.n_components, theta)), axis=0)
    with np.errstate(invalid="ignore"):
        return sums / sums.sum(axis=2, keepdims=True)


def _assignments(n: int, theta: np.ndarray, rows: Rows) -> np.ndarray:
    sums = np.zeros((len(theta) * n, n))
    for sets, weights, shares in weighted_responsibilities(rows, theta):
        likeliest = sets * n + shares.argmax(axis=1)
        sums += np.column_stack([np.bincount(likeliest, weights * own, len(sums)) for own in shares.T])
    return sums.reshape(len(theta), n, n)
