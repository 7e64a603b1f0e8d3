"""The parameter space: one flat vector of probabilities, cut into simplexes, with some entries fixed."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastem.simd.lanes import LANES
from fastem.solver.protocol import FLOOR


class Simplexes(NamedTuple):
    """A space as kernels see it."""

    members: np.ndarray
    bounds: np.ndarray
    masses: np.ndarray
    pseudocount: float


class Space:
    """`simplex[p]` numbers the simplex of entry p, and `fixed[p]` is its value, or NaN if it is free.

    The free entries of a simplex share what its fixed ones leave. Where that determines them, they are fixed too.
    `members` lists the free entries simplex by simplex: those of the s-th are members[bounds[s]:bounds[s + 1]],
    and sum to masses[s].
    """

    def __init__(self, simplex: np.ndarray, fixed: np.ndarray, pseudocount: float) -> None:
        self.simplex, self.pseudocount = simplex, pseudocount
        free = np.isnan(fixed)
        n_free = np.bincount(simplex, free).astype(np.int64)
        left = np.maximum(1 - np.bincount(simplex, np.where(free, 0, fixed)), 0)
        left[left < 1e-15] = 0
        determined = (n_free < 2) | (left == 0)
        self.fixed = np.where(free & determined[simplex], left[simplex], fixed)
        self.free = np.isnan(self.fixed)
        self.members = np.flatnonzero(self.free)[np.argsort(simplex[self.free], kind="stable")]
        self.bounds = np.concatenate([[0], np.cumsum(n_free[~determined])])
        self.masses = left[~determined]

    @cached_property
    def size(self) -> int:
        return len(self.simplex)

    @cached_property
    def simplexes(self) -> Simplexes:
        return Simplexes(self.members, self.bounds, self.masses, self.pseudocount)

    @cached_property
    def n_params(self) -> int:
        return len(self.members) - len(self.masses)

    @cached_property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.masses)), np.diff(self.bounds))

    @cached_property
    def mass_of(self) -> np.ndarray:
        """For each free entry, what it shares with the rest of its simplex."""
        masses = np.zeros(self.size)
        masses[self.members] = self.masses[self._owners]
        return masses

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each member, the sum of its simplex. `values` has the members on its last axis."""
        if not len(self.members):
            return values
        return np.add.reduceat(values, self.bounds[:-1], axis=-1)[..., self._owners]

    def normalise(self, amounts: np.ndarray) -> np.ndarray:
        """The points whose free entries are proportional to `amounts` (..., size), or equal where all are 0."""
        free = amounts[..., self.members]
        totals = self.totals(free)
        if not totals.all():
            free = np.where(totals == 0, 1.0, free)
            totals = self.totals(free)
        theta = np.empty(amounts.shape)
        theta[...] = self.fixed
        theta[..., self.members] = free / totals * self.masses[self._owners]
        return theta

    def floored(self, thetas: np.ndarray) -> np.ndarray:
        """Raise the free zeros of blocks of parameters to the floor, in place."""
        return np.maximum(thetas, self._floors, out=thetas)

    @cached_property
    def _floors(self) -> np.ndarray:
        return np.outer(self.free, np.full(LANES if self.size < 1000 else 1, FLOOR))  # whole rows broadcast faster

    def on_boundary(self, theta: np.ndarray) -> np.ndarray:
        """Free entries that are 0, or are all that is left of their simplex."""
        positive = theta[..., self.members] > 0
        boundary = np.zeros(theta.shape, bool)
        boundary[..., self.members] = ~positive | (self.totals(positive.astype(np.int32)) == 1)
        return boundary
