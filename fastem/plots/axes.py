"""What all pictures share: their axes, ticks and legends."""

from collections.abc import Sequence
from types import ModuleType
from typing import cast, overload

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.axis import XAxis, YAxis
lazy from matplotlib.figure import Figure
lazy from matplotlib.text import Text

from fastem.extras import require
from fastem.report import shortened

MOST_TICKS = 60

_MOST_LEGEND = 24
_LEGEND_LETTERS_PER_INCH = 12
_CHINESE_FONTS = ("Sans CJK", "YaHei", "PingFang", "Hiragino Sans")  # parts of their names


def pyplot() -> ModuleType:
    return require("matplotlib.pyplot", "plot")


@overload
def axes_for(ax: object, *, size: tuple[float, float] = ...) -> Axes: ...
@overload
def axes_for(ax: object, n: int, size: tuple[float, float] = ...) -> Axes | np.ndarray: ...
def axes_for(ax: object, n: int = 1, size: tuple[float, float] = (6.4, 4)) -> Axes | np.ndarray:
    """One axes, or an array of n side by side. `size` is that of each, in inches, on a new figure."""
    plt = pyplot()
    if ax is None:
        return plt.subplots(1, n, figsize=(n * size[0], size[1]), layout="constrained")[1]
    given = np.asarray(ax).ravel()
    if len(given) not in (1, n) or not all(isinstance(each, plt.Axes) for each in given):
        several = f", or {n} of them" if n > 1 else ""
        raise TypeError(f"ax must be Matplotlib axes{several}, not {type(ax).__name__}")
    return given if len(given) > 1 else given[0]


def wide_enough(n_ticks: int) -> float:
    return max(6.4, 1.5 + 0.19 * min(n_ticks, MOST_TICKS))


def as_text(labels: Sequence[Text]) -> None:
    """Draw labels literally, since users' names are not formulas, and fall back on a font that has Chinese."""
    fonts = require("matplotlib.font_manager", "plot").fontManager.ttflist
    chinese = sorted({font.name for font in fonts if any(part in font.name for part in _CHINESE_FONTS)})
    for label in labels:
        label.set(parse_math=False, usetex=False, fontfamily=[*label.get_fontfamily(), *chinese[:1]])


def name_ticks(axis: XAxis | YAxis, names: Sequence[str] | np.ndarray) -> None:
    step = (len(names) + MOST_TICKS - 1) // MOST_TICKS
    shown = range(0, len(names), step)
    is_crowded = axis.axis_name == "x" and len(shown) * (1 + max(map(len, names))) > 9 * _inches(axis.axes)
    style: dict = {"fontsize": "small" if len(shown) > 20 else None}
    if is_crowded:
        style.update(rotation=60, ha="right", rotation_mode="anchor")
    axis.set_ticks(shown, [shortened(names[i]) for i in shown], **style)
    as_text(axis.get_ticklabels())


def _inches(ax: Axes) -> float:
    return ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi


def add_legend(ax: Axes, handles: Sequence, names: Sequence[str], whole_figure: bool = False) -> None:
    """Above the axes, where it covers nothing."""
    if len(names) > _MOST_LEGEND:
        return
    names = [shortened(name, 40) for name in names]
    inches = cast("Figure", ax.figure).get_figwidth() if whole_figure else _inches(ax)
    letters_per_column = 6 + max(map(len, names), default=0)
    n_columns = max(1, int(_LEGEND_LETTERS_PER_INCH * inches // letters_per_column))
    style: dict = {"fontsize": "small", "ncols": n_columns, "frameon": False}
    if whole_figure:
        legend = ax.figure.legend(handles, names, loc="outside upper center", **style)
    else:
        legend = ax.legend(handles, names, loc="lower left", bbox_to_anchor=(0, 1), **style)
    as_text(legend.get_texts())


def colours(n: int) -> list:
    return [f"C{i}" for i in range(n)] if n <= 10 else list(pyplot().get_cmap("turbo")(np.linspace(0, 1, n)))
