"""What a mixture's plots show."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastem.inputs.checks import brief
from fastem.mixture.membership import Groups, Logit
from fastem.plots.fits import plot_curves, plot_heat_map, plot_profiles, plot_stacked
from fastem.solver.protocol import FLOOR

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

_MOST_LINED, _MOST_LISTED = 60, 40  # features that are drawn as lines, and as the rows of a heat map
_CURVE_POINTS = 200


def legend(problem: "MixtureProblem", theta: np.ndarray) -> list[str]:
    titles = [
        name if isinstance(name, str) else f"component {name}" for name in problem.names_of_components(theta[None])
    ]
    return [f"{title} ({share:.0%})" for title, share in zip(titles, problem.matrices(theta)[0], strict=True)]


def plot_components(problem: "MixtureProblem", theta: np.ndarray, ax: Any, intervals: Callable[[], np.ndarray]) -> Any:
    """Lines where each item is one number, and otherwise a heat map."""
    fitted, features = problem.matrices(theta), problem.feature_names()
    names = np.array([": ".join(map(str, parts)) for parts in zip(*features.values(), strict=True)])
    labels, profiles, sizes = legend(problem, theta), fitted[1 : 1 + len(names)], problem.sizes
    unit = "rate" if problem.has_exposure else "probability"
    if "category" in features and sizes.max() > 2:
        if len(names) <= _MOST_LISTED:
            return plot_heat_map(ax, profiles, names, labels, np.cumsum(sizes)[:-1], unit)
        return _by_item(problem, profiles, labels, ax)
    shown = np.cumsum(sizes) - 1 if "category" in features else np.arange(len(names))
    if "category" not in features and len(names) > _MOST_LINED:  # the leading ones of each component, in turn
        order = np.argsort(-profiles * np.log((profiles + FLOOR) / (profiles @ fitted[0] + FLOOR)[:, None]), axis=0)
        shown = np.array(list(dict.fromkeys(order[: max(_MOST_LISTED // len(labels), 1)].T.ravel())))
        return plot_heat_map(ax, profiles[shown], names[shown], labels, np.empty(0), unit)
    if "category" in features and len(shared := {str(features["category"][a]) for a in shown}) == 1:
        names, unit = np.array(list(map(str, features["item"]))), f"probability of {shared.pop()}"
    ends = problem.matrices(intervals().T)[:, 1 + shown]
    return plot_profiles(ax, names[shown].tolist(), labels, profiles[shown].T, ends.transpose(2, 0, 1), unit)


def _by_item(problem: "MixtureProblem", profiles: np.ndarray, labels: list[str], ax: Any) -> Any:
    """Items across, and down each component's categories: by name if the items share them, or else by position."""
    categories, n = problem.categories or (), problem.sizes.max()
    shared = list(max(categories, key=len))
    are_shared = all(set(own) <= set(shared) for own in categories)
    rows = np.array([shared.index(each) if are_shared else c for own in categories for c, each in enumerate(own)])
    grid = np.full((len(labels), n, len(categories)), np.nan)
    grid[:, rows, np.arange(len(categories)).repeat(problem.sizes)] = profiles.T
    names = [f"{label}: {each if are_shared else f'category {c}'}" for label in labels for c, each in enumerate(shared)]
    items = list(map(str, problem.items or ()))
    return plot_heat_map(ax, grid.reshape(-1, len(items)), names, items, np.arange(n, len(names), n), "probability")


def plot_membership(problem: "MixtureProblem", theta: np.ndarray, data: Any, covariate: Any, ax: Any) -> Any:
    """The chances of the components in each group, or along one covariate with the others at their means."""
    membership, rows = problem.membership, problem.membership_rows(theta)
    labels = legend(problem, theta)
    if isinstance(membership, Groups) and covariate is None:
        return plot_stacked(ax, list(map(str, membership.labels)), rows, labels, "group")
    if not isinstance(membership, Logit):
        raise ValueError("plot_shares needs a fit with covariates, or one with groups and no covariate named")
    titles = [f"x{j}" if name is None else name for j, name in enumerate(membership.columns)]
    if covariate is not None and covariate not in titles:
        raise ValueError(f"covariate must be one of {brief(titles)}, not {brief(covariate)}")
    j = 0 if covariate is None else titles.index(covariate)
    first, levels = sum(1 if own is None else len(own) - 1 for own in membership.levels[:j]), membership.levels[j]
    design = membership.centre[:, None].repeat(_CURVE_POINTS if levels is None else len(levels), axis=1)
    if levels is not None:
        design[first : first + len(levels) - 1] = np.eye(len(levels))[1:]
        return plot_stacked(ax, list(map(str, levels)), membership.chances(rows, design), labels, str(titles[j]))
    seen = (
        data.designs[:, first]
        if data.is_at_hand
        else membership.centre[first] + membership.spreads[first] * np.array([-2, 2])
    )
    design[first] = np.linspace(seen.min(), seen.max(), _CURVE_POINTS)
    return plot_curves(ax, design[first], membership.chances(rows, design), labels, str(titles[j]))
