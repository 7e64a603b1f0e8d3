"""The solver's one entrance."""

import numpy as np

from fastem.parallel.workers import Workers
from fastem.search.strategy import search
from fastem.solver.data import Data
from fastem.solver.driver import Driver
from fastem.solver.options import Options
from fastem.solver.problem import Problem
from fastem.solver.protocol import HARD, IMPOSSIBLE
from fastem.solver.solution import Solution


class ImpossibleDataError(ValueError):
    """The fixed values give some observation probability zero."""


def solve(
    problem: Problem, data: Data, options: Options, part: int, leads: np.ndarray | None, workers: Workers
) -> list[Solution]:
    """Fit the data sets of one part. Large ones go singly, so that their search can begin on a sample."""
    if data.n_sets > 1 and not options.is_plain and data.is_large(problem.space.size):
        singly = np.arange(data.n_sets)[:, None]
        pieces = [(data.take(sets), None if leads is None else leads[sets]) for sets in singly]
    else:
        pieces = [(data, leads)]
    solutions = [search(Driver(problem, piece, options, workers), part, own) for piece, own in pieces]
    for solution in solutions:
        if np.count_nonzero(solution.best.status == IMPOSSIBLE):
            raise ImpossibleDataError("the fixed values give the data probability zero")
        if not solution.data.is_at_hand:
            has_errors = options.method != HARD and problem.space.has_information
            solution.data.remember(solution.theta, has_errors)
    return solutions
