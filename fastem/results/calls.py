"""What one fit and many can both be asked: about other rows, and about how well they fit."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Self, Unpack, cast

import numpy as np

from fastem.hints import (
    CountsLike,
    Floats,
    Integers,
    NewRows,
    OutcomeRows,
    RegressionRows,
    RunningOptions,
    Seed,
    TableLike,
    WeightedRows,
)
from fastem.inference.goodness import UNASKED, GoodnessOfFit, Tests, goodness, goodness_of_each
from fastem.inference.refits import rounding_of
from fastem.inputs.checks import check_seed, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.mixture.analysis.bch import bch_weights
from fastem.mixture.analysis.first_step import FirstStep
from fastem.mixture.analysis.outcomes import outcome_means
from fastem.mixture.analysis.prediction import Pick, row_responsibilities, score
from fastem.mixture.analysis.regression import regress
from fastem.mixture.analysis.stand_in import goodness_with_covariates
from fastem.mixture.views.names import component_names
from fastem.parallel.streams import Entropy, substream
from fastem.parallel.workers import Workers, default_threads
from fastem.problem.options import new_workers
from fastem.problem.solution import Solution, joined
from fastem.results.components import ComponentFigures
from fastem.results.dispersion import advice_for, completed, dispersion_statistics
from fastem.results.outcomes import OutcomeMeans, tested_means
from fastem.results.status import warn, warn_empty, warn_impossible
from fastem.results.wald import WaldTest, tested_entries, wald_test


class Answering[Real, Whole, Flag, Text](ComponentFigures[Real, Whole, Flag, Text]):
    """`Fits` takes data as `fit_many` does, and answers with a leading axis of replicates."""

    @spelled_out
    def predict_proba(
        self, data: TableLike | None = None, tosses: TableLike | None = None, **named: Unpack[NewRows]
    ) -> Floats:
        """Each row's probability of each component.

        Parameters
        ----------
        data : array_like or data frame
            Rows as `fit` takes them, or `fit_many` for `Fits`. A frame's columns are matched by name.
        tosses : int or array_like, optional
            For coins, the tosses of each trial. For Poisson counts, the exposure may stand here.
        **named

        Returns
        -------
        ndarray of shape (N, K)
            NaN for a row that no component can produce.
        """
        return self._score(row_responsibilities, data, tosses, named)[0]

    @spelled_out
    def predict(
        self, data: TableLike | None = None, tosses: TableLike | None = None, **named: Unpack[NewRows]
    ) -> Integers:
        """Each row's likeliest component.

        Parameters
        ----------
        data : array_like or data frame
            Rows as `fit` takes them, or `fit_many` for `Fits`. A frame's columns are matched by name.
        tosses : int or array_like, optional
            For coins, the tosses of each trial. For Poisson counts, the exposure may stand here.
        **named

        Returns
        -------
        ndarray of shape (N,)
            The lowest of any that tie, or -1 if none can produce the row.
        """
        components, n_empty = self._score(_likeliest, data, tosses, named)
        warn_empty(n_empty)
        return components

    @spelled_out
    def score_samples(
        self, data: TableLike | None = None, tosses: TableLike | None = None, **named: Unpack[NewRows]
    ) -> Floats:
        """Each row's log-likelihood.

        Parameters
        ----------
        data : array_like or data frame
            Rows as `fit` takes them, or `fit_many` for `Fits`. A frame's columns are matched by name.
        tosses : int or array_like, optional
            For coins, the tosses of each trial. For Poisson counts, the exposure may stand here.
        **named

        Returns
        -------
        ndarray of shape (N,)
        """
        return self._score(lambda scores: scores[:, -1], data, tosses, named)[0]

    def _score(self, pick: Pick, data: object, tosses: object, named: Mapping[str, object]) -> tuple[np.ndarray, int]:
        """The answers, and the number of empty rows."""
        mixture = self._mixture_with("components to predict; e_step shows what is hidden")
        with default_threads(self._options.n_threads):
            answers, oddities = score(
                mixture, self._theta, pick, given_rows(data=data, tosses=tosses, **named), self._many
            )
        warn_impossible(oddities.n_impossible)
        return cast(np.ndarray, answers), oddities.n_empty  # a list only for data sets of unequal size

    @spelled_out
    def regress(
        self,
        data: TableLike | None = None,
        tosses: TableLike | None = None,
        *,
        covariates: CountsLike,
        **named: Unpack[RegressionRows],
    ) -> Self:
        """Regress membership on covariates with these components held: the two-step estimator (Bakk & Kuha 2018).

        Parameters
        ----------
        data : array_like or data frame
            Rows as `fit` takes them, or `fit_many` for `Fits`. A frame's columns are matched by name.
        tosses : int or array_like, optional
            For coins, the tosses of each trial. For Poisson counts, the exposure may stand here.
        covariates : array_like or data frame
            Of those rows.
        **named

        Returns
        -------
        Fit or Fits
            With "coef", whose standard errors allow for those of the components.
        """
        weight_type = named.pop("weight_type", None)
        rows = given_rows(data=data, tosses=tosses, covariates=covariates, **named)
        if covariates is None:
            raise TypeError("covariates must be given, not None")
        with default_threads(self._options.n_threads):
            fitted = type(self)(regress(self._mixture_with(), self._first_step(), rows, weight_type, self._many))
        fitted._warn()
        return fitted

    @spelled_out
    def outcome_means(
        self,
        data: TableLike | None = None,
        tosses: TableLike | None = None,
        *,
        outcome: TableLike,
        adjust_for: CountsLike | None = None,
        **named: Unpack[OutcomeRows],
    ) -> OutcomeMeans[Real]:
        """An outcome's mean in each component, free of the bias of assigning rows (Bolck, Croon & Hagenaars 2004).

        Parameters
        ----------
        data : array_like or data frame
            Rows as `fit` takes them, or `fit_many` for `Fits`. A frame's columns are matched by name.
        tosses : int or array_like, optional
            For coins, the tosses of each trial. For Poisson counts, the exposure may stand here.
        outcome : array_like of shape (N,)
            Numbers, or text or a categorical column, which gives its shares. A row with a gap is left out.
        adjust_for : array_like or data frame, optional
            Covariates, with the same slopes in all components. The means are then those of the average row.
        **named

        Returns
        -------
        OutcomeMeans
            With standard errors that allow for those of this fit.
        """
        weight_type = named.pop("weight_type", None)
        rows = given_rows(data=data, tosses=tosses, adjust_for=adjust_for, **named) | {"outcome": outcome}
        with default_threads(self._options.n_threads):
            estimates = outcome_means(self._mixture_with(), self._first_step(), rows, weight_type, self._many)
        for caution in estimates.cautions:
            warn(caution, UserWarning)
        names = component_names(self._mixture_with(), self._theta)
        return tested_means(estimates, tuple(names), self._survey_note, self._public)

    @spelled_out
    def bch_weights(
        self, data: TableLike | None = None, tosses: TableLike | None = None, **named: Unpack[WeightedRows]
    ) -> Floats:
        """Weights that take the components into any other regression (Bolck, Croon & Hagenaars 2004).

        There, each row enters once for each component with that weight, times any `sample_weight`.

        Parameters
        ----------
        data : array_like or data frame
            Rows as `fit` takes them, or `fit_many` for `Fits`. A frame's columns are matched by name.
        tosses : int or array_like, optional
            For coins, the tosses of each trial. For Poisson counts, the exposure may stand here.
        **named

        Returns
        -------
        ndarray of shape (N, K)
            A row's weights sum to 1, and some are negative. A row with no answers gets zeros.
        """
        rows = given_rows(data=data, tosses=tosses, **named)
        with default_threads(self._options.n_threads):
            return cast(np.ndarray, bch_weights(self._mixture_with(), list(self._solutions), rows, self._many))

    def wald_test(self, name: Hashable) -> WaldTest[Real]:
        """Test that a covariate or a predictor, with all its levels, has no effect in any component.

        Parameters
        ----------
        name : str
            Its column's name, or that of one level, such as "region[south]".

        Returns
        -------
        WaldTest
            With `statistic`, `df` and `pvalue`.
        """
        entries = tested_entries(self._mixture_with("covariates to test"), name)
        self._check_weights("a test")
        covariances = joined([part.covariances[:, entries[:, None], entries] for part in self._covariances])
        return wald_test(name, self._theta[:, entries], covariances, self._design_df, self._survey_note, self._public)

    def _first_step(self) -> FirstStep:
        self._check_weights("a second step")
        return list(zip(self._solutions, self._covariances, strict=True))

    @spelled_out
    def goodness_of_fit(
        self, n_replicates: int | None = None, *, seed: Seed = 0, **running: Unpack[RunningOptions]
    ) -> GoodnessOfFit:
        """Test the model against the saturated one. For `Fits`, test each fit and their sum.

        Where plain coins or counts have too thin a table for χ², they are tested against overdispersed ones.
        Where else χ² does not hold, a `Fit` is tested by up to 199 bootstrap replicates.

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
        self._check_one_step("a test of fit")
        entropy, advice = check_seed(seed), advice_for(self._problem)
        with self._workers(running, (n or 1) * len(self._theta)) as workers, default_threads(workers.n_threads):
            test, statistics = self._against_saturated(n, entropy, workers), np.full(len(self._theta), np.nan)
            if advice and np.isnan(test.pvalue):
                mixture = self._mixture_with()
                statistics = joined([dispersion_statistics(mixture, *part, workers) for part in self._identified_parts])
            test = completed(test, statistics, advice) if advice else test
            if not self._many and test._needs_replicates:
                test = self._against_saturated(UNASKED, entropy, workers)
                test = completed(test, statistics, advice) if advice else test
        return test

    @property
    def _identified_parts(self) -> Iterator[tuple[Solution, np.ndarray]]:
        return zip(self._solutions, np.split(~self._on_ridge, self._bounds[1:-1]), strict=True)

    def _against_saturated(self, n: int | None, entropy: Entropy, workers: Workers) -> GoodnessOfFit:
        identified, first = ~self._on_ridge, self._solutions[0]
        test: Callable[..., GoodnessOfFit] = goodness
        if self.covariate_names is not None:
            test = functools.partial(goodness_with_covariates, self._mixture_with())
        if not self._many:
            return test(first, identified[0], n, entropy, workers)
        if n is None and self.covariate_names is None:
            tests = Tests.concatenate([goodness_of_each(*part, workers) for part in self._identified_parts])
        else:
            fits = list(map(self._solution_of, range(len(identified))))
            seeds = [substream(entropy, 2, i) for i in range(len(fits))]
            jobs = list(zip(fits, identified, [n] * len(fits), seeds, strict=True))
            tests = Tests.of(workers.map(lambda job: test(*job, workers), jobs))
        return tests.summed(2 * len(tests) * rounding_of(first))

    def _workers(self, running: RunningOptions, n_fits: int) -> Workers:
        """On the fit's own number of threads, unless the call says otherwise."""
        n_threads = running.get("n_threads")
        return new_workers(
            {**running, "n_threads": self._options.n_threads if n_threads is None else n_threads}, n_fits
        )


def _likeliest(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(scores[:, -1]), scores[:, :-1].argmax(axis=1), -1)


def given_rows(**arguments: object) -> dict[str, object]:
    return {name: value for name, value in arguments.items() if value is not None}
