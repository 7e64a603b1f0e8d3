"""Pictures of plain arrays, with Matplotlib. Each takes axes or None, and returns the axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastem.extras import require

_MOST_TICKS, _MOST_LEGEND = 48, 12


def _pyplot() -> Any:
    return require("matplotlib.pyplot", "plot")


def _axes(ax: Any, n: int = 1) -> Any:
    """One axes, or an array of n side by side."""
    plt = _pyplot()
    if ax is None:
        return plt.subplots(1, n, figsize=(6.4 if n == 1 else 5.2 * n, 4), layout="constrained")[1]
    if np.size(ax) not in (1, n) or not all(isinstance(each, plt.Axes) for each in np.ravel(ax)):
        raise TypeError(f"ax must be Matplotlib axes{f', or {n} of them' * (n > 1)}, not {type(ax).__name__}")
    return np.ravel(ax) if np.size(ax) > 1 else np.ravel(ax)[0]


def _as_text(labels: Sequence[Any]) -> None:
    """Users' names are not formulas, and may need a font with Chinese."""
    fonts = require("matplotlib.font_manager", "plot").fontManager.ttflist
    wide = sorted(
        {
            font.name
            for font in fonts
            if any(hint in font.name for hint in ("Sans CJK", "YaHei", "PingFang", "Hiragino Sans"))
        }
    )
    for label in labels:
        label.set(parse_math=False, usetex=False, fontfamily=[*label.get_fontfamily(), *wide[:1]])


def _name_ticks(ax: Any, names: Sequence[str]) -> None:
    shown = range(0, len(names), -(-len(names) // _MOST_TICKS))
    slanted = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, names)) > 50 else {}
    ax.set_xticks(shown, [names[i][:30] for i in shown], **slanted)
    _as_text(ax.get_xticklabels())


def _legend(ax: Any, handles: Sequence[Any], names: Sequence[str]) -> None:
    if len(names) <= _MOST_LEGEND:
        _as_text(ax.legend(handles, names, fontsize="small").get_texts())


def plot_histogram(ax: Any, edges: np.ndarray, observed: np.ndarray, fitted: np.ndarray, label: str) -> Any:
    """`fitted` has a row for each component."""
    ax, centres = _axes(ax), (edges[:-1] + edges[1:]) / 2
    handles = [ax.bar(centres, observed, 0.9 * np.diff(edges), color="0.85")]
    handles += [ax.plot(centres, counts, ".--", linewidth=1)[0] for counts in fitted]
    handles += ax.plot(centres, fitted.sum(axis=0), "ko-", markersize=4)
    _legend(ax, handles, ["observed", *(f"coin {k}" for k in range(len(fitted))), "fitted"])
    ax.set(xlabel=label, ylabel="trials")
    return ax


def plot_cells(ax: Any, names: Sequence[str], observed: np.ndarray, fitted: np.ndarray) -> Any:
    ax = _axes(ax)
    _legend(ax, [ax.bar(range(len(names)), observed, color="0.85"), *ax.plot(fitted, "ko")], ["observed", "fitted"])
    _name_ticks(ax, names)
    ax.set(xlabel="cell", ylabel="count")
    return ax


def plot_profiles(ax: Any, names: Sequence[str], groups: np.ndarray, weights: np.ndarray, probs: np.ndarray) -> Any:
    """A line for each row of `probs`, broken where `groups` changes."""
    ax, breaks = _axes(ax), np.flatnonzero(np.diff(groups)) + 1
    x = np.insert(np.arange(len(names), dtype=float), breaks, np.nan)
    handles = [ax.plot(x, np.insert(row, breaks, np.nan), "o-", markersize=4, clip_on=False)[0] for row in probs]
    _legend(ax, handles, [f"component {k} ({weight:.0%})" for k, weight in enumerate(weights)])
    _name_ticks(ax, names)
    ax.set(ylabel="probability", ylim=(0, 1))
    return ax


def plot_path(ax: Any, names: Sequence[str], paths: np.ndarray, loglik: np.ndarray) -> Any:
    """Each parameter by iteration, with the log-likelihood on a second scale."""
    ax = _axes(ax)
    handles = ax.plot(paths, ".-")
    second = ax.twinx()
    handles += second.plot(loglik, "k:")
    _legend(ax, handles, [*names, "log-likelihood"])
    second.set(ylabel="log-likelihood")
    ax.set(xlabel="iteration", ylabel="estimate")
    ax.xaxis.get_major_locator().set_params(integer=True)
    return ax


def plot_criteria(ax: Any, sizes: np.ndarray, curves: Mapping[str, np.ndarray], chosen: str) -> Any:
    ax = _axes(ax)
    handles = [
        ax.plot(sizes, values, "o-", linewidth=2.5 if name == chosen else 1, markersize=4)[0]
        for name, values in curves.items()
    ]
    ax.plot(sizes[curves[chosen].argmin()], curves[chosen].min(), "ko", markersize=12, fillstyle="none")
    _legend(ax, handles, [name.upper().replace("ABIC", "adjusted BIC") for name in curves])
    ax.set(xlabel="components", ylabel="criterion (lower is better)", xticks=sizes)
    return ax


def plot_study(ax: Any, table: Mapping[str, Any], level: float) -> Any:
    """Bias and coverage by n, with 95% Monte Carlo error bars; or the means, if nothing has a true value.

    Given one axes, it draws only the first.
    """
    figures = ["mean"] if np.isnan(table["truth"]).all() else ["bias", "coverage"]
    axes = _axes(ax, len(figures))
    series = [(method, parameter) for method, parameter in zip(table["method"], table["parameter"], strict=True)]
    varying = [each for each, spread in zip(series, table["emp_se"], strict=True) if spread != 0 or figures == ["mean"]]
    names, sizes = list(dict.fromkeys(varying)), np.unique(table["n"])
    for figure, panel in zip(figures, np.ravel(axes), strict=False):
        handles = []
        for i, name in enumerate(names):
            rows = np.array([each == name for each in series])
            dodge = (sizes[-1] / sizes[0]) ** (0.05 * (i / max(len(names) - 1, 1) - 0.5))
            errors = 1.96 * table[f"{figure}_mcse"][rows]
            handles.append(
                panel.errorbar(
                    table["n"][rows] * dodge, table[figure][rows], errors, fmt="o-", markersize=4, linewidth=1
                )
            )
        if figure != "mean":
            panel.axhline(0 if figure == "bias" else level, color="0.5", linewidth=1, zorder=0)
        panel.set(xscale="log", xlabel="n", ylabel=figure)
        panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
        panel.minorticks_off()
        if figure == figures[0]:
            several = len(set(table["method"])) > 1
            _legend(panel, handles, [f"{method}: " * several + parameter for method, parameter in names])
    return axes
