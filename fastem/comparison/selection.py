"""Choosing the number of components by an information criterion."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np
lazy from matplotlib.axes import Axes

from fastem.comparison.candidates import CRITERIA, LEVEL_OF_TESTS, fit_and_tabulate
from fastem.hints import Integers, SelectOptions, TableLike
from fastem.inputs.checks import flag, one_of
from fastem.inputs.keywords import spelled_out
from fastem.models.mixture import MixtureModel
from fastem.plots.fits import plot_criteria
from fastem.problem.params import Params
from fastem.report import Report, Summarised, rounded
from fastem.results.fit import Fit, Fits
from fastem.results.status import ConvergenceWarning, longer_search, warn


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Summarised):
    """`fits[k]` is the fit with k components, and `table` has a row for each."""

    best: Fit
    fits: dict[int, Fit]
    table: dict[str, np.ndarray]
    criterion: str

    def summary(self) -> Report:
        """The table of criteria."""
        chosen = next(k for k, fit in self.fits.items() if fit is self.best)
        heading = f"{chosen} components have the lowest {self.criterion}"
        return Report.of([heading], self.table)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The criteria against the number of components.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        curves = {name: self.table[name] for name in CRITERIA}
        return plot_criteria(ax, self.table["n_components"], curves, self.criterion)


@dataclass(frozen=True, repr=False, eq=False)
class Selections(Summarised):
    """`n_components` is each data set's choice, and `fits[k]` their `Fits`. `table` has a row for each set and k."""

    n_components: Integers
    fits: dict[int, Fits]
    table: dict[str, np.ndarray]
    criterion: str

    def by(self, criterion: Literal["aic", "bic", "abic", "caic", "icl", "test"]) -> Integers:
        """Each data set's choice by another criterion.

        Parameters
        ----------
        criterion : {"aic", "bic", "abic", "caic", "icl", "test"}
            With "test", the first number of components that is not rejected for the next at the level 0.05.

        Returns
        -------
        ndarray of shape (replicates,)
        """
        return self._choices(one_of(criterion, "criterion", self._criteria))

    @property
    def _criteria(self) -> tuple[str, ...]:
        return (*CRITERIA, "test") if "pvalue" in self.table else CRITERIA

    def _choices(self, criterion: str) -> Integers:
        sizes = np.array(list(self.fits))
        if criterion != "test":
            return sizes[self.table[criterion].reshape(-1, len(sizes)).argmin(axis=1)]
        rejects = self.table["pvalue"].reshape(-1, len(sizes))[:, 1:] <= LEVEL_OF_TESTS
        n_leading_rejections = rejects.cumprod(axis=1).sum(axis=1)
        return sizes[n_leading_rejections]

    def summary(self) -> Report:
        """How often each criterion chose each number of components."""
        shares = {name: [rounded((self._choices(name) == k).mean()) for k in self.fits] for name in self._criteria}
        return Report.of(
            [f"The shares of {len(self.n_components):,} data sets that chose each number"],
            {"n_components": list(self.fits), **shares},
        )


