"""The result of one fit, and of many."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

import numpy as np

from fastem.hints import Booleans, Floats, Integers, NamedData, RunningOptions, Seed, TableLike, Texts
from fastem.inference.goodness import GoodnessOfFit, goodness
from fastem.inference.refits import for_replicates, refit_and_match, refit_options
from fastem.inputs.checks import check_seed, flag, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.parallel.workers import Workers, default_threads
from fastem.plots import plot_path
from fastem.report import Report, show
from fastem.results.base import Result
from fastem.results.params import Params
from fastem.results.status import MIRRORS, STATUS_NAMES, longer_search
from fastem.solver.options import AMBIGUOUS, SAMPLING, new_workers
from fastem.solver.solution import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastem.models.items.imputation import Imputation


class Fit(Result[float, int, bool, str]):
    """One fitted model. It is immutable, can be saved or pickled, and prints as its summary."""

    _many = False

    @property
    def _solution(self) -> Solution:
        return self._solutions[0]

    @cached_property
    def trace(self) -> Params[Floats] | None:
        """With `trace=True`, the winning start's path: "loglik" and each key of `params`. Row 0 is the start."""
        solution = self._solution
        if solution.best.paths is None:
            return None
        path = solution.best.paths[0]
        columns = {"loglik": solution.reported(path[None, :, 0])[0], **self._problem.layout.to_params(path[:, 1:])}
        return Params({key: self._public(values[None]) for key, values in columns.items()})

    @cached_property
    def table(self) -> Params[np.ndarray]:
        """Columns for pandas or Polars: each parameter's names, `estimate`, `stderr`, and default 95% interval."""
        layout = self._problem.layout
        low, high = self._intervals(0.95, "auto")[0, layout.shown].T
        columns = {"parameter": layout.names, **self._problem.naming_columns()}
        columns |= {"estimate": self._theta[0, layout.shown], "stderr": self._errors[0, layout.shown]}
        columns |= {"low": low, "high": high}
        return Params({name: self._public(np.array([column])) for name, column in columns.items()})

    @spelled_out
    def predict_proba(
        self, data: TableLike | None = None, tosses: TableLike | None = None, **named: Unpack[NamedData]
    ) -> Floats:
        """Each row's probability of each component.

        Parameters
        ----------
        data : array_like or data frame
            Rows as `fit` takes them. A frame's columns are matched by name.
        tosses : int or array_like, optional
            For coins: the tosses of each trial.
        **named

        Returns
        -------
        ndarray of shape (N, K)
            NaN for a row that no component can produce.
        """
        return self._score(lambda scores: scores[:, :-1], data, tosses, named)

    @spelled_out
    def predict(
        self, data: TableLike | None = None, tosses: TableLike | None = None, **named: Unpack[NamedData]
    ) -> Integers:
        """Each row's likeliest component.

        Parameters
        ----------
        data : array_like or data frame
            Rows as `fit` takes them. A frame's columns are matched by name.
        tosses : int or array_like, optional
            For coins: the tosses of each trial.
        **named

        Returns
        -------
        ndarray of shape (N,)
            The lowest of any that tie, or -1 if none can produce the row.
        """
        return self._score(_likeliest, data, tosses, named)

    @spelled_out
    def score_samples(
        self, data: TableLike | None = None, tosses: TableLike | None = None, **named: Unpack[NamedData]
    ) -> Floats:
        """Each row's log-likelihood.

        Parameters
        ----------
        data : array_like or data frame
            Rows as `fit` takes them. A frame's columns are matched by name.
        tosses : int or array_like, optional
            For coins: the tosses of each trial.
        **named

        Returns
        -------
        ndarray of shape (N,)
        """
        return self._score(lambda scores: scores[:, -1], data, tosses, named)

    def _score(self, pick: Callable, data: object, tosses: object, named: Mapping[str, object]) -> np.ndarray:
        given = {key: each for key, each in {"data": data, **named, "tosses": tosses}.items() if each is not None}
        with default_threads(self._options.n_threads):
            return self._problem.row_scores(self._theta[0], pick, given)

    def impute(self, responses: TableLike) -> "Imputation":
        """What is likely in each gap of a `LatentClass`'s data, given the rest of its row.

        Parameters
        ----------
        responses : array_like or data frame
            Rows as `fit` takes them.

        Returns
        -------
        Imputation
            Maps each gap, (row, item), to the probability of each category.
        """
        with default_threads(self._options.n_threads):
            return self._problem.impute(self._theta[0], responses)

    @spelled_out
    def goodness_of_fit(
        self, n_replicates: int | None = None, *, seed: Seed = 0, **running: Unpack[RunningOptions]
    ) -> GoodnessOfFit:
        """Test the model against the saturated one.

        Parameters
        ----------
        n_replicates : int, optional
            If given, the p-value is from this many parametric bootstrap replicates, and not from χ².
        seed : int, SeedSequence, Generator or None, default 0
            For the replicates.
        **running

        Returns
        -------
        GoodnessOfFit
        """
        n = None if n_replicates is None else whole_number(n_replicates, "n_replicates")
        self._check_weights("a test")
        with self._workers(running, n or 1) as workers, default_threads(workers.n_threads):
            return goodness(self._solution, not self._on_ridge[0], n, check_seed(seed), workers)

    @spelled_out
    def bootstrap(
        self, n_replicates: int, *, parametric: bool = False, seed: Seed = None, **running: Unpack[RunningOptions]
    ) -> "Fits":
        """Refit replicates of the data.

        Parameters
        ----------
        n_replicates : int
            How many.
        parametric : bool, default False
            Whether to draw them from this fit. Otherwise the rows are resampled.
        seed : int, SeedSequence, Generator or None
            For the replicates.
        **running

        Returns
        -------
        Fits
            With their components matched to this fit's.
        """
        n, entropy = whole_number(n_replicates, "n_replicates"), check_seed(seed)
        problem, data, options = self._problem, self._solution.data, refit_options(self._solution, n, entropy)
        is_parametric = flag(parametric, "parametric")
        self._check_weights("resampling")
        if is_parametric and options.weight_type == SAMPLING:
            raise ValueError("with weight_type='sampling' the model cannot draw the weights. Use parametric=False")
        replicator = problem.simulator(data, self._theta[0]) if is_parametric else problem.resampler(data)
        refit = functools.partial(refit_and_match, problem, options)
        with self._workers(running, n) as workers:
            parts = for_replicates(refit, replicator, problem, options, entropy, workers)
        fits = Fits([solution for solutions in parts for solution in solutions])
        fits._warn()
        return fits

    def _workers(self, running: RunningOptions, n_fits: int) -> Workers:
        """On the fit's own number of threads, unless the call says otherwise."""
        n_threads = running.get("n_threads")
        return new_workers(
            {**running, "n_threads": self._options.n_threads if n_threads is None else n_threads}, n_fits
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Observed against fitted counts, or the components' profiles.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self._problem.plot(self._theta[0], self._solution.data, ax)

    def plot_trace(self, ax: "Axes | None" = None) -> "Axes":
        """The path of the free parameters and the log-likelihood, if fitted with `trace=True`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        paths, layout = self._solution.best.paths, self._problem.layout
        if paths is None or self.trace is None:
            raise ValueError("there is no path to plot: fit with trace=True")
        free = layout.space.free[layout.shown]
        return plot_path(
            ax, np.array(layout.names)[free].tolist(), paths[0][:, 1 + layout.shown[free]], self.trace["loglik"]
        )

    def summary(self) -> Report:
        """The estimates, their standard errors and how the fit ended."""
        theta, space = self._theta[0], self._problem.space
        columns = {"estimate": theta}
        if self._has_errors:
            columns["stderr"] = self._errors[0]
        remarks = np.where(space.free, np.where(space.on_boundary(theta), "on the boundary", ""), "fixed")
        if remarks.any():
            columns["note"] = remarks
        size, figures, notes = f"{self.n_params:,} free parameters", f"log-likelihood {self.loglik:,.4f}", []
        if self._options.weight_type == AMBIGUOUS:
            notes.append("The weights have fractions. For errors and criteria, say what they mean with weight_type=.")
        else:
            size = f"{self.n_obs:,} observations, {size}"
            figures += f", AIC {self.aic:,.2f}, BIC {self.bic:,.2f}"
        heading = [f"{self.model!r}: {size}", figures, f"status: {self.status} after {self.n_iter:,} iterations"]
        if self.n_runs > 1:
            heading.append(f"search: {self.n_agreeing} of {self.n_runs} independent runs reached this maximum")
        if self._options.weight_type == SAMPLING:
            notes.append("The errors are sandwich ones, for sampling weights.")
        if self._on_ridge[0]:
            notes.append("Not identified: other parameters fit equally well.")
        if self._has_mirrors[0]:
            notes.append(f"Not identified: the fit has mirror images. {MIRRORS}")
        if self._unsure[0]:
            notes.append(f"A higher maximum may exist. {longer_search(self._most_starts)}")
        return Report.of(heading, self._problem.parameter_columns(columns), notes)


def _likeliest(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(scores[:, -1]), scores[:, :-1].argmax(axis=1), -1)


class Fits(Result[Floats, Integers, Booleans, Texts]):
    """Fits of one model to many data sets: `Fit`'s figures with a leading axis of replicates. `fits[i]` is a `Fit`."""

    _many = True

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.cumsum([0, *(solution.data.n_sets for solution in self._solutions)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __getitem__(self, index: int) -> Fit:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no replicate {index} among {len(self):,}")
        index %= len(self)
        part = int(np.searchsorted(self._bounds, index, side="right")) - 1
        solution = self._solutions[part].only(index - self._bounds[part])
        return Fit([solution])

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def summary(self) -> Report:
        """The estimates' distribution over the replicates, and how the fits ended."""
        low, median, high = np.quantile(self._theta, [0.025, 0.5, 0.975], axis=0)
        columns = {
            "mean": self._theta.mean(axis=0),
            "sd": self._theta.std(axis=0),
            "2.5%": low,
            "median": median,
            "97.5%": high,
        }
        counts = np.bincount(self._status)
        endings = ", ".join(f"{show(count)} {STATUS_NAMES[code]}" for code, count in enumerate(counts) if count)
        heading = [f"{self.model!r}: {len(self):,} fits", f"status: {endings}"]
        if n_unsure := np.count_nonzero(self._unsure):
            heading.append(f"search: in {n_unsure:,}, too few independent runs reached the best maximum")
        return Report.of(heading, self._problem.parameter_columns(columns))
