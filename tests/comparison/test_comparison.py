"""Choosing between fits."""

import dataclasses
import functools
import itertools
import warnings

import numpy as np
import pytest
import scenarios
from scenarios import LINKAGE, assert_close
from scipy import stats

import fastem
from fastem import BinomialMixture, LatentClass, SplitMultinomial
from fastem.comparison.likelihood_ratio import bootstrap_test
from fastem.comparison.sequential import looks

overfitted = pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning", "ignore:.*independent runs")


@overfitted
@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
def test_the_likelihood_ratio_test_holds_its_size():
    heads = BinomialMixture(1).simulate({"probs": [0.4]}, 100, tosses=10, n_replicates=200, seed=1)
    test = fastem.lr_test(*(BinomialMixture(k).fit_many(heads, tosses=10) for k in (1, 2)), n_replicates=99, seed=1)
    pvalues = np.array([each.pvalue for each in test.each])
    assert (pvalues <= 0.1).mean() == pytest.approx(0.1, abs=3 * np.sqrt(0.09 / 200))
    assert test.statistic == pytest.approx(sum(each.statistic for each in test.each))
    null = np.concatenate([each.null_statistics for each in test.each])
    assert null.min() == 0
    # A second coin gains nothing exactly where Lindsay's gradient nowhere exceeds the number of trials.
    drawn = np.random.default_rng(0).multinomial(100, stats.binom.pmf(range(11), 10, 0.4), 20_000)
    ratios = drawn / stats.binom.pmf(range(11), 10, drawn @ np.arange(11)[:, None] / 1000)
    gradient = ratios @ stats.binom.pmf(np.arange(11)[:, None], 10, np.linspace(0, 1, 501))
    assert (null == 0).mean() == pytest.approx((gradient.max(axis=1) < 100 + 1e-7).mean(), abs=0.015)
    assert all(each.pvalue == 1 for each in test.each if each.statistic == 0)


@overfitted
@pytest.mark.parametrize("scenario", [scenarios.coins, scenarios.dice, scenarios.classes])
def test_the_likelihood_ratio_test_finds_a_second_component(scenario):
    case = scenario(np.random.default_rng(0), 400)
    one = case.make_model.func(1, *case.make_model.args[1:]).fit(case.data, **case.keywords)
    two = case.fit()
    test = fastem.lr_test(one, two, n_replicates=49, seed=1)
    assert (test.statistic, test.pvalue, test.n_unconverged) == (pytest.approx(2 * (two.loglik - one.loglik)), 0.02, 0)
    with pytest.raises(ValueError, match="swapped"):
        fastem.lr_test(two, one)
    with pytest.raises(ValueError, match="different data"):
        fastem.lr_test(one, case.rows(slice(1, None)).fit())


def test_nested_trees_follow_chi_squared():
    counts = [75, 18, 70, 34]
    fits = [SplitMultinomial(LINKAGE, fixed=fixed).fit(counts) for fixed in ({"t": 0.5}, None)]
    test = fastem.lr_test(*fits, n_replicates=4999, seed=1)
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1), abs=0.015)


def test_select():
    case = scenarios.classes(np.random.default_rng(0), 1000)
    selection = fastem.select(LatentClass, case.data, missing=-1, n_components=range(1, 4))
    best, row = selection.best, {name: column[1] for name, column in selection.table.items()}
    assert best is selection.fits[2]
    entropy = stats.entropy(case.oracle().responsibilities(best.params), axis=1).sum()
    penalties = {"aic": 2, "bic": np.log(1000), "abic": np.log(1002 / 24), "caic": np.log(1000) + 1}
    assert_close(row, {name: 15 * penalty - 2 * best.loglik for name, penalty in penalties.items()})
    assert_close(row, {"icl": best.bic + 2 * entropy, "entropy": 1 - entropy / (1000 * np.log(2))})
    with pytest.warns(UserWarning, match="largest tried"):
        fastem.select(LatentClass, case.data, missing=-1, n_components=[1, 2])


def test_fits_that_are_not_nested_are_refused():
    heads = fastem.BinomialMixture(2).simulate({"probs": [0.3, 0.7]}, 200, tosses=10, seed=1)
    null = fastem.BinomialMixture(1, fixed={"probs": [0.5]}).fit(heads, 10)
    other = fastem.BinomialMixture(2, fixed={"probs": [0.3, 0.7]}).fit(heads, 10)
    with pytest.raises(ValueError, match="not a special case"):
        fastem.lr_test(null, other, n_replicates=19)


@pytest.mark.parametrize(("n_replicates", "level"), [(999, 0.05), (199, 0.05), (19, 0.05), (2000, 0.01), (99, 0.2)])
def test_stopping_early_seldom_changes_the_decision(n_replicates, level):
    """Exactly, for every number of replicates that reach the statistic."""
    schedule = looks(n_replicates, level)
    most = schedule[-1].most_to_reject
    assert (most + 1) / (n_replicates + 1) <= level < (most + 2) / (n_replicates + 1)
    for total in range(max(most - 5, 0), most + 6):
        running, drawn, rejected, counts = np.eye(total + 1)[0], 0, 0, np.arange(total + 1)
        for look in schedule:
            more = stats.hypergeom.pmf(
                counts - counts[:, None], n_replicates - drawn, total - counts[:, None], look.n_drawn - drawn
            )
            running, drawn = running @ np.nan_to_num(more), look.n_drawn
            rejected += running[counts <= look.most_to_reject].sum()
            running *= (look.most_to_reject < counts) & (counts < look.least_to_accept)
        assert rejected == pytest.approx(float(total <= most), abs=0.01)


