"""Overdispersion, predictors and units, crossed with each other and with what all mixtures have."""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from crossing import every_pair_of_features
from scenarios import assert_close, assert_same, unidentified
from scipy import special

import fastem
from fastem import BinomialMixture, PoissonMixture
from fastem.results.status import quiet

FEATURES = {
    "model": [BinomialMixture, PoissonMixture],
    "form": ["dispersed", "predictors", "both", "units", "dispersed units", "predictors and units", "all"],
    "design": [None, "groups", "covariates"],
    "rows": [None, "frequency", "sampling", "labels"],
}
COMBINATIONS = list(every_pair_of_features(FEATURES))
N_UNITS = 250


@dataclass
class Case:
    model: object
    counts: np.ndarray
    new_rows: dict
    fitting: dict
    oracle: oracle.Regression

    def fit(self, **options):
        return self.model.fit(self.counts, **self.new_rows, **self.fitting, **options)


def make_case(seed, model, form, design=None, rows=None):
    rng, are_coins = np.random.default_rng(seed), model is BinomialMixture
    is_dispersed, has_effects = form.startswith(("disp", "both", "all")), form.startswith(("pred", "both", "all"))
    has_units = form.endswith(("units", "all"))
    units = rng.permutation(np.arange(N_UNITS).repeat(rng.integers(1, 4 if has_units else 2, N_UNITS)))
    leaning, n = rng.normal(size=N_UNITS), len(units)
    components = (leaning + rng.logistic(size=N_UNITS) > 0).astype(int)
    x, sizes = rng.normal([3, 0], [2, 1], (n, 2)), rng.integers(20, 60, n)
    eta = np.array([-2.2, 0.6])[components[units]] + (x @ [0.15, -0.3] if has_effects else 0)
    if are_coins:
        means = special.expit(eta)
        counts = rng.binomial(sizes, rng.beta(12 * means, 12 * (1 - means)) if is_dispersed else means)
    else:
        counts = rng.poisson(sizes * np.exp(eta) * (rng.gamma(5, 0.2, n) if is_dispersed else 1))

    values = {"tosses" if are_coins else "exposure": sizes} | ({"predictors": x} if has_effects else {})
    designs = {None: {}, "groups": {"groups": np.sign(leaning)}, "covariates": {"covariates": leaning[:, None]}}[design]
    by_unit = {
        None: {},
        "frequency": {"sample_weight": rng.integers(0, 4, N_UNITS)},
        "sampling": {"sample_weight": (weights := rng.uniform(1, 3, N_UNITS)) / weights.mean()},
        "labels": {"labels": np.where(np.arange(N_UNITS) % 9, -1, components)},
    }[rows]
    new_rows = values | {name: each[units] for name, each in designs.items()}
    if has_units:
        new_rows["units"] = np.array([f"person {unit}" for unit in units])
    fitting = {name: each[units] for name, each in by_unit.items()}
    if "sample_weight" in fitting:
        fitting["weight_type"] = rows
    known = oracle.Regression(counts, **values, units=units, **designs, **by_unit)
    return Case(model(2, overdispersed=is_dispersed), counts, new_rows, fitting, known)


def _name(seed):
    return "-".join(getattr(value, "__name__", str(value)) for value in COMBINATIONS[seed].values())


@pytest.fixture(scope="module", params=range(len(COMBINATIONS)), ids=_name)
def fitted(request):
    case = make_case(request.param, **COMBINATIONS[request.param])
    return case, case.fit()


def test_the_fit_and_its_errors_are_the_oracles(fitted):
    case, fit = fitted
    known, free = case.oracle, oracle.FreeParameters(fit.params)
    assert fit.converged and fit.identified and fit.n_params == len(free.vector)
    assert fit.loglik == pytest.approx(known.loglik(fit.params), abs=1e-8)
    assert fit.n_obs == pytest.approx(known.weights.sum())

    scores = oracle.gradient(lambda vector: known.row_logliks(free.at(vector)), free.vector)
    np.testing.assert_allclose(known.weights @ scores, 0, atol=1e-3)
    covariance = np.linalg.inv(-oracle.hessian(lambda vector: known.loglik(free.at(vector)), free.vector))
    if case.fitting.get("weight_type") == "sampling":
        covariance = covariance @ (scores.T * known.weights**2) @ scores @ covariance * N_UNITS / (N_UNITS - 1)
    np.testing.assert_allclose(free.flat(fit.stderr), np.sqrt(covariance.diagonal()), rtol=1e-3)

    step = case.model.e_step(fit.params, case.counts, **case.new_rows, **case.fitting)
    np.testing.assert_allclose(step.responsibilities, known.responsibilities(fit.params)[known.units], atol=1e-10)


