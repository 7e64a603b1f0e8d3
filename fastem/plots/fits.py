"""Pictures of fits, and of the choice among them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D
lazy from matplotlib.ticker import MaxNLocator

from fastem.plots.axes import MOST_TICKS, add_legend, as_text, axes_for, colours, name_ticks, wide_enough

_MOST_JOINED = 30  # points of a profile; with more, lines between them would be a tangle
_BULK = 0.98  # of the values, which set the range of an axis
_FAR_ABOVE = 0.5  # times the range of the other criteria


def plot_histogram(
    ax: Axes | None,
    edges: np.ndarray,
    observed: np.ndarray,
    fitted: np.ndarray,
    components: Sequence[str],
    labels: tuple[str, str],
) -> Axes:
    """`fitted` has a row for each component."""
    ax = axes_for(ax)
    centres = (edges[:-1] + edges[1:]) / 2
    bars = ax.bar(centres, observed, 0.9 * np.diff(edges), color="0.85")
    lines = [ax.plot(centres, counts, ".--", linewidth=1)[0] for counts in fitted]
    lines += ax.plot(centres, fitted.sum(axis=0), "ko-", markersize=4)
    add_legend(ax, [bars, *lines], ["observed", *components, "fitted"])
    ax.set(xlabel=labels[0], ylabel=labels[1])
    return ax


def plot_mixing(
    ax: Axes | None,
    edges: np.ndarray,
    observed: np.ndarray,
    curves: Sequence[np.ndarray],
    components: Sequence[str],
    noun: str,
) -> Axes:
    """Each component's curve, (x, y), over the rows' raw values. A curve of one point is a spike."""
    ax = axes_for(ax)
    handles: list = [ax.bar((edges[:-1] + edges[1:]) / 2, observed, 0.9 * np.diff(edges), color="0.85")]
    for (x, y), colour in zip(curves, colours(len(curves)), strict=True):
        handles += (
            ax.plot(x, y, color=colour) if len(x) > 1 else ax.plot([*x, *x], [0, *y], "-o", color=colour, markevery=[1])
        )
    add_legend(ax, handles, [f"raw {noun}s", *components])
    highest = max(observed.max(), *(np.quantile(y, _BULK) for _, y in curves))  # a density may be infinite at its end
    ax.set(xlabel=noun, ylabel="share of rows", ylim=(0, 1.15 * highest))
    return ax


def plot_over_rows(
    ax: Axes | None,
    at: np.ndarray | list[str],
    curves: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray],
    components: Sequence[str],
    labels: tuple[str, str],
) -> Axes:
    """`curves` is (values or levels, components). The `rows` are their x, or their level's number, and their y."""
    ax, has_levels = axes_for(ax), isinstance(at, list)
    x, jitter = np.arange(len(at)) if has_levels else at, np.random.default_rng(0).uniform(-0.15, 0.15, len(rows[0]))
    handles = ax.plot(rows[0] + jitter if has_levels else rows[0], rows[1], ".", color="0.75", markersize=4)
    for own, colour in zip(curves.T, colours(len(components)), strict=True):
        handles += ax.plot(x, own, "o-" if has_levels else "-", color=colour, linewidth=2)
    add_legend(ax, handles, [f"raw {labels[1]}s", *components])
    if has_levels:
        name_ticks(ax.xaxis, at)
    as_text([ax.set_xlabel(labels[0])])
    top = 1.05 * min(max(rows[1].max(), curves.max()), 2 * max(np.quantile(rows[1], _BULK), curves.min(axis=0).max()))
    ax.set(ylabel=labels[1], ylim=(-0.03 * top, top) if top > 0 else None)
    return ax


def plot_cells(ax: Axes | None, names: Sequence[str], observed: np.ndarray, fitted: np.ndarray) -> Axes:
    ax = axes_for(ax, size=(wide_enough(len(names)), 4))
    bars = ax.bar(range(len(names)), observed, color="0.85")
    points = ax.plot(fitted, "ko")
    add_legend(ax, [bars, *points], ["observed", "fitted"])
    name_ticks(ax.xaxis, names)
    ax.set(xlabel="cell", ylabel="count")
    return ax


class Profiles(NamedTuple):
    names: Sequence[str]
    figures: np.ndarray  # (3, names, components): the estimates, and their low and high ends or NaN


def _draw_profiles(ax: Axes, profiles: Profiles, first: int = 0) -> list[Line2D]:
    """A line for each component, from the tick `first` on."""
    n, handles = profiles.figures.shape[2], []
    style = "o-" if len(profiles.names) <= _MOST_JOINED else "o"
    for k, colour in enumerate(colours(n)):
        offset = 0.2 * ((k + 0.5) / n - 0.5)  # keeps the components' intervals from overlapping
        x, (profile, low, high) = first + np.arange(len(profiles.names)) + offset, profiles.figures[..., k]
        handles += ax.plot(x, profile, style, markersize=4, linewidth=1, color=colour, clip_on=False)
        ax.vlines(x, low, high, color=colour, linewidth=2, alpha=0.45)
    return handles


def plot_profiles(ax: Axes | None, profiles: Profiles, components: Sequence[str], unit: str) -> Axes:
    ax = axes_for(ax, size=(wide_enough(len(profiles.names)), 4.4))
    add_legend(ax, _draw_profiles(ax, profiles), components)
    name_ticks(ax.xaxis, profiles.names)
    as_text([ax.set_ylabel(unit)])
    top = 1 if unit.startswith("probability") and profiles.figures[0].max() > 0.5 else None
    ax.set(ylim=(0, top))
    return ax


