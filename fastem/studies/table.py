"""The result of a study."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes

from fastem.hints import Floats
from fastem.plots.studies import plot_study
from fastem.problem.model import Model
from fastem.problem.params import Params
from fastem.report import Entries, Report, Summarised
from fastem.results.stored import Contents, Stored
from fastem.studies.blocks import Block
from fastem.studies.performance import MEASURES, performance
from fastem.studies.records import LEVEL, Record

_LABELS = ("method", "condition", "n", "allocation", "parameter", "truth")
_INTERVALS = {
    "auto": "default intervals (Wald's or profile)",
    "wald": "Wald intervals",
    "sandwich": "sandwich intervals",
    "profile": "profile intervals",
}

Finished = dict[tuple[int, int], Block]  # by cell and block


@dataclass(frozen=True, repr=False, eq=False)
class Study(Stored, Summarised):
    """`table` has a row for each method, n and parameter. `estimates[method, n][parameter]` has the replicates.

    With conditions, `table` has that column too, and `estimates` is keyed by (method, condition, n).
    """

    table: dict[str, np.ndarray]
    estimates: Mapping[tuple[object, ...], Mapping[str, Floats]]
    heading: str

    def _contents(self) -> Contents:
        estimates = [{"key": key, "names": list(own)} for key, own in self.estimates.items()]
        arrays = {f"table.{name}": column for name, column in self.table.items()}
        arrays |= {f"estimates.{i}": np.array(list(own.values())) for i, own in enumerate(self.estimates.values())}
        return Contents({"heading": self.heading, "columns": list(self.table), "estimates": estimates}, arrays)

    def summary(self) -> Report:
        """The table, with each Monte Carlo error in brackets. Columns with nothing in them are left out."""
        columns: dict[str, Entries] = {name: self.table[name] for name in _LABELS if name in self.table}
        if "condition" in columns:
            columns["condition"] = list(map(str, columns["condition"]))
        has_all_truths = not np.isnan(self.table["truth"]).any()
        for name in MEASURES:
            if name == "mean" and has_all_truths:  # the bias says the same
                continue
            pairs = zip(self.table[name], self.table[f"{name}_mcse"], strict=True)
            columns[name] = [_with_error(*pair) for pair in pairs]
        for name in ("converged", "has_interval"):
            columns[name] = ["-" if np.isnan(share) else f"{share:.4f}" for share in self.table[name]]
        if self.table["failed"].any():
            columns["failed"] = [f"{share:.4f}" for share in self.table["failed"]]
        shown = {name: column for name, column in columns.items() if not all(map(_is_blank, column))}
        return Report.of(self.heading.splitlines(), shown, ["Monte Carlo standard errors are in brackets."])

    def plot(self, ax: Axes | Sequence[Axes] | None = None) -> Axes | NDArray[np.object_]:
        """Bias and coverage against n, or for many parameters against those, in panels for each condition.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, or a pair of them, optional
            Where to draw. One axes gets the bias alone.

        Returns
        -------
        The axes.
        """
        return plot_study(ax, self.table, LEVEL)


def _is_blank(entry: object) -> bool:
    return entry != entry or entry == "-"  # only NaN differs from itself


def _with_error(value: float, error: float) -> str:
    if not np.isfinite(value):
        return "-"
    digits = int(np.clip(1 - np.floor(np.log10(error)), 0, 12)) if 0 < error < np.inf else 4
    return f"{value: .{digits}f} ({error:.{digits}f})"


def tabulate(
    cells: Sequence[tuple[object, tuple[int, ...]]], finished: Finished, methods: list[str], heading: str
) -> Study:
    """`cells` has each one's condition and n."""
    rows, estimates = [], {}
    are_numbers = all(isinstance(condition, int | float) for condition, _ in cells)
    has_trees = any(len(sizes) > 1 for _, sizes in cells)
    for method, (c, (condition, sizes)) in itertools.product(methods, enumerate(cells)):
        places = sorted(place for place in finished if place[0] == c)
        if not places:
            continue
        record = Record.join([finished[place].records[method] for place in places])
        n = sizes[0] if len(sizes) == 1 else sizes
        record.estimates.setflags(write=False)
        key = (method, n) if condition is None else (method, condition, n)
        estimates[key] = Params(zip(record.names.tolist(), record.estimates, strict=True))
        labels: dict[str, object] = {"method": method}
        if condition is not None:
            labels["condition"] = condition if are_numbers else str(condition)
        labels["n"] = sum(sizes)
        if has_trees:
            labels["allocation"] = "+".join(map(str, sizes))
        rows += [
            {**labels, "parameter": name, **performance(record, p)} for p, name in enumerate(record.names.tolist())
        ]
    table = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Study(table, Params(estimates), heading)


def heading_of(
    models: Iterable[Model | None], n_replicates: int | None, interval: str, versions: Iterable[str] = ()
) -> str:
    """`n_replicates` is None for an unfinished study. `versions` are those of the software that made the blocks."""
    size = "the finished blocks" if n_replicates is None else f"{n_replicates:,} replicates for each n"
    names = list(dict.fromkeys("Generated data" if model is None else repr(model) for model in models))
    subject = ", ".join(names[:3])
    if len(names) > 3:
        subject += " and others"
    lines = [f"{subject}: {size}", f"coverage is of {LEVEL:.0%} {_INTERVALS[interval]}"]
    distinct = sorted(set(versions))
    if len(distinct) > 1:
        lines.append(f"The blocks are from mixed versions: {'; '.join(distinct)}")
    return "\n".join(lines)
