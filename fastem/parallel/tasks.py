"""Running tasks on threads or on a user's executor, and collecting their results."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from fastem.parallel.workers import Workers, default_threads

MOST_IN_FLIGHT = 256
_TASK_SECONDS = 2.0  # so that a scheduler which takes milliseconds for each keeps hundreds of workers busy


def _run_alone[Outcome](
    function: Callable[..., Outcome], group: list[tuple], ticket: str
) -> tuple[list[Outcome], float]:
    """The results, and the mean seconds of one.

    It uses one thread, as the executor already has a worker for each core.
    The unique `ticket` keeps Dask from answering with an earlier result.
    """
    began = time.perf_counter()
    with default_threads(1):
        results = [function(*arguments, Workers()) for arguments in group]
    return results, (time.perf_counter() - began) / len(group)


def distribute[Outcome](
    executor: Executor, function: Callable[..., Outcome], task: Callable[[int], tuple], kinds: Sequence
) -> Iterator[tuple[int, Outcome]]:
    """Yield (i, function(*task(i), workers)) as each finishes. Tasks are made only as there is room for them.

    Once one of a kind has been timed, short ones are sent in groups, as far as that leaves work for every worker.
    After a failure no more are sent, and those under way are yielded before it is raised.
    """
    room = min(2 * getattr(executor, "_max_workers", MOST_IN_FLIGHT), MOST_IN_FLIGHT)
    n_sent = 0
    seconds = dict.fromkeys(kinds, _TASK_SECONDS)  # of one task of each kind
    running: dict[Future, range] = {}
    failures: dict[int, BaseException] = {}

    def next_group() -> range:
        most = max((len(kinds) - n_sent) // room, 1)
        size = 0
        total_seconds = 0.0
        for kind in kinds[n_sent : n_sent + most]:
            total_seconds += seconds[kind]
            if total_seconds > _TASK_SECONDS:
                break
            size += 1
        return range(n_sent, n_sent + max(size, 1))

    try:
        while True:
            while not failures and n_sent < len(kinds) and len(running) < room:
                group = next_group()
                n_sent = group.stop
                future = executor.submit(_run_alone, function, list(map(task, group)), uuid.uuid4().hex)
                running[future] = group
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                group = running.pop(future)
                if (failure := future.exception()) is None:
                    results, mean = future.result()
                    seconds |= {kinds[index]: mean for index in group}
                    yield from zip(group, results, strict=True)
                else:
                    failures[group.start] = failure
            if failures:
                running = {future: group for future, group in running.items() if not future.cancel()}
    finally:
        for future in running:
            future.cancel()
    if failures:
        raise failures[min(failures)]


def run_tasks[Outcome](
    function: Callable[..., Outcome],
    task: Callable[[int], tuple],
    sizes: Sequence[int],
    workers: Workers,
    on_finish: Callable[[int, Outcome], None] | None = None,
    serially: bool = False,
    kinds: Sequence | None = None,
) -> list[Outcome]:
    """function(*task(i), workers) for each task in order, on the executor or else on threads.

    Task i counts as sizes[i] fits. `on_finish` sees each result as it comes. `serially` keeps tasks off threads.
    An executor may get tasks of equal `kinds` in groups.
    """
    results: dict[int, Outcome] = {}

    def finish(index: int, result: Outcome) -> None:
        results[index] = result
        if on_finish is not None:
            on_finish(index, result)
        workers.count("fits", sizes[index])

    if workers.executor is not None:
        for index, result in distribute(workers.executor, function, task, kinds or range(len(sizes))):
            finish(index, result)
    elif serially:
        with default_threads(workers.n_threads):
            for index in range(len(sizes)):
                finish(index, function(*task(index), workers))
    else:
        workers.map(lambda index: finish(index, function(*task(index), workers)), range(len(sizes)))
    return [results[index] for index in range(len(sizes))]
