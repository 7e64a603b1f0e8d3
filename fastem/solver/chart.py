"""The coordinates that the solver steps in, which are linear in the parameters.

Tied entries are one, worth their sum within its simplex. Rates are relative to the data's typical rate, and real
numbers to their unit. Coefficients are whitened by the bound on their information, which makes the summed weight their
curvature. A pass in these coordinates gives the divisor of each rate and real number after the counts.
"""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
lazy from scipy.linalg import solve_triangular

from fastem.parallel.workers import Workers
from fastem.simd.blocks import for_kernel
from fastem.simd.compiler import aligned_empty
from fastem.solver.kinds import NO_DIVISOR
from fastem.solver.likelihood import DerivedLikelihood, Likelihood, Pass, triangle_places
from fastem.solver.linear import LinearMap, Terms, apply_map, map_covariances
from fastem.solver.protocol import COUNTS, COVARIANCES, FLOOR, LOGLIK, SIZE
from fastem.solver.space import Space

_NEGLIGIBLE = 1e-14  # of a matrix's largest entry
_places: WeakKeyDictionary[Space, np.ndarray] = WeakKeyDictionary()


def covariance_places(space: Space, likelihood: Likelihood) -> np.ndarray:
    """Where a pass keeps the covariance of each two members, or of all entries if members are made of several.

    All likelihoods on one space keep them alike, so a loop of fits works this out once.
    """
    if space not in _places:
        entries = space.members if space.members_are_entries else np.arange(space.size)
        _places[space] = likelihood.covariance_places(entries.astype(np.int32), space.size)
    return _places[space]


