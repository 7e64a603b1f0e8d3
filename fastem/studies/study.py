"""A simulation study in one call."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastem.hints import ParamsLike, Seed, StudyOptions
from fastem.inference.intervals import INTERVAL_METHODS
from fastem.inputs.checks import brief, fits_in_memory, one_of, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.problem.model import Model
from fastem.problem.options import Options, new_workers
from fastem.results.fit import Fits
from fastem.results.status import ConvergenceWarning, warn
from fastem.studies.blocks import Analysis, MethodError, options_for
from fastem.studies.cells import DESIGN_KEYWORDS, Cell, cells_of, name_digest
from fastem.studies.checkpoint import Checkpoint, open_stores
from fastem.studies.records import Estimates
from fastem.studies.running import run_blocks
from fastem.studies.table import Finished, Study, heading_of, tabulate

_RUNNING = ("executor", "n_threads", "progress")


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
        Each, by name, overrides any of `model`, `truth`, `n`, `generate`, `tosses` and the like.
    generate : function, optional
        generate(rng, n, n_replicates) replaces `simulate`. It returns a batch of replicates, or a dict of `fit_many`'s
        data keywords.
    methods : dict of functions, optional
        Each replaces the fit. It gets a batch as `simulate` or `generate` returns it. It returns `Fits`, or a dict
        of arrays or `Estimates` with a value for each replicate.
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
    given: dict[str, object] = {"model": model, "truth": truth, "n": n, "generate": generate, **keywords}
    fitting = {name: value for name, value in keywords.items() if name not in (*DESIGN_KEYWORDS, *_RUNNING)}
    options = Options.of({**fitting, "seed": seed})
    n_replicates = whole_number(n_replicates, "n_replicates")
    _check_methods(methods, fitting)
    names = list(methods or [options.method_name])
    analysis = Analysis(names, methods, fitting, one_of(interval, "interval", INTERVAL_METHODS), n_replicates)
    grouped = cells_of(given, conditions, options.seed, methods is not None)
    cells = [cell for own in grouped for cell in own]
    n_parameters = sum(len(cell.truth.theta) if cell.truth else 1 for cell in cells)
    fits_in_memory(32 * n_replicates * n_parameters, "the study's estimates")
    settings = [_condition_settings(own, analysis) for own in grouped]

    stores: list[Checkpoint] = []  # for each cell
    if checkpoint is not None:
        if seed is None:
            raise ValueError("a study with a checkpoint needs a seed, or it could not resume")
        opened = open_stores(checkpoint, _shared_settings(options, analysis), settings)
        stores = [store for store, own in zip(opened, grouped, strict=True) for _ in own]

    labels = [(cell.condition, cell.key) for cell in cells]
    models = [cell.model for cell in cells]
    finished: Finished = {}
    try:
        with new_workers(keywords, n_replicates * len(cells)) as workers:
            run_blocks(cells, analysis, stores, workers, finished)
    except MethodError as error:
        error.partial = tabulate(labels, finished, names, heading_of(models, None, interval)) if finished else None
        raise
    versions = [version for store in stores for version in store.versions]
    result = tabulate(labels, finished, names, heading_of(models, n_replicates, interval, versions))
    if options.tol > 0 and (result.table["converged"] < 1).any():
        warn(
            "Some replicates did not converge. They are kept, and the column 'converged' has their share.",
            ConvergenceWarning,
        )
    return result


def _check_methods(methods: object, keywords: Mapping[str, object]) -> None:
    if methods is None:
        return
    if (
        not isinstance(methods, Mapping)
        or not methods
        or not all(isinstance(name, str) and callable(f) for name, f in methods.items())
    ):
        raise TypeError(f"methods must be a dict of named functions, not {brief(methods)}")
    if unused := sorted(keywords):
        raise TypeError(f"methods replaces the fit, so {unused[0]} would have no effect. Pass it inside the functions")


def _shared_settings(options: Options, analysis: Analysis) -> dict[str, object]:
    """What shapes the results in every condition, in plain JSON types."""
    seed = np.random.SeedSequence(options.seed) if isinstance(options.seed, int) else options.seed
    settings: dict[str, object] = {
        "n_replicates": analysis.n_replicates,
        "seed": [np.asarray(seed.entropy).tolist(), *seed.spawn_key],
        "methods": analysis.names if analysis.methods else None,
        "method": options.method_name,
        "tol": options.tol,
        "max_iter": options.max_iter,
        "n_starts": options.n_starts,
    }
    if analysis.interval != "wald":
        settings["interval"] = analysis.interval
    return settings


def _condition_settings(cells: list[Cell], analysis: Analysis) -> dict[str, object]:
    """What shapes the results in one condition. Its cells differ only in n."""
    first = cells[0]
    start = options_for(first, analysis).start
    tosses = first.design.get("tosses")
    settings: dict[str, object] = {}
    if first.condition is not None:
        settings["condition"] = first.condition
    settings["model"] = None if first.model is None else {"name": type(first.model).__name__, **first.model._settings()}
    settings["truth"] = None if first.truth is None else first.truth.theta.tolist()
    settings["n"] = [cell.key for cell in cells]
    settings["tosses"] = None if tosses is None else np.asarray(tosses).astype(np.int64).tolist()
    settings |= {name: _digest(value) for name, value in first.design.items() if name != "tosses"}
    if first.generate is not None:
        settings["generate"] = True
    settings["block_sizes"] = [cell.block_size for cell in cells]
    settings["init"] = None if start is None else start.tolist()
    return settings


def _digest(values: object) -> str:
    columns = values.values() if isinstance(values, Mapping) else [values]
    return name_digest([np.asarray(column).tolist() for column in columns])
