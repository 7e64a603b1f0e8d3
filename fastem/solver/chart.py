"""The coordinates that the solver steps in, which are linear in the parameters but for variances.

Tied entries are one, worth their sum within its simplex. Rates are relative to the data's typical rate, and real
numbers to their origin and unit. Coefficients are whitened in their basis, and without divisors have the summed
weight for their curvature. A pass in these coordinates gives the divisor of each rate and real number after the counts.
"""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
lazy from scipy.linalg import block_diag, solve_triangular

from fastem.parallel.workers import Workers
from fastem.simd.blocks import for_kernel
from fastem.simd.compiler import aligned_empty
from fastem.solver.compiled_pass import CompiledPass, Pass, chained
from fastem.solver.kinds import NO_DIVISOR, Basis
from fastem.solver.likelihood import DerivedLikelihood, Likelihood, triangle_places
from fastem.solver.linear import LinearMap, Terms, apply_map, copy_entries, map_covariances, report_shares
from fastem.solver.protocol import COUNTS, COVARIANCES, FLOOR, LOGLIK, SIZE
from fastem.solver.space import Space
from fastem.solver.variances import LogVariances

type Entries = np.ndarray | slice

_EVERY = slice(None)
_NEGLIGIBLE = 1e-14  # of a matrix's largest entry
_places: WeakKeyDictionary[Space, dict[int, np.ndarray]] = WeakKeyDictionary()


def covariance_places(space: Space, likelihood: Likelihood) -> np.ndarray:
    """Where a pass keeps the covariance of each two members, or of all entries if members are made of several.

    Likelihoods on one space that keep equally many keep them alike, so a loop of fits works this out once.
    """
    known, n_covariances = _places.setdefault(space, {}), likelihood.n_covariances(space.size)
    if n_covariances not in known:
        entries = space.members if space.members_are_entries else np.arange(space.size)
        known[n_covariances] = likelihood.covariance_places(entries.astype(np.int32), space.size)
    return known[n_covariances]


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

    # `outward` is the matrix `mixing` on the free real numbers, and then a function of each entry alone.

    @property
    def mixing(self) -> np.ndarray:
        return np.empty((0, 0))

    def values_at(self, coordinates: np.ndarray, entries: Entries) -> np.ndarray:
        return coordinates

    def coordinates_of(self, values: np.ndarray, entries: Entries) -> np.ndarray:
        return values

    def slopes_at(self, values: np.ndarray, entries: Entries) -> np.ndarray:
        """Of those values, in their coordinates."""
        return np.ones(values.shape)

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


def chart_of(space: Space, likelihood: Likelihood, recentres: bool = False) -> Chart:
    """See `LogVariances` for `recentres`."""
    if space.blocks.variances is not None:
        return VarianceChart(space, likelihood, recentres)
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
        self._scales, self._origins = space.spread(scales), space.spread(space.blocks.origins)
        self.packed = space.packed._replace(masses=np.append(space.masses, scales[space.rates]))
        self._coefficients = np.empty(0, np.int64)
        self._whiten = self._unwhiten = self._to_pass = np.empty((0, 0))
        if each := space.blocks.coefficients:
            self._coefficients = np.concatenate([entries for entries, _ in each])
            matrices = zip(*(whitening(space, *own) for own in each), strict=True)
            self._whiten, self._unwhiten, self._to_pass = (block_diag(*own) if each[1:] else own[0] for own in matrices)

    @cached_property
    def places(self) -> np.ndarray:  # type: ignore[override]
        if self.space.members_are_entries:
            return covariance_places(self.space, self.given)
        return len(self.divided) + triangle_places(np.arange(len(self.space.members), dtype=np.int32))

    def inward(self, theta: np.ndarray) -> np.ndarray:
        point = self.coordinates_of(theta, _EVERY)
        point[:, self._coefficients] = np.einsum("ij,sj->si", self._whiten, theta[:, self._coefficients])
        return point

    def outward(self, point: np.ndarray) -> np.ndarray:
        theta = self.values_at(self.space.spread(point), _EVERY)
        theta[:, self._coefficients] = np.einsum("ij,sj->si", self._unwhiten, point[:, self._coefficients])
        return theta

    @property
    def mixing(self) -> np.ndarray:
        matrix, is_free = np.eye(len(self.space.reals)), np.isin(self._coefficients, self.space.reals)
        is_coefficient = np.isin(self.space.reals, self._coefficients)
        matrix[np.ix_(is_coefficient, is_coefficient)] = self._unwhiten[np.ix_(is_free, is_free)]
        return matrix

    def values_at(self, coordinates: np.ndarray, entries: Entries) -> np.ndarray:
        return coordinates * self._scales[entries] + self._origins[entries]

    def coordinates_of(self, values: np.ndarray, entries: Entries) -> np.ndarray:
        return (values - self._origins[entries]) / self._scales[entries]

    def slopes_at(self, values: np.ndarray, entries: Entries) -> np.ndarray:
        return np.broadcast_to(self._scales[entries], values.shape)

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
        shifted = np.flatnonzero(self._origins != blocks.origins)  # copies of other columns' means. A divisor is 1
        forward = LinearMap.of(
            size,
            Terms(taken, space.source[taken], scales[taken]),
            Terms(shifted, blocks.divisors[shifted], (self._origins - blocks.origins)[shifted]),
            Terms(outer, inner, factors),
        )

        # A count does not depend on its parameter's scale. A gradient and an exposure do, and a curvature twice.
        count_factors = np.where(blocks.is_real, scales, 1.0)
        has_divisor = blocks.divisors != NO_DIVISOR
        copies = taken[(space.free & has_divisor)[taken]]
        bounded = self._coefficients[(space.free & ~has_divisor)[self._coefficients]]
        curved = space.free[inner] & has_divisor[outer]
        divisor_at = np.zeros(size, np.int64)
        divisor_at[self.divided] = COUNTS + size + np.arange(len(self.divided))
        backward = LinearMap.of(
            COUNTS + size + len(self.divided),
            Terms(np.arange(COUNTS), np.arange(COUNTS), 1.0),
            Terms(COUNTS + space.source[separate], COUNTS + separate, count_factors[separate]),
            Terms(COUNTS + inner, COUNTS + outer, factors),
            Terms(divisor_at[space.source[copies]], COUNTS + blocks.divisors[copies], (scales * count_factors)[copies]),
            Terms(divisor_at[inner[curved]], COUNTS + blocks.divisors[outer[curved]], factors[curved] ** 2),
            Terms(divisor_at[bounded], SIZE, 1.0),
        )
        return forward, backward


