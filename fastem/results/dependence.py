"""Where a model of items goes wrong: a test for each pair."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastem.inference.covariance import Uncertainty
from fastem.inference.goodness import why_no_test
from fastem.inference.reference import RAO_SCOTT_NOTE
from fastem.problem.options import SAMPLING
from fastem.problem.solution import Solution
from fastem.report import Report, Summarised

_SHOWN, _LEVEL = 15, 0.05


@dataclass(frozen=True, repr=False, eq=False)
class LocalDependence(Summarised):
    """A score test of each pair of items, against their being associated within the classes.

    Attributes
    ----------
    table : dict
        Columns for pandas or Polars, worst pair first: `first`, `second`, `statistic`, `df` and `pvalue`.
    note : str
        Why there are no p-values, if there are none.
    """

    table: dict[str, NDArray[Any]]
    note: str
    _is_sampled: bool

    def summary(self) -> Report:
        """The worst pairs."""
        pvalues = self.table["pvalue"]
        n = np.count_nonzero(pvalues >= 0)
        heading = [f"Local dependence: score tests of {len(pvalues):,} pairs of items"]
        if n:
            below = [np.count_nonzero(pvalues < level) for level in (_LEVEL, _LEVEL / n)]
            heading.append(
                f"p < {_LEVEL} in {below[0]:,} (chance gives {_LEVEL * n:,.1f}), and by Bonferroni in {below[1]:,}"
            )
        notes = [RAO_SCOTT_NOTE] if self._is_sampled else []
        if self.note:
            notes.append(self.note)
        elif n < len(pvalues):
            notes.append("A pair without a test has nothing left for the model to miss.")
        return Report.of(heading, self.table, notes, _SHOWN)


def pair_tests(table: dict[str, np.ndarray], solution: Solution, known: Uncertainty) -> LocalDependence:
    """From columns that name each pair of items, with its score test."""
    statistics, dfs = table["statistic"], np.maximum(table["df"], 1)
    note = why_no_test(solution, ~known.on_ridge)[0]
    if note:
        table["pvalue"] = np.full(len(dfs), np.nan)
    order = np.lexsort([-statistics / np.sqrt(dfs), np.nan_to_num(table["pvalue"], nan=2)])  # p-values can underflow
    return LocalDependence(
        {name: column[order] for name, column in table.items()}, note, solution.options.weight_type == SAMPLING
    )