def test_batches_frames_and_saved_fits_agree(fitted, tmp_path):
    case, fit = fitted
    rows = {**case.new_rows, **case.fitting}
    weight_type = rows.pop("weight_type", None)
    lists = {name: [values[::-1], values] for name, values in rows.items()}
    fits = case.model.fit_many([case.counts[::-1], case.counts], **lists, weight_type=weight_type)
    for each in fits:
        assert_close(each.params, fit.params, atol=1e-6)
        assert_close(each.stderr, fit.stderr, atol=1e-6)

    fit.save(tmp_path / "fit")
    back = fastem.load(tmp_path / "fit")
    assert (back.model, back.summary()) == (fit.model, fit.summary())
    assert_same(back.params, fit.params)
    frames = {name: pl.DataFrame(each) if each.ndim > 1 else pd.Series(each) for name, each in case.new_rows.items()}
    expected = fit.predict_proba(case.counts, **case.new_rows)
    np.testing.assert_allclose(back.predict_proba(pd.Series(case.counts), **frames), expected, atol=1e-12)
    new_lists = {name: lists[name] for name in case.new_rows}
    np.testing.assert_allclose(
        fits.predict_proba([case.counts[::-1], case.counts], **new_lists)[1], expected, atol=1e-5
    )


@pytest.mark.extended
@pytest.mark.long
def test_every_method_runs(fitted):
    case, fit = fitted
    counts, new_rows, table = case.counts, case.new_rows, fit.table
    weights = {name: values for name, values in case.fitting.items() if name != "labels"}
    assert ((table["low"] <= table["estimate"] + 1e-12) & (table["estimate"] <= table["high"] + 1e-12)).all()
    assert case.model.simulate(fit.params, len(counts), n_replicates=2, **new_rows).shape == (2, len(counts))
    if not case.fitting:
        assert fit.score_samples(counts, **new_rows).sum() == pytest.approx(fit.loglik)
    for parametric in (False, True) if weights.get("weight_type") != "sampling" else (False,):
        with quiet():
            assert (fit.bootstrap(3, parametric=parametric, seed=1).n_obs == fit.n_obs).all()
    outcome = np.cos(case.oracle.units)
    values = {name: each for name, each in new_rows.items() if name not in ("groups", "covariates")}
    assert np.isfinite(fit.regress(counts, **values, covariates=outcome, **weights).stderr["coef"]).all()
    assert np.isfinite(fit.outcome_means(counts, **new_rows, outcome=outcome, **weights).stderr).all()
    assert fit.goodness_of_fit(2)._repr_html_() and fastem.lr_test(fit, fit, n_replicates=2)._repr_html_()
    if case.model.overdispersed:
        own = fit.shrink(counts, **new_rows)
        assert ((own.low < own.mean) & (own.mean < own.high)).all() and len(own.table["raw"]) == len(counts)
    plt.switch_backend("Agg")
    assert fit.plot().has_data()
    plt.close("all")


@pytest.mark.parametrize("model", [BinomialMixture, PoissonMixture])
def test_profile_ends_are_where_the_deviance_meets_the_cutoff(model):
    case = make_case(0, model, "both")
    fit = case.fit()
    intervals = fit.confint(method="profile")
    for key, place in ("effects", (1, 0)), ("effects", (0, 2)), ("dispersions", 0):
        for end in intervals[key][place]:
            fixed = np.full(fit.params[key].shape, np.nan)
            fixed[place] = end
            held = model(2, overdispersed=True, fixed={key: fixed}).fit(case.counts, **case.new_rows, init=fit.params)
            assert 2 * (fit.loglik - held.loglik) == pytest.approx(3.8415, abs=2e-3)


def test_one_component_is_the_ordinary_regression():
    """Dobson's (1990) trial, as R's glm gives it."""
    frame = pd.DataFrame({"outcome": [*"abc"] * 3, "treatment": [*"xxxyyyzzz"]})
    fit = PoissonMixture(1).fit([18, 17, 15, 20, 10, 20, 25, 13, 12], predictors=frame)
    assert fit.predictor_names == ["outcome[b]", "outcome[c]", "treatment[y]", "treatment[z]"]
    np.testing.assert_allclose(fit.params["effects"][0], [3.0445, -0.4543, -0.2930, 0, 0], atol=1e-4)
    np.testing.assert_allclose(fit.stderr["effects"][0], [0.1709, 0.2022, 0.1927, 0.2, 0.2], atol=1e-4)
    assert fit.aic == pytest.approx(56.761, abs=1e-3)
    assert "rate ratio" in fit.summary() and "0.635" in fit.summary()


