"""The search for the highest maximum: which starts to run, and when to trust the best."""

import functools
from typing import NamedTuple

import numpy as np

from fastem.engine.contest import Contest, Solution
from fastem.engine.data import Data
from fastem.engine.problem import Problem
from fastem.engine.sampling import Entropy, stream
from fastem.engine.solver import Settings
from fastem.engine.workers import Workers, spans
from fastem.kernels.lanes import LANES
from fastem.kernels.protocol import COUNTS, EXPECTED, RIDGE

_STARTS = 100  # in a round, for one small data set; dear passes get down to one block of lanes
_ROUND_COST = 2e8  # of one pass for each start, in the units of `Data.cost`
_EARNED_ROUNDS, _MOST_ROUNDS = 4, 10
_AGREEING = 3  # starts that must reach the best
_PART_DOUBLES, _PART_VALUES = 1 << 16, 1 << 22


class Plan(NamedTuple):
    settings: Settings
    init: np.ndarray | None
    n_starts: int | None  # None: as many as it takes
    seed: Entropy
    n_sets: int  # in the whole call

    def parts(self, size: int, values_per_set: float) -> list[slice]:
        """The data sets in groups that are prepared and searched together, whoever does the work."""
        most = _PART_DOUBLES // size // (1 if self.n_starts == 1 else 8)
        return spans(self.n_sets, int(min(most, _PART_VALUES / values_per_set)))


def search(problem: Problem, data: Data, plan: Plan, part: int, workers: Workers) -> Solution:
    """Fit every data set of `data`, which is this `part` of the plan's."""
    contest = Contest(problem, data, plan.settings, workers)
    if plan.init is not None:
        contest.run_given(plan.init)
    if plan.n_starts is None:
        _explore(contest, plan.n_sets, stream(plan.seed, part))
    elif n_random := plan.n_starts - (plan.init is not None):
        contest.run_random(contest.everyone, n_random, stream(plan.seed, part))
    solution = contest.finish()
    if plan.init is None or plan.n_starts != 1:
        moved = contest.everyone if plan.init is None else np.flatnonzero(contest.winning_start > 0)
        rearrange(problem, solution, plan.init, moved)
    return solution


def rearrange(problem: Problem, solution: Solution, guide: np.ndarray | None, sets: np.ndarray) -> None:
    """Put the components of these fits in their canonical order, or in the order nearest to `guide`."""
    best = solution.best
    order = problem.arrangement(best.theta, solution.data, guide)
    if order is not None:
        best.theta[sets] = np.take_along_axis(best.theta, order, axis=1)[sets]
        if best.paths is not None:
            for s in sets:
                best.paths[s][:, 1:] = best.paths[s][:, 1 + order[s]]


def _explore(contest: Contest, n_sets: int, rng: np.random.Generator) -> None:
    problem, data = contest.problem, contest.data
    if problem.is_concave(data):
        # Where nothing is hidden, one EM step from anywhere is exact.
        space = problem.space
        centre = space.normalise(np.ones((data.n_sets, space.size)))
        counts = data.expect(centre, contest.everyone, contest.workers)[:, None, COUNTS:]
        contest.run(contest.everyone, space.normalise(counts + space.pseudocount))
    elif data.is_large(problem.space.size):
        workers = contest.workers if data.is_at_hand else None
        race = functools.partial(_race, problem, contest.settings._replace(trace=False), n_sets, rng, workers)
        finalists, contest.lonely = data.on_sample(race, problem.space.size, rng)
        contest.run(contest.everyone, finalists[None])
        if data.is_at_hand:  # the sample may have missed a rare component
            contest.rebuild(contest.everyone, True, rng)
    else:
        _run_rounds(contest, n_sets, rng)


def _race(
    problem: Problem, settings: Settings, n_sets: int, rng: np.random.Generator, workers: Workers | None, sample: Data
) -> tuple[np.ndarray, np.ndarray]:
    heat = Contest(problem, sample, settings, workers or Workers(), keep_all=True)
    _run_rounds(heat, n_sets, rng)
    return heat.finalists(), heat.lonely


def _run_rounds(contest: Contest, n_sets: int, rng: np.random.Generator) -> None:
    """Rounds of random and rebuilt starts, until several agree on the best."""
    problem, data = contest.problem, contest.data
    affordable = _ROUND_COST / data.cost(problem.space.size, EXPECTED)
    n = int(max(min(_STARTS, max(affordable, LANES), 20 * _STARTS / n_sets), problem.few_starts))
    sets, earned = contest.everyone, min(_EARNED_ROUNDS, affordable / n)
    for done in range(1, _MOST_ROUNDS + 1):
        before = contest.objective[sets]
        contest.run_random(sets, n, rng)
        contest.rebuild(sets[contest.objective[sets] > before], False, rng)
        # Agreement is no proof where maxima are many, so each one met earns another round.
        unsure = (contest.agreeing[sets] < _AGREEING) | (np.minimum(contest.n_maxima(sets), earned) > done)
        sets = sets[unsure & (contest.best.status[sets] <= RIDGE)]  # if the best did not converge, none will
        if not len(sets):
            return
    contest.lonely[sets] = contest.agreeing[sets] == 1
