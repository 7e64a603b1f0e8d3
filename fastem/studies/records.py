"""What a method made of some replicates, from its `Fits` or its own numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastem.inference.reference import normal_cutoff
from fastem.inputs.checks import brief, numeric, refuse, set_name
from fastem.mixture.matching import components_named, places_in_truth
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.search.symmetry import ComponentSymmetry
from fastem.mixture.views.names import short_names
from fastem.models.base import Truth
from fastem.problem.layout import PADDING
from fastem.results.fit import Fits
from fastem.solver.blocks import Blocks
from fastem.solver.kinds import Simplexes

LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class Estimates:
    """Your own estimator's results in a study, as a value in a method's dict.

    Parameters
    ----------
    values : array_like of shape (replicates, ...)
        NaN where the estimator failed. With further axes, each entry gets a row of the table, such as "mean[0]".
    stderr : array_like, optional
        Like `values`.
    low, high : array_like, optional
        The ends of 95% intervals. By default, 1.96 standard errors each way.
    truth : float or array_like, optional
        Shaped like one replicate. By default, that of the model's parameter of this name, if there is one.
    """

    values: ArrayLike
    stderr: ArrayLike | None = None
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    truth: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.stderr is not None:
            stderr = np.atleast_1d(numeric(self.stderr, "stderr"))
            refuse(stderr < 0, stderr, "stderr must not be negative", set_name)
        if self.low is not None and self.high is not None:
            low, high = np.atleast_1d(numeric(self.low, "low"), numeric(self.high, "high"))
            if low.shape == high.shape or 1 in (low.size, high.size):  # other shapes are refused with the values'
                low, high = np.broadcast_arrays(low, high)
                refuse(low > high, low, "low must not be above high", set_name)


class Record(NamedTuple):
    """What one method made of some replicates. A figure that it does not have is NaN."""

    names: np.ndarray  # (parameters,)
    truth: np.ndarray  # (parameters,)
    estimates: np.ndarray  # (parameters, replicates)
    stderr: np.ndarray  # (parameters, replicates), or (0, replicates) for plain numbers
    converged: np.ndarray  # (replicates,), or empty for plain numbers
    low: np.ndarray  # the ends of the intervals like `estimates`, or (0, replicates) if they follow from `stderr`
    high: np.ndarray
    at_boundary: np.ndarray  # (parameters, replicates), or (0, replicates) for plain numbers

    def first(self, n: int) -> Record:
        """Of that many replicates."""
        return Record(self.names, self.truth, *(figures[..., :n] for figures in self[2:]))

    def intervals(self, p: int) -> tuple[np.ndarray, np.ndarray]:
        """The ends for parameter p, which are NaN where there is none."""
        if len(self.low):
            return self.low[p], self.high[p]
        if not len(self.stderr):
            return (np.full(self.estimates.shape[1], np.nan),) * 2
        probabilities = Blocks([Simplexes.of_sizes([self.estimates.shape[1]])])
        low, high = probabilities.wald_interval(self.estimates[p], normal_cutoff(LEVEL) * self.stderr[p]).T
        return low, high

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> Record:
        """Stores of the first formats lack the last fields. Their fits' errors tell what is on the boundary."""
        names, truth, estimates, stderr, converged = (arrays[prefix + field] for field in cls._fields[:5])
        low, high = (arrays.get(prefix + end, estimates[:0]) for end in ("low", "high"))
        if (at_boundary := arrays.get(f"{prefix}at_boundary")) is None:
            at_boundary = np.isnan(stderr) & np.isin(estimates, (0, 1)) if len(converged) else estimates[:0] > 0
        return cls(names, truth, estimates, stderr, converged, low, high, at_boundary)

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + field: values for field, values in self._asdict().items()}

    @classmethod
    def join(cls, records: list[Record]) -> Record:
        names = records[0].names
        if len(records) == 1:
            return records[0]
        if different := [record.names.tolist() for record in records if not np.array_equal(record.names, names)]:
            raise ValueError(
                f"it gave {brief(names.tolist())} for some replicates, but {brief(different[0])} for others"
            )
        return cls(
            names, records[0].truth, *(np.concatenate(each, axis=-1) for each in list(zip(*records, strict=True))[2:])
        )


def _true_values(truth: Truth) -> dict[str, float]:
    """By name."""
    problem, theta = truth
    values = dict(zip(problem.layout.names, theta[problem.layout.shown].tolist(), strict=True))
    return values | short_names(problem.mixture, theta) if isinstance(problem, MixtureProblem) else values


def record_of(result: object, n: int, truth: Truth | None, interval: str) -> Record:
    """From what a method returned for n replicates."""
    if isinstance(result, Fits):
        if len(result) != n:
            raise ValueError(f"it returned {len(result)} fits for {n} replicates")
        return _from_fits(result, truth, interval)
    if not isinstance(result, Mapping) or not result:
        raise TypeError(f"it must return Fits or a dict of per-replicate numbers, not {type(result).__name__}")
    known = {} if truth is None else _true_values(truth)
    given = {str(key): value if isinstance(value, Estimates) else Estimates(value) for key, value in result.items()}
    names, truths, figures = zip(*(_from_estimates(key, own, n, known) for key, own in given.items()), strict=True)
    values, stderr, low, high = np.concatenate(figures, axis=1)
    if all(own.stderr is None and own.low is None for own in given.values()):
        stderr = low = high = np.empty((0, n))
    return Record(
        np.concatenate(names),
        np.concatenate(truths),
        values,
        stderr,
        np.empty(0, bool),
        low,
        high,
        np.empty((0, n), bool),
    )


