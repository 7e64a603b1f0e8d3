"""What must hold wherever features meet."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from crossing import CONTAINERS, LEVELS, N_ROWS, crossed, every_pair_of_features
from scenarios import assert_close, assert_same

import fastem

COMBINATIONS = list(every_pair_of_features())
OPTIONAL = {"trace", "items", "gaussian_items", "poisson_items", "categories", "groups", "covariate_names"}
OPTIONAL |= {"predictor_names", "design_df"}
pytestmark = pytest.mark.filterwarnings("ignore:.* of the rows are empty")


def _name(seed):
    return "-".join(getattr(value, "__name__", str(value)) for value in COMBINATIONS[seed].values())


@pytest.fixture(scope="module", params=range(len(COMBINATIONS)), ids=_name)
def fitted(request):
    case = crossed(request.param, **COMBINATIONS[request.param])
    data, new_rows, fitting = case.arguments("pandas")
    return case, case.model.fit(data, **new_rows, **fitting)


def test_the_likelihood_is_the_oracles(fitted):
    case, fit = fitted
    data, new_rows, fitting = case.arguments("pandas")
    assert fit.converged and fit.identified
    assert fit.loglik == pytest.approx(case.oracle.loglik(fit.params), abs=1e-8)
    fitting = {name: values for name, values in fitting.items() if name not in ("clusters", "strata")}
    step = case.model.e_step(fit.params, data, **new_rows, **fitting)
    assert step.loglik == pytest.approx(fit.loglik, abs=1e-8)
    np.testing.assert_allclose(step.responsibilities, case.oracle.responsibilities(fit.params), atol=1e-10)
    assert fit.groups in (None, LEVELS["groups"])
    assert fit.covariate_names in (None, ["age", "region[east]", "region[north]"])
    assert not case.has_names or fit.component_names == LEVELS["labels"][: len(fit.shares)]


def test_every_container_gives_the_same(fitted):
    case, fit = fitted
    data, new_rows, _ = case.arguments("pandas")
    expected = fit.predict_proba(data, **new_rows)
    for container in CONTAINERS:
        data, new_rows, fitting = case.arguments(container)
        other = case.model.fit(data, **new_rows, **fitting)
        for name in ("groups", "covariate_names", "component_names", "categories", "n_obs"):
            assert getattr(other, name) == getattr(fit, name), container
        assert container == "dask array" or other.items == fit.items
        assert_close(other.params, fit.params, atol=1e-6)
        assert_close(other.stderr, fit.stderr, atol=1e-6)
        np.testing.assert_allclose(fit.predict_proba(data, **new_rows), expected, atol=1e-12, err_msg=container)


def test_many_fits_are_each_fit(fitted):
    case, fit = fitted
    data, new_rows, fitting = case.arguments("pandas")
    weight_type, outcome = fitting.pop("weight_type"), np.sin(np.arange(N_ROWS))

    def both(arguments):
        return {name: [values[::-1], values[:200], values] for name, values in arguments.items()}

    sets = [data[::-1], data[:200], data]
    fits = case.model.fit_many(sets, **both(new_rows), **both(fitting), weight_type=weight_type)
    fitting.pop("labels", None)
    means = fits.outcome_means(sets, **both({**new_rows, **fitting, "outcome": outcome}))
    alone, tests = fit.outcome_means(data, **new_rows, **fitting, outcome=outcome), fits.goodness_of_fit().each
    robust = fits.confint(method="sandwich")
    for i in (0, 2):
        assert_close({key: ends[i] for key, ends in robust.items()}, fit.confint(method="sandwich"), atol=1e-5)
        assert fits.entropy[i] == pytest.approx(fit.entropy, abs=1e-6)
        np.testing.assert_allclose(fits.classification[i], fit.classification, atol=1e-6)
        assert_close(fits[i].params, fit.params, atol=1e-6)
        assert_close(fits[i].stderr, fit.stderr, atol=1e-6)
        np.testing.assert_allclose([means.means[i], means.stderr[i]], [alone.means, alone.stderr], atol=1e-5)
        assert tests[i].g2 == pytest.approx(fit.goodness_of_fit(1).g2, abs=1e-3, nan_ok=True)
    assert fits.n_obs[1] < fit.n_obs


def test_a_saved_fit_is_whole(fitted, tmp_path):
    case, fit = fitted
    data, new_rows, _ = case.arguments("polars")
    fit.save(tmp_path / "fit")
    back = fastem.load(tmp_path / "fit")
    assert (back.model, back.summary()) == (fit.model, fit.summary())
    assert json.loads(json.dumps(back.to_dict(), allow_nan=False)).keys() == fit.to_dict().keys()
    assert_same(back.params, fit.params)
    assert_close(back.stderr, fit.stderr, atol=1e-12)
    assert_close(back.confint(), fit.confint(), atol=1e-9)
    np.testing.assert_array_equal(back.predict(data, **new_rows), fit.predict(data, **new_rows))


def test_every_method_runs(fitted):
    case, fit = fitted
    data, new_rows, fitting = case.arguments("pandas")
    weights = {name: values for name, values in fitting.items() if name != "labels"}
    assert {name for name in dir(fit) if name[0] != "_" and getattr(fit, name) is None} <= OPTIONAL
    table = fit.table
    assert ((table["low"] <= table["estimate"] + 1e-12) & (table["estimate"] <= table["high"] + 1e-12)).all()
    for method in ("wald", "sandwich", "profile"):
        assert fit.confint(0.9, method).keys() == fit.params.keys()
    assert np.isfinite(fit.score_samples(data, **new_rows)).all()
    assert fit.aligned_to(fit.params).loglik == fit.loglik
    assert len(case.model.simulate(fit.params, N_ROWS, **_to_draw(case, new_rows))) == N_ROWS

    for parametric in (False, True) if case.weight_type != "sampling" else (False,):
        with fastem.results.status.quiet():
            assert "observations" in fit.bootstrap(3, parametric=parametric, seed=1)[2].summary()
    pattern = {name: new_rows[name] for name in case.pattern}
    second = fit.regress(data, **pattern, covariates=np.cos(np.arange(N_ROWS)), **weights)
    assert np.isfinite(second.stderr["coef"]).all()
    reports = [second.summary(), fit.goodness_of_fit(2).summary(), fastem.lr_test(fit, fit, n_replicates=2).summary()]
    if isinstance(case.model, fastem.LatentClass):
        design = {name: new_rows[name] for name in case.design}
        reports += [fit.local_dependence().summary(), fit.impute(data, **design).summary()]
    assert all(report._repr_html_() for report in reports)
    plt.switch_backend("Agg")
    assert fit.plot().has_data() and (not case.design or fit.plot_shares().has_data())
    plt.close("all")


def _to_draw(case, new_rows):
    return {**new_rows, "tosses": 10} if isinstance(case.model, fastem.MultinomialMixture) else new_rows
