"""The result of one fit, and of many."""

import operator
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastem.engine.multistart import LARGEST_INFORMATION
from fastem.engine.workers import Workers
from fastem.inference.goodness import goodness
from fastem.inference.refits import Estimate, for_replicates
from fastem.inputs.checks import Seed, check_seed, flag, whole_number
from fastem.inputs.options import new_workers
from fastem.plots import plot_path
from fastem.results.base import Params, Result
from fastem.results.imputation import Imputation
from fastem.results.report import Report, show
from fastem.results.significance import GoodnessOfFit
from fastem.results.status import STATUS_NAMES, longer_search


class Fit(Result):
    """One fitted model. It is immutable and picklable, and prints as its summary."""

    _many = False

    @property
    def _estimate(self) -> Estimate:
        return Estimate(self._design, self._solutions[0], self._plan)

    def _each(self) -> Iterable[Estimate]:
        return [self._estimate]

    @cached_property
    def trace(self) -> Params | None:
        """With `trace=True`, the winning start's path: "loglik" and each key of `params`. Row 0 is the start."""
        solution = self._solutions[0]
        if solution.best.paths is None:
            return None
        path = solution.best.paths[0]
        columns = {"loglik": path[:, 0] + solution.data.constants, **self._design.layout.to_params(path[:, 1:])}
        return Params({key: self._public(values[None]) for key, values in columns.items()})

    def predict_proba(self, data: Any, *arguments: Any, **keywords: Any) -> np.ndarray:
        """Each row's probability of each component: (rows, components). Data are given as to `fit`."""
        return self._design.row_scores(self._theta[0], lambda scores: scores[:, :-1], data, *arguments, **keywords)

    def predict(self, data: Any, *arguments: Any, **keywords: Any) -> np.ndarray:
        """Each row's likeliest component, the lowest of any that tie, or -1 if none can produce the row."""

        def likeliest(scores: np.ndarray) -> np.ndarray:
            return np.where(np.isfinite(scores[:, -1]), scores[:, :-1].argmax(axis=1), -1)

        return self._design.row_scores(self._theta[0], likeliest, data, *arguments, **keywords)

    def score_samples(self, data: Any, *arguments: Any, **keywords: Any) -> np.ndarray:
        """Each row's log-likelihood."""
        return self._design.row_scores(self._theta[0], lambda scores: scores[:, -1], data, *arguments, **keywords)

    def impute(self, responses: Any) -> Imputation:
        """For each gap in a `LatentClass`'s `responses`, the posterior probability of each category."""
        return self._design.impute(self._theta[0], responses)

    def goodness_of_fit(self, n_replicates: int | None = None, *, seed: Seed = 0, **running: Any) -> GoodnessOfFit:
        """G² and Pearson's X², within each pattern of gaps or number of tosses. `n_replicates` bootstraps the p-value.

        `running` may have `executor`, `n_threads` and `progress`.
        """
        n = None if n_replicates is None else whole_number(n_replicates, "n_replicates")
        with self._workers(n or 1, **running) as workers:
            return GoodnessOfFit(*goodness(self._estimate, self.identified, n, check_seed(seed), workers))

    def bootstrap(self, n_replicates: int, *, parametric: bool = False, seed: Seed = None, **running: Any) -> "Fits":
        """Refit resampled rows, or with `parametric` rows drawn from this fit. Components are matched to ours.

        `running` may have `executor`, `n_threads` and `progress`.
        """
        n, entropy, estimate = whole_number(n_replicates, "n_replicates"), check_seed(seed), self._estimate
        sample, refitter = estimate.sample, estimate.refitter(n, entropy)
        replicator = sample.simulator(estimate.theta) if flag(parametric, "parametric") else sample.resampler()
        with self._workers(n, **running) as workers:
            parts = for_replicates(refitter.fit_and_match, replicator, refitter, entropy, workers)
        fits = Fits(self._design, [each for solutions in parts for each in solutions], refitter.plan, self._n_threads)
        fits._warn()
        return fits

    def _workers(self, n_fits: int, executor: Any = None, n_threads: Any = None, progress: Any = None) -> Workers:
        return new_workers(self._n_threads if n_threads is None else n_threads, progress, executor, n_fits)

    def plot(self, ax: Any = None) -> Any:
        """Observed against fitted counts, or the components' profiles. Returns the Matplotlib axes."""
        return self._design.plot(self._theta[0], self._solutions[0].data, ax)

    def plot_trace(self, ax: Any = None) -> Any:
        """The path of the free parameters and the log-likelihood, if fitted with `trace=True`."""
        paths, layout = self._solutions[0].best.paths, self._design.layout
        if paths is None or self.trace is None:
            raise ValueError("there is no path to plot: fit with trace=True")
        free = layout.space.free[layout.shown]
        return plot_path(
            ax, np.array(layout.names)[free].tolist(), paths[0][:, 1 + layout.shown[free]], self.trace["loglik"]
        )

    def summary(self) -> Report:
        """The estimates, their standard errors and how the fit ended."""
        theta, space = self._theta[0], self._design.space
        columns = {"estimate": theta}
        if self.n_params <= LARGEST_INFORMATION:
            columns["stderr"] = np.sqrt(self._uncertainty.variances[0])
        remarks = np.where(space.free, np.where(space.on_boundary(theta), "on the boundary", ""), "fixed")
        if remarks.any():
            columns["note"] = remarks
        heading = [
            f"{self.model!r}: {self.n_obs:,} observations, {self.n_params:,} free parameters",
            f"log-likelihood {self.loglik:,.4f}, AIC {self.aic:,.2f}, BIC {self.bic:,.2f}",
            f"status: {self.status} after {self.n_iter:,} iterations",
        ]
        if self.n_runs > 1:
            heading.append(f"search: {self.n_agreeing} of {self.n_runs} independent runs reached this maximum")
        notes = [] if self.identified else ["Not identified: other parameters fit equally well."]
        if self._unsure[0]:
            notes.append(f"A higher maximum may exist. {longer_search(self._most_starts)}")
        return Report.of(heading, self._design.table(columns), notes)


class Fits(Result):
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
        return Fit(self._design, [solution], self._plan, self._n_threads)

    def _each(self) -> Iterable[Estimate]:
        return (fit._estimate for fit in self)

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
        return Report.of(heading, self._design.table(columns))
