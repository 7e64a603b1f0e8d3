"""A simulation study in one call."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastem.engine.executors import run_tasks
from fastem.engine.search import Plan
from fastem.engine.workers import Workers, default_threads
from fastem.inputs.checks import Seed, brief, fits_in_memory, whole_number
from fastem.inputs.options import METHODS, Options
from fastem.models.base import Model
from fastem.plots import plot_study
from fastem.results.base import Params
from fastem.results.report import Report, Summarised
from fastem.results.status import ConvergenceWarning, warn
from fastem.studies.blocks import Condition, MethodError, Record, apply_methods, fit_block
from fastem.studies.checkpoint import Checkpoint
from fastem.studies.performance import LEVEL, MEASURES, performance

Finished = dict[tuple[int, int], dict[str, Record]]  # by condition and block


@dataclass(frozen=True, repr=False, eq=False)
class Study(Summarised):
    """`table` has a row for each method, n and parameter. `estimates[method, n][parameter]` has the replicates."""

    table: dict[str, Any]
    estimates: dict[tuple, dict[str, np.ndarray]]
    heading: str

    def summary(self) -> Report:
        """The table, with each Monte Carlo error in brackets. Columns with nothing in them are left out."""
        columns = {name: self.table[name] for name in ("method", "n", "parameter", "truth")}
        for name in MEASURES[not np.isnan(self.table["truth"]).any() :]:
            pairs = zip(self.table[name], self.table[f"{name}_mcse"], strict=True)
            columns[name] = [_with_error(*pair) for pair in pairs]
        columns |= {
            name: [f"{share:.4f}".replace("nan", "-") for share in self.table[name]]
            for name in ("converged", "has_interval")
        }
        shown = {
            name: column for name, column in columns.items() if any(cell == cell and cell != "-" for cell in column)
        }
        return Report.of([self.heading], shown, ["Monte Carlo standard errors are in brackets."])

    def plot(self, ax: Any = None) -> Any:
        """Bias and coverage against n, on a pair of Matplotlib axes, which it returns. One axes gets the bias alone."""
        return plot_study(ax, self.table, LEVEL)


def _with_error(value: float, error: float) -> str:
    if not np.isfinite(value):
        return "-"
    digits = int(np.clip(1 - np.floor(np.log10(error)), 0, 12)) if 0 < error < np.inf else 4
    return f"{value: .{digits}f} ({error:.{digits}f})"


def study(
    model: Model,
    truth: Any,
    *,
    n: Any,
    tosses: Any = None,
    n_replicates: int,
    seed: Seed,
    methods: Mapping[str, Callable] | None = None,
    checkpoint: str | os.PathLike | None = None,
    **options: Any,
) -> Study:
    """Simulate `n_replicates` data sets from `model` at `truth`, for each value of `n`, and fit them.

    `options` are `fit_many`'s, with `executor`. Each of `methods` replaces the fit: it gets a batch of replicates as
    `simulate` returns it, and returns `Fits` or a dict of per-replicate numbers. With `checkpoint`, a folder,
    the same call resumes where an earlier one stopped.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a model, such as fastem.BinomialMixture(2), not {brief(model)}")
    checked, n_replicates = Options(seed=seed, **options), whole_number(n_replicates, "n_replicates")
    _check_methods(methods, options)
    sizes = list(n) if np.iterable(n) and not isinstance(n, str) else [n]
    conditions = [Condition._make([*model._condition(truth, each, tosses), checked.seed]) for each in sizes]
    if not 0 < len(conditions) == len({sum(condition.key) for condition in conditions}):
        raise ValueError(f"n must have one or more values, each with a different total, not {brief(n)}")
    design = conditions[0].design
    fits_in_memory(32 * n_replicates * len(conditions) * design.space.size, "the study's estimates")
    plan = checked.plan(design.layout, n_replicates)
    plan = plan._replace(settings=plan.settings._replace(trace=False))
    names = list(methods or [list(METHODS)[plan.settings.method]])

    store = None
    if checkpoint is not None:
        if seed is None:
            raise ValueError("a study with a checkpoint needs a seed, or it could not resume")
        store = Checkpoint(checkpoint, _settings(model, conditions, tosses, plan, names if methods else None))
    with checked.workers(n_replicates * len(conditions)) as workers:
        finished = _run(conditions, plan, methods, names, store, workers)
    result = _tabulate(conditions, finished, names, f"{model!r}: {n_replicates:,} replicates for each n")
    if plan.settings.tol > 0 and (result.table["converged"] < 1).any():
        warn(
            "Some replicates did not converge. They are kept, and the column 'converged' has their share.",
            ConvergenceWarning,
        )
    return result


