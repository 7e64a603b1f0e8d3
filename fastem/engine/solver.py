"""The loop that alternates passes and solver steps, for one fit or a batch of thousands."""

from typing import NamedTuple

import numpy as np

from fastem.engine.data import Data, into_lanes, out_of_lanes, padded
from fastem.engine.problem import Problem
from fastem.engine.space import Space
from fastem.engine.workers import Workers
from fastem.kernels.compiler import aligned_empty
from fastem.kernels.lanes import LANES
from fastem.kernels.memory import ITERATIONS, N_NUMBERS
from fastem.kernels.protocol import ASSIGNED, EXPECTED, HARD, INFORMED, LOGLIK, VANISHED
from fastem.kernels.secant import history_size
from fastem.kernels.step import advance

# A batch is large enough to hide Python's share of each pass, and small enough to stay in cache.
_BATCH_COST, _BATCH_DOUBLES = 1e7, 1 << 18


class Settings(NamedTuple):
    method: int
    tol: float
    max_iter: int
    trace: bool = False


class Race(NamedTuple):
    """Start i belongs to runs[i], and must promise to pass bars[runs[i]] by margins[i]."""

    runs: np.ndarray
    bars: np.ndarray
    margins: np.ndarray


_NO_RACE = Race(np.empty(0, np.int64), np.empty(0), np.empty(0))


class Climbs(NamedTuple):
    """Where each of several starts ended."""

    theta: np.ndarray  # (fits, size)
    loglik: np.ndarray
    objective: np.ndarray  # with the prior; the very same array if there is none
    status: np.ndarray
    n_iter: np.ndarray
    n_passes: np.ndarray
    paths: np.ndarray | None  # if traced, an object for each fit: rows of log-likelihood, then theta

    @classmethod
    def empty(cls, n: int, space: Space, trace: bool) -> "Climbs":
        loglik = np.empty(n)
        counters = np.empty(n, np.int8), np.empty(n, np.int32), np.empty(n, np.int32)
        objective, paths = (np.empty(n) if space.pseudocount else loglik, np.empty(n, object) if trace else None)
        return cls(np.empty((n, space.size)), loglik, objective, *counters, paths)

    def take(self, fits: np.ndarray) -> "Climbs":
        return Climbs(*(None if field is None else field[fits] for field in self))  # type: ignore[arg-type]

    def put(self, fits: np.ndarray, other: "Climbs") -> None:
        for own, new in zip(self, other, strict=True):
            if own is not None:
                own[fits] = new


def information_cost(data: Data, space: Space, n_fits: int = LANES) -> float:
    """One fit's pass and step with the information matrix, in the units of `Data.cost`. Idle lanes cost too."""
    step = 4 * len(space.members) ** 2 + space.n_params**3 / 3
    return data.cost(space.size, INFORMED) + step * LANES / min(n_fits, LANES)


def _batch_size(data: Data, space: Space, task: int, n_memory: int) -> int:
    n_doubles = n_memory + 2 * space.size + (data.n_covariances(space.size) if task == INFORMED else 0)
    cost = information_cost(data, space) if task == INFORMED else data.cost(space.size, task) + n_memory
    if not data.is_at_hand:  # each pass is a round trip, however few fits it serves
        return LANES * max(1, 16 * _BATCH_DOUBLES // n_doubles // LANES)
    return LANES * max(1, int(min(_BATCH_COST / cost, _BATCH_DOUBLES / n_doubles)) // LANES)


def climb(
    data: Data,
    problem: Problem,
    starts: np.ndarray,
    sets: np.ndarray,
    settings: Settings,
    newton: bool,
    workers: Workers,
    earlier: Climbs | None = None,
    race: Race | None = None,
) -> Climbs:
    """Run starts[i] on data set sets[i] until it stops. With `earlier`, these continue those climbs."""
    space = problem.space
    task = ASSIGNED if settings.method == HARD else INFORMED if newton else EXPECTED
    places = problem.places if task == INFORMED else None
    n_free = len(space.members)
    n_memory = N_NUMBERS + n_free + (0 if task == INFORMED else history_size(n_free))
    batch = LANES if len(starts) <= LANES else _batch_size(data, space, task, n_memory)
    ended = Climbs.empty(len(starts), space, settings.trace)
    rules = (space.members, space.bounds, space.masses, places, space.pseudocount, *settings[:3])

    rivals = race or _NO_RACE
    if (
        race is not None and len(starts) > LANES
    ):  # lanes empty at different times, so several blocks waste fewer than one
        n_batches = -(-len(starts) // max(batch, 3 * LANES))
        batch = LANES * -(-len(starts) // (n_batches * LANES))

    def run_batch(first: int) -> None:
        own = slice(first, first + batch)
        thetas = space.floored(into_lanes(starts[own]))
        statistics = data.new_statistics(thetas, task)
        memories = aligned_empty(len(thetas), n_memory, LANES)
        memories[:, ITERATIONS] = -1 if earlier is None else padded(earlier.n_iter[own] - 1).reshape(-1, LANES)
        n_fits, lane_sets = len(sets[own]), padded(sets[own])
        jobs = np.arange(first, first + n_fits)
        run_pass = data.passes(thetas, statistics, lane_sets, task, workers)
        arguments = (
            thetas,
            statistics,
            memories,
            lane_sets,
            jobs,
            *rules,
            rivals._replace(bars=rivals.bars.copy()),
            *ended[:-1],
        )
        visits, n_pass = [], 0
        while n_fits:
            workers.check()
            run_pass(n_fits)
            if settings.trace:
                columns = [memories[:, [ITERATIONS]], statistics[:, [LOGLIK]], thetas]
                visits.append(np.column_stack([jobs[:n_fits], out_of_lanes(np.hstack(columns), n_fits)]))
            n_fits = advance(n_fits, n_pass, *arguments)
            n_pass += 1
            workers.count("passes", 1)
        if ended.paths is not None:
            _store_paths(ended.paths, np.concatenate(visits))

    workers.map(run_batch, range(0, len(starts), batch))
    if earlier is not None:
        ended.n_passes[:] += earlier.n_passes
        if ended.paths is not None and earlier.paths is not None:
            for fit, path in enumerate(earlier.paths):
                ended.paths[fit] = np.concatenate([path[:-1], ended.paths[fit]])
    return ended


def _store_paths(paths: np.ndarray, visits: np.ndarray) -> None:
    """From rows of (job, iterations before, log-likelihood, theta), keep the visits that were accepted."""
    visits = visits[np.argsort(visits[:, 0], kind="stable")]
    visits[:, 3:] *= visits[:, 3:] > VANISHED
    for own in np.split(visits, np.flatnonzero(np.diff(visits[:, 0])) + 1):
        paths[int(own[0, 0])] = own[np.append(np.diff(own[:, 1]) > 0, True), 2:]
