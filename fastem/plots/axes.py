"""What all pictures share: their axes, ticks and legends."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastem.extras import require
from fastem.report import shortened

MOST_TICKS, _MOST_LEGEND = 60, 24

_LEGEND_LETTERS_PER_INCH = 12


def pyplot() -> Any:
    return require("matplotlib.pyplot", "plot")


def axes_for(ax: Any, n: int = 1, size: tuple[float, float] = (6.4, 4)) -> Any:
    """One axes, or an array of n side by side. `size` is that of each, in inches, on a new figure."""
    plt = pyplot()
    if ax is None:
        return plt.subplots(1, n, figsize=(n * size[0], size[1]), layout="constrained")[1]
    if np.size(ax) not in (1, n) or not all(isinstance(each, plt.Axes) for each in np.ravel(ax)):
        raise TypeError(f"ax must be Matplotlib axes{f', or {n} of them' * (n > 1)}, not {type(ax).__name__}")
    return np.ravel(ax) if np.size(ax) > 1 else np.ravel(ax)[0]


def wide_enough(n_ticks: int) -> float:
    return max(6.4, 1.5 + 0.19 * min(n_ticks, MOST_TICKS))


def as_text(labels: Sequence[Any]) -> None:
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


def name_ticks(axis: Any, names: Sequence[str]) -> None:
    shown, is_across = range(0, len(names), -(-len(names) // MOST_TICKS)), axis.axis_name == "x"
    is_crowded = is_across and len(shown) * (1 + max(map(len, names))) > 9 * _inches(axis.axes)
    slanted = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(
        shown, [shortened(names[i]) for i in shown], fontsize="small" if len(shown) > 20 else None, **slanted
    )
    as_text(axis.get_ticklabels())


def _inches(ax: Any) -> float:
    return ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi


def add_legend(ax: Any, handles: Sequence[Any], names: Sequence[str], whole_figure: bool = False) -> None:
    """Above the axes, where it covers nothing."""
    if len(names) <= _MOST_LEGEND:
        names = [shortened(name, 40) for name in names]
        inches = ax.figure.get_figwidth() if whole_figure else _inches(ax)
        n_columns = max(1, int(_LEGEND_LETTERS_PER_INCH * inches // (6 + max(map(len, names), default=0))))
        place = {"loc": "outside upper center"} if whole_figure else {"loc": "lower left", "bbox_to_anchor": (0, 1)}
        owner = ax.figure if whole_figure else ax
        as_text(owner.legend(handles, names, fontsize="small", ncols=n_columns, frameon=False, **place).get_texts())


def colours(n: int) -> list:
    return [f"C{i}" for i in range(n)] if n <= 10 else list(pyplot().get_cmap("turbo")(np.linspace(0, 1, n)))