@pytest.mark.parametrize("equal", [None, {"effects": True}])
def test_a_predictors_unit_and_origin_change_only_its_effects(equal):
    case = make_case(1, PoissonMixture, "predictors")
    model, x = PoissonMixture(2, equal=equal), (case.new_rows["predictors"] * 64).round()
    fit, moved = (
        model.fit(case.counts, case.new_rows["exposure"], predictors=each) for each in (x, x * [1, 1e-9] + [1e9, 0])
    )
    assert moved.converged and moved.loglik == pytest.approx(fit.loglik, abs=1e-6)
    assert fit.n_params == (5 if equal else 7) and len(moved.start_logliks) < 100
    order = np.argsort(moved.shares)[np.argsort(np.argsort(fit.shares))]  # intercepts at another origin sort anew
    for ours, theirs in (fit.params, moved.params), (fit.stderr, moved.stderr):
        np.testing.assert_allclose(theirs["effects"][order, 1:] * [1, 1e-9], ours["effects"][:, 1:], rtol=1e-5)


def test_tied_slopes_have_the_oracles_errors():
    case = make_case(2, BinomialMixture, "predictors")
    fit = BinomialMixture(2, equal={"effects": True}).fit(case.counts, **case.new_rows)

    def loglik(v):
        return case.oracle.loglik({"weights": [v[0], 1 - v[0]], "effects": [[v[1], *v[3:]], [v[2], *v[3:]]]})

    def flat(params):
        return np.array([params["weights"][0], *params["effects"][:, 0], *params["effects"][1, 1:]])

    np.testing.assert_allclose(oracle.gradient(loglik, flat(fit.params)), 0, atol=1e-3)
    errors = np.sqrt(np.linalg.inv(-oracle.hessian(loglik, flat(fit.params))).diagonal())
    np.testing.assert_allclose(flat(fit.stderr), errors, rtol=1e-3)


@pytest.mark.parametrize("overdispersed", [False, True])
def test_a_fixed_rate_of_zero_is_the_zero_inflated_regression(overdispersed, tmp_path):
    rng = np.random.default_rng(3)
    x = pd.DataFrame(rng.normal(size=(400, 2)), columns=["dose", "age"])
    counts = rng.poisson(np.exp(1 + 0.5 * x["dose"]) * rng.gamma(4, 0.25, 400)) * (rng.random(400) < 0.7)
    model = PoissonMixture(2, fixed={"rates": [0, np.nan]}, equal={"effects": True}, overdispersed=overdispersed)
    fit = model.fit(counts, predictors=x)
    assert fit.params["effects"][0].tolist() == [-np.inf, 0, 0] and fit.n_params == 4 + overdispersed
    assert fit.identified and np.isfinite(fit.table["estimate"]).all()
    assert fit.loglik == pytest.approx(oracle.Regression(counts, predictors=x.to_numpy()).loglik(fit.params))
    held = PoissonMixture(2, fixed=fit.params, overdispersed=overdispersed).fit(counts, predictors=x[["age", "dose"]])
    assert held.loglik == pytest.approx(fit.loglik)
    drawn, components = model.simulate(fit.params, 400, predictors=x, return_labels=True, seed=1)
    assert not drawn[components == 0].any() and drawn.any()
    fit.save(tmp_path / "fit")
    assert_same(fastem.load(tmp_path / "fit").params, fit.params)


@pytest.mark.parametrize("model", [BinomialMixture, PoissonMixture])
def test_separation_is_named_and_leaves_the_other_effects(model):
    rng = np.random.default_rng(4)
    x = {"dose": rng.normal(size=200), "placebo": np.arange(200) < 30}
    counts = rng.binomial(10, special.expit(x["dose"])) * ~x["placebo"]
    with pytest.warns(fastem.IdentifiabilityWarning, match="separated by 'placebo':"):
        fit = model(1).fit(counts, 10, predictors=x)
    rest = model(1).fit(counts[30:], 10, predictors=x["dose"][30:])
    assert fit.at_boundary["effects"].tolist() == [[False, False, True]]
    np.testing.assert_allclose(fit.params["effects"][:, :2], rest.params["effects"], atol=1e-6)
    np.testing.assert_allclose(fit.stderr["effects"][0], [*rest.stderr["effects"][0], np.nan], rtol=1e-4)
    low, high = fit.confint()["effects"][0, 2]
    assert low == -np.inf and -10 < high < 0


