"""What all public models share: the way from checked data to a result, and what studies and storage ask of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastem.hints import Floats
from fastem.parallel.tasks import run_tasks
from fastem.parallel.workers import Workers
from fastem.problem.data import Data, Simulator
from fastem.problem.model import Model
from fastem.problem.options import Keywords, Options, new_workers
from fastem.problem.params import Shape
from fastem.problem.problem import Problem
from fastem.results.base import Result
from fastem.search.hints import NO_HINTS, Hints
from fastem.search.solve import solve


class Expectation(NamedTuple):
    """What a mixture's E step gives.

    Attributes
    ----------
    loglik : float
    responsibilities : ndarray of shape (N, K)
        Each row's probability of each component.
    counts : dict
        The expected counts, which go to `m_step`.
    """

    loglik: float
    responsibilities: Floats
    counts: dict[str, Floats]


class Truth(NamedTuple):
    """True parameters, and the problem that they imply."""

    problem: Problem
    theta: np.ndarray


class Condition(NamedTuple):
    """How a study draws its replicates at one sample size."""

    truth: Truth
    sizes: tuple[int, ...]  # n, or each tree's total
    simulator: Simulator
    as_data: Callable[[np.ndarray], np.ndarray]  # from its raw replicates to what `simulate` returns


class PublicModel(Model, ABC):
    @abstractmethod
    def _problem_of(self, shape: Shape) -> Problem:
        """From what its `Storage.shape` gave."""

    @abstractmethod
    def _truth(self, truth: object) -> Truth:
        """Checked."""

    @abstractmethod
    def _condition(self, truth: object, n: object, keywords: Keywords) -> Condition:
        """The `keywords` are those that `simulate` would take."""


class Lead(NamedTuple):
    """In place of `init`: another model's result for the same data, which the default search builds on.

    With a `rival`, the fit is of interest only if it beats that one by the `criterion`.
    """

    fitted: Result
    rival: Result | None = None
    criterion: str = "bic"

    def hints(self, problem: Problem) -> Hints:
        leads, rival = problem.starts.lead_from(self.fitted._problem.starts, self.fitted._theta), self.rival
        if rival is None:
            return Hints(leads)
        price = rival._penalty(self.criterion) / 2 * (problem.space.n_params - rival.n_params)
        return Hints(leads, stakes=rival._gather(lambda solution: solution.best.loglik) + price)


def fit_parts[AnyResult: Result](
    result: type[AnyResult],
    problem: Problem,
    prepare: Callable[[slice, Workers], Data],
    size: tuple[int, int],
    options: Options,
    keywords: Keywords,
) -> AnyResult:
    """Fit data sets that are checked and compressed a part at a time, by prepare(sets, workers).

    `size` is their number, and that of all their values. `options` were made from the call's `keywords`.
    """
    n_sets, n_values = size
    init, hints = keywords.get("init"), NO_HINTS
    if isinstance(init, Lead):
        hints, init = init.hints(problem), None
    options = options.for_data(problem, init, n_sets, n_sets if result._many else None)
    parts = options.parts(problem.space.size, n_values / n_sets)
    with new_workers(keywords, n_sets if result._many else None) as workers:

        def task(part: int) -> tuple:
            sets = parts[part]
            return problem, prepare(sets, workers), options.of_sets(sets), part, hints.take(sets)

        solved = run_tasks(solve, task, [sets.stop - sets.start for sets in parts], workers)
    fitted = result([solution for solutions in solved for solution in solutions])
    fitted._warn()
    return fitted
