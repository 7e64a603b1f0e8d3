"""The results of hypothesis tests."""

from dataclasses import dataclass

import numpy as np

from fastem.results.report import Report, Summarised, show


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Summarised):
    """G² and Pearson's X² against the saturated model. `note` says where `pvalue` is from, or why it is NaN."""

    g2: float
    pearson: float
    df: int | float
    pvalue: float
    note: str

    def summary(self) -> Report:
        columns = {"G²": [self.g2], "Pearson X²": [self.pearson], "df": [self.df], "p-value": [self.pvalue]}
        return Report.of(["Goodness of fit"], columns, [self.note])


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodRatioTest(Summarised):
    """A parametric bootstrap test. Of two `Fits`, the figures are the sum's, and `each` has every pair's test."""

    statistic: float
    pvalue: float
    null_statistics: np.ndarray
    n_unconverged: int
    heading: str
    each: tuple["LikelihoodRatioTest", ...] = ()

    def summary(self) -> Report:
        tests = [*self.each, self]
        columns: dict[str, list] = {"data set": [*map(str, range(len(self.each))), "sum"]} if self.each else {}
        columns["statistic"] = [test.statistic for test in tests]
        columns["95% of null"] = [np.quantile(test.null_statistics, 0.95) for test in tests]
        columns["p-value"] = [test.pvalue for test in tests]
        note = f"{show(len(self.null_statistics))} bootstrap replicates; {show(self.n_unconverged)} did not converge."
        return Report.of([self.heading], columns, [note])
