"""The likelihood-ratio test."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Unpack

import numpy as np

from fastem.comparison.asymptotic import Asymptotics
from fastem.comparison.bootstrap import NullStatistics, draw_until_settled
from fastem.comparison.pairs import check_nested, checked_pair
from fastem.hints import Floats, RunningOptions, Seed
from fastem.inference.each import Each
from fastem.inference.refits import bootstrap_pvalue, rounding_of
from fastem.inputs.checks import brief, check_level, check_seed, one_of, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.parallel.streams import Entropy, substream
from fastem.parallel.workers import default_threads
from fastem.problem.options import SAMPLING, Keywords, new_workers
from fastem.report import Report, Summarised
from fastem.results.fit import Fit, Fits

AUTO, CHI2, BOOTSTRAP = METHODS = "auto", "chi2", "bootstrap"
_N_REPLICATES = 999
_MOST_FOR_THE_SUM = 100  # data sets that are all bootstrapped, unasked, only so that their sum has a p-value


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodRatioTest(Summarised):
    """A fit against a larger one. Of two `Fits`, the figures are those of the sum.

    Attributes
    ----------
    statistic, pvalue : float
        Twice the gain in log-likelihood, and its p-value: NaN where no valid one can be given.
    method : {"chi2", "bootstrap"}
    df : int or None
        For χ², the number of constraints.
    design_effect : float
        For a survey, how many times its df the statistic is expected to be. Otherwise 1.
    null_statistics : ndarray
        Of the bootstrap's replicates. `n_unconverged` counts those whose fits fell short.
    reject : bool or None
        The decision, if there was a `level`. Where a sum is bootstrapped, only the sum has one.
    note : str
        Why there is no p-value, or what to know about it.
    each : sequence of LikelihoodRatioTest
        Of `Fits`, every pair's test. It has the figures as arrays too, such as `each.pvalue`.
    """

    statistic: float
    pvalue: float
    method: str
    heading: str
    df: int | None = None
    design_effect: float = 1.0
    null_statistics: Floats = field(default_factory=lambda: np.empty(0))
    n_unconverged: int = 0
    reject: bool | None = None
    note: str = ""
    each: Sequence[LikelihoodRatioTest] = ()

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Columns for pandas or Polars. `cutoff` is the 95% point of any replicates. Of `Fits`, the sum is last."""
        tests = [*self.each, self]
        columns: dict[str, list] = {"data set": [*map(str, range(len(self.each))), "sum"]} if self.each else {}
        columns["statistic"] = [test.statistic for test in tests]
        if any(test.method == CHI2 for test in tests):
            columns["df"] = [math.nan if test.df is None else test.df for test in tests]
        if any(test.design_effect != 1 for test in tests):
            columns["design_effect"] = [test.design_effect for test in tests]
        if any(test.method == BOOTSTRAP for test in tests):
            drawn = [test.null_statistics for test in tests]
            columns["cutoff"] = [np.quantile(own, 0.95) if len(own) else math.nan for own in drawn]
        columns["pvalue"] = [test.pvalue for test in tests]
        return {name: np.array(column) for name, column in columns.items()}

    def summary(self) -> Report:
        """The statistic and its p-value, as a table. Of very many data sets, only their sum."""
        if math.isnan(self.pvalue) and not self.each:
            return Report.of([self.heading], {"statistic": [self.statistic]}, [self.note])
        titles, notes = {"cutoff": "95% of null", "pvalue": "p-value"}, [self.note] if self.note else []
        if n_drawn := len(self.null_statistics):
            notes.append(f"{n_drawn:,} bootstrap replicates; {self.n_unconverged:,} did not converge.")
        if self.reject is not None:
            stopped = " Drawing stopped once that was settled." if n_drawn else ""
            notes.append(f"The null is {'rejected' if self.reject else 'kept'}.{stopped}")
        table = self.table
        if len(self.each) > _MOST_FOR_THE_SUM:
            table = replace(self, each=()).table
            notes.append(f"This is the sum of {len(self.each):,} data sets. `each` and `table` have their own tests.")
        return Report.of([self.heading], {titles.get(name, name): column for name, column in table.items()}, notes)


