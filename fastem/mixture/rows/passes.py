"""The passes over some rows: what they take, what they cost, and where they keep covariances."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastem.inputs.stack import BLOCK
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.louis import covariances_by_row
from fastem.mixture.rows.sweeping import PART_COST, Sweep
from fastem.mixture.rows.values import Values
from fastem.mixture.sweep.scores import n_score_covariances, score_places
from fastem.parallel.workers import Workers, spans
from fastem.simd.blocks import into_lanes
from fastem.simd.lanes import LANES
from fastem.solver.compiled_pass import Pass
from fastem.solver.likelihood import triangle_places
from fastem.solver.protocol import COUNTS, COVARIANCES, EXPECTED

_NUMPY_CALLS = 2e6  # their cost, for one fit's covariances by row


class RowPasses:
    """The arguments are the fields of `Rows`."""

    def __init__(
        self, values: Sequence[Values], annotations: Annotations, frequencies: np.ndarray, bounds: np.ndarray
    ) -> None:
        self._values, self._annotations, self._frequencies, self._bounds = values, annotations, frequencies, bounds
        self._membership = annotations.membership
        self._has_pair_sums = len(values) == 1 and values[0].has_pair_sums
        self._scored = values[0].covarying if len(values) == 1 and values[0].has_scores else None
        self.n_features = sum(own.n_features for own in values)
        self.n_terms = self.n_features + self._membership.n_terms  # the parameters of one component
        self.rows_per_set = annotations.n_rows // max(len(bounds) - 1, 1)
        self._row_costs: dict[tuple[int, int], float] = {}  # a small fit would spend a while on asking again

    @cached_property
    def _sweep(self) -> Sweep:
        return Sweep(self._values, self._annotations, self._frequencies, self._bounds)

    def __getstate__(self) -> dict[str, object]:
        """Without the sweep, whose addresses mean nothing to another process."""
        return {name: value for name, value in vars(self).items() if name != "_sweep"}

    def for_pass(self, theta: np.ndarray) -> np.ndarray:
        """Rows of parameters as `passes` takes them."""
        matrices = theta.reshape(len(theta), self.n_terms, -1)
        each = [own.to_pass(matrices[:, terms]) for own, terms in self.families]
        if self._membership.n_terms:
            each.append(self._membership.to_pass(matrices[:, self.n_features :]))
        matrices = np.concatenate(each, axis=1) if each[1:] else each[0]
        if self._membership.n_terms:
            matrices[:, 0] = 1
        return matrices.reshape(theta.shape)

    @cached_property
    def families(self) -> list[tuple[Values, slice]]:
        """Each one's values, and its rows of parameters."""
        stops = itertools.accumulate(own.n_features for own in self._values)
        return [(own, slice(stop - own.n_features, stop)) for own, stop in zip(self._values, stops, strict=True)]

    def by_family(self, theta: np.ndarray) -> list[tuple[Values, np.ndarray]]:
        """Each one's values, and its part of one fit's parameters as a pass takes them."""
        matrix = self.for_pass(theta[None]).reshape(self.n_terms, -1)
        return [(own, matrix[terms]) for own, terms in self.families]

    def weights_of(self, own: int) -> tuple[int, np.ndarray]:
        """One data set's first row, and from there on each row's weight."""
        first, stop = self._bounds[own : own + 2].tolist() if self._bounds.size else (0, self._annotations.n_rows)
        if not self._frequencies.size:
            return first, np.broadcast_to(1.0, stop - first)
        return first, self._frequencies[own if len(self._frequencies) > 1 else 0, first:stop]

    def unweighted_sweep(self, by_set: bool = False) -> Sweep:
        """For reports. With `by_set`, each fit has the rows of its own data set."""
        return Sweep(self._values, self._annotations, np.empty((1, 0)), self._bounds if by_set else self._bounds[:0])

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        if task == COVARIANCES and not self._has_pair_sums and self._scored is None:
            return self._passes_by_row(thetas, statistics, sets, workers)
        sweep, cost = self._sweep, self.rows_per_set * self.row_cost(thetas.shape[1], task)

        whole = sweep.of(thetas, statistics, sets, task)
        if len(sets) * cost < 2 * PART_COST or self._bounds.size:
            return whole

        def run(n_fits: int) -> None:
            if n_fits * cost < 2 * PART_COST:
                whole(n_fits)
            else:
                sweep.run_in_parts(thetas, statistics, sets, n_fits, task, sweep.parts(n_fits * cost), workers)

        return run

    def _passes_by_row(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, workers: Workers) -> Pass:
        run_pass, sweep = self.passes(thetas, statistics, sets, EXPECTED, workers), self.unweighted_sweep()
        size, width = thetas.shape[1:]

        def add_covariances(fit: int) -> None:
            block, lane = divmod(fit, width)
            theta, (first, weights) = thetas[block, :, lane], self.weights_of(sets[fit])
            report = np.empty((len(weights), size // self.n_terms + 1))
            rows = slice(first, first + len(weights))
            sweep.report(into_lanes(theta[None]), np.zeros(LANES, np.int64), 1, rows, report)
            statistics[block, COUNTS + size :, lane] = covariances_by_row(
                self.families, self._annotations, theta.reshape(self.n_terms, -1), first, weights, report[:, :-1]
            )

        def run(n_fits: int) -> None:
            run_pass(n_fits)
            workers.map(add_covariances, range(n_fits))

        return run

    def row_cost(self, size: int, task: int) -> float:
        if (size, task) not in self._row_costs:
            self._row_costs[size, task] = self._row_cost(size, task)
        return self._row_costs[size, task]

    def _row_cost(self, size: int, task: int) -> float:
        n_components, n_rows, n_terms = size // self.n_terms, max(self.rows_per_set, 1), self._membership.n_terms
        with_pairs = task == COVARIANCES and self._has_pair_sums
        cost = sum(own.row_cost(n_components, n_rows, with_pairs) for own in self._values)
        if n_terms:
            cost += n_components * (25 + 2 * n_terms)
        if n_terms and with_pairs and n_components > 1:
            n_pairs = n_components * (n_components - 1) // 2
            cost += n_terms * self._values[0].row_cost(n_pairs, n_rows, False) / 4 + n_terms**2 * n_pairs
        if task == COVARIANCES and self._scored is not None:
            cost += self._n_of_scores(n_components + 1)
            cost += (n_terms * n_components) ** 2 / 4
        elif task == COVARIANCES and not with_pairs:
            cost += 2 * cost + 100 * size + size**2 + _NUMPY_CALLS / n_rows
        return cost

    def n_covariances(self, size: int) -> int:
        n = size // self.n_terms
        if self._scored is not None:
            return self._n_of_scores(n) + self._membership.n_pairs(0) * n * (n + 1) // 2
        if not self._has_pair_sums:
            return size * (size + 1) // 2
        return self._membership.n_pairs(self.n_features) * n * (n + 1) // 2

    def _n_of_scores(self, n_components: int) -> int:
        assert self._scored is not None
        return n_score_covariances.py_func(len(self._scored), n_components, self._membership.n_terms)

    def covariance_places(self, entries: np.ndarray, size: int) -> np.ndarray:
        n = size // self.n_terms
        if self._scored is None:
            return self._pair_places(entries, n, self.n_features) if self._has_pair_sums else triangle_places(entries)
        places, is_term = score_places(entries, self._scored, self.n_features, n), entries >= self.n_features * n
        of_terms = self._pair_places(entries[is_term] - self.n_features * n, n, 0)
        places[np.ix_(is_term, is_term)] = self._n_of_scores(n) + of_terms
        return places

    def _pair_places(self, entries: np.ndarray, n: int, n_features: int) -> np.ndarray:
        n_pairs, (term, component) = n * (n - 1) // 2, np.divmod(entries, n)
        places = np.empty((len(entries), len(entries)), np.int32)
        for rows in spans(len(entries), BLOCK // max(len(entries), 1)):  # which bounds the temporary arrays
            a, b = np.maximum.outer(term[rows], term), np.minimum.outer(term[rows], term)
            k, other = np.maximum.outer(component[rows], component), np.minimum.outer(component[rows], component)
            pair = np.where(k == other, n_pairs, k * (k - 1) // 2) + other
            places[rows] = self._membership.pair_places(a, b, n_features) * (n_pairs + n) + pair
        return places
