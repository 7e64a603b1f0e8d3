"""The picture of a study's table."""

from collections.abc import Mapping, Sequence

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.container import ErrorbarContainer

from fastem.plots.axes import add_legend, as_text, axes_for, colours, name_ticks, pyplot, wide_enough
from fastem.report import shortened, show

_MOST_LINES = 8  # in one panel of a study
_MOST_PANELS_ACROSS = 4
_MANY_PARAMETERS = 12  # along the x axis; more than this need wider panels


def plot_study(ax: object, table: Mapping[str, np.ndarray], factors: Sequence[str], level: float) -> Axes | np.ndarray:
    """Bias and coverage, with 95% Monte Carlo error bars, and the means of whatever has no true value.

    On a new figure each condition has its own panels. Given axes, it draws as many measures as there are axes.
    """
    if "allocation" in table:  # two allocations to the trees may have the same total
        table = {**table, "n": table["allocation"]}
    title = "n"  # of the x axis
    if factors and ax is None:
        table, title = _arranged(table, [name for name in factors if name != "n"])
    rows_of = _rows_by_measure(table)
    conditions = []  # those with panels of their own
    if "condition" in table and ax is None:
        conditions = list(dict.fromkeys(table["condition"].tolist()))
    along, series = _axis_and_series(table, by_condition="condition" in table and not conditions)
    is_drawn = np.any(list(rows_of.values()), axis=0)
    names = list(dict.fromkeys(series[is_drawn].tolist()))

    n_parameters = len(set(table["parameter"])) if along == "parameter" else 0
    axes: Axes | np.ndarray
    if ax is None and (conditions or n_parameters > _MANY_PARAMETERS):
        axes, panels = _grid(max(len(conditions), 1), len(rows_of), n_parameters)
    else:
        n_panels = len(rows_of) if ax is None else min(np.asarray(ax).size, 3)
        axes = axes_for(ax, n_panels, (5.2, 4.2))
        panels = np.asarray(axes).reshape(1, -1)

    handles: dict[str, ErrorbarContainer] = {}
    for own, condition in zip(panels, conditions or [None], strict=False):
        is_own = table["condition"] == condition if conditions else True
        for i, (panel, (measure, rows)) in enumerate(zip(own, rows_of.items(), strict=False)):
            if panel is not panels[0, i]:
                panel.sharey(panels[0, i])
            handles |= _study_panel(panel, table, rows & is_own, measure, along, series, names)
            panel.set_xlabel(title if along == "n" else "", parse_math=False)
            if measure != "mean":
                panel.axhline(0 if measure == "bias" else level, color="0.5", linewidth=1, zorder=0)
            if conditions:
                as_text([panel.set_title(shortened(condition, 40), fontsize="medium")])
    if any(names):
        shown = [name for name in names if name in handles]
        add_legend(panels[0, 0], [handles[name] for name in shown], shown, whole_figure=ax is None)
    return axes


def _arranged(table: Mapping[str, np.ndarray], factors: list[str]) -> tuple[dict[str, np.ndarray], str]:
    """A grid's table with the `level` of each line and the `condition` of each panel, and what then stands for `n`.

    Where there is one n, a factor of numbers takes its place. The last factor gets lines, if they are few.
    """
    arranged, title = {name: column for name, column in table.items() if name not in ("condition", "level")}, "n"
    factors = [name for name in factors if len(set(table[name])) > 1]
    varies = table["emp_se"] != 0
    n_lines = len(set(zip(table["method"][varies], table["parameter"][varies], strict=True)))
    numeric = [name for name in factors if table[name].dtype.kind in "if"]
    if len(set(table["n"])) == 1 and numeric and n_lines <= _MOST_LINES:
        title = numeric[0]
        arranged["n"] = table[title]
        factors.remove(title)

    def described(names: list[str]) -> np.ndarray:
        return np.array([", ".join(f"{name} = {table[name][row]}" for name in names) for row in range(len(table["n"]))])

    if factors and (n_lines * len(set(table[factors[-1]])) <= _MOST_LINES or len(set(arranged["n"])) == 1):
        arranged["level"] = described([factors.pop()])
    if factors:
        arranged["condition"] = described(factors)
    return arranged, title


