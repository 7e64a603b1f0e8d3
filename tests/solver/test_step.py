"""The solver's step on its own, fed statistics that are worked out here.

The likelihood is that of a signal that shows a hidden yes or no with a known error.
"""

import itertools

import numpy as np
import pytest
from scipy import optimize

from fastem.simd.blocks import into_lanes, padded
from fastem.simd.lanes import LANES
from fastem.solver.ascents import Ascents
from fastem.solver.batch import NO_RACE, Batch, Race, Rules, step_state
from fastem.solver.blocks import Blocks
from fastem.solver.compiled_pass import NO_RECORD
from fastem.solver.kinds import Simplexes
from fastem.solver.memory import N_NUMBERS
from fastem.solver.protocol import AUTO, COUNTS, EM, LOGLIK, MAX_ITER, PAUSED, SIZE, TOLERANCE
from fastem.solver.space import Space
from fastem.solver.step import advance_by_newton

HONESTY, YES, NO = 0.8, 380.0, 620.0
SPACE = Space(Blocks([Simplexes.of_sizes([2])]))
PLACES = np.array([[0, 1], [1, 0]], np.int32)


def loglik(p):
    shown = HONESTY * p + (1 - HONESTY) * (1 - p)
    return YES * np.log(shown) + NO * np.log(1 - shown)


def hidden_shares(p):
    """The chance of a hidden yes behind a shown yes, and behind a shown no."""
    return [chance * p / (chance * p + (1 - chance) * (1 - p)) for chance in (HONESTY, 1 - HONESTY)]


def em_step(p):
    return np.dot([YES, NO], hidden_shares(p)) / (YES + NO)


class Stepper:
    def __init__(self, starts, method=AUTO, tol=1e-8, max_iter=100, race=NO_RACE):
        thetas = into_lanes(np.column_stack([starts, 1 - np.array(starts)]))
        memories = np.full((len(thetas), N_NUMBERS + 2, LANES), -1.0)
        statistics = np.zeros((len(thetas), COUNTS + 4, LANES))
        self.batch = Batch(thetas, statistics, memories, padded(np.zeros(len(starts), int)), np.arange(len(starts)))
        self.n_fits, self.n_passes, self.race = len(starts), np.zeros(1, int), race
        self.rules, self.ended = Rules(method, tol, max_iter), Ascents.empty(len(starts), SPACE, False)

    @property
    def p(self):
        return self.batch.thetas[0, 0, 0]

    def step(self, error=0.0):
        p, statistics = self.batch.thetas[:, 0], self.batch.statistics
        shares = np.array(hidden_shares(p))
        expected, variance = (np.tensordot([YES, NO], each, 1) for each in (shares, shares * (1 - shares)))
        statistics[:, LOGLIK], statistics[:, SIZE] = loglik(p) + error, YES + NO
        statistics[:, COUNTS:] = np.stack([expected, YES + NO - expected, variance, -variance], axis=1)
        state = step_state(self.batch, SPACE.packed, self.rules, self.race, self.ended, PLACES, NO_RECORD)
        self.n_fits = advance_by_newton(self.n_fits, self.n_passes, 0, state)

    def finish(self):
        while self.n_fits:
            self.step()
        return self.ended


def test_plain_em_takes_the_m_step():
    stepper = Stepper([0.9], method=EM)
    stepper.step()
    assert stepper.p == pytest.approx(em_step(0.9), rel=1e-15)


def test_jumps_converge_quadratically_and_say_so():
    maximum = optimize.minimize_scalar(lambda p: -loglik(p), bounds=(0, 1), options={"xatol": 1e-12}).x
    stepper, errors = Stepper([0.35]), []
    while stepper.n_fits:
        errors.append(abs(stepper.p - 0.3))
        stepper.step()
    assert stepper.ended.theta[0, 0] == pytest.approx(maximum, abs=2e-8)
    assert stepper.ended.status[0] == TOLERANCE
    assert all(after < 3 * before**2 + 1e-15 for before, after in itertools.pairwise(errors))


def test_jumps_that_keep_losing_end_in_the_em_step():
    stepper = Stepper([0.4])
    stepper.step()
    assert stepper.p != pytest.approx(em_step(0.4))
    for _ in range(4):
        stepper.step(error=-1e3)
    assert stepper.p == pytest.approx(em_step(0.4), rel=1e-15)


def test_finished_fits_leave_their_lanes_and_keep_their_places():
    starts = np.linspace(0.02, 0.98, 2 * LANES + 3)
    together = Stepper(starts).finish()
    alone = [Stepper([start]).finish() for start in starts]
    assert len(set(together.n_passes)) > 2
    assert together.n_passes.tolist() == [each.n_passes[0] for each in alone]
    assert together.theta.tolist() == [each.theta[0].tolist() for each in alone]


def test_a_spent_budget_reports_the_last_accepted_point():
    ended = Stepper([0.9], method=EM, max_iter=2).finish()
    assert (ended.status[0], ended.n_iter[0]) == (MAX_ITER, 2)
    assert ended.theta[0, 0] == pytest.approx(em_step(em_step(0.9)))
    assert ended.loglik[0] == pytest.approx(loglik(ended.theta[0, 0]))


def test_a_race_pauses_only_the_fit_that_cannot_reach_its_bar():
    race = Race(np.arange(2), np.array([loglik(0.3) + 1e4, -np.inf]), np.zeros(2))
    ended = Stepper([0.9, 0.9], race=race).finish()
    assert ended.status.tolist() == [PAUSED, TOLERANCE]
    assert ended.n_passes[0] < ended.n_passes[1]
