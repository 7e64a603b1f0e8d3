"""Profile-likelihood intervals. Every end of every interval of every fit is a lane of the one solver."""

import numpy as np

from fastem.inference.direct_profile import DirectEnds, direct_ends
from fastem.inference.held import HeldLikelihood
from fastem.parallel.workers import Workers, spans
from fastem.problem.solution import Solution
from fastem.solver.batch import NO_RACE, Race, Rules
from fastem.solver.chart import Chart, chart_of
from fastem.solver.driver import NEWTON_TO_CONVERGE, Driver, relative_newton_cost
from fastem.solver.protocol import AUTO

_REFITTING = Rules(AUTO, 1e-7, 2000)
_MARGIN = 1e-6  # a gain in log-likelihood that secant steps do not wait for
_CLOSE = 2e-6  # an end has been found when its deviance is within this share of the cut-off
_BETTER = 1e-3  # a second start counts if it lowers the deviance by this
_LONGEST_STEP, _MOST_GROWTH = 0.1, 4  # outwards: short steps let components keep their identity
# Steps are this many times longer for a real number, in its unit, and grow with it or with a rate.
_REAL_STEPS, _RELATIVE_STEPS = 4, 3
_FAR_REAL, _FAR_RATE = 3, 1e4  # in those sizes: an interval that reaches this far has no end
_MOST_MARGINS = 2  # in the first step. Near a boundary, Wald's end on the logit scale can be far too far
_SHORT_STEP = 0.02  # in those sizes: one that cannot pass over a ridge
_MOST_ROUNDS = 80
_OFF_BOUNDARY = 0.3  # how far the second start is drawn towards the middle
_WILD, _HOPELESS = 4, 1e30  # deviances: a multiple of the cut-off from which no short step is trusted, and any
_BATCH_DOUBLES, _FITS_DOUBLES = 1 << 19, 1 << 20


def real_units(chart: Chart) -> np.ndarray:
    """How far each free real number moves when its coordinates move by 1."""
    return np.sqrt((chart.mixing**2).sum(axis=1))


