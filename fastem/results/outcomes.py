"""An outcome's mean in each component."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import chdtrc

from fastem.hints import Category, Floats, Integers
from fastem.inference.intervals import normal_cutoff
from fastem.mixture.analysis.outcomes import Means
from fastem.report import Entries, Report, Summarised, as_text, name_column, show, show_pvalue


@dataclass(frozen=True, repr=False, eq=False)
class OutcomeMeans[Number](Summarised):
    """An outcome's mean in each component. From `Fits`, each figure has a leading axis of replicates.

    Attributes
    ----------
    means, stderr : ndarray of shape (K,)
        For a categorical outcome, its shares: (K, C). NaN if a component is no row's likeliest.
    cov : ndarray
        Of the flattened means.
    statistic, pvalue : float
        Wald's test that all components have the same means.
    df : int
        Fewer in a replicate that lacks a level.
    levels : list or None
        Of a categorical outcome.
    n_obs : float
        The rows that were used. Those with no answers are left out.
    """

    means: Floats
    stderr: Floats
    cov: Floats
    statistic: Number
    df: int | Integers
    pvalue: Number
    levels: list[Category] | None
    n_obs: Number
    _components: tuple[str, ...]
    _notes: tuple[str, ...] = ()

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Columns for pandas or Polars, with Wald's 95% intervals."""
        axes: dict[str, Entries] = {"replicate": range(len(self.means))} if self.cov.ndim > 2 else {}
        axes["component"] = self._components
        if self.levels is not None:
            axes["level"] = name_column(self.levels)
        grids = np.meshgrid(*map(np.asarray, axes.values()), indexing="ij")
        columns = {name: grid.ravel() for name, grid in zip(axes, grids, strict=True)}
        means, stderr = self.means.ravel(), self.stderr.ravel()
        margins = normal_cutoff(0.95) * stderr
        return columns | {"estimate": means, "stderr": stderr, "low": means - margins, "high": means + margins}

    def summary(self) -> Report:
        """The means with their intervals, and the test. For replicates, the first few."""
        heading = [f"The outcome's {'mean' if self.levels is None else 'shares'} in each component (BCH)"]
        notes = ["The errors allow for those of the fit.", *self._notes]
        if self.cov.ndim == 2:
            heading.append(
                f"test of equality: Wald {show(self.statistic)} on {self.df} df, p-value {show_pvalue(self.pvalue)}"
            )
        if np.isnan(self.means).any():
            notes.append("There are no means where a component is no row's likeliest.")
        table = {name: as_text(column) if name == "level" else column for name, column in self.table.items()}
        return Report.of(heading, table, notes, most_rows=40)


def tested_means(estimates: Means, components: tuple[str, ...], public: Callable) -> OutcomeMeans:
    """`public` drops the first axis for one fit."""
    means, cov, levels, n_obs, *_ = estimates
    n, n_outcomes = means.shape[1:]
    # Shares sum to one, so the last level adds nothing.
    tested = np.eye(n_outcomes) if levels is None else np.eye(n_outcomes)[:-1]
    contrasts = np.kron(np.diff(np.eye(n), axis=0), tested)
    differences, spread = means.reshape(len(means), -1) @ contrasts.T, contrasts @ cov @ contrasts.T
    is_known = np.isfinite(spread).all(axis=(1, 2)) & (spread.trace(axis1=1, axis2=2) > 0)
    statistic = np.full(len(means), np.nan)
    inverse = np.linalg.pinv(spread[is_known], rtol=1e-10, hermitian=True)
    df = np.full(len(means), len(contrasts))
    df[is_known] = np.linalg.matrix_rank(spread[is_known], rtol=1e-10, hermitian=True)
    statistic[is_known] = np.einsum("si,sij,sj->s", differences[is_known], inverse, differences[is_known])
    shape = means.shape[:2] if levels is None else means.shape
    stderr = np.sqrt(np.maximum(cov.diagonal(axis1=1, axis2=2), 0)).reshape(shape)
    return OutcomeMeans(
        means=public(means.reshape(shape)),
        stderr=public(stderr),
        cov=public(cov),
        statistic=public(statistic),
        df=public(df),
        pvalue=public(chdtrc(df, statistic)),
        levels=None if levels is None else list(levels),
        n_obs=public(n_obs),
        _components=components,
        _notes=_notes(estimates),
    )


def _notes(estimates: Means) -> tuple[str, ...]:
    notes = []
    if n_empty := estimates.n_empty.sum():
        notes.append(f"{n_empty:,.0f} empty rows are left out.")
    if estimates.design:
        notes.append(
            f"The means are not adjusted for the {estimates.design}, which only give each row its chances of the "
            "components."
        )
    return (*notes, *estimates.cautions)
