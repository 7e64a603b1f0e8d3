"""The parameter space: one flat vector of probabilities, rates and real numbers, some of them fixed or tied.

A pass takes the vector as a product of powers: the log-likelihood of complete data is linear in the logarithm of each
probability and rate, and the pass counts the powers. For a real number it gives the gradient.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastem.simd.lanes import LANES
from fastem.solver.protocol import FLOOR, LARGEST_INFORMATION


class Blocks(NamedTuple):
    """A space as kernels see it. Block s is members[bounds[s]:bounds[s + 1]], and the members after the last are real.

    The first `n_simplexes` blocks sum to their masses. Each of the others is one rate, whose mass is the exposure that
    comes with a pseudocount.
    """

    members: np.ndarray
    bounds: np.ndarray
    masses: np.ndarray
    n_simplexes: int
    pseudocount: float


class Reals(NamedTuple):
    """Entries that may be any number."""

    entries: np.ndarray
    to_pass: np.ndarray  # a pass takes this matrix times them
    root: np.ndarray  # in a pass's terms, rootᵀ root bounds their information for a unit of weight, outliers aside


class Structure(NamedTuple):
    """What a space has beyond simplexes. A rate or a real number is alone in its `simplex`."""

    ties: np.ndarray | None = None  # for each entry, the one that it is a copy of, or itself
    exposures: np.ndarray | None = None  # for a rate, the entry whose count is its exposure, and otherwise -1
    reals: Reals | None = None
    averages: np.ndarray | None = None  # a simplex that only reports its counts, and that a pass takes as ones
    given: np.ndarray | None = None  # the values that the model itself fixes, or NaN

    def kinds(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Which entries are rates, and which are real."""
        is_real = np.zeros(size, bool)
        if self.reals is not None:
            is_real[self.reals.entries] = True
        return np.zeros(size, bool) if self.exposures is None else self.exposures >= 0, is_real


SIMPLEXES = Structure()


