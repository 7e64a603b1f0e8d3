"""The rows or clusters of a survey that two steps both have. They make the steps' errors correlated."""

from collections.abc import Callable

import numpy as np

from fastem.inputs.clusters import Clustering
from fastem.inputs.distinct import distinct
from fastem.mixture.analysis.first_step import logliks_of
from fastem.mixture.analysis.scores import row_scores
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.reports import responsibilities
from fastem.mixture.rows.rows import Rows, at_hand
from fastem.problem.options import SAMPLING
from fastem.problem.solution import Solution, ranks_within

_NEARLY_ALL = 0.999  # rounding may keep a row from being recognised

# For some rows of the second step: (rows, profile entries). Summed with their weights times any figures, it gives the
# covariance of those figures' sums with the first step's components.
type Partners = Callable[[slice], np.ndarray]


def partners_in(mixture: Mixture, first: Solution, bread: np.ndarray, rows: Rows) -> Partners | None:
    """None if the steps share nothing. Each has one data set, and `bread` is the first one's inverse information."""
    if first.options.weight_type != SAMPLING or first.covariances is not None:
        return None
    fitted, bread = at_hand(first.data), np.nan_to_num(bread)[:, mixture.profile_entries]
    theirs, ours = fitted.clustering, rows.clustering
    if theirs is not None and ours is not None and "clusters" in first.options.survey:
        return _by_cluster(first, theirs, bread, ours.places_in(theirs)[ours.of_row])
    if (places := _places_in(mixture, first, rows)) is None:
        return None
    if theirs is not None:  # each row is a cluster, and has no label to be known by
        return _by_cluster(first, theirs, bread, np.where(places >= 0, theirs.of_row[places], -1))
    shares, n = responsibilities(fitted, first.theta), int(np.count_nonzero(places >= 0))
    weights = np.where(places >= 0, fitted.weights[places], 0) * n / max(n - 1, 1)

    def of_rows(part: slice) -> np.ndarray:
        scores = row_scores(mixture, fitted, first.theta, places[part], shares[places[part]])
        return weights[part, None] * (scores @ bread)

    return of_rows


def _by_cluster(first: Solution, clustering: Clustering, bread: np.ndarray, clusters: np.ndarray) -> Partners:
    """`clusters` has the fitted one of each of the second step's rows, or -1."""
    ((_, totals),) = first.problem.scores.by_unit(first.data, first.best.theta)
    influences = clustering.centred(totals[0] @ bread) * clustering.corrections[:, None]
    return lambda part: influences[clusters[part]] * (clusters[part, None] >= 0)


def _places_in(mixture: Mixture, first: Solution, rows: Rows) -> np.ndarray | None:
    """Each row's place among the fitted ones, or -1. None unless one step has all the rows of the other."""
    both = at_hand(first.data), rows
    counted = [np.flatnonzero(each.occupied & (each.weights > 0)) for each in both]
    theta = first.best.theta[:, : mixture.n_plain]
    logliks = [logliks_of(each, theta)[own] for each, own in zip(both, counted, strict=True)]
    given = [_given_weights(each)[own] for each, own in zip(both, counted, strict=True)]
    strata = np.concatenate([_strata(each)[own] for each, own in zip(both, counted, strict=True)])
    for weights in (given, [each / each.mean() for each in given]):
        keys = np.column_stack([np.concatenate(logliks), np.concatenate(weights), strata]).astype(np.float32)
        theirs, ours = _pairs_of_equals(*np.split(distinct(keys)[1], [len(counted[0])]))
        if len(ours) >= _NEARLY_ALL * min(map(len, counted)):
            places = np.full(rows.n_rows, -1)
            places[counted[1][ours]] = counted[0][theirs]
            return places
    return None


def _strata(rows: Rows) -> np.ndarray:
    """A number for the label of each one's."""
    return np.zeros(rows.n_rows) if rows.clustering is None else rows.clustering.keys[rows.clustering.of_row, 0]


def _given_weights(rows: Rows) -> np.ndarray:
    """Before any scaling."""
    return rows.weights if rows.scales is None else rows.weights * rows.scales[0]


def _pairs_of_equals(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of equal whole numbers in two arrays. The n-th of a kind in one goes with the n-th in the other."""

    def numbered(values: np.ndarray) -> np.ndarray:
        order, ranks = np.argsort(values, kind="stable"), np.empty(len(values), np.int64)
        ranks[order] = ranks_within(values[order])
        return values * (len(left) + len(right)) + ranks

    return np.intersect1d(numbered(left), numbered(right), assume_unique=True, return_indices=True)[1:]