def test_a_component_of_zeros_says_how_to_hold_it():
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(20, 0.4, 300) * (rng.random(300) < 0.6)
    with unidentified() as caught:
        PoissonMixture(2, overdispersed=True).fit(counts)
        PoissonMixture(2).fit(counts, predictors=np.arange(300) % 3)
    assert all("fixed={'rates': [0, nan" in str(each.message) for each in caught) and len(caught) == 2


def test_a_smaller_regression_is_tested_within_a_larger_one():
    case = make_case(5, PoissonMixture, "predictors and units")
    x = np.column_stack([np.sin(np.arange(len(case.counts))), case.new_rows.pop("predictors")])

    def fit(*columns, **settings):
        return PoissonMixture(2, **settings).fit(
            case.counts, **case.new_rows, predictors=x[:, columns] if columns else None
        )

    def pvalue(null, alternative):
        return fastem.lr_test(null, alternative, n_replicates=19, seed=1).pvalue

    assert pvalue(fit(), fit(1)) == pvalue(fit(2), fit(0, 1, 2)) == 0.05
    assert pvalue(fit(2, 1), fit(0, 1, 2, overdispersed=True)) > 0.1
    with pytest.raises(ValueError, match="different data"):
        pvalue(fit(0), fit(1, 2))
    with pytest.raises(ValueError, match="not a special case"):
        pvalue(fit(overdispersed=True), fit(0, 1, 2))


def test_a_study_draws_a_component_for_each_unit():
    units, time = np.arange(450) % 150, np.arange(450) // 150
    truth, design = {"effects": [[0, 0.4], [1.5, -0.2]]}, {"predictors": time, "units": units}
    _, components = PoissonMixture(2).simulate(truth, 450, return_labels=True, seed=1, **design)
    assert (components == components[units]).all()
    methods = {"by hand": lambda batch: PoissonMixture(2).fit_many(batch, **design)}
    for keywords in {}, {"methods": methods}:
        table = fastem.study(PoissonMixture(2), truth, n=450, n_replicates=100, seed=1, **design, **keywords).table
        assert abs(table["bias"]).max() < 0.03 and table["coverage"].min() > 0.88


COUNTS, X, UNITS = np.array([0, 3, 1, 4, 2, 2]), np.array([0.5, 1, 3, 2, 0, 1]), [*"aabbcc"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"predictors": {"age": np.where(X == 3, np.nan, X)}}, "column 'age' of predictors has a gap .* in row 2"),
        ({"predictors": {"age": X, "months": 12 * X}}, "predictor 'months' is collinear with 'age'"),
        ({"predictors": np.ones(6)}, "predictor 'x0' is constant"),
        ({"predictors": X[:5]}, "predictors has 5 rows, but counts has 6"),
        ({"units": ["a", None, *"bbcc"]}, "units has a gap .* in row 1"),
        ({"units": UNITS, "sample_weight": [1, 1, 2, 3, 1, 1]}, "sample_weight must be the same .* unit 'b' has 2"),
        ({"units": UNITS, "labels": ["x", None, *"yyxx"]}, "labels must be the same in all rows of a unit"),
        ({"units": UNITS, "covariates": {"age": X}}, "'age' of covariates must be the same"),
        ({"predictors": X, "method": "hard"}, "cannot fit covariates or predictors"),
        ({"predictors": X, "init": {"effects": [[0, 1, 2]] * 2}}, r"must have shape \(2, 2\)"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        PoissonMixture(2).fit(COUNTS, **keywords)


def test_rows_must_have_what_the_parameters_need():
    model = PoissonMixture(1)
    plain, regression = model.fit(COUNTS), model.fit(COUNTS, predictors=X)
    for call in (
        lambda: regression.predict(COUNTS),
        lambda: model.simulate(regression.params, 6),
        lambda: plain.predict(COUNTS, predictors=X),
        lambda: model.e_step(plain.params, COUNTS, predictors=X),
        lambda: model.simulate(plain.params, 6, predictors=X),
    ):
        with pytest.raises(TypeError, match="predictors"):
            call()
    with pytest.raises(ValueError, match="for one column, not 2"):
        model.fit(np.column_stack([COUNTS, X * 2]), predictors=X)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_effects_that_go_together_do_not_stall_the_solver():
    """In so few rows, each component's predictors are nearly collinear."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x, heads = rng.normal(size=(8, 3)), rng.binomial(500, rng.choice([0.0001, 0.02], 8))
        fits = BinomialMixture(2).fit_many([heads] * 30, 500, predictors=x, n_starts=1)
        assert fits.converged.all() and np.median(fits.n_passes) < 200
