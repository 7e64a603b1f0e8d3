"""Choosing the number of components by an information criterion."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

from fastem.hints import SelectOptions, TableLike
from fastem.inputs.checks import brief, one_of, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.models.mixture.model import MOST_COMPONENTS, Mixture
from fastem.parallel.workers import Workers
from fastem.plots import plot_criteria
from fastem.report import Report, Summarised
from fastem.results.fit import Fit
from fastem.results.params import Params
from fastem.results.status import ConvergenceWarning, longer_search, quiet, warn
from fastem.solver.search.strategy import is_beaten_from

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CRITERIA = ("aic", "bic", "abic", "caic", "icl")


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Summarised):
    """`fits[k]` is the fit with k components, and `table` has a row for each."""

    best: Fit
    fits: dict[int, Fit]
    table: dict[str, NDArray[Any]]
    criterion: str

    def summary(self) -> Report:
        """The table of criteria."""
        chosen = next(k for k, fit in self.fits.items() if fit is self.best)
        heading = f"{chosen} components have the lowest {self.criterion}"
        return Report.of([heading], self.table)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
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


@spelled_out
def select(
    model: type[Mixture],
    *data: TableLike,
    n_components: Iterable[int] = range(1, 7),
    criterion: Literal["aic", "bic", "abic", "caic", "icl"] = "bic",
    **options: Unpack[SelectOptions],
) -> Selection:
    """Fit a mixture with several numbers of components, and choose among them.

    Parameters
    ----------
    model : class
        A mixture, such as `fastem.LatentClass`.
    *data : array_like or data frame
        As for its `fit`.
    n_components : iterable of int, default range(1, 7)
        The numbers to try.
    criterion : {"aic", "bic", "abic", "caic", "icl"}, default "bic"
        The lowest wins. "abic" is BIC adjusted for the sample size.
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
    keywords: dict[str, Any] = dict(options)
    name = one_of(criterion.lower() if isinstance(criterion, str) else criterion, "criterion", CRITERIA)
    if not (isinstance(model, type) and issubclass(model, Mixture)):
        raise TypeError(f"model must be a mixture class such as fastem.LatentClass, not {brief(model)}")
    if not np.iterable(n_components):
        raise TypeError(f"n_components must list the numbers to try, such as range(1, 7), not {brief(n_components)}")
    sizes = sorted({whole_number(k, "n_components", 1, MOST_COMPONENTS) for k in n_components})
    if not sizes:
        raise ValueError("n_components is empty")
    own = {each.name: keywords.pop(each.name) for each in fields(model) if each.name in keywords}

    models = {k: model(k, **own) for k in sizes}
    with quiet():  # too many components are expected to be unidentified; the table says which
        fits = _fit_in_turn(models, data, keywords)
    rows = [_figures(k, fit) for k, fit in fits.items()]
    table = Params({name: np.array([row[name] for row in rows]) for name in rows[0]})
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
    return Selection(fits[chosen], Params(fits), table, name)


def _fit_in_turn(models: dict[int, Any], data: tuple, keywords: dict[str, Any]) -> dict[int, Fit]:
    """Each search builds on the next smaller fit. It is repeated if a neighbour's fit leads somewhere higher."""
    fits: dict[int, Fit] = {}

    def fit(k: int, neighbour: int | None) -> Fit:
        if neighbour is None or keywords.get("init") is not None:
            return models[k].fit(*data, **keywords)
        return models[k].fit(*data, **keywords | {"init": fits[neighbour]._solution})

    sizes = list(models)
    for k, smaller in zip(sizes, [None, *sizes], strict=False):
        fits[k] = fit(k, smaller)
        fits[k]._check_weights("the choice")
    steps = list(itertools.pairwise(sizes))
    pending = [] if fits[sizes[0]]._options.is_plain else steps.copy()
    while pending:
        k, neighbour = pending.pop()
        if is_beaten_from(fits[k]._solution, fits[neighbour]._solution, Workers(fits[k]._options.n_threads)):
            again = fit(k, neighbour)
            if again._solution.best.objective[0] > fits[k]._solution.best.objective[0]:
                fits[k] = again
                pending += [(larger, k) for smaller, larger in steps if smaller == k]
    return fits


def _figures(k: int, fit: Fit) -> dict[str, Any]:
    return {
        "n_components": k,
        **{name: getattr(fit, name) for name in ("n_params", "loglik", *CRITERIA, "entropy")},
        "smallest_share": fit.params["weights"].min(),
        **{name: getattr(fit, name) for name in ("n_agreeing", "n_runs", "converged", "status")},
    }
