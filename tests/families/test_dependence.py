"""The score tests of pairs of items."""

import numpy as np
import oracle
import pandas as pd
import pytest
import scenarios
from scipy import linalg, special

import fastem
from fastem import LatentClass


def test_the_statistic_matches_differences_of_the_larger_model():
    case = scenarios.classes(np.random.default_rng(0), 600)
    fit, pair = case.fit(), case.data[:, [2, 4]]
    free, others = oracle.FreeParameters(fit.params), oracle.Classes(np.where(np.isin(range(5), [2, 4]), -1, case.data))
    allowed = [(own[:, None] == np.arange(3)) | (own[:, None] < 0) for own in pair.T]

    def of_rows(x):
        params = free.at(x[4:])
        table = (
            params["probs"][:, 2, :, None] * params["probs"][:, 4, None] * np.exp(np.pad(x[:4].reshape(2, 2), (1, 0)))
        )
        chances = np.einsum("kcd,rc,rd->rk", table / table.sum(axis=(1, 2), keepdims=True), *allowed)
        return special.logsumexp(others.joint(params), b=chances, axis=1)

    x = np.append(np.zeros(4), free.vector)
    scores = np.array([of_rows(x + step) - of_rows(x - step) for step in 1e-6 * np.eye(len(x))]) / 2e-6
    inverse = np.linalg.inv(-oracle.hessian(lambda x: of_rows(x).sum(), x))
    observed = np.linalg.inv(inverse[:4, :4])
    efficient = observed @ inverse[:4] @ scores
    ratios, axes = linalg.eigh(efficient @ efficient.T, observed)
    statistic = ((scores[:4].sum(axis=1) @ axes) ** 2 / np.maximum(0.6 * ratios, 1)).sum()
    row = pd.DataFrame(fit.local_dependence().table).set_index(["first", "second"]).loc[2, 4]
    assert row["df"] == 4
    assert row["statistic"] == pytest.approx(statistic, rel=1e-3)


@pytest.mark.parametrize(("n", "n_levels", "gaps"), [(500, 2, False), (1000, 2, True), (1500, 3, True)])
@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
def test_it_holds_its_size(n, n_levels, gaps):
    rng, model = np.random.default_rng(0), LatentClass(2)
    profile = np.array([0.8, 0.2] if n_levels == 2 else [0.6, 0.3, 0.1])
    truth = {"weights": [0.4, 0.6], "probs": [[profile] * 6, [profile[::-1]] * 6]}
    responses = model.simulate(truth, n, n_replicates=250, dtype=float, seed=1)
    if gaps:  # at random, but not completely
        responses[:, :, 1:3][(responses[:, :, :1] == 1) & (rng.random((250, n, 2)) < 0.5)] = np.nan
    tables = pd.concat(pd.DataFrame(fit.local_dependence().table) for fit in model.fit_many(responses, init=truth))
    for pairs in (tables, tables[tables["second"] <= 2]):
        assert pairs["pvalue"].notna().all() and 0.03 <= (pairs["pvalue"] < 0.05).mean() <= 0.075


def test_it_finds_the_pair_also_in_a_survey():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        LatentClass(2).simulate({"probs": [[0.2] * 7, [0.8] * 7]}, 800, seed=1), columns=list("abcdefg")
    )
    frame["f"] = np.where(rng.random(800) < 0.3, frame["b"], frame["f"])
    test = LatentClass(2).fit(frame).local_dependence()
    assert (test.table["first"][0], test.table["second"][0]) == ("b", "f") and test.table["pvalue"][0] < 1e-6
    survey = LatentClass(2).fit(frame, sample_weight=rng.random(800), weight_type="sampling").local_dependence()
    assert test.table["pvalue"][0] < survey.table["pvalue"][0] < 1e-3 and "Rao and Scott" in survey.summary()
    assert np.isnan(LatentClass(2).fit(frame[["a", "c", "d"]]).local_dependence().table["pvalue"]).all()
    with pytest.raises(TypeError, match="no items to test in pairs"):
        fastem.BinomialMixture(1).fit([1, 2], tosses=3).local_dependence()


@pytest.mark.slow
def test_small_samples_give_no_wild_statistics():
    model, truth = (
        LatentClass(2),
        {"weights": [0.4, 0.6], "probs": [[0.9, 0.8, 0.9, 0.8, 0.85], [0.1, 0.2, 0.2, 0.1, 0.3]]},
    )
    responses = model.simulate(truth, 300, n_replicates=400, dtype=float, seed=1)
    responses[np.random.default_rng(0).random(responses.shape) < 0.25] = np.nan
    pvalues = np.array([fit.local_dependence().table["pvalue"] for fit in model.fit_many(responses, init=truth)])
    assert pvalues.min() > 1e-6 and (pvalues.min(axis=1) < 0.05 / 10).mean() <= 0.07


def test_a_sample_of_the_rows_serves_where_they_are_many(monkeypatch):
    fit = LatentClass(2).fit(LatentClass(2).simulate({"probs": [[0.3] * 20, [0.7] * 20]}, 20_000, seed=1))
    monkeypatch.setattr("fastem.families.categorical.dependence._FLOOR", 10)  # so that the rows' scores decide
    sampled = fit.local_dependence().table["statistic"]
    monkeypatch.setattr("fastem.families.categorical.dependence._KEPT_SCORES", 1 << 30)
    whole = fit.local_dependence().table["statistic"]
    assert not np.array_equal(sampled, whole) and sampled == pytest.approx(whole, rel=0.2)


def test_the_floor_does_not_depend_on_a_covariates_origin_or_the_order_of_classes(monkeypatch):
    monkeypatch.setattr("fastem.families.categorical.dependence._FLOOR", 10)  # so that the rows' scores decide
    model, z = LatentClass(2), np.random.default_rng(0).normal(size=(600, 1))
    probs = np.array([[0.8] * 5, [0.2] * 5])
    responses = model.simulate({"coef": [[0, 0], [0.3, 1]], "probs": probs}, 600, covariates=z, seed=1)
    one = model.fit(responses, covariates=z, init={"probs": probs}).local_dependence()
    other = model.fit(responses, covariates=z + 3, init={"probs": probs[::-1]}).local_dependence()
    assert one.table["statistic"] == pytest.approx(other.table["statistic"], rel=1e-4, abs=1e-8)
