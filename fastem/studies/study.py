"""A simulation study in one call."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastem.hints import ParamsLike, Seed, StudyOptions
from fastem.inputs.keywords import spelled_out
from fastem.problem.model import Model
from fastem.results.fit import Fits
from fastem.results.status import ConvergenceWarning, warn
from fastem.studies.blocks import MethodError
from fastem.studies.records import Estimates
from fastem.studies.running import Plan
from fastem.studies.table import Finished, Study, heading_of, tabulate


@spelled_out
def study(
    model: Model | None = None,
    truth: ParamsLike | None = None,
    *,
    n: int | Iterable[int | Sequence[int]] | None = None,
    n_replicates: int,
    seed: Seed,
    conditions: Mapping[Any, Mapping[str, object]] | None = None,
    generate: Callable[[np.random.Generator, Any, int], object] | None = None,
    methods: Mapping[str, Callable[[Any], Fits | Mapping[str, ArrayLike | Estimates]]] | None = None,
    interval: Literal["auto", "wald", "sandwich", "profile"] = "wald",
    checkpoint: str | os.PathLike[str] | None = None,
    **keywords: Unpack[StudyOptions],
) -> Study:
    """Simulate many data sets from a model, fit them, and measure how well that went.

    Parameters
    ----------
    model : Model
        To draw from and, without `methods`, to fit.
    truth : dict
        Its true parameters.
    n : int or list
        The sample sizes. For a `SplitMultinomial`, each is every tree's total, or a tuple with one for each tree.
    n_replicates : int
        Data sets for each sample size.
    seed : int, SeedSequence, Generator or None
        For the data and the starts.
    conditions : dict of dicts, optional
        Each, by name, overrides any of `model`, `truth`, `n`, `generate`, `tosses` and the like. See also `grid`.
    generate : function, optional
        generate(rng, n, n_replicates) replaces `simulate`. It returns a batch of replicates, or a dict of `fit_many`'s
        data keywords.
    methods : dict of functions, optional
        Each replaces the fit. It gets a batch as `simulate` or `generate` returns it. It returns `Fits`, or a dict
        of arrays or `Estimates` with a value for each replicate.
    interval : {"auto", "wald", "sandwich", "profile"}, default "wald"
        The method of `confint` whose coverage is measured.
    checkpoint : str or path, optional
        A folder, from which the same call resumes where an earlier one stopped. With more replicates, sizes or
        conditions, only what is new is computed.
    **keywords

    Returns
    -------
    Study

    Examples
    --------
    >>> truth = {"weights": [0.4, 0.6], "probs": [0.2, 0.8]}
    >>> study = fastem.study(fastem.BinomialMixture(2), truth, n=500, tosses=10, n_replicates=1000, seed=1)
    >>> study.table["mean"].round(2)
    array([0.4, 0.6, 0.2, 0.8])
    """
    given = {"model": model, "truth": truth, "n": n, "generate": generate, **keywords}
    plan = Plan(given, n_replicates, seed, conditions, methods, interval)
    finished: Finished = {}

    def tabulated(n_done: int | None) -> Study:
        versions = [version for store in plan.stores for version in store.versions]
        heading = heading_of([cell.model for cell in plan.cells], n_done, interval, versions)
        cells = [(cell.condition, cell.key) for cell in plan.cells]
        return tabulate(cells, finished, plan.analysis.names, heading, plan.factors)

    try:
        plan.run(checkpoint, finished)
    except MethodError as error:
        error.partial = tabulated(None) if finished else None
        raise
    result = tabulated(plan.n_replicates)
    if keywords.get("tol") != 0 and (result.table["converged"] < 1).any():
        warn(
            "Some replicates did not converge. They are kept, and the column 'converged' has their share.",
            ConvergenceWarning,
        )
    return result
