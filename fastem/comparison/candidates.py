"""Fitting a mixture with each of several numbers of components, and tabulating the fits."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from fastem.comparison.likelihood_ratio import lr_test, shortfalls
from fastem.inference.refits import rounding_of
from fastem.inputs.checks import brief, check_seed, whole_number
from fastem.mixture.labels import TooFewComponentsError
from fastem.models.base import Lead
from fastem.models.mixture import MOST_COMPONENTS, Mixture
from fastem.parallel.streams import substream
from fastem.parallel.tasks import run_tasks
from fastem.parallel.workers import Workers
from fastem.results.fit import Fit
from fastem.results.status import quiet
from fastem.search.strategy import is_beaten_from
from fastem.solver.options import SAMPLING, new_workers, weight_type_of

CRITERIA = ("aic", "bic", "abic", "caic", "icl")
LEVEL_OF_TESTS = 0.05
_N_TRIED = 6
_FIGURES = ("n_params", "loglik", *CRITERIA, "entropy", "smallest_share", "n_agreeing", "n_runs", "converged", "status")


def fit_and_tabulate(
    model: Any, data: tuple, n_components: Any, keywords: dict[str, Any], n_replicates: int | None, many: bool
) -> tuple[dict[int, Any], dict[str, np.ndarray]]:
    """The results by number of components, and columns (data sets, numbers). With `n_replicates`, tests too."""
    if not (isinstance(model, type) and issubclass(model, Mixture)):
        raise TypeError(f"model must be a mixture class such as fastem.LatentClass, not {brief(model)}")
    if n_replicates is not None and weight_type_of(keywords) == SAMPLING:
        raise ValueError("test=True has no p-values under sampling weights, which the model cannot draw. Go by BIC")
    own = {each.name: keywords.pop(each.name) for each in fields(model) if each.name in keywords}

    def fit_all(sizes: list[int]) -> dict[int, Any]:
        # The smallest is tested against one fewer, unless labels may need all its components.
        if n_replicates is not None and sizes[0] > 1 and keywords.get("labels") is None:
            sizes = [sizes[0] - 1, *sizes]
        models: dict[int, Any] = {k: model(k, **own) for k in sizes}
        with quiet():  # too many components are expected to be unidentified; the table says which
            return _fit_in_turn({k: each.fit_many if many else each.fit for k, each in models.items()}, data, keywords)

    sizes = _checked_sizes(range(1, 1 + _N_TRIED) if n_components is None else n_components, n_replicates is not None)
    try:
        fits = fit_all(sizes)
    except TooFewComponentsError as error:
        if n_components is not None:
            raise ValueError(f"{error}. Start n_components at {error.n_needed}") from None
        fits = fit_all(sizes := list(range(error.n_needed, max(error.n_needed + 1, _N_TRIED) + 1)))
    n_sets = len(fits[sizes[0]]._theta)

    def column(figure: Callable[[int], Any]) -> np.ndarray:
        return np.column_stack([np.broadcast_to(figure(k), n_sets) for k in sizes])

    table = {"n_components": column(int)}
    for name in _FIGURES:
        table[name] = column(functools.partial(_figure, fits, name))
    if n_replicates is not None:
        table["pvalue"] = column(functools.partial(_pvalues, fits, n_replicates, keywords))
    return {k: fits[k] for k in sizes}, table


def _checked_sizes(n_components: Any, are_tested: bool) -> list[int]:
    if not np.iterable(n_components):
        raise TypeError(f"n_components must list the numbers to try, such as range(1, 7), not {brief(n_components)}")
    sizes = sorted({whole_number(k, "n_components", 1, MOST_COMPONENTS) for k in n_components})
    if not sizes:
        raise ValueError("n_components is empty")
    if are_tested and sizes[-1] - sizes[0] >= len(sizes):
        raise ValueError(
            f"test=True tests each number against one fewer, so n_components can skip none: {brief(sizes)}"
        )
    return sizes


def _figure(fits: dict[int, Any], name: str, k: int) -> Any:
    return fits[k].shares.min(axis=-1) if name == "smallest_share" else getattr(fits[k], name)


def _pvalues(fits: dict[int, Any], n_replicates: int, keywords: dict[str, Any], k: int) -> Any:
    if k - 1 not in fits:
        return np.nan
    seed = check_seed(keywords.get("seed", 0))
    null, alternative = fits[k - 1], fits[k]
    if isinstance(null, Fit):
        return _pvalue(null, alternative, n_replicates, substream(seed, 3, k), Workers(keywords.get("n_threads")))
    with new_workers(keywords, len(null)) as workers:
        return run_tasks(
            _pvalue,
            lambda i: (null[i], alternative[i], n_replicates, substream(seed, 3, k, i)),
            [1] * len(null),
            workers,
        )


def _pvalue(null: Fit, alternative: Fit, n_replicates: int, seed: Any, workers: Workers) -> float:
    if shortfalls(null._solutions, alternative._solutions)[0] > 2 * rounding_of(alternative._solution):
        return np.nan  # a few plain starts fell short
    options: Any = {"level": LEVEL_OF_TESTS, "n_threads": workers.n_threads, "progress": False}
    return lr_test(null, alternative, n_replicates=n_replicates, seed=seed, **options).pvalue


def _fit_in_turn(calls: dict[int, Callable], data: tuple, keywords: dict[str, Any]) -> dict[int, Any]:
    """Each search builds on the next smaller fit. A single fit's is repeated if a neighbour's leads higher."""
    fits: dict[int, Any] = {}

    def fit(k: int, neighbour: int | None) -> Any:
        if neighbour is None or keywords.get("init") is not None:
            return calls[k](*data, **keywords)
        return calls[k](*data, **keywords | {"init": Lead(fits[neighbour])})

    sizes = list(calls)
    for k, smaller in zip(sizes, [None, *sizes], strict=False):
        fits[k] = fit(k, smaller)
        fits[k]._check_weights("the choice")
    steps = list(itertools.pairwise(sizes))
    pending = [] if fits[sizes[0]]._options.is_plain or fits[sizes[0]]._many else steps.copy()
    while pending:
        k, neighbour = pending.pop()
        if is_beaten_from(fits[k]._solution, fits[neighbour]._solution, Workers(fits[k]._options.n_threads)):
            again = fit(k, neighbour)
            if again._solution.best.objective[0] > fits[k]._solution.best.objective[0]:
                fits[k] = again
                pending += [(larger, k) for smaller, larger in steps if smaller == k]
    return fits