def _rows_by_measure(table: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For each measure that has anything to draw, a mask of the table's rows."""
    has_truth = ~np.isnan(table["truth"])
    varies = table["emp_se"] != 0
    rows_of = {"bias": has_truth & varies, "coverage": ~np.isnan(table["coverage"]) & varies, "mean": ~has_truth}
    return {measure: rows for measure, rows in rows_of.items() if rows.any()} or {"bias": has_truth}


def _axis_and_series(table: Mapping[str, np.ndarray], by_condition: bool) -> tuple[str, np.ndarray]:
    """The column that goes along the x axis, and the name of the series that each row belongs to."""
    labels = ["method", "parameter", "level", "n"] if "level" in table else ["method", "parameter", "n"]
    if by_condition:
        labels.append("condition")
    varying_rows = np.flatnonzero(table["emp_se"] != 0)
    lines = {tuple(table[label][row] for label in labels if label != "n") for row in varying_rows}
    along = "n" if len(lines) <= _MOST_LINES and len(set(table["n"])) > 1 else "parameter"
    labels = [label for label in labels if label != along and (len(set(table[label])) > 1 or label == "parameter")]

    def text(label: str, row: int) -> str:
        value = str(table[label][row])
        return f"n = {value}" if label == "n" else value

    return along, np.array([", ".join(text(label, row) for label in labels) for row in range(len(table["n"]))])


def _grid(n_conditions: int, n_measures: int, n_parameters: int) -> tuple[np.ndarray, np.ndarray]:
    """A new figure's axes, and the same as (conditions, measures). A condition's measures lie one above the other."""
    if n_parameters > _MANY_PARAMETERS:
        width, most_across = wide_enough(n_parameters), 2
    else:
        width, most_across = 4.6, _MOST_PANELS_ACROSS
    n_across = min(n_conditions, most_across)
    n_bands = (n_conditions + n_across - 1) // n_across
    size = width * n_across, 3.2 * n_measures * n_bands + 0.6
    axes = pyplot().subplots(n_measures * n_bands, n_across, figsize=size, layout="constrained", squeeze=False)[1]
    panels = axes.reshape(n_bands, n_measures, n_across).swapaxes(1, 2).reshape(-1, n_measures)
    for spare in panels[n_conditions:].ravel():
        spare.set_visible(False)
    return axes, panels


def _study_panel(
    ax: Axes,
    table: Mapping[str, np.ndarray],
    rows: np.ndarray,
    measure: str,
    along: str,
    series: np.ndarray,
    names: list[str],
) -> dict[str, ErrorbarContainer]:
    """One measure along n, or along the parameters. Returns the handles of its series."""
    ticks = list(dict.fromkeys(table[along][rows].tolist()))
    if table[along].dtype.kind in "if":
        ticks.sort()
    style = "o-" if along == "n" else "o"
    spread = 0.2 if along == "n" else 0.7  # of the series around each tick, so that their bars do not overlap
    handles = {}
    for i, (name, colour) in enumerate(zip(names, colours(len(names)), strict=True)):
        own = np.flatnonzero(rows & (series == name))
        if not len(own):
            continue
        places = np.array([ticks.index(each) for each in table[along][own]])
        order = np.argsort(places)
        x = places[order] + spread * ((i + 0.5) / len(names) - 0.5)
        y = table[measure][own[order]]
        errors = 1.96 * table[f"{measure}_mcse"][own[order]]
        handles[name] = ax.errorbar(x, y, errors, fmt=style, markersize=3.5, linewidth=1, color=colour)
    if ticks:
        name_ticks(ax.xaxis, [f"{tick:g}" if isinstance(tick, float) else show(tick) for tick in ticks])
    ax.set_ylabel(measure)
    return handles
