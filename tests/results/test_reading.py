"""The figures and tables by which a fit is read."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import LINKAGE
from scipy import stats

import fastem


@pytest.mark.parametrize("scenario", [each for each in scenarios.ALL if each is not scenarios.tree])
def test_entropy_and_classification_follow_their_definitions(scenario):
    case, weights = scenario(np.random.default_rng(0), 300), np.arange(300) % 3
    fit = case.fit(sample_weight=weights)
    shares = case.oracle().responsibilities(fit.params).repeat(weights, axis=0)
    components = range(shares.shape[1])
    assert fit.n_obs == len(shares)
    assert fit.entropy == pytest.approx(1 - stats.entropy(shares, base=len(components), axis=1).mean())
    expected = [shares[shares.argmax(axis=1) == k].mean(axis=0) for k in components]
    np.testing.assert_allclose(fit.classification, expected, atol=1e-9)


@pytest.mark.parametrize("scenario", [scenarios.coins, scenarios.classes])
def test_many_fits_have_each_fits_figures(scenario):
    cases = [scenario(np.random.default_rng(seed), 300) for seed in range(3)]
    fits = cases[0].model.fit_many([case.data for case in cases], **cases[0].keywords)
    for name in ("abic", "caic", "icl", "entropy", "classification"):
        np.testing.assert_allclose(getattr(fits, name), [getattr(case.fit(), name) for case in cases], rtol=1e-6)


def test_a_fit_of_chunks_has_them_too():
    case = scenarios.ragged_coins(np.random.default_rng(0), 80_000)
    chunked = case.model.fit(da.from_array(case.data, chunks=20_000), **case.keywords, init=case.truth)
    whole = case.fit(init=case.truth)
    assert chunked.entropy == pytest.approx(whole.entropy)
    np.testing.assert_allclose(chunked.classification, whole.classification, atol=1e-8)


def test_a_table_names_each_parameter():
    codes = fastem.LatentClass(2).simulate({"probs": [[[0.8, 0.2]] * 4, [[0.2, 0.8]] * 4]}, 300, seed=1)
    frame = pd.DataFrame(codes, columns=list("abcd")).assign(c=np.resize(["x", "y", "z"], 300))
    fit = fastem.LatentClass(2).fit(frame)
    assert pl.DataFrame(fit.table).shape == (2 + 2 * 9, 8)
    row = pd.DataFrame(fit.table).set_index(["component", "item", "category"]).sort_index().loc[1, "c", "z"]
    at = 1, 2, 2
    expected = ["probs[1, 2, 2]", fit.params["probs"][at], fit.stderr["probs"][at], *fit.confint()["probs"][at]]
    assert row.tolist() == expected


def test_cells_have_a_table_but_no_entropy():
    fit = fastem.SplitMultinomial(LINKAGE).fit([75, 18, 70, 34])
    assert list(fit.table) == ["parameter", "estimate", "stderr", "low", "high"]
    assert fit.table["estimate"] == pytest.approx([0.60674666])
    with pytest.raises(TypeError, match="no components"):
        _ = fit.entropy


def _large_fits():
    rng, once = np.random.default_rng(0), {"n_starts": 1, "max_iter": 3, "tol": 0}
    yield fastem.LatentClass(3).fit(rng.integers(0, 6, (300, 25)), **once)
    yield fastem.LatentClass(14).fit(rng.integers(0, 2, (300, 90)), **once)
    yield fastem.LatentClass(5).fit(rng.integers(0, 3, (300, 60)), covariates=rng.random((300, 20)), **once)
    yield fastem.LatentClass(2).fit(rng.integers(0, 2, (300, 70)), groups=np.arange(300) % 80, **once)
    yield fastem.MultinomialMixture(4).fit(rng.poisson(1, (50, 900)), **once)
    yield fastem.PoissonMixture(2).fit(rng.poisson(1, (50, 200)), **once)
    yield fastem.BinomialMixture(90).fit(rng.integers(0, 900, 500), tosses=900, **once)
    yield fastem.SplitMultinomial([[f"p{i}", f"1 - p{i}"] for i in range(80)]).fit(np.ones(160), **once)
    yield fastem.LatentClass(3).fit_many(rng.integers(0, 6, (2, 300, 25)), **once)


def test_any_summary_fits_on_a_screen_and_says_what_it_left_out():
    for fit in _large_fits():
        summary = fit.summary()
        assert len(summary.splitlines()) < 60
        assert re.search("left out|likeliest|differ most|more parameters", summary)


def test_a_summary_reads_by_name():
    case = scenarios.with_design(scenarios.classes, "covariates", np.random.default_rng(0), 400)
    frame = pd.DataFrame(np.array(["no", "yes", "maybe", None])[case.data], columns=list("abcde"))
    frame.loc[:2] = None
    fit = fastem.LatentClass(2).fit(frame, covariates={"age": case.keywords["covariates"][:, 0]})
    lines = [line.split() for line in fit.summary().splitlines()]
    probs, errors, coef = fit.params["probs"][:, 0, 1], fit.stderr["probs"][:, 0, 1], fit.params["coef"][1, 1]
    assert [line for line in lines if line[:1] == ["a"]] == [
        ["a", "yes", f"{probs[0]:.3f}", f"({errors[0]:.3f})", f"{probs[1]:.3f}", f"({errors[1]:.3f})"]
    ]
    odds = np.exp([coef, *fit.confint(method="wald")["coef"][1, 1]])
    assert next(line for line in lines if line[:2] == ["1", "age"])[-3:] == [f"{each:.3f}" for each in odds]
    assert "397 observations and 3 empty rows" in fit.summary() and f"entropy {fit.entropy:.3f}" in fit.summary()
    assert pd.DataFrame(fit.table).query("covariate == 'age' and component == 1")["estimate"].item() == coef


def test_tests_have_tables_and_fits_have_a_test():
    heads = fastem.BinomialMixture(2).simulate(scenarios.TWO_COINS, 600, tosses=8, n_replicates=3, seed=1)
    one, two = (fastem.BinomialMixture(k).fit_many(heads, tosses=8) for k in (1, 2))
    test = two.goodness_of_fit()
    assert test.each == tuple(fit.goodness_of_fit() for fit in two)
    assert (test.g2, test.df) == (sum(each.g2 for each in test.each), 15) and test.pvalue > 0.01
    assert one.goodness_of_fit(19).pvalue == 0.05
    for result in (test, fastem.lr_test(one, two, n_replicates=19, seed=1)):
        assert pl.DataFrame(result.table).height == len(pd.DataFrame(result.table)) == 4
    assert pl.DataFrame(two.table).shape == (12, 7)


@pytest.mark.slow
def test_the_summed_test_of_fit_holds_its_size():
    model = fastem.SplitMultinomial(LINKAGE)
    counts = model.simulate({"t": 0.5}, 80, n_replicates=300 * 20, seed=1).reshape(300, 20, 4)
    assert 0.025 <= np.mean([model.fit_many(own).goodness_of_fit().pvalue < 0.05 for own in counts]) <= 0.08
