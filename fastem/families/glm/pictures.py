"""Each component's curve along a predictor, or else the distribution of the rows' own chances or rates."""

from collections.abc import Hashable

import numpy as np
lazy from matplotlib.axes import Axes

from fastem.families.glm.values import Form
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.rows import Rows
from fastem.mixture.views.pictures import legend_of
from fastem.plots.fits import plot_mixing, plot_over_rows

_MOST_POINTS, _N_BARS, _STEPS_PER_BAR = 3000, 30, 8
_SHOWN = 0.995  # of the rows, beyond which a long tail is cut


def plot_glm(
    mixture: Mixture, form: Form, theta: np.ndarray, rows: Rows, predictor: Hashable | None, ax: Axes | None
) -> Axes:
    counts, sizes, design = form.visits(rows.tables()[0])
    is_made = (sizes > 0) & (rows.weights[:, None] > 0)
    raw, weights = counts[is_made] / sizes[is_made], np.broadcast_to(rows.weights[:, None], sizes.shape)[is_made]
    (_, own), legend, noun = mixture.by_family(theta)[0], legend_of(mixture, theta), form.response.noun
    if form.predictors is None:
        edges, shares = _edges(raw, weights, own[0], form.response.are_coins), mixture.matrices(theta)[0]
        observed = np.histogram(raw, edges, weights=weights)[0] / weights.sum()
        grid = np.linspace(edges[0], edges[-1], (len(edges) - 1) * _STEPS_PER_BAR + 1)
        curves = [_curve(form, grid, *each) for each in zip(own[0], form.dispersions(own), shares, strict=True)]
        return plot_mixing(ax, edges, observed, curves, legend, noun)
    title, at, points = form.predictors.along(predictor, design[is_made].T)
    x, shown = form.predictors.places_along(predictor, design[is_made].T), slice(0, None, len(raw) // _MOST_POINTS + 1)
    return plot_over_rows(ax, at, form.means(own, points.T), (x[shown], raw[shown]), legend, (title, noun))


def _edges(raw: np.ndarray, weights: np.ndarray, means: np.ndarray, are_coins: bool) -> np.ndarray:
    high = max(np.quantile(raw, _SHOWN, weights=weights, method="inverted_cdf"), means.max())
    low = min(raw.min(), means.min())
    if not are_coins and not (raw % 1).any():  # each bar has as many whole numbers
        step = high // _N_BARS + 1
        return np.arange(-0.5, high + step, step)
    return np.linspace(low, high if high > low else (1 if are_coins and low < 1 else low + 1), _N_BARS + 1)


def _curve(form: Form, grid: np.ndarray, mean: float, dispersion: float, share: float) -> np.ndarray:
    """x and y, in shares of the rows for the width of a bar. A component that does not vary is one point."""
    if not dispersion * form.response.variance(np.array(mean)) > 0:
        return np.array([[mean], [share]])
    below = form.response.distribution(np.array(mean), np.array(dispersion)).cdf(grid)
    return np.array([(grid[:-1] + grid[1:]) / 2, np.diff(below) * share * _STEPS_PER_BAR])
