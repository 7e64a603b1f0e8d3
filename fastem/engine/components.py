"""What is particular to mixtures in the search: starts made from rows, and the order of components."""

import itertools
from functools import cached_property

import numpy as np

from fastem.engine.problem import Problem
from fastem.engine.rows import Rows
from fastem.engine.workers import Workers
from fastem.kernels.protocol import COUNTS, FLOOR, LOGLIK, SIZE

_TRIAL_WEIGHT = 1e-7  # of each candidate, in the pass that tries them all
_MERGES, _PEAKS = 3, 4
_RARE_GAIN = 0.005  # the most that a component too rare for a sample adds to the mean log-likelihood of a row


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

    def _item_shares(self, amounts: np.ndarray) -> np.ndarray:
        """Normalise each item along the last axis, which leaves out the weight."""
        totals = np.add.reduceat(amounts, np.cumsum(self.sizes) - self.sizes, axis=-1)
        return amounts / totals.repeat(self.sizes, axis=-1)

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
        self, data: Rows, sets: np.ndarray, fitted: np.ndarray, whole: bool, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """Places for a new component, (sets, n, categories): rows, drawn towards the pooled probabilities."""
        if whole:
            rows = data.worst_fitted(fitted.ravel(), 12, workers)[None]
        else:  # enough to hit the rows of a missing component
            rows = data.draw_rows(sets, (min(6 * self.n_components, 1000),), rng)
        pooled = np.einsum("sak,sk->sa", fitted[:, 1:], fitted[:, 0])
        return self._item_shares(data.features(rows)[..., 1:] + pooled[:, None] + FLOOR)

    def rebuilt_starts(
        self, data: Rows, sets: np.ndarray, theta: np.ndarray, whole: bool, rng: np.random.Generator, workers: Workers
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Merge two similar components, and use the freed one where the likelihood wants it most.

        This is split-and-merge EM (Ueda et al. 2000), with the new component at a peak of Lindsay's (1983)
        gradient function.
        """
        fitted, everyone = self.matrices(theta), np.arange(len(sets))
        pairs = self._similar_pairs(fitted, 1 if whole else _MERGES, rng)
        merges = [_merged(fitted, kept, freed) for kept, freed in pairs]
        if whole and not self.candidates_are_ordered:
            both = np.maximum([theta[0], merges[0].ravel()], FLOOR)
            logliks, sizes = data.expect(both, sets.repeat(2), workers)[:, [LOGLIK, SIZE]].T
            if logliks[0] - logliks[1] > _RARE_GAIN * sizes[0]:
                return None

        candidates = self.candidates(data, sets, fitted, whole, rng, workers)
        starts, wanted = [], []
        for merged, (_, freed) in zip(merges, pairs, strict=True):
            gradient = self._gradient(data, sets, merged, candidates, workers)
            merged[:, 0] *= 1 - self.newcomer_weight
            merged[everyone, 0, freed] = self.newcomer_weight
            for _ in range(_PEAKS // 2 if whole else _PEAKS):
                peak = gradient.argmax(axis=1)
                merged[everyone, 1:, freed] = candidates[everyone, peak]
                starts.append(merged.reshape(len(sets), -1).copy())
                wanted.append(gradient[everyone, peak] > 0)
                gradient[everyone, peak] = 0
        return self.space.normalise(np.stack(starts, axis=1)), np.stack(wanted, axis=1)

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

    def _similar_pairs(self, fitted: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """The n pairs of each fit that cost least to merge, by Ward's criterion: (n, 2, fits)."""
        pairs = np.array(np.triu_indices(self.n_components, 1))
        weights = fitted[:, 0][:, pairs] + FLOOR
        roots = np.sqrt(fitted[:, 1:])
        cost = _squared_distances(roots, roots)[:, pairs[0], pairs[1]] * weights.prod(axis=1) / weights.sum(axis=1)
        chosen = pairs[:, np.argsort(cost, axis=1, kind="stable")[:, :n]].transpose(2, 0, 1)
        # Fixed values and labels tell the two apart, so either may be the one to free.
        return np.where(rng.random((len(chosen), 1, len(fitted))) < 0.5, chosen, chosen[:, ::-1])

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
            cost = _squared_distances(self.matrices(guide)[None], fitted)
            order = _assignment(np.where(kinds[:, :, None] == kinds[:, None], cost, 1e9))
        return (n * np.arange(fitted.shape[1])[:, None] + order[:, None]).reshape(len(theta), -1)

    def untied(self, theta: np.ndarray) -> np.ndarray:
        if np.unique(self.matrices(theta)[1:], axis=1).shape[1] == self.n_components:
            return theta
        return self.space.normalise(theta * np.random.default_rng(0).uniform(0.999, 1.001, len(theta)))

    def degenerate(self, theta: np.ndarray) -> np.ndarray:
        fitted, free = self.matrices(theta), self.matrices(self.space.free)
        empty = (fitted[:, 0] == 0) & free[1:].any(axis=0)
        twins = np.triu(_squared_distances(fitted[:, 1:], fitted[:, 1:]) < 1e-13, 1) & np.outer(free[0], free[0])
        return empty.any(axis=1) | twins.any(axis=(1, 2))

    def spread_unknown(self, unknown: np.ndarray, data: Rows) -> np.ndarray:
        """A component whose weight is unknown may have none, and then could be anywhere."""
        each = self.matrices(unknown)
        return (each | each[:, :1]).reshape(unknown.shape) | self.overparameterised(data)[:, None]


def _merged(fitted: np.ndarray, kept: np.ndarray, freed: np.ndarray) -> np.ndarray:
    """Each fit with its `freed` component folded into its `kept` one, and left without weight."""
    merged, everyone = fitted.copy(), np.arange(len(fitted))
    one, other = fitted[everyone, :, kept], fitted[everyone, :, freed]
    share = ((one[:, 0] + FLOOR) / (one[:, 0] + other[:, 0] + 2 * FLOOR))[:, None]
    merged[everyone, :, kept] = share * one + (1 - share) * other
    merged[everyone, 0, kept], merged[everyone, 0, freed] = one[:, 0] + other[:, 0], 0
    return merged


def _squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Between each column of `left` and each of `right`: (fits, components, components)."""
    differences = (left[:, :, k, None] - right for k in range(left.shape[2]))
    return np.stack([np.einsum("sak,sak->sk", each, each) for each in differences], axis=1)


def _assignment(cost: np.ndarray) -> np.ndarray:
    """For each matrix, the column of each row in the cheapest one-to-one matching."""
    n = cost.shape[1]
    if n <= 4:  # few enough to try every order, for all matrices at once
        orders = np.array(list(itertools.permutations(range(n))))
        return orders[sum(cost[:, k, orders[:, k]] for k in range(n)).argmin(axis=1)]  # type: ignore[union-attr]
    from scipy.optimize import linear_sum_assignment

    return np.array([linear_sum_assignment(matrix)[1] for matrix in cost])
