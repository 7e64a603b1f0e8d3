"""How each of a mixture's rows bears on its parameters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastem.inputs.clusters import Clustering
from fastem.inputs.stack import BLOCK
from fastem.mixture.abilities import LocallyLinear, Posterior
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.reports import responsibilities
from fastem.mixture.rows.rows import NO_FREQUENCIES, MixtureData, Rows, at_hand
from fastem.mixture.rows.values import Selection
from fastem.parallel.workers import Workers, spans
from fastem.problem.roles import LocalLikelihood, Scores
from fastem.solver.protocol import COUNTS

_ROWS_AT_ONCE = 1 << 16
_WORTH_PACKING = 200  # rows of a cluster, below which it pays to pack them again for small tables


def row_statistics(mixture: Mixture, data: Rows, theta: np.ndarray, rows: Selection) -> np.ndarray:
    """What each row adds to the sum of each feature and term, for a unit of responsibility.

    The last axis is the components, or 1 where they all agree.
    """
    each = [values.statistics(rows, own) for values, own in data.passing.by_family(theta)]
    if mixture.membership.n_terms:
        each.append(mixture.membership.terms(data.designs[rows].T)[..., None])
    if len(each) == 1:
        return each[0]
    width = max(own.shape[2] for own in each)
    return np.concatenate([np.broadcast_to(own, (*own.shape[:2], width)) for own in each], axis=1)


def row_scores(mixture: Mixture, data: Rows, theta: np.ndarray, rows: Selection, shares: np.ndarray) -> np.ndarray:
    """The gradient of each of these rows' log-likelihoods, given their responsibilities."""
    sums = row_statistics(mixture, data, theta, rows) * shares[:, None]
    design = data.designs[rows].T
    sums[:, mixture.n_features :] = mixture.membership.scores(mixture.membership_rows(theta), design, shares)
    return mixture.space.blocks.gradient(theta, sums.reshape(len(sums), -1))


def summed_with_statistics(
    mixture: Mixture, rows: Rows, theta: np.ndarray, places: np.ndarray, amounts: np.ndarray
) -> np.ndarray:
    """Over the rows at `places` (sets, rows), each of their statistics times `amounts` (sets, rows, figures × K)."""
    if all(own.has_pair_sums for own in rows.values):  # their statistics do not depend on the parameters
        statistics = row_statistics(mixture, rows, theta[0], places.ravel())
        return statistics.reshape(*places.shape, -1).swapaxes(1, 2) @ amounts
    statistics = np.array([row_statistics(mixture, rows, *each) for each in zip(theta, places, strict=True)])
    sums = np.einsum("srak,srfk->safk", statistics, amounts.reshape(*places.shape, -1, mixture.n_components))
    return sums.reshape(*sums.shape[:2], -1)


def _summed_scores(mixture: Mixture, units: Rows, theta: np.ndarray, workers: Workers) -> np.ndarray:
    """From one pass, in which each unit is a data set with its own row of `theta`."""
    sums = units.expect(theta, np.arange(len(theta)), workers)[:, COUNTS:]
    mixture.membership_rows(sums)[:] = mixture.membership.from_pass(mixture.membership_rows(sums))
    return mixture.space.blocks.gradient(theta, sums)


def _cluster_scores(mixture: Mixture, rows: Rows, clustering: Clustering, theta: np.ndarray) -> np.ndarray:
    lengths, workers = np.bincount(clustering.of_row, minlength=len(clustering.strata)), Workers()
    present, totals = np.flatnonzero(lengths), np.zeros((len(lengths), len(theta)))
    order = np.argsort(clustering.of_row.astype(np.min_scalar_type(len(lengths))), kind="stable")
    bounds = np.append(0, np.cumsum(lengths[present]))
    unclustered = replace(rows, annotations=replace(rows.annotations, clustering=None))

    def add(part: slice) -> None:
        own, n = order[bounds[part.start] : bounds[part.stop]], part.stop - part.start
        weights, own_bounds = rows.weights[None, own], bounds[part.start : part.stop + 1] - bounds[part.start]
        if len(own) < n * _WORTH_PACKING:
            clusters = unclustered.select(own, weights, own_bounds)
        else:
            clusters = unclustered.select(own, weights).reweighted(weights, own_bounds)
        totals[present[part]] = _summed_scores(mixture, clusters.in_sweep_order(), np.tile(theta, (n, 1)), workers)

    workers.map(add, spans(len(present), min(BLOCK // len(theta), _ROWS_AT_ONCE * len(present) // rows.n_rows)))
    return totals


def _scores_of_many(mixture: Mixture, rows: Rows, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For data sets with rows of their own, each of which is a unit."""
    places, weights = rows.padded
    for part in spans(places.shape[1], max(BLOCK // theta.size, 16)):
        sets, own = np.nonzero(weights[:, part])
        scores = np.zeros((*weights[:, part].shape, theta.shape[1]))
        if len(sets):
            units = rows.select(places[:, part][sets, own], NO_FREQUENCIES, np.arange(len(sets) + 1))
            scores[sets, own] = _summed_scores(mixture, units, theta[sets], Workers())
        yield weights[:, part], scores


class MixtureScores(Scores[MixtureData]):
    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture

    def by_unit(self, data: MixtureData, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        mixture, rows = self._mixture, at_hand(data)
        if len(theta) > 1:
            yield from _scores_of_many(mixture, rows.apart(), theta)
        elif rows.clustering is not None:
            totals = _cluster_scores(mixture, rows, rows.clustering, theta[0])
            yield np.ones((1, len(totals))), totals[None]
        else:
            shares = responsibilities(rows, theta[0])
            for part in spans(rows.n_rows, max(BLOCK // theta.size, 16)):
                yield rows.weights[None, part], row_scores(mixture, rows, theta[0], part, shares[part])[None]

    def local_likelihoods(self, data: MixtureData, theta: np.ndarray, simplexes: np.ndarray) -> list[LocalLikelihood]:
        if not isinstance(data, Rows):
            return []
        mixture, posterior = self._mixture, Posterior(theta, data.weights, responsibilities(data, theta))
        found = self._of_groups(data, posterior, simplexes) if mixture.membership.group_labels else []
        for family, values in zip(mixture.families, data.values, strict=True):
            if isinstance(family, LocallyLinear):
                places = mixture.layout.index[family.parameters[0].key]
                found += family.local_likelihoods(mixture.space, places, values.table(), posterior, simplexes)
        return found

    def _of_groups(self, rows: Rows, posterior: Posterior, simplexes: np.ndarray) -> list[LocalLikelihood]:
        """How a group's rows depend on its weights."""
        space, places, groups = self._mixture.space, self._mixture.layout.index["weights"], rows.designs[:, 0]
        order = np.argsort(groups, kind="stable")
        bounds, found = np.searchsorted(groups[order], np.arange(len(places) + 1)), []
        for g in np.flatnonzero(np.isin(space.simplex[places[:, 0]], simplexes)):
            own, is_free = order[bounds[g] : bounds[g + 1]], space.free[places[g]]
            members, shares = places[g, is_free], posterior.shares[own]
            slopes = np.ascontiguousarray(shares[:, is_free] / posterior.theta[members])
            found.append(LocalLikelihood(members, posterior.weights[own], shares[:, ~is_free].sum(axis=1), slopes))
        return found
