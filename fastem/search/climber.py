"""Which kinds of step take starts up a likelihood, by what each kind costs there."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.problem.options import Options
from fastem.problem.problem import Problem
from fastem.solver.ascents import Ascents
from fastem.solver.batch import Race, Rules
from fastem.solver.driver import NEWTON_TO_CONVERGE, Driver, relative_newton_cost
from fastem.solver.protocol import AUTO, EM, HARD, MAX_ITER, MOMENTUM

_NEWTON_TO_FIND = 3.5  # plain passes. Newton steps that cost less take over from momentum in a race
_MOST_LAPS, _FEW_LAPS = 10, 2  # with momentum, which soon circles where real numbers step by a guess
_FINE_MARGIN, _RACE_MARGIN = 1e-7, 1e-3  # gains in log-likelihood too small to wait for
_UNSETTLED = 5  # margins behind the best, past which a start may be at another maximum
# A secant's history of more entries would take too much memory. Plain EM then races, with this margin for each.
_LARGEST_SECANT, _MARGIN_PER_PARAMETER = 1 << 16, 1e-5


class Entry(NamedTuple):
    """How some starts enter a race."""

    no_momentum_up_to: float  # the cost of a Newton step, in plain passes, up to which momentum is not worth its risks
    close: np.ndarray | None = None  # one that pauses within close[data set] of the best may only be slow, and goes on


CHILDREN = Entry(2.5)  # Newton steps reach narrow maxima more often
PROBES = Entry(_NEWTON_TO_FIND)  # EM is slow to grow a light component, and would lose the race


def scouts(close: np.ndarray) -> Entry:
    return Entry(-np.inf, close)


class Climber:
    """Start i is for data set sets[i].

    With `racing`, a start is paused once its pace shows that it will not pass the best of its run by `margin`.
    """

    def __init__(self, problem: Problem, data: Data, options: Options, workers: Workers, may_race: bool) -> None:
        self._problem, self._data, space = problem, data, problem.space
        self._driver = self._racer = Driver(space, data, options.rules, workers, options.trace)
        self._newton_cost = relative_newton_cost(data, space) if options.method == AUTO else np.inf
        # Cheap steps and races save nothing where Newton steps are almost free.
        is_costly = options.tol > 0 and self._newton_cost >= 0
        # Mirror images show only once their starts converge.
        self.racing = may_race and is_costly and options.method != HARD and problem.symmetry is not None
        self.converges_by_newton = self._newton_cost < NEWTON_TO_CONVERGE
        self.finds_by_newton = self._newton_cost < (_NEWTON_TO_FIND if self.racing else NEWTON_TO_CONVERGE)
        self._has_momentum = is_costly and options.method == AUTO
        if self.finds_by_newton and not space.blocks.have_true_counts:  # their M steps are too slow to build on
            self._has_momentum = False
        if self._has_momentum and problem.separation is not None:
            self._has_momentum = not problem.separation.has_far_rows(data)
        self.margin = _RACE_MARGIN if self.racing else _FINE_MARGIN
        if self.racing and space.size > _LARGEST_SECANT:
            self._racer = self._driver._replace(rules=options.rules._replace(method=EM, tol=0.0))
            self.margin += _MARGIN_PER_PARAMETER * space.n_params

    @cached_property
    def unit(self) -> np.ndarray:
        """The weight that each data set's log-likelihood is judged in."""
        return self._data.unit

    def to_the_end(self, starts: np.ndarray, sets: np.ndarray) -> Ascents:
        return self._driver.climb(starts, sets, self.finds_by_newton)

    def from_given(self, start: np.ndarray) -> Ascents:
        """To the end from one start, which all data sets share or each has."""
        symmetry, sets, near = self._problem.symmetry, np.arange(self._data.n_sets), None
        if self._driver.rules.method == AUTO and not self.converges_by_newton and symmetry is not None:
            start = np.array([symmetry.broken(own) for own in np.atleast_2d(start)])
        starts = np.empty((len(sets), start.shape[-1]))
        starts[:] = start
        if self._has_momentum and self.converges_by_newton:
            near = self._approach(starts, sets, self._alone(sets), self._laps_before_newton())
            starts = near.theta
        return self._driver.climb(starts, sets, self.converges_by_newton, earlier=near)

    def _laps_before_newton(self) -> int:
        space = self._problem.space
        if space.blocks.overshoot:
            return 1
        return _FEW_LAPS if len(space.reals) and self._newton_cost < _NEWTON_TO_FIND else _MOST_LAPS

    def race(self, starts: np.ndarray, sets: np.ndarray, runs: np.ndarray, bars: np.ndarray, entry: Entry) -> Ascents:
        """Start i is in run runs[i], whose best so far is bars[run]."""
        race, close = Race(runs, bars, self.margin * self.unit[sets]), entry.close
        if not self._has_momentum or self._newton_cost <= entry.no_momentum_up_to:
            return self._racer.climb(starts, sets, self.finds_by_newton, race)
        ended, bars = self._approach(starts, sets, race), bars.copy()
        np.maximum.at(bars, runs, ended.objective)
        behind, is_close = bars[runs] - ended.objective, np.zeros(len(sets), bool)
        if close is not None:
            if not self.finds_by_newton:  # secant steps would take long over them all
                close = np.minimum(close, self.unit)
            is_close = (_UNSETTLED * race.margins < behind) & (behind < close[sets])
        if len(own := np.flatnonzero(is_close | (ended.status == MAX_ITER))):
            runs = np.where(is_close[own], len(bars) + np.arange(len(own)), runs[own])  # each of those is its own run
            race = Race(runs, np.append(bars, np.full(len(own), -np.inf)), race.margins[own])
            ended.put(own, self._race_on(ended.take(own), sets[own], race))
        return ended

    def race_alone(self, earlier: Ascents, sets: np.ndarray) -> Ascents:
        """Go on from these ascents, each against itself."""
        return self._race_on(earlier, sets, self._alone(sets))

    def resume(self, earlier: Ascents, sets: np.ndarray, newton: bool) -> Ascents:
        """Go on from these ascents to the end."""
        return self._driver.climb(earlier.theta, sets, newton, earlier=earlier)

    def _approach(self, starts: np.ndarray, sets: np.ndarray, race: Race, laps: int = _MOST_LAPS) -> Ascents:
        """With momentum. The starts that this leaves undecided have the status MAX_ITER."""
        rules = Rules(MOMENTUM, 0.0, min(laps, self._driver.rules.max_iter))
        return self._driver._replace(rules=rules).climb(starts, sets, False, race)

    def _race_on(self, earlier: Ascents, sets: np.ndarray, race: Race) -> Ascents:
        return self._racer.climb(earlier.theta, sets, self.finds_by_newton, race, earlier)

    def _alone(self, sets: np.ndarray) -> Race:
        margins = max(self.margin, _RACE_MARGIN) * self.unit[sets]
        return Race(np.arange(len(sets)), np.full(len(sets), -np.inf), margins)
