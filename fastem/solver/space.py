"""The parameter space: one flat vector of blocks, some of whose entries are fixed or tied."""

from functools import cached_property

import numpy as np

from fastem.simd.lanes import LANES
from fastem.solver.blocks import Blocks
from fastem.solver.kinds import NO_DIVISOR
from fastem.solver.m_step import PackedSpace, take_m_steps
from fastem.solver.protocol import FLOOR, LARGEST_INFORMATION

_JUST_ABOVE = 1 + 1e-6


class Space:
    """`fixed[p]` is entry p's value, or NaN if it is free. `ties[p]` is the entry that it is a copy of, or itself.

    The free entries of a simplex share what its fixed ones leave. Where that determines them, they are fixed too.
    `members` lists the free entries that are no copies: `shares`, then `rates`, then `reals`. The shares of the s-th
    simplex are shares[bounds[s]:bounds[s + 1]], and with their copies in it they sum to masses[s].
    """

    def __init__(
        self, blocks: Blocks, fixed: np.ndarray | None = None, pseudocount: float = 0.0, ties: np.ndarray | None = None
    ) -> None:
        self.blocks, self.pseudocount, self.ties = blocks, pseudocount, ties
        simplex, fixed = blocks.simplex, blocks.given if fixed is None else fixed
        self.simplex, self.size = simplex, blocks.size
        # If so, the solver takes each member's count, and its covariances, as a pass gives them.
        self.members_are_entries = ties is None and blocks.are_probabilities
        self.is_plain = self.members_are_entries and blocks.reported is None
        self.source = np.arange(self.size) if ties is None else ties
        is_own = self.source == np.arange(self.size)
        self.repeats = np.bincount(self.source, simplex == simplex[self.source], self.size)  # within its simplex

        is_open = np.isnan(fixed) & is_own & blocks.is_probability
        n_open = np.bincount(simplex, is_open).astype(np.int64)
        left = np.maximum(1 - np.bincount(simplex, np.where(np.isnan(fixed), 0, fixed)), 0)
        left[left < 1e-15] = 0
        determined = (n_open < 2) | (left == 0)
        fixed = np.where(is_open & determined[simplex], left[simplex] / np.maximum(self.repeats, 1), fixed)
        self.fixed = self.spread(fixed)
        self.free = np.isnan(self.fixed)

        shares = np.flatnonzero(is_open & self.free)
        self.shares = shares[np.argsort(simplex[shares], kind="stable")]
        self.rates = np.flatnonzero(self.free & is_own & blocks.is_rate)
        self.reals = np.flatnonzero(self.free & is_own & blocks.is_real)
        self.members = np.concatenate([self.shares, self.rates, self.reals])
        self.bounds = np.concatenate([[0], np.cumsum(n_open[~determined])])
        self.masses = left[~determined]
        self.n_params = len(self.members) - len(self.masses)

    def holding(self, entries: np.ndarray | int, values: np.ndarray | float) -> Space:
        """With these entries fixed too."""
        fixed = self.fixed.copy()
        fixed[entries] = values
        return Space(self.blocks, fixed, self.pseudocount, self.ties)

    @cached_property
    def packed(self) -> PackedSpace:
        bounds = np.append(self.bounds, self.bounds[-1] + 1 + np.arange(len(self.rates)))
        masses = np.append(self.masses, np.ones(len(self.rates)))
        first_checked = int(bounds[-1]) if self.blocks.have_true_counts else 0
        return PackedSpace(self.members, bounds, masses, len(self.masses), self.pseudocount, first_checked)

    @cached_property
    def has_information(self) -> bool:
        """Whether the information matrix is small enough to form. A pass gathers it for each copy."""
        return self.n_params <= LARGEST_INFORMATION and int(np.count_nonzero(self.free)) <= 2 * LARGEST_INFORMATION

    @cached_property
    def centre(self) -> np.ndarray:
        """Equal probabilities, rates of 1 and ordinary real numbers."""
        return self.normalise(np.where(self.blocks.is_real, self.blocks.middles, 1.0))

    @cached_property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.masses)), np.diff(self.bounds))

    @cached_property
    def mass_of(self) -> np.ndarray:
        """For each share, what it shares with the rest of its simplex."""
        masses = np.zeros(self.size)
        masses[self.shares] = self.masses[self._owners]
        return masses

    def members_of(self, simplex: int) -> np.ndarray:
        return self.shares[self.simplex[self.shares] == simplex]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each share, the sum of its simplex. `values` has the shares on its last axis."""
        if not len(self.shares):
            return values
        return np.add.reduceat(values, self.bounds[:-1], axis=-1)[..., self._owners]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """With each copy given its source's value. `values` has the vector on its last axis."""
        return values if self.ties is None else values[..., self.source]

    def copying(self, entries: np.ndarray) -> np.ndarray:
        """`spread` as a matrix on these entries."""
        return (self.source[entries, None] == entries).astype(float)

    def pooled(self, amounts: np.ndarray) -> np.ndarray:
        """The sum over each entry and its copies, likewise."""
        if self.ties is None:
            return amounts
        sums = np.zeros(amounts.shape)
        np.add.at(sums.T, self.source, amounts.T)
        return sums

    def m_step(self, sums: np.ndarray, pseudocount: float = 0.0, theta: np.ndarray | None = None) -> np.ndarray:
        """From a pass's sums (..., size). Real numbers step from `theta`. A simplex without counts is made even."""
        following = np.empty(sums.shape)
        following[...] = self._without_counts
        if theta is not None:
            following[..., self.reals] = theta[..., self.reals]
        if self.blocks.coefficients:
            sums = self.blocks.along_own_axes(sums)
        pooled = self.pooled(sums)
        if not self.blocks.are_probabilities:
            divisors = np.where(self.blocks.divisors == NO_DIVISOR, 0, sums[..., self.blocks.divisors])
            pooled = np.concatenate([pooled, self.pooled(divisors)[..., self.members[len(self.shares) :]]], axis=-1)
        rows = np.ascontiguousarray(pooled.reshape(-1, pooled.shape[-1]), float)
        if len(rows):
            take_m_steps(following.reshape(len(rows), -1), rows, 0, np.full((1, 1), pseudocount), tuple(self.packed))
        if (reported := self.blocks.reported) is not None:
            following[..., reported] = sums[..., reported] / (sums[..., reported].sum(axis=-1, keepdims=True) + FLOOR)
        if self.ties is not None:
            following[..., self.shares] /= self.repeats[self.shares]
        if self.blocks.variances is not None:
            np.maximum(following, self.variance_floors, out=following)
        following = self.spread(following)
        for entries, projection in self._projections:
            missed = (sums - following if theta is None else theta + sums - following)[..., entries]
            following[..., entries] += np.einsum("pq,...q->...p", projection, missed)
            following = self.spread(following)
        return following

    @cached_property
    def _projections(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For effects that are partly fixed or tied: from a change that breaks that, to the nearest that does not.

        Otherwise an intercept would be left where it suited another slope.
        """
        projections = []
        for entries, basis in self.blocks.coefficients:
            is_member = np.isin(entries, self.reals)
            if 0 < is_member.sum() < len(entries) and self.blocks.divisors[entries[0]] != NO_DIVISOR:
                copying = self.copying(entries).compress(is_member, axis=1)
                axes, triangle = np.linalg.qr(basis.to_pass @ copying)
                projections.append((entries, copying @ np.linalg.solve(triangle, axes.T @ basis.to_pass)))
        return projections

    @cached_property
    def _without_counts(self) -> np.ndarray:
        theta = np.nan_to_num(self.fixed)
        theta[self.shares] = (self.masses / np.diff(self.bounds))[self._owners]
        return theta

    def normalise(self, amounts: np.ndarray) -> np.ndarray:
        """The point whose probabilities and rates have these counts (..., size), and whose real numbers are these."""
        if not len(self.reals):
            return self.m_step(amounts)
        return self.m_step(np.where(self.blocks.is_real, 0, amounts), theta=amounts)

    def off_zero(self, theta: np.ndarray) -> np.ndarray:
        """With the free zeros of vectors on the last axis raised to the floor."""
        return np.maximum(theta, self._floors[:, 0])

    def floored(self, thetas: np.ndarray) -> np.ndarray:
        """Raise the free zeros of blocks of parameters to the floor, in place."""
        return np.maximum(thetas, self._floors[:, : thetas.shape[2]], out=thetas)

    @cached_property
    def _floors(self) -> np.ndarray:
        floors = np.where(self.blocks.is_real, -np.inf, self.free * FLOOR)
        return floors[:, None].repeat(LANES if self.size < 1000 else 1, axis=1)  # whole rows broadcast faster

    @cached_property
    def variance_floors(self) -> np.ndarray:
        """For each entry, with -inf for all but the free variances."""
        floors = np.full(self.size, -np.inf)
        if (variances := self.blocks.variances) is not None:
            floors[variances.entries] = variances.floors
        return np.where(self.free, self.spread(floors), -np.inf)

    def on_floor(self, theta: np.ndarray) -> np.ndarray:
        return theta <= self.variance_floors * _JUST_ABOVE

    def on_boundary(self, theta: np.ndarray) -> np.ndarray:
        """Free probabilities and rates that are 0 or all that is left of their simplex, and variances on the floor."""
        positive = theta[..., self.shares] > 0
        boundary = self.on_floor(theta)
        boundary[..., self.shares] = ~positive | (self.totals(positive.astype(np.int32)) == 1)
        boundary[..., self.rates] = theta[..., self.rates] == 0
        return self.spread(boundary)
