"""Running rounds of starts, keeping each data set's best, and confirming it."""

from dataclasses import dataclass

import numpy as np

from fastem.engine.data import Data
from fastem.engine.problem import Problem
from fastem.engine.solver import Climbs, Settings, climb, information_cost
from fastem.engine.workers import Workers, spans
from fastem.kernels.protocol import AUTO, EXPECTED, HARD, RIDGE

LARGEST_INFORMATION = 2000  # free parameters, past which their information matrix is never formed

_NEWTON_COST = 6  # Newton steps are taken throughout if each costs at most this many plain passes
_NEGLIGIBLE_COST, _CHEAP_CHECK = 3e4, 3e7  # in the units of `Data.cost`
_MOST_REBUILDS = 50
_FINALISTS = 3
_ROUND_DOUBLES = 1 << 22


@dataclass
class Solution:
    """The winning climb of each data set."""

    data: Data
    best: Climbs
    start_logliks: np.ndarray  # (sets, starts), NaN where a data set had fewer
    lonely: np.ndarray  # the starts ran out with the best found only once
    checked: bool  # whether the information matrix confirmed the statuses

    def take(self, sets: np.ndarray) -> "Solution":
        return Solution(
            self.data.take(sets), self.best.take(sets), self.start_logliks[sets], self.lonely[sets], self.checked
        )


