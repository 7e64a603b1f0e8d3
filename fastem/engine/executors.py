"""Running tasks on a user's executor."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any

from fastem.engine.allocator import keeping_freed_memory
from fastem.engine.workers import Workers, default_threads

MOST_IN_FLIGHT = 256


def _run_alone(function: Callable[..., Any], arguments: tuple) -> Any:
    """The executor already has a worker for each core."""
    with default_threads(1), keeping_freed_memory():
        return function(*arguments, Workers())


def distribute(executor: Executor, function: Callable[..., Any], tasks: Iterable[tuple]) -> Iterator[tuple[int, Any]]:
    """Yield (i, function(*tasks[i], workers)) as each finishes. Tasks are made only as there is room for them.

    After a failure no more are sent, and those under way are yielded before it is raised.
    """
    room = min(2 * getattr(executor, "_max_workers", MOST_IN_FLIGHT), MOST_IN_FLIGHT)
    waiting: Iterator[tuple[int, tuple]] = enumerate(tasks)
    running: dict[Future, int] = {}
    failures: dict[int, BaseException] = {}
    try:
        while True:
            for index, arguments in itertools.islice(waiting, 0 if failures else room - len(running)):
                running[executor.submit(_run_alone, function, arguments)] = index
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index = running.pop(future)
                if (failure := future.exception()) is None:
                    yield index, future.result()
                else:
                    failures[index] = failure
            if failures:
                running = {future: index for future, index in running.items() if not future.cancel()}
    finally:
        for future in running:
            future.cancel()
    if failures:
        raise failures[min(failures)]


def run_tasks(
    function: Callable[..., Any],
    task: Callable[[int], tuple],
    n_tasks: int,
    finish: Callable[[int, Any], None],
    workers: Workers,
) -> None:
    """finish(i, function(*task(i), workers)) for each task, in any order, on the executor or else on threads."""
    if workers.executor is None:
        workers.map(lambda i: finish(i, function(*task(i), workers)), range(n_tasks))
    else:
        for index, result in distribute(workers.executor, function, map(task, range(n_tasks))):
            finish(index, result)
