"""Fitting many data sets, part by part, on threads or an executor."""

from collections.abc import Callable

import numpy as np

from fastem.engine.contest import Solution
from fastem.engine.data import Data
from fastem.engine.executors import run_tasks
from fastem.engine.problem import Problem
from fastem.engine.search import Plan, search
from fastem.engine.workers import Workers
from fastem.kernels.protocol import IMPOSSIBLE


class ImpossibleDataError(ValueError):
    """The fixed values give some observation probability zero."""


def solve(problem: Problem, data: Data, plan: Plan, part: int, workers: Workers) -> list[Solution]:
    """Fit the data sets of one part. Large ones go singly, so that their starts can race on a sample."""
    if data.n_sets > 1 and plan.n_starts is None and data.is_large(problem.space.size):
        pieces = [data.take(np.array([s])) for s in range(data.n_sets)]
    else:
        pieces = [data]
    solutions = [search(problem, piece, plan, part, workers) for piece in pieces]
    if any(np.count_nonzero(solution.best.status == IMPOSSIBLE) for solution in solutions):
        raise ImpossibleDataError("the fixed values give the data probability zero")
    return solutions


def solve_parts(
    problem: Problem, prepare: Callable[[int], Data], n_parts: int, plan: Plan, workers: Workers
) -> list[Solution]:
    """The solutions of each part in order. prepare(part) gives its data, when its turn comes."""
    parts: list[list[Solution]] = [[]] * n_parts

    def finish(part: int, solutions: list[Solution]) -> None:
        parts[part] = solutions
        workers.count("fits", sum(solution.data.n_sets for solution in solutions))

    run_tasks(solve, lambda part: (problem, prepare(part), plan, part), n_parts, finish, workers)
    return [solution for solutions in parts for solution in solutions]
