"""Choosing the number of components by an information criterion."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fastem.engine.workers import Workers
from fastem.inputs.checks import brief, one_of, whole_number
from fastem.inputs.options import Related
from fastem.models.mixture import MOST_COMPONENTS, Mixture
from fastem.plots import plot_criteria
from fastem.results.base import Params
from fastem.results.fit import Fit
from fastem.results.report import Report, Summarised
from fastem.results.status import ConvergenceWarning, longer_search, quiet, warn

CRITERIA = ("aic", "bic", "abic", "caic", "icl")


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Summarised):
    """`fits[k]` is the fit with k components, and `table` has a row for each."""

    best: Fit
    fits: dict[int, Fit]
    table: dict[str, np.ndarray]
    criterion: str

    def summary(self) -> Report:
        heading = f"{self.best.model.n_components} components have the lowest {self.criterion}"
        return Report.of([heading], self.table)

    def plot(self, ax: Any = None) -> Any:
        """The criteria against the number of components. Returns the Matplotlib axes."""
        curves = {name: self.table[name] for name in CRITERIA}
        return plot_criteria(ax, self.table["n_components"], curves, self.criterion)


def select(
    model: type[Mixture], *data: Any, n_components: Iterable[int] = range(1, 7), criterion: str = "bic", **keywords: Any
) -> Selection:
    """Fit the mixture class `model` with each of `n_components`, and choose the lowest `criterion`.

    `data` and `keywords` are as for `fit`; keywords of the model itself, such as `missing=`, go to it.
    The criteria are "aic", "bic", "abic" (adjusted for sample size), "caic" and "icl".
    """
    criterion = one_of(criterion.lower() if isinstance(criterion, str) else criterion, "criterion", CRITERIA)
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
    chosen = sizes[table[criterion].argmin()]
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
    return Selection(fits[chosen], Params(fits), table, criterion)


def _fit_in_turn(models: dict[int, Any], data: tuple, keywords: dict[str, Any]) -> dict[int, Fit]:
    """Each search builds on the next smaller fit. It is repeated if a neighbour's fit leads somewhere higher."""
    fits: dict[int, Fit] = {}

    def fit(k: int, neighbour: int | None) -> Fit:
        if neighbour is None or keywords.get("init") is not None:
            return models[k].fit(*data, **keywords)
        related = Related(fits[neighbour]._design, fits[neighbour]._theta)
        return models[k].fit(*data, **keywords | {"init": related})

    sizes = list(models)
    for k, smaller in zip(sizes, [None, *sizes], strict=False):
        fits[k] = fit(k, smaller)
    steps = list(itertools.pairwise(sizes))
    pending = [] if fits[sizes[0]]._plan.is_plain else steps.copy()
    while pending:
        k, neighbour = pending.pop()
        if fits[k]._estimate.is_beaten_from(fits[neighbour]._estimate, Workers(fits[k]._n_threads)):
            again = fit(k, neighbour)
            if again._estimate.objective > fits[k]._estimate.objective:
                fits[k] = again
                pending += [(larger, k) for smaller, larger in steps if smaller == k]
    return fits


def _figures(k: int, fit: Fit) -> dict[str, Any]:
    """Adjusted BIC is Sclove's (1987), CAIC Bozdogan's (1987), and ICL that of Biernacki et al. (2000)."""
    estimate, deviance = fit._estimate, -2 * fit.loglik
    entropy = estimate.solution.data.entropy(estimate.theta)  # type: ignore[attr-defined]
    return {
        "n_components": k,
        "n_params": fit.n_params,
        "loglik": fit.loglik,
        "aic": fit.aic,
        "bic": fit.bic,
        "abic": deviance + fit.n_params * math.log((fit.n_obs + 2) / 24),
        "caic": fit.bic + fit.n_params,
        "icl": fit.bic + 2 * entropy,
        "entropy": 1 - entropy / (fit.n_obs * math.log(k)) if k > 1 else math.nan,
        "n_agreeing": fit.n_agreeing,
        "n_runs": fit.n_runs,
        "converged": fit.converged,
        "status": fit.status,
    }
