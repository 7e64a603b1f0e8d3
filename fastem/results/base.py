"""The figures that one fit and many have in common."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NoReturn, TypeVar

import numpy as np

from fastem.hints import Category, Floats
from fastem.inference.covariance import UNDECIDED, Uncertainty, known_ridges, uncertainty
from fastem.inference.intervals import logit_interval, profile_intervals, sandwich_errors
from fastem.inputs.checks import one_of, real_number
from fastem.parallel.workers import Workers
from fastem.report import Summarised
from fastem.results.params import Params
from fastem.results.status import STATUS_NAMES, warn_unconverged, warn_unidentified, warn_unsure
from fastem.results.stored import Stored
from fastem.solver.options import Options
from fastem.solver.problem import Problem
from fastem.solver.protocol import HARD, LARGEST_INFORMATION, RIDGE
from fastem.solver.solution import Solution, joined

if TYPE_CHECKING:
    from fastem.models.base import Model

# What a figure is: a number for one fit, and an array for many.
Real = TypeVar("Real")
Whole = TypeVar("Whole")
Flag = TypeVar("Flag")
Text = TypeVar("Text")


class Result(Stored, Summarised, Generic[Real, Whole, Flag, Text]):
    """Every figure is computed on first use, with a leading axis of replicates that `Fit` drops."""

    _solutions: Sequence[Solution]
    _problem: Problem
    _options: Options
    _many: ClassVar[bool]

    def __init__(self, solutions: Sequence[Solution]) -> None:
        vars(self).update(_solutions=solutions, _problem=solutions[0].problem, _options=solutions[0].options)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def _gather(self, figure: Callable[[Solution], np.ndarray]) -> np.ndarray:
        return joined([figure(solution) for solution in self._solutions])

    def _public(self, values: np.ndarray) -> Any:
        if not self._many and values.ndim == 1:
            return values[0].item()
        values = values.view() if self._many else values[0]
        values.setflags(write=False)
        return values

    def _keyed(self, vectors: np.ndarray) -> Params[Any]:
        return Params({key: self._public(values) for key, values in self._problem.layout.to_params(vectors).items()})

    def _warn(self) -> None:
        if self._options.tol > 0:
            warn_unconverged(self._status, self._many)
            if np.count_nonzero(self._unsure):
                warn_unsure(self._solutions[0].agreement, self._unsure, self._most_starts, self._many)
            warn_unidentified(self._known_ridges > 0, self._many)

    @cached_property
    def _theta(self) -> np.ndarray:
        return self._gather(lambda solution: solution.best.theta)

    @cached_property
    def _loglik(self) -> np.ndarray:
        return self._gather(lambda solution: solution.logliks)

    @cached_property
    def _n_obs(self) -> np.ndarray:
        return self._gather(lambda solution: solution.data.n_obs)

    @cached_property
    def _status(self) -> np.ndarray:
        return self._gather(lambda solution: solution.best.status)

    @cached_property
    def _unsure(self) -> np.ndarray:
        """The fits that converged, but to a maximum that too few runs reached."""
        return self._gather(lambda solution: solution.agreement.unsure) & (self._status <= RIDGE)

    @cached_property
    def _most_starts(self) -> int:
        return int(max(np.bincount(solution.start_sets).max() for solution in self._solutions))

    @cached_property
    def _known_ridges(self) -> np.ndarray:
        return self._gather(known_ridges)

    def _invert(self, covariances: bool) -> Uncertainty:
        workers = Workers(self._options.n_threads)
        parts = workers.map(lambda part: uncertainty(part, workers, covariances), self._solutions)
        return Uncertainty(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        found = self._invert(covariances=False)
        if self._options.tol > 0:
            warn_unidentified(found.on_ridge & (self._known_ridges == UNDECIDED), self._many)
        return found

    @property
    def model(self) -> "Model":
        """The model that was fitted."""
        return self._problem.model

    @property
    def items(self) -> list[Hashable] | None:
        """The names of the columns that were fitted."""
        return None if self._problem.items is None else list(self._problem.items)

    @property
    def categories(self) -> list[list[Category]] | None:
        """For a `LatentClass`, each item's categories in the order of `params["probs"]`."""
        return None if self._problem.categories is None else list(map(list, self._problem.categories))

    @cached_property
    def params(self) -> Params[Any]:
        """The estimates."""
        parts = [self._problem.layout.to_params(solution.best.theta) for solution in self._solutions]
        return Params({key: self._public(joined([part[key] for part in parts])) for key in parts[0]})

    @cached_property
    def loglik(self) -> Real:
        """The log-likelihood at `params`, without any prior."""
        return self._public(self._loglik)

    @cached_property
    def converged(self) -> Flag:
        """Whether the winning start met `tol`, or came as close as float64 allows."""
        return self._public(self._status <= RIDGE)

    @cached_property
    def status(self) -> Text:
        """Why the fit stopped: "converged", "precision_limit" or "ridge"; or, unconverged, "saddle" or "max_iter"."""
        return self._public(STATUS_NAMES[self._status])

    @cached_property
    def n_iter(self) -> Whole:
        """The winning start's accepted steps."""
        return self._public(self._gather(lambda solution: solution.best.n_iter).astype(int))

    @cached_property
    def n_passes(self) -> Whole:
        """The winning start's passes over the data."""
        return self._public(self._gather(lambda solution: solution.best.n_passes).astype(int))

    @cached_property
    def start_logliks(self) -> Floats:
        """The log-likelihood at which each start ended. In `Fits`, NaN where a replicate did not run that start."""
        most = self._most_starts
        return self._public(self._gather(lambda each: each.start_table(most) + each.data.constants[:, None]))

    @cached_property
    def n_runs(self) -> Whole:
        """How many independent runs searched for the maximum."""
        return self._public(self._gather(lambda solution: solution.agreement.n_runs).astype(int))

    @cached_property
    def n_agreeing(self) -> Whole:
        """How many of those runs reached the best maximum that was found."""
        return self._public(self._gather(lambda solution: solution.agreement.n_agreeing).astype(int))

    @cached_property
    def identified(self) -> Flag:
        """False where the maximum is not one point."""
        if self._known_ridges.min() > UNDECIDED or self.n_params > LARGEST_INFORMATION:
            return self._public(self._known_ridges <= 0)
        return self._public(~self._uncertainty.on_ridge)

    @cached_property
    def at_boundary(self) -> Params[Any]:
        """Which free parameters were estimated at exactly 0 or 1."""
        return self._keyed(self._problem.space.on_boundary(self._theta))

    @property
    def n_params(self) -> int:
        """The number of free parameters."""
        return self._problem.space.n_params

    @cached_property
    def n_obs(self) -> Real:
        """The summed weight of the non-empty rows, or a multinomial's total count."""
        n = self._n_obs
        return self._public(n.astype(np.int64) if (n % 1 == 0).all() and n.max() < 2**62 else n)

    @property
    def aic(self) -> Real:
        """Akaike's information criterion."""
        return self._public(2 * self.n_params - 2 * self._loglik)

    @cached_property
    def bic(self) -> Real:
        """The Bayesian information criterion."""
        return self._public(np.log(self._n_obs) * self.n_params - 2 * self._loglik)

    @cached_property
    def stderr(self) -> Params[Any]:
        """Standard errors from the observed information: 0 if fixed, NaN on the boundary or along a ridge."""
        return self._keyed(np.sqrt(self._uncertainty.variances))

    @property
    def _stderr_or_nan(self) -> np.ndarray:
        if self.n_params > LARGEST_INFORMATION:
            return np.full(self._theta.shape, np.nan)
        return np.sqrt(self._uncertainty.variances)

    def _each(self) -> Iterable[Solution]:
        raise NotImplementedError

    def confint(self, level: float = 0.95, method: Literal["wald", "sandwich", "profile"] = "wald") -> Params[Floats]:
        """Confidence intervals.

        Parameters
        ----------
        level : float, default 0.95
            Their coverage.
        method : {"wald", "sandwich", "profile"}, default "wald"
            See docs/inference.md.

        Returns
        -------
        dict
        """
        if not 0 < real_number(level, "level", 1) < 1:
            raise ValueError(f"level must be between 0 and 1, not {level}")
        one_of(method, "method", ("wald", "sandwich", "profile"))
        stderr, workers = np.sqrt(self._uncertainty.variances), Workers(self._options.n_threads)
        if method == "wald" or self._options.method == HARD:
            intervals = logit_interval(self._theta, stderr, level)
        elif method == "sandwich":
            covariances = zip(self._each(), self._invert(covariances=True).covariances, strict=True)
            robust = [sandwich_errors(each, covariance) for each, covariance in covariances]
            intervals = logit_interval(self._theta, np.array(robust), level)
        else:
            errors = zip(self._each(), stderr, strict=True)
            intervals = np.array([profile_intervals(each, own, level, workers) for each, own in errors])
        ends = self._problem.layout.to_params(np.moveaxis(intervals, -1, 0))
        return Params({key: self._public(np.moveaxis(values, 0, -1)) for key, values in ends.items()})

    @property
    def param_names(self) -> tuple[str, ...]:
        """The rows and columns of `cov`."""
        return self._problem.layout.names

    @cached_property
    def cov(self) -> Floats:
        """The covariance matrix of the estimates, in the order of `param_names`."""
        shown = self._problem.layout.shown
        return self._public(self._invert(covariances=True).covariances[:, shown[:, None], shown])

    def to_dict(self) -> dict[str, Any]:
        """The figures in plain JSON types.

        Returns
        -------
        dict
            With None for NaN.
        """
        names = [
            "params",
            "loglik",
            "converged",
            "status",
            "n_iter",
            "n_passes",
            "start_logliks",
            "n_runs",
            "n_agreeing",
        ]
        names += ["identified", "at_boundary", "n_params", "n_obs", "aic", "bic"]
        names += ["stderr"] if self.n_params <= LARGEST_INFORMATION else []
        names += [name for name in ("items", "categories") if getattr(self, name) is not None]
        return {"model": type(self.model).__name__, **{name: _plain(getattr(self, name)) for name in names}}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return value
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = np.ma.masked_invalid(array)  # masked entries become None
    return array.tolist()
