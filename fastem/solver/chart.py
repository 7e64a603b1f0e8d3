"""The coordinates that the solver steps in, which are linear in the parameters.

Tied entries are one, worth their sum within its simplex. Rates are relative to the data's typical rate. Real numbers
are whitened by the bound on their information, so that the gradient over the summed weight is a step that ascends
(Böhning & Lindsay 1988), outliers aside. A pass then gives each rate's exposure, and that weight, after the counts.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastem.parallel.workers import Workers
from fastem.simd.blocks import for_kernel
from fastem.simd.compiler import aligned_empty
from fastem.solver.data import Data, DerivedData, Pass
from fastem.solver.linear import LinearMap, apply_map, map_covariances
from fastem.solver.problem import Problem
from fastem.solver.protocol import COUNTS, COVARIANCES, FLOOR, SIZE
from fastem.solver.space import Space

_NEGLIGIBLE = 1e-14  # of a matrix's largest entry


class Chart:
    """Where the space is only simplexes, the parameters themselves. `places` gives `Problem.places`."""

    def __init__(self, space: Space, data: Data, places: Callable[[], np.ndarray] | None = None) -> None:
        self.space, self.data, self.blocks, self._places = space, data, space.blocks, places

    @property
    def places(self) -> np.ndarray:
        """Where the covariance of each pair of members is, counted from the end of the counts."""
        assert self._places is not None
        return self._places()

    def inward(self, theta: np.ndarray) -> np.ndarray:
        """From rows of parameters to the solver's coordinates."""
        return theta

    def outward(self, point: np.ndarray) -> np.ndarray:
        return point

    @property
    def jacobian(self) -> tuple[np.ndarray, np.ndarray]:
        """Of `outward`: a factor for each probability and rate, and a matrix for the free real numbers."""
        return np.ones(self.space.size), np.empty((0, 0))

    def log_prior(self, point: np.ndarray) -> np.ndarray:
        space, exposures = self.space, self.blocks.masses[self.blocks.n_simplexes :]
        logs = np.log(point[:, self.blocks.members[: self.blocks.bounds[-1]]]).sum(axis=1)
        return space.pseudocount * (logs - (exposures * point[:, space.rates]).sum(axis=1))

    def gradient(self, point: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        """Of the objective in each entry, given a pass at `point`. It ignores that simplexes have a sum."""
        space, counts = self.space, statistics[:, COUNTS : COUNTS + self.space.size]
        gradient = np.where(space.is_real, counts, (counts + space.pseudocount) / np.maximum(point, FLOOR))
        exposures = statistics[:, COUNTS + space.size :][:, : len(space.rates)]
        gradient[:, space.rates] -= exposures + space.pseudocount * self.blocks.masses[self.blocks.n_simplexes :]
        return gradient


def chart_of(problem: Problem, data: Data, space: Space | None = None) -> Chart:
    """`space` may be the problem's with more entries fixed, if that is not plain."""
    space = space or problem.space
    return (Chart if space.is_plain else LinearChart)(space, data, lambda: problem.places)


class LinearChart(Chart):
    """Its `data` run the given data's passes between two linear maps."""

    def __init__(self, space: Space, data: Data, places: Callable[[], np.ndarray]) -> None:
        super().__init__(space, ChartedData(data, self), places)
        self._rate = data.typical_rate if len(space.rates) else 1.0
        masses = np.append(space.masses, np.full(len(space.rates), self._rate))
        self.blocks = space.blocks._replace(masses=masses)
        self._scales = np.ones(space.size)
        self._scales[space.shares], self._scales[space.rates] = 1 / space.repeats[space.shares], self._rate
        self._scales = space.spread(self._scales)
        self._reals = np.flatnonzero(space.is_real)
        self._whiten, self._unwhiten, self._to_pass = whitening(space)

    @cached_property
    def places(self) -> np.ndarray:  # type: ignore[override]
        if self.space.members_are_entries:
            return self.given_places
        return self.n_totals + triangle_places(np.arange(len(self.space.members), dtype=np.int32))

    @property
    def given_places(self) -> np.ndarray:
        return super().places

    @property
    def n_totals(self) -> int:
        return len(self.space.rates) + (len(self.space.reals) > 0)

    def inward(self, theta: np.ndarray) -> np.ndarray:
        point = theta / self._scales
        point[:, self._reals] = np.einsum("ij,sj->si", self._whiten, theta[:, self._reals])
        return point

    def outward(self, point: np.ndarray) -> np.ndarray:
        theta = self.space.spread(point) * self._scales
        theta[:, self._reals] = np.einsum("ij,sj->si", self._unwhiten, point[:, self._reals])
        return theta

    @property
    def jacobian(self) -> tuple[np.ndarray, np.ndarray]:
        is_free = self.space.free[self._reals]
        return self._scales, self._unwhiten[np.ix_(is_free, is_free)]

    def maps(self) -> tuple[LinearMap, LinearMap]:
        """From a point to what a pass takes, and from that pass's statistics to the solver's."""
        space, size = self.space, self.space.size
        is_taken = ~space.is_real
        if space.structure.averages is not None:
            is_taken[space.structure.averages] = False
        taken, counted = np.flatnonzero(is_taken), np.flatnonzero(~space.is_real)
        rows, columns = np.nonzero(abs(self._to_pass) > _NEGLIGIBLE * abs(self._to_pass).max(axis=0, initial=0))
        outer, inner, factors = self._reals[rows], self._reals[columns], self._to_pass[rows, columns]
        forward = LinearMap.of(size, (taken, space.source[taken], self._scales[taken]), (outer, inner, factors))

        sums = np.arange(COUNTS)
        terms: list[tuple] = [
            (sums, sums, 1.0),
            (COUNTS + space.source[counted], COUNTS + counted, 1.0),
            (COUNTS + inner, COUNTS + outer, factors),
        ]
        if space.structure.exposures is not None:
            copies = np.flatnonzero(space.free & space.is_rate)
            totals = COUNTS + size + np.searchsorted(space.rates, space.source[copies])
            terms.append((totals, COUNTS + space.structure.exposures[copies], self._rate))
        if len(space.reals):
            terms.append((np.array([COUNTS + size + len(space.rates)]), SIZE, 1.0))
        return forward, LinearMap.of(COUNTS + size + self.n_totals, *terms)


def whitening(space: Space) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices from the real entries to the solver's, back again, and from the solver's to a pass's.

    A fixed entry stays itself. Moving it moves the free ones so as to change the least.
    """
    if (reals := space.structure.reals) is None:
        return (np.empty((0, 0)),) * 3
    from scipy.linalg import solve_triangular

    order = np.argsort(~space.free[reals.entries], kind="stable")
    whiten, n_free = np.eye(len(order)), len(space.reals)
    whiten[:n_free] = np.linalg.qr((reals.root @ reals.to_pass)[:, order], mode="r")[:n_free]
    unwhiten = solve_triangular(whiten, np.eye(len(order)))
    back = np.ix_(*[np.argsort(order)] * 2)
    return whiten[back], unwhiten[back], reals.to_pass @ unwhiten[back]


def triangle_places(entries: np.ndarray) -> np.ndarray:
    """The place of each pair of entries in a lower triangle that is stored row by row."""
    places = (entries * (entries + 1) // 2)[:, None] + entries  # right where the row's entry is the higher
    return np.where(entries[:, None] >= entries, places, places.T)


class ChartedData(DerivedData):
    """Data whose passes take a chart's coordinates."""

    def __init__(self, data: Data, chart: LinearChart) -> None:
        super().__init__(data, np.arange(data.n_sets))
        self._chart = chart

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        chart, space = self._chart, self._chart.space
        forward, backward = map(tuple, self._maps)
        taken, averages = aligned_empty(*thetas.shape), space.structure.averages
        given = self.base.new_statistics(taken, task)
        run_pass = self.base.passes_of_any_width(taken, given, sets, task, workers)
        points, parameters, counts, mapped = map(for_kernel, (thetas, taken, given, statistics))
        rates = len(space.shares), len(space.shares) + len(space.rates)

        def run(n_fits: int) -> None:
            n_blocks = -(-n_fits // thetas.shape[2])
            apply_map(forward, points, parameters, n_blocks, 1.0)
            run_pass(n_fits)
            apply_map(backward, counts, mapped, n_blocks, 0.0)
            if task == COVARIANCES and space.members_are_entries:
                statistics[:n_blocks, COUNTS + space.size :] = given[:n_blocks, COUNTS + space.size :]
            elif task == COVARIANCES:
                map_covariances(backward, space.members, rates, chart.given_places, points, counts, mapped, n_blocks)
            if averages is not None:
                sizes = np.maximum(given[:n_blocks, SIZE, None], FLOOR)
                thetas[:n_blocks, averages] = given[:n_blocks, COUNTS + averages] / sizes

        return run

    @cached_property
    def _maps(self) -> tuple[LinearMap, LinearMap]:
        return self._chart.maps()

    def n_statistics(self, size: int, task: int) -> int:
        return super().n_statistics(size, task) + self._chart.n_totals

    def n_covariances(self, size: int) -> int:
        if self._chart.space.members_are_entries:
            return self.base.n_covariances(size)
        return len(self._chart.space.members) * (len(self._chart.space.members) + 1) // 2

    def cost(self, size: int, task: int) -> float:
        return self.base.cost(size, task)
