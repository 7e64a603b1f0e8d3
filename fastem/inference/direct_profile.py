"""Profile intervals where the likelihood is smooth: a few steps straight to each end, with no refit of the model."""

from typing import NamedTuple

import numpy as np

from fastem.inference.covariance import chart_covariances
from fastem.inference.direct_kernel import advance_to_ends
from fastem.parallel.workers import Workers, spans
from fastem.problem.solution import Solution
from fastem.simd.blocks import into_lanes, out_of_lanes
from fastem.simd.compiler import aligned_empty
from fastem.simd.lanes import LANES
from fastem.solver.ascents import Ascents
from fastem.solver.batch import Rules
from fastem.solver.chart import Chart
from fastem.solver.driver import Driver, Steps, information_cost
from fastem.solver.m_step import take_m_steps
from fastem.solver.memory import N_NUMBERS
from fastem.solver.protocol import AUTO, COUNTS, EXPECTED, MAX_ITER, RIDGE, TOLERANCE, VANISHED

# `tol` is the share of the cut-off that a further step may promise. Ends that need more steps are left to the walk.
_RULES = Rules(AUTO, 1e-5, 15)
_FEW_STEPS, _PASSES_OF_A_WALK = 7, 100
_FADED = 0.1  # where a probability or rate falls to this share of its estimate, short steps may find another way
_BATCH_DOUBLES = 1 << 15  # of the starts at one time, which then stay in cache


class DirectEnds(NamedTuple):
    """A row for the low and then the high end of each interval. NaN marks an end that was not found."""

    theta: np.ndarray  # (ends, size): the best point with the entry held there
    slopes: np.ndarray  # of the root deviance, outwards
    is_smooth: np.ndarray  # whether its fit had all its ends found in a few steps

    def take(self, intervals: np.ndarray) -> DirectEnds:
        ends = (2 * intervals[:, None] + np.arange(2)).ravel()
        return DirectEnds._make(field[ends] for field in self)


