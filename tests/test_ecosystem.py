"""scikit-learn, Matplotlib and notebooks."""

import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scenarios
from scenarios import TWO_COINS
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import fastem
import fastem.sklearn

matplotlib.use("Agg")

# The data of these checks are fractions, which we refuse to round.
ON_FRACTIONS = {"check_sample_weight_equivalence_on_dense_data"}
ON_SPARSE_FRACTIONS = {
    "check_sample_weight_equivalence_on_sparse_data",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", fastem.sklearn.__all__)
def test_estimator_checks(name):
    results = check_estimator(getattr(fastem.sklearn, name)(), on_fail=None)
    failed = {each["check_name"]: str(each["exception"])[:150] for each in results if each["status"] == "failed"}
    assert len(results) > 40
    assert failed.keys() == ON_FRACTIONS | (ON_SPARSE_FRACTIONS if name[0] in "MP" else set()), failed


@pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning")
def test_a_grid_search_finds_the_coins():
    heads = fastem.BinomialMixture(2).simulate(TWO_COINS, 2000, tosses=10, seed=1)
    search = GridSearchCV(fastem.sklearn.BinomialMixture(tosses=10), {"n_components": [1, 2]}).fit(heads[:, None])
    expected = fastem.BinomialMixture(2).fit(heads, tosses=10)
    np.testing.assert_array_equal(search.best_estimator_.probs_, expected.params["probs"])
    pairs = np.column_stack([heads, 10 - heads])
    assert fastem.sklearn.BinomialMixture().fit(pairs).score(pairs) == pytest.approx(expected.loglik / 2000)


def test_a_pipeline_on_a_frame_with_gaps():
    case = scenarios.classes(np.random.default_rng(0), 500)
    frame = pd.DataFrame(np.array(["a", "b", "c", None])[case.data], columns=list("vwxyz"))
    y = case.fit().predict(case.data)
    pipeline = clone(make_pipeline(fastem.sklearn.LatentClass(), LogisticRegression())).fit(frame, y)
    assert pipeline.score(frame, y) > 0.98
    assert pipeline[0].fit_.items == list("vwxyz")


@pytest.fixture
def pyplot():
    import matplotlib.pyplot as plt

    yield plt
    plt.close("all")


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_fits_plot_on_the_axes_given(pyplot, scenario):
    fit = scenario(np.random.default_rng(0), 500).fit(trace=True)
    left, right = pyplot.subplots(1, 2)[1]
    assert (fit.plot(left), fit.plot_trace(ax=right)) == (left, right)
    assert right.lines[0].get_ydata()[-1] == np.ravel(next(iter(fit.params.values())))[0]
    if left.patches:  # observed and fitted counts, of which a few may be expected beyond the observed range
        assert sum(bar.get_height() for bar in left.patches) == fit.n_obs
        assert left.lines[-1].get_ydata().sum() == pytest.approx(fit.n_obs, rel=0.02)
    elif left.images:
        assert left.images[0].get_array()[:, 0].sum() == pytest.approx(fit.params["probs"][0].sum())
    elif fit.gaussian_items:  # in standard deviations from the mean of all
        assert fit.params["weights"] @ [line.get_ydata() for line in left.lines[:2]] == pytest.approx(0, abs=1e-12)
        assert [label.get_text() for label in left.get_xticklabels()] == ["0", "3", "1", "2: 1", "4: 1"]
    else:
        assert np.nansum(left.lines[0].get_ydata()) == pytest.approx(list(fit.params.values())[1][0].sum())


def test_selections_and_studies_plot(pyplot):
    case = scenarios.coins(np.random.default_rng(0), 500)
    selection = fastem.select(fastem.BinomialMixture, case.data, tosses=10, n_components=[1, 2, 3])
    np.testing.assert_array_equal(selection.plot().lines[1].get_ydata(), selection.table["bic"])
    study = fastem.study(case.model, TWO_COINS, n=[50, 200], tosses=10, n_replicates=100, seed=1)
    bias, coverage = study.plot()
    np.testing.assert_array_equal(bias.lines[0].get_ydata(), study.table["bias"][[0, 4]])
    np.testing.assert_array_equal(coverage.lines[0].get_ydata(), study.table["coverage"][[0, 4]])


def test_users_text_stays_text(pyplot):
    name, label = r"$\bad{$", "<script>x</script>"
    frame = pd.DataFrame({name: [label, "1b", None], "n": [1, 2, 1]})
    fit = fastem.LatentClass(1).fit(frame)
    cells = fastem.SplitMultinomial({name: "t", label: "1-t"}).fit([1, 2])
    study = fastem.study(
        cells.model, {"t": 0.5}, n=9, n_replicates=9, seed=1, methods={name: lambda x: {label: x[:, 0]}}
    )
    for shown in (fit, fit.impute(frame), fit.summary(), study):
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "<script>" not in shown._repr_html_()
    for shown in (fit, cells, study):
        shown.plot().figure.savefig(io.BytesIO())  # raises if the name is read as a formula


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        fastem.BinomialMixture(1).fit([3], tosses=4).plot()


def _covers_data(ax):
    ax.figure.canvas.draw()
    legend = ax.get_legend()
    return legend is not None and legend.get_window_extent().y0 < ax.get_window_extent().y1 - 1


@pytest.mark.parametrize("n_items", [5, 50])
def test_profiles_have_intervals_and_categories_a_heat_map(pyplot, n_items):
    model, rng = fastem.LatentClass(2), np.random.default_rng(0)
    fit = model.fit(model.simulate({"probs": [[0.2] * n_items, [0.7] * n_items]}, 400, seed=1))
    ax = fit.plot()
    np.testing.assert_allclose(np.array(ax.collections[1].get_segments())[..., 1], fit.confint()["probs"][1, :, 1])
    assert not _covers_data(ax)
    fit = model.fit(model.simulate({"probs": rng.dirichlet([1] * 5, (2, n_items))}, 400, seed=1))
    assert sorted(fit.plot().images[0].get_array().ravel()) == sorted(fit.params["probs"].ravel())


def test_shares_are_drawn_against_the_design(pyplot):
    case = scenarios.with_design(scenarios.coins, "covariates", np.random.default_rng(0), 300)
    z = case.keywords["covariates"]
    fit = case.model.fit(case.data, tosses=10, covariates={"age": z[:, 0], "sex": np.where(z[:, 1] > 3, "f", "m")})
    age, share = fit.plot_shares("age").lines[1].get_data()
    np.testing.assert_allclose(
        np.log(share / (1 - share)), fit.params["coef"][1] @ [age * 0 + 1, age, age * 0 + (z[:, 1] <= 3).mean()]
    )
    assert len(fit.plot_shares("sex").patches) == 4
    grouped = case.model.fit(case.data, tosses=10, groups=z[:, 0] > 0)
    assert [bar.get_height() for bar in grouped.plot_shares().patches] == pytest.approx(
        grouped.params["weights"].T.ravel()
    )


def test_one_component_does_not_flatten_a_selection(pyplot):
    heads = fastem.BinomialMixture(2).simulate({"probs": [0.1, 0.9]}, 2000, tosses=10, seed=1)
    selection = fastem.select(fastem.BinomialMixture, heads, tosses=10, n_components=[1, 2, 3, 4])
    assert np.ptp(selection.plot().get_ylim()) < 3 * np.ptp(selection.table["bic"][1:])


def test_a_large_study_is_drawn_in_panels(pyplot):
    conditions = {p: {"truth": {"probs": [[p] * 10, [1 - p] * 10]}} for p in (0.1, 0.2, 0.3)}
    study = fastem.study(fastem.LatentClass(2), n=[200, 400], n_replicates=20, seed=1, conditions=conditions)
    panels = [ax for ax in study.plot().flat if ax.get_visible()]
    assert len(panels) == 6 and {len(ax.containers) for ax in panels} == {2} and len(panels[0].get_xticks()) == 42
    assert [text.get_text() for text in panels[0].figure.legends[0].get_texts()] == ["n = 200", "n = 400"]
