"""How hard to search: scouts first, and where they leave doubt, independent runs until several agree."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastem.problem.solution import Agreement
from fastem.search.climber import PROBES, scouts
from fastem.search.evolution import FULL_GENERATION, Evolution, Runs
from fastem.search.hints import Hints
from fastem.search.multistart import AGREEING, MultiStart
from fastem.simd.elementary import LEAST_POSSIBLE
from fastem.solver.likelihood import LARGEST_WIDE

SAME_HEIGHT = 0.01  # runs agree if their log-likelihoods are this close
_FEWEST_CHILDREN, _FEWEST_LED_CHILDREN, _PARAMETERS_PER_CHILD = 12, 7, 5  # a run that begins at a lead needs fewer
# Runs that disagree go on to this many, and to more for each tenfold of their typical gap.
_MOST_RUNS, _RUNS_PER_DECADE = 10, 6
# Where a pass takes about a millisecond or more, in the units of `Likelihood.cost`, the search is cut down.
_COSTLY_PASS, _COSTLY_CHILDREN, _MOST_COSTLY_RUNS = 2e7, 8, 5
_CHEAP_PASS = 3e5
LEFT_BY_SCOUTS, _LEFT_BY_RUNS = 0.5, 0.15  # shares of `chance` that more search does not gain


class Scouting(NamedTuple):
    """What a first look at each data set found."""

    agreement: Agreement
    is_clear: np.ndarray
    theta: np.ndarray  # (sets, n, size): where the scouts ended
    objective: np.ndarray  # (sets, n)


class Exploration:
    """The default search of the data sets of `starts`."""

    def __init__(self, starts: MultiStart, hints: Hints, rng: np.random.Generator) -> None:
        self.starts, self.leads, self._goals, self.rng = starts, hints.leads, hints.goals, rng
        self._size, self._stakes = starts.problem.space.size, hints.stakes
        # Empty lanes cost as much as full ones, so a few data sets get enough starts to fill them.
        self._free_lanes = FULL_GENERATION // starts.options.n_sets if self._size <= LARGEST_WIDE else 0
        self._set_effort()

    def _set_effort(self, n_runs: int | None = None) -> None:
        """A search that is cut down to this many runs has small generations too."""
        starts = self.starts
        self._cut_to = n_runs = n_runs or (_MOST_COSTLY_RUNS if starts.pass_cost > _COSTLY_PASS else None)
        vars(self).pop("evolution", None)
        called_for = min(starts.problem.space.n_params // _PARAMETERS_PER_CHILD, FULL_GENERATION)
        least = _FEWEST_CHILDREN if self.leads is None else _FEWEST_LED_CHILDREN
        self._n_children = _COSTLY_CHILDREN if n_runs else max(called_for, self._free_lanes, least)
        self._has_large_generations = 2 * self._n_children >= FULL_GENERATION
        self._patience = 2 if self._has_large_generations else 1  # once runs have disagreed

    @cached_property
    def evolution(self) -> Evolution:
        return Evolution(self.starts, self._n_children, self.rng)

    @cached_property
    def chance(self) -> np.ndarray:
        """A difference in log-likelihood that noise alone could make."""
        return self.starts.unit * (10 + self.starts.problem.space.n_params / 2)

    def search(self) -> Agreement:
        scouting = self.scout()
        needs_runs = self.starts.is_at_maximum & (~scouting.is_clear | (self.starts.limit is not None))
        if len(sets := np.flatnonzero(needs_runs)):
            settled = self.run_until_agreed(self.best_of(scouting, sets))
            for field, values in zip(scouting.agreement, settled, strict=True):
                field[sets] = values
        return scouting.agreement

    def scout(self) -> Scouting:
        """Random starts, each a run of its own.

        The answer is clear where the first few agree on a fit that no probe could come near. Elsewhere most of the
        scouts must reach the best, no other maximum may come near it, and the probes must not change that.
        """
        starts, problem, everyone = self.starts, self.starts.problem, self.starts.everyone
        n_free = self._free_lanes // (2 if starts.climber.racing else 1)
        n_scouts = max(problem.starts.n_scouts, n_free)
        n_first = n_scouts if problem.probing is None else max(AGREEING, n_free)
        theta, objective = np.zeros((len(everyone), n_scouts, self._size)), np.full((len(everyone), n_scouts), -np.inf)
        theta[:, :n_first], objective[:, :n_first] = self._send_scouts(everyone, n_first, self.chance, self.leads)
        agreement = starts.agreement(objective)
        is_clear = self._are_agreed(agreement, objective)
        is_asked = is_clear & ~self._are_decided()
        is_settled = self._are_right_size(is_asked) | self._are_decided()
        if n_first < n_scouts and len(sets := np.flatnonzero(~is_settled)):
            close = np.where(self._are_rivals(objective), 0, self.chance)
            theta[sets, n_first:], objective[sets, n_first:] = self._send_scouts(sets, n_scouts - n_first, close)
            agreement = starts.agreement(objective)
            is_clear = self._are_agreed(agreement, objective)
            is_settled |= self._are_right_size(is_clear & ~is_asked)

        is_settled |= self._are_decided()
        sets = np.flatnonzero(is_clear & ~is_settled)
        if len(sets) and problem.probing is not None:
            probes = problem.probing.probes(starts.data, sets, starts.best.theta[sets], self.rng, starts.workers)
            to_beat = starts.objective + starts.resolution
            probed = np.full((len(theta), probes.wanted.shape[1]), -np.inf)
            probed[sets] = starts.climb(sets, probes.theta, probes.wanted, starts.objective[sets], PROBES)
            is_clear &= (starts.objective <= to_beat) & ~self._are_rivals(probed)
        return Scouting(agreement, is_clear | is_settled, theta, objective)

    def _send_scouts(
        self, sets: np.ndarray, n: int, close: np.ndarray, leads: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where n for each of these data sets end, and their objectives. The last begins at any lead."""
        starts = self.starts
        theta, _ = starts.fresh(sets, n, self.rng)
        if leads is not None:
            theta[:, -1] = leads
        return theta, starts.climb(sets, theta, bars=starts.objective[sets], entry=scouts(close))

    def _are_decided(self, share: float = LEFT_BY_SCOUTS) -> np.ndarray:
        """The data sets whose best has reached their goal, or lacks more than this share of `chance`."""
        if self._goals is None:
            return np.zeros(len(self.starts.everyone), bool)
        lacking = self._goals - self.starts.best.loglik
        return (lacking < 0) | (lacking > share * self.chance)

    def _are_agreed(self, agreement: Agreement, objective: np.ndarray) -> np.ndarray:
        """The data sets for which most of these ends (sets, n) are the best, and none is its rival."""
        is_sound = self.starts.is_at_maximum & ~self.starts.has_collapsed
        return is_sound & (2 * agreement.n_agreeing > agreement.n_runs) & ~self._are_rivals(objective)

    def _are_right_size(self, are_asked: np.ndarray) -> np.ndarray:
        """Those of these data sets whose best fit no probe could come near."""
        starts, probing, answers = self.starts, self.starts.problem.probing, are_asked.copy()
        if probing is not None and len(sets := np.flatnonzero(are_asked)):
            best, chance = starts.best.theta[sets], self.chance[sets]
            answers[sets] = probing.is_right_size(starts.data, sets, best, chance, self.rng, starts.workers)
        return answers

    def _are_rivals(self, objective: np.ndarray) -> np.ndarray:
        """The data sets for which some of these ends (sets, n) are not the best, but are within chance of it."""
        behind = self.starts.objective[:, None] - objective
        return ((behind > self.starts.resolution[:, None]) & (behind < self.chance[:, None])).any(axis=1)

    def best_of(self, scouting: Scouting, sets: np.ndarray) -> Runs:
        """For each of these data sets, the best maxima so far."""
        best, starts = Runs.empty(sets, self._size), self.starts
        best.theta[:, 0], best.objective[:, 0] = starts.best.theta[sets], starts.objective[sets]
        best.admit(np.arange(len(sets)), scouting.theta[sets], scouting.objective[sets], starts.resolution)
        return best

    def begin(self, runs: Runs, chosen: np.ndarray) -> None:
        """Give new runs their first generation."""
        self.evolution.begin(runs, chosen)

    def run_until_agreed(self, best: Runs) -> Agreement:
        """Waves of runs on each data set of `best`, which gathers the best maxima of them all."""
        starts, n = self.starts, len(best.sets)
        heights, unsettled = np.empty((n, 0)), np.arange(n)
        while len(unsettled):
            wave = self._later_wave(best.sets[unsettled]) if heights.size else self._first_wave(best)
            theta = wave.theta.reshape(len(unsettled), -1, self._size)
            best.admit(unsettled, theta, wave.objective.reshape(len(unsettled), -1), starts.resolution)
            reached = np.full((n, len(wave.sets) // len(unsettled)), -np.inf)
            reached[unsettled] = wave.objective[:, 0].reshape(len(unsettled), -1)
            heights = np.hstack([heights, reached])

            n_agreeing = starts.agreement(heights, best.sets, SAME_HEIGHT).n_agreeing
            n_agreeing[starts.has_collapsed[best.sets]] = 0
            in_doubt = unsettled[n_agreeing[unsettled] < self._n_to_agree(best, unsettled, heights.shape[1])]
            in_doubt = in_doubt[~self._are_decided(_LEFT_BY_RUNS)[best.sets[in_doubt]]]
            self.evolution.breed(best, in_doubt, self._patience)
            if starts.limit is None:
                unsettled = in_doubt[heights.shape[1] < self._most_runs(best.sets[in_doubt], heights[in_doubt])]
            else:
                unsettled = unsettled[starts.n_started[best.sets[unsettled]] < starts.limit]
        return starts.agreement(heights, best.sets, SAME_HEIGHT)

    def _first_wave(self, scouted: Runs) -> Runs:
        """Each data set's first run goes on from its scouts, and its second from any lead."""
        runs = Runs.empty(scouted.sets.repeat(AGREEING), self._size)
        every_run = np.arange(len(runs.sets))
        first, second = every_run[::AGREEING], every_run[1::AGREEING]
        runs.theta[first], runs.objective[first] = scouted.theta, scouted.objective
        if self.leads is not None:
            runs.theta[second], runs.objective[second, 0] = self.leads[scouted.sets, None], LEAST_POSSIBLE
        self.begin(runs, every_run[np.isinf(runs.objective[:, 0])])
        known = scouted.objective[:, 0].repeat(AGREEING)
        known[first] = np.inf  # where passes are costly, one run is enough to search around the scouts' best
        self.evolution.breed(runs, every_run, 1, None if self.starts.pass_cost < _CHEAP_PASS else known)
        return runs

    def _later_wave(self, sets: np.ndarray) -> Runs:
        """Two more runs on each data set. They stop at its best so far, whose surroundings have been searched."""
        runs = Runs.empty(sets.repeat(2), self._size)
        every_run, known = np.arange(len(runs.sets)), self.starts.objective[runs.sets]
        self.begin(runs, every_run)
        self.evolution.breed(runs, every_run, self._patience, known)
        # The best may owe a rare component to a probe, which no move is likely to hit on.
        is_behind = runs.objective[:, 0] < known - self.starts.resolution[runs.sets]
        self.evolution.probe(runs, every_run[is_behind])
        return runs

    def _n_to_agree(self, best: Runs, chosen: np.ndarray, n_runs: int) -> np.ndarray:
        """Runs can agree on the second best, most of all where maxima crowd. If they are cheap, a few more must."""
        if self.starts.pass_cost < _CHEAP_PASS and self._has_large_generations and n_runs <= 2 * AGREEING:
            return AGREEING + np.maximum(self.evolution.crowding(best, chosen), 1)
        return np.full(len(chosen), AGREEING)

    def _most_runs(self, sets: np.ndarray, heights: np.ndarray) -> np.ndarray:
        if self._cut_to:
            return np.full(len(sets), self._cut_to)
        gaps = (self.starts.objective[sets] - np.median(heights, axis=1)) / self.starts.unit[sets]
        return _MOST_RUNS + _RUNS_PER_DECADE * np.log10(1 + np.clip(gaps, 0, 1e3))
