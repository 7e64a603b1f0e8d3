"""The result of a study."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastem.hints import Floats
from fastem.models.base import Model
from fastem.plots import plot_study
from fastem.report import Report, Summarised
from fastem.results.params import Params
from fastem.results.stored import Stored
from fastem.studies.blocks import LEVEL, Record
from fastem.studies.performance import MEASURES, performance

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INTERVALS = {
    "auto": "default intervals (Wald's or profile)",
    "wald": "Wald intervals",
    "sandwich": "sandwich intervals",
    "profile": "profile intervals",
}

Finished = dict[tuple[int, int], dict[str, Record]]  # by condition and block


@dataclass(frozen=True, repr=False, eq=False)
class Study(Stored, Summarised):
    """`table` has a row for each method, n and parameter. `estimates[method, n][parameter]` has the replicates."""

    table: dict[str, NDArray[Any]]
    estimates: Mapping[tuple[object, ...], Mapping[str, Floats]]
    heading: str

    def summary(self) -> Report:
        """The table, with each Monte Carlo error in brackets. Columns with nothing in them are left out."""
        columns: dict[str, Any] = {name: self.table[name] for name in ("method", "n", "parameter", "truth")}
        for name in MEASURES[not np.isnan(self.table["truth"]).any() :]:
            pairs = zip(self.table[name], self.table[f"{name}_mcse"], strict=True)
            columns[name] = [_with_error(*pair) for pair in pairs]
        columns |= {
            name: [f"{share:.4f}".replace("nan", "-") for share in self.table[name]]
            for name in ("converged", "has_interval")
        }
        if self.table["failed"].any():
            columns["failed"] = [f"{share:.4f}" for share in self.table["failed"]]
        shown = {
            name: column for name, column in columns.items() if any(cell == cell and cell != "-" for cell in column)
        }
        return Report.of(self.heading.splitlines(), shown, ["Monte Carlo standard errors are in brackets."])

    def plot(self, ax: "Axes | Sequence[Axes] | None" = None) -> "Axes | NDArray[np.object_]":
        """Bias and coverage against n.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, or a pair of them, optional
            Where to draw. One axes gets the bias alone.

        Returns
        -------
        The axes.
        """
        return plot_study(ax, self.table, LEVEL)


def _with_error(value: float, error: float) -> str:
    if not np.isfinite(value):
        return "-"
    digits = int(np.clip(1 - np.floor(np.log10(error)), 0, 12)) if 0 < error < np.inf else 4
    return f"{value: .{digits}f} ({error:.{digits}f})"


def tabulate(keys: Sequence[tuple[int, ...]], finished: Finished, methods: list[str], heading: str) -> Study:
    rows, estimates = [], {}
    for method in methods:
        for c, sizes in enumerate(keys):
            if not (blocks := [finished[key][method] for key in sorted(finished) if key[0] == c]):
                continue
            record = Record.join(blocks)
            record.estimates.setflags(write=False)
            estimates[method, sizes[0] if len(sizes) == 1 else sizes] = Params(
                zip(record.names.tolist(), record.estimates, strict=True)
            )
            for p, parameter in enumerate(record.names.tolist()):
                figures = performance(record, p)
                rows.append({"method": method, "n": sum(sizes), "parameter": parameter, **figures})
    table = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Study(table, Params(estimates), heading)


def heading_of(model: Model, n_replicates: int | None, interval: str, versions: Iterable[str] = ()) -> str:
    """`n_replicates` is None for the finished blocks of a study that is not. `versions` are those that made them."""
    size = "the finished blocks" if n_replicates is None else f"{n_replicates:,} replicates for each n"
    lines = [f"{model!r}: {size}", f"coverage is of {LEVEL:.0%} {_INTERVALS[interval]}"]
    if len(distinct := sorted(set(versions))) > 1:
        lines.append(f"The blocks are from mixed versions: {'; '.join(distinct)}")
    return "\n".join(lines)
