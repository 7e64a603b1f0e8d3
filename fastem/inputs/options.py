"""The options of `fit` and `fit_many`, checked."""

from typing import Any

from fastem.engine.search import Plan
from fastem.engine.solver import Settings
from fastem.engine.workers import Workers
from fastem.inputs.checks import Seed, check_seed, flag, one_of, real_number, whole_number
from fastem.inputs.layout import Layout
from fastem.kernels.protocol import AUTO, EM, HARD

METHODS = {"auto": AUTO, "em": EM, "hard": HARD}
MOST_STARTS, MOST_THREADS = 1_000_000, 1024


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
    ) -> None:
        self.settings = Settings(
            METHODS[one_of(method, "method", METHODS)],
            real_number(tol, "tol", 1),
            min(whole_number(max_iter, "max_iter", 0), 10**8),
            flag(trace, "trace"),
        )
        self.init = init
        self.n_starts = None if n_starts is None else whole_number(n_starts, "n_starts", 1, MOST_STARTS)
        self.seed = check_seed(seed)
        self.n_threads = None if n_threads is None else whole_number(n_threads, "n_threads", 1, MOST_THREADS)
        self.progress = None if progress is None else flag(progress, "progress")

    def plan(self, layout: Layout, n_sets: int) -> Plan:
        start = None if self.init is None else layout.to_start(self.init)
        return Plan(self.settings, start, self.n_starts or (None if start is None else 1), self.seed, n_sets)

    def workers(self, total: int | None = None) -> Workers:
        """Progress counts `total` fits, or else the passes of one."""
        return Workers(self.n_threads, self.progress, total, "passes" if total is None else "fits")
