"""Items whose parameters differ by group."""

import re

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import assert_close
from scipy import stats

import fastem

TWO, N = fastem.LatentClass(2), 900
GROUPS = np.array(["b", "a", "c"])[np.arange(N) % 3]


@pytest.fixture(scope="module")
def answers():
    """The commoner class differs by group, and one group agrees more readily with the first item."""
    rng = np.random.default_rng(0)
    chances = np.where(rng.random(N) < np.where(GROUPS == "a", 0.7, 0.35), 0.75, 0.15)[:, None].repeat(4, axis=1)
    chances[GROUPS == "c", 0] += 0.2
    return pd.DataFrame(np.where(rng.random((N, 4)) < chances, 1.0, 0), columns=list("pqrs")).mask(
        rng.random((N, 4)) < 0.03
    )


@pytest.fixture(scope="module")
def fit(answers):
    return TWO.fit(answers, groups=GROUPS, varying=["p"])


def written_out(answers):
    return pd.concat(
        [*(answers["p"].where(group == GROUPS) for group in "abc"), answers.iloc[:, 1:]], axis=1
    ).to_numpy()


def test_a_varying_item_is_an_item_for_each_group(answers, fit):
    assert fit.items == [("p", "a"), ("p", "b"), ("p", "c"), "q", "r", "s"] and fit.n_params == 3 + 2 * 6
    model = oracle.Classes(
        np.nan_to_num(written_out(answers), nan=-1).astype(int), groups=pd.factorize(GROUPS, True)[0]
    )
    assert fit.loglik == pytest.approx(model.loglik(fit.params))
    assert_close(fit.stderr, TWO.fit(written_out(answers), groups=GROUPS).stderr, atol=1e-7)
    for data in (answers.iloc[:, ::-1], answers.to_numpy(), pl.from_pandas(answers)):
        np.testing.assert_allclose(fit.predict_proba(data, groups=GROUPS), model.responsibilities(fit.params))
    assert TWO.e_step(dict(fit.params), answers, groups=GROUPS, varying="p").loglik == pytest.approx(fit.loglik)


def test_with_all_varying_the_groups_are_fitted_apart_and_their_classes_matched(answers):
    fit = TWO.fit(answers, groups=GROUPS, varying=True)
    assert fit.loglik == pytest.approx(sum(TWO.fit(answers[group == GROUPS]).loglik for group in "abc"), abs=1e-7)
    with fastem.results.status.quiet():
        both, replicates = (
            TWO.fit_many([answers, answers[:600]], groups=[GROUPS, GROUPS[:600]], varying=True),
            fit.bootstrap(9, seed=1),
        )
    for probs in (fit.params["probs"], *both.params["probs"], *replicates.params["probs"]):
        assert (probs[0, :, 1] < probs[1, :, 1]).all()
    assert both.loglik[0] == pytest.approx(fit.loglik) and fit.params["weights"].argmax(axis=1).tolist() == [1, 0, 0]
    assert re.search(r"component +item +category +group a +group b +group c", fit.summary())


def test_measurements_and_counts_vary_too():
    case = scenarios.mixed_items(np.random.default_rng(0), N)
    model = case.make_model(equal={"variances": True})
    null, fit = (model.fit(case.data, groups=GROUPS, varying=varying) for varying in (False, True))
    assert fit.loglik == pytest.approx(sum(model.fit(case.data[group == GROUPS]).loglik for group in "abc"), abs=1e-6)
    assert fastem.lr_test(null, fit, method="chi2").df == 2 * (null.n_params - 3)
    assert fastem.lr_test(null, fit, n_replicates=9, seed=1).null_statistics.mean() < 3 * (null.n_params - 3)
    assert model.simulate(fit.params, N, groups=GROUPS).shape == case.data.shape and "sd" in fit.summary()
    assert len(fit.impute(case.data, groups=GROUPS)) == np.isnan(case.data).sum()
    assert np.isfinite(fit.local_dependence().table["pvalue"]).all()


