"""Which of a mixture's components can trade places, and the order that they are put in."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastem.mixture import surgery
from fastem.mixture.membership import Logit
from fastem.mixture.rows import Rows
from fastem.mixture.ties import split_kinds

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem


def kinds_of_component(problem: "MixtureProblem") -> np.ndarray:
    """Those of one kind have the same fixed values and ties."""
    space, n = problem.space, problem.n_components
    fixed = space.fixed.reshape(-1, n).copy()
    if isinstance(problem.membership, Logit):  # the first component's zeros only set the origin
        coef = problem.membership_rows(fixed.reshape(-1))
        coef[np.isnan(coef[:, 1:]).all(axis=1)] = np.nan
        if np.nan_to_num(coef).any() or np.isnan(coef).any(axis=1)[~np.isnan(coef[:, 0])].any():
            return np.arange(n)
    if np.isnan(fixed).all() and space.structure.ties is None:
        return np.zeros(n, np.int64)
    kinds = np.unique(np.nan_to_num(fixed, nan=-1), axis=1, return_inverse=True)[1].ravel()
    return kinds if space.structure.ties is None else split_kinds(kinds, space.structure.ties)


def arrangement(
    problem: "MixtureProblem", theta: np.ndarray, data: Rows | None, guide: np.ndarray | None
) -> np.ndarray:
    n = problem.n_components
    kinds = problem.kinds[None].repeat(len(theta), axis=0)
    if data is not None and data.has_labels:  # a component that a label names is of a kind of its own
        kinds = np.where(data.label_counts(n)[:, 1:] > 0, n + np.arange(n), kinds)
    if guide is None:
        order, slots = np.empty((len(theta), n), np.int64), np.argsort(kinds, axis=1, kind="stable")
        order[np.arange(len(theta))[:, None], slots] = np.lexsort([problem.rank(problem.matrices(theta)), kinds])
    else:
        cost = surgery.squared_distances(problem.comparable(np.atleast_2d(guide)), problem.comparable(theta))
        order = surgery.cheapest_matching(np.where(kinds[:, :, None] == kinds[:, None], cost, 1e9))
    return (np.arange(0, theta.shape[1], n)[:, None] + order[:, None]).reshape(len(theta), -1)


def rearranged(problem: "MixtureProblem", theta: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Coefficients are then taken relative to the new first component's."""
    moved = np.take_along_axis(theta, order, axis=-1)
    if isinstance(problem.membership, Logit):
        coef = problem.membership_rows(moved)
        moved[..., problem.n_plain :] = (coef - coef[..., :1]).reshape(*theta.shape[:-1], -1)
    return moved


def with_components(params: Mapping[str, Any], order: np.ndarray) -> Mapping[str, Any]:
    """A fit's `params` with the components in this order, if it has as many."""
    axes = {key: -1 if key == "weights" else 0 for key in params}
    if any(np.shape(params[key])[axis] != len(order) for key, axis in axes.items()):
        return params
    moved = {key: np.take(params[key], order, axis) for key, axis in axes.items()}
    return moved | ({"coef": moved["coef"] - moved["coef"][0]} if "coef" in moved else {})


def in_order_of_names(
    problem: "MixtureProblem", theta: np.ndarray, named: "MixtureProblem", fitted: np.ndarray
) -> np.ndarray:
    """`theta` with its components where the `named` problem has them: by name, or else nearest to `fitted`."""
    if (components := named.components_named(problem.component_names)) is None:
        order = arrangement(problem, theta[None], None, fitted)[0]
    else:
        order = np.arange(len(theta)).reshape(-1, len(components))[:, components].ravel()
    return rearranged(problem, theta, order)
