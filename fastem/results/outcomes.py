"""An outcome's mean in each component."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fastem.hints import Category, Floats, Integers
from fastem.inference.reference import cutoffs, wald_pvalues, wald_statistics
from fastem.mixture.analysis.outcomes import Means
from fastem.report import Entries, Report, Summarised, Table, as_text, name_column, show, show_pvalue

_MOST_ROWS = 40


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
        The rows that were used. Those with no answers, or with a gap in the outcome, are left out.
    """

    means: Floats
    stderr: Floats
    cov: Floats
    statistic: Number
    df: int | Integers
    pvalue: Number
    levels: list[Category] | None
    n_obs: Number
    _components: tuple
    _design_df: np.ndarray  # of each replicate
    _title: str
    _notes: tuple[str, ...]

    def _naming(self, name: str, names: Entries) -> dict[str, np.ndarray]:
        """Columns for a row of each replicate, each of these names, and each level."""
        axes: dict[str, Entries] = {"replicate": range(len(self.means))} if self.cov.ndim > 2 else {}
        axes[name] = names
        if self.levels is not None:
            axes["level"] = name_column(self.levels)
        grids = np.meshgrid(*map(np.asarray, axes.values()), indexing="ij")
        return {name: grid.ravel() for name, grid in zip(axes, grids, strict=True)}

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Columns for pandas or Polars, with Wald's 95% intervals."""
        means, stderr = self.means.ravel(), self.stderr.ravel()
        margins = cutoffs(0.95, self._design_df).repeat(len(means) // len(self._design_df)) * stderr
        figures = {"estimate": means, "stderr": stderr, "low": means - margins, "high": means + margins}
        return self._naming("component", list(map(str, self._components))) | figures

    @property
    def pairs(self) -> dict[str, np.ndarray]:
        """Columns for each two components: `first` less `second`, and its p-value, not adjusted for their number."""
        n, n_sets = len(self._components), len(self._design_df)
        first, second = np.triu_indices(n, 1)
        contrasts = np.kron(np.eye(n)[first] - np.eye(n)[second], np.eye(len(self.levels or [0])))
        differences = self.means.reshape(n_sets, -1) @ contrasts.T
        variances = np.maximum(((contrasts @ self.cov) * contrasts).sum(axis=-1), 0).reshape(differences.shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            pvalues = wald_pvalues(differences**2 / variances, 1, self._design_df[:, None])
        naming, names = self._naming("pair", np.arange(len(first))), name_column(self._components)
        pair = naming.pop("pair")
        columns = {"replicate": naming.pop("replicate")} if "replicate" in naming else {}
        columns |= {"first": names[first[pair]], "second": names[second[pair]], **naming}
        return columns | {
            "difference": differences.ravel(),
            "stderr": variances.ravel() ** 0.5,
            "pvalue": pvalues.ravel(),
        }

    def summary(self) -> Report:
        """The means with their intervals, the test, and the pairs. For replicates, the first few means."""
        heading, notes = [self._title], ["The errors allow for those of the fit.", *self._notes]
        if np.isnan(self.means).any():
            notes.append("There are no means where a component is no row's likeliest.")
        if self.cov.ndim > 2:
            return Report.of(heading, dict(_with_text(self.table)), notes, _MOST_ROWS)
        heading[0] += f": {show(int(n) if (n := np.asarray(self.n_obs).item()) % 1 == 0 else n)} observations"
        heading.append(
            f"test of equality: Wald {show(self.statistic)} on {self.df} df, p-value {show_pvalue(self.pvalue)}"
        )
        n = len(self._components)
        if n < 3 or self.means.size * (n + 1) // 2 > _MOST_ROWS:
            return Report.of(heading, dict(_with_text(self.table)), notes, _MOST_ROWS)
        return Report.of_tables(heading, [_with_text(self.table), _with_text(self.pairs)], notes)


def _with_text(table: Mapping[str, np.ndarray]) -> Table:
    return [(name, as_text(own) if name in ("level", "first", "second") else own) for name, own in table.items()]


def tested_means(estimates: Means, components: tuple, survey: str, public: Callable) -> OutcomeMeans:
    """`survey` tells of any design. `public` drops the first axis for one fit."""
    (means, cov, design_df, n_obs, *_), levels, adjusted_for = estimates, estimates.levels, estimates.adjusted_for
    n, n_outcomes = means.shape[1:]
    # Shares sum to one, so the last level adds nothing.
    tested = np.eye(n_outcomes) if levels is None else np.eye(n_outcomes)[:-1]
    contrasts = np.kron(np.diff(np.eye(n), axis=0), tested)
    statistic, df = wald_statistics(means.reshape(len(means), -1) @ contrasts.T, contrasts @ cov @ contrasts.T)
    notes = [survey] if survey else []
    if (is_too_large := len(contrasts) > design_df).any():
        statistic[is_too_large], df[is_too_large] = np.nan, len(contrasts)
        notes.append(f"There is no test of equality: its {len(contrasts)} constraints are more than the design's df.")
    if n_empty := estimates.n_empty.sum():
        notes.append(f"{n_empty:,.0f} empty rows are left out.")
    if n_gaps := estimates.n_gaps.sum():
        notes.append(f"{n_gaps:,.0f} rows with a gap in the outcome are left out.")
    if adjusted_for:
        notes.append(
            f"The means are adjusted for {', '.join(map(str, adjusted_for))}, and are those of the average row."
        )
    elif estimates.design:
        notes.append(f"The means are not adjusted for the {estimates.design}. To adjust them, give adjust_for=.")
    shape = means.shape[:2] if levels is None else means.shape
    stderr = np.sqrt(np.maximum(cov.diagonal(axis1=1, axis2=2), 0)).reshape(shape)
    return OutcomeMeans(
        means=public(means.reshape(shape)),
        stderr=public(stderr),
        cov=public(cov),
        statistic=public(statistic),
        df=public(df),
        pvalue=public(wald_pvalues(statistic, df, design_df)),
        levels=None if levels is None else list(levels),
        n_obs=public(n_obs),
        _components=components,
        _design_df=design_df,
        _title=f"The outcome's {'mean' if levels is None else 'shares'} in each component (BCH)",
        _notes=(*notes, *estimates.cautions),
    )