class Space:
    """`simplex[p]` numbers the simplex of entry p, and `fixed[p]` is its value, or NaN if it is free.

    The free entries of a simplex share what its fixed ones leave. Where that determines them, they are fixed too.
    `members` lists the free entries that are no copies: `shares`, then `rates`, then `reals`. The shares of the s-th
    simplex are shares[bounds[s]:bounds[s + 1]], and with their copies in it they sum to masses[s].
    """

    def __init__(
        self, simplex: np.ndarray, fixed: np.ndarray, pseudocount: float, structure: Structure = SIMPLEXES
    ) -> None:
        self.simplex, self.pseudocount, self.structure, self.size = simplex, pseudocount, structure, len(simplex)
        self.is_plain = all(part is None for part in structure)
        # If so, the solver takes each member's count, and its covariances, as a pass gives them.
        self.members_are_entries = structure.ties is None and structure.exposures is None and structure.reals is None
        self.is_rate, self.is_real = structure.kinds(self.size)
        self.is_probability = ~(self.is_rate | self.is_real)
        self.source = np.arange(self.size) if structure.ties is None else structure.ties
        is_own = self.source == np.arange(self.size)
        self.repeats = np.bincount(self.source, simplex == simplex[self.source], self.size)  # within its simplex

        is_open = np.isnan(fixed) & is_own & self.is_probability
        n_open = np.bincount(simplex, is_open).astype(np.int64)
        left = np.maximum(1 - np.bincount(simplex, np.where(np.isnan(fixed), 0, fixed)), 0)
        left[left < 1e-15] = 0
        determined = (n_open < 2) | (left == 0)
        self.fixed = np.where(is_open & determined[simplex], left[simplex] / np.maximum(self.repeats, 1), fixed)
        self.fixed = self.spread(self.fixed)
        self.free = np.isnan(self.fixed)

        shares = np.flatnonzero(is_open & self.free)
        self.shares = shares[np.argsort(simplex[shares], kind="stable")]
        self.rates = np.flatnonzero(self.free & is_own & self.is_rate)
        self.reals = np.flatnonzero(self.free & self.is_real)
        self.members = np.concatenate([self.shares, self.rates, self.reals])
        self.bounds = np.concatenate([[0], np.cumsum(n_open[~determined])])
        self.masses = left[~determined]
        self.n_params = len(self.members) - len(self.masses)

    def holding(self, entries: np.ndarray | int, values: np.ndarray | float) -> "Space":
        """With these entries fixed too."""
        fixed = self.fixed.copy()
        fixed[entries] = values
        return Space(self.simplex, fixed, self.pseudocount, self.structure)

    @cached_property
    def blocks(self) -> Blocks:
        bounds = np.append(self.bounds, self.bounds[-1] + 1 + np.arange(len(self.rates)))
        masses = np.append(self.masses, np.ones(len(self.rates)))
        return Blocks(self.members, bounds, masses, len(self.masses), self.pseudocount)

    @cached_property
    def has_information(self) -> bool:
        """Whether the information matrix is small enough to form. A pass gathers it for each copy."""
        return self.n_params <= LARGEST_INFORMATION and int(np.count_nonzero(self.free)) <= 2 * LARGEST_INFORMATION

    @cached_property
    def centre(self) -> np.ndarray:
        """Equal probabilities, rates of 1 and real numbers of 0."""
        return self.normalise(np.where(self.is_real, 0.0, 1.0))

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
        return values if self.structure.ties is None else values[..., self.source]

    def pooled(self, amounts: np.ndarray) -> np.ndarray:
        """The sum over each entry and its copies, likewise."""
        if self.structure.ties is None:
            return amounts
        sums = np.zeros(amounts.shape)
        np.add.at(sums.T, self.source, amounts.T)
        return sums

    def normalise(self, amounts: np.ndarray, pseudocount: float = 0.0) -> np.ndarray:
        """The M step for `amounts` (..., size) as counts. Equal where all are 0. Real numbers stay as they are."""
        counts = self.pooled(amounts)
        free = counts[..., self.shares] + pseudocount
        totals = self.totals(free)
        if not totals.all():
            free = np.where(totals == 0, 1.0, free)
            totals = self.totals(free)
        theta = np.empty(amounts.shape)
        theta[...] = self.fixed
        theta[..., self.shares] = free / totals * self.masses[self._owners]
        if self.is_plain:
            return theta

        theta[..., self.shares] /= self.repeats[self.shares]
        theta[..., self.reals] = amounts[..., self.reals]
        if (places := self.structure.exposures) is not None:
            exposures = self.pooled(amounts[..., places])[..., self.rates] + pseudocount
            theta[..., self.rates] = (counts[..., self.rates] + pseudocount) / np.where(exposures > 0, exposures, 1)
        if (places := self.structure.averages) is not None:
            theta[..., places] = amounts[..., places] / (amounts[..., places].sum(axis=-1, keepdims=True) + FLOOR)
        return self.spread(theta)

    def off_zero(self, theta: np.ndarray) -> np.ndarray:
        """With the free zeros of vectors on the last axis raised to the floor."""
        return np.maximum(theta, self._floors[:, 0])

    def floored(self, thetas: np.ndarray) -> np.ndarray:
        """Raise the free zeros of blocks of parameters to the floor, in place."""
        return np.maximum(thetas, self._floors[:, : thetas.shape[2]], out=thetas)

    @cached_property
    def _floors(self) -> np.ndarray:
        floors = np.where(self.is_real, -np.inf, self.free * FLOOR)
        return floors[:, None].repeat(LANES if self.size < 1000 else 1, axis=1)  # whole rows broadcast faster

    def on_boundary(self, theta: np.ndarray) -> np.ndarray:
        """Free probabilities and rates that are 0, or are all that is left of their simplex."""
        positive = theta[..., self.shares] > 0
        boundary = np.zeros(theta.shape, bool)
        boundary[..., self.shares] = ~positive | (self.totals(positive.astype(np.int32)) == 1)
        boundary[..., self.rates] = theta[..., self.rates] == 0
        return self.spread(boundary)
