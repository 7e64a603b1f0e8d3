"""The particulars of latent classes and dice: frames, categories and gaps."""

import unicodedata

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import assert_close

import fastem
from fastem import LatentClass, MultinomialMixture

MELONS = {
    "根蒂": ["蜷缩", "蜷缩", "蜷缩", None, "硬挺", "硬挺", "蜷缩", None],
    "sound": ["dull", "dull", "crisp", "dull", "crisp", "crisp", "crisp", "crisp"],
    "ripe": [True, True, True, True, False, False, False, None],
}
GOOD = [0, 0, 0, 0, 1, 1, 1, 1]
frames = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


@frames
def test_naive_bayes_with_gaps(frame):
    fit = LatentClass(2).fit(frame(MELONS), labels=GOOD)
    assert fit.items == list(MELONS)
    assert fit.categories == [["硬挺", "蜷缩"], ["crisp", "dull"], [False, True]]
    np.testing.assert_allclose(fit.params["probs"][:, :2], [[[0, 1], [1 / 4, 3 / 4]], [[2 / 3, 1 / 3], [1, 0]]])

    gaps = fit.impute(frame(MELONS))
    assert list(gaps) == [(3, "根蒂"), (7, "根蒂"), (7, "ripe")]
    assert gaps[7, "根蒂"] == pytest.approx({"硬挺": 0.8 * 2 / 3, "蜷缩": 0.2 + 0.8 / 3})
    assert gaps.likeliest == ["蜷缩", "硬挺", False]
    assert "根蒂" in repr(gaps)


def test_imputation_is_the_posterior():
    case = scenarios.classes(np.random.default_rng(0), 300)
    fit = case.fit()
    gaps = fit.impute(case.data)
    assert len(gaps) == (case.data < 0).sum()
    for row, item in list(gaps)[:20]:
        completed = np.tile(case.data[row], (len(fit.categories[item]), 1))
        completed[:, item] = fit.categories[item]
        odds = np.exp(oracle.Classes(completed).row_logliks(fit.params))
        assert list(gaps[row, item].values()) == pytest.approx(odds / odds.sum())


@frames
def test_columns_are_matched_by_name(frame):
    fit = LatentClass(2).fit(frame(MELONS), labels=GOOD)
    shuffled = frame({"id": list(range(8)), **dict(reversed(MELONS.items()))})
    np.testing.assert_array_equal(fit.predict_proba(shuffled), fit.predict_proba(frame(MELONS)))
    with pytest.raises(ValueError, match="lacks column 'ripe'"):
        fit.predict(frame({name: MELONS[name] for name in ("根蒂", "sound")}))
    with pytest.raises(ValueError, match="column 'sound' has 'loud' in row 0"):
        fit.predict(frame({**MELONS, "sound": ["loud"] * 8}))

    counts = {"a": [5, 0, 4], "b": [1, 6, 0], "c": [1, 2, 1]}
    dice = MultinomialMixture(2).fit(frame(counts))
    assert dice.predict(frame(dict(reversed(counts.items())))).tolist() == [0, 1, 0]


def test_the_summary_aligns_chinese():
    lines = LatentClass(2).fit(pd.DataFrame(MELONS), labels=GOOD).summary().splitlines()
    starts = [line[: line.index(".") + 1] for line in lines if line.startswith(tuple(MELONS))]
    assert any(not start.isascii() for start in starts)
    assert len({sum(1 + (unicodedata.east_asian_width(c) == "W") for c in start) for start in starts}) == 1


def test_a_categorical_keeps_its_order():
    values, order = ["high", "low", "high"], ["low", "unused", "high"]
    tables = [pd.DataFrame({"x": pd.Categorical(values, order, ordered)}) for ordered in (True, False)]
    for table in [*tables, pl.DataFrame({"x": pl.Series(values, dtype=pl.Enum(order))})]:
        fit = LatentClass(1).fit(table)
        assert (fit.categories, fit.params["probs"][0, 0].tolist()) == ([["low", "high"]], [1 / 3, 2 / 3])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([0.5, 1, 1], "column 'x' has 0.5 in row 0, but a fractional"),
        ([np.nan] * 3, "column 'x' has nothing in it"),
        (range(3000), "column 'x' has 3,000 distinct values.*ID column"),
        ([f"id{i}" for i in range(3000)], "column 'x' has 3,000 distinct values"),
        ([0, 1, -9], "column 'x' has -9 in row 2.*missing=-9"),
        (["yes", "no", "Yes "], "column 'x' has .*and also.*categories="),
    ],
)
@frames
def test_bad_columns_are_named(frame, column, message):
    with pytest.raises(ValueError, match=message):
        LatentClass(1).fit(frame({"fine": [1] * len(column), "x": np.array(column).tolist()}))