@spelled_out
def select(
    model: type[MixtureModel],
    *data: TableLike,
    n_components: Iterable[int] | None = None,
    criterion: Literal["aic", "bic", "abic", "caic", "icl"] = "bic",
    test: bool = False,
    n_replicates: int = 999,
    **options: Unpack[SelectOptions],
) -> Selection:
    """Fit a mixture with several numbers of components, and choose among them.

    Parameters
    ----------
    model : class
        A mixture, such as `fastem.LatentClass`.
    *data : array_like or data frame
        As for its `fit`.
    n_components : iterable of int, optional
        The numbers to try. By default 1 to 6, or from as many as `labels` has.
    criterion : {"aic", "bic", "abic", "caic", "icl"}, default "bic"
        The lowest wins. "abic" is BIC adjusted for the sample size.
    test : bool, default False
        Whether to add the column `pvalue`: `lr_test` of each number against one fewer, stopping at the level 0.05.
    n_replicates : int, default 999
        The most for each test.
    **options

    Returns
    -------
    Selection

    Examples
    --------
    >>> heads = fastem.BinomialMixture(2).simulate({"probs": [0.3, 0.7]}, 500, tosses=10, seed=1)
    >>> fastem.select(fastem.BinomialMixture, heads, tosses=10, n_components=[1, 2, 3]).best.model
    BinomialMixture(2)
    """
    name = _criterion_name(criterion)
    fits, table = fit_and_tabulate(
        Fit, model, data, n_components, options, n_replicates if flag(test, "test") else None, name
    )
    table = {key: column[0] for key, column in table.items()}
    sizes = list(fits)
    chosen = sizes[table[name].argmin()]
    fits[chosen]._warn()
    if others := [k for k in sizes if k != chosen and not fits[k].converged]:
        warn(
            f"The fits with {others} components did not converge, so their criteria may be too high.",
            ConvergenceWarning,
        )
    if others := [k for k in sizes if k != chosen and fits[k]._unsure[0]]:
        remedy = longer_search(max(fits[k]._most_starts for k in others))
        doubt = f"With {others} components, too few independent runs reached the best maximum"
        warn(f"{doubt}, so those criteria may be too high. {remedy}", ConvergenceWarning)
    if chosen == sizes[-1] and len(sizes) > 1:
        warn(f"The best number of components, {chosen}, is the largest tried. Extend n_components.", UserWarning)
    return Selection(fits[chosen], Params(fits), Params(table), name)


@spelled_out
def select_many(
    model: type[MixtureModel],
    *data: TableLike,
    n_components: Iterable[int] | None = None,
    criterion: Literal["aic", "bic", "abic", "caic", "icl"] = "bic",
    test: bool = False,
    n_replicates: int = 999,
    **options: Unpack[SelectOptions],
) -> Selections:
    """`select` for each of many data sets.

    Parameters
    ----------
    model : class
        A mixture, such as `fastem.LatentClass`.
    *data : array_like or data frame
        As for its `fit_many`.
    n_components : iterable of int, optional
        The numbers to try. By default 1 to 6, or from as many as `labels` has.
    criterion : {"aic", "bic", "abic", "caic", "icl"}, default "bic"
        The lowest wins. "abic" is BIC adjusted for the sample size.
    test : bool, default False
        Whether to add the column `pvalue`: `lr_test` of each number against one fewer, stopping at the level 0.05.
    n_replicates : int, default 999
        The most for each test.
    **options

    Returns
    -------
    Selections

    Examples
    --------
    >>> heads = fastem.BinomialMixture(2).simulate({"probs": [0.3, 0.7]}, 500, tosses=10, n_replicates=3, seed=1)
    >>> fastem.select_many(fastem.BinomialMixture, heads, tosses=10, n_components=[1, 2, 3]).n_components
    array([2, 2, 2])
    """
    name = _criterion_name(criterion)
    fits, table = fit_and_tabulate(
        Fits, model, data, n_components, options, n_replicates if flag(test, "test") else None
    )
    for caution in next(iter(fits.values()))._options.cautions:
        warn(caution, UserWarning)
    choices = table["n_components"][0, table[name].argmin(axis=1)]
    if n_unconverged := np.count_nonzero(~table["converged"].all(axis=1)):
        warn(
            f"In {n_unconverged:,} data sets some fit did not converge, so its criteria may be too high.",
            ConvergenceWarning,
        )
    replicates = np.arange(len(choices)).repeat(len(fits))
    return Selections(
        choices,
        Params(fits),
        Params({"replicate": replicates, **{key: own.ravel() for key, own in table.items()}}),
        name,
    )


def _criterion_name(criterion: object) -> str:
    return one_of(criterion.lower() if isinstance(criterion, str) else criterion, "criterion", CRITERIA)