class VarianceChart(LinearChart):
    """A variance's coordinate is the logarithm of what it would be in a linear chart."""

    def __init__(self, space: Space, likelihood: Likelihood, recentres: bool) -> None:
        super().__init__(space, likelihood)
        self.likelihood = LogVariances(self.likelihood, space, recentres)
        self._is_variance = space.blocks.is_real & (space.blocks.lowest > 0)

    def values_at(self, coordinates: np.ndarray, entries: Entries) -> np.ndarray:
        linear = np.exp(coordinates, out=coordinates.copy(), where=self._is_variance[entries])
        return super().values_at(linear, entries)

    def coordinates_of(self, values: np.ndarray, entries: Entries) -> np.ndarray:
        linear = super().coordinates_of(values, entries)
        with np.errstate(divide="ignore"):  # an interval may reach 0
            return np.log(linear, out=linear, where=self._is_variance[entries])

    def slopes_at(self, values: np.ndarray, entries: Entries) -> np.ndarray:
        return np.where(self._is_variance[entries], values, super().slopes_at(values, entries))


def whitening(space: Space, entries: np.ndarray, basis: Basis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices from one block's coefficients to the solver's, back again, and from the solver's to a pass's.

    A fixed entry stays itself. Moving it moves the free ones so as to change the least. A copy follows its source.
    """
    is_member = space.free[entries] & (space.source[entries] == entries)
    order, n_members = np.argsort(~is_member, kind="stable"), np.count_nonzero(is_member)
    copying, whiten = space.copying(entries), np.eye(len(order))
    whiten[:n_members] = np.linalg.qr((basis.root @ basis.to_pass @ copying)[:, order], mode="r")[:n_members]
    back = np.ix_(*[np.argsort(order)] * 2)
    unwhiten = copying @ solve_triangular(whiten, np.eye(len(order)))[back]
    return whiten[back], unwhiten, basis.to_pass @ unwhiten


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
        stages: list[Pass] = [
            CompiledPass(apply_map, (forward, points, parameters, 1.0)),
            run_pass,
            CompiledPass(apply_map, (backward, counts, mapped, 0.0)),
        ]
        if task == COVARIANCES and space.members_are_entries:
            stages.append(CompiledPass(copy_entries, (counts, mapped, (COUNTS + space.size, given.shape[1]))))
        elif task == COVARIANCES:
            rates = len(space.shares), len(space.shares) + len(space.rates)
            places = covariance_places(space, self.base)
            stages.append(
                CompiledPass(map_covariances, (backward, space.members, rates, places, points, counts, mapped))
            )
        if reported is not None:
            stages.append(CompiledPass(report_shares, (counts, points, (reported.start, reported.stop))))
        return chained(*stages)

    @cached_property
    def _maps(self) -> tuple[LinearMap, LinearMap]:
        return self._chart.maps()

    def n_statistics(self, size: int, task: int) -> int:
        return super().n_statistics(size, task) + len(self._chart.divided)

    def n_covariances(self, size: int) -> int:
        if self._chart.space.members_are_entries:
            return self.base.n_covariances(size)
        return super().n_covariances(len(self._chart.space.members))
