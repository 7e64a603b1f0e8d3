"""Climbing from many starts, keeping each data set's best, and confirming it."""

import numpy as np

from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.problem.options import Options
from fastem.problem.problem import Problem
from fastem.problem.solution import Agreement, Solution, joined, ranks_within
from fastem.search.climber import CHILDREN, Climber, Entry
from fastem.solver.ascents import Ascents
from fastem.solver.driver import information_cost
from fastem.solver.protocol import EXPECTED, HARD, PAUSED, RIDGE

AGREEING = 3  # independent runs that must reach the best

_CHEAP_CHECK = 3e7  # in the units of `Likelihood.cost`


class MultiStart:
    """Ascents from rounds of starts, and keeps each data set's best.

    With `racing`, only each data set's winner need go on to `tol`, in `finish`. A data set gets at most `limit` starts.
    """

    best: Ascents

    def __init__(
        self,
        problem: Problem,
        data: Data,
        options: Options,
        workers: Workers,
        racing: bool = False,
        limit: int | None = None,
    ) -> None:
        self.climber = Climber(problem, data, options, workers, racing)
        self.problem, self.data, self.options, self.workers, self.limit = problem, data, options, workers, limit
        self.everyone = np.arange(data.n_sets)
        self.winning_start = self.everyone.copy()  # counted over all data sets
        self._start_sets: list[np.ndarray] = []
        self._start_logliks: list[np.ndarray] = []
        self._all: list[Ascents] = []
        self._n_passes: list[np.ndarray] = []
        self.pass_cost = data.cost(problem.space.size, EXPECTED)

    @property
    def objective(self) -> np.ndarray:
        return self.best.objective if self._start_sets else np.full(self.data.n_sets, -np.inf)

    @property
    def n_started(self) -> np.ndarray:
        return np.bincount(np.concatenate([self.everyone[:0], *self._start_sets]), minlength=self.data.n_sets)

    @property
    def is_at_maximum(self) -> np.ndarray:
        """False where the best start ran out of iterations or ended on a saddle, as others then will."""
        return (self.best.status <= RIDGE) | (self.best.status == PAUSED)

    @property
    def has_collapsed(self) -> np.ndarray:
        """Where the best so far is no estimate, however many runs reach it."""
        collapse = self.problem.collapse
        return np.zeros(self.data.n_sets, bool) if collapse is None else collapse.has_collapsed(self.best.theta)

    def _rounding(self, objective: np.ndarray) -> np.ndarray:
        return 1e-13 * abs(objective) + (1e-12 + 4 * self.options.tol**2) * self.data.n_obs

    @property
    def resolution(self) -> np.ndarray:
        """For each data set, the difference in objective below which two maxima count as one."""
        return 10 * (self.climber.margin * self.unit + self._rounding(self.objective))

    def agreement(self, heights: np.ndarray, sets: np.ndarray | slice = slice(None), slack: float = 0) -> Agreement:
        """From the objective at which each run ended, (sets, runs), with -inf for a run that was not made."""
        least = self.objective - np.maximum(self.resolution, slack * self.unit)
        n_runs, n_agreeing = np.isfinite(heights).sum(axis=1), (heights >= least[sets, None]).sum(axis=1)
        return Agreement(n_runs, n_agreeing, (n_agreeing < AGREEING) & (2 * n_agreeing <= n_runs))

    @property
    def unit(self) -> np.ndarray:
        return self.climber.unit

    def within_limit(self, sets: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Those of the `wanted` starts (runs, n) that the limit leaves room for. `sets` is sorted."""
        if self.limit is None:
            return wanted
        owners, allowed = sets.repeat(wanted.sum(axis=1)), wanted.copy()
        allowed[wanted] = self.n_started[owners] + ranks_within(owners) < self.limit
        return allowed

    def fresh(self, sets: np.ndarray, n: int, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
        """n starts for each of these data sets that owe nothing to other starts, and whether they are merely random."""
        probing = self.problem.probing
        theta = None if probing is None else probing.partitions(self.data, sets, n, rng, self.workers)
        return (self.problem.starts.random(self.data, sets, n, rng), True) if theta is None else (theta, False)

    def climb_given(self, start: np.ndarray) -> None:
        """Climb from one start on every data set, all the way."""
        self._keep(self.everyone, self._handicapped(self.climber.from_given(start), self.everyone))

    def climb(
        self,
        sets: np.ndarray,
        starts: np.ndarray,
        wanted: np.ndarray | None = None,
        bars: np.ndarray | None = None,
        entry: Entry = CHILDREN,
    ) -> np.ndarray:
        """Move starts[i, j], where `wanted`, up the likelihood of data set sets[i], and return their objectives.

        Row i is one run, whose best so far is bars[i]. Without `bars`, the starts do not race each other.
        The first round must cover every data set.
        """
        runs, places = np.nonzero(np.ones(starts.shape[:2], bool) if wanted is None else wanted)
        objectives = np.full(starts.shape[:2], -np.inf)
        if not len(runs):
            return objectives
        owners = sets[runs]
        if self.climber.racing and bars is not None:
            ended = self.climber.race(starts[runs, places], owners, np.ascontiguousarray(runs), bars, entry)
        else:
            ended = self.climber.to_the_end(starts[runs, places], owners)
        if self.problem.has_handicaps:
            self._rerun_outrun(ended, runs, owners)
            ended = self._handicapped(ended, owners)
        if self.problem.collapse is not None:
            self._confirm_leaders(ended, owners)
        starts[runs, places], objectives[runs, places] = ended.theta, ended.objective
        self._keep(owners, ended)
        return objectives

    def _handicapped(self, ended: Ascents, sets: np.ndarray) -> Ascents:
        if not self.problem.has_handicaps:
            return ended
        return ended._replace(objective=ended.objective - self._handicaps(ended, sets))

    def _handicaps(self, ended: Ascents, sets: np.ndarray) -> np.ndarray:
        return self.problem.handicaps(ended.theta, (self.data.n_obs / self.unit)[sets]) * self.unit[sets]

    def _rerun_outrun(self, ended: Ascents, runs: np.ndarray, sets: np.ndarray) -> None:
        """A race knows no handicaps, so the starts that lost to one with a handicap go on, each against itself."""
        has_handicap = self._handicaps(ended, sets) > 0
        outrun = np.flatnonzero((ended.status == PAUSED) & ~has_handicap & np.isin(runs, runs[has_handicap]))
        if len(outrun):
            ended.put(outrun, self.climber.race_alone(ended.take(outrun), sets[outrun]))

    def _confirm_leaders(self, ended: Ascents, sets: np.ndarray) -> None:
        """A paused start may be about to collapse, so it goes to the end before it displaces its data set's best."""
        while True:
            leaders = self._winners(sets, ended)
            leaders = leaders[leaders >= 0]
            if not len(leaders := leaders[ended.status[leaders] == PAUSED]):
                return
            resumed = self.climber.resume(ended.take(leaders), sets[leaders], self.climber.converges_by_newton)
            ended.put(leaders, self._handicapped(resumed, sets[leaders]))

    def _keep(self, sets: np.ndarray, ended: Ascents) -> None:
        n_earlier = sum(map(len, self._start_sets))
        if not n_earlier and len(sets) == self.data.n_sets:
            self.best = ended
        else:
            winners = self._winners(sets, ended)
            won = np.flatnonzero(winners >= 0)
            if n_earlier:
                self.best.put(won, ended.take(winners[won]))
            else:
                self.best = ended.take(winners)
            self.winning_start[won] = n_earlier + winners[won]
        self._start_sets.append(sets)
        if self.problem.symmetry is None and self.limit != 1:
            self._all.append(ended.take(np.arange(len(sets))))
        self._start_logliks.append(ended.loglik.copy())
        self._n_passes.append(ended.n_passes.copy())

    def ties(self) -> tuple[np.ndarray, Ascents]:
        """The isolated maxima that are as high as the best of their data set, if that is one too, and those sets."""
        sets, ended = joined(self._start_sets), Ascents.concatenate(self._all)
        threshold = self.objective - 10 * self._rounding(self.objective)
        tied = np.flatnonzero(
            (ended.objective >= threshold[sets]) & (ended.status < RIDGE) & (self.best.status < RIDGE)[sets]
        )
        return sets[tied], ended.take(tied)

    def _winners(self, sets: np.ndarray, ended: Ascents) -> np.ndarray:
        """For each data set, the ascent that displaces its best, or -1.

        The first of those that tie wins, so that rounding does not choose, but a converged one before others.
        """
        top = self.objective.copy()
        np.maximum.at(top, sets, ended.objective)
        threshold = top - self._rounding(top)
        winners, is_kept = np.full(self.data.n_sets, -1), self.objective >= threshold
        # Each of these overrules the one before: an ascent that ties, the best so far, and the same two if converged.
        is_tied = ended.objective >= threshold[sets]
        for is_eligible in (is_tied, is_tied & (ended.status <= RIDGE)):
            eligible = np.flatnonzero(is_eligible)[::-1]  # so that the first is written last
            winners[sets[eligible]] = eligible
            if self._start_sets:
                winners[is_kept] = -1
                is_kept &= self.best.status <= RIDGE
        return winners

    def _resume(self, sets: np.ndarray, newton: bool) -> None:
        if len(sets):
            ended = self.climber.resume(self.best.take(sets), sets, newton)
            self.best.put(sets, self._handicapped(ended, sets))

    def finish(self, agreement: Agreement) -> Solution:
        """Take the winners to `tol`, and confirm them with the information matrix if it costs less than they did."""
        data, best, options = self.data, self.best, self.options
        checked = self.climber.converges_by_newton
        if self.climber.racing:
            pending = self.is_at_maximum if checked and not self.climber.finds_by_newton else best.status == PAUSED
            self._resume(np.flatnonzero(pending), checked)
        if not checked and options.method != HARD and options.tol > 0 and self.problem.space.has_information:
            spent = self.pass_cost * int(joined(self._n_passes).sum())
            cost = data.n_sets * information_cost(data, self.problem.space, data.n_sets)
            if checked := cost < max(spent / 8, _CHEAP_CHECK):
                self._resume(np.flatnonzero(best.status <= RIDGE), True)
        start_sets, start_logliks = joined(self._start_sets), joined(self._start_logliks)
        start_logliks[self.winning_start] = best.loglik
        return Solution(self.problem, options, data, best, start_sets, start_logliks, agreement, checked)
