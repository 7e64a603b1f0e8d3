"""Where a likelihood ratio is chi-squared (Wilks 1938), and what a survey's design makes of it."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc

from fastem.comparison.pairs import are_drawn_alike, check_nested, checked_pair, nesting_of
from fastem.inference.covariance import covariance_root
from fastem.inference.intervals import scaled_errors
from fastem.inference.reference import check_constraints, rao_scott
from fastem.inference.refits import roundings
from fastem.mixture.problem import MixtureProblem
from fastem.parallel.workers import Workers
from fastem.problem.options import SAMPLING
from fastem.problem.roles import Nesting
from fastem.problem.solution import Solution, joined
from fastem.results.fit import Fit, Fits
from fastem.results.status import quiet
from fastem.solver.protocol import HARD, LOGLIK, RIDGE

# Simulations set how large the median squared error on Wald's scale may be. The statistic is too high by a share of
# about their mean, and they also set how many of its standard deviations that may come to.
_MOST_SQUARED_ERROR, _MOST_BIAS = 0.1, 0.5
_BEYOND_DOUBT = 1e-3  # a p-value of half the statistic, below which any bootstrap would give its least
_SAME_LIKELIHOOD = 1e-9
_STEP = 1e-4  # standard errors, for a derivative


class Asymptotics:
    """The null's fits are written as points of the larger model. That they keep their likelihood shows the nesting."""

    def __init__(self, null: Fit | Fits, alternative: Fit | Fits) -> None:
        self._null, self._larger, self.df = null, alternative, alternative.n_params - null.n_params
        self._is_sampled = null._options.weight_type == SAMPLING
        small, large = null._solution_of(0), alternative._solution_of(0)
        self._nesting = nesting_of(small, large) if are_drawn_alike(small, large) else None
        self._points = None if self._nesting is None or self._adds_components else self._nesting.points(null._theta)
        self._is_within = self._keep_likelihood()
        self.statistics = 2 * (alternative._loglik - null._loglik)
        self.statistics[abs(self.statistics) <= 2 * alternative._gather(roundings)] = 0
        for s in np.flatnonzero(~self._is_within | (self.statistics < 0)).tolist():
            self.statistics[s] = checked_pair(null, alternative, s)[1]
        if not self._is_within[0] or self.df < 0:
            check_nested(*checked_pair(null, alternative, 0)[0])

    @property
    def _adds_components(self) -> bool:
        small, large = self._null._problem, self._larger._problem
        if isinstance(small, MixtureProblem) and isinstance(large, MixtureProblem):
            return small.mixture.n_components != large.mixture.n_components
        return False

    def _keep_likelihood(self) -> np.ndarray:
        if self._points is None:
            return np.zeros(len(self._null._theta), bool)
        parts = zip(self._larger._solutions, np.split(self._points, self._larger._bounds[1:-1]), strict=True)
        logliks = [
            each.data.expect(points, np.arange(len(points)), Workers())[:, LOGLIK] + each.data.constants
            for each, points in parts
        ]
        return np.isclose(joined(logliks), self._null._loglik, rtol=_SAME_LIKELIHOOD, atol=_SAME_LIKELIHOOD)

    def doubts(self) -> np.ndarray:
        """For each data set, why chi-squared may not hold, or nothing."""
        both = self._null, self._larger
        doubts = np.full(len(self.statistics), "", object)

        def add(applies: np.ndarray | bool, doubt: str) -> None:
            doubts[applies & (doubts == "")] = doubt

        add(self._adds_components, "the fits differ in their number of components")
        add(self.df < 1, "the larger model has no more parameters")
        for each in both:
            is_elsewhere = each._options.method == HARD or each._problem.space.pseudocount > 0
            add(is_elsewhere | (each._status > RIDGE) | each._has_collapsed, "a fit is not a maximum of the likelihood")
        add(~self._is_within, "the null's fit could not be placed within the larger model")
        if self._points is None or not (doubts == "").any():
            return doubts
        add(self._are_on_edge(self._points), "the null is on the boundary of the larger model")
        with quiet():
            add(self._null._on_ridge | self._larger._on_ridge, "a fit is not identified")
            if not self._is_sampled and not self._are_beyond_doubt.all():  # a survey has no bootstrap to turn to
                add(~self._are_beyond_doubt & ~_are_precise(self._squared_errors, self.df), "the sample is small")
        return doubts

    def _are_on_edge(self, points: np.ndarray) -> np.ndarray:
        """An estimate on the boundary does no harm if it is not among those that the test frees."""
        small, large = self._null._problem, self._larger._problem
        if self._is_sampled:  # there, those that are freed only make the test cautious
            nudged = small.space.normalise(
                np.where(small.space.on_boundary(self._null._theta), self._null._theta + 0.01, self._null._theta)
            )
            assert self._nesting is not None
            is_on_edge = large.space.on_boundary(np.asarray(self._nesting.leads(nudged))).any(axis=1)
        else:
            n_own = small.space.on_boundary(self._null._theta)[:, small.space.members].sum(axis=1)
            is_on_edge = large.space.on_boundary(points)[:, large.space.members].sum(axis=1) > n_own
        return is_on_edge if large.ridges is None else is_on_edge | large.ridges.degenerate(points)

    @property
    def _are_beyond_doubt(self) -> np.ndarray:
        return chdtrc(self.df, self.statistics / 2) < _BEYOND_DOUBT

    @cached_property
    def _squared_errors(self) -> np.ndarray:
        """Of the larger model's estimates. One on the boundary has an effective count of 1."""
        fits = self._larger
        if not fits._has_errors:
            return np.ones((len(self.statistics), 1))
        parts = zip(fits._solutions, fits._uncertainties, strict=True)
        errors = joined([scaled_errors(solution, np.sqrt(known.variances)) for solution, known in parts])
        return np.fmin(errors[:, fits._problem.space.members] ** 2, 1)

    def holds_for_sum(self) -> bool:
        """The data sets' small biases add up."""
        n_sets = len(self.statistics)
        if n_sets == 1 or chdtrc(n_sets * self.df, self.statistics.sum() / 2) < _BEYOND_DOUBT:
            return True
        return bool(_are_precise(self._squared_errors.ravel(), n_sets * self.df))

    def tests(self, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The statistics, p-values and mean design effects of each data set, and last those of their sum."""
        n_sets, statistics = len(is_wanted), np.append(self.statistics, self.statistics.sum())
        dfs, effects = np.append(np.full(n_sets, self.df), n_sets * self.df), np.ones(n_sets + 1)
        if not self._is_sampled:
            pvalues = np.where(dfs > 0, chdtrc(np.maximum(dfs, 1), statistics), 1.0)
            return statistics, np.where(np.append(is_wanted, is_wanted.all()), pvalues, np.nan), effects
        design_df, spectra = self._larger._design_df, np.full((n_sets, max(self.df, 1)), np.nan)
        if len(sets := np.flatnonzero(is_wanted & self._is_within & (self.df > 0))):
            assert self._nesting is not None
            check_constraints(self.df, design_df, "Test fewer parameters at a time")
            nulls, largers = _with_covariances(self._null), _with_covariances(self._larger)
            spectra[sets] = [_design_effects(nulls(s), largers(s), self._nesting, self.df) for s in sets.tolist()]
        totals, squares = (np.append(own, own.sum()) for own in (spectra.sum(axis=1), (spectra**2).sum(axis=1)))
        return (
            statistics,
            rao_scott(statistics, dfs, totals, squares, np.append(design_df, design_df.sum())),
            totals / np.maximum(dfs, 1),
        )


def _are_precise(squared_errors: np.ndarray, df: int) -> np.ndarray:
    bias = squared_errors.mean(axis=-1) * np.sqrt(df / 2)
    return (np.median(squared_errors, axis=-1) <= _MOST_SQUARED_ERROR) & (bias <= _MOST_BIAS)


class _Estimate(NamedTuple):
    """That of one data set. What is unknown has covariances of 0."""

    solution: Solution
    plain: np.ndarray  # the inverse information
    robust: np.ndarray


def _with_covariances(fits: Fit | Fits) -> Callable[[int], _Estimate]:
    parts = fits._covariances
    plain, robust = joined([own.of_model.covariances for own in parts]), joined([own.covariances for own in parts])
    return lambda s: _Estimate(fits._solution_of(s), np.nan_to_num(plain[s]), np.nan_to_num(robust[s]))


def _design_effects(small: _Estimate, large: _Estimate, nesting: Nesting, df: int) -> np.ndarray:
    """Those of the `df` directions that leave the null model. Any that end on the boundary get the others' mean."""
    null, (larger, plain, robust) = small.solution, large
    directions = covariance_root(small.plain)[0].T
    points = nesting.leads(np.vstack([null.theta, null.theta + _STEP * directions]))
    assert points is not None
    if (symmetry := larger.problem.symmetry) is not None:
        order = symmetry.arrangement(points[:1], larger.data, larger.theta)
        points = symmetry.rearranged(points, order)
    scales = np.where(plain.diagonal() > 0, plain.diagonal(), np.inf) ** -0.5
    whitening = np.linalg.pinv(scales[:, None] * covariance_root(plain)[0], rtol=1e-6) * scales
    within = whitening @ (points[1:] - points[0]).T / _STEP
    axes, lengths, _ = np.linalg.svd(within)
    leaving = axes[:, np.count_nonzero(lengths > 1e-3) :].T @ whitening
    effects = np.linalg.eigvalsh(leaving @ robust @ leaving.T)[-df:]
    return np.append(
        effects, np.full(df - len(effects), effects.mean() if len(effects) else larger.data.weighting_effects[0])
    )
