"""Components and categories with names meet parameters that have other names, or none."""

import numpy as np
import pandas as pd
import pytest

import fastem
from fastem import LatentClass

MODEL = LatentClass(2)
TRUTH = {"weights": [0.4, 0.6], "probs": [[0.9, 0.8, 0.9, 0.8, 0.85], [0.1, 0.2, 0.2, 0.1, 0.3]]}


def table_of(generate, truth=TRUTH, **options):
    return pd.DataFrame(fastem.study(MODEL, truth, n=300, n_replicates=40, generate=generate, seed=1, **options).table)


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a"), (None, "a")])
@pytest.mark.parametrize("truth_has_names", [False, True])
def test_classes_labelled_with_text_meet_their_truth(names, truth_has_names):
    def generate(rng, n, n_replicates):
        responses, labels = MODEL.simulate(TRUTH, n, n_replicates=n_replicates, return_labels=True, seed=rng)
        return {"responses": responses, "labels": np.where(np.arange(n) < 60, np.array(names)[labels], None)}

    responses, labels = MODEL.simulate(TRUTH, 20_000, return_labels=True, seed=1)
    named = MODEL.fit(responses, labels=np.array([names[0] or "0th", names[1]])[labels]).params
    assert (table_of(generate, named if truth_has_names else TRUTH)["bias"].abs() < 0.15).all()


@pytest.mark.parametrize("codes", [(1, 2), ("no", "yes")])
def test_a_truth_without_categories_takes_those_of_the_data(codes):
    def drawn(codes):
        return lambda rng, n, size: np.array(codes)[MODEL.simulate(TRUTH, n, n_replicates=size, seed=rng)]

    assert table_of(drawn(codes))["bias"].tolist() == pytest.approx(table_of(drawn((0, 1)))["bias"].tolist(), abs=1e-6)


def test_a_method_may_give_binary_probs_in_short():
    table = table_of(None, methods={"own": lambda batch: {"probs": np.zeros((len(batch), 2, 5))}})
    assert table["bias"].tolist() == pytest.approx(-np.ravel(TRUTH["probs"]))


def test_init_keeps_to_its_components_names():
    responses, labels = MODEL.simulate(TRUTH, 300, return_labels=True, seed=1)
    init = MODEL.fit(responses, labels=np.where(labels, "F", "M")).params
    some = np.where((labels == 0) & (np.arange(300) < 60), "M", None)
    assert MODEL.fit(responses, labels=some, init=init).loglik == pytest.approx(
        MODEL.fit(responses, labels=some).loglik
    )


def test_a_selection_tests_only_what_labels_allow_and_skips_no_number():
    responses, labels = MODEL.simulate(TRUTH, 300, return_labels=True, seed=1)
    options = {"labels": np.where(labels, "F", "M"), "test": True, "n_replicates": 19}
    pvalues = fastem.select(LatentClass, responses, n_components=[2, 3], **options).table["pvalue"]
    assert np.isnan(pvalues).tolist() == [True, False]
    with pytest.raises(ValueError, match="can skip none"):
        fastem.select(LatentClass, responses, n_components=[1, 3], test=True)


def test_covariates_and_groups_meet_their_truth_by_name():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
    groups = pd.Categorical(np.resize(["x", "y"], 400))
    methods = {
        "covariates": lambda responses: MODEL.fit_many(responses, covariates=frame[["b", "a"]]),
        "groups": lambda responses: MODEL.fit_many(responses, groups=groups.reorder_categories(["y", "x"])),
    }
    for keyword, design, truth in [
        ("covariates", frame, {"coef": [[0, 0, 0], [0, 1, -1]]}),
        ("groups", groups, {"weights": [[0.2, 0.8], [0.7, 0.3]]}),
    ]:
        options = {keyword: design, "methods": {"reordered": methods[keyword]}}
        study = fastem.study(MODEL, {**truth, "probs": TRUTH["probs"]}, n=400, n_replicates=40, seed=1, **options)
        assert abs(study.table["bias"]).max() < 0.1


def test_other_covariates_have_no_truth():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    methods = {"other": lambda responses: MODEL.fit_many(responses, covariates=frame[["b"]])}
    truth = {"coef": [[0, 0], [0, 1]], "probs": TRUTH["probs"]}
    table = fastem.study(MODEL, truth, n=400, n_replicates=5, seed=1, covariates=frame[["a"]], methods=methods).table
    assert np.isnan(table["truth"]).tolist() == [name.startswith("coef") for name in table["parameter"]]


def test_items_meet_their_truth_by_name():
    truth = MODEL.fit(pd.DataFrame(MODEL.simulate(TRUTH, 20_000, seed=1), columns=list("abcde"))).params

    def backwards(responses):
        return MODEL.fit_many([pd.DataFrame(each[:, ::-1], columns=list("edcba")) for each in responses])

    study = fastem.study(MODEL, truth, n=400, n_replicates=40, seed=1, methods={"backwards": backwards})
    assert abs(study.table["bias"]).max() < 0.02


@pytest.mark.parametrize("labels", [np.arange(300) % 7 - 4, np.resize(["a", "b", "c", None], 300)])
def test_a_selection_starts_where_the_labels_allow(labels):
    responses, labels = MODEL.simulate(TRUTH, 300, seed=1), labels if labels.dtype == object else labels.clip(-1)
    with fastem.results.status.quiet():
        assert list(fastem.select(LatentClass, responses, labels=labels).fits) == [3, 4, 5, 6]
    with pytest.raises(ValueError, match="Start n_components at 3"):
        fastem.select(LatentClass, responses, labels=labels, n_components=[2, 3])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stderr": [0.1, -0.1]}, "negative, but replicate 1"),
        ({"low": [0, 2], "high": 1}, "above high, but replicate 1"),
    ],
)
def test_impossible_estimates_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        fastem.Estimates([0.5, 0.5], **fields)