def test_ambiguities_can_be_settled():
    assert LatentClass(1, missing=-9).fit([[0], [1], [-9]]).n_obs == 2
    assert LatentClass(1, categories=[[-9, 0, 1]]).fit([[0], [1], [-9]]).n_obs == 3
    assert LatentClass(1, missing=999).fit([[0], [1], [999]]).categories == [[0, 1]]
    assert LatentClass(1, categories=[["a", "A", "b"]]).fit([["a"], ["A"]]).params["probs"].tolist() == [
        [[0.5, 0.5, 0]]
    ]


def test_a_row_without_weight_adds_no_category():
    assert LatentClass(1).fit([[0], [1], [7]], sample_weight=[1, 1, 0]).categories == [[0, 1]]


@frames
def test_replicates_share_their_categories(frame):
    fits = LatentClass(1).fit_many([frame({"x": ["b", "c"]}), frame({"x": ["a", "b", "b", None]})])
    assert fits.categories == [["a", "b", "c"]]
    np.testing.assert_allclose(fits.params["probs"][:, 0, 0], [[0, 1 / 2, 1 / 2], [1 / 3, 2 / 3, 0]])


def test_simulate_gives_the_models_categories():
    model, truth = (
        LatentClass(1, categories=[["no", "yes"], [1, 2, 5]]),
        {"probs": [[[0.25, 0.75, 0], [0.5, 0, 0.5]]]},
    )
    assert_close(model.fit(model.simulate(truth, 20_000, seed=1)).params, truth, atol=0.01)


@pytest.mark.extended
@pytest.mark.long
def test_a_wide_mixed_table_with_gaps():
    rng = np.random.default_rng(0)
    sizes = np.array([2] * 20 + [200, 3, 17, 1, 5])
    responses = (rng.beta(*rng.uniform(1, 4, (2, 5, 25))[:, rng.integers(0, 5, 50_000)]) * sizes).astype(int)
    responses[:200] = np.arange(200)[:, None] % sizes
    responses[200:][rng.random((49_800, 25)) < 0.05] = -1
    probs = rng.uniform(1, 2, (5, 25, 200)) * (np.arange(200) < sizes[:, None])
    start = {"weights": [0.2] * 5, "probs": probs / probs.sum(axis=2, keepdims=True)}
    fit = LatentClass(5, missing=-1).fit(np.asfortranarray(responses), init=start, method="em", tol=0, max_iter=1)
    assert_close(fit.params, oracle.Classes(responses).step(start), atol=1e-12)


@pytest.mark.extended
@pytest.mark.long
def test_many_parameters_reach_the_maximum_without_the_information_matrix():
    rng = np.random.default_rng(0)
    truth = {"weights": [0.4, 0.3, 0.2, 0.1], "probs": rng.dirichlet([6, 6, 6], (4, 30))}
    responses = LatentClass(4).simulate(truth, 3000, seed=1)
    maximum, plain = truth, oracle.Classes(responses)
    for _ in range(500):
        maximum = plain.step(maximum)
    for method in ("auto", "em"):
        assert_close(LatentClass(4).fit(responses, init=truth, method=method).params, maximum, atol=1e-8)


def test_a_few_labels_among_many_rows_name_the_classes():
    truth = {"probs": np.random.default_rng(0).dirichlet([1, 1], (4, 24))}
    responses, classes = LatentClass(4).simulate(truth, 100_000, return_labels=True, seed=1)
    fit = LatentClass(4).fit(responses, labels=np.where(np.arange(100_000) < 30, classes, -1))
    assert_close(fit.params, truth, atol=0.02)


