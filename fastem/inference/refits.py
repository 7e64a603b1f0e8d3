"""Refitting replicates, which all kinds of bootstrap come down to."""

import functools
from collections.abc import Callable

import numpy as np

from fastem.inputs.checks import fits_in_memory
from fastem.parallel.streams import Entropy, stream, substream
from fastem.parallel.tasks import run_tasks
from fastem.parallel.workers import Workers
from fastem.problem.data import Data, Replicator
from fastem.problem.options import Options
from fastem.problem.problem import Problem
from fastem.problem.solution import Solution
from fastem.search.exploration import SAME_HEIGHT
from fastem.search.hints import NO_HINTS
from fastem.search.solve import solve
from fastem.search.strategy import rearrange
from fastem.solver.protocol import RIDGE

_SAMPLING_ERRORS = 4  # of a difference in log-likelihood, to which a row adds a variance of about 1


def refit_options(solution: Solution, n_replicates: int, seed: Entropy) -> Options:
    """Replicates get as many starts as the fit had, the first of them the estimate, or if it is unrivalled no other."""
    fits_in_memory(n_replicates * 8 * (solution.problem.space.size + 8), "the replicates' estimates")
    options = solution.options._replace(
        trace=False, cautions=(), start=solution.theta, seed=substream(seed, 0), n_sets=n_replicates
    )
    return options._replace(n_starts=1) if _is_unrivalled(solution) else options


def _is_unrivalled(solution: Solution) -> bool:
    """Whether the search of large data met no other maximum that sampling error could put first."""
    if solution.options.n_starts is not None or not solution.problem.is_large(solution.data):
        return False
    behind = (solution.best.loglik - solution.start_logliks) / solution.data.unit
    are_rivals = (abs(behind) > SAME_HEIGHT) & (behind < _SAMPLING_ERRORS * np.sqrt(solution.n_rows))
    return not (are_rivals.any() or solution.agreement.unsure[0] or solution.best.status[0] >= RIDGE)


def _refit_and_match(problem: Problem, options: Options, data: Data, part: int, workers: Workers) -> list[Solution]:
    """With each replicate's components in the order of the start's."""
    solutions = solve(problem, data, options, part, NO_HINTS, workers)
    for solution in solutions:
        rearrange(solution, options.start, np.arange(solution.data.n_sets))
    return solutions


def refitted(
    solution: Solution, options: Options, is_parametric: bool, seed: Entropy, workers: Workers
) -> list[Solution]:
    """Bootstrap replicates of its one data set: drawn from its estimate, or resampled."""
    problem, data = solution.problem, solution.data
    replicates = problem.replicates
    replicator = replicates.simulator(data, solution.theta) if is_parametric else replicates.resampler(data)
    refit = functools.partial(_refit_and_match, problem, options)
    return [each for part in for_replicates(refit, replicator, problem, options, seed, workers) for each in part]


def logliks(solutions: list[Solution]) -> np.ndarray:
    return np.concatenate([solution.logliks for solution in solutions])


def _draw_and_run[Outcome](
    function: Callable[[Data, int, Workers], Outcome],
    replicator: Replicator,
    n: int,
    own: range,
    seed: Entropy,
    part: int,
    workers: Workers,
) -> Outcome:
    data = replicator.draw(n, stream(seed, 1, part))
    return function(data if len(own) == n else data.take(np.array(own)), part, workers)


def for_replicates[Outcome](
    function: Callable[[Data, int, Workers], Outcome],
    replicator: Replicator,
    problem: Problem,
    options: Options,
    seed: Entropy,
    workers: Workers,
    wanted: range | None = None,
) -> list[Outcome]:
    """function(data, part, workers) for each part of the replicates, or of the `wanted` ones among them.

    A part is drawn whole, where it is fitted.
    """
    tasks, wanted = [], wanted or range(options.n_sets)
    for part, sets in enumerate(options.parts(problem.space.size, replicator.values_per_set)):
        if own := range(max(wanted.start, sets.start) - sets.start, min(wanted.stop, sets.stop) - sets.start):
            tasks.append((function, replicator, sets.stop - sets.start, own, seed, part))
    return run_tasks(
        _draw_and_run, tasks.__getitem__, [len(task[3]) for task in tasks], workers, kinds=[0] * len(tasks)
    )


def bootstrap_pvalue(observed: float, replicated: np.ndarray, rounding: float) -> float:
    """The observed statistic counts as one more replicate, so p is never 0 (Davison & Hinkley 1997)."""
    return float(1 + (replicated >= observed - rounding).sum()) / (len(replicated) + 1)


def roundings(solution: Solution) -> np.ndarray:
    """For each data set, the difference of log-likelihood below which it says nothing."""
    return 1e-9 + 2e-13 * abs(solution.best.loglik) + 8 * solution.data.n_obs * solution.options.tol**2


def rounding_of(solution: Solution) -> float:
    return float(roundings(solution)[0])
