"""The result of one fit, and of many."""

import contextlib
import operator
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Unpack, cast

import numpy as np
lazy from matplotlib.axes import Axes

from fastem.families.glm.pictures import plot_glm
from fastem.hints import Booleans, DesignOptions, Floats, Integers, NewRows, RunningOptions, Seed, TableLike, Texts
from fastem.inference.reference import cutoffs
from fastem.inference.refits import refit_options, refitted
from fastem.inference.survey import SurveyDesign
from fastem.inputs.checks import check_level, check_seed, flag, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.mixture.abilities import Items
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.rows.rows import at_hand
from fastem.mixture.views.description import Description, Estimates
from fastem.mixture.views.pictures import plot_membership, plot_mixture
from fastem.parallel.workers import Workers, default_threads
from fastem.plots.fits import plot_path
from fastem.problem.data import RowsNotStoredError
from fastem.problem.layout import Layout
from fastem.problem.options import AMBIGUOUS, SAMPLING
from fastem.problem.params import Params
from fastem.problem.solution import Solution
from fastem.report import Entries, Report, Table, as_text, show
from fastem.results.calls import Answering, given_rows
from fastem.results.dependence import LocalDependence, pair_tests
from fastem.results.imputation import Imputation, impute
from fastem.results.pair_scores import local_dependence
from fastem.results.shrinkage import Shrinkage, plausible_fits, shrink
from fastem.results.status import MIRRORS, STATUS_NAMES, longer_search, warn_impossible
from fastem.solver.protocol import LARGEST_INFORMATION
from fastem.trees.data import CellCounts
from fastem.trees.pictures import plot_trees
from fastem.trees.problem import TreeProblem

_MOST_LINES = 58
_MOST_FOR_SHARES = 1000  # parameters, past which a summary does not form their covariance matrix
_SPARE_LINES = 13  # for the tables' titles, the blank lines and the notes on what is left out