def test_invariance_is_tested_between_any_nested_fits(answers, fit):
    alike, apart = (TWO.fit(answers.iloc[:, ::-1], groups=GROUPS, varying=varying) for varying in (None, True))
    test = fastem.lr_test(alike, fit)
    assert (test.method, test.df) == ("chi2", 4) and test.pvalue == pytest.approx(stats.chi2(4).sf(test.statistic))
    assert test.statistic == pytest.approx(2 * (fit.loglik - alike.loglik)) and test.pvalue < 0.001
    assert fastem.lr_test(TWO.fit(answers), apart, method="chi2").df == 18
    assert fastem.lr_test(fit, apart, n_replicates=40, seed=1).null_statistics.mean() == pytest.approx(12, abs=3)
    with pytest.raises(ValueError, match="varying items"):
        fastem.lr_test(fit, alike)
    with pytest.raises(ValueError, match="varying items"):
        fastem.lr_test(TWO.fit(answers, groups=GROUPS, varying=["q"]), fit)


def test_the_table_of_fit_is_within_each_group(answers):
    complete, groups = answers.dropna(), GROUPS[answers.notna().all(axis=1)]
    for data, own in ((complete, groups), (answers, GROUPS)):
        whole = TWO.fit_many([data], groups=own, varying=True).goodness_of_fit()
        parts = [TWO.fit_many([data[own == group]]).goodness_of_fit() for group in "abc"]
        assert (whole.g2, whole.df) == (pytest.approx(sum(part.g2 for part in parts), abs=1e-4), 18)


def test_all_else_takes_the_users_own_columns(answers, fit, tmp_path):
    gaps = fit.impute(answers, groups=GROUPS)
    assert list(gaps) == [(row, "pqrs"[j]) for row, j in np.argwhere(answers.isna())]
    row = next(row for row, item in gaps if item == "p" and GROUPS[row] == "c")
    assert gaps[row, "p"][1] == pytest.approx(
        fit.predict_proba(answers, groups=GROUPS)[row] @ fit.params["probs"][:, 2, 1]
    )
    assert len(fit.local_dependence().table["pvalue"]) == 3 * 3 + 3
    assert set(pd.DataFrame(fit.table).query("item == 'p'")["group"]) == set("abc")

    z = np.sin(np.arange(N))
    second, joint = (
        fit.regress(answers, groups=GROUPS, covariates=z),
        TWO.fit(answers, groups=GROUPS, varying=["p"], covariates=z),
    )
    assert second.loglik <= joint.loglik and second.items == joint.items == fit.items
    assert fastem.lr_test(TWO.fit(answers, covariates=z), joint).df == 4
    joint.save(tmp_path / "fit")
    back = fastem.load(tmp_path / "fit")
    np.testing.assert_array_equal(*(each.score_samples(answers, groups=GROUPS, covariates=z) for each in (back, joint)))
    assert fit.bch_weights(answers, groups=GROUPS).mean(axis=0) == pytest.approx(fit.shares, abs=0.01)
    assert fastem.select(
        fastem.LatentClass, answers, groups=GROUPS, varying=["p"], n_components=[1, 2, 3]
    ).best.loglik == pytest.approx(fit.loglik)
    plt.switch_backend("Agg")
    assert fit.plot().get_xticklabels()[0].get_text() == "p (a)"
    plt.close("all")


def test_such_data_can_be_simulated_and_studied():
    truth = {"weights": [[0.6, 0.4]] * 2, "probs": [[0.1, 0.3, 0.2, 0.2, 0.2], [0.9, 0.6, 0.8, 0.8, 0.8]]}
    design = {"groups": np.arange(4000) % 2, "varying": [0]}
    responses = TWO.simulate(truth, 4000, seed=1, **design)
    assert [responses[g::2, 0].mean() for g in (0, 1)] == pytest.approx([0.42, 0.42], abs=0.03)
    np.testing.assert_allclose(TWO.fit(responses, **design).params["probs"][..., 1], truth["probs"], atol=0.04)
    assert abs(fastem.study(TWO, truth, n=4000, n_replicates=20, seed=1, **design).table["bias"]).max() < 0.015


def test_mistakes_are_named(answers, fit):
    with pytest.raises(TypeError, match="needs groups= too"):
        TWO.fit(answers, varying=True)
    with pytest.raises(ValueError, match="varying names the column 'z'"):
        TWO.fit(answers, groups=GROUPS, varying=["p", "z"])
    with pytest.raises(ValueError, match="column 'q' has nothing in it in group 'b'"):
        TWO.fit(answers.assign(q=answers["q"].where(GROUPS != "b")), groups=GROUPS, varying=True)
    with pytest.raises(TypeError, match="need groups= too"):
        fit.predict(answers)
