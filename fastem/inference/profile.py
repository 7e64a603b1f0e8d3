"""Profile-likelihood intervals. Every end of every interval of every fit is a lane of the one solver."""

from typing import Self

import numpy as np

from fastem.parallel.workers import Workers, spans
from fastem.simd.blocks import into_lanes, out_of_lanes
from fastem.simd.lanes import LANES
from fastem.solver.batch import NO_RACE, Race
from fastem.solver.data import Data, Pass
from fastem.solver.driver import NEWTON_TO_CONVERGE, Driver, relative_newton_cost
from fastem.solver.options import Options
from fastem.solver.protocol import AUTO, COUNTS, FLOOR, LOGLIK
from fastem.solver.solution import Solution
from fastem.solver.space import Space

_TOL, _MAX_ITER = 1e-7, 2000  # of the refits
_MARGIN = 1e-6  # a gain in log-likelihood that secant steps do not wait for
_CLOSE = 2e-6  # an end has been found when its deviance is within this share of the cut-off
_BETTER = 1e-3  # a second start counts if it lowers the deviance by this
_LONGEST_STEP, _MOST_GROWTH = 0.1, 4  # outwards: short steps let components keep their identity
_MOST_ROUNDS = 80
_OFF_BOUNDARY = 0.3  # how far the second start is drawn towards the middle
_WILD, _HOPELESS = 4, 1e30  # deviances: a multiple of the cut-off from which no short step is trusted, and any
_BATCH_DOUBLES = 1 << 19


