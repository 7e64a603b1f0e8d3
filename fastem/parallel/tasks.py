"""Running tasks on threads or on a user's executor, and collecting their results."""

import itertools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any

from fastem.parallel.workers import Outcome, Workers, default_threads

MOST_IN_FLIGHT = 256


def _run_alone(function: Callable[..., Any], arguments: tuple, ticket: str) -> Any:
    """The executor already has a worker for each core. `ticket` keeps Dask from answering with an earlier result."""
    with default_threads(1):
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
                running[executor.submit(_run_alone, function, arguments, uuid.uuid4().hex)] = index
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
    function: Callable[..., Outcome],
    task: Callable[[int], tuple],
    sizes: Sequence[int],
    workers: Workers,
    on_finish: Callable[[int, Outcome], None] | None = None,
    serially: bool = False,
) -> list[Outcome]:
    """function(*task(i), workers) for each task in order, on the executor or else on threads.

    Task i counts as sizes[i] fits. `on_finish` sees each result as it comes. `serially` keeps tasks off threads.
    """
    results: dict[int, Outcome] = {}

    def finish(index: int, result: Outcome) -> None:
        results[index] = result
        if on_finish is not None:
            on_finish(index, result)
        workers.count("fits", sizes[index])

    if workers.executor is not None:
        for index, result in distribute(workers.executor, function, map(task, range(len(sizes)))):
            finish(index, result)
    elif serially:
        with default_threads(workers.n_threads):
            for index in range(len(sizes)):
                finish(index, function(*task(index), workers))
    else:
        workers.map(lambda index: finish(index, function(*task(index), workers)), range(len(sizes)))
    return [results[index] for index in range(len(sizes))]
