"""What a search returns."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastem.problem.data import Data
from fastem.problem.options import Options
from fastem.problem.problem import Problem
from fastem.solver.ascents import Ascents
from fastem.solver.protocol import TOLERANCE


class Agreement(NamedTuple):
    """For each data set, its independent runs, and how many of them reached its best maximum."""

    n_runs: np.ndarray
    n_agreeing: np.ndarray
    unsure: np.ndarray  # whether those are too few to trust it


class Mirrors(NamedTuple):
    """All the tied maxima of the data sets that have several."""

    sets: np.ndarray  # sorted
    theta: np.ndarray
    paths: np.ndarray | None = None


NO_MIRRORS = Mirrors(np.empty(0, np.int64), np.empty((0, 0)))


@dataclass
class Solution:
    """The winning ascent of each data set."""

    problem: Problem
    options: Options
    data: Data
    best: Ascents
    start_sets: np.ndarray  # the data set of each start, in the order that they ran
    start_logliks: np.ndarray
    agreement: Agreement
    checked: bool  # whether the information matrix confirmed the statuses
    mirrors: Mirrors = NO_MIRRORS
    covariances: np.ndarray | None = None  # (sets, size, size), of an estimate that is made in steps and is no maximum

    @property
    def theta(self) -> np.ndarray:
        """The first data set's estimate."""
        return self.best.theta[0]

    @property
    def logliks(self) -> np.ndarray:
        return self.best.loglik + self.data.constants

    @property
    def highest_logliks(self) -> np.ndarray:
        """At which any start of each data set ended."""
        highest = self.best.loglik.copy()
        np.maximum.at(highest, self.start_sets, self.start_logliks)
        return highest + self.data.constants

    @property
    def n_rows(self) -> np.ndarray:
        """Of each data set, counted in the weight that its log-likelihood is judged in."""
        return self.data.n_obs / self.data.unit

    @property
    def has_collapsed(self) -> np.ndarray:
        if self.problem.collapse is None:
            return np.zeros(self.data.n_sets, bool)
        return self.problem.collapse.has_collapsed(self.best.theta)

    @property
    def has_mirrors(self) -> np.ndarray:
        return np.bincount(self.mirrors.sets, minlength=self.data.n_sets) > 0

    @cached_property
    def diverging(self) -> np.ndarray:
        """(sets, size): the coefficients whose maximum is at infinity. The information would have shown any."""
        diverging = np.zeros(self.best.theta.shape, bool)
        if self.problem.separation is not None:
            sets = np.flatnonzero((self.best.status != TOLERANCE) | (not self.checked))
            diverging[sets] = self.problem.separation.diverging(self.data, sets, self.best.theta[sets])
        return diverging

    @property
    def at_boundary(self) -> np.ndarray:
        return self.problem.space.on_boundary(self.best.theta) | self.diverging

    def reported(self, logliks: np.ndarray) -> np.ndarray:
        """From log-likelihoods as passes give them, (sets, n), to those with all their constants."""
        return (logliks.T + self.data.constants).T

    def only(self, index: int) -> Solution:
        """That of one data set."""
        return self.take(np.array([index]))

    def take(self, sets: np.ndarray) -> Solution:
        """That of some consecutive data sets."""
        own, is_tied = ((sets[0] <= each) & (each <= sets[-1]) for each in (self.start_sets, self.mirrors.sets))
        agreement = Agreement(*(counts[sets] for counts in self.agreement))
        starts = self.start_sets[own] - sets[0], self.start_logliks[own]
        data, best = self.data.take(sets), self.best.take(sets)
        mirrors = Mirrors(self.mirrors.sets[is_tied] - sets[0], self.mirrors.theta[is_tied])
        covariances = None if self.covariances is None else self.covariances[sets]
        return Solution(self.problem, self.options, data, best, *starts, agreement, self.checked, mirrors, covariances)

    def start_table(self, width: int) -> np.ndarray:
        """`start_logliks` as (sets, width), with NaN after a data set's last start."""
        order = np.argsort(self.start_sets, kind="stable")
        sets = self.start_sets[order]
        table = np.full((self.data.n_sets, width), np.nan)
        table[sets, ranks_within(sets)] = self.start_logliks[order]
        return table


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """Each entry's place among its equals in a sorted array."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def estimates(solutions: Sequence[Solution]) -> np.ndarray:
    """Of all their data sets."""
    return joined([solution.best.theta for solution in solutions])


def sets_of(solutions: Sequence[Solution]) -> list[slice]:
    """The data sets that each has, if they follow one another."""
    stops = itertools.accumulate(solution.data.n_sets for solution in solutions)
    return [slice(stop - solution.data.n_sets, stop) for solution, stop in zip(solutions, stops, strict=True)]
