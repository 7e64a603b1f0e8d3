"""However categories and gaps are spelt, the fit is the same."""

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import binary_table

import fastem
from fastem import LatentClass


@pytest.mark.parametrize("codes", [[1, 2], [1, 5], [10, 1000], [0.0, 1.0], [False, True], ["no", "yes"]])
def test_codes_do_not_matter(codes):
    plain, coded = (LatentClass(2).fit(np.array(each)[binary_table()]) for each in ([0, 1], codes))
    assert (coded.loglik, coded.n_params, coded.bic) == (plain.loglik, 9, plain.bic)
    assert coded.categories == [codes] * 4


def _spellings():
    table = binary_table()
    gaps = np.arange(4) == np.arange(200)[:, None] % 4  # no row is complete
    gaps[0] = True
    objects = np.where(gaps, None, table)
    words = np.where(gaps, None, np.array(["no", "yes"])[table])
    frame = pd.DataFrame(objects, columns=list("abcd"))
    return np.where(gaps, -1, table), [
        np.where(gaps, np.nan, table),
        np.ma.array(table, mask=gaps),
        np.ma.array(table.astype(bool), mask=gaps),
        objects.tolist(),
        np.where(gaps, pd.NA, table),
        np.where(gaps, " ", words).tolist(),
        np.where(gaps, np.nan, words).tolist(),
        *(frame.astype(dtype) for dtype in ("object", "float", "Int64", "boolean", "category")),
        *(pd.DataFrame(words).astype(dtype) for dtype in ("object", "string", "category")),
        pl.DataFrame(objects.tolist(), orient="row"),
        pl.DataFrame(objects.tolist(), orient="row").cast(pl.Boolean),
        *(
            pl.DataFrame(words.tolist(), orient="row").cast(dtype)
            for dtype in (pl.String, pl.Categorical, pl.Enum(["no", "yes"]))
        ),
    ]


@pytest.mark.parametrize("spelling", range(len(_spellings()[1])))
def test_every_spelling_of_missing_gives_one_fit(spelling):
    coded, spellings = _spellings()
    fit = LatentClass(2).fit(spellings[spelling])
    assert fit.loglik == LatentClass(2, missing=-1).fit(coded).loglik
    assert fit.loglik == pytest.approx(oracle.Classes(coded).loglik(fit.params))
    assert fit.n_obs == 199
    np.testing.assert_allclose(fit.predict_proba(spellings[spelling])[0], fit.params["weights"])


def test_parameter_count():
    responses = np.random.default_rng(0).integers(0, [2, 3, 5], (300, 3))
    fit = LatentClass(2).fit(responses, tol=0, max_iter=3)
    assert (fit.n_params, fit.params["probs"].shape) == (15, (2, 3, 5))
    assert not fit.params["probs"][:, 0, 2:].any()


def test_categories_and_missing_may_be_one_list_or_by_column(tmp_path):
    frame = pd.DataFrame({"a": [1, 2, 9, 2], "b": [9, 1, 2, -1], "c": ["x", "y", "y", "x"]})
    model = fastem.LatentClass(1, categories={"a": [3, 2, 1]}, missing={"a": 9, "b": [-1]})
    fit = model.fit(frame)
    assert fit.categories == [[3, 2, 1], [1, 2, 9], ["x", "y"]]
    fit.save(tmp_path / "fit")
    np.testing.assert_array_equal(
        fastem.load(tmp_path / "fit").score_samples(frame[["c", "b", "a"]]), fit.score_samples(frame)
    )
    assert fastem.LatentClass(1, range(1, 4), [9, -1]).fit(frame[["a", "b"]]).categories == [[1, 2, 3]] * 2
    assert fastem.LatentClass(1, missing={1: -1}).fit(frame[["a", "b"]].to_numpy()).categories == [[1, 2, 9]] * 2
    with pytest.raises(ValueError, match="missing names the column 'z'"):
        fastem.LatentClass(1, missing={"z": 9}).fit(frame)


def test_labels_may_be_names():
    x = np.array([[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]])
    named = fastem.LatentClass(2, pseudocount=1).fit(x, labels=pd.Series(["well", None, "ill", "ill", "well"]))
    numbered = fastem.LatentClass(2, pseudocount=1).fit(x, labels=[1, -1, 0, 0, 1])
    assert named.component_names == ["ill", "well"] and named.loglik == numbered.loglik
    assert "well" in named.summary() and named.table["component"][:2].tolist() == ["ill", "well"]
    with pytest.raises(ValueError, match="labels names 3 components"):
        fastem.LatentClass(2).fit(x, labels=list("abcab"))
    with pytest.raises(ValueError, match="labels has the text 'NA'"):
        fastem.LatentClass(3).fit(x, labels=["a", "NA", "b", "a", "b"])


def test_binary_items_may_give_one_probability():
    model, ones = fastem.LatentClass(2), np.array([[0.2] * 4, [0.9] * 4])
    full = {"probs": np.stack([1 - ones, ones], axis=-1)}
    x = model.simulate({"probs": ones}, 300, seed=1)
    np.testing.assert_array_equal(x, model.simulate(full, 300, seed=1))
    assert model.fit(x, init={"probs": ones}).to_dict() == model.fit(x, init=full).to_dict()
    studies = [fastem.study(model, truth, n=50, n_replicates=5, seed=1) for truth in ({"probs": ones}, full)]
    assert studies[0].summary() == studies[1].summary()


@pytest.mark.parametrize("pair", [(0, 1), (False, True), (1, 2), ("no", "yes")])
@pytest.mark.parametrize("answer", [0, 1])
@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, lambda table: da.from_array(table, chunks=(70, -1))])
def test_an_item_that_everyone_answered_alike_keeps_its_answers_place(pair, answer, hold):
    table = np.array(pair)[np.column_stack([scenarios.binary_table(), np.full(200, answer)])]
    fit = fastem.LatentClass(2).fit(hold(table))
    assert fit.categories[4] == list(pair) and fit.params["probs"][:, 4, answer].tolist() == [1, 1]


def test_a_constant_item_without_a_binary_one_to_follow():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": 1, "c": True, "d": 3, "e": pd.Categorical(["m"] * 3, ["f", "m"])})
    assert fastem.LatentClass(1).fit(frame).categories[1:] == [[1], [False, True], [3], ["f", "m"]]
    assert fastem.LatentClass(1).fit(frame.assign(a=[0, 1, 2])).categories[1] == [0, 1]


def test_a_category_that_the_data_lack_points_to_categories():
    with pytest.raises(ValueError, match=r"no such category.*categories="):
        fastem.LatentClass(1).fit([[0, 0], [1, 1], [2, 1]], init={"probs": np.full((1, 2, 3), 1 / 3)})
    with pytest.raises(ValueError, match="categories="):
        fastem.LatentClass(1).fit([[0, 0], [1, 1]], init={"probs": np.full((1, 2, 3), 1 / 3)})
    with pytest.raises(ValueError, match="categories="):
        fastem.LatentClass(1).fit([[0, 0], [1, 1]]).predict([[0, 2]])
