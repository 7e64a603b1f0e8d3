"""The search's one entrance."""

import numpy as np

from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.problem.options import Options
from fastem.problem.problem import Problem
from fastem.problem.solution import Solution
from fastem.search.hints import Hints
from fastem.search.strategy import search
from fastem.solver.protocol import IMPOSSIBLE


class ImpossibleDataError(ValueError):
    """The fixed values give some observation probability zero."""


def solve(problem: Problem, data: Data, options: Options, part: int, hints: Hints, workers: Workers) -> list[Solution]:
    """Fit the data sets of one part. Large ones go singly, so that their search can begin on a sample."""
    if data.n_sets > 1 and not options.is_plain and problem.is_large(data):
        singly = np.arange(data.n_sets)[:, None]
        pieces = [(data.take(sets), options.of_sets(sets), hints.take(sets)) for sets in singly]
    else:
        pieces = [(data, options, hints)]
    solutions = [search(problem, piece, own, part, known, workers) for piece, own, known in pieces]
    for solution in solutions:
        if np.count_nonzero(solution.best.status == IMPOSSIBLE):
            raise ImpossibleDataError("the fixed values give the data probability zero")
    return solutions
