"""Tests that need no replicates: Wald's, and the likelihood ratio where it is chi-squared."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastem
from fastem import BinomialMixture, LatentClass, PoissonMixture, SplitMultinomial, lr_test

TWO, TRUTH = LatentClass(2), {"probs": [[0.2] * 5, [0.8] * 5]}
RESPONSES = TWO.simulate(TRUTH, 600, seed=1)
PEOPLE = pd.DataFrame({"age": np.sin(np.arange(600)), "region": np.resize(list("nsw"), 600)})


def test_a_covariate_is_tested_with_all_its_levels():
    fit = TWO.fit(RESPONSES, covariates=PEOPLE)
    test, own = fit.wald_test("region"), [fit.param_names.index(f"coef[1, {j}]") for j in (2, 3)]
    slopes = fit.params["coef"][1, 2:]
    assert test.statistic == pytest.approx(slopes @ np.linalg.solve(fit.cov[np.ix_(own, own)], slopes))
    assert (test.df, test.pvalue) == (2, pytest.approx(stats.chi2(2).sf(test.statistic)))
    assert fit.wald_test("region[w]").statistic == pytest.approx((slopes[1] / fit.stderr["coef"][1, 3]) ** 2)
    ratio = lr_test(TWO.fit(RESPONSES, covariates=PEOPLE[["age"]]), fit, level=0.05)
    assert (ratio.method, ratio.df, ratio.reject) == ("chi2", 2, False)
    assert ratio.pvalue == pytest.approx(test.pvalue, abs=0.01)
    with pytest.raises(ValueError, match=r"one of \['age', 'region'\], not 'sex'"):
        fit.wald_test("sex")
    with pytest.raises(ValueError, match="needs a fit with covariates or predictors"):
        TWO.fit(RESPONSES).wald_test("age")


def test_a_predictor_is_tested_in_every_component_and_once_if_tied():
    counts = np.random.default_rng(0).poisson(np.resize([2, 20], 600))
    for equal, df in ((None, 2), ({"effects": True}, 1)):
        assert PoissonMixture(2, equal=equal).fit(counts, predictors=PEOPLE).wald_test("age").df == df


def test_two_by_two_counts_give_the_g_test():
    apart = SplitMultinomial([["p", "1-p"], ["q", "1-q"]])
    alike, counts = SplitMultinomial([["p", "1-p"], ["p", "1-p"]]), [[120, 80], [95, 105]]
    fixed = SplitMultinomial([["p", "1-p"], ["q", "1-q"]], fixed={"q": 0.5})
    assert lr_test(fixed.fit(counts), apart.fit(counts)).method == "chi2"
    test = lr_test(alike.fit(counts), apart.fit(counts))
    never, some = (
        SplitMultinomial(["a + (1-a)/2", "(1-a)/2"], fixed=held).fit([540, 460]) for held in ({"a": 0}, None)
    )
    assert lr_test(never, some).method == "bootstrap"
    assert (test.method, test.pvalue) == (
        "chi2",
        pytest.approx(stats.chi2_contingency(counts, False, "log-likelihood").pvalue),
    )


def test_auto_draws_replicates_where_chi_squared_does_not_hold():
    heads, few = np.random.default_rng(0).binomial(10, 0.5, 300), RESPONSES[:50]
    coin, sure = BinomialMixture(1).fit(heads, 10), np.full((2, 5, 2), np.nan)
    sure[0, 0] = 1, 0
    with fastem.results.status.quiet():
        pairs = [
            (coin, BinomialMixture(2).fit(heads, 10)),
            (coin, BinomialMixture(1, overdispersed=True).fit(heads, 10)),
            (LatentClass(2, fixed={"probs": sure}).fit(RESPONSES), TWO.fit(RESPONSES)),
            (TWO.fit(few), TWO.fit(few, groups=np.arange(50) % 2)),
        ]
    for pair, doubt in zip(pairs, ["number of components", "boundary", "boundary", "small"], strict=True):
        assert lr_test(*pair, level=0.2, seed=1).method == "bootstrap"
        assert doubt in lr_test(*pair, method="chi2").note
    regular = TWO.fit(RESPONSES), TWO.fit(RESPONSES, groups=PEOPLE["region"])
    assert [lr_test(*regular, n_replicates=n).method for n in (None, 5)] == ["chi2", "bootstrap"]
    with pytest.raises(ValueError, match="different data"):
        lr_test(TWO.fit(RESPONSES[1:]), regular[1])


def test_many_fits_are_tested_at_once():
    responses = TWO.simulate(TRUTH, 600, n_replicates=300, seed=1)
    null, fits = TWO.fit_many(responses), TWO.fit_many(responses, covariates=PEOPLE["age"])
    test = lr_test(null, fits)
    assert stats.kstest(test.each.pvalue, "uniform").pvalue > 0.01 and test.df == 300
    assert test.each[7].pvalue == pytest.approx(lr_test(null[7], fits[7]).pvalue) == test.each.pvalue[7]
    np.testing.assert_allclose(fits.wald_test("age").pvalue, test.each.pvalue, atol=0.02)
    assert len(test.summary().splitlines()) < 10 and len(test.table["pvalue"]) == 301


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
@pytest.mark.parametrize(("n", "high"), [(200, 0.8), (400, 0.7)])
def test_auto_keeps_its_size_in_small_samples(n, high):
    responses, groups = (
        TWO.simulate({"probs": [[1 - high] * 5, [high] * 5]}, n, n_replicates=300, seed=n),
        np.arange(n) % 2,
    )
    with fastem.results.status.quiet():
        pooled, grouped = TWO.fit_many(responses), TWO.fit_many(responses, groups=groups)
        apart = TWO.fit_many(responses, groups=groups, varying=True)
    for null, larger in ((pooled, grouped), (grouped, apart)):
        assert (
            0.015
            < np.mean(
                [lr_test(*pair, level=0.05, seed=i).reject for i, pair in enumerate(zip(null, larger, strict=True))]
            )
            < 0.085
        )


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_a_thin_tables_own_bootstrap_keeps_its_size(gaps):
    rng = np.random.default_rng(1)
    responses = TWO.simulate({"probs": rng.dirichlet([2] * 4, (2, 6))}, 200, n_replicates=100, seed=1)
    with fastem.results.status.quiet():
        fits = TWO.fit_many(np.where(rng.random(responses.shape) < gaps, np.nan, responses), n_starts=5)
    assert np.mean(fits.goodness_of_fit(19).each.pvalue <= 0.05) < 0.1


def test_each_of_many_pairs_has_a_decision_whichever_way_it_is_tested():
    heads = BinomialMixture(1).simulate({"probs": [0.4]}, 50, tosses=10, n_replicates=101, seed=1)
    few = [*heads, [4], [9]]
    fits = BinomialMixture(1, fixed={"probs": [0.4]}).fit_many(few, 10), BinomialMixture(1).fit_many(few, 10)
    each = lr_test(*fits, level=0.05, seed=1).each
    assert each.method[-3:].tolist() == ["chi2", "bootstrap", "bootstrap"]
    assert each.reject.tolist() == (each.pvalue <= 0.05).tolist() and each.reject[-2:].tolist() == [False, True]
