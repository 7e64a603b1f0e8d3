"""The loop that alternates passes and solver steps, for one fit or a batch of thousands."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastem.parallel.workers import Workers, spans
from fastem.simd.blocks import into_lanes, out_of_lanes, padded
from fastem.simd.compiler import aligned_empty
from fastem.simd.lanes import LANES
from fastem.solver.ascents import Ascents
from fastem.solver.batch import NO_RACE, Batch, Race, Rules, step_state
from fastem.solver.chart import Chart, chart_of
from fastem.solver.compiled_pass import NO_RECORD, CompiledPass
from fastem.solver.likelihood import Likelihood
from fastem.solver.memory import ITERATIONS, N_NUMBERS
from fastem.solver.momentum import advance_by_momentum
from fastem.solver.protocol import ASSIGNED, AUTO, COVARIANCES, EM, EXPECTED, HARD, LOGLIK, MOMENTUM, VANISHED
from fastem.solver.secant import history_size
from fastem.solver.space import Space
from fastem.solver.step import advance_by_newton, advance_by_secant

# A batch is large enough to hide Python's share of each pass, and small enough to stay in cache.
_BATCH_COST, _BATCH_DOUBLES = 1e7, 1 << 18
_REMOTE_BATCH_DOUBLES, _LEAST_RACE = 1 << 22, 3 * LANES

_BURST_COST = 5e7  # of the passes between two looks at Ctrl-C: a few milliseconds

_RACED_TOGETHER = 4  # fits of one lane each, which then race against the best of all earlier ones
NEWTON_TO_CONVERGE = 8  # Newton steps are taken if each costs at most this many plain passes
_NEGLIGIBLE_COST = 1.5e4  # in the units of `Likelihood.cost`


def information_cost(likelihood: Likelihood, space: Space, n_fits: int = LANES) -> float:
    """One fit's pass and step with the information matrix, in the units of `Likelihood.cost`. Idle lanes cost too."""
    step = 4 * len(space.members) ** 2 + space.n_params**3 / 3
    if not space.members_are_entries:
        step += 3 * space.size**2
    return likelihood.cost(space.size, COVARIANCES) + step * LANES / min(n_fits, LANES)


def relative_newton_cost(likelihood: Likelihood, space: Space) -> float:
    """What a Newton step costs beyond the negligible, in plain passes. It is negative if that is all it costs."""
    if not space.has_information:
        return np.inf
    return (information_cost(likelihood, space) - _NEGLIGIBLE_COST) / likelihood.cost(space.size, EXPECTED)


class Steps(NamedTuple):
    """A kind of step: its kernel (see `looping`), the pass and the memory that it needs, and what else it is given."""

    advance: Callable[..., int]
    task: int
    n_memory: int
    given: object = None

    def cost(self, likelihood: Likelihood, space: Space) -> float:
        """With its pass, for one fit."""
        if self.task == COVARIANCES:
            return information_cost(likelihood, space)
        return likelihood.cost(space.size, self.task) + self.n_memory


def _steps_for(chart: Chart, rules: Rules, newton: bool) -> Steps:
    n_free = len(chart.space.members)
    n_memory = N_NUMBERS + 2 * n_free - chart.packed.first_checked
    if rules.method == MOMENTUM:
        return Steps(advance_by_momentum, EXPECTED, N_NUMBERS + 2 * n_free)
    if rules.method == HARD:
        return Steps(advance_by_secant, ASSIGNED, n_memory)
    if newton:
        return Steps(advance_by_newton, COVARIANCES, n_memory, chart.places)
    jumps = rules.method == AUTO or rules.tol > 0
    return Steps(advance_by_secant, EXPECTED, n_memory + (history_size(n_free) if jumps else 0))