class Fit(Answering[float, int, bool, str]):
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

    @spelled_out
    def impute(self, responses: TableLike, **design: Unpack[DesignOptions]) -> Imputation:
        """What is likely in each gap of a `LatentClass`'s data, given the rest of its row.

        Parameters
        ----------
        responses : array_like or data frame
            Rows as `fit` takes them.
        **design

        Returns
        -------
        Imputation
            Maps each gap, (row, item), to the probability of each category, or to a Gaussian or Poisson item's mean.
        """
        mixture = self._items_with("gaps to impute")
        with default_threads(self._options.n_threads):
            imputation, n_impossible = impute(mixture, self._theta[0], {"responses": responses, **design})
        warn_impossible(n_impossible)
        return imputation

    @spelled_out
    def shrink(
        self,
        data: TableLike | None = None,
        tosses: TableLike | None = None,
        *,
        level: float = 0.95,
        **named: Unpack[NewRows],
    ) -> Shrinkage:
        """For an overdispersed fit, each row's own chance or rate, given its data.

        Parameters
        ----------
        data : array_like
            Heads or counts, as `fit` takes them.
        tosses : int or array_like, optional
            For coins, the tosses of each trial. For Poisson counts, the exposure may stand here.
        level : float, default 0.95
            The coverage of the intervals.
        **named

        Returns
        -------
        Shrinkage
            With `mean`, `low` and `high`, row for row.

        Examples
        --------
        >>> model = fastem.BinomialMixture(1, overdispersed=True, fixed={"probs": [0.25], "dispersions": [0.01]})
        >>> model.fit([4, 300], tosses=[10, 1000]).shrink([4, 300], [10, 1000]).mean.round(3)
        array([0.264, 0.295])
        """
        if self._glm is None or not self._glm.form.is_dispersed:
            raise TypeError("shrink needs a BinomialMixture or PoissonMixture with overdispersed=True")
        rows, level = given_rows(data=data, tosses=tosses, **named), check_level(level)
        with default_threads(self._options.n_threads):
            found, n_impossible = shrink(
                self._mixture_with(), self._glm.form, self._theta[0], self._plausible, rows, level
            )
        warn_impossible(n_impossible)
        return found

    @cached_property
    def _plausible(self) -> np.ndarray:
        self._check_one_step("shrink")
        workers = Workers(self._options.n_threads)
        return plausible_fits(self._solution, self._errors[0], lambda: self._default_intervals[0], workers)

    def _items_with(self, what: str) -> Mixture:
        mixture = self._mixture_with(what)
        if not isinstance(mixture.families[0], Items):
            raise TypeError(f"a {type(self.model).__name__} has no {what}")
        return mixture

    @spelled_out
    def bootstrap(
        self, n_replicates: int, *, parametric: bool = False, seed: Seed = None, **running: Unpack[RunningOptions]
    ) -> Fits:
        """Refit replicates of the data.

        Parameters
        ----------
        n_replicates : int
            How many.
        parametric : bool, default False
            Whether to draw them from this fit. Otherwise rows are resampled, or a survey's clusters within strata.
        seed : int, SeedSequence, Generator or None
            For the replicates.
        **running

        Returns
        -------
        Fits
            With their components matched to this fit's.
        """
        n, entropy = whole_number(n_replicates, "n_replicates"), check_seed(seed)
        options, is_parametric = refit_options(self._solution, n, entropy), flag(parametric, "parametric")
        self._check_weights("resampling")
        self._check_one_step("the bootstrap")
        if is_parametric and options.weight_type == SAMPLING:
            raise ValueError("with weight_type='sampling' the model cannot draw the weights. Use parametric=False")
        with self._workers(running, n) as workers:
            fits = Fits(refitted(self._solution, options, is_parametric, entropy, workers))
        fits._warn()
        return fits

    def plot(self, ax: Axes | None = None, *, predictor: Hashable | None = None) -> Axes:
        """Observed against fitted counts, or the components' profiles, which as lines have the intervals of `table`.

        With predictors, it is each component's curve along one, with the others at their means. Otherwise an
        overdispersed fit shows the distribution of the rows' own chances or rates, over the raw ones.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        predictor : str, optional
            Its column's name. By default, the first.

        Returns
        -------
        matplotlib.axes.Axes
        """

        def intervals() -> np.ndarray:
            try:
                return self._default_intervals[0]
            except RowsNotStoredError:  # which profiles need
                return self._intervals(0.95, "wald")[0]

        data = self._solution.data
        if predictor is not None and self.predictor_names is None:
            raise ValueError("predictor= needs a fit with predictors")
        if self._glm is not None:
            return plot_glm(self._mixture_with(), self._glm.form, self._theta[0], at_hand(data), predictor, ax)
        if isinstance(self._problem, TreeProblem):
            return plot_trees(self._problem.trees, self._theta[0], cast(CellCounts, data).counts[0], ax)
        return plot_mixture(self._mixture_with("plot"), self._theta[0], data, ax, intervals)

    def plot_shares(self, covariate: Hashable | None = None, ax: Axes | None = None) -> Axes:
        """The chances of the components along a covariate, with the others at their means, or in each group.

        Parameters
        ----------
        covariate : str, optional
            Its column's name. By default, the first.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_membership(self._mixture_with(), self._theta[0], self._solution.data, covariate, ax)

    def local_dependence(self) -> LocalDependence:
        """For a `LatentClass`, test each pair of items for an association that the classes do not explain.

        Two categorical items are tested for any association, and any other pair for a linear one.

        Returns
        -------
        LocalDependence
        """
        self._check_weights("a test")
        self._check_one_step("a test of fit")
        mixture, solution = self._items_with("items to test in pairs"), self._solution
        with default_threads(self._options.n_threads):
            known, survey = self._covariances[0].of_model, SurveyDesign.of(solution)
            covariance = np.nan_to_num(known.covariances[0])
            tests = local_dependence(mixture, at_hand(solution.data), solution.theta, covariance, survey)
            return pair_tests(tests, solution, known)

    def plot_trace(self, ax: Axes | None = None) -> Axes:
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
        """How the fit ended, its criteria, and as much of the estimates and their errors as fits on a screen."""
        problem, heading, caveats = self._problem, self._heading(), self._caveats()
        remarks = np.where(problem.space.free, np.where(self._solution.at_boundary[0], "boundary", ""), "fixed")
        estimates = Estimates(self._theta[0], self._errors[0] if self._has_errors else None, remarks)
        most_rows = _MOST_LINES - len(heading) - len(caveats) - _SPARE_LINES
        guide = "`table` has every parameter."
        if isinstance(problem, MixtureProblem):
            cutoff = float(cutoffs(0.95, self._design_df[0]))
            description = Description(problem.mixture, estimates, self._shown_shares(), most_rows, cutoff)
            tables, omissions = description.tables, description.notes
            if description.has_brackets:
                guide = f"Standard errors are in brackets. {guide}"
        else:
            tables, omissions = _listing(problem.layout, estimates, most_rows)
        return Report.of_tables(heading, tables, [*omissions, guide, *caveats])

    def _shown_shares(self) -> Estimates:
        """With their errors, where groups or covariates make them no parameter."""
        mixture = self._mixture_with()
        remarks = np.full(mixture.n_components, "")
        if not self._solution.data.is_at_hand:
            return Estimates(self._theta[0, : mixture.n_components], None, remarks)
        has_errors = mixture.membership.n_terms and self._has_errors and mixture.space.size <= _MOST_FOR_SHARES
        return Estimates(self.shares, self.shares_stderr if has_errors else None, remarks)

    def _heading(self) -> list[str]:
        size, figures = f"{self.n_params:,} free parameters", f"log-likelihood {self.loglik:,.4f}"
        if self._options.weight_type != AMBIGUOUS:
            n_empty = self._solution.data.emptied[0]
            empty = f" and {n_empty:,.0f} empty rows" if n_empty else ""
            noun = "units" if self._glm is not None and self._glm.has_units else "observations"
            size = f"{self.n_obs:,} {noun}{empty}, {size}"
            figures += f", AIC {self.aic:,.2f}, BIC {self.bic:,.2f}"
        if isinstance(self._problem, MixtureProblem) and len(self.component_names) > 1:
            with contextlib.suppress(RowsNotStoredError):
                figures += f", entropy {self.entropy:.3f}"
        heading = [f"{self._problem.title}: {size}", f"status: {self.status} after {self.n_iter:,} iterations"]
        if self.n_runs > 1:
            heading.append(f"search: {self.n_agreeing} of {self.n_runs} independent runs reached this maximum")
        return [*heading, figures]

    @cached_property
    def _passed_over(self) -> str:
        solution = self._solution
        if self._problem.collapse is None or solution.highest_logliks[0] < solution.logliks[0] + solution.data.unit[0]:
            return ""
        return "" if self._has_collapsed[0] else self._problem.collapse.passed_over()

    def _caveats(self) -> list[str]:
        n_edge = np.count_nonzero(self._solution.at_boundary[0, self._problem.layout.shown])
        weight_type, is_small = self._options.weight_type, self._problem.space.has_information
        cause = self._cause_of_divergence or (self._cause_of_ridge(0) if self._on_ridge[0] else "")
        caveats = [
            (
                weight_type == AMBIGUOUS,
                "The weights may be a survey's or frequencies. For errors and criteria, give weight_type=.",
            ),
            (not is_small, f"There are no errors past {LARGEST_INFORMATION:,} free parameters."),
            (self._survey_note, self._survey_note),
            (self._solution.covariances is not None, "The components were held, and the errors allow for theirs."),
            (n_edge and self._has_errors, f"The errors are conditional on the estimates on the boundary ({n_edge:,})."),
            (self._passed_over, self._passed_over),
            (self._has_collapsed[0], f"Not an estimate: {self._cause_of_collapse}."),
            (self._on_ridge[0], f"Not identified: {cause or 'other parameters fit equally well'}."),
            (self._has_mirrors[0], f"Not identified: the fit has mirror images. {MIRRORS}"),
            (self._unsure[0], f"A higher maximum may exist. {longer_search(self._most_starts)}"),
        ]
        return [*(caveat for applies, caveat in caveats if applies), *self._options.cautions]


class Fits(Answering[Floats, Integers, Booleans, Texts]):
    """Fits of one model to many data sets: `Fit`'s figures with a leading axis of replicates. `fits[i]` is a `Fit`."""

    _many = True

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __getitem__(self, index: int) -> Fit:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no replicate {index} among {len(self):,}")
        return Fit([self._solution_of(index % len(self))])

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def summary(self) -> Report:
        """The estimates' distribution over the replicates, and how the fits ended."""
        shown, most_rows = self._problem.layout.shown, _MOST_LINES - _SPARE_LINES
        theta = self._theta[:, shown[:most_rows]]
        low, median, high = np.quantile(theta, [0.025, 0.5, 0.975], axis=0)
        names = self._naming_columns()
        names.pop("component", None)  # the parameter's name tells it
        columns: dict[str, Entries] = {name: as_text(column[:most_rows]) for name, column in names.items()}
        columns |= {"mean": theta.mean(axis=0), "sd": theta.std(axis=0), "2.5%": low, "median": median, "97.5%": high}
        counts = np.bincount(self._status)
        endings = ", ".join(f"{show(count)} {STATUS_NAMES[code]}" for code, count in enumerate(counts) if count)
        heading = [f"{self._problem.title}: {len(self):,} fits", f"status: {endings}"]
        if n_unsure := np.count_nonzero(self._unsure):
            heading.append(f"search: in {n_unsure:,}, too few independent runs reached the best maximum")
        n_more = len(shown) - most_rows
        return Report.of(heading, columns, [f"{n_more:,} more parameters are in `params`."] if n_more > 0 else [])


def _listing(layout: Layout, estimates: Estimates, most_rows: int) -> tuple[list[Table], list[str]]:
    """A row for each parameter, and a note on any that are left out."""
    shown, n_more = layout.shown[:most_rows], len(layout.shown) - most_rows
    table: list[tuple[str, Entries]] = [("parameter", layout.names[:most_rows]), ("estimate", estimates.values[shown])]
    if estimates.errors is not None:
        table.append(("stderr", estimates.errors[shown]))
    if any(estimates.remarks[shown]):
        table.append(("note", estimates.remarks[shown]))
    return [table], [f"{n_more:,} more parameters are left out."] if n_more > 0 else []