def direct_ends(
    solution: Solution, chart: Chart, sets: np.ndarray, entries: np.ndarray, cutoffs: np.ndarray, workers: Workers
) -> DirectEnds:
    """For the interval of member entries[i] in fit sets[i], whose deviance ends at cutoffs[i]."""
    space = chart.space
    theta, slopes = np.full((len(sets), 2, space.size), np.nan), np.full((len(sets), 2), np.nan)
    is_quick = np.zeros(len(sets), bool)
    tried = np.flatnonzero((solution.best.status < RIDGE)[sets])
    fits, owners = np.unique(sets[tried], return_inverse=True)
    has_lanes = chart.likelihood.width(space.size, 1, EXPECTED) == LANES  # the steps have no form for one lane
    if len(tried) and has_lanes and space.has_information and _saves_work(solution, len(fits), len(tried)):
        bowls = _Bowls(solution, chart, fits, workers)

        def find(part: slice) -> None:
            own = tried[part]
            ended = bowls.climb_out(owners[part], entries[own], cutoffs[own])
            is_found = (ended.status == TOLERANCE).reshape(-1, 2)
            theta[own] = np.where(is_found[..., None], chart.outward(ended.theta).reshape(len(own), 2, -1), np.nan)
            slopes[own] = np.where(is_found, ended.objective.reshape(-1, 2), np.nan)
            is_quick[own] = (is_found & (ended.n_passes.reshape(-1, 2) <= _FEW_STEPS)).all(axis=1)

        workers.map(find, spans(len(tried), max(_BATCH_DOUBLES // (2 * space.size), 2 * LANES)))
    # From the boundary, a profile may have to leave for another maximum inside, which only a second start finds.
    is_rough = solution.at_boundary.any(axis=1)
    is_rough[sets[~is_quick]] = True
    return DirectEnds(theta.reshape(-1, space.size), slopes.ravel(), ~is_rough[sets].repeat(2))


def _saves_work(solution: Solution, n_fits: int, n_intervals: int) -> bool:
    """A few walks cost less than inverting a large information matrix."""
    data, space = solution.data, solution.problem.space
    walks = n_intervals * _PASSES_OF_A_WALK * data.cost(space.size, EXPECTED)
    return walks > n_fits * information_cost(data, space, n_fits)


class _Bowls:
    """The objective around the maxima of some fits, as their information has it. See `direct_kernel` for u."""

    def __init__(self, solution: Solution, chart: Chart, fits: np.ndarray, workers: Workers) -> None:
        self._chart, self._fits, self._n_roots = chart, fits, chart.packed.bounds[-1]
        self._driver = Driver(chart.space, chart.likelihood, _RULES, workers)
        self._centres = chart.space.off_zero(chart.inward(solution.best.theta[fits]))
        self._tops = chart.objective(self._centres, fits, workers)
        self._ceilings = _ceilings(chart, self._centres, fits, workers)
        self._u, roots = self._centres[:, chart.space.members], chart.space.members[: self._n_roots]
        self._faded = np.full(self._centres.shape, -np.inf)
        self._faded[:, roots] = _FADED * chart.inward(solution.best.theta[fits])[:, roots]
        self._u[:, : self._n_roots] **= 0.5
        stretch = np.ones(self._u.shape)
        stretch[:, : self._n_roots] = 0.5 / self._u[:, : self._n_roots]
        self._covariances = chart_covariances(solution, chart, fits, workers)
        self._covariances *= stretch[:, :, None] * stretch[:, None]
        self._strips = _in_strips(self._covariances)

    def climb_out(self, owners: np.ndarray, entries: np.ndarray, cutoffs: np.ndarray) -> Ascents:
        """To both ends for entries[i] of the fit numbered owners[i]. The objective is the root deviance's slope."""
        chart, space, n_roots = self._chart, self._chart.space, self._n_roots
        held, outwards = self._directions(owners, entries, cutoffs)
        owners, entries = owners.repeat(2), entries.repeat(2)
        starts, ahead = self._centres[owners], self._u[owners] + outwards
        ahead[:, :n_roots] **= 2
        shares = ahead[:, : len(space.shares)]
        shares *= space.mass_of[space.shares] / space.totals(shares)
        starts[:, space.members] = ahead

        levels = self._tops[owners], np.sqrt(cutoffs).repeat(2), np.full(len(owners), np.inf)
        aims = np.column_stack([*levels, held, outwards, self._ceilings[owners]])
        steps = Steps(advance_to_ends, EXPECTED, N_NUMBERS + aims.shape[1], (aims, owners, self._strips))
        ended = self._driver.take(steps, chart, starts, self._fits[owners])
        ended.status[(ended.theta < self._faded[owners]).any(axis=1)] = MAX_ITER
        values = ended.theta[np.arange(len(entries)), entries]
        with np.errstate(all="ignore"):  # those that were not found may be anywhere
            return ended._replace(
                objective=ended.objective / np.where(space.blocks.is_real[entries], 1, 2 * values**0.5)
            )

    def _directions(self, owners: np.ndarray, entries: np.ndarray, cutoffs: np.ndarray) -> list[np.ndarray]:
        """For each end, the derivative in u of its entry or of that one's root, and where the bowl puts it."""
        members, n_roots, reals = self._chart.space.members, self._n_roots, self._chart.mixing
        held = (members == entries[:, None]).astype(float)
        places = held.argmax(axis=1)
        directions = self._covariances[owners, places]
        if len(own := np.flatnonzero(places >= n_roots)):
            held[own, n_roots:] = reals[places[own] - n_roots]
            along_reals = np.einsum("ij,sjk->sik", reals, self._covariances[:, n_roots:])
            directions[own] = along_reals[owners[own], places[own] - n_roots]
        with np.errstate(all="ignore"):  # a step from NaN fails at once
            directions *= np.sqrt(cutoffs / np.einsum("ei,ei->e", held, directions))[:, None]
        return [np.stack([-each, each], axis=1).reshape(-1, len(members)) for each in (held, directions)]


def _ceilings(chart: Chart, centres: np.ndarray, fits: np.ndarray, workers: Workers) -> np.ndarray:
    """A zero is loose once it is held down half as firmly as at the estimate: there may be a higher maximum inside."""
    members = chart.space.members
    is_zero = (centres[:, members] <= VANISHED) & ~chart.space.blocks.is_real[members]
    if not is_zero.any():
        return np.full(is_zero.shape, np.inf)
    images, sums = into_lanes(centres), into_lanes(chart.likelihood.expect(centres, fits, workers))
    take_m_steps(images, sums, COUNTS, np.zeros((1, 1, LANES)), tuple(chart.packed))
    growths = out_of_lanes(images, len(fits))[:, members] / np.where(is_zero, centres[:, members], 1)
    return np.where(is_zero, (1 + growths) / 2, np.inf)


def _in_strips(matrices: np.ndarray) -> np.ndarray:
    """Each cut into strips of LANES columns, one below the other."""
    n_matrices, n, _ = matrices.shape
    strips = aligned_empty(n_matrices, -(-n // LANES), n, LANES)
    strips[:, -1] = 0
    for strip, first in enumerate(range(0, n, LANES)):
        strips[:, strip, :, : n - first] = matrices[:, :, first : first + LANES]
    return strips.reshape(n_matrices, -1, LANES)