class HeldData(Data):
    """Data set i is set bases[i] of `data`, with entry entries[i] of the parameters held at values[i].

    The solver sees that entry as a zero without counts, and the rest of its simplex as if it had the whole mass.
    That changes their logarithms by constants, so the statistics are those of the true parameters.
    """

    def __init__(self, data: Data, space: Space, bases: np.ndarray, entries: np.ndarray, values: np.ndarray) -> None:
        self._data, self._space, self._bases, self._entries, self._values = data, space, bases, entries, values
        self.n_sets, self.is_at_hand = len(bases), data.is_at_hand
        self._shares = space.free & (space.simplex == space.simplex[entries, None])
        self._shares[np.arange(self.n_sets), entries] = False
        self._masses = space.mass_of[entries]

    def seen(self, theta: np.ndarray) -> np.ndarray:
        """As the solver sees them, the points nearest to `theta` (sets, size) that hold the values."""
        amounts = theta + FLOOR
        amounts[np.arange(self.n_sets), self._entries] = 0
        return self._space.normalise(amounts)

    def true(self, seen: np.ndarray, sets: np.ndarray) -> np.ndarray:
        scales = np.maximum(1 - self._values[sets] / self._masses[sets], FLOOR)
        theta = np.where(self._shares[sets], seen * scales[:, None], seen)
        theta[np.arange(len(sets)), self._entries[sets]] = self._values[sets]
        return np.maximum(theta, self._space.free * FLOOR)

    def deviances(self, theta: np.ndarray, top: np.ndarray, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
        """Twice the fall of the objective from `top` at true points, and its slope in the held value."""
        space, statistics = self._space, self._data.expect(theta, self._bases, workers)
        counts = statistics[:, COUNTS:] + space.pseudocount
        objective = statistics[:, LOGLIK] + space.pseudocount * np.log(theta[:, space.members]).sum(axis=1)
        own = np.arange(self.n_sets), self._entries
        score = counts[own] / theta[own] - (counts * self._shares).sum(axis=1) / (theta * self._shares).sum(axis=1)
        return np.clip(2 * (top - objective), 0, _HOPELESS), -2 * score

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        actual, bases = thetas.copy(), self._bases[sets]
        run_pass = self._data.passes(actual, statistics, bases, task, workers)

        def run(n_fits: int) -> None:
            true = into_lanes(self.true(out_of_lanes(thetas, n_fits), sets[:n_fits]))
            actual[: len(true)], bases[:] = true, self._bases[sets]
            run_pass(n_fits)
            block, lane = np.divmod(np.arange(n_fits), LANES)
            statistics[block, COUNTS + self._entries[sets[:n_fits]], lane] = -self._space.pseudocount

        return run

    def n_covariances(self, size: int) -> int:
        return self._data.n_covariances(size)

    def cost(self, size: int, task: int) -> float:
        return self._data.cost(size, task)

    def take(self, sets: np.ndarray) -> Self:
        return type(self)(self._data, self._space, self._bases[sets], self._entries[sets], self._values[sets])

    @property
    def n_obs(self) -> np.ndarray:
        return self._data.n_obs[self._bases]

    @property
    def constants(self) -> np.ndarray:
        return self._data.constants[self._bases]


def profile_intervals(
    solution: Solution, wald: np.ndarray, wanted: np.ndarray, cutoffs: np.ndarray, slack: float, workers: Workers
) -> np.ndarray:
    """For the `wanted` entries (fits, size), the values around the estimate whose deviance is below the cut-off.

    The others keep their interval in `wald`, and so does one whose root deviance there is off by under `slack`.
    """
    space, intervals = solution.problem.space, wald.copy()
    # Of two entries that sum to a constant, one tells the other.
    pairs = space.bounds[:-1][np.diff(space.bounds) == 2]
    first, second = space.members[pairs], space.members[pairs + 1]
    wanted = wanted & space.free
    wanted[:, first] |= wanted[:, second]
    wanted[:, second] = False
    sets, entries = np.nonzero(wanted)

    def find(part: slice) -> None:
        places = sets[part], entries[part]
        ends = _Ends(solution, *places, cutoffs[places], workers)
        intervals[places] = ends.find(wald[places].ravel(), slack).reshape(-1, 2)

    if len(sets):
        workers.map(find, spans(len(sets), _BATCH_DOUBLES // (2 * space.size)))
        changed = (intervals[:, first] != wald[:, first]).any(axis=-1, keepdims=True)
        complements = space.mass_of[first, None] - intervals[:, first, ::-1]
        intervals[:, second] = np.where(changed, complements, wald[:, second])
    return intervals


class _Ends:
    """The low and the high end of some intervals, each found by walking out from the estimate."""

    def __init__(
        self, solution: Solution, sets: np.ndarray, entries: np.ndarray, cutoffs: np.ndarray, workers: Workers
    ) -> None:
        self._solution, self._space, self._workers = solution, solution.problem.space, workers
        self._sets, self._entries, self._cutoffs = sets.repeat(2), entries.repeat(2), cutoffs.repeat(2)
        self._signs = np.tile([-1.0, 1.0], len(sets))
        self._inner_theta = solution.best.theta[self._sets]  # the refit at the farthest value known to be inside
        self._estimates = solution.best.theta[self._sets, self._entries]
        self._limits = np.where(self._signs < 0, 0, self._space.mass_of[self._entries])
        self._room = abs(self._limits - self._estimates)
        # Distances from the estimate that bracket each end.
        self._inner, self._outer = np.zeros(len(self._sets)), np.full(len(self._sets), np.inf)

    def find(self, wald: np.ndarray, slack: float) -> np.ndarray:
        guess = abs(wald - self._estimates)
        is_usable = guess > 0
        unknown = np.minimum(1 / self._solution.data.n_obs[self._sets], 0.01)
        distances = np.minimum(np.where(is_usable, np.minimum(guess, 3 * _LONGEST_STEP), unknown), self._room)
        keeps_wald, pending = np.zeros(len(wald), bool), np.flatnonzero(self._room > 0)
        for n_round in range(_MOST_ROUNDS):
            if not len(pending):
                break
            theta, deviances, slopes = self._refit(pending, distances[pending], self._inner_theta[pending])
            if n_round == 0:
                keeps_wald[pending] = abs(np.sqrt(deviances / self._cutoffs[pending]) - 1) < slack
                keeps_wald = (keeps_wald & (distances == guess)).reshape(-1, 2).all(axis=1).repeat(2)
            is_found = self._have_ended(pending, distances[pending], deviances)
            self._try_second_start(is_found & ~keeps_wald[pending], pending, distances, (theta, deviances, slopes))
            goes_on = ~self._have_ended(pending, distances[pending], deviances) & ~keeps_wald[pending]
            pending = pending[goes_on]
            distances[pending] = self._next(
                pending, distances[pending], theta[goes_on], deviances[goes_on], slopes[goes_on]
            )
        return np.where(keeps_wald, wald, self._values(slice(None), distances))

    def _values(self, ends: np.ndarray | slice, distances: np.ndarray) -> np.ndarray:
        return np.where(
            distances < self._room[ends], self._estimates[ends] + self._signs[ends] * distances, self._limits[ends]
        )

    def _refit(
        self, ends: np.ndarray, distances: np.ndarray, starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best points with these ends' entries held, their deviances, and its slope outwards."""
        problem, data, every = self._solution.problem, self._solution.data, np.arange(len(ends))
        held = HeldData(data, self._space, self._sets[ends], self._entries[ends], self._values(ends, distances))
        newton = relative_newton_cost(data, self._space) < NEWTON_TO_CONVERGE
        race = NO_RACE if newton else Race(every, np.full(len(ends), -np.inf), _MARGIN * data.unit[self._sets[ends]])
        driver = Driver(problem, held, Options(AUTO, _TOL, _MAX_ITER), self._workers)
        theta = held.true(driver.climb(held.seen(starts), every, newton, race).theta, every)
        deviances, slopes = held.deviances(theta, self._solution.best.objective[self._sets[ends]], self._workers)
        return theta, deviances, self._signs[ends] * slopes

    def _have_ended(self, ends: np.ndarray, distances: np.ndarray, deviances: np.ndarray) -> np.ndarray:
        excess = deviances / self._cutoffs[ends] - 1
        is_pinned = self._outer[ends] - self._inner[ends] < _CLOSE * distances  # the deviance jumps here
        return (abs(excess) < _CLOSE) | ((excess < 0) & (distances >= self._room[ends])) | is_pinned

    def _try_second_start(
        self, are_found: np.ndarray, ends: np.ndarray, distances: np.ndarray, refits: tuple[np.ndarray, ...]
    ) -> None:
        """A refit may be held at a lower maximum on the boundary. Where one from inside does better, it goes on."""
        theta, deviances, _ = refits
        tried = np.flatnonzero(are_found & (distances[ends] < self._room[ends]))
        if not len(tried):
            return
        starts = (1 - _OFF_BOUNDARY) * theta[tried] + _OFF_BOUNDARY * self._space.normalise(np.ones(self._space.size))
        again = self._refit(ends[tried], distances[ends[tried]], starts)
        is_better = again[1] < np.minimum(deviances[tried], self._cutoffs[ends[tried]]) - _BETTER
        is_better &= self._keeps_order(again[0], theta[tried])
        for known, new in zip(refits, again, strict=True):
            known[tried[is_better]] = new[is_better]
        self._outer[ends[tried[is_better]]] = np.inf

    def _keeps_order(self, theta: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """False where a refit is better only because components have traded places."""
        orders = self._solution.problem.arrangement(theta, None, earlier)
        return np.ones(len(theta), bool) if orders is None else (orders == np.arange(theta.shape[1])).all(axis=1)

    def _next(
        self, ends: np.ndarray, distances: np.ndarray, theta: np.ndarray, deviances: np.ndarray, slopes: np.ndarray
    ) -> np.ndarray:
        """Newton's step for a deviance that is a power of the distance: 2 inside the space, 1 from its boundary."""
        is_inside = deviances < self._cutoffs[ends]
        self._inner[ends[is_inside]], self._inner_theta[ends[is_inside]] = distances[is_inside], theta[is_inside]
        self._outer[ends[~is_inside]] = distances[~is_inside]
        inner, outer = self._inner[ends], self._outer[ends]
        with np.errstate(all="ignore"):
            aim = distances * (self._cutoffs[ends] / deviances) ** (deviances / (slopes * distances))
        farthest = np.minimum(np.minimum(_MOST_GROWTH * distances, distances + _LONGEST_STEP), self._room[ends])
        outwards = np.where(aim > distances, np.minimum(aim, farthest), farthest)
        is_sound = (inner < aim) & (aim < outer) & (deviances < _WILD * self._cutoffs[ends]) | (inner == 0) & (
            aim < 0.5 * outer
        )
        within = np.where(is_sound & (aim > 0), aim, (inner + outer) / 2)
        return np.where(np.isinf(outer), outwards, within)
