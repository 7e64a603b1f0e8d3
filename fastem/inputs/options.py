"""The options of `fit` and `fit_many`, checked."""

from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from fastem.engine.problem import Problem
from fastem.engine.search import Plan
from fastem.engine.solver import Settings
from fastem.engine.workers import Workers
from fastem.inputs.checks import Seed, brief, check_seed, flag, one_of, real_number, whole_number
from fastem.inputs.layout import Layout
from fastem.kernels.protocol import AUTO, EM, HARD

METHODS = {"auto": AUTO, "em": EM, "hard": HARD}
MOST_STARTS, MOST_THREADS = 1_000_000, 1024


class Related(NamedTuple):
    """As `init`: no start, but another model's fit of the same data, for the default search to build on."""

    problem: Problem
    theta: np.ndarray  # (sets, size)


class Options:
    """See docs/reference.md for what each means."""

    def __init__(
        self,
        *,
        method: str = "auto",
        init: Any = None,
        n_starts: int | None = None,
        seed: Seed = 0,
        tol: float = 1e-8,
        max_iter: int = 10_000,
        trace: bool = False,
        n_threads: int | None = None,
        progress: bool | None = None,
        executor: Executor | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            known = ", ".join(Options.__init__.__kwdefaults__ or ())
            raise TypeError(f"{min(unknown)!r} is not an option. The options are {known}")
        self.settings = Settings(
            METHODS[one_of(method, "method", METHODS)],
            real_number(tol, "tol", 1),
            min(whole_number(max_iter, "max_iter", 0), 10**8),
            flag(trace, "trace"),
        )
        self.related = init if isinstance(init, Related) else None
        self.init = None if self.related else init
        self.n_starts = None if n_starts is None else whole_number(n_starts, "n_starts", 1, MOST_STARTS)
        self.seed = check_seed(seed)
        self._running = n_threads, progress, executor
        self.n_threads = None if n_threads is None else whole_number(n_threads, "n_threads", 1, MOST_THREADS)

    def plan(self, layout: Layout, n_sets: int) -> Plan:
        start = None if self.init is None else layout.to_start(self.init)
        return Plan(self.settings, start, self.n_starts or (None if start is None else 1), self.seed, n_sets)

    def workers(self, n_fits: int | None = None) -> Workers:
        return new_workers(*self._running, n_fits)


def new_workers(n_threads: Any, progress: Any, executor: Any, n_fits: int | None) -> Workers:
    """Checked. Progress counts `n_fits`, or else the passes of one fit."""
    if executor is not None and not hasattr(executor, "shutdown"):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, such as client.get_executor(), not {brief(executor)}"
        )
    if executor is not None and n_fits is None:
        raise TypeError("executor is for many fits. To spread one fit over a cluster, give it a Dask array")
    n_threads = None if n_threads is None else whole_number(n_threads, "n_threads", 1, MOST_THREADS)
    return Workers(n_threads, None if progress is None else flag(progress, "progress"), n_fits, executor)