@spelled_out
def lr_test(
    null: Fit | Fits,
    alternative: Fit | Fits,
    *,
    method: Literal["auto", "chi2", "bootstrap"] = "auto",
    n_replicates: int | None = None,
    level: float | None = None,
    seed: Seed = None,
    **running: Unpack[RunningOptions],
) -> LikelihoodRatioTest:
    """Test a fit against a larger one of the same data.

    Parameters
    ----------
    null, alternative : Fit or Fits
        Nested fits. Given two `Fits`, with a data set for each participant, it tests each pair and their sum.
    method : {"auto", "chi2", "bootstrap"}, default "auto"
        "auto" is χ² where that holds. Between numbers of components, at a boundary, in small samples and with
        `n_replicates`, it is a parametric bootstrap. A survey's χ² is corrected for its design.
    n_replicates : int, optional
        Data sets to draw from `null`: by default 999. With a `level`, the most.
    level : float, optional
        Give the decision at this level as `reject`, and stop drawing once it is settled. The chance that all the
        replicates would decide otherwise is at most 0.01.
    seed : int, SeedSequence, Generator or None
        For the replicates.
    **running

    Returns
    -------
    LikelihoodRatioTest

    Examples
    --------
    >>> heads = fastem.BinomialMixture(2).simulate({"probs": [0.3, 0.7]}, 200, tosses=10, seed=1)
    >>> one, two = (fastem.BinomialMixture(k).fit(heads, tosses=10) for k in (1, 2))
    >>> fastem.lr_test(one, two, n_replicates=99, seed=1).pvalue
    0.01
    """
    if not isinstance(null, Fit | Fits) or type(alternative) is not type(null):
        raise TypeError(
            f"null and alternative must both be a Fit or both Fits, not {brief([type(null), type(alternative)])}"
        )
    if len(null._theta) != len(alternative._theta):
        raise ValueError(f"null has {len(null._theta)} fits, but alternative has {len(alternative._theta)}")
    for fits in (null, alternative):
        fits._check_weights("a test")
        fits._check_one_step("a likelihood-ratio test")
    if one_of(method, "method", METHODS) == CHI2 and n_replicates is not None:
        raise ValueError("method='chi2' draws no replicates, so leave n_replicates out")
    level = None if level is None else check_level(level)
    n = _N_REPLICATES if n_replicates is None else whole_number(n_replicates, "n_replicates")
    by_bootstrap = functools.partial(bootstrap_test, null, alternative, n, level, check_seed(seed), running)
    if method == BOOTSTRAP or n_replicates is not None:
        return by_bootstrap()

    with default_threads(running.get("n_threads") or alternative._options.n_threads):
        asymptotics = Asymptotics(null, alternative)
        is_sampled, doubts = null._options.weight_type == SAMPLING, asymptotics.doubts()
        are_sound = doubts == ""
        if method == CHI2 or is_sampled or (are_sound.all() and asymptotics.holds_for_sum()):
            return _chi_squared_test(null, alternative, asymptotics, doubts, method == CHI2, level)
        if len(doubts) <= _MOST_FOR_THE_SUM or not are_sound.any():
            return by_bootstrap()
        each = list(_chi_squared_test(null, alternative, asymptotics, doubts, False, level).each)
    sets = np.flatnonzero(~are_sound).tolist()
    if level is not None:  # each stops drawing once its own decision is settled
        for s in sets:
            each[s] = replace(by_bootstrap(sets=[s]), each=())
    elif sets:
        for s, test in zip(sets, by_bootstrap(sets=sets).each, strict=True):
            each[s] = test
    note = "The sum has no p-value, as chi-squared does not hold for it. Pass method='bootstrap' for one."
    statistic = sum(test.statistic for test in each)
    return LikelihoodRatioTest(statistic, math.nan, CHI2, _heading(null, alternative), note=note, each=Each.of(each))


def _heading(null: Fit | Fits, alternative: Fit | Fits) -> str:
    return f"Likelihood-ratio test of {null._problem.title} against {alternative._problem.title}"