def plot_beside(ax: Axes | None, standardised: Profiles, probabilities: Profiles, components: Sequence[str]) -> Axes:
    """On the left scale, and on the right."""
    names, n_left = [*standardised.names, *probabilities.names], len(standardised.names)
    ax = axes_for(ax, size=(wide_enough(len(names)), 4.4))
    ax.hlines(0, -0.5, n_left - 0.5, color="0.8", linewidth=0.8)
    add_legend(ax, _draw_profiles(ax, standardised), components)
    if probabilities.names:
        ax.axvline(n_left - 0.5, color="black", linewidth=0.8)
        right = ax.twinx()
        _draw_profiles(right, probabilities, n_left)
        right.set(ylabel="probability", ylim=(0, 1))
    name_ticks(ax.xaxis, names)
    ax.set(ylabel="mean, in standard deviations", xlim=(-0.5, len(names) - 0.5))
    return ax


def plot_heat_map(
    ax: Axes | None,
    values: np.ndarray,
    down: Sequence[str] | np.ndarray,
    across: Sequence[str],
    breaks: np.ndarray,
    unit: str,
) -> Axes:
    """With a rule before each row in `breaks`."""
    size = 1.5 + wide_enough(len(across)), max(4, 1.5 + 0.19 * min(len(down), MOST_TICKS))
    ax = axes_for(ax, size=size)
    image = ax.imshow(values, "Blues", vmin=0, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=unit)
    ax.hlines(breaks - 0.5, -0.5, len(across) - 0.5, color="black", linewidth=0.8)
    name_ticks(ax.xaxis, across)
    name_ticks(ax.yaxis, down)
    return ax


def plot_stacked(
    ax: Axes | None, names: Sequence[str], shares: np.ndarray, components: Sequence[str], label: str
) -> Axes:
    """A bar for each row of `shares`."""
    ax = axes_for(ax, size=(wide_enough(len(names)), 4))
    below = shares.cumsum(axis=1) - shares
    layers = zip(shares.T, below.T, colours(len(components)), strict=True)
    bars = [ax.bar(range(len(names)), own, bottom=bottom, color=colour) for own, bottom, colour in layers]
    add_legend(ax, bars, components)
    name_ticks(ax.xaxis, names)
    as_text([ax.set_xlabel(label)])
    ax.set(ylabel="share", ylim=(0, 1))
    return ax


def plot_curves(ax: Axes | None, x: np.ndarray, shares: np.ndarray, components: Sequence[str], label: str) -> Axes:
    ax = axes_for(ax)
    lines = [ax.plot(x, own, color=colour)[0] for own, colour in zip(shares.T, colours(len(components)), strict=True)]
    add_legend(ax, lines, components)
    as_text([ax.set_xlabel(label)])
    ax.set(ylabel="share", ylim=(0, 1))
    return ax


def plot_path(ax: Axes | None, names: Sequence[str], paths: np.ndarray, loglik: np.ndarray) -> Axes:
    """Each parameter by iteration, with the log-likelihood on a second scale."""
    ax = axes_for(ax)
    handles = ax.plot(paths, ".-")
    second = ax.twinx()
    handles += second.plot(loglik, "k:")
    add_legend(ax, handles, [*names, "log-likelihood"])
    second.set(ylabel="log-likelihood")
    ax.set(xlabel="iteration", ylabel="estimate")
    cast("MaxNLocator", ax.xaxis.get_major_locator()).set_params(integer=True)
    return ax


def plot_criteria(ax: Axes | None, sizes: np.ndarray, curves: Mapping[str, np.ndarray], chosen: str) -> Axes:
    ax, has_criteria = axes_for(ax), np.isfinite(curves[chosen])
    if has_criteria.any():  # a collapsed fit has none
        sizes, curves = sizes[has_criteria], {name: values[has_criteria] for name, values in curves.items()}
    handles = [
        ax.plot(sizes, values, "o-", linewidth=2.5 if name == chosen else 1, markersize=4)[0]
        for name, values in curves.items()
    ]
    ax.plot(sizes[curves[chosen].argmin()], curves[chosen].min(), "ko", markersize=12, fillstyle="none")
    add_legend(ax, handles, [name.upper().replace("ABIC", "adjusted BIC") for name in curves])
    ax.set(xlabel="components", ylabel="criterion (lower is better)", xticks=sizes)
    # ICL and the smallest model may lie far above the rest. On the scale, they would hide the differences that matter.
    scaled = np.array([values for name, values in curves.items() if name != "icl" or chosen == "icl"])
    is_far = len(sizes) > 2 and scaled[:, 0].min() - scaled[:, 1:].max() > _FAR_ABOVE * np.ptp(scaled[:, 1:])
    off_scale = []
    if is_far:
        scaled = scaled[:, 1:]
        off_scale.append(f"{sizes[0]} (at {curves[chosen][0]:,.0f})")
    low, high = scaled.min(), scaled.max()
    ax.set_ylim(low - 0.08 * (high - low) - 1, high + 0.3 * (high - low) + 1)
    if curves["icl"][1:].max(initial=0) > ax.get_ylim()[1]:
        off_scale.append("ICL")
    if off_scale:
        ax.set_xlabel(f"components; off the scale: {' and '.join(off_scale)}")
    return ax