class Contest:
    """Runs rounds of starts, and keeps each data set's best."""

    best: Climbs

    def __init__(
        self, problem: Problem, data: Data, settings: Settings, workers: Workers, keep_all: bool = False
    ) -> None:
        self.problem, self.data, self.settings, self.workers = problem, data, settings, workers
        self.everyone = np.arange(data.n_sets)
        self.agreeing = np.zeros(data.n_sets, np.int64)
        self.winning_start = np.zeros(data.n_sets, np.int64)
        self.lonely = np.zeros(data.n_sets, bool)
        self._rounds: list[tuple[np.ndarray, np.ndarray]] = []  # the data sets, and their starts' log-likelihoods
        self._all: list[Climbs] | None = [] if keep_all else None
        self._pass_cost = data.cost(problem.space.size, EXPECTED)
        cheap = information_cost(data, problem.space) < _NEWTON_COST * self._pass_cost + _NEGLIGIBLE_COST
        self._newton = settings.method == AUTO and cheap and problem.space.n_params <= LARGEST_INFORMATION

    @property
    def objective(self) -> np.ndarray:
        return self.best.objective if self._rounds else np.full(self.data.n_sets, -np.inf)

    @property
    def _n_starts(self) -> int:
        return sum(logliks.shape[1] for _, logliks in self._rounds)

    def _tie(self, objective: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """Objectives this close are the same maximum."""
        return 1e-13 * abs(objective) + (1e-12 + 4 * self.settings.tol**2) * self.data.n_obs[sets]

    def _start_logliks(self) -> np.ndarray:
        table, used = np.full((self.data.n_sets, self._n_starts), np.nan), 0
        for sets, logliks in self._rounds:
            table[sets, used : used + logliks.shape[1]] = logliks
            used += logliks.shape[1]
        return table

    def n_maxima(self, sets: np.ndarray) -> np.ndarray:
        """How many different heights these data sets' starts have reached."""
        steps = np.diff(np.sort(self._start_logliks()[sets], axis=1), axis=1)
        return 1 + (steps > 1e4 * self._tie(self.objective[sets], sets)[:, None]).sum(axis=1)

    def run(self, sets: np.ndarray, starts: np.ndarray, wanted: np.ndarray | None = None) -> None:
        """Run starts[i, j] on data set sets[i], where `wanted`. The first round must cover every data set."""
        n = starts.shape[1]
        flat, owners = starts.reshape(-1, starts.shape[2]), sets.repeat(n)
        if wanted is not None:
            flat, owners = flat[wanted.ravel()], owners[wanted.ravel()]
        ended = climb(self.data, self.problem, flat, owners, self.settings, self._newton, self.workers)
        if self._all is not None:
            self._all.append(ended)
        if n == 1 and not self._rounds:
            self.best, self.agreeing = ended, self.agreeing + 1
            self._rounds.append((sets, ended.loglik[:, None].copy()))
            return

        wanted = np.ones((len(sets), n), bool) if wanted is None else wanted
        figures = np.full((3, len(sets), n), -np.inf)
        figures[:, wanted] = ended.objective, ended.loglik, ended.status
        objective, loglik, status = figures
        held = self.objective[sets]
        top = np.maximum(objective.max(axis=1), held)
        threshold = top - self._tie(top, sets)
        tied = objective >= threshold[:, None]
        # The first of the tied starts wins, so that rounding does not choose, but a converged one before others.
        merit = tied * (1 + (status <= RIDGE))
        holds = held >= threshold
        held_merit = holds * (1 + (self.best.status[sets] <= RIDGE)) if self._rounds else 0
        wins = merit.max(axis=1) > held_merit
        winners = ended.take((wanted.cumsum().reshape(-1, n) - 1)[np.arange(len(sets)), merit.argmax(axis=1)][wins])
        if self._rounds:
            self.best.put(sets[wins], winners)
        else:
            self.best = winners
        self.agreeing[sets] = self.agreeing[sets] * holds + tied.sum(axis=1)
        self.winning_start[sets[wins]] = self._n_starts + merit.argmax(axis=1)[wins]
        self._rounds.append((sets, np.where(wanted, loglik, np.nan)))

    def run_given(self, start: np.ndarray) -> None:
        if self.settings.method == AUTO and not self._newton:
            start = self.problem.untied(start)
        self.run(self.everyone, start[None, None].repeat(self.data.n_sets, axis=0))

    def run_random(self, sets: np.ndarray, n: int, rng: np.random.Generator) -> None:
        for part in spans(n, max(_ROUND_DOUBLES // (len(sets) * self.problem.space.size), 16)):
            self.run(sets, self.problem.random_starts(self.data, sets, part.stop - part.start, rng))

    def rebuild(self, sets: np.ndarray, whole: bool, rng: np.random.Generator) -> None:
        """Run starts made from the best fits, for as long as they improve them."""
        for _ in range(_MOST_REBUILDS):
            sets = sets[self.best.status[sets] <= RIDGE]
            if not len(sets):
                return
            rebuilt = self.problem.rebuilt_starts(self.data, sets, self.best.theta[sets], whole, rng, self.workers)
            if rebuilt is None or not rebuilt[1].any():
                return
            before = self.objective[sets]
            self.run(sets, *rebuilt)
            sets = sets[self.objective[sets] > before]

    def finalists(self) -> np.ndarray:
        """The best distinct maxima of a sample, while chance could explain their gap."""
        assert self._all is not None
        theta = np.concatenate([ended.theta for ended in self._all])
        objective = np.concatenate([ended.objective for ended in self._all])
        order = np.argsort(-objective, kind="stable")
        objective = objective[order]
        distinct = np.append(True, -np.diff(objective) > self._tie(objective[:1], self.everyone))
        per_row = self.data.n_obs[0] / self.data.n_rows
        close = objective >= objective[0] - per_row * (10 + self.problem.space.n_params / 2)
        return theta[order[distinct & close][:_FINALISTS]]

    def finish(self) -> Solution:
        """Confirm the winners with the information matrix, if they lacked it and it costs less than they did."""
        data, best, settings = self.data, self.best, self.settings
        checked = self._newton
        if not checked and settings.method != HARD and settings.tol > 0:
            spent = self._pass_cost * best.n_passes.mean() * self._n_starts
            affordable = information_cost(data, self.problem.space, data.n_sets) < max(
                spent / 2, _CHEAP_CHECK / data.n_sets
            )
            checked = affordable and self.problem.space.n_params <= LARGEST_INFORMATION
            if checked and len(sets := np.flatnonzero(best.status <= RIDGE)):
                earlier = best.take(sets)
                best.put(sets, climb(data, self.problem, earlier.theta, sets, settings, True, self.workers, earlier))

        if self._n_starts == 1:
            return Solution(data, best, best.loglik[:, None], self.lonely, checked)
        start_logliks = self._start_logliks()
        if checked and not self._newton:
            start_logliks[self.everyone, self.winning_start] = best.loglik
        return Solution(data, best, start_logliks, self.lonely, checked)
