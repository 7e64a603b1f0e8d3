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
    families: Sequence[tuple[Values, slice]],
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
    n_features = families[-1][1].stop
    kept = np.concatenate([*(terms.start + own.covarying for own, terms in families), np.arange(n_features, n_terms)])
    size, seconds = len(kept) * n, np.zeros((n, n_terms, n_terms))
    within, between = np.zeros((n, len(kept), len(kept))), np.zeros((size, size))
    coefficients = slice(size - (n_terms - n_features) * n, None)
    for part in spans(len(weights), max(BLOCK // 4 // size, 128)):
        rows, amounts = slice(first + part.start, first + part.stop), weights[part, None] * shares[part]
        statistics, done = np.empty((len(kept), n, len(amounts))), 0
        for own, terms in families:
            by_feature = own.statistics(rows, theta[terms]).transpose(1, 2, 0)[own.covarying]
            statistics[done : done + len(by_feature)] = by_feature
            done += len(by_feature)
            seconds[:, terms, terms] += own.second_derivatives(rows, theta[terms], amounts)
        design = annotations.designs[rows].T
        statistics[done:] = membership.pass_terms(design).T[:, None]
        between[coefficients, coefficients] += membership.information(theta[n_features:], design, weights[part])

        statistics *= np.sqrt(amounts.T)
        by_component = statistics.swapaxes(0, 1)
        within += by_component @ by_component.swapaxes(1, 2)
        statistics *= np.sqrt(shares[part].T)
        between += statistics.reshape(size, -1) @ statistics.reshape(size, -1).T

    covariances = -between.reshape(len(kept), n, len(kept), n)
    covariances[:, np.arange(n), :, np.arange(n)] += within + seconds[:, kept[:, None], kept]
    whole, entries = np.zeros((theta.size, theta.size)), np.add.outer(n * kept, np.arange(n)).ravel()
    whole[entries[:, None], entries] = covariances.reshape(size, size)
    return whole[np.tri(theta.size, dtype=bool)]
