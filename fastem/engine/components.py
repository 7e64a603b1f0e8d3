"""What is particular to mixtures in the search: starts made from rows, and the order of components."""

from functools import cached_property

import numpy as np

from fastem.engine import offspring, surgery
from fastem.engine.breeding import Kind, Probes
from fastem.engine.problem import Problem
from fastem.engine.rows import MANY_ROWS, Rows
from fastem.engine.workers import Workers
from fastem.kernels.protocol import COUNTS, FLOOR, LOGLIK, SIZE

_TRIAL_WEIGHT = 1e-7  # of each candidate, in the pass that tries them all
_MERGES, _PEAKS = 3, 4  # pairs that probes merge, and places that they try for each
# Annealing tempers until a row tells about this much of its component, in nats, and in any case to this power.
_OPEN_INFORMATION, _MILDEST_POWER = 1.5, 0.6


class Components(Problem):
    """The flat vector is a (features, components) matrix: the weights, then each item's categories.

    `sizes` has each item's number of categories. A coin or a die is one item.
    """

    n_components: int
    sizes: np.ndarray

    few_starts = 8
    newcomer_weight = 0.005
    candidates_are_ordered = False  # whether they lie along one line, and cover it

    def matrices(self, theta: np.ndarray) -> np.ndarray:
        return theta.reshape(*theta.shape[:-1], -1, self.n_components)

    def item_shares(self, amounts: np.ndarray, axis: int = -1) -> np.ndarray:
        """Normalise each item along an axis of categories, which leaves out the weight."""
        totals = np.add.reduceat(amounts, np.cumsum(self.sizes) - self.sizes, axis=axis)
        return amounts / totals.repeat(self.sizes, axis=axis)

    def covariance_places(self, entries: np.ndarray) -> np.ndarray:
        n_pairs = self.n_components * (self.n_components - 1) // 2
        feature, component = np.divmod(entries, self.n_components)
        a, b = np.maximum.outer(feature, feature), np.minimum.outer(feature, feature)
        k, other = np.maximum.outer(component, component), np.minimum.outer(component, component)
        pair = np.where(k == other, n_pairs, k * (k - 1) // 2) + other
        return (a * (a + 1) // 2 + b) * (n_pairs + self.n_components) + pair

    def is_concave(self, data: Rows) -> bool:
        only_weights = not self.matrices(self.space.free)[1:].any()
        all_labelled = data.has_labels and not data.label_counts(0).any()
        return self.n_components == 1 or only_weights or all_labelled

    def random_starts(self, data: Rows, sets: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Each component starts near a row: anywhere else, a component of many tosses would get no rows."""
        if not data.is_at_hand:
            return data.on_sample(lambda sample: self.random_starts(sample, sets, n, rng), self.space.size, rng)
        rows, labels = data.draw_rows(sets, (n, self.n_components), rng), data.labels
        for k in range(0 if labels is None else self.n_components):
            if len(own := np.flatnonzero(labels == k)):  # every other start follows the labels
                rows[:, ::2, k] = rng.choice(own, rows[:, ::2, k].shape)
        amounts = data.features(rows)
        amounts[..., 1:] += rng.standard_exponential(amounts[..., 1:].shape)
        return self.space.normalise(amounts.swapaxes(-1, -2).reshape(len(sets), n, -1))

    def candidates(
        self, data: Rows, sets: np.ndarray, fitted: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """Places for a new component, (sets, n, categories): rows, drawn towards the pooled probabilities."""
        n = min(6 * self.n_components, 1000)  # enough to hit the rows of a missing component
        rows = data.candidate_rows(sets, fitted.reshape(len(sets), -1), n, rng, workers)
        return self.item_shares(rows[..., 1:] + surgery.pooled(fitted)[:, None] + FLOOR)

    def peaks(
        self, data: Rows, sets: np.ndarray, fitted: np.ndarray, n: int, rng: np.random.Generator, workers: Workers
    ) -> tuple[np.ndarray, np.ndarray]:
        """The n places where each fit most wants a component, by Lindsay's (1983) gradient, and which are peaks."""
        candidates = self.candidates(data, sets, fitted, rng, workers)
        gradient = self._gradient(data, sets, fitted, candidates, workers)
        highest = np.argsort(-gradient, axis=1, kind="stable")[:, np.arange(n) % gradient.shape[1]]
        everyone = np.arange(len(sets))[:, None]
        return candidates[everyone, highest], (gradient[everyone, highest] > 0) & (np.arange(n) < gradient.shape[1])

    def probes(
        self, data: Rows, sets: np.ndarray, theta: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> Probes | None:
        """Merge two similar components, and put the freed one where the likelihood wants it most."""
        if self.n_components == 1:
            return None
        pairs = surgery.pairs_by_cost(self.matrices(theta))[:, :_MERGES]
        merged = self.matrices(theta).repeat(pairs.shape[1], axis=0)
        freed = surgery.merge(merged, pairs.reshape(-1, 2), rng)
        peaks, wanted = self.peaks(data, sets.repeat(pairs.shape[1]), merged, _PEAKS, rng, workers)
        starts = merged.repeat(_PEAKS, axis=0)
        surgery.place(starts, freed.repeat(_PEAKS), peaks.reshape(len(starts), -1), self.newcomer_weight)
        return Probes(
            self.space.normalise(starts.reshape(len(sets), -1, self.space.size)), wanted.reshape(len(sets), -1)
        )

    def may_lack_rare(self, data: Rows, theta: np.ndarray, workers: Workers) -> bool:
        """Only if a merger, which would free a component, loses less than the worst-fitted rows could gain."""
        merged = self.matrices(theta[None]).copy()
        surgery.merge(merged, surgery.pairs_by_cost(merged)[:, 0], np.random.default_rng(0))
        both = np.maximum([theta, merged.ravel()], FLOOR)
        before, after = data.expect(both, np.zeros(2, np.int64), workers)[:, LOGLIK]
        return before - after < data.misfit(both[0], workers)

    def lead_from(self, other: Problem, theta: np.ndarray) -> np.ndarray | None:
        """With the most similar components merged, or with empty ones added."""
        if not isinstance(other, Components) or not np.array_equal(other.sizes, self.sizes):
            return None
        fitted, rng = other.matrices(theta).copy(), np.random.default_rng(0)
        while (n := fitted.shape[2]) > self.n_components:
            freed = surgery.merge(fitted, surgery.pairs_by_cost(fitted)[:, 0], rng)
            others = np.arange(n - 1) + (np.arange(n - 1) >= freed[:, None])
            fitted = np.take_along_axis(fitted, others[:, None], axis=2)
        lead = np.zeros((*fitted.shape[:2], self.n_components))
        lead[..., :n], lead[:, 1:, n:] = fitted, surgery.pooled(fitted)[..., None]
        return self.space.normalise(lead.reshape(len(theta), -1))

    def kinds_of_child(self, data: Rows) -> list[Kind]:
        if self.n_components == 1:
            return super().kinds_of_child(data)
        return offspring.kinds_of_child(
            self, data.is_at_hand and data.rows_per_set < 10 * MANY_ROWS, not (data.has_labels or self._kinds.any())
        )

    def least_power(self, data: Rows, sets: np.ndarray, theta: np.ndarray, workers: Workers) -> np.ndarray:
        """The more that a row tells about its component, the more tempering it takes to leave that open."""
        statistics = data.expect(np.maximum(theta, FLOOR), sets, workers)
        counts, probs = self.matrices(statistics[:, COUNTS:])[:, 1:], self.matrices(theta)[:, 1:]
        pooled = surgery.pooled(self.matrices(theta))[..., None]
        information = (counts * np.log((probs + FLOOR) / (pooled + FLOOR))).sum(axis=(1, 2)) / statistics[:, SIZE]
        return np.minimum(_OPEN_INFORMATION / np.maximum(information, FLOOR), _MILDEST_POWER)

    def _gradient(
        self, data: Rows, sets: np.ndarray, fitted: np.ndarray, candidates: np.ndarray, workers: Workers
    ) -> np.ndarray:
        """In proportion to mean f(y | candidate) / f(y): the rows that each would get if it had a tiny weight."""
        n = self.n_components
        trial = np.full((len(sets), fitted.shape[1], n + candidates.shape[1]), _TRIAL_WEIGHT)
        trial[..., :n], trial[:, 1:, n:] = np.maximum(fitted, FLOOR), candidates.swapaxes(1, 2)
        gradient = data.expect(trial.reshape(len(sets), -1), sets, workers)[:, COUNTS + n : COUNTS + trial.shape[2]]
        if self.candidates_are_ordered:  # neighbours lead to the same place, so only peaks count
            edged = np.pad(gradient, ((0, 0), (1, 1)))
            gradient *= (gradient > edged[:, :-2]) & (gradient >= edged[:, 2:])
        return gradient

    def rank(self, fitted: np.ndarray) -> np.ndarray:
        """Interchangeable components are sorted by this, rising."""
        return -fitted[:, 0]

    @cached_property
    def _kinds(self) -> np.ndarray:
        """Components of one kind have the same fixed values."""
        return np.unique(np.nan_to_num(self.matrices(self.space.fixed), nan=-1), axis=1, return_inverse=True)[1].ravel()

    def arrangement(self, theta: np.ndarray, data: Rows, guide: np.ndarray | None) -> np.ndarray:
        fitted, n = self.matrices(theta), self.n_components
        kinds = np.broadcast_to(self._kinds, (len(theta), n))
        if data.has_labels:  # a component that a label names is of a kind of its own
            kinds = np.where(data.label_counts(n)[:, 1:] > 0, n + np.arange(n), kinds)
        if guide is None:
            order = np.empty((len(theta), n), np.int64)
            slots = np.argsort(kinds, axis=1, kind="stable")
            np.put_along_axis(order, slots, np.lexsort([self.rank(fitted), kinds]), axis=1)
        else:
            cost = surgery.squared_distances(self.matrices(guide)[None], fitted)
            order = surgery.matching(np.where(kinds[:, :, None] == kinds[:, None], cost, 1e9))
        return (n * np.arange(fitted.shape[1])[:, None] + order[:, None]).reshape(len(theta), -1)

    def untied(self, theta: np.ndarray) -> np.ndarray:
        if np.unique(self.matrices(theta)[1:], axis=1).shape[1] == self.n_components:
            return theta
        return self.space.normalise(theta * np.random.default_rng(0).uniform(0.999, 1.001, len(theta)))

    def degenerate(self, theta: np.ndarray) -> np.ndarray:
        fitted, free = self.matrices(theta), self.matrices(self.space.free)
        empty = (fitted[:, 0] == 0) & free[1:].any(axis=0)
        twins = np.triu(surgery.squared_distances(fitted[:, 1:], fitted[:, 1:]) < 1e-13, 1) & np.outer(free[0], free[0])
        return empty.any(axis=1) | twins.any(axis=(1, 2))

    def spread_unknown(self, unknown: np.ndarray, data: Rows) -> np.ndarray:
        """A component whose weight is unknown may have none, and then could be anywhere."""
        each = self.matrices(unknown)
        return (each | each[:, :1]).reshape(unknown.shape) | self.overparameterised(data)[:, None]
