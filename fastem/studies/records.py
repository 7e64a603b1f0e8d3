"""What a method made of some replicates, from its `Fits` or its own numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from fastem.inference.intervals import normal_cutoff
from fastem.inputs.checks import brief, numeric, refuse, set_name
from fastem.mixture.arrangement import in_order_of_names
from fastem.mixture.problem import MixtureProblem
from fastem.results.fit import Fits
from fastem.solver.layout import PADDING
from fastem.solver.problem import Problem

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

    @classmethod
    def join(cls, records: list["Record"]) -> "Record":
        names = records[0].names
        if different := [record.names.tolist() for record in records if not np.array_equal(record.names, names)]:
            raise ValueError(
                f"it gave {brief(names.tolist())} for some replicates, but {brief(different[0])} for others"
            )
        return cls(
            names, records[0].truth, *(np.concatenate(each, axis=-1) for each in list(zip(*records, strict=True))[2:])
        )


class Truth(NamedTuple):
    problem: Problem
    theta: np.ndarray

    @property
    def by_name(self) -> dict[str, float]:
        return self.problem.values_by_name(self.theta)


def record_of(result: Any, n: int, truth: Truth | None, interval: str) -> Record:
    """From what a method returned for n replicates."""
    if isinstance(result, Fits):
        if len(result) != n:
            raise ValueError(f"it returned {len(result)} fits for {n} replicates")
        return _from_fits(result, truth, interval)
    if not isinstance(result, Mapping) or not result:
        raise TypeError(f"it must return Fits or a dict of per-replicate numbers, not {type(result).__name__}")
    known = {} if truth is None else truth.by_name
    given = {str(key): value if isinstance(value, Estimates) else Estimates(value) for key, value in result.items()}
    names, truths, figures = zip(*(_from_estimates(key, own, n, known) for key, own in given.items()), strict=True)
    values, stderr, low, high = np.concatenate(figures, axis=1)
    if all(own.stderr is None and own.low is None for own in given.values()):
        stderr = low = high = np.empty((0, n))
    return Record(np.concatenate(names), np.concatenate(truths), values, stderr, np.empty(0, bool), low, high)


def _from_estimates(
    key: str, own: Estimates, n: int, known: dict[str, float]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Its names and truths, and its values, errors and ends: (4, names, replicates)."""
    values = numeric(own.values, key).astype(float)
    if values.shape[:1] != (n,) or not values.size:
        raise ValueError(f"{key!r} must have one number for each of the {n} replicates, not shape {values.shape}")
    if (own.low is None) != (own.high is None):
        raise ValueError(f"{key!r} must have both low and high, or neither")

    def field(name: str, shape: tuple[int, ...], default: Any) -> np.ndarray:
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


def _from_fits(fits: Fits, truth: Truth | None, interval: str) -> Record:
    """With components matched to the truth's, and under its names, if the fitted model has such parameters."""
    problem = fits._problem
    names, source = problem.layout.names, problem.layout.shown
    truths = np.full(len(names), np.nan)
    if truth is not None and (places := truth.problem.places_of_other(problem)) is not None:
        if isinstance(problem, MixtureProblem) and problem.component_names:  # which labels hold in their places
            typical = np.append(truth.theta, 0)  # the last entry takes any padding
            typical[places] = np.median(fits._theta, axis=0)
            theta = in_order_of_names(cast(MixtureProblem, truth.problem), truth.theta, problem, typical[:-1])
            truth = truth._replace(theta=theta)
        guide = np.where(places == PADDING, problem.space.centre, truth.theta[places])
        fits, layout = fits._aligned(guide), truth.problem.layout
        if (
            np.array_equal(np.isin(places, layout.shown), np.isin(np.arange(len(places)), source))
            and PADDING not in places
        ):
            source = np.full(len(truth.theta), -1)  # a category that a batch never met has the estimate 0
            source[places] = np.arange(len(places))
            names, source, truths = layout.names, source[layout.shown], truth.theta[layout.shown]
        else:  # only the components are the same
            is_shared = np.isin(places[source], layout.shown)
            truths = np.where(is_shared, guide[source], np.nan)
    elif truth is not None and problem.has_named_parameters:
        known = truth.by_name
        truths = np.array([known.get(name, np.nan) for name in names])
        if (lead := problem.lead_from(truth.problem, truth.theta[None])) is not None:
            fits = fits._aligned(lead[0])

    def shown(values: np.ndarray, unmet: float) -> np.ndarray:
        return np.where(source[:, None] >= 0, values.T[source], unmet)

    ends = np.empty((2, 0, len(fits)))
    if fits._has_errors and (interval != "wald" or not problem.space.is_probability.all()):
        ends = np.array([shown(end, np.nan) for end in np.moveaxis(fits._intervals(LEVEL, interval), -1, 0)])
    return Record(
        np.array(names), truths, shown(fits._theta, 0), shown(fits._stderr_or_nan, np.nan), fits.converged, *ends
    )
