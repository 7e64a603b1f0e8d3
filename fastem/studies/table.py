"""The result of a study."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes

from fastem.hints import Floats
from fastem.inputs.checks import fits_in_memory
from fastem.plots.studies import plot_study
from fastem.problem.model import Model
from fastem.problem.params import Params
from fastem.report import Entries, Report, Summarised
from fastem.results.stored import Contents, Stored
from fastem.studies.blocks import Block
from fastem.studies.outliers import remark_on
from fastem.studies.performance import MEASURES, performance
from fastem.studies.records import LEVEL, Record

_MOST_REMARKS = 4
_AS_GOOD_AS_CERTAIN = 0.95  # a power, such as any probability has against 0
_INTERVALS = {
    "auto": "default intervals (Wald's or profile)",
    "wald": "Wald intervals",
    "sandwich": "sandwich intervals",
    "profile": "profile intervals",
}

Finished = dict[tuple[int, int], Block]  # by cell and block


class Cohort(NamedTuple):
    """What one method made of the replicates of one condition and n."""

    record: Record
    runs: np.ndarray  # (runs, 2): the ranges of those replicates' numbers, which have holes in an unfinished study

    @property
    def numbers(self) -> np.ndarray:
        return np.concatenate([np.arange(*run) for run in self.runs])


@dataclass(frozen=True, repr=False, eq=False)
class Study(Stored, Summarised):
    """`table` has a row for each method, n and parameter. `estimates[method, n][parameter]` has the replicates.

    With conditions, `table` has that column too, and one for each of a grid's `factors`. `estimates` is then keyed by
    (method, condition, n).
    """

    table: dict[str, np.ndarray]
    _cohorts: Mapping[tuple[object, ...], Cohort]  # in the order of the table's rows
    heading: str
    factors: tuple[str, ...] = ()

    @cached_property
    def estimates(self) -> Mapping[tuple[object, ...], Mapping[str, Floats]]:
        """By (method, n) or (method, condition, n), and then by parameter."""
        for record, _ in self._cohorts.values():
            record.estimates.setflags(write=False)
        return Params(
            {
                key: Params(zip(own.names.tolist(), own.estimates, strict=True))
                for key, (own, _) in self._cohorts.items()
            }
        )

    def _rows(self) -> list[tuple[Cohort, int]]:
        """Behind each row of the table, a cohort and one of its parameters."""
        return [(cohort, p) for cohort in self._cohorts.values() for p in range(len(cohort.record.names))]

    @property
    def _labels(self) -> list[str]:
        names = dict.fromkeys(["method", "condition", *self.factors, "n", "allocation"])
        return [name for name in names if name in self.table]

    @property
    def replicates(self) -> dict[str, np.ndarray]:
        """Columns for pandas or Polars, made anew at each use, with a row for each replicate behind each of `table`'s.

        They are its labels, `replicate`, `parameter`, `estimate`, `stderr`, `low`, `high`, `converged` and
        `at_boundary`. A method's own numbers count as converged unless they are NaN. A factor that has one of
        those names gets "_level" after it.
        """
        rows = self._rows()
        lengths = [cohort.record.estimates.shape[1] for cohort, _ in rows]
        fits_in_memory(
            sum(lengths) * (42 + sum(self.table[name].itemsize for name in (*self._labels, "parameter"))),
            "the replicates",
        )
        each = [_figures(cohort.record, p) for cohort, p in rows]
        titles = {name: f"{name}_level" for name in ("replicate", *each[0])}
        columns = {titles.get(name, name): self.table[name].repeat(lengths) for name in self._labels}
        columns["replicate"] = np.concatenate([cohort.numbers for cohort, _ in rows])
        columns["parameter"] = self.table["parameter"].repeat(lengths)
        return columns | {name: np.concatenate([own[name] for own in each]) for name in each[0]}

    def _contents(self) -> Contents:
        arrays = {f"table.{name}": column for name, column in self.table.items()}
        for i, (record, runs) in enumerate(self._cohorts.values()):
            arrays |= record.to_arrays(f"cohort.{i}.") | {f"cohort.{i}.runs": runs}
        manifest = {"heading": self.heading, "columns": list(self.table), "factors": self.factors}
        return Contents({**manifest, "cohorts": list(self._cohorts)}, arrays)

    def summary(self) -> Report:
        """The table, with each Monte Carlo error in brackets. Columns that tell nothing are left out."""
        labels = [name for name in self._labels if name != "condition" or not self.factors]
        columns: dict[str, Entries] = {name: self.table[name] for name in (*labels, "parameter", "truth")}
        for name in {"condition", *self.factors}.intersection(labels) - {"n"}:
            columns[name] = list(map(str, columns[name]))
        remarks = self._remarks(labels)
        for name in self._telling_measures(bool(remarks)):
            pairs = zip(self.table[name], self.table[f"{name}_mcse"], strict=True)
            columns[name] = [_with_error(*pair) for pair in pairs]
        for name in ("converged", "has_interval"):
            columns[name] = ["-" if np.isnan(share) else f"{share:.4f}" for share in self.table[name]]
        if self.table["failed"].any():
            columns["failed"] = [f"{share:.4f}" for share in self.table["failed"]]
        shown = {name: column for name, column in columns.items() if not all(map(_is_blank, column))}
        return Report.of(self.heading.splitlines(), shown, ["Monte Carlo standard errors are in brackets.", *remarks])

    def _telling_measures(self, has_outliers: bool) -> list[str]:
        table, varies = self.table, self.table["emp_se"] != 0
        is_telling = {
            "mean": np.isnan(table["truth"]).any(),  # otherwise the bias says the same
            "median_bias": has_outliers,
            "power": "power" in table and (table["power"][varies] < _AS_GOOD_AS_CERTAIN).any(),
            "at_boundary": "at_boundary" in table and (table["at_boundary"] > 0).any(),
        }
        return [name for name in MEASURES if name in table and is_telling.get(name, True)]

    def _remarks(self, labels: list[str]) -> list[str]:
        """On the first few rows whose means some replicates sway."""
        differing = [name for name in labels if len(set(self.table[name])) > 1]
        remarks = []
        for row, (cohort, p) in enumerate(self._rows()):
            if remark := remark_on(cohort.record, p, cohort.numbers):
                where = "".join(f", {name} {self.table[name][row]}" for name in differing)
                remarks.append(f"{self.table['parameter'][row]}{where}: {remark}.")
        if not remarks:
            return []
        n_more = len(remarks) - _MOST_REMARKS
        more = f"The same holds for {n_more:,} more rows. " if n_more > 0 else ""
        return [*remarks[:_MOST_REMARKS], f"{more}`replicates` has every estimate."]

    def plot(self, ax: Axes | Sequence[Axes] | None = None) -> Axes | NDArray[np.object_]:
        """Bias and coverage against n, or for many parameters against those, in panels for each condition.

        Of a grid, the last factor has a line for each level, and the others have panels.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, or a pair of them, optional
            Where to draw. One axes gets the bias alone.

        Returns
        -------
        The axes.
        """
        return plot_study(ax, self.table, self.factors, LEVEL)


def _figures(record: Record, p: int) -> dict[str, np.ndarray]:
    estimates, (low, high) = record.estimates[p], record.intervals(p)
    return {
        "estimate": estimates,
        "stderr": record.stderr[p] if len(record.stderr) else np.full(len(estimates), np.nan),
        "low": low,
        "high": high,
        "converged": record.converged if len(record.converged) else ~np.isnan(estimates),
        "at_boundary": record.at_boundary[p] if len(record.at_boundary) else np.zeros(len(estimates), bool),
    }


def _is_blank(entry: object) -> bool:
    return entry != entry or entry == "-"  # only NaN differs from itself


def _with_error(value: float, error: float) -> str:
    if not np.isfinite(value):
        return "-"
    digits = int(np.clip(1 - np.floor(np.log10(error)), 0, 12)) if 0 < error < np.inf else 4
    return f"{value: .{digits}f} ({error:.{digits}f})"


def tabulate(
    cells: Sequence[tuple[object, tuple[int, ...]]],
    finished: Finished,
    methods: list[str],
    heading: str,
    factors: tuple[str, ...],
) -> Study:
    """`cells` has each one's condition and n. The blocks are emptied as they are joined, which bounds the memory."""
    rows = []
    cohorts: dict[tuple[object, ...], Cohort] = {}
    has_trees, places = any(len(sizes) > 1 for _, sizes in cells), defaultdict(list)
    for c, block in sorted(finished):
        places[c].append(finished[c, block])
    runs = {
        c: np.array([(own.replicates.start, own.replicates.stop) for own in blocks]) for c, blocks in places.items()
    }
    conditions = [condition for condition, _ in cells]
    levels = {} if conditions[0] is None else {"condition": _as_column(conditions)}
    for j, factor in enumerate(factors):
        levels[factor] = _as_column([own[j] if isinstance(own, tuple) and factors[1:] else own for own in conditions])
    for method, c in itertools.product(methods, places):
        record, (condition, sizes) = Record.join([block.records.pop(method) for block in places[c]]), cells[c]
        n = sizes[0] if len(sizes) == 1 else sizes
        cohorts[(method, n) if condition is None else (method, condition, n)] = Cohort(record, runs[c])
        labels = {"method": method, **{name: column[c] for name, column in levels.items()}, "n": sum(sizes)}
        if has_trees:
            labels["allocation"] = "+".join(map(str, sizes))
        rows += [
            {**labels, "parameter": name, **performance(record, p)} for p, name in enumerate(record.names.tolist())
        ]
    return Study({name: np.array([row[name] for row in rows]) for name in rows[0]}, cohorts, heading, factors)


def _as_column(names: list) -> list:
    """Numbers if all are, or else text."""
    return names if all(isinstance(name, int | float) for name in names) else list(map(str, names))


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
