"""Threads, interruption and the progress bar of one public call."""

import contextlib
import contextvars
import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor, wait
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

lazy from tqdm.auto import tqdm

_PATIENCE = 2.0  # seconds before an unrequested bar appears
_CGROUPS = "/sys/fs/cgroup"
_default_threads: ContextVar[int | None] = ContextVar("default_threads", default=None)


def usable_cores() -> int:
    """Those that the process may run on, within a container's quota and any limit that the environment sets."""
    cores = os.process_cpu_count() or 1
    if quota := cpu_quota(_CGROUPS):
        cores = min(cores, quota)
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        limit = os.environ.get(name, "").partition(",")[0].strip()
        if limit.isdecimal() and int(limit) > 0:
            cores = min(cores, int(limit))
    return cores


@functools.cache
def cpu_quota(root: str) -> int | None:
    """The cores' worth of time that a Linux control group allows, rounded up."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # versions 2 and 1
        with contextlib.suppress(OSError, ValueError):  # no limit is "max", or -1
            quota, period = map(int, " ".join(Path(root, name).read_text() for name in names).split())
            return -(-quota // period) if quota > 0 else None
    return None


@contextlib.contextmanager
def default_threads(n: int | None) -> Iterator[None]:
    """Calls made within, on this thread, use n threads unless they say otherwise. None changes nothing."""
    token = _default_threads.set(n or _default_threads.get())
    try:
        yield
    finally:
        _default_threads.reset(token)


@functools.cache
def _pool(n_helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_helpers, thread_name_prefix="fastem")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pools but not their threads


def _run_if_any(job: list[Callable[[], None]]) -> None:
    for work in job[:1]:  # a copy, as the caller may empty `job` at any moment
        work()


class Workers:
    """Runs pieces of work on threads. The pieces never depend on the threads, so neither does a result."""

    def __init__(
        self,
        n_threads: int | None = None,
        progress: bool | None = False,
        total: int | None = None,
        executor: Executor | None = None,
    ) -> None:
        self._n_threads = n_threads or _default_threads.get()
        self.executor = executor  # where whole tasks go instead, if anywhere
        self._cancelled = False
        self._lock = threading.Lock()
        self._forced = progress
        self._total = total
        self._unit = "passes" if total is None else "fits"
        self._show_at = time.monotonic() + {True: 0.0, None: _PATIENCE, False: float("inf")}[progress]
        self._done = 0
        self._bar: tqdm | None = None

    @property
    def n_threads(self) -> int:
        self._n_threads = self._n_threads or usable_cores()
        return self._n_threads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def map[Item, Outcome](self, function: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """Results in order. The caller works too, so nested calls cannot deadlock and Ctrl-C is seen."""
        if len(items) == 1:
            self.check()
            return [function(items[0])]
        results: list[Any] = [None] * len(items)
        indices = itertools.count()  # shared by the threads, so that each item is taken once
        failures: dict[int, BaseException] = {}

        def work() -> None:
            index = 0
            try:
                while not failures and (index := next(indices)) < len(items):
                    self.check()
                    results[index] = function(items[index])
            except BaseException as error:
                failures[index] = error
                if not isinstance(error, Exception):  # such as Ctrl-C
                    self._cancelled = True

        helpers = []
        job = [work]
        with contextlib.suppress(RuntimeError):  # no threads start once the main one has ended
            for _ in range(min(self.n_threads, len(items)) - 1):
                helpers.append(_pool(self.n_threads - 1).submit(contextvars.copy_context().run, _run_if_any, job))
        try:
            work()
            wait([helper for helper in helpers if not helper.cancel()])
        except BaseException:
            self._cancelled = True
            raise
        finally:
            job.clear()  # a cancelled helper stays queued while the pool is busy, and must not keep the data alive
        if failures:  # an interruption first, and otherwise the failure that one thread would have met
            interrupted = [index for index, error in failures.items() if not isinstance(error, Exception)]
            raise failures[min(interrupted or failures)]
        return results

    def check(self) -> None:
        """Called between kernels: ends this thread's work once the call has been interrupted."""
        if self._cancelled:
            raise CancelledError

    def skip(self, amount: int) -> None:
        """Take fits that are not needed after all out of the bar's total."""
        with self._lock:
            if self._total:
                self._total -= amount
            if self._bar is not None:
                self._bar.total = self._total

    def count(self, unit: str, amount: int) -> None:
        """Report finished work. The bar follows "fits" if their total is known, and otherwise "passes"."""
        if unit != self._unit:
            return
        if unit == "passes" and self._bar is None and time.monotonic() < self._show_at:
            self._done += amount  # without the lock: a count of passes may lose one
            return
        with self._lock:
            self._done += amount
            if self._bar is not None:
                self._bar.update(amount)
            elif time.monotonic() >= self._show_at and sys.stderr is not None:
                hidden = False if self._forced or "ipykernel" in sys.modules else None  # None: unless a terminal
                self._bar = tqdm(
                    total=self._total,
                    initial=self._done,
                    unit=f" {unit}",
                    disable=hidden,
                    leave=False,
                    smoothing=0,  # the mean pace predicts the time left best
                )


def spans(total: int, size: int) -> list[slice]:
    """Cut range(total) into equal pieces of at most `size`."""
    if total <= size:
        return [slice(0, total)]
    n = max(1, -(-total // max(size, 1)))
    return [slice(total * i // n, total * (i + 1) // n) for i in range(n)]
