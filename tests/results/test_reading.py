"""The figures and tables by which a fit is read."""

import dataclasses
import re

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import LINKAGE
from scipy import stats

import fastem
from fastem.problem.solution import Agreement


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


def test_some_run_reached_the_best():
    fit = fastem.BinomialMixture(2).fit([1, 2, 8, 9], tosses=10)
    agreement = Agreement(np.array([17]), np.array([0]), np.array([True]))
    bred = fastem.Fit([dataclasses.replace(fit._solution, agreement=agreement)])
    with pytest.warns(fastem.ConvergenceWarning, match="Only 1 of 18"):
        bred._warn()
    assert "1 of 18" in bred.summary()


def test_a_pvalue_stands_beside_its_own_statistic():
    coins = fastem.BinomialMixture(2)
    test = coins.fit(coins.simulate({"probs": [0.35, 0.6]}, 1000, tosses=40, seed=1), tosses=40).goodness_of_fit()
    (line,) = [line for line in test.summary().splitlines() if f"{test.pvalue:.6f}" in line]
    value, df, _ = map(float, line.removeprefix("Pearson X2, pooled").split())
    assert df < test.df and stats.chi2.sf(value, df) == pytest.approx(test.pvalue, abs=1e-6)
    assert stats.chi2.sf(test.table["statistic"], test.table["statistic_df"]) == pytest.approx(test.table["pvalue"])
    wrong = fastem.BinomialMixture(1).fit(np.resize([0, 4], 10_000), tosses=4).goodness_of_fit()
    assert "<1e-300" in wrong.summary() and "0.000000" not in wrong.summary()


def test_a_test_without_the_covariates_says_so_first():
    fit = fastem.LatentClass(2).fit(scenarios.binary_table(), covariates=np.sin(np.arange(200)))
    assert "without covariates" in fit.goodness_of_fit().summary().splitlines()[0]


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_tests_of_many_fits_are_each_fits(scenario):
    case = scenario(np.random.default_rng(0), 300)
    case.keywords.pop("exposure", None)
    with fastem.results.status.quiet():
        fits = case.fit().bootstrap(12, seed=1)
        for test, fit in zip(fits.goodness_of_fit().each, fits, strict=True):
            if "too sparse" in test.note:  # one fit would go on to its bootstrap
                continue
            alone = fit.goodness_of_fit()
            assert test.note == alone.note
            np.testing.assert_allclose(list(test.table.values()), list(alone.table.values()), rtol=1e-5)


def test_a_diverging_coefficient_is_not_among_the_clearest():
    rng = np.random.default_rng(0)
    z = pd.DataFrame(rng.normal(size=(2000, 45))).add_prefix("z").assign(treated=np.arange(2000) < 30)
    heads = rng.binomial(30, np.where(z["treated"] | (rng.random(2000) < 0.4), 0.9, 0.1))
    with scenarios.unidentified():
        fits = [fastem.BinomialMixture(2).fit(heads, 30, covariates=own) for own in (z, z[["treated"]])]
    assert "e+" not in fits[0].summary() + fits[1].summary()
    assert [bool(re.search(r"treated +inf", fit.summary())) for fit in fits] == [False, True]


def test_many_coins_keep_their_errors():
    coins = fastem.BinomialMixture(13)
    truth = {"probs": np.linspace(0.05, 0.95, 13)}
    fit = coins.fit(coins.simulate(truth, 2000, tosses=1000, seed=1), tosses=1000, init=truth)
    assert len(re.findall(r"^\d+ +[\d.]+ \([\d.]+\) +[\d.]+ \([\d.]+\)$", fit.summary(), re.MULTILINE)) == 13


def test_classes_are_compared_on_the_same_categories():
    model, probs = fastem.LatentClass(2), np.random.default_rng(0).dirichlet([2] * 3, (2, 18))
    fit = model.fit(model.simulate({"probs": probs}, 1000, seed=1))
    lines = re.findall(r"^(\d+) +(\d) +([\d.]+) \(.*\) +([\d.]+) \(", fit.summary(), re.MULTILINE)
    assert len({line[0] for line in lines}) == 18 and len(lines) >= 36
    for item, category, *shown in lines:
        assert list(map(float, shown)) == pytest.approx(fit.params["probs"][:, int(item), int(category)], abs=6e-4)


def test_names_that_are_numbers_stay_numbers_in_a_table():
    fit = fastem.LatentClass(2).fit(1 + scenarios.binary_table(), groups=np.resize([2010, 2012], 200))
    table = pl.DataFrame(dict(fit.table))
    assert table.filter(category=2, item=3)["estimate"].to_list() == fit.params["probs"][:, 3, 1].tolist()
    assert table.filter(group=2012)["estimate"].to_list() == fit.params["weights"][1].tolist()


@pytest.mark.parametrize("n", [8, 4000])
def test_empty_rows_are_predicted_with_a_word(n):
    fit, rows = fastem.LatentClass(2).fit(scenarios.binary_table()), np.resize([[1.0] * 4, [np.nan] * 4], (n, 4))
    with pytest.warns(UserWarning, match=f"{n // 2:,} of the rows are empty"):
        fit.predict(rows)


def test_counts_with_exposures_are_drawn_as_rates():
    plt.switch_backend("Agg")
    model, exposure = fastem.PoissonMixture(2), np.linspace(50, 500, 2000)
    ax = model.fit(model.simulate({"rates": [0.1, 0.5]}, 2000, exposure=exposure, seed=1), exposure).plot()
    rates, fitted = ax.lines[-1].get_data()
    assert rates.max() < 1 and "exposure" in ax.get_xlabel()
    assert fitted == pytest.approx([bar.get_height() for bar in ax.patches], abs=45)
    plt.close("all")
