"""The picture of a study's table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastem.plots.axes import add_legend, as_text, axes_for, colours, name_ticks, pyplot, wide_enough
from fastem.report import shortened, show

_MOST_LINES = 8  # in one panel of a study
_MOST_PANELS_ACROSS = 4


def plot_study(ax: Any, table: Mapping[str, Any], level: float) -> Any:
    """Bias and coverage, with 95% Monte Carlo error bars, and the means of whatever has no true value.

    On a new figure each condition has its own panels. Given axes, it draws the first figures, as many as they are.
    """
    if "allocation" in table:  # totals may then be equal
        table = {**table, "n": table["allocation"]}
    has_truth, varies = ~np.isnan(table["truth"]), table["emp_se"] != 0
    rows_of = {"bias": has_truth & varies, "coverage": ~np.isnan(table["coverage"]) & varies, "mean": ~has_truth}
    rows_of = {figure: rows for figure, rows in rows_of.items() if rows.any()} or {"bias": has_truth}
    conditions = list(dict.fromkeys(table["condition"].tolist())) if "condition" in table and ax is None else []
    labels = ["method", "parameter", "n", *(["condition"] if "condition" in table and not conditions else [])]
    lines = {tuple(table[label][row] for label in labels if label != "n") for row in np.flatnonzero(varies)}
    along = "n" if len(lines) <= _MOST_LINES and len(set(table["n"])) > 1 else "parameter"
    labels = [label for label in labels if label != along and (len(set(table[label])) > 1 or label == "parameter")]
    series = np.array(
        [
            ", ".join("n = " * (label == "n") + str(table[label][row]) for label in labels)
            for row in range(len(has_truth))
        ]
    )
    names = list(dict.fromkeys(series[np.any(list(rows_of.values()), axis=0)].tolist()))

    n_parameters = len(set(table["parameter"])) * (along == "parameter")
    width = wide_enough(n_parameters) if n_parameters > 12 else 4.6
    if ax is None and (conditions or n_parameters > 12):
        n_across = min(len(conditions), _MOST_PANELS_ACROSS if n_parameters <= 12 else 2) or 1
        n_bands = -(-len(conditions) // n_across) or 1
        size = width * n_across, 3.2 * len(rows_of) * n_bands + 0.6
        axes = pyplot().subplots(len(rows_of) * n_bands, n_across, figsize=size, layout="constrained", squeeze=False)[1]
        panels = axes.reshape(n_bands, len(rows_of), n_across).swapaxes(1, 2).reshape(-1, len(rows_of))
        for spare in panels[len(conditions) or 1 :].ravel():
            spare.set_visible(False)
    else:
        axes = axes_for(ax, len(rows_of) if ax is None else min(np.size(ax), 3), (5.2, 4.2))
        panels = np.reshape(axes, (1, -1))

    handles: dict[str, Any] = {}
    for own, condition in zip(panels, conditions or [None], strict=False):
        is_own = table["condition"] == condition if conditions else True
        for i, (panel, (figure, rows)) in enumerate(zip(own, rows_of.items(), strict=False)):
            if panel is not panels[0, i]:
                panel.sharey(panels[0, i])
            handles |= _study_panel(panel, table, rows & is_own, figure, along, series, names)
            if figure != "mean":
                panel.axhline(0 if figure == "bias" else level, color="0.5", linewidth=1, zorder=0)
            as_text([panel.set_title(shortened(condition, 40), fontsize="medium")] if conditions else [])
    if any(names):
        add_legend(
            panels[0, 0],
            [handles[name] for name in names if name in handles],
            [name for name in names if name in handles],
            ax is None,
        )
    return axes


def _study_panel(
    ax: Any, table: Mapping[str, Any], rows: np.ndarray, figure: str, along: str, series: np.ndarray, names: list[str]
) -> dict[str, Any]:
    """One figure along n, or along the parameters. Returns the handles of its series."""
    ticks, handles = list(dict.fromkeys(table[along][rows].tolist())), {}
    ticks = sorted(ticks) if table[along].dtype.kind == "i" else ticks
    for i, (name, colour) in enumerate(zip(names, colours(len(names)), strict=True)):
        if len(own := np.flatnonzero(rows & (series == name))):
            own = own[np.argsort([ticks.index(each) for each in table[along][own]])]
            x = np.array([ticks.index(each) for each in table[along][own]]) + (0.2 if along == "n" else 0.7) * (
                (i + 0.5) / len(names) - 0.5
            )
            style = {"fmt": "o-" if along == "n" else "o", "markersize": 3.5, "linewidth": 1, "color": colour}
            handles[name] = ax.errorbar(x, table[figure][own], 1.96 * table[f"{figure}_mcse"][own], **style)
    if ticks:
        name_ticks(ax.xaxis, list(map(show, ticks)))
    ax.set(xlabel="n" if along == "n" else "", ylabel=figure)
    return handles