def test_a_clear_case_takes_a_tenth_of_the_same_replicates():
    heads = fastem.BinomialMixture(2).simulate({"probs": [0.3, 0.7]}, 300, tosses=10, seed=1)
    fits = [fastem.BinomialMixture(k).fit(heads, tosses=10) for k in (1, 2)]
    full, quick = (fastem.lr_test(*fits, level=level, seed=1) for level in (None, 0.05))
    assert (full.reject, quick.reject) == (None, True) and len(quick.null_statistics) <= 99
    np.testing.assert_allclose(quick.null_statistics, full.null_statistics[: len(quick.null_statistics)], atol=1e-4)


def _tests_of_one_coin(probs, n_sets):
    heads = fastem.BinomialMixture(2).simulate({"probs": probs}, 100, tosses=10, n_replicates=n_sets, seed=2)
    with warnings.catch_warnings(action="ignore", category=fastem.IdentifiabilityWarning):
        fits = [fastem.BinomialMixture(k).fit_many(heads, tosses=10) for k in (1, 2)]
    pairs = enumerate(zip(*fits, strict=True))
    return [functools.partial(fastem.lr_test, *pair, n_replicates=99, seed=i) for i, pair in pairs]


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.extended
def test_the_sequential_test_keeps_its_size_and_power():
    assert 0.025 <= np.mean([test(level=0.05).reject for test in _tests_of_one_coin([0.5, 0.5], 400)]) <= 0.08
    quick, full = np.transpose(
        [(test(level=0.05).reject, test().pvalue <= 0.05) for test in _tests_of_one_coin([0.42, 0.58], 80)]
    )
    assert 0.3 < full.mean() < 0.8 and (quick != full).sum() <= 1


@pytest.mark.extended
def test_select_many_is_select_for_each():
    heads = fastem.BinomialMixture(3).simulate({"probs": [0.2, 0.5, 0.8]}, 90, tosses=12, n_replicates=12, seed=1)
    settings = {"tosses": 12, "n_components": [2, 3, 4], "test": True, "n_replicates": 39}
    many = fastem.select_many(fastem.BinomialMixture, heads, **settings)
    with warnings.catch_warnings(action="ignore"):
        each = [fastem.select(fastem.BinomialMixture, own, **settings) for own in heads]
    assert many.n_components.tolist() == [own.best.model.n_components for own in each]
    assert len(set(many.n_components)) > 1 and (many.by("aic") >= many.n_components).all()
    np.testing.assert_allclose(many.table["bic"], np.ravel([own.table["bic"] for own in each]), atol=1e-5)
    assert np.median([own.table["pvalue"][0] for own in each]) < 0.05 < np.median(many.table["pvalue"][2::3])
    assert "test" in many.summary()


def test_replicates_that_are_cut_short_give_the_same_pvalue():
    model = fastem.LatentClass(2)
    for seed in range(3):
        responses = model.simulate({"probs": [[0.3] * 6, [0.7] * 6]}, 200, seed=seed)
        for fits in itertools.pairwise(fastem.LatentClass(k).fit(responses) for k in (1, 2, 3)):
            full, short = (bootstrap_test(*fits, 39, None, seed, {}, only_pvalue) for only_pvalue in (False, True))
            assert short.pvalue == full.pvalue


def many_distinct_rows():
    truth = {"probs": np.random.default_rng(0).uniform(0.2, 0.8, (2, 20))}
    return LatentClass(2).simulate(truth, 14_000, seed=1)


@overfitted
def test_large_data_get_a_brief_search_only_for_a_number_that_cannot_win():
    responses = many_distinct_rows()
    choice, fit = fastem.select(LatentClass, responses, n_components=[1, 2, 3]), LatentClass(2).fit(responses)
    assert choice.best.loglik == pytest.approx(fit.loglik, abs=1e-6) and choice.best.n_runs == fit.n_runs
    assert choice.fits[3].converged and choice.fits[3].loglik > fit.loglik + 5
    assert len(choice.fits[3].start_logliks) < 150


def test_replicates_of_large_data_are_searched_only_if_the_fit_had_rivals():
    fit = LatentClass(2).fit(many_distinct_rows())
    with_rival = fastem.Fit([dataclasses.replace(fit._solution, start_logliks=fit._solution.start_logliks - 5)])
    quick, searched = fit.bootstrap(3, seed=1), with_rival.bootstrap(3, seed=1)
    assert (quick.n_runs == 1).all() and (searched.n_runs > 1).all()
    assert_close(quick.params, searched.params, atol=1e-6)