def profile_intervals(
    solution: Solution,
    wald: np.ndarray,
    wanted: np.ndarray,
    margins: np.ndarray,
    cutoffs: np.ndarray,
    slack: float,
    workers: Workers,
) -> np.ndarray:
    """For the `wanted` entries (fits, size), the values out to where the deviance first reaches the cut-off.

    The others keep their interval in `wald`, and so does one whose root deviance there is off by under `slack`.
    `margins` are how far the ends would be if the likelihood were quadratic.
    """
    space, intervals = solution.problem.space, wald.copy()
    chart = chart_of(space, solution.data)
    # Of two entries that sum to a constant, one tells the other.
    pairs = space.bounds[:-1][np.diff(space.bounds) == 2]
    first, second = space.shares[pairs], space.shares[pairs + 1]
    wanted = wanted & space.free & (space.source == np.arange(space.size))
    wanted[:, first] |= wanted[:, second]
    wanted[:, second] = False

    units = dict(zip(space.reals.tolist(), real_units(chart), strict=True))

    def find(fits: slice) -> None:
        sets, entries = np.nonzero(wanted[fits])
        sets += fits.start
        direct = direct_ends(solution, chart, sets, entries, cutoffs[sets, entries], workers)

        def finish(own: np.ndarray) -> None:
            entry, places = int(entries[own[0]]), (sets[own], entries[own])
            held = chart_of(space.holding(entry, space.centre[entry]), solution.data) if entry in units else chart
            ends = _Ends(solution, held, units.get(entry, 1.0), *places, cutoffs[places], workers)
            guesses = chart.coordinates_of(wald[places].ravel(), entries[own].repeat(2))
            reach = margins[places] / chart.slopes_at(solution.best.theta[places], entries[own])
            found = ends.find(guesses, reach.repeat(2), slack, direct.take(own))
            intervals[places] = chart.values_at(found, entries[own].repeat(2)).reshape(-1, 2)

        others = np.flatnonzero(~space.blocks.is_real[entries])
        jobs = [others[part] for part in spans(len(others), _BATCH_DOUBLES // (2 * space.size))]
        jobs += [np.flatnonzero(entries == entry) for entry in units]
        workers.map(finish, [job for job in jobs if len(job)])

    workers.map(find, spans(len(wanted), _FITS_DOUBLES // space.size**2))
    changed = ~np.isclose(intervals[:, first], wald[:, first], rtol=1e-14, atol=0).all(axis=-1, keepdims=True)
    left = space.mass_of[first, None] - chart.coordinates_of(intervals[:, first, ::-1], first[:, None])
    complements = chart.values_at(left, second[:, None])
    intervals[:, second] = np.where(changed, complements, wald[:, second])
    return intervals[:, space.source]


class _Ends:
    """The low and the high end of some intervals, each found by walking out from the estimate in a chart.

    `unit` is the scale of a real number.
    """

    def __init__(
        self,
        solution: Solution,
        chart: Chart,
        unit: float,
        sets: np.ndarray,
        entries: np.ndarray,
        cutoffs: np.ndarray,
        workers: Workers,
    ) -> None:
        self._solution, self._chart, self._workers, space = solution, chart, workers, chart.space
        self._sets, self._entries, self._cutoffs = sets.repeat(2), entries.repeat(2), cutoffs.repeat(2)
        self._signs = np.tile([-1.0, 1.0], len(sets))
        self._inner_theta = chart.inward(solution.best.theta[self._sets])  # the refit at the farthest value inside
        self._estimates = self._inner_theta[np.arange(len(self._sets)), self._entries]
        fits, owners = np.unique(self._sets, return_inverse=True)
        self._tops = chart.objective(space.off_zero(chart.inward(solution.best.theta[fits])), fits, workers)[owners]

        self._has_floor = ~space.blocks.is_real[self._entries]
        has_ceiling, is_high = np.isfinite(space.blocks.highest[self._entries]), self._signs > 0
        self._has_no_limit = np.where(is_high, ~has_ceiling, ~self._has_floor)
        self._sizes = np.where(self._has_floor, 1, _REAL_STEPS * unit)
        self._sizes += np.where(has_ceiling, 0, _RELATIVE_STEPS * abs(self._estimates))
        far = self._estimates + self._signs * self._sizes * np.where(self._has_floor, _FAR_RATE, _FAR_REAL)
        self._limits = np.where(self._has_no_limit, far, np.where(is_high, space.mass_of[self._entries], 0))
        self._room = abs(self._limits - self._estimates)
        self._diverging = solution.diverging[self._sets]
        self._diverges = self._diverging[np.arange(len(self._sets)), self._entries]
        self._room[self._diverges & (self._signs * self._estimates > 0)] = 0  # that way lies the maximum
        # Distances from the estimate that bracket each end.
        self._inner, self._outer = np.zeros(len(self._sets)), np.full(len(self._sets), np.inf)
        self._inner_deviances = np.zeros(len(self._sets))

    def find(self, wald: np.ndarray, margins: np.ndarray, slack: float, direct: DirectEnds) -> np.ndarray:
        """Ends that were found `direct`ly need no walk, and on a smooth likelihood no second start."""
        guess = abs(wald - self._estimates)
        blind = np.minimum(1 / self._solution.data.n_obs[self._sets], 0.01)
        blind = np.where(self._has_floor, blind, _LONGEST_STEP * self._sizes)
        longest = np.fmin(_MOST_MARGINS * margins, 3 * _LONGEST_STEP * self._sizes)
        distances = np.where(guess > 0, np.minimum(guess, longest), blind)
        distances = np.minimum(distances, self._room)
        reached = self._chart.inward(direct.theta)
        known = abs(reached[np.arange(len(wald)), self._entries] - self._estimates)
        is_known = known < self._room
        distances[is_known] = known[is_known]
        keeps_wald = is_known & (direct.slopes * abs(guess - known) < slack * np.sqrt(self._cutoffs))
        pending = np.flatnonzero((self._room > 0) & ~(is_known & direct.is_smooth))
        refits = reached, self._cutoffs.copy(), 2 * np.sqrt(self._cutoffs) * direct.slopes
        if len(unknown := pending[~is_known[pending]]):
            for figures, stepped in zip(refits, self._step(unknown, distances), strict=True):
                figures[unknown] = stepped
            is_close = abs(np.sqrt(refits[1] / self._cutoffs) - 1) < slack
            keeps_wald[unknown] = (is_close & (distances == guess))[unknown]
        keeps_wald = keeps_wald.reshape(-1, 2).all(axis=1).repeat(2)
        pending = pending[~keeps_wald[pending]]
        self._walk(pending, distances, tuple(figures[pending] for figures in refits))
        is_endless = self._has_no_limit & (distances >= self._room)
        return np.where(
            keeps_wald, wald, np.where(is_endless, self._signs * np.inf, self._values(slice(None), distances))
        )

    def _walk(self, ends: np.ndarray, distances: np.ndarray, refits: tuple[np.ndarray, ...]) -> None:
        """Move these ends' `distances` to where they belong, from the `refits` at the present ones."""
        for _ in range(_MOST_ROUNDS):
            self._try_second_start(self._have_ended(ends, distances[ends], refits[1]), ends, distances, refits)
            goes_on = ~self._have_ended(ends, distances[ends], refits[1])
            if not len(ends := ends[goes_on]):
                return
            distances[ends] = self._next(ends, distances[ends], *(figures[goes_on] for figures in refits))
            refits = self._step(ends, distances)

    def _step(self, ends: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`_refit` at these ends' distances, each of which is shortened for as long as it leads to another maximum."""
        refits = self._refit(ends, distances[ends], self._starts(ends, distances[ends]))
        strayed = np.flatnonzero(self._have_strayed(ends, distances, *refits))
        while len(strayed):
            own = ends[strayed]
            distances[own] = self._inner[own] + (distances[own] - self._inner[own]) / 3
            again = self._refit(own, distances[own], self._starts(own, distances[own]))
            for known, new in zip(refits, again, strict=True):
                known[strayed] = new
            strayed = strayed[self._have_strayed(own, distances, *again)]
        return refits

    def _have_strayed(
        self, ends: np.ndarray, distances: np.ndarray, theta: np.ndarray, deviances: np.ndarray, slopes: np.ndarray
    ) -> np.ndarray:
        """Where a long step has ended on falling deviance, or with the components in another order."""
        is_long = distances[ends] - self._inner[ends] > _SHORT_STEP * self._sizes[ends]
        has_fallen = (slopes * distances[ends] < -_BETTER) | (deviances < self._inner_deviances[ends] - _BETTER)
        strayed, long = is_long & has_fallen, np.flatnonzero(is_long & ~has_fallen)
        if len(long):
            strayed[long] = ~self._keeps_order(theta[long], self._inner_theta[ends[long]])
        return strayed

    def _values(self, ends: np.ndarray | slice, distances: np.ndarray) -> np.ndarray:
        return np.where(
            distances < self._room[ends], self._estimates[ends] + self._signs[ends] * distances, self._limits[ends]
        )

    def _starts(self, ends: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """The last refit inside. Real numbers that diverge together go on moving together."""
        starts, own = self._inner_theta[ends], np.flatnonzero(self._diverges[ends])
        if len(own):
            theta, places = self._chart.outward(starts[own]), (np.arange(len(own)), self._entries[ends[own]])
            values = self._values(ends[own], distances[own])
            ratios = np.clip(values / np.where(theta[places] == 0, 1, theta[places]), 0, _MOST_GROWTH)
            theta *= np.where(self._diverging[ends[own]], ratios[:, None], 1)
            theta[places] = values
            starts[own] = self._chart.inward(theta)
        return starts

    def _refit(
        self, ends: np.ndarray, distances: np.ndarray, starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best points with these ends' entries held, their deviances, and its slope outwards."""
        chart, data, every = self._chart, self._solution.data, np.arange(len(ends))
        held = HeldLikelihood(chart, self._sets[ends], self._entries[ends], self._values(ends, distances))
        newton = relative_newton_cost(data, chart.space) < NEWTON_TO_CONVERGE
        race = NO_RACE if newton else Race(every, np.full(len(ends), -np.inf), _MARGIN * data.unit[self._sets[ends]])
        driver = Driver(chart.space, held, _REFITTING, self._workers)
        seen = driver.ascend(chart, held.seen(starts), every, newton, race).theta
        theta = held.true(seen)
        heights, slopes = held.heights(theta, self._workers)
        return theta, np.clip(2 * (self._tops[ends] - heights), 0, _HOPELESS), -2 * self._signs[ends] * slopes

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
        space = self._chart.space
        centre = np.where(space.blocks.is_rate & space.free, 1, self._chart.inward(space.centre[None]))
        starts = (1 - _OFF_BOUNDARY) * theta[tried] + _OFF_BOUNDARY * centre
        again = self._refit(ends[tried], distances[ends[tried]], starts)
        is_better = again[1] < np.minimum(deviances[tried], self._cutoffs[ends[tried]]) - _BETTER
        is_better &= self._keeps_order(again[0], theta[tried])
        if (collapse := self._solution.problem.collapse) is not None:
            n_rows = self._solution.n_rows[self._sets[ends[tried]]]
            is_better &= collapse.handicaps(self._chart.outward(again[0]), n_rows) == 0
        for known, new in zip(refits, again, strict=True):
            known[tried[is_better]] = new[is_better]
        self._outer[ends[tried[is_better]]] = np.inf

    def _keeps_order(self, theta: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """False where a refit is better only because components have traded places."""
        if (symmetry := self._solution.problem.symmetry) is None:
            return np.ones(len(theta), bool)
        orders = symmetry.arrangement(self._chart.outward(theta), None, self._chart.outward(earlier))
        return (orders == np.arange(theta.shape[1])).all(axis=1)

    def _next(
        self, ends: np.ndarray, distances: np.ndarray, theta: np.ndarray, deviances: np.ndarray, slopes: np.ndarray
    ) -> np.ndarray:
        """Newton's step for a deviance that is a power of the distance: 2 inside the space, 1 from its boundary."""
        is_inside = deviances < self._cutoffs[ends]
        self._inner[ends[is_inside]], self._inner_theta[ends[is_inside]] = distances[is_inside], theta[is_inside]
        self._inner_deviances[ends[is_inside]] = deviances[is_inside]
        self._outer[ends[~is_inside]] = distances[~is_inside]
        inner, outer = self._inner[ends], self._outer[ends]
        with np.errstate(all="ignore"):
            aim = distances * (self._cutoffs[ends] / deviances) ** (deviances / (slopes * distances))
        longest = np.maximum(_LONGEST_STEP * self._sizes[ends], np.where(self._has_no_limit[ends], distances, 0))
        farthest = np.minimum(np.minimum(_MOST_GROWTH * distances, distances + longest), self._room[ends])
        outwards = np.where(aim > distances, np.minimum(aim, farthest), farthest)
        is_sound = (inner < aim) & (aim < outer) & (deviances < _WILD * self._cutoffs[ends])
        is_sound |= (inner == 0) & (aim < 0.5 * outer)
        within = np.where(is_sound & (aim > 0), aim, (inner + outer) / 2)
        return np.where(np.isinf(outer), outwards, within)