def _from_estimates(
    key: str, own: Estimates, n: int, known: dict[str, float]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Its names and truths, and its values, errors and ends: (4, names, replicates)."""
    values = numeric(own.values, key).astype(float)
    if values.shape[:1] != (n,) or not values.size:
        raise ValueError(f"{key!r} must have one number for each of the {n} replicates, not shape {values.shape}")
    if (own.low is None) != (own.high is None):
        raise ValueError(f"{key!r} must have both low and high, or neither")

    def field(name: str, shape: tuple[int, ...], default: ArrayLike) -> np.ndarray:
        given = numeric(default if getattr(own, name) is None else getattr(own, name), f"the {name} of {key!r}")
        if given.shape not in ((), shape):
            raise ValueError(f"the {name} of {key!r} must have shape {shape}, not {given.shape}")
        return np.broadcast_to(given.astype(float), shape)

    names = [f"{key}{list(position) or ''}" for position in np.ndindex(values.shape[1:])]
    truth = field("truth", values.shape[1:], np.reshape([known.get(name, np.nan) for name in names], values.shape[1:]))
    stderr = field("stderr", values.shape, np.nan)
    with np.errstate(invalid="ignore"):
        margins = normal_cutoff(LEVEL) * stderr
        ends = field("low", values.shape, values - margins), field("high", values.shape, values + margins)
    return names, truth.ravel(), np.reshape([values, stderr, *ends], (4, n, -1)).swapaxes(1, 2)


class _Matched(NamedTuple):
    """Fits beside a truth. Each row of the record has a name, an entry of the fits' vector or -1, and a true value."""

    fits: Fits
    names: tuple[str, ...]
    source: np.ndarray
    truths: np.ndarray

    @classmethod
    def without_truth(cls, fits: Fits) -> _Matched:
        layout = fits._problem.layout
        return cls(fits, layout.names, layout.shown, np.full(len(layout.names), np.nan))


def _matched_by_name(fits: Fits, truth: Truth) -> _Matched:
    """For models in which a name means the same wherever it is used."""
    problem, known = fits._problem, _true_values(truth)
    lead = problem.starts.lead_from(truth.problem.starts, truth.theta[None])
    truths = np.array([known.get(name, np.nan) for name in problem.layout.names])
    return _Matched(
        fits if lead is None else fits._aligned(lead[0]), problem.layout.names, problem.layout.shown, truths
    )


def _matched_by_component(fits: Fits, fitted: Mixture, true: Mixture, theta: np.ndarray) -> _Matched:
    """Under the truth's names, if the fitted mixture has just its parameters."""
    if (places := places_in_truth(true, fitted)) is None:
        return _Matched.without_truth(fits)
    if fitted.component_names:  # labels hold the fits' components in their places, so it is the truth's that move
        typical = np.append(theta, 0)  # the last entry takes any padding
        typical[places] = np.median(fits._theta, axis=0)
        theta = _in_order_of(fitted, typical[:-1], true, theta)
    guide = np.where(places == PADDING, fitted.space.centre, theta[places])
    fits, shown = fits._aligned(guide), fitted.layout.shown
    is_true_parameter = np.isin(places, true.layout.shown)
    if PADDING in places or not np.array_equal(is_true_parameter, np.isin(np.arange(len(places)), shown)):
        return _Matched(fits, fitted.layout.names, shown, np.where(is_true_parameter, guide, np.nan)[shown])
    source = np.full(len(theta), -1)  # a category that a batch never met has the estimate 0
    source[places] = np.arange(len(places))
    return _Matched(fits, true.layout.names, source[true.layout.shown], theta[true.layout.shown])


def _in_order_of(fitted: Mixture, typical: np.ndarray, true: Mixture, theta: np.ndarray) -> np.ndarray:
    """The truth with its components where the fits have them: by name, or else nearest to their `typical` values."""
    symmetry, components = ComponentSymmetry(true), components_named(fitted, true.component_names)
    if components is None:
        order = symmetry.arrangement(theta[None], None, typical)[0]
    else:
        order = np.arange(len(theta)).reshape(-1, len(components))[:, components].ravel()
    return symmetry.rearranged(theta, order)


def _from_fits(fits: Fits, truth: Truth | None, interval: str) -> Record:
    problem, matched = fits._problem, _Matched.without_truth(fits)
    if truth is not None and not isinstance(problem, MixtureProblem):
        matched = _matched_by_name(fits, truth)
    elif truth is not None and isinstance(problem, MixtureProblem) and isinstance(truth.problem, MixtureProblem):
        matched = _matched_by_component(fits, problem.mixture, truth.problem.mixture, truth.theta)
    fits, names, source, truths = matched

    def shown(values: np.ndarray, unmet: float) -> np.ndarray:
        return np.where(source[:, None] >= 0, values.T[source], unmet)

    ends = np.empty((2, 0, len(fits)))
    if fits._has_errors and (interval != "wald" or fits._options.survey or not problem.space.blocks.are_probabilities):
        ends = np.array([shown(end, np.nan) for end in np.moveaxis(fits._intervals(LEVEL, interval), -1, 0)])
    estimates, stderr = shown(fits._theta, 0), shown(fits._stderr_or_nan, np.nan)
    at_boundary = shown(fits._gather(lambda solution: solution.at_boundary), True)
    return Record(np.array(names), truths, estimates, stderr, fits.converged, ends[0], ends[1], at_boundary)