def _check_methods(methods: Any, options: dict[str, Any]) -> None:
    if methods is None:
        return
    if (
        not isinstance(methods, Mapping)
        or not methods
        or not all(isinstance(name, str) and callable(f) for name, f in methods.items())
    ):
        raise TypeError(f"methods must be a dict of named functions, not {brief(methods)}")
    if unused := sorted(options.keys() - {"executor", "n_threads", "progress"}):
        raise TypeError(f"methods replaces the fit, so {unused[0]} would have no effect. Pass it inside the functions")


def _settings(
    model: Model, conditions: list[Condition], tosses: Any, plan: Plan, methods: list[str] | None
) -> dict[str, Any]:
    """Everything that shapes the results, in plain JSON types."""
    seed = np.random.SeedSequence(plan.seed) if isinstance(plan.seed, int) else plan.seed
    return {
        "model": {"name": type(model).__name__, **model._settings()},
        "truth": conditions[0].truth.tolist(),
        "n": [condition.key for condition in conditions],
        "tosses": None if tosses is None else np.asarray(tosses).astype(np.int64).tolist(),
        "n_replicates": plan.n_sets,
        "block_sizes": [condition.block_size for condition in conditions],
        "seed": [np.asarray(seed.entropy).tolist(), *seed.spawn_key],
        "methods": methods,
        "method": list(METHODS)[plan.settings.method],
        "tol": plan.settings.tol,
        "max_iter": plan.settings.max_iter,
        "init": None if plan.init is None else plan.init.tolist(),
        "n_starts": plan.n_starts,
    }


def _run(
    conditions: list[Condition],
    plan: Plan,
    methods: Mapping | None,
    names: list[str],
    store: Checkpoint | None,
    workers: Workers,
) -> Finished:
    finished: Finished = {}
    pending = []
    for c, condition in enumerate(conditions):
        for block, first in enumerate(range(0, plan.n_sets, condition.block_size)):
            size = min(condition.block_size, plan.n_sets - first)
            if store is not None and (records := store.load(condition.key, block, names)):
                finished[c, block] = records
                workers.count("fits", size)
            else:
                pending.append((c, block, size))

    def task(i: int) -> tuple:
        c, block, size = pending[i]
        return conditions[c], block, size, *([methods] if methods else [plan, names[0]])

    def finish(i: int, records: dict[str, Record]) -> None:
        c, block, size = pending[i]
        if store is not None:
            store.save(conditions[c].key, block, records)
        finished[c, block] = records
        workers.count("fits", size)

    try:
        if methods and workers.executor is None:  # users' functions need not be safe in threads; their fits use them
            with default_threads(workers.n_threads):
                for i in range(len(pending)):
                    finish(i, apply_methods(*task(i), workers))  # type: ignore[call-arg]
        else:
            run_tasks(apply_methods if methods else fit_block, task, len(pending), finish, workers)
    except MethodError as error:
        error.partial = _tabulate(conditions, finished, names, "The finished blocks of a study") if finished else None
        raise
    return finished


def _tabulate(conditions: list[Condition], finished: Finished, methods: list[str], heading: str) -> Study:
    rows, estimates = [], {}
    for method in methods:
        for c, condition in enumerate(conditions):
            if not (blocks := [finished[key][method] for key in sorted(finished) if key[0] == c]):
                continue
            record = Record.join(blocks)
            record.estimates.setflags(write=False)
            estimates[method, condition.n] = Params(zip(record.names.tolist(), record.estimates, strict=True))
            for p, parameter in enumerate(record.names.tolist()):
                stderr = record.stderr[p] if len(record.stderr) else None
                figures = performance(record.estimates[p], stderr, record.converged, float(record.truth[p]))
                rows.append({"method": method, "n": sum(condition.key), "parameter": parameter, **figures})
    table = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Study(table, Params(estimates), heading)
