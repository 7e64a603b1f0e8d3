"""Fitting a mixture with each of several numbers of components, and tabulating the fits."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import fields

import numpy as np
from numpy.typing import ArrayLike

from fastem.comparison.likelihood_ratio import bootstrap_test
from fastem.comparison.pairs import shortfalls
from fastem.hints import RunningOptions
from fastem.inference.refits import rounding_of
from fastem.inputs.checks import brief, check_seed, whole_number
from fastem.mixture.reading.labels import TooFewComponentsError
from fastem.mixture.settings import MOST_COMPONENTS
from fastem.models.base import Lead
from fastem.models.mixture import MixtureModel
from fastem.parallel.streams import Entropy, substream
from fastem.parallel.tasks import run_tasks
from fastem.parallel.workers import Workers
from fastem.problem.options import SAMPLING, Keywords, new_workers, weight_type_of
from fastem.results.fit import Fit, Fits
from fastem.results.status import quiet
from fastem.search.strategy import is_beaten_from

CRITERIA = ("aic", "bic", "abic", "caic", "icl")
LEVEL_OF_TESTS = 0.05
_N_TRIED = 6
_FIGURES = ("n_params", "loglik", *CRITERIA, "entropy", "smallest_share", "n_agreeing", "n_runs", "converged", "status")


def fit_and_tabulate[Fitted: (Fit, Fits)](
    result: type[Fitted],
    model: object,
    data: tuple,
    n_components: object,
    keywords: Keywords,
    n_replicates: int | None,
    criterion: str | None = None,
) -> tuple[dict[int, Fitted], dict[str, np.ndarray]]:
    """The results by number of components, and columns (data sets, numbers). With `n_replicates`, tests too.

    With the `criterion` that will choose, large data get only a brief search for a number that it is sure to reject.
    """
    if not (isinstance(model, type) and issubclass(model, MixtureModel)):
        raise TypeError(f"model must be a mixture class such as fastem.LatentClass, not {brief(model)}")
    if n_replicates is not None and weight_type_of(keywords) == SAMPLING:
        raise ValueError("test=True has no p-values under sampling weights, which the model cannot draw. Go by BIC")
    settings = {each.name: keywords[each.name] for each in fields(model) if each.name in keywords}
    keywords = {name: value for name, value in keywords.items() if name not in settings}

    def fit_all(sizes: list[int]) -> dict[int, Fitted]:
        # The smallest is tested against one fewer, unless labels may need all its components.
        if n_replicates is not None and sizes[0] > 1 and keywords.get("labels") is None:
            sizes = [sizes[0] - 1, *sizes]
        calls = {k: getattr(model(k, **settings), "fit_many" if result._many else "fit") for k in sizes}
        with quiet():  # too many components are expected to be unidentified; the table says which
            return _fit_in_turn(calls, data, keywords, criterion if n_replicates is None else None)

    sizes = _checked_sizes(range(1, 1 + _N_TRIED) if n_components is None else n_components, n_replicates is not None)
    try:
        fits = fit_all(sizes)
    except TooFewComponentsError as error:
        if n_components is not None:
            raise ValueError(f"{error}. Start n_components at {error.n_needed}") from None
        sizes = list(range(error.n_needed, max(error.n_needed + 1, _N_TRIED) + 1))
        fits = fit_all(sizes)
    n_sets = len(fits[sizes[0]]._theta)

    def column(figure: Callable[[int], ArrayLike]) -> np.ndarray:
        return np.column_stack([np.broadcast_to(figure(k), n_sets) for k in sizes])

    table = {"n_components": column(int)}
    for name in _FIGURES:
        table[name] = column(functools.partial(_figure, fits, name))
    if n_replicates is not None:
        table["pvalue"] = column(functools.partial(_pvalues, fits, n_replicates, keywords))
    return {k: fits[k] for k in sizes}, table


def _checked_sizes(n_components: object, are_tested: bool) -> list[int]:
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


def _figure[Fitted: (Fit, Fits)](fits: dict[int, Fitted], name: str, k: int) -> ArrayLike:
    """A collapsed fit's likelihood is as high as the floor lets it be, so it must not be chosen."""
    if name == "smallest_share":
        return fits[k].shares.min(axis=-1)
    figure, has_collapsed = getattr(fits[k], name), fits[k]._has_collapsed
    if has_collapsed.any() and name in (*CRITERIA, "status"):
        return np.where(has_collapsed, "collapsed" if name == "status" else np.inf, figure)
    return figure


def _pvalues[Fitted: (Fit, Fits)](fits: dict[int, Fitted], n_replicates: int, keywords: Keywords, k: int) -> ArrayLike:
    if k - 1 not in fits:
        return np.nan
    seed = check_seed(keywords.get("seed", 0))
    null, alternative = fits[k - 1], fits[k]
    if isinstance(null, Fit) and isinstance(alternative, Fit):
        return _pvalue(null, alternative, n_replicates, substream(seed, 3, k), Workers(keywords.get("n_threads")))
    assert isinstance(null, Fits) and isinstance(alternative, Fits)
    with new_workers(keywords, len(null)) as workers:
        return run_tasks(
            _pvalue,
            lambda i: (null[i], alternative[i], n_replicates, substream(seed, 3, k, i)),
            [1] * len(null),
            workers,
        )


def _pvalue(null: Fit, alternative: Fit, n_replicates: int, seed: Entropy, workers: Workers) -> float:
    if shortfalls(null._solutions, alternative._solutions)[0] > 2 * rounding_of(alternative._solution):
        return np.nan  # a few plain starts fell short
    running: RunningOptions = {"n_threads": workers.n_threads, "progress": False}
    return bootstrap_test(null, alternative, n_replicates, LEVEL_OF_TESTS, seed, running, only_pvalue=True).pvalue


def _fit_in_turn[Fitted: (Fit, Fits)](
    calls: dict[int, Callable[..., Fitted]], data: tuple, keywords: Keywords, criterion: str | None
) -> dict[int, Fitted]:
    """Each search builds on the next smaller fit. A single fit's is repeated if a neighbour's leads higher."""
    fits: dict[int, Fitted] = {}

    def fit(k: int, neighbour: int | None) -> Fitted:
        if neighbour is None or keywords.get("init") is not None:
            return calls[k](*data, **keywords)
        lead = Lead(fits[neighbour])
        if criterion is not None:
            best = min(fits, key=lambda size: np.asarray(_figure(fits, criterion, size)).item())
            lead = Lead(fits[neighbour], fits[best], criterion)
        return calls[k](*data, **{**keywords, "init": lead})

    sizes: list[int] = list(calls)
    for k, smaller in zip(sizes, [None, *sizes], strict=False):
        fits[k] = fit(k, smaller)
        fits[k]._check_weights("the choice")
    steps = list(itertools.pairwise(sizes))
    pending = [] if fits[sizes[0]]._options.is_plain or fits[sizes[0]]._many else steps.copy()
    while pending:
        k, neighbour = pending.pop()
        if is_beaten_from(fits[k]._solutions[0], fits[neighbour]._solutions[0], Workers(fits[k]._options.n_threads)):
            again = fit(k, neighbour)
            if again._solutions[0].best.objective[0] > fits[k]._solutions[0].best.objective[0]:
                fits[k] = again
                pending += [(larger, k) for smaller, larger in steps if smaller == k]
    return fits
