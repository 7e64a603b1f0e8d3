"""Wald's test that a covariate or a predictor has no effect."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from fastem.families.glm.family import Glm
from fastem.inference.reference import check_constraints, wald_pvalues, wald_statistics
from fastem.inputs.checks import brief
from fastem.inputs.covariates import Covariates
from fastem.mixture.membership.logit import Logit
from fastem.mixture.mixture import Mixture
from fastem.report import Report, Summarised


@dataclass(frozen=True, repr=False, eq=False)
class WaldTest[Number](Summarised):
    """That some coefficients are all zero. From `Fits`, `statistic` and `pvalue` have an entry for each fit.

    Attributes
    ----------
    statistic : float
        Wald's chi-squared. NaN if a coefficient has no error, as when it diverges.
    df : int
        The number of coefficients.
    pvalue : float
        From chi-squared. With clusters or strata it is from F, adjusted for `design_df`.
    """

    statistic: Number
    df: int
    pvalue: Number
    _name: str
    _notes: tuple[str, ...]

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Columns for pandas or Polars."""
        statistics = np.ravel(np.asarray(self.statistic))
        columns = {"replicate": np.arange(len(statistics))} if isinstance(self.statistic, np.ndarray) else {}
        columns |= {"name": np.full(len(statistics), self._name), "statistic": statistics}
        return columns | {"df": np.full(len(statistics), self.df), "pvalue": np.ravel(np.asarray(self.pvalue))}

    def summary(self) -> Report:
        """The test, as a table."""
        return Report.of(["Wald's test of no effect in any component"], self.table, self._notes, most_rows=20)


def _designs(mixture: Mixture) -> Iterator[tuple[str, Covariates]]:
    """With the key of their coefficients."""
    if isinstance(mixture.membership, Logit):
        yield "coef", mixture.membership.covariates
    if isinstance(family := mixture.families[0], Glm) and family.form.predictors is not None:
        yield "effects", family.form.predictors


def tested_entries(mixture: Mixture, name: Hashable) -> np.ndarray:
    """The free coefficients of a covariate or predictor, once each if they are tied."""
    designs, space = list(_designs(mixture)), mixture.space
    if not designs:
        raise ValueError("wald_test needs a fit with covariates or predictors. To compare two fits, use lr_test")
    entries = np.concatenate([mixture.layout.index[key][:, 1 + own.terms_of(name)].ravel() for key, own in designs])
    if not len(entries):
        titles = [title for _, own in designs for title in own.titles]
        raise ValueError(f"name must be one of {brief(titles)}, not {brief(name)}")
    if not space.free[entries].any():
        raise ValueError(f"{brief(name)} has no free coefficient to test")
    return np.unique(space.source[entries[space.free[entries]]])


def wald_test(
    name: Hashable, estimates: np.ndarray, covariances: np.ndarray, design_df: np.ndarray, survey: str, public: Callable
) -> WaldTest:
    """`survey` tells of any design. `public` drops the first axis for one fit."""
    df = estimates.shape[1]
    check_constraints(df, design_df, "Merge some of the levels, or test them one at a time")
    statistics, ranks = wald_statistics(estimates, covariances)
    statistics[ranks < df] = np.nan
    notes = [survey] if survey else []
    if np.isnan(statistics).any():
        notes.append("There is no test where a coefficient has no error of its own, as when it diverges. Use lr_test.")
    return WaldTest(public(statistics), df, public(wald_pvalues(statistics, df, design_df)), str(name), tuple(notes))
