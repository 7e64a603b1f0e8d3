"""Groups and covariates, in every mixture."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scenarios
from scenarios import assert_close, assert_same, with_design
from scipy import optimize, stats

import fastem
from fastem import BinomialMixture, LatentClass

DESIGNS = pytest.mark.parametrize("keyword", ["groups", "covariates"])
FAMILIES = pytest.mark.parametrize(
    "scenario", [scenarios.ragged_coins, scenarios.dice, scenarios.classes, scenarios.events]
)


def designed(keyword, n=400, scenario=scenarios.classes, seed=0):
    return with_design(scenario, keyword, np.random.default_rng(seed), n)


@DESIGNS
@FAMILIES
def test_the_maximum_and_its_errors_match_differences(scenario, keyword):
    case, rng = designed(keyword, 500, scenario), np.random.default_rng(1)
    rows = {"sample_weight": rng.integers(0, 3, 500)}
    fit, slow = case.fit(**rows), case.oracle(**rows)
    free = oracle.FreeParameters(fit.params)
    assert fit.loglik == pytest.approx(slow.loglik(fit.params), abs=1e-8)
    assert fit.n_params == len(free.vector)
    bread = np.linalg.inv(-oracle.hessian(lambda x: slow.loglik(free.at(x)), free.vector))
    scores = oracle.gradient(lambda x: slow.row_logliks(free.at(x)), free.vector)
    np.testing.assert_allclose(bread @ (slow.weights @ scores), 0, atol=1e-6)
    np.testing.assert_allclose(free.flat(fit.stderr), np.sqrt(bread.diagonal()), rtol=1e-3)
    shares = slow.responsibilities(fit.params)
    np.testing.assert_allclose(fit.predict_proba(case.data, **case.keywords), shares, atol=1e-10)
    np.testing.assert_allclose(fit.shares, np.average(shares, 0, slow.weights), atol=1e-10)
    survey = case.fit(**rows, weight_type="sampling")
    sandwich = bread @ (scores.T * slow.weights**2) @ scores @ bread * survey.n_obs / (survey.n_obs - 1)
    np.testing.assert_allclose(free.flat(survey.stderr), np.sqrt(sandwich.diagonal()), rtol=1e-3)


@DESIGNS
@FAMILIES
def test_many_fits_are_each_fit(scenario, keyword):
    cases = [designed(keyword, n, scenario, seed=n) for n in (300, 317, 290)]
    keywords = {key: [case.keywords[key] for case in cases] for key in cases[0].keywords}
    fits = cases[0].model.fit_many([case.data for case in cases], **keywords)
    predicted = fits.predict_proba([case.data for case in cases], **keywords)
    for fit, case, shares in zip(fits, cases, predicted, strict=True):
        assert_close(fit.params, (alone := case.fit()).params, atol=1e-6)
        assert_close(fit.stderr, alone.stderr, atol=1e-5)
        np.testing.assert_allclose(shares, alone.predict_proba(case.data, **case.keywords), atol=1e-5)


@DESIGNS
def test_every_method_ascends_and_labels_count(keyword):
    case, labels = designed(keyword), np.where(np.arange(400) % 9, -1, np.arange(400) % 2)
    best = case.fit(labels=labels)
    assert best.loglik == pytest.approx(case.oracle(labels=labels).loglik(best.params))
    plain = case.fit(labels=labels, method="em", init={"probs": best.params["probs"]}, trace=True)
    assert np.diff(plain.trace["loglik"]).min() > -1e-9
    assert_close(plain.params, best.params, atol=1e-6)


def test_hui_and_walter():
    tests, counts = [[1, 1], [1, 0], [0, 1], [0, 0]] * 2, [14, 4, 9, 528, 887, 31, 37, 367]
    fit = LatentClass(2).fit(tests, groups=["school"] * 4 + ["sanatorium"] * 4, sample_weight=counts)
    assert fit.groups == ["sanatorium", "school"] and fit.n_params == 6
    assert fit.params["weights"][:, 0].round(4).tolist() == [0.7168, 0.0268]


@pytest.mark.parametrize(("shift", "scale"), [(2000, 1), (0, 1e-9), (1.7e9, 1e5), (-5, -1e12)])
def test_the_unit_of_a_covariate_changes_only_its_coefficient(shift, scale):
    case = designed("covariates")
    fit, moved = case.fit(), case.model.fit(case.data, covariates=case.keywords["covariates"] * [scale, 1] + [shift, 0])
    assert moved.loglik == pytest.approx(fit.loglik, abs=1e-8)
    assert_close(moved.params, {"probs": fit.params["probs"]})
    for got, expected in [(moved.params, fit.params), (moved.stderr, fit.stderr)]:
        np.testing.assert_allclose(abs(got["coef"][1, 1:] * [scale, 1]), abs(expected["coef"][1, 1:]), rtol=1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_one_categorical_covariate_is_groups(frame):
    case = designed("groups")
    names = np.array(["north", "east", "west"])[case.keywords["groups"] // 5]
    grouped, fit = (
        case.model.fit(case.data, groups=names),
        case.model.fit(case.data, covariates=frame({"region": names})),
    )
    assert fit.covariate_names == ["region[north]", "region[west]"]
    assert (fit.loglik, fit.n_params) == pytest.approx((grouped.loglik, grouped.n_params), abs=1e-8)
    assert fit.goodness_of_fit().g2 >= 0
    new = frame({"other": [1], "region": ["west"]})
    np.testing.assert_allclose(
        fit.predict_proba([[-1] * 5], covariates=new)[0], grouped.params["weights"][2], atol=1e-7
    )


def test_a_categorical_column_gives_the_first_level():
    case = designed("groups")
    column = pd.Categorical.from_codes(case.keywords["groups"] // 5 + 1, ["unused", "z", 7, "a"])
    assert case.model.fit(case.data, covariates=pd.DataFrame({"g": column})).covariate_names == ["g[7]", "g[a]"]


def test_with_known_components_it_is_logistic_regression():
    hours = [0.5, 0.75, 1, 1.25, 1.5, 1.75, 1.75, 2, 2.25, 2.5, 2.75, 3, 3.25, 3.5, 4, 4.25, 4.5, 4.75, 5, 5.5]
    passed = np.array([0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 1, 1, 1, 1, 1])
    fit = BinomialMixture(2, fixed={"probs": [0, 1]}).fit(passed, tosses=1, covariates=hours)
    assert fit.params["coef"][1].round(4).tolist() == [-4.0777, 1.5046]
    assert fit.stderr["coef"][1].round(4).tolist() == [1.7610, 0.6287]

    def deviance(slope):
        def loss(intercept):
            return -stats.logistic.logcdf((2 * passed - 1) * (intercept + slope * np.array(hours))).sum()

        return 2 * (fit.loglik + optimize.minimize_scalar(loss).fun)

    assert [deviance(end) for end in fit.confint(method="profile")["coef"][1, 1]] == pytest.approx(
        [3.8415] * 2, abs=1e-3
    )


def test_a_fixed_coefficient_is_a_smaller_model():
    case = designed("covariates")
    z = case.keywords["covariates"]
    held = case.make_model(fixed={"coef": [[0, 0, 0], [np.nan, np.nan, 0]]}).fit(case.data, covariates=z)
    smaller = case.model.fit(case.data, covariates=z[:, 0])
    assert (held.loglik, held.n_params) == pytest.approx((smaller.loglik, smaller.n_params))
    np.testing.assert_allclose(held.stderr["coef"][1], [*smaller.stderr["coef"][1], 0], rtol=1e-6)


@pytest.mark.parametrize("n", [60, 3000])
def test_separation_names_the_covariate(n):
    rng = np.random.default_rng(0)
    z = pd.DataFrame({"noise": rng.normal(size=n), "treated": np.arange(n) % 3 == 0})
    heads = rng.binomial(30, np.where(z["treated"] | (rng.random(n) < 0.4), 0.9, 0.1))
    with pytest.warns(fastem.IdentifiabilityWarning, match="separated by 'treated':"):
        fit = BinomialMixture(2).fit(heads, tosses=30, covariates=z)
    assert fit.converged and not fit.identified
    assert fit.at_boundary["coef"][1].tolist() == np.isnan(fit.stderr["coef"][1]).tolist() == [False, False, True]
    low, high = fit.confint()["coef"][1, 2]
    assert 0 < low < 10 and high == np.inf
    assert np.isfinite(fit.stderr["probs"]).all()


@pytest.mark.parametrize("n", [100, 5000])
def test_complete_separation_converges_in_likelihood(n):
    z = np.random.default_rng(0).normal(size=n)
    heads = np.random.default_rng(1).binomial(40, np.where(z > 0.3, 0.9, 0.1))
    with pytest.warns(fastem.IdentifiabilityWarning, match="separated by 'x0'"):
        fit = BinomialMixture(2).fit(heads, tosses=40, covariates=z)
    supremum = sum(BinomialMixture(1).fit(heads[side], tosses=40).loglik for side in (z > 0.3, z <= 0.3))
    assert fit.converged and fit.loglik == pytest.approx(supremum, abs=1e-4)


X, Z = scenarios.binary_table(), np.linspace(0, 1, 200)
TEXT = np.resize(["a", "b"], 200).astype(object)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"groups": TEXT, "covariates": Z}, "put the group among the covariates"),
        ({"covariates": {"age": np.where(Z == Z[7], np.nan, Z)}}, "column 'age' of covariates has a gap .* row 7"),
        ({"covariates": {"sex": np.where(Z == Z[3], None, TEXT)}}, "'sex' of covariates has a gap .* row 3"),
        ({"covariates": {"sex": np.where(Z == Z[3], "NA", TEXT)}}, "'sex' of covariates has a gap .'NA'"),
        ({"covariates": {"sex": np.where(Z == Z[3], "A", TEXT)}}, "has 'a' and also 'A'"),
        ({"covariates": {"age": Z.round(1).astype(str)}}, "'age' of covariates holds text, but mostly spells numbers"),
        ({"covariates": {"z": Z, "year": Z * 0 + 2024.1}}, "'year' is constant"),
        ({"covariates": {"z": Z, "y": Z**2, "sum": 3 - 2 * Z}}, "'sum' is collinear with 'z' and"),
        ({"covariates": Z, "method": "hard"}, "cannot fit covariates"),
        ({"covariates": Z[1:]}, "covariates has 199 rows, but responses has 200"),
        ({"groups": np.where(Z == Z[5], " ", TEXT)}, "groups has a gap .* row 5"),
        ({"groups": np.column_stack([TEXT, TEXT])}, "groups must be one column"),
        ({"covariates": Z, "init": {"coef": [[1, 0], [0, 0]]}}, "must be 0, as the others are relative"),
    ],
)
def test_a_bad_design_is_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        LatentClass(2).fit(X, **keywords)


def test_prediction_needs_the_same_design():
    fit = LatentClass(2).fit(X, groups=TEXT)
    with pytest.raises(TypeError, match="need groups="):
        fit.predict(X)
    with pytest.raises(ValueError, match="groups has 'c' in row 0, which is not among"):
        fit.predict(X[:1], groups=["c"])
    with pytest.raises(TypeError, match="do not depend on covariates"):
        LatentClass(2).fit(X).predict(X, covariates=Z)


@DESIGNS
def test_simulation_follows_the_chances(keyword):
    design = {keyword: np.arange(40_000) % 2}
    params = {"coef": [[0, 0], [-1, 2]]} if keyword == "covariates" else {"weights": [[0.731, 0.269], [0.269, 0.731]]}
    heads, labels = BinomialMixture(2).simulate(
        {**params, "probs": [0, 1]}, 40_000, tosses=1, return_labels=True, n_replicates=2, seed=1, **design
    )
    assert (heads == labels).all()
    assert labels.reshape(-1, 2).mean(axis=0) == pytest.approx([0.269, 0.731], abs=0.01)


@DESIGNS
def test_the_e_step_and_the_bootstrap(keyword):
    case = designed(keyword, 1500, scenarios.dice)
    fit, key = case.fit(), "coef" if keyword == "covariates" else "weights"
    for params in (fit.params, dict(fit.params)):
        step = case.model.e_step(params, case.data, **case.keywords)
        assert step.loglik == pytest.approx(fit.loglik)
    if keyword == "groups":
        assert_close(case.model.m_step(step.counts), fit.params)
    for parametric in (False, True):
        replicates = fit.bootstrap(120, parametric=parametric, seed=1)
        np.testing.assert_allclose(replicates.params[key].std(axis=0), fit.stderr[key], rtol=0.25)


@DESIGNS
def test_a_design_can_be_tested_against_none(keyword):
    case = designed(keyword, 300, scenarios.coins)
    null, alternative = case.model.fit(case.data, tosses=10), case.fit()
    test = fastem.lr_test(null, alternative, n_replicates=199, seed=1)
    assert test.pvalue == 0.005
    assert stats.kstest(test.null_statistics, stats.chi2(2).cdf).pvalue > 0.01
    with pytest.raises(ValueError, match="design that alternative lacks"):
        fastem.lr_test(alternative, null)


def test_one_more_covariate_can_be_tested():
    case = designed("covariates", 300, scenarios.coins)
    null = case.model.fit(case.data, tosses=10, covariates=case.keywords["covariates"][:, 0])
    test = fastem.lr_test(null, case.fit(), n_replicates=199, seed=1)
    assert stats.kstest(test.null_statistics, stats.chi2(1).cdf).pvalue > 0.01


@DESIGNS
def test_select_save_and_align(keyword, tmp_path):
    case = designed(keyword, 600, scenarios.dice)
    fit = fastem.select(fastem.MultinomialMixture, case.data, **case.keywords, n_components=[1, 2, 3]).best
    assert fit.loglik == pytest.approx(case.fit().loglik) and fit.shares[0] > fit.shares[1]
    fit.save(tmp_path / "fit")
    for back in (fastem.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert (back.to_dict(), back.summary()) == (fit.to_dict(), fit.summary())
    swapped = fit.aligned_to({"probs": fit.params["probs"][::-1]})
    np.testing.assert_allclose(
        swapped.predict_proba(case.data, **case.keywords)[:, ::-1], fit.predict_proba(case.data, **case.keywords)
    )


@pytest.mark.parametrize("keyword", ["groups", "covariates"])
def test_chunks_give_the_same_fit(keyword, tmp_path):
    case = designed(keyword, 60_000, scenarios.ragged_coins)
    whole = case.fit()
    lazy = {key: da.from_array(values, chunks=25_000) for key, values in case.keywords.items()}
    in_memory = (
        {**case.keywords, keyword: pd.DataFrame(case.keywords[keyword])} if keyword == "covariates" else case.keywords
    )
    for keywords in (lazy, in_memory):
        fit = case.model.fit(da.from_array(case.data, chunks=20_000), **keywords)
        assert_close(fit.params, whole.params, atol=1e-6)
        assert_close(fit.stderr, whole.stderr, atol=1e-6)
    np.testing.assert_array_equal(
        fit.predict(da.from_array(case.data), **lazy), whole.predict(case.data, **case.keywords)
    )
    fit.save(tmp_path / "fit")
    assert_close(fastem.load(tmp_path / "fit").stderr, whole.stderr, atol=1e-6)


def test_threads_change_no_bit_and_memory_follows_the_input():
    case = designed("covariates", 300_000, scenarios.dice)
    start = {"probs": case.truth["probs"]}
    one = case.fit(init=start, n_threads=1)
    tracemalloc.start()
    try:
        two, (_, peak) = case.fit(init=start, n_threads=2), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_same(two.params, one.params)
    assert peak < case.data.nbytes + case.keywords["covariates"].nbytes


def test_names_order_and_dates_survive():
    case = designed("covariates")
    frame = pd.DataFrame(case.keywords["covariates"], columns=["a", "b"])
    fit = case.model.fit(case.data, covariates=frame)
    assert case.model.fit(
        case.data, covariates=frame[["b", "a"]], init=fit.params, max_iter=0, tol=0
    ).loglik == pytest.approx(fit.loglik)

    bands = pd.cut(frame["b"], [-10, 2, 3, 10.5, 20])
    assert (
        case.model.fit(case.data, groups=bands).groups
        == ["(-10.0, 2.0]", "(2.0, 3.0]", "(3.0, 10.5]"][: bands.nunique()]
    )
    table = pa.Table.from_pandas(
        pd.DataFrame({"g": pd.Categorical(np.resize(["s", "n"], 400), ["s", "n"], ordered=True)})
    )
    assert case.model.fit(case.data, covariates=table).covariate_names == ["g[n]"]

    days = np.datetime64("2024-01-01", "us") + np.arange(400) % 2 * np.timedelta64(1, "D")
    grouped = case.model.fit(case.data, groups=days)
    assert (
        grouped.groups == ["2024-01-01", "2024-01-02"]
        and len(grouped.predict(case.data, groups=days.astype("M8[ns]"))) == 400
    )
    with pytest.raises(TypeError, match="dates or durations"):
        case.model.fit(case.data, covariates=days)


def _nested_designs():
    rng = np.random.default_rng(0)
    standard, site = stats.zscore(rng.normal(size=(300, 3))), rng.permutation(np.arange(300) % 3)
    balanced, names = (
        np.column_stack([rng.permutation(np.arange(300) % 2) for _ in range(3)]),
        np.array(["n", "e", "w"])[site],
    )
    yield {"covariates": standard[:, 1:]}, {"covariates": standard}, 1
    yield {"covariates": balanced[:, :0:-1]}, {"covariates": balanced}, 1
    yield {"groups": names}, {"covariates": {"z": standard[:, 0], "site": names}}, 1
    yield {"groups": site}, {"covariates": np.column_stack([site == 0, standard[:, :2], site == 2])}, 2
    yield {"groups": balanced[:, 0]}, {"covariates": 1 + balanced}, 2
    yield {"covariates": site == 0}, {"groups": names}, 1


@pytest.mark.parametrize(("smaller", "larger", "df"), list(_nested_designs()))
def test_nested_designs_are_known_by_their_values(smaller, larger, df):
    (design,) = smaller.values()
    leaning = stats.zscore(np.unique(design.reshape(300, -1)[:, 0], return_inverse=True)[1])
    heads = np.random.default_rng(1).binomial(10, np.where(np.random.default_rng(2).logistic(leaning) > 0, 0.8, 0.3))
    null, alternative = (BinomialMixture(2).fit(heads, 10, **keywords) for keywords in (smaller, larger))
    test = fastem.lr_test(null, alternative, n_replicates=199, seed=1)
    assert test.statistic == pytest.approx(2 * (alternative.loglik - null.loglik))
    assert stats.kstest(test.null_statistics, stats.chi2(df).cdf).pvalue > 0.005
    with pytest.raises(ValueError, match="design that alternative lacks"):
        fastem.lr_test(BinomialMixture(2).fit(heads, 10, **dict.fromkeys(smaller, design[::-1])), alternative)


@DESIGNS
def test_the_errors_of_shares_are_those_of_the_mean_chances(keyword):
    case = designed(keyword)
    fit, slow = case.fit(), case.oracle()
    free = oracle.FreeParameters(fit.params)
    gradient = oracle.gradient(lambda x: slow.priors(free.at(x)).mean(axis=0), free.vector)
    covariance = np.linalg.inv(-oracle.hessian(lambda x: slow.loglik(free.at(x)), free.vector))
    np.testing.assert_allclose(fit.shares_stderr, np.sqrt((gradient @ covariance @ gradient.T).diagonal()), rtol=1e-3)
    assert f"{fit.shares[0]:.3f} ({fit.shares_stderr[0]:.3f})" in fit.summary()


@pytest.mark.extended
@pytest.mark.long
@pytest.mark.parametrize("scenario", [scenarios.coins, scenarios.classes, scenarios.events])
def test_many_groups_in_any_order(scenario, monkeypatch):
    rng = np.random.default_rng(0)
    case, groups = scenario(rng, 3000), rng.integers(12, size=3000)
    fit, slow = case.fit(groups=groups), case.oracle(groups=groups)
    np.testing.assert_allclose(
        fit.predict_proba(case.data, **case.keywords, groups=groups), slow.responsibilities(fit.params), atol=1e-10
    )
    free = oracle.FreeParameters(fit.params)
    errors = np.sqrt(np.linalg.inv(-oracle.hessian(lambda x: slow.loglik(free.at(x)), free.vector)).diagonal())
    np.testing.assert_allclose(free.flat(fit.stderr), errors, rtol=1e-3)
    monkeypatch.setattr(fastem.inference.covariance, "_MANY_COVARIANCES", 0)  # as for a model too large for 16 lanes
    assert_close(case.fit(groups=groups).stderr, fit.stderr, atol=1e-12)


def test_tests_of_pairs_do_not_depend_on_a_covariates_unit():
    case = designed("covariates")
    one, other = (case.model.fit(case.data, covariates=case.keywords["covariates"] * unit) for unit in (1, 1e-8))
    np.testing.assert_allclose(
        one.local_dependence().table["statistic"], other.local_dependence().table["statistic"], rtol=1e-5
    )


def test_an_alternative_that_fell_short_is_refused():
    case = designed("covariates")
    null = case.model.fit(case.data)
    short = case.fit(
        init={"probs": null.params["probs"], "weights": null.shares + np.array([0.05, -0.05])}, max_iter=0, tol=0
    )
    with pytest.raises(ValueError, match="fits worse"):
        fastem.lr_test(null, short)


def test_plain_em_converges_on_a_replicate_of_another_scale():
    case = designed("covariates")
    z = case.keywords["covariates"][:, 0]
    fits = case.model.fit_many(
        [case.data] * 30, covariates=[100 * z] + [z] * 29, method="em", init=case.truth, max_iter=3000, tol=0
    )
    assert fits.loglik[0] == pytest.approx(case.model.fit(case.data, covariates=z).loglik, abs=1e-10)


def test_hard_assignment_gives_shares_no_errors():
    assert np.isnan(designed("groups").fit(method="hard").shares_stderr).all()
