"""Choosing between fits."""

import numpy as np
import pytest
import scenarios
from scenarios import LINKAGE, assert_close
from scipy import stats

import fastem
from fastem import BinomialMixture, LatentClass, SplitMultinomial

overfitted = pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning", "ignore:.*independent runs")


@overfitted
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
