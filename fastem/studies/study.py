"""A simulation study in one call."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastem.hints import ParamsLike, Seed, Simulated, SolverOptions, TableLike
from fastem.inference.intervals import INTERVAL_METHODS
from fastem.inputs.checks import brief, fits_in_memory, one_of, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.models.base import Model
from fastem.parallel.tasks import run_tasks
from fastem.parallel.workers import Workers
from fastem.results.fit import Fits
from fastem.results.status import ConvergenceWarning, warn
from fastem.solver.options import Options, new_workers
from fastem.studies.blocks import Condition, MethodError, Record, apply_methods, fit_block
from fastem.studies.checkpoint import Checkpoint
from fastem.studies.recheck import check_methods
from fastem.studies.table import Finished, Study, heading_of, tabulate


@spelled_out
def study(
    model: Model,
    truth: ParamsLike,
    *,
    n: int | Iterable[int | Sequence[int]],
    tosses: TableLike | None = None,
    n_replicates: int,
    seed: Seed,
    methods: Mapping[str, Callable[[Simulated], Fits | Mapping[str, ArrayLike]]] | None = None,
    interval: Literal["auto", "wald", "sandwich", "profile"] = "wald",
    checkpoint: str | os.PathLike[str] | None = None,
    **keywords: Unpack[SolverOptions],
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
    tosses : int or array_like, optional
        For coins and dice: of each row.
    n_replicates : int
        Data sets for each sample size.
    seed : int, SeedSequence, Generator or None
        For the data and the starts.
    methods : dict of functions, optional
        Each replaces the fit. It gets a batch of replicates as `simulate` returns it, and returns `Fits` or a dict
        with a number for each replicate.
    interval : {"auto", "wald", "sandwich", "profile"}, default "wald"
        The method of `confint` whose coverage is measured.
    checkpoint : str or path, optional
        A folder, from which the same call resumes where an earlier one stopped.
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
    if not isinstance(model, Model):
        raise TypeError(f"model must be a model, such as fastem.BinomialMixture(2), not {brief(model)}")
    options, n_replicates = Options.of({**keywords, "seed": seed}), whole_number(n_replicates, "n_replicates")
    _check_methods(methods, keywords)
    one_of(interval, "interval", INTERVAL_METHODS)
    sizes = list(n) if np.iterable(n) and not isinstance(n, str) else [n]
    conditions = [Condition._make([*model._condition(truth, each, tosses), options.seed, interval]) for each in sizes]
    if not 0 < len(conditions) == len({sum(condition.key) for condition in conditions}):
        raise ValueError(f"n must have one or more values, each with a different total, not {brief(n)}")
    problem = conditions[0].problem
    fits_in_memory(32 * n_replicates * len(conditions) * problem.space.size, "the study's estimates")
    options = options.for_data(problem, keywords.get("init"), n_replicates)._replace(trace=False)
    names = list(methods or [options.method_name])

    store = None
    if checkpoint is not None:
        if seed is None:
            raise ValueError("a study with a checkpoint needs a seed, or it could not resume")
        store = Checkpoint(checkpoint, _settings(model, conditions, tosses, options, names if methods else None))
    keys = [condition.key for condition in conditions]
    finished: Finished = {}
    try:
        with new_workers(keywords, n_replicates * len(conditions)) as workers:
            _run(conditions, options, methods, store, workers, finished)
    except MethodError as error:
        error.partial = tabulate(keys, finished, names, heading_of(model, None, interval)) if finished else None
        raise
    result = tabulate(keys, finished, names, heading_of(model, n_replicates, interval, store.versions if store else ()))
    if options.tol > 0 and (result.table["converged"] < 1).any():
        warn(
            "Some replicates did not converge. They are kept, and the column 'converged' has their share.",
            ConvergenceWarning,
        )
    return result


def _check_methods(methods: Any, keywords: Mapping[str, Any]) -> None:
    if methods is None:
        return
    if (
        not isinstance(methods, Mapping)
        or not methods
        or not all(isinstance(name, str) and callable(f) for name, f in methods.items())
    ):
        raise TypeError(f"methods must be a dict of named functions, not {brief(methods)}")
    if unused := sorted(keywords.keys() - {"executor", "n_threads", "progress"}):
        raise TypeError(f"methods replaces the fit, so {unused[0]} would have no effect. Pass it inside the functions")


def _settings(
    model: Model, conditions: list[Condition], tosses: Any, options: Options, methods: list[str] | None
) -> dict[str, Any]:
    """Everything that shapes the results, in plain JSON types."""
    seed = np.random.SeedSequence(options.seed) if isinstance(options.seed, int) else options.seed
    return {
        "model": {"name": type(model).__name__, **model._settings()},
        "truth": conditions[0].truth.tolist(),
        "n": [condition.key for condition in conditions],
        "tosses": None if tosses is None else np.asarray(tosses).astype(np.int64).tolist(),
        "n_replicates": options.n_sets,
        "block_sizes": [condition.block_size for condition in conditions],
        "seed": [np.asarray(seed.entropy).tolist(), *seed.spawn_key],
        "methods": methods,
        "method": options.method_name,
        "tol": options.tol,
        "max_iter": options.max_iter,
        "init": None if options.start is None else options.start.tolist(),
        "n_starts": options.n_starts,
        **({} if conditions[0].interval == "wald" else {"interval": conditions[0].interval}),
    }


def _run(
    conditions: list[Condition],
    options: Options,
    methods: Mapping | None,
    store: Checkpoint | None,
    workers: Workers,
    finished: Finished,
) -> None:
    """Fill `finished` with every block: from the store, or computed and then stored."""
    names = list(methods or [options.method_name])
    sizes = {
        (c, block): min(condition.block_size, options.n_sets - first)
        for c, condition in enumerate(conditions)
        for block, first in enumerate(range(0, options.n_sets, condition.block_size))
    }

    def compute(blocks: list[tuple[int, int]], on_finish: Callable | None = None) -> list[dict[str, Record]]:
        def task(i: int) -> tuple:
            c, block = blocks[i]
            return conditions[c], block, sizes[c, block], *([methods] if methods else [options, names[0]])

        # Users' functions need not be safe in threads. The fits within them use those.
        counted = [sizes[each] if on_finish else 0 for each in blocks]
        return run_tasks(
            apply_methods if methods else fit_block, task, counted, workers, on_finish, serially=bool(methods)
        )

    if store is not None:
        loaded = {(c, block): store.load(conditions[c].key, block, names) for c, block in sizes}
        stored = {place: records for place, records in loaded.items() if records is not None}
        if methods and stored:
            first = next(iter(stored))
            check_methods(store, stored[first], lambda: compute([first])[0])
        finished |= stored
        workers.count("fits", sum(sizes[place] for place in stored))
    pending = [place for place in sizes if place not in finished]

    def finish(i: int, records: dict[str, Record]) -> None:
        c, block = pending[i]
        if store is not None:
            store.save(conditions[c].key, block, records)
        finished[c, block] = records

    compute(pending, finish)