def _chi_squared_test(
    null: Fit | Fits,
    alternative: Fit | Fits,
    asymptotics: Asymptotics,
    doubts: np.ndarray,
    is_forced: bool,
    level: float | None,
) -> LikelihoodRatioTest:
    """Unless it `is_forced`, a data set with a doubt gets no p-value."""
    are_sound, n_sets = doubts == "", len(doubts)
    statistics, pvalues, effects = asymptotics.tests(are_sound | is_forced)
    # The sum comes last.
    doubts, dfs = (
        np.append(doubts, max(doubts, key=len)),
        np.append(np.full(n_sets, asymptotics.df), n_sets * asymptotics.df),
    )
    if is_forced:
        cautions = "Chi-squared may not hold, as " + doubts + "."
    else:
        cautions = "No p-value: " + doubts + ". Sampling weights allow no bootstrap of this test, so compare BIC."
    source = "The p-value is from chi-squared."
    if null._options.weight_type == SAMPLING:
        source = "The p-value is by Rao and Scott's correction for the survey's design."
    columns = {
        "statistic": statistics,
        "pvalue": pvalues,
        "method": np.full(n_sets + 1, CHI2, object),
        "heading": np.full(n_sets + 1, _heading(null, alternative), object),
        "df": dfs,
        "design_effect": effects,
        "note": np.where(doubts == "", source, cautions),
    }
    if level is not None:
        columns["reject"] = np.where(np.isnan(pvalues), np.array(None), pvalues <= level)
    whole = Each(LikelihoodRatioTest, **columns)[-1]
    each = Each(LikelihoodRatioTest, **{name: column[:-1] for name, column in columns.items()})
    return replace(whole, each=each) if isinstance(null, Fits) else each[0]


def bootstrap_test(
    null: Fit | Fits,
    alternative: Fit | Fits,
    n_replicates: int,
    level: float | None,
    seed: Entropy,
    running: Keywords,
    only_pvalue: bool = False,
    sets: Sequence[int] | None = None,
) -> LikelihoodRatioTest:
    """Of all the data sets, or of some.

    With `only_pvalue`, a replicate is fitted only until it is plain whether it reaches the statistic.
    """
    sets, heading = sets or range(len(null._theta)), _heading(null, alternative)
    pairs, statistics = zip(*(checked_pair(null, alternative, s) for s in sets), strict=True)
    check_nested(*pairs[0])
    has_collapsed = (null._has_collapsed | alternative._has_collapsed)[sets]
    if has_collapsed.any() or null._options.weight_type == SAMPLING:
        note = "No p-value: replicates drawn from the model would not have the survey's weights. Compare BIC instead."
        if has_collapsed.any():
            note = f"No p-value: {alternative._cause_of_collapse or null._cause_of_collapse}."
        each = [LikelihoodRatioTest(statistic, math.nan, BOOTSTRAP, heading, note=note) for statistic in statistics]
        whole = replace(each[0], statistic=sum(statistics))
        if has_collapsed.any():  # the others still get their own tests
            for i in np.flatnonzero(~has_collapsed).tolist():
                alone = bootstrap_test(null, alternative, n_replicates, level, seed, running, sets=[sets[i]])
                each[i] = replace(alone, each=())
        return replace(whole, each=Each.of(each) if null._many else ())

    observed, rounding = statistics[0] if only_pvalue and len(pairs) == 1 else None, rounding_of(pairs[0].alternative)
    drawn = [
        NullStatistics(pair, n_replicates, substream(seed, s), observed) for s, pair in zip(sets, pairs, strict=True)
    ]
    with new_workers(running, n_replicates * len(pairs)) as workers:
        reject = draw_until_settled(drawn, sum(statistics) - rounding, n_replicates, level, workers)

    def test(statistic: float, replicated: np.ndarray, n_unconverged: int) -> LikelihoodRatioTest:
        replicated.setflags(write=False)
        pvalue = bootstrap_pvalue(statistic, replicated, rounding)
        return LikelihoodRatioTest(
            statistic, pvalue, BOOTSTRAP, heading, null_statistics=replicated, n_unconverged=n_unconverged
        )

    each = [test(seen, own.statistics, own.n_unconverged) for seen, own in zip(statistics, drawn, strict=True)]
    whole = test(
        sum(statistics), np.sum([own.statistics for own in drawn], axis=0), sum(own.n_unconverged for own in each)
    )
    return replace(whole, each=Each.of(each) if null._many else (), reject=reject)
