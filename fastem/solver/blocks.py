"""The blocks of one vector of parameters, end to end."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from fastem.solver.kinds import GRADIENT, NO_DIVISOR, RATIO, SHARE, Basis, Block, Variances


class Blocks:
    """What each block says of its own entries, for the whole vector. See `Block` for the meanings."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.each = tuple(blocks)
        bounds = [0, *itertools.accumulate(block.size for block in blocks)]
        self.size, self.spans = bounds[-1], list(itertools.starmap(slice, itertools.pairwise(bounds)))
        self.are_probabilities = all(block.rule == SHARE for block in blocks)
        self.have_true_counts = all(block.has_true_counts for block in blocks)
        self.overshoot = any(block.overshoots for block in blocks)

        self.simplex, n_simplexes = np.empty(self.size, np.int64), 0
        rules = np.full(self.size, SHARE)  # a divisor is a simplex of one entry
        self.reported: slice | None = None
        self.coefficients: list[tuple[np.ndarray, Basis]] = []
        self.variances: Variances | None = None
        for block, span in zip(blocks, self.spans, strict=True):
            self.simplex[span] = n_simplexes + block.simplex
            n_simplexes += block.simplex.max(initial=-1) + 1
            if block.rule != SHARE:
                rules[span][block.is_parameter] = block.rule
            if block.is_reported:
                self.reported = span
            if block.basis is not None:
                self.coefficients.append((span.start + np.flatnonzero(block.is_parameter), block.basis))
            if block.variances is not None:
                entries, means, floors = block.variances
                self.variances = Variances(span.start + entries, span.start + means, floors)
        self.is_probability, self.is_rate, self.is_real = rules == SHARE, rules == RATIO, rules == GRADIENT

    def _joined(self, figure: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """figure(block, its entries of each array), side by side."""
        if len(self.each) == 1:
            return figure(self.each[0], *arrays)
        parts = zip(self.each, self.spans, strict=True)
        return np.concatenate([figure(block, *(array[..., span] for array in arrays)) for block, span in parts], -1)

    @cached_property
    def divisors(self) -> np.ndarray:
        parts = zip(self.each, self.spans, strict=True)
        return np.concatenate([np.where(b.divisors < 0, NO_DIVISOR, span.start + b.divisors) for b, span in parts])

    @cached_property
    def given(self) -> np.ndarray:
        return self._joined(lambda block: block.given)

    @cached_property
    def units(self) -> np.ndarray:
        return self._joined(lambda block: block.units)

    @cached_property
    def origins(self) -> np.ndarray:
        return self._joined(lambda block: block.origins)

    @cached_property
    def middles(self) -> np.ndarray:
        """An ordinary value for each real number."""
        middles = self.origins.copy()
        if self.variances is not None:
            middles[self.variances.entries] = self.units[self.variances.entries]
        return middles

    @cached_property
    def is_counted(self) -> np.ndarray:
        """The entries whose sums are counts or exposures, and not gradients or curvatures."""
        is_counted, curvatures = ~self.is_real, self.divisors[self.is_real]
        is_counted[curvatures[curvatures != NO_DIVISOR]] = False
        return is_counted

    @cached_property
    def lowest(self) -> np.ndarray:
        return self._joined(lambda block: np.full(block.size, block.lowest))

    @cached_property
    def highest(self) -> np.ndarray:
        return self._joined(lambda block: np.full(block.size, block.highest))

    @cached_property
    def item_sizes(self) -> np.ndarray:
        return self._joined(lambda block: block.item_sizes)

    def containing(self, entry: int) -> Block:
        return next(block for block, span in zip(self.each, self.spans, strict=True) if entry < span.stop)

    def wald_interval(self, estimate: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """With a last axis of low and high. A fixed value, whose margin is 0, is its own interval."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ends = self._joined(lambda block, *own: np.array(block.wald_interval(*own)), estimate, margin)
        return np.moveaxis(np.where(margin == 0, estimate, ends), 0, -1)

    def error_scale(self, estimate: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, own: block.error_scale(own), estimate)

    def gradient(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, *own: block.gradient(*own), theta, sums)

    def along_own_axes(self, sums: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, own: block.along_own_axes(own), sums)

    def to_counts(self, theta: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, *own: block.to_counts(*own), theta, sums)

    def from_counts(self, theta: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, *own: block.from_counts(*own), theta, counts)

    def coordinates(self, theta: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, own: block.coordinates(own), theta)

    def comparable(self, theta: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, own: block.comparable(own), theta)

    def merged(self, one: np.ndarray, other: np.ndarray, share: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, *own: block.merged(*own, share), one, other)

    def perturbed(self, theta: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, *own: block.perturbed(*own), theta, factors)

    def redrawn(self, typical: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, *own: block.redrawn(*own), typical, factors)

    def blurred(self, sums: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._joined(lambda block, own: block.blurred(own, rng), sums)

    def smoothed(self, sums: np.ndarray, typical: np.ndarray) -> np.ndarray:
        return self._joined(lambda block, *own: block.smoothed(*own), sums, typical)
