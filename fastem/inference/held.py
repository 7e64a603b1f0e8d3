"""A likelihood with one entry held at a value, which may differ from lane to lane."""

from typing import NamedTuple

import numpy as np

from fastem.parallel.workers import Workers
from fastem.simd.blocks import into_lanes, out_of_lanes, padded
from fastem.simd.buffers import Buffer, lanes_of
from fastem.simd.compiler import aligned_empty, inline
from fastem.solver.chart import Chart
from fastem.solver.compiled_pass import PASS, CompiledPass, Pass, chained
from fastem.solver.likelihood import DerivedLikelihood
from fastem.solver.protocol import COUNTS, FLOOR, LOGLIK


class HeldLikelihood(DerivedLikelihood):
    """Data set i is set bases[i] of a chart's, with entry entries[i] of its coordinates held at values[i].

    The solver sees that entry as a zero without counts, and the rest of its simplex as if it had the whole mass.
    That changes their logarithms by constants, so the statistics are those of the true parameters. A real number must
    be fixed in the chart's space.
    """

    def __init__(self, chart: Chart, bases: np.ndarray, entries: np.ndarray, values: np.ndarray) -> None:
        super().__init__(chart.likelihood, len(bases))
        self.bases = bases
        self._chart, self._space, self._entries, self._values = chart, chart.space, entries, values
        self._shares = (self._space.mass_of > 0) & (self._space.simplex == self._space.simplex[entries, None])
        self._shares[np.arange(self.n_sets), entries] = False
        self._masses = np.maximum(self._space.mass_of[entries], FLOOR)
        self._floors = np.where(self._space.blocks.is_real, -np.inf, self._space.free * FLOOR)

    def seen(self, point: np.ndarray) -> np.ndarray:
        """As the solver sees them, the points nearest to `point` (sets, size) that hold the values."""
        others = (point + FLOOR) * self._shares
        seen = np.where(self._shares, others * (self._masses / np.maximum(others.sum(axis=1), FLOOR))[:, None], point)
        seen[np.arange(self.n_sets), self._entries] = 0
        return seen

    def true(self, seen: np.ndarray) -> np.ndarray:
        """The reverse of `seen`."""
        points, sets = into_lanes(seen), padded(np.arange(self.n_sets))
        self._holding(points, points, sets, sets.copy())(self.n_sets)
        return out_of_lanes(points, self.n_sets)

    def heights(self, point: np.ndarray, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
        """The objective at true points, and its slope in the held value."""
        point = np.maximum(point, self._floors)
        statistics = self.base.expect(point, self.bases, workers)
        gradient, others = self._chart.gradient(point, statistics), point * self._shares
        displaced = (gradient * others).sum(axis=1) / np.maximum(others.sum(axis=1), FLOOR)
        slopes = gradient[np.arange(self.n_sets), self._entries] - displaced
        return statistics[:, LOGLIK] + self._chart.log_prior(point), slopes

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        true, bases = aligned_empty(*thetas.shape), self.bases[sets]
        return chained(
            self._holding(thetas, true, sets, bases),
            self.base.passes(true, statistics, bases, task, workers),
            CompiledPass(_hide_counts, (statistics, sets, self._entries, self._space.pseudocount)),
        )

    def _holding(self, seen: np.ndarray, true: np.ndarray, sets: np.ndarray, bases: np.ndarray) -> Pass:
        scales = np.maximum(1 - self._values / self._masses, FLOOR)
        held = self.bases, self._entries, self._values, self._shares, scales
        return CompiledPass(_hold, (seen, true, sets, bases, self._floors, held))

    def n_statistics(self, size: int, task: int) -> int:
        return self.base.n_statistics(size, task)

    def n_covariances(self, size: int) -> int:
        return self.base.n_covariances(size)


class _Holding(NamedTuple):
    seen: np.ndarray
    true: np.ndarray
    sets: np.ndarray  # each lane's
    lane_bases: np.ndarray  # filled in, as the solver moves fits between lanes
    floors: np.ndarray
    held: tuple


@inline
def _to_true(job: _Holding, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    (bases, entries, values, shares, scales), (_, size, width) = job.held, job.seen.shape
    for fit in range(-(-n_fits // width) * width):
        seen, true, lane = lanes_of(job.seen, fit // width), lanes_of(job.true, fit // width), fit % width
        own = job.sets[fit]
        for p in range(size):
            true[p, lane] = max(seen[p, lane] * (scales[own] if shares[own, p] else 1.0), job.floors[p])
        true[entries[own], lane] = max(values[own], job.floors[entries[own]])
        job.lane_bases[fit] = bases[own]
    return (), 0


class _Hiding(NamedTuple):
    statistics: np.ndarray
    sets: np.ndarray
    entries: np.ndarray
    pseudocount: float


@inline
def _without_counts(job: _Hiding, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    width = job.statistics.shape[2]
    for fit in range(n_fits):
        lanes_of(job.statistics, fit // width)[COUNTS + job.entries[job.sets[fit]], fit % width] = -job.pseudocount
    return (), 0


_hold, _hide_counts = PASS.implement(_Holding, run=_to_true), PASS.implement(_Hiding, run=_without_counts)
