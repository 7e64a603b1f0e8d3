"""The figures that one fit and many have in common."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NoReturn, Self

import numpy as np

from fastem.families.glm.family import Glm
from fastem.hints import Category, Floats, ParamsLike
from fastem.inference.covariance import UNDECIDED, Uncertainty, known_ridges, uncertainty
from fastem.inference.intervals import INTERVAL_METHODS, confidence_intervals
from fastem.inputs.checks import check_level, one_of
from fastem.inputs.frames import plain_name
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.rows.rows import at_hand
from fastem.mixture.views.names import naming_columns
from fastem.parallel.workers import Workers, default_threads
from fastem.problem.model import Model
from fastem.problem.options import AMBIGUOUS, SAMPLING, Options, check_settled
from fastem.problem.params import Params
from fastem.problem.problem import Problem
from fastem.problem.solution import Solution, estimates, joined
from fastem.report import Summarised
from fastem.results.status import (
    STATUS_NAMES,
    is_quiet,
    warn,
    warn_degenerate,
    warn_mirrored,
    warn_unconverged,
    warn_unidentified,
    warn_unsure,
)
from fastem.results.stored import Contents, Stored, contents_of_fits
from fastem.search.strategy import aligned
from fastem.solver.protocol import RIDGE

_PENALTIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "aic": lambda n: np.full(len(n), 2.0),
    "bic": np.log,
    "abic": lambda n: np.log((n + 2) / 24),
    "caic": lambda n: np.log(n) + 1,
    "icl": np.log,  # beside its entropy
}
_ALWAYS_IN_DICT = (
    "params",
    "loglik",
    "converged",
    "status",
    "n_iter",
    "n_passes",
    "start_logliks",
    "n_runs",
    "n_agreeing",
    "identified",
    "at_boundary",
    "n_params",
)
_IN_DICT_IF_GIVEN = (
    "items",
    "gaussian_items",
    "poisson_items",
    "categories",
    "groups",
    "covariate_names",
    "predictor_names",
    "design_df",
)


class Result[Real, Whole, Flag, Text](Stored, Summarised):
    """Every figure is computed on first use, with a leading axis of replicates that `Fit` drops."""

    _solutions: Sequence[Solution]
    _problem: Problem
    _options: Options
    _many: ClassVar[bool]

    def __init__(self, solutions: Sequence[Solution]) -> None:
        vars(self).update(_solutions=solutions, _problem=solutions[0].problem, _options=solutions[0].options)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def _contents(self) -> Contents:
        return contents_of_fits(self._solutions)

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
            for caution in self._options.cautions:
                warn(caution, UserWarning)
            warn_unconverged(self._status, self._many)
            if np.count_nonzero(self._unsure):
                warn_unsure(self._agreement, self._unsure, self._most_starts, self._many)
            self._warn_of_ridges()
            if self._options.start is None and any(len(solution.mirrors.sets) for solution in self._solutions):
                warn_mirrored(self._has_mirrors, self._many)

    def _warn_of_ridges(self) -> None:
        on_ridge = self._known_ridges > 0
        if self._cause_of_divergence:
            is_diverging = self._diverging.max(axis=1)
            warn_degenerate(is_diverging, self._cause_of_divergence, self._many)
            on_ridge &= ~is_diverging
        if self._cause_of_collapse:
            warn_degenerate(self._has_collapsed, self._cause_of_collapse, self._many)
            on_ridge &= ~self._has_collapsed
        self._warn_unidentified(on_ridge)

    def _warn_unidentified(self, on_ridge: np.ndarray) -> None:
        if np.count_nonzero(on_ridge) and not is_quiet():
            warn_unidentified(on_ridge, self._cause_of_ridge(int(on_ridge.argmax())), self._many)

    def _cause_of_ridge(self, index: int) -> str:
        solution, ridges = self._solution_of(index), self._problem.ridges
        return "" if ridges is None else ridges.cause(solution.data, solution.theta)

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.cumsum([0, *(solution.data.n_sets for solution in self._solutions)])

    def _solution_of(self, index: int) -> Solution:
        part = int(np.searchsorted(self._bounds, index, side="right")) - 1
        return self._solutions[part].only(index - self._bounds[part])

    @cached_property
    def _diverging(self) -> np.ndarray:
        return self._gather(lambda solution: solution.diverging)

    @cached_property
    def _cause_of_divergence(self) -> str:
        separation = self._problem.separation
        if separation is None or not self._diverging.any():
            return ""
        return separation.cause(self._diverging, self._theta)

    @cached_property
    def _has_collapsed(self) -> np.ndarray:
        return self._gather(lambda solution: solution.has_collapsed)

    @cached_property
    def _cause_of_collapse(self) -> str:
        if self._problem.collapse is None or not self._has_collapsed.any():
            return ""
        return self._problem.collapse.cause(self._theta[self._has_collapsed])

    def _check_one_step(self, what: str) -> None:
        if self._solutions[0].covariances is not None:
            raise ValueError(f"{what} is not for a fit made in two steps. Fit with covariates= in one")

    def _check_weights(self, what: str) -> None:
        check_settled(self._options.weight_type, what)

    @cached_property
    def _has_mirrors(self) -> np.ndarray:
        return self._gather(lambda solution: solution.has_mirrors)

    @cached_property
    def _theta(self) -> np.ndarray:
        return estimates(self._solutions)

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
        return self._gather(lambda solution: solution.agreement.unsure) & (self._status <= RIDGE) & ~self._has_collapsed

    @cached_property
    def _agreement(self) -> tuple[np.ndarray, np.ndarray]:
        """How many runs reached the best maximum, and how many there were.

        The search also breeds from all runs' maxima together. Where only that reached the best, it counts as a run.
        """
        n_agreeing = self._gather(lambda solution: solution.agreement.n_agreeing).astype(int)
        n_runs = self._gather(lambda solution: solution.agreement.n_runs).astype(int)
        return np.maximum(n_agreeing, 1), np.where(n_agreeing > 0, n_runs, n_runs + 1)

    @cached_property
    def _most_starts(self) -> int:
        return int(max(np.bincount(solution.start_sets).max() for solution in self._solutions))

    @cached_property
    def _known_ridges(self) -> np.ndarray:
        return self._gather(known_ridges)

    def _invert(self, covariances: bool) -> list[Uncertainty]:
        workers, sandwich = Workers(self._options.n_threads), self._options.weight_type == SAMPLING
        with default_threads(workers.n_threads):
            return workers.map(lambda part: uncertainty(part, workers, covariances, sandwich), self._solutions)

    @property
    def _covariances(self) -> list[Uncertainty]:
        """Those of one fit are kept, as several calls need them. Those of many could fill the memory."""
        return self._invert(covariances=True) if self._many else self._kept_covariances

    @cached_property
    def _kept_covariances(self) -> list[Uncertainty]:
        return self._invert(covariances=True)

    @cached_property
    def _uncertainties(self) -> list[Uncertainty]:
        """Of each solution."""
        is_sandwich = self._options.weight_type == SAMPLING and not self._many  # which has the covariances anyway
        parts = self._covariances if is_sandwich else self._invert(covariances=False)
        if self._options.tol > 0:
            on_ridge = joined([part.on_ridge for part in parts])
            self._warn_unidentified(on_ridge & (self._known_ridges == UNDECIDED))
        return parts

    @cached_property
    def _errors(self) -> np.ndarray:
        self._check_weights("a standard error")
        return np.sqrt(joined([part.variances for part in self._uncertainties]))

    @property
    def _has_errors(self) -> bool:
        return self._problem.space.has_information and self._options.weight_type != AMBIGUOUS

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self._problem.model

    @property
    def items(self) -> list[Hashable] | None:
        """The names of the columns that were fitted. For a `LatentClass`, of the categorical ones."""
        return self._listed("items")

    @property
    def gaussian_items(self) -> list[Hashable] | None:
        """For a `LatentClass`, the columns of `params["means"]` and `params["variances"]`."""
        return self._listed("gaussian_items")

    @property
    def poisson_items(self) -> list[Hashable] | None:
        """For a `LatentClass`, the columns of `params["rates"]`."""
        return self._listed("poisson_items")

    @property
    def categories(self) -> list[list[Category]] | None:
        """For a `LatentClass`, each item's categories in the order of `params["probs"]`."""
        categories = self._listed("categories")
        return None if categories is None else list(map(list, categories))

    @property
    def groups(self) -> list[Category] | None:
        """With `groups=`, their labels in the order of `params["weights"]`."""
        return self._listed("groups")

    def _listed(self, key: str) -> list | None:
        values = self._problem.storage.shape().get(key)
        return None if values is None else list(values)

    @property
    def covariate_names(self) -> list[str] | None:
        """With `covariates=`, the columns of `params["coef"]` after the intercept."""
        if not isinstance(self._problem, MixtureProblem):
            return None
        return list(self._problem.mixture.membership.covariate_names) or None

    @property
    def predictor_names(self) -> list[str] | None:
        """With `predictors=`, the columns of `params["effects"]` after the intercept."""
        return None if self._glm is None else list(self._glm.predictor_names) or None

    @property
    def _glm(self) -> Glm | None:
        family = self._problem.mixture.families[0] if isinstance(self._problem, MixtureProblem) else None
        return family if isinstance(family, Glm) else None

    @cached_property
    def params(self) -> Params[Any]:
        """The estimates."""
        parts = [self._problem.layout.to_params(solution.best.theta) for solution in self._solutions]
        params: Params[Any] = Params({key: self._public(joined([part[key] for part in parts])) for key in parts[0]})
        return self._problem.with_source(params)

    @cached_property
    def loglik(self) -> Real:
        """The log-likelihood at `params`, without any prior. Sampling weights enter it scaled to mean 1."""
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
        return self._public(self._gather(lambda each: each.reported(each.start_table(most))))

    @cached_property
    def n_runs(self) -> Whole:
        """How many independent runs searched for the maximum."""
        return self._public(self._agreement[1])

    @cached_property
    def n_agreeing(self) -> Whole:
        """How many of those runs reached the best maximum that was found."""
        return self._public(self._agreement[0])

    @cached_property
    def identified(self) -> Flag:
        """False where the maximum is not one point: it is a ridge, or has mirror images."""
        return self._public(~self._on_ridge & ~self._has_mirrors)

    @cached_property
    def _on_ridge(self) -> np.ndarray:
        if self._known_ridges.min() > UNDECIDED or not self._problem.space.has_information:
            return self._known_ridges > 0
        return joined([part.on_ridge for part in self._uncertainties])

    @cached_property
    def at_boundary(self) -> Params[Any]:
        """Which free parameters were estimated at exactly 0 or 1, diverge, or are variances on their floor."""
        return self._keyed(self._gather(lambda solution: solution.at_boundary))

    @property
    def n_params(self) -> int:
        """The number of free parameters."""
        return self._problem.space.n_params

    @cached_property
    def n_obs(self) -> Real:
        """The summed weight of the non-empty rows, or a multinomial's total count. With sampling weights, rows."""
        self._check_weights("n_obs")
        n = self._n_obs
        return self._public(n.astype(np.int64) if (n % 1 == 0).all() and n.max() < 2**62 else n)

    @cached_property
    def _design_df(self) -> np.ndarray:
        return self._gather(lambda solution: solution.data.design_df)

    @property
    def design_df(self) -> Whole | None:
        """With `clusters=` or `strata=`, the degrees of freedom of intervals and tests: clusters less strata."""
        return self._public(self._design_df.astype(int)) if self._options.survey else None

    @property
    def _survey_note(self) -> str:
        if not self._options.survey:
            return (
                "The errors are sandwich ones, for sampling weights." if self._options.weight_type == SAMPLING else ""
            )
        if self._many:
            return f"The errors are by linearisation, for a survey with {' and '.join(self._options.survey)}."
        (n_clusters,), (n_strata,) = at_hand(self._solutions[0].data).n_clusters_and_strata
        design = f"{n_clusters:,} {'clusters' if 'clusters' in self._options.survey else 'rows'}"
        if "strata" in self._options.survey:
            design += f" in {n_strata:,} strata"
        return f"The errors are by linearisation, for a survey of {design} ({self.design_df:,} df)."

    def _penalty(self, criterion: str) -> np.ndarray:
        """For each parameter."""
        return _PENALTIES[criterion](self._n_obs)

    def _criterion(self, name: str) -> Real:
        self._check_weights(name)
        return self._public(self._penalty(name) * self.n_params - 2 * self._loglik)

    @property
    def aic(self) -> Real:
        """Akaike's information criterion."""
        return self._criterion("aic")

    @cached_property
    def bic(self) -> Real:
        """The Bayesian information criterion."""
        return self._criterion("bic")

    @property
    def abic(self) -> Real:
        """BIC adjusted for the sample size (Sclove 1987)."""
        return self._criterion("abic")

    @property
    def caic(self) -> Real:
        """The consistent AIC (Bozdogan 1987)."""
        return self._criterion("caic")

    @cached_property
    def stderr(self) -> Params[Any]:
        """Standard errors (sandwich ones under sampling weights): 0 if fixed, NaN on the boundary or along a ridge."""
        return self._keyed(self._errors)

    @property
    def _stderr_or_nan(self) -> np.ndarray:
        return self._errors if self._has_errors else np.full(self._theta.shape, np.nan)

    def confint(
        self, level: float = 0.95, method: Literal["auto", "wald", "sandwich", "profile"] = "auto"
    ) -> Params[Floats]:
        """Confidence intervals.

        Parameters
        ----------
        level : float, default 0.95
            Their coverage.
        method : {"auto", "wald", "sandwich", "profile"}, default "auto"
            "wald" is on the logit scale, and "sandwich" likewise with errors that hold if the model is wrong.
            "profile" inverts the likelihood-ratio test. "auto" is Wald's where the likelihood is close to
            quadratic, and the profile interval elsewhere, as on or near the boundary.

        Returns
        -------
        dict
            Keyed like `params`, with a last axis of low and high.

        Examples
        --------
        >>> fastem.BinomialMixture(1).fit([0, 0], tosses=10).confint()["probs"].round(3)
        array([[0.   , 0.092]])
        """
        intervals = self._intervals(check_level(level), one_of(method, "method", INTERVAL_METHODS))
        ends = self._problem.layout.to_params(np.moveaxis(intervals, -1, 0))
        return Params({key: self._public(np.moveaxis(values, 0, -1)) for key, values in ends.items()})

    def _intervals(self, level: float, method: str) -> np.ndarray:
        self._check_weights("an interval")
        workers = Workers(self._options.n_threads)
        parts = list(zip(self._solutions, self._uncertainties, strict=True))
        with default_threads(workers.n_threads):
            return joined(workers.map(lambda part: confidence_intervals(*part, level, method, workers), parts))

    @cached_property
    def _default_intervals(self) -> np.ndarray:
        return self._intervals(0.95, "auto") if self._has_errors else np.full((*self._theta.shape, 2), np.nan)

    def aligned_to(self, params: ParamsLike) -> Self:
        """The same fit, or fits, with the components or mirror image nearest to some parameters.

        Parameters
        ----------
        params : dict
            Keyed like `params`. What it leaves out is taken to be in the middle.

        Returns
        -------
        Fit or Fits
        """
        return self._aligned(self._problem.vector_of(params, "params", partial=True))

    def _aligned(self, guide: np.ndarray) -> Self:
        return type(self)([aligned(solution, guide) for solution in self._solutions])

    def _naming_columns(self) -> dict[str, np.ndarray]:
        """Each parameter's name, and what it belongs to."""
        columns = {"parameter": np.array(self._problem.layout.names)}
        if isinstance(self._problem, MixtureProblem):
            columns |= naming_columns(self._problem.mixture, self._theta)
        return columns

    @cached_property
    def table(self) -> Params[np.ndarray]:
        """Columns for pandas or Polars: each parameter's names, `estimate`, `stderr`, and default 95% interval."""
        layout, n_fits = self._problem.layout, len(self._theta)
        columns = {"replicate": np.arange(n_fits).repeat(len(layout.shown))} if self._many else {}
        columns |= {name: np.tile(column, n_fits) for name, column in self._naming_columns().items()}
        errors = self._errors if self._problem.space.has_information else self._stderr_or_nan
        ends = np.moveaxis(self._default_intervals, -1, 0)
        for name, vectors in zip(("estimate", "stderr", "low", "high"), (self._theta, errors, *ends), strict=True):
            columns[name] = vectors[:, layout.shown].ravel()
        for column in columns.values():
            column.setflags(write=False)
        return Params(columns)

    @property
    def param_names(self) -> tuple[str, ...]:
        """The rows and columns of `cov`."""
        return self._problem.layout.names

    @cached_property
    def cov(self) -> Floats:
        """The covariance matrix of the estimates, in the order of `param_names`."""
        shown = self._problem.layout.shown
        self._check_weights("a covariance")
        return self._public(joined([part.covariances[:, shown[:, None], shown] for part in self._covariances]))

    def to_dict(self) -> dict[str, Any]:
        """The figures in plain JSON types.

        Returns
        -------
        dict
            With None for NaN.
        """
        names = list(_ALWAYS_IN_DICT)
        if self._options.weight_type != AMBIGUOUS:
            names += ["n_obs", "aic", "bic"]
        if self._has_errors:
            names.append("stderr")
        names += [name for name in _IN_DICT_IF_GIVEN if getattr(self, name) is not None]
        return {"model": type(self.model).__name__, **{name: _plain(getattr(self, name)) for name in names}}


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) if isinstance(each, list | tuple) else plain_name(each) for each in value]
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = np.ma.masked_invalid(array)  # masked entries become None
    return array.tolist()
