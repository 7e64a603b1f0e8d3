"""What a mixture's plots show."""

from collections.abc import Callable, Hashable

import numpy as np
lazy from matplotlib.axes import Axes

from fastem.mixture.abilities import Measured, OneColumn
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.rows import Rows, at_hand
from fastem.mixture.views.names import component_names, feature_keys, plotted_names
from fastem.plots.fits import (
    Profiles,
    plot_beside,
    plot_curves,
    plot_heat_map,
    plot_histogram,
    plot_profiles,
    plot_stacked,
)
from fastem.problem.data import Data
from fastem.solver.protocol import FLOOR

_MOST_LINED, _MOST_LISTED = 60, 40  # features that are drawn as lines, and as the rows of a heat map


def legend_of(mixture: Mixture, theta: np.ndarray) -> list[str]:
    titles = [name if isinstance(name, str) else f"component {name}" for name in component_names(mixture, theta[None])]
    return [f"{title} ({share:.0%})" for title, share in zip(titles, mixture.matrices(theta)[0], strict=True)]


def plot_mixture(
    mixture: Mixture, theta: np.ndarray, data: Data, ax: Axes | None, intervals: Callable[[], np.ndarray]
) -> Axes:
    """A histogram of one column, or else the profiles. `intervals` gives those of each entry, if they are wanted."""
    (family, own), *others = mixture.by_family(theta)
    if any(isinstance(each, Measured) for each in mixture.families):
        return _plot_standardised(mixture, theta, ax, intervals())
    if not isinstance(family, OneColumn) or not family.has_histogram or others:
        return _plot_profiles(mixture, theta, ax, intervals)
    rows = at_hand(data)
    edges, observed, fitted, titles = family.histogram(rows.tables()[0], rows.weights, own)
    fitted = mixture.matrices(theta)[0, :, None] * fitted
    return plot_histogram(ax, edges, observed, fitted, legend_of(mixture, theta), titles)


def _plot_profiles(mixture: Mixture, theta: np.ndarray, ax: Axes | None, intervals: Callable[[], np.ndarray]) -> Axes:
    """Lines where each item is one number, and otherwise a heat map."""
    fitted, labels, keys = mixture.matrices(theta), legend_of(mixture, theta), feature_keys(mixture)
    rows, features = np.flatnonzero([key is not None for key in keys]), plotted_names(mixture)
    unit = mixture.profile.each[0].singular
    if len(set(keys) - {None}) > 1 or not features:
        features, unit = {"parameter": keys, **features}, "value"
    names = np.array([": ".join(str(own[a]) for own in features.values() if own[a] is not None) for a in rows])
    profiles, shown = fitted[rows], np.arange(len(rows))

    if list(features) == ["item", "category"]:
        sizes = mixture.profile.item_sizes
        if sizes.max() > 2 and len(names) <= _MOST_LISTED:
            return plot_heat_map(ax, profiles, names, labels, np.cumsum(sizes)[:-1], unit)
        if sizes.max() > 2:
            return _plot_by_item(features["item"][1:], features["category"][1:], sizes, profiles, labels, ax)
        shown = np.cumsum(sizes) - 1
        if len(shared := {str(features["category"][a]) for a in rows[shown]}) == 1:
            names, unit = np.array([str(features["item"][a]) for a in rows]), f"probability of {shared.pop()}"
    elif len(names) > _MOST_LINED and not mixture.profile.is_real.any():  # the leading ones of each component, in turn
        order = np.argsort(-profiles * np.log((profiles + FLOOR) / (profiles @ fitted[0] + FLOOR)[:, None]), axis=0)
        shown = np.array(list(dict.fromkeys(order[: max(_MOST_LISTED // len(labels), 1)].T.ravel())))
        return plot_heat_map(ax, profiles[shown], names[shown], labels, np.empty(0), unit)
    figures = mixture.matrices(np.vstack([theta, intervals().T]))[:, rows[shown]]
    return plot_profiles(ax, Profiles(names[shown].tolist(), figures), labels, unit)


def _plot_standardised(mixture: Mixture, theta: np.ndarray, ax: Axes | None, intervals: np.ndarray) -> Axes:
    """Each class's means, against the mean and deviation of all classes together, beside any categorical items."""
    figures, features = mixture.matrices(np.vstack([theta, intervals.T])), plotted_names(mixture)
    shares, keys, measured = figures[0, 0], feature_keys(mixture), []
    for family, own in mixture.by_family(theta):
        if isinstance(family, Measured):
            means, variances = family.moments(own)
            centres = (means @ shares)[:, None]
            spreads = np.sqrt((variances + (means - centres) ** 2) @ shares)[:, None]
            places = mixture.layout.index[family.parameters[0].key][0] // mixture.n_components
            measured.append((figures[:, places] - centres) / np.where(spreads > 0, spreads, 1))
    names = [str(item) for item, key in zip(features["item"], keys, strict=True) if key in ("means", "rates")]
    # Of two categories, the second tells the first.
    items, rows = np.append(-1, mixture.profile.simplex), np.flatnonzero([key == "probs" for key in keys])
    rows = rows[(np.bincount(items[1:])[items[rows]] != 2) | (items[rows - 1] == items[rows])]
    categories = [f"{features['item'][a]}: {features['category'][a]}" for a in rows]
    left, right = Profiles(names, np.concatenate(measured, axis=1)), Profiles(categories, figures[:, rows])
    return plot_beside(ax, left, right, legend_of(mixture, theta))


def _plot_by_item(
    items: list, categories: list, sizes: np.ndarray, profiles: np.ndarray, labels: list[str], ax: Axes | None
) -> Axes:
    """Items across, and down each component's categories: by name if the items share them, or else by position."""
    firsts, n = np.cumsum(sizes) - sizes, sizes.max()
    shared = categories[firsts[sizes.argmax()] :][:n]
    if set(categories) <= set(shared):
        rows, titles = np.array([shared.index(each) for each in categories]), shared
    else:
        rows, titles = np.arange(len(categories)) - firsts.repeat(sizes), [f"category {c}" for c in range(n)]
    grid = np.full((len(labels), n, len(sizes)), np.nan)
    grid[:, rows, np.arange(len(sizes)).repeat(sizes)] = profiles.T
    down, across = [f"{label}: {title}" for label in labels for title in titles], [str(items[a]) for a in firsts]
    return plot_heat_map(ax, grid.reshape(-1, len(sizes)), down, across, np.arange(n, len(down), n), "probability")


def plot_membership(
    mixture: Mixture, theta: np.ndarray, data: Data, covariate: Hashable | None, ax: Axes | None
) -> Axes:
    """The chances of the components in each group, or along one covariate with the others at their means."""
    design = data.designs.T if isinstance(data, Rows) else None
    title, at, chances = mixture.membership.profile(mixture.membership_rows(theta), covariate, design)
    if isinstance(at, list):
        return plot_stacked(ax, at, chances, legend_of(mixture, theta), title)
    return plot_curves(ax, at, chances, legend_of(mixture, theta), title)