def _batch_size(likelihood: Likelihood, space: Space, steps: Steps, cost: float, n_starts: int, is_race: bool) -> int:
    if likelihood.width(space.size, n_starts, steps.task) == 1:
        return 1
    if n_starts <= LANES:
        return LANES
    n_doubles = steps.n_memory + 2 * space.size
    if steps.task == COVARIANCES:
        n_doubles += likelihood.n_covariances(space.size)
    if likelihood.is_at_hand:
        size = LANES * max(1, int(min(_BATCH_COST / cost, _BATCH_DOUBLES / n_doubles)) // LANES)
    else:  # each pass is a round trip, however few fits it serves
        size = LANES * max(1, _REMOTE_BATCH_DOUBLES // n_doubles // LANES)
    if is_race:  # lanes empty at different times, so several blocks waste fewer than one
        n_batches = -(-n_starts // max(size, _LEAST_RACE))
        size = LANES * -(-n_starts // (n_batches * LANES))
    return size


class Driver(NamedTuple):
    """Takes starts up a likelihood. With `trace`, it keeps their paths."""

    space: Space
    likelihood: Likelihood
    rules: Rules
    workers: Workers
    trace: bool = False

    def climb(
        self, starts: np.ndarray, sets: np.ndarray, newton: bool, race: Race = NO_RACE, earlier: Ascents | None = None
    ) -> Ascents:
        """Run starts[i] on data set sets[i] until it stops. With `earlier`, these continue those ascents."""
        chart = chart_of(self.space, self.likelihood, recentres=self.rules.method in (EM, HARD))
        driver = self if self.space.is_plain else self._replace(likelihood=chart.likelihood)
        ended = driver.ascend(chart, chart.inward(starts), sets, newton, race, earlier)
        if not self.space.is_plain:
            ended.theta[:] = chart.outward(ended.theta)
            for path in [] if ended.paths is None else ended.paths:
                path[:, 1:] = chart.outward(path[:, 1:])
        if earlier is not None:
            ended.continue_from(earlier)
        return ended

    def ascend(
        self,
        chart: Chart,
        starts: np.ndarray,
        sets: np.ndarray,
        newton: bool,
        race: Race = NO_RACE,
        earlier: Ascents | None = None,
    ) -> Ascents:
        """`climb` for starts and a likelihood that are already in a chart's coordinates."""
        return self.take(_steps_for(chart, self.rules, newton), chart, starts, sets, race, earlier)

    def take(
        self,
        steps: Steps,
        chart: Chart,
        starts: np.ndarray,
        sets: np.ndarray,
        race: Race = NO_RACE,
        earlier: Ascents | None = None,
    ) -> Ascents:
        """`ascend` by any steps."""
        space, likelihood, rules, workers, trace = self
        advance, task, n_memory, given = steps
        cost = steps.cost(likelihood, space)
        size = _batch_size(likelihood, space, steps, cost, len(starts), race is not NO_RACE)
        width, ended = min(size, LANES), Ascents.empty(len(starts), space, trace)

        def run_batch(first: int) -> None:
            own = slice(first, first + size)
            thetas, n_fits = space.floored(into_lanes(starts[own], width)), len(sets[own])
            memories = aligned_empty(len(thetas), n_memory, width)
            memories[:, ITERATIONS] = -1 if earlier is None else into_lanes(earlier.n_iter[own, None] - 1, width)[:, 0]
            statistics = likelihood.new_statistics(thetas, task)
            batch = Batch(thetas, statistics, memories, padded(sets[own], width), np.arange(first, first + n_fits))
            run_pass = likelihood.passes(thetas, statistics, batch.sets, task, workers)
            record = run_pass.record if isinstance(run_pass, CompiledPass) and not trace else NO_RECORD
            state = step_state(batch, chart.packed, rules, race, ended, given, record)
            n_more = int(_BURST_COST / (n_fits * cost)) if len(record) else 0
            visits, n_passes = [], np.zeros(1, np.int64)
            while n_fits:
                workers.check()
                run_pass(n_fits)
                if trace:
                    visits.append(_visit(batch, n_fits))
                n_before = int(n_passes[0])
                n_fits = advance(n_fits, n_passes, n_more, state)
                workers.count("passes", int(n_passes[0]) - n_before)
            if ended.paths is not None:
                _store_paths(ended.paths, np.concatenate(visits))

        if size > 1 or race is NO_RACE:
            workers.map(run_batch, range(0, len(starts), size))
            return ended
        race = race._replace(bars=race.bars.copy())
        for together in spans(len(starts), _RACED_TOGETHER):
            workers.map(run_batch, range(together.start, together.stop))
            np.maximum.at(race.bars, race.runs[together], ended.objective[together])
        return ended


def _visit(batch: Batch, n_fits: int) -> np.ndarray:
    """For each running fit, a row of its job, iterations so far, log-likelihood and theta."""
    columns = [batch.memories[:, [ITERATIONS]], batch.statistics[:, [LOGLIK]], batch.thetas]
    return np.column_stack([batch.jobs[:n_fits], out_of_lanes(np.hstack(columns), n_fits)])


def _store_paths(paths: np.ndarray, visits: np.ndarray) -> None:
    """Keep the visits that were accepted."""
    visits = visits[np.argsort(visits[:, 0], kind="stable")]
    visits[:, 3:] *= abs(visits[:, 3:]) > VANISHED
    for own in np.split(visits, np.flatnonzero(np.diff(visits[:, 0])) + 1):
        paths[int(own[0, 0])] = own[np.append(np.diff(own[:, 1]) > 0, True), 2:]