class Chart:
    """Where the space is only simplexes, the coordinates are the parameters themselves."""

    def __init__(self, space: Space, likelihood: Likelihood) -> None:
        self.space, self.likelihood, self.packed = space, likelihood, space.packed

    @property
    def places(self) -> np.ndarray:
        """Where the covariance of each pair of members is, counted from the end of the counts."""
        return covariance_places(self.space, self.likelihood)

    def inward(self, theta: np.ndarray) -> np.ndarray:
        """From rows of parameters to the solver's coordinates."""
        return theta

    def outward(self, point: np.ndarray) -> np.ndarray:
        return point

    @property
    def jacobian(self) -> tuple[np.ndarray, np.ndarray]:
        """Of `outward`: a factor for each entry, and then a matrix for the free real numbers."""
        return np.ones(self.space.size), np.empty((0, 0))

    @property
    def _prior_exposures(self) -> np.ndarray:
        return self.packed.masses[self.packed.n_simplexes :]

    def log_prior(self, point: np.ndarray) -> np.ndarray:
        logs = np.log(point[:, self.packed.members[: self.packed.bounds[-1]]]).sum(axis=1)
        return self.space.pseudocount * (logs - (self._prior_exposures * point[:, self.space.rates]).sum(axis=1))

    def objective(self, point: np.ndarray, sets: np.ndarray, workers: Workers) -> np.ndarray:
        return self.likelihood.expect(point, sets, workers)[:, LOGLIK] + self.log_prior(point)

    def gradient(self, point: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        """Of the objective in each entry, given a pass at `point`. It ignores that simplexes have a sum."""
        space, counts = self.space, statistics[:, COUNTS : COUNTS + self.space.size]
        gradient = np.where(space.blocks.is_real, counts, (counts + space.pseudocount) / np.maximum(point, FLOOR))
        exposures = statistics[:, COUNTS + space.size :][:, : len(space.rates)]
        gradient[:, space.rates] -= exposures + space.pseudocount * self._prior_exposures
        return gradient


def chart_of(space: Space, likelihood: Likelihood) -> Chart:
    return Chart(space, likelihood) if space.is_plain else LinearChart(space, likelihood)


class LinearChart(Chart):
    """Its `likelihood` runs the given one's passes between two linear maps."""

    def __init__(self, space: Space, likelihood: Likelihood) -> None:
        super().__init__(space, _ChartedLikelihood(likelihood, self))
        self.given = likelihood
        self.divided = space.members[len(space.shares) :]  # the members that have a divisor
        scales = space.blocks.units.copy()
        scales[space.shares] = 1 / space.repeats[space.shares]
        if len(space.rates):
            scales[space.rates] = np.broadcast_to(likelihood.typical_rates(space.size), space.size)[space.rates]
        self._scales = space.spread(scales)
        self.packed = space.packed._replace(masses=np.append(space.masses, scales[space.rates]))
        self._coefficients = np.empty(0, np.int64) if space.blocks.bounded is None else space.blocks.bounded[0]
        self._whiten, self._unwhiten, self._to_pass = whitening(space)

    @cached_property
    def places(self) -> np.ndarray:  # type: ignore[override]
        if self.space.members_are_entries:
            return covariance_places(self.space, self.given)
        return len(self.divided) + triangle_places(np.arange(len(self.space.members), dtype=np.int32))

    def inward(self, theta: np.ndarray) -> np.ndarray:
        point = theta / self._scales
        point[:, self._coefficients] = np.einsum("ij,sj->si", self._whiten, theta[:, self._coefficients])
        return point

    def outward(self, point: np.ndarray) -> np.ndarray:
        theta = self.space.spread(point) * self._scales
        theta[:, self._coefficients] = np.einsum("ij,sj->si", self._unwhiten, point[:, self._coefficients])
        return theta

    @property
    def jacobian(self) -> tuple[np.ndarray, np.ndarray]:
        matrix, is_free = np.eye(len(self.space.reals)), self.space.free[self._coefficients]
        is_coefficient = np.isin(self.space.reals, self._coefficients)
        matrix[np.ix_(is_coefficient, is_coefficient)] = self._unwhiten[np.ix_(is_free, is_free)]
        return self._scales, matrix

    def maps(self) -> tuple[LinearMap, LinearMap]:
        """From a point to what a pass takes, and from that pass's statistics to the solver's."""
        space, blocks, scales, size = self.space, self.space.blocks, self._scales, self.space.size
        is_separate = np.ones(size, bool)
        is_separate[self._coefficients] = False
        separate = np.flatnonzero(is_separate)
        if blocks.reported is not None:
            is_separate[blocks.reported] = False
        taken = np.flatnonzero(is_separate)
        rows, columns = np.nonzero(abs(self._to_pass) > _NEGLIGIBLE * abs(self._to_pass).max(axis=0, initial=0))
        outer, inner, factors = self._coefficients[rows], self._coefficients[columns], self._to_pass[rows, columns]
        forward = LinearMap.of(size, Terms(taken, space.source[taken], scales[taken]), Terms(outer, inner, factors))

        # A count does not depend on its parameter's scale. A gradient and an exposure do, and a curvature twice.
        count_factors = np.where(blocks.is_real, scales, 1.0)
        copies = np.flatnonzero(space.free & (blocks.divisors != NO_DIVISOR))
        divisor_at = np.zeros(size, np.int64)
        divisor_at[self.divided] = COUNTS + size + np.arange(len(self.divided))
        backward = LinearMap.of(
            COUNTS + size + len(self.divided),
            Terms(np.arange(COUNTS), np.arange(COUNTS), 1.0),
            Terms(COUNTS + space.source[separate], COUNTS + separate, count_factors[separate]),
            Terms(COUNTS + inner, COUNTS + outer, factors),
            Terms(divisor_at[space.source[copies]], COUNTS + blocks.divisors[copies], (scales * count_factors)[copies]),
            Terms(divisor_at[self._coefficients[space.free[self._coefficients]]], SIZE, 1.0),
        )
        return forward, backward


def whitening(space: Space) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices from any coefficients to the solver's, back again, and from the solver's to a pass's.

    A fixed entry stays itself. Moving it moves the free ones so as to change the least.
    """
    if space.blocks.bounded is None:
        return (np.empty((0, 0)),) * 3
    entries, bound = space.blocks.bounded
    order = np.argsort(~space.free[entries], kind="stable")
    whiten, n_free = np.eye(len(order)), np.count_nonzero(space.free[entries])
    whiten[:n_free] = np.linalg.qr((bound.root @ bound.to_pass)[:, order], mode="r")[:n_free]
    unwhiten = solve_triangular(whiten, np.eye(len(order)))
    back = np.ix_(*[np.argsort(order)] * 2)
    return whiten[back], unwhiten[back], bound.to_pass @ unwhiten[back]


class _ChartedLikelihood(DerivedLikelihood):
    """Its passes take a chart's coordinates."""

    def __init__(self, likelihood: Likelihood, chart: LinearChart) -> None:
        super().__init__(likelihood, likelihood.n_sets)
        self._chart = chart

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        space, reported = self._chart.space, self._chart.space.blocks.reported
        forward, backward = map(tuple, self._maps)
        taken = aligned_empty(*thetas.shape)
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
                places = covariance_places(space, self.base)
                map_covariances(backward, space.members, rates, places, points, counts, mapped, n_blocks)
            if reported is not None:
                sizes = np.maximum(given[:n_blocks, SIZE, None], FLOOR)
                thetas[:n_blocks, reported] = given[:n_blocks, COUNTS:][:, reported] / sizes

        return run

    @cached_property
    def _maps(self) -> tuple[LinearMap, LinearMap]:
        return self._chart.maps()

    def n_statistics(self, size: int, task: int) -> int:
        return super().n_statistics(size, task) + len(self._chart.divided)

    def n_covariances(self, size: int) -> int:
        if self._chart.space.members_are_entries:
            return self.base.n_covariances(size)
        return super().n_covariances(len(self._chart.space.members))
