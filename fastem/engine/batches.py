"""Fitting many data sets, part by part, on threads or an executor."""

from collections.abc import Callable

import numpy as np

from fastem.engine.data import Data
from fastem.engine.executors import run_tasks
from fastem.engine.multistart import Solution
from fastem.engine.problem import Problem
from fastem.engine.search import Plan, search
from fastem.engine.workers import Workers
from fastem.kernels.protocol import IMPOSSIBLE


class ImpossibleDataError(ValueError):
    """The fixed values give some observation probability zero."""


def solve(
    problem: Problem, data: Data, plan: Plan, part: int, leads: np.ndarray | None, workers: Workers
) -> list[Solution]:
    """Fit the data sets of one part. Large ones go singly, so that their search can begin on a sample."""
    if data.n_sets > 1 and not plan.is_plain and data.is_large(problem.space.size):
        singly = np.arange(data.n_sets)[:, None]
        pieces = [(data.take(sets), None if leads is None else leads[sets]) for sets in singly]
    else:
        pieces = [(data, leads)]
    solutions = [search(problem, piece, plan, part, workers, own) for piece, own in pieces]
    if any(np.count_nonzero(solution.best.status == IMPOSSIBLE) for solution in solutions):
        raise ImpossibleDataError("the fixed values give the data probability zero")
    return solutions


def solve_parts(
    problem: Problem,
    prepare: Callable[[slice], Data],
    parts: list[slice],
    plan: Plan,
    leads: np.ndarray | None,
    workers: Workers,
) -> list[Solution]:
    """The solutions of each part in order. prepare(sets) gives a part's data, when its turn comes."""
    solved: list[list[Solution]] = [[]] * len(parts)

    def task(part: int) -> tuple:
        return problem, prepare(parts[part]), plan, part, None if leads is None else leads[parts[part]]

    def finish(part: int, solutions: list[Solution]) -> None:
        solved[part] = solutions
        workers.count("fits", sum(solution.data.n_sets for solution in solutions))

    run_tasks(solve, task, len(parts), finish, workers)
    return [solution for solutions in solved for solution in solutions]
