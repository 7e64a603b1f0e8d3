"""The covariances of a pass's sums (Louis 1982), from each row's statistics.

This serves every mixture. For one family whose statistics are the same in all components, the sweep is faster.
"""

from collections.abc import Sequence

import numpy as np

from fastem.inputs.stack import BLOCK
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.values import Values
from fastem.parallel.workers import spans


def covariances_by_row(
    values: Sequence[Values],
    annotations: Annotations,
    theta: np.ndarray,
    first: int,
    weights: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    """Their lower triangle, over the rows from `first` on that have these weights and responsibilities.

    `theta` is (terms, components), as a pass takes it.
    """
    (n_terms, n), membership = theta.shape, annotations.membership
    bounds = np.cumsum([0, *(own.n_features for own in values)])
    families = [(own, slice(start, stop)) for own, start, stop in zip(values, bounds, bounds[1:], strict=False)]
    within, between = np.zeros((n, n_terms, n_terms)), np.zeros((theta.size, theta.size))
    for part in spans(len(weights), max(BLOCK // theta.size, 64)):
        rows, amounts = slice(first + part.start, first + part.stop), weights[part, None] * shares[part]
        statistics = np.empty((len(amounts), n_terms, n))
        for own, terms in families:
            statistics[:, terms] = own.statistics(rows, theta[terms])
            within[:, terms, terms] += own.second_derivatives(rows, theta[terms], amounts)
        design, coefficients = annotations.designs[rows].T, slice(bounds[-1] * n, None)
        statistics[:, bounds[-1] :] = membership.pass_terms(design)[..., None]
        between[coefficients, coefficients] += membership.information(theta[bounds[-1] :], design, weights[part])

        by_component = statistics.transpose(2, 1, 0)
        within += (by_component * amounts.T[:, None]) @ by_component.swapaxes(1, 2)
        expected = (statistics * shares[part, None]).reshape(len(amounts), -1)
        between += (expected.T * weights[part]) @ expected

    covariances = -between.reshape(n_terms, n, n_terms, n)
    covariances[:, np.arange(n), :, np.arange(n)] += within
    return covariances.reshape(between.shape)[np.tril_indices(theta.size)]
