"""What is particular to Gaussian and Poisson items. `scenarios.mixed_items` takes them through the shared tests."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import assert_close
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import fastem
import fastem.sklearn
from fastem import LatentClass

IRIS = load_iris(as_frame=True).data.set_axis(["sl", "sw", "pl", "pw"], axis=1)
FAMILIES = {"age": "gaussian", "visits": "poisson", "income": "gaussian"}
MODEL = LatentClass(2, families=FAMILIES)


def gaussian(n_components, **settings):
    return LatentClass(n_components, families="gaussian", **settings)


@pytest.fixture(scope="module")
def frame():
    table = scenarios.mixed_items(np.random.default_rng(0), 400).data
    frame = pd.DataFrame(table, columns=["age", "visits", "smokes", "income", "votes"])
    return frame.assign(smokes=frame["smokes"].map({0: "no", 1: "yes"}))


@pytest.fixture(scope="module")
def fit(frame):
    return MODEL.fit(frame)


def test_iris_has_scikit_learns_maximum():
    fit = gaussian(3).fit(IRIS)
    peer = GaussianMixture(3, covariance_type="diag", reg_covar=0, tol=1e-13, max_iter=5000)
    peer.set_params(means_init=fit.params["means"].round(1), random_state=0).fit(IRIS)
    assert fit.loglik == pytest.approx(150 * peer.score(IRIS), abs=1e-7) == pytest.approx(-306.8605, abs=1e-4)
    assert_close(fit.params, {"means": peer.means_, "variances": peer.covariances_}, atol=1e-5)
    assert (fit.n_params, fit.gaussian_items, fit.items, fit.poisson_items) == (26, list(IRIS), None, None)


def test_one_class_has_the_textbook_estimates_and_errors():
    fit, n = gaussian(1).fit(IRIS), len(IRIS)
    assert_close(fit.params, {"means": [IRIS.mean()], "variances": [IRIS.var(ddof=0)]})
    assert_close(fit.stderr, {"means": [IRIS.std(ddof=0) / n**0.5], "variances": [IRIS.var(ddof=0) * (2 / n) ** 0.5]})
    ratios = fit.params["variances"][0, 0] / fit.confint(method="profile")["variances"][0, 0]
    assert n * (ratios - 1 - np.log(ratios)) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_equal_variances_are_pooled():
    model, start = (
        gaussian(3, equal={"variances": True}),
        {"means": IRIS.iloc[[0, 60, 120]], "variances": np.ones((3, 4))},
    )
    shares = model.e_step(start, IRIS).responsibilities
    means = shares.T @ IRIS.to_numpy() / shares.sum(axis=0)[:, None]
    pooled = np.einsum("rk,rkj->j", shares, (IRIS.to_numpy()[:, None] - means) ** 2) / len(IRIS)
    stepped = model.fit(IRIS, init=start, method="em", max_iter=1, tol=0).params
    for params in stepped, model.m_step(model.e_step(start, IRIS).counts):
        assert_close(params, {"means": means, "variances": [pooled] * 3}, atol=1e-12)
    fit = model.fit(IRIS)
    assert (fit.n_params, fit.loglik) == (18, pytest.approx(-361.4255, abs=1e-4))


def test_ties_across_columns_and_fixed_values():
    values = IRIS[["sl", "pl"]].to_numpy()
    tied = gaussian(1, equal={"means": [[0, 0]], "variances": [[0, 0]]}).fit(values)
    assert_close(tied.params, {"means": values.mean(), "variances": values.var()})
    held = gaussian(1, fixed={"means": [[0, np.nan]], "variances": [[np.nan, 1e-6]]}).fit(values)
    assert_close(
        held.params, {"means": [[0, values[:, 1].mean()]], "variances": [[np.mean(values[:, 0] ** 2), 1e-6]]}, 1e-6
    )


@pytest.mark.parametrize(("unit", "origin"), [(1, 1e9), (1e-12, 0), (-1e15, 1e15)])
def test_a_columns_unit_and_origin_change_only_its_own_estimates(frame, unit, origin):
    frame = frame.assign(age=(frame["age"] * 1024).round() / 1024)  # which can be shifted exactly
    fit, moved = MODEL.fit(frame), MODEL.fit(frame.assign(age=frame["age"] * unit + origin))
    units = {"means": np.array([unit, 1]), "variances": np.array([unit**2, 1])}
    params = {**moved.params, "means": moved.params["means"] - [origin, 0]}
    assert moved.status == "converged"
    assert moved.loglik == pytest.approx(fit.loglik - 400 * np.log(abs(unit)), abs=1e-7)
    assert_close({key: params[key] / units.get(key, 1) for key in params}, fit.params, atol=2e-7)
    assert_close({key: moved.stderr[key] / abs(units.get(key, 1)) for key in params}, fit.stderr)
    widths = [np.diff(each.confint()["variances"])[..., 0] for each in (fit, moved)]
    assert widths[1] / units["variances"] == pytest.approx(widths[0], rel=1e-4)


def test_classes_that_are_far_apart_lose_no_digits():
    values = np.random.default_rng(0).normal([[0], [1e8]], [[1e-2], [3]], (2, 100))
    fit = gaussian(2).fit(np.append(values[0], values[1, :80])[:, None], n_starts=1, init={"means": [[1], [1e8]]})
    assert fit.params["variances"][:, 0] == pytest.approx([values[0].var(), values[1, :80].var()], rel=1e-6)


@pytest.mark.parametrize("n_components", [4, 5])
def test_the_default_passes_over_collapsed_classes(n_components):
    fit = gaussian(n_components).fit(IRIS[["pw"]] if n_components == 4 else IRIS)
    assert fit.params["variances"].min() > 1.5 * 0.1**2 / 12 and not fit.at_boundary["variances"].any()


def test_a_few_close_rows_make_no_class():
    values = np.random.default_rng(1).normal(size=(200, 2))
    values[:2] = [[0.5, 0.5], [0.5001, 0.4999]]
    start = {"weights": [0.99, 0.01], "means": [[0, 0], [0.5, 0.5]], "variances": [[1, 1], [1e-7, 1e-7]]}
    spurious, fit = gaussian(2).fit(values, init=start), gaussian(2).fit(values, init=start, n_starts=200)
    assert fit.loglik < spurious.loglik and fit.params["variances"].min() > 1e-4 > spurious.params["variances"].min()


def test_a_collapse_at_every_maximum_names_its_column():
    answers = pd.DataFrame({"agrees": np.repeat(np.arange(1, 7), [120, 40, 40, 40, 40, 120])})
    with pytest.warns(fastem.IdentifiabilityWarning, match="collapsed on to one value of column 'agrees'"):
        fit = gaussian(3).fit(answers)
    assert fit.params["variances"].min() == pytest.approx(1 / 12) and fit.at_boundary["variances"].any()
    assert "Not an estimate" in fit.summary()
    selection = fastem.select(LatentClass, answers, families="gaussian", n_components=[1, 3])
    assert selection.best.model == gaussian(1) and selection.table["status"][1] == "collapsed"
    assert "collapsed" in fastem.lr_test(selection.best, fit).note


def test_a_collapse_in_one_data_set_leaves_the_others_their_tests():
    rng = np.random.default_rng(0)
    sets = [np.repeat([1.0, 2, 3, 4, 5, 6], [120, 40, 40, 40, 40, 120]), rng.poisson([10, 50, 120] * 30)]
    sets = [own[:, None] for own in sets]
    start = {"means": [[[1], [3.5], [6]], [[10], [50], [120]]], "variances": [[[0.1], [1], [0.1]], [[50]] * 3]}
    with pytest.warns(fastem.IdentifiabilityWarning, match="collapsed"):
        three = gaussian(3).fit_many(sets, init=start)
    test = fastem.lr_test(gaussian(1).fit_many(sets), three, n_replicates=19, seed=1)
    np.testing.assert_array_equal([*test.each.pvalue, test.pvalue], [np.nan, 0.05, np.nan])


@pytest.mark.parametrize(
    ("weights", "n_columns", "distance", "unequal"),
    [([1] * 12, 4, 4, 0), ([500, 300, 200, 8], 5, 3, 0), ([1] * 5, 3, 1, 1.5)],
    ids=["many classes", "a rare class", "unequal variances"],
)
def test_the_search_finds_hard_maxima(weights, n_columns, distance, unequal):
    noise = np.random.default_rng(2).normal(size=(2, len(weights), n_columns))
    truth = {
        "weights": np.divide(weights, sum(weights)),
        "means": distance * noise[0],
        "variances": np.exp(unequal * noise[1]),
    }
    model = gaussian(len(weights))
    values = model.simulate(truth, 1200, seed=1)
    assert model.fit(values).loglik > model.fit(values, init=truth).loglik - 1e-6


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("age", 3.5, "column 'age' is constant, at 3.5"),
        ("age", np.nan, "column 'age' has nothing in it"),
        ("age", [1, 2, np.inf, 4] * 100, "column 'age' has inf in row 2"),
        ("age", ["1.5", ".", "2", "3"] * 100, r"column 'age' has '\.' in row 1, .* missing='\.'"),
        ("visits", [1, -1] * 200, "column 'visits' has -1 in row 1"),
        ("visits", [1, 0.5] * 200, "column 'visits' has 0.5 in row 1"),
        ("visits", np.nan, "column 'visits' has nothing in it"),
        ("votes", [1, 0.5] * 200, "column 'votes' has 0.5 in row 1, .* families="),
        ("votes", np.linspace(0, 1, 400), "column 'votes' has 400 distinct .* families="),
    ],
)
def test_a_bad_column_is_named(frame, column, values, message):
    with pytest.raises(ValueError, match=message):
        MODEL.fit(frame.assign(**{column: values}))


def test_bad_settings_are_named(frame):
    with pytest.raises(ValueError, match=r"families\['age'\] must be one of"):
        LatentClass(2, families={"age": "normal"})
    with pytest.raises(ValueError, match="families names the column 'age'"):
        MODEL.fit(frame.drop(columns="age"))
    with pytest.raises(ValueError, match="equal has 'variances'"):
        LatentClass(2, equal={"variances": True}).fit(frame[["smokes", "votes"]])
    with pytest.raises(ValueError, match=r"variances'\]\[1, 0\] must be finite, and above 0"):
        gaussian(2).simulate({"means": [[0], [1]], "variances": [[1], [0]]}, 5)
    with (
        pytest.warns(UserWarning, match="column 'age' has 999.0 in row 0"),
        pytest.warns(fastem.IdentifiabilityWarning),
    ):
        gaussian(2).fit(frame[["age"]].assign(age=[999, *frame["age"][1:]]), init={"means": [[2], [999]]})
    with pytest.warns(UserWarning, match="column 'id' numbers the rows"):
        gaussian(1).fit(frame[["age"]].assign(id=range(400)))


def test_gaps_as_files_have_them(frame, fit):
    saved = frame.assign(income=frame["income"].map(repr).replace("nan", "."), visits=frame["visits"].fillna(-9))
    for missing in [".", -9], {"income": ".", "visits": -9}:
        assert_close(LatentClass(2, missing=missing, families=FAMILIES).fit(saved).params, fit.params)
    assert_close(MODEL.fit(pl.from_pandas(frame)).params, fit.params)


def test_columns_are_matched_by_name(frame, fit):
    turned = frame[frame.columns[::-1]]
    other = MODEL.fit(turned[::-1], init=fit.params)
    assert (fit.items, fit.gaussian_items, fit.poisson_items) == (["smokes", "votes"], ["age", "income"], ["visits"])
    assert other.n_iter < 5 and other.params["means"][:, ::-1] == pytest.approx(fit.params["means"], abs=1e-7)
    assert fit.predict_proba(turned) == pytest.approx(other.predict_proba(frame), abs=1e-6)
    assert fastem.lr_test(LatentClass(1, families=FAMILIES).fit(frame), other, n_replicates=9, seed=1).pvalue == 0.1
    drawn = pd.DataFrame(MODEL.simulate(fit.params, 50, seed=1), columns=frame.columns)
    assert set(drawn["smokes"]) == {"no", "yes"} and np.isfinite(fit.score_samples(drawn)).all()


def test_a_gap_gets_its_posterior_mean(frame, fit):
    gaps, shares = fit.impute(frame), fit.predict_proba(frame)
    assert len(gaps) == frame.isna().sum().sum()
    for item, values in ("income", fit.params["means"][:, 1]), ("visits", fit.params["rates"][:, 0]):
        row = int(frame[item].isna().argmax())
        assert gaps[row, item] == pytest.approx(shares[row] @ values)
        assert gaps.likeliest[list(gaps).index((row, item))] == gaps[row, item]
    row = int(frame["smokes"].isna().argmax())
    assert gaps[row, "smokes"]["yes"] == pytest.approx(shares[row] @ fit.params["probs"][:, 0, 1])


def test_tests_of_fit(frame, fit):
    assert "does not apply" in fit.goodness_of_fit(9).note
    assert len(fit.local_dependence().table["pvalue"]) == 10 and fit.local_dependence().table["pvalue"].min() > 0.005
    worst = MODEL.fit(frame.assign(income=frame["income"] + 0.5 * (frame["smokes"] == "yes"))).local_dependence().table
    assert (worst["first"][0], worst["second"][0], worst["df"][0]) == ("smokes", "income", 1)
    assert worst["pvalue"][0] < 1e-4


def test_the_summary_has_means_and_deviations_on_one_screen(fit):
    deviation, error = fit.params["variances"][0, 0] ** 0.5, fit.stderr["variances"][0, 0]
    shown = re.search(r"age +sd +([\d.]+) \(([\d.]+)\)", fit.summary()).groups()
    assert list(map(float, shown)) == pytest.approx([deviation, error / 2 / deviation], abs=0.005)
    truth = {"means": [[1e9] * 30, [1e9 + 2] * 30], "variances": np.ones((2, 30))}
    summary = gaussian(2).fit(gaussian(2).simulate(truth, 500, seed=1)).summary()
    assert len(summary.splitlines()) < 60 and len(re.findall(r"1,000,000,00[12]\.\d+ ± [01]\.\d+", summary)) == 30


def test_rows_in_chunks_give_the_same():
    case = scenarios.mixed_items(np.random.default_rng(0), 20_000)
    fit, chunked = case.fit(), case.model.fit(da.from_array(case.data, chunks=(7000, -1)))
    assert_close(chunked.params, fit.params)
    assert_close(chunked.stderr, fit.stderr)


def test_counts_alone_are_a_poisson_mixture():
    counts = scenarios.events(np.random.default_rng(0), 300).data
    mixture = fastem.PoissonMixture(2).fit(counts)
    fit = LatentClass(2, families="poisson").fit(counts).aligned_to(dict(mixture.params))
    assert (fit.loglik, fit.n_params) == (pytest.approx(mixture.loglik, abs=1e-8), 5)
    assert_close(fit.stderr, mixture.stderr)


def test_the_estimator_takes_families(frame, fit):
    estimator = fastem.sklearn.LatentClass(2, families=FAMILIES).fit(frame)
    assert estimator.means_ == pytest.approx(fit.params["means"])
    assert fastem.sklearn.LatentClass(2, families="gaussian").fit(-IRIS.to_numpy()).means_.max() < 0


def test_a_study_finds_no_bias_and_nominal_coverage():
    case = scenarios.mixed_items(np.random.default_rng(0), 2)
    table = fastem.study(case.model, case.truth, n=600, n_replicates=150, seed=1).table
    assert len(table["bias"]) == 20 and (abs(table["bias"]) < 4 * table["bias_mcse"]).all()
    assert table["coverage"].mean() == pytest.approx(0.95, abs=0.02)


def test_hard_em_ends_at_the_moments_of_its_own_classes(frame):
    fit = MODEL.fit(frame, method="hard", max_iter=100)
    classes = frame.groupby(fit.predict(frame))[["age", "income"]]
    assert_close(fit.params, {"means": classes.mean(), "variances": classes.var(ddof=0)}, atol=1e-12)
