"""Threads, interruption and the progress bar of one public call."""

import contextlib
import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any, Self, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_PATIENCE = 2.0  # seconds before an unrequested bar appears
_default_threads: ContextVar[int | None] = ContextVar("default_threads", default=None)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def default_threads(n: int) -> Iterator[None]:
    """Calls made within, on this thread, use n threads unless they say otherwise."""
    token = _default_threads.set(n)
    try:
        yield
    finally:
        _default_threads.reset(token)


@functools.cache
def _pool(n_helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_helpers, thread_name_prefix="fastem")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pools but not their threads


class Workers:
    """Runs pieces of work on threads. The pieces never depend on the threads, so neither does a result."""

    def __init__(
        self,
        n_threads: int | None = None,
        progress: bool | None = False,
        total: int | None = None,
        executor: Executor | None = None,
    ) -> None:
        self.n_threads = n_threads or _default_threads.get() or usable_cores()
        self.executor = executor  # where whole tasks go instead, if anywhere
        self._cancelled = False
        self._lock = threading.Lock()
        self._forced, self._total, self._unit = progress, total, "passes" if total is None else "fits"
        self._show_at = time.monotonic() + {True: 0.0, None: _PATIENCE, False: float("inf")}[progress]
        self._done = 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def map(self, function: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """Results in order. The caller works too, so nested calls cannot deadlock and Ctrl-C is seen."""
        if len(items) == 1:
            self.check()
            return [function(items[0])]
        results: list[Any] = [None] * len(items)
        tickets = itertools.count()
        failures: dict[int, BaseException] = {}

        def work() -> None:
            index = 0
            try:
                while not failures and (index := next(tickets)) < len(items):
                    self.check()
                    results[index] = function(items[index])
            except BaseException as error:
                failures[index] = error
                self._cancelled |= not isinstance(error, Exception)

        helpers = [_pool(self.n_threads - 1).submit(work) for _ in range(min(self.n_threads, len(items)) - 1)]
        try:
            work()
            wait([helper for helper in helpers if not helper.cancel()])
        except BaseException:
            self._cancelled = True
            raise
        if failures:  # an interruption first, and otherwise the failure that one thread would have met
            raise min(failures.items(), key=lambda failure: (isinstance(failure[1], Exception), failure[0]))[1]
        return results

    def check(self) -> None:
        """Called between kernels: ends this thread's work once the call has been interrupted."""
        if self._cancelled:
            raise CancelledError

    def count(self, unit: str, amount: int) -> None:
        """Report finished work. The bar follows "fits" if their total is known, and otherwise "passes"."""
        if unit != self._unit:
            return
        with self._lock:
            self._done += amount
            if self._bar is not None:
                self._bar.update(amount)
            elif time.monotonic() >= self._show_at:
                from tqdm.auto import tqdm

                hidden = False if self._forced or "ipykernel" in sys.modules else None  # None: unless a terminal
                self._bar = tqdm(total=self._total, initial=self._done, unit=f" {unit}", disable=hidden, leave=False)


def spans(total: int, size: int) -> list[slice]:
    """Cut range(total) into equal pieces of at most `size`."""
    n = max(1, -(-total // max(size, 1)))
    return [slice(total * i // n, total * (i + 1) // n) for i in range(n)]
