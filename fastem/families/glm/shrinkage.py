"""The posterior of each row's own chance or rate: within a component, a beta or gamma distribution again."""

import itertools
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize.elementwise import find_root

from fastem.families.glm.responses import Response
from fastem.families.glm.values import Form
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.reports import responsibilities
from fastem.mixture.rows.rows import Rows

_SHARP = 1e-13  # a dispersion below which a posterior is one point
_NEGLIGIBLE = 1e-12  # a responsibility
_CLOSE = {"xrtol": 1e-9, "fatol": 1e-10}


class Posteriors(NamedTuple):
    """(visits, components)."""

    shares: np.ndarray
    means: np.ndarray
    dispersions: np.ndarray


def posteriors(mixture: Mixture, form: Form, rows: Rows, theta: np.ndarray) -> Posteriors:
    """Of every visit of every unit, under one fit."""
    (counts, sizes, design), (_, own) = form.visits(rows.tables()[0]), mixture.by_family(theta)[0]
    updated = form.response.updated(form.means(own, design), form.dispersions(own), counts[..., None], sizes[..., None])
    shares = responsibilities(rows, theta).repeat(counts.shape[1], axis=0)
    return Posteriors(shares, *(np.broadcast_to(each, updated[0].shape).reshape(shares.shape) for each in updated))


def averaged(mixture: Mixture, form: Form, rows: Rows, thetas: np.ndarray, estimated: Posteriors) -> Posteriors:
    """Over these fits and the estimate. Each component's keeps its form, with the mean and variance of them all."""
    variance = form.response.variance
    sums = np.zeros((3, *estimated.means.shape))
    others = (posteriors(mixture, form, rows, theta) for theta in mixture.space.off_zero(thetas))
    for shares, means, dispersions in itertools.chain([estimated], others):
        shifts = means - estimated.means
        sums += shares * np.array([np.ones(shifts.shape), shifts, shifts**2 + dispersions * variance(means)])
    shifts, squares = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
    means = np.maximum(estimated.means + shifts, 0)
    dispersions = np.maximum(squares - shifts**2, 0) / np.where(variance(means) > 0, variance(means), np.inf)
    return Posteriors(sums[0] / (1 + len(thetas)), means, dispersions)


def quantiles(response: Response, posterior: Posteriors, chance: float) -> np.ndarray:
    """Each row's lies between those of its components."""
    shares, means, dispersions = posterior
    is_possible = shares > _NEGLIGIBLE
    is_smooth = is_possible & (dispersions > _SHARP) & (response.variance(means) > 0)
    each = means.copy()
    each[is_smooth] = response.distribution(means[is_smooth], dispersions[is_smooth]).ppf(chance)
    low, high = each.min(axis=1, where=is_possible, initial=np.inf), each.max(axis=1, where=is_possible, initial=0)

    def excess(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        values, own = np.broadcast_to(x[:, None], (len(x), means.shape[1])), is_smooth[rows]
        below = (values >= means[rows]).astype(float)
        below[own] = response.distribution(means[rows][own], dispersions[rows][own]).cdf(values[own])
        return np.einsum("rk,rk->r", below, shares[rows]) - chance

    rows = np.flatnonzero(low < high)
    rows = rows[excess(low[rows], rows) < 0]  # a point may hold the whole tail
    found = find_root(excess, (low[rows], high[rows]), args=(rows,), tolerances=_CLOSE)
    low[rows] = np.where(found.success, found.x, high[rows])
    return low