def test_a_late_information_matrix_warns_late():
    rng = np.random.default_rng(0)
    responses = np.full((20_000, 120), -1)
    responses[np.arange(20_000), rng.integers(0, 120, 20_000)] = rng.integers(0, 2, 20_000)  # one answer a row
    fit = LatentClass(3, missing=-1).fit(responses, init={"probs": rng.dirichlet([9, 9], (3, 120))})
    with pytest.warns(fastem.IdentifiabilityWarning):
        assert not fit.identified


def test_a_coin_is_a_die_with_two_faces():
    case = scenarios.ragged_coins(np.random.default_rng(0), 200)
    dice = MultinomialMixture(3).fit(np.column_stack([case.data, case.keywords["tosses"] - case.data]))
    assert dice.loglik == pytest.approx(case.fit().loglik, rel=1e-12)
    assert np.all(np.diff(dice.params["weights"]) <= 0)


def test_masks_survive_any_wrapping():
    plain = np.random.default_rng(0).integers(0, 2, (20, 3))
    masked, model = np.ma.array(plain, mask=np.eye(20, 3)), LatentClass(1)
    expected = model.fit(masked).loglik
    assert expected > model.fit(plain).loglik
    logliks = [model.fit(list(masked)).loglik, model.fit_many(da.from_array(masked[None], asarray=False)).loglik[0]]
    logliks += [model.fit_many([other, masked]).loglik[1] for other in (plain, plain[1:])]
    assert logliks == pytest.approx([expected] * 4)
    with pytest.raises(ValueError, match="nan"):
        MultinomialMixture(1).fit_many([plain, masked])


@pytest.mark.parametrize("scenario", [scenarios.dice, scenarios.classes])
def test_numbered_columns_are_matched_by_number(scenario):
    case = scenario(np.random.default_rng(0), 200)
    frame, model = pd.DataFrame(case.data), LatentClass(2, missing=-1) if scenario is scenarios.classes else case.model
    for fit in (model.fit(case.data), model.fit(frame), model.fit(frame.iloc[:, ::-1])):
        for each in (frame, frame.iloc[:, ::-1]):
            np.testing.assert_array_equal(fit.predict(each), case.fit().predict(case.data))


@pytest.mark.parametrize(
    ("column", "missing", "categories"),
    [
        (pd.Series(["yes"] * 150 + [0, -9], dtype=object), -9, [0, "yes"]),
        (pd.Series(["0", "1", "9"]), 9, ["0", "1"]),
        (pd.Series([0, 1, 9, 8]), np.array(["9", "8"]), [0, 1]),
        (pd.Series(["a", None]), pd.NA, ["a"]),
        (pd.cut(pd.Series([12, 3, None]), [2, 10, 20]), None, ["(2, 10]", "(10, 20]"]),
        (pl.Series([1, 2]).cast(pl.Decimal(5, 1)), None, [1, 2]),
    ],
)
def test_columns_as_users_hold_them(column, missing, categories):
    assert LatentClass(1, missing=missing).fit(column.to_frame()).categories == [categories]


def test_another_negative_code_is_still_ambiguous():
    with pytest.raises(ValueError, match="has -8"):
        LatentClass(1, missing=-9).fit([[0], [-9], [-8]])


def test_replicates_keep_a_categoricals_order():
    whole = pd.DataFrame({"x": pd.Categorical(["mid", "low", "high"], ["low", "mid", "high"])})
    assert LatentClass(1).fit_many([whole.iloc[[0, 2]], whole]).categories == [["low", "mid", "high"]]
    assert LatentClass(1, categories=[whole["x"].cat.categories]).categories == (("low", "mid", "high"),)


@pytest.mark.long
@pytest.mark.extended
def test_a_class_too_rare_for_a_sample():
    rng = np.random.default_rng(1)
    chances = np.vstack([rng.uniform(0.05, 0.5, (2, 40)), np.full(40, 0.9)])
    truth = {"weights": [0.6, 0.39995, 0.00005], "probs": np.stack([1 - chances, chances], axis=-1)}
    responses = LatentClass(3).simulate(truth, 300_000, dtype=np.uint8, seed=1)
    assert LatentClass(3).fit(responses).loglik == pytest.approx(
        LatentClass(3).fit(responses, init=truth).loglik, abs=1e-4
    )
