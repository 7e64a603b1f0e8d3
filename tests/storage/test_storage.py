"""Saving, pickling, and opening what earlier versions stored."""

import io
import json
import pickle
import pickletools
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scenarios
from scenarios import TWO_COINS, assert_close, assert_same

import fastem

STORED = Path(__file__).parents[1] / "stored"
OLD_PICKLES = STORED / "pickles_0.1.0"
EXPECTED = json.loads((OLD_PICKLES / "expected.json").read_text())
COINS = fastem.BinomialMixture(2)


@pytest.fixture(params=["save", "pickle", "load a pickle"])
def round_trip(request, tmp_path):
    def there_and_back(result):
        if request.param == "save":
            result.save(tmp_path / "result")
        else:
            (tmp_path / "result").write_bytes(pickle.dumps(result))
        if request.param == "pickle":
            return pickle.loads((tmp_path / "result").read_bytes())
        return fastem.load(tmp_path / "result")

    return there_and_back


def assert_like(actual, expected):
    """Nested plain values, equal but for rounding."""
    if isinstance(expected, dict):
        for key in expected:
            assert_like(actual[key], expected[key])
    elif np.asarray(expected, object).size and isinstance(
        np.ravel(np.asarray(expected, object))[0], float | type(None)
    ):
        np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), rtol=1e-7, atol=1e-12)
    else:
        assert np.asarray(actual, object).tolist() == expected


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_a_fit_comes_back_whole(scenario, round_trip):
    case = scenario(np.random.default_rng(0), 300)
    rows = {} if scenario is scenarios.tree else {"sample_weight": np.arange(300) % 3, "labels": [0, 1] + [-1] * 298}
    fit = case.make_model(pseudocount=0.5).fit(case.data, **case.keywords, **rows, trace=True, tol=1e-9)
    back = round_trip(fit)
    assert (back.model, back.to_dict(), back.summary()) == (fit.model, fit.to_dict(), fit.summary())
    assert_same(back.trace, fit.trace)
    assert_same(back.confint(method="profile"), fit.confint(method="profile"))
    assert_same(back.bootstrap(5, seed=1).params, fit.bootstrap(5, seed=1).params)
    assert back.goodness_of_fit(9) == fit.goodness_of_fit(9)


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_many_fits_come_back_whole(scenario, round_trip):
    fits = scenario(np.random.default_rng(0), 300).fit().bootstrap(20, parametric=True, seed=1)
    back = round_trip(fits)
    assert_like(back.to_dict(), fits.to_dict())
    assert back[7].goodness_of_fit().g2 == pytest.approx(fits[7].goodness_of_fit().g2)


def test_names_of_any_type_still_find_their_columns(round_trip):
    names = [("a", 1), pd.Timestamp("2020-01-01"), np.int64(7), "答"]
    frame = pd.DataFrame(np.where(scenarios.binary_table(), "yes", "no"), columns=pd.Index(names, dtype=object))
    fit = fastem.LatentClass(2, fixed={"weights": pd.Series([0.5, 0.5])}).fit(frame)
    np.testing.assert_array_equal(round_trip(fit).predict_proba(frame.iloc[:, ::-1]), fit.predict_proba(frame))


def test_a_study_comes_back_whole(round_trip):
    model = fastem.SplitMultinomial([["a", "1-a"], ["a*b", "1-a*b"]])
    study = fastem.study(model, {"a": 0.6, "b": 0.5}, n=[(40, 60), 200], n_replicates=20, seed=1)
    back = round_trip(study)
    assert back.summary() == study.summary()
    assert_same(back.estimates["auto", (40, 60)], study.estimates["auto", (40, 60)])


def test_a_fit_of_chunks_takes_its_rows_along(round_trip):
    case = scenarios.ragged_coins(np.random.default_rng(0), 80_000)
    fit = case.model.fit(da.from_array(case.data, chunks=20_000), **case.keywords, init=case.truth)
    assert_close(round_trip(fit).stderr, fit.stderr, atol=1e-12)


def test_a_pickle_names_one_function():
    names = [
        text for code, text, _ in pickletools.genops(pickle.dumps(COINS.fit([1, 9], 10), 3)) if code.name == "GLOBAL"
    ]
    assert names == ["fastem _from_bytes"]


def _figures(result):
    if isinstance(result, fastem.Study):
        return {"table": result.table}
    one = result if isinstance(result, fastem.Fit) else result[1]
    return {**result.to_dict(), "repr": repr(result.model), "g2": one.goodness_of_fit().g2}


def _expected(name):
    """What version 0.1.0 gave, but for its G2 with gaps or labels, which was another statistic."""
    skipped = {"predict_proba", "g2"} if name in ("fixed_coins", "classes", "bootstrap") else {"predict_proba"}
    return {key: value for key, value in EXPECTED[name].items() if key not in skipped}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickle_of_version_0_1_0_opens_whole(name):
    assert_like(_figures(fastem.load(OLD_PICKLES / f"{name}.pickle")), _expected(name))


@pytest.mark.parametrize("path", sorted(STORED.glob("format_1/*")), ids=lambda path: path.stem)
def test_a_file_of_format_version_1_opens_whole(path):
    assert_like(_figures(fastem.load(path)), _expected(path.stem))


def test_old_fits_still_predict_and_test():
    coins, classes = (fastem.load(OLD_PICKLES / f"{name}.pickle") for name in ("coins", "classes"))
    melon = pd.DataFrame({"navel": ["flat"], "stem": [None], "sound": ["dull"], "skin": ["dark"]})
    assert_like(coins.predict_proba([3, 9], tosses=10), EXPECTED["coins"]["predict_proba"])
    assert_like(classes.predict_proba(melon), EXPECTED["classes"]["predict_proba"])
    assert coins.trace["loglik"][-1] == coins.loglik
    one = fastem.BinomialMixture(1).fit(COINS.simulate(TWO_COINS, 200, tosses=10, seed=1), tosses=10)
    assert fastem.lr_test(one, coins, n_replicates=19).pvalue == 0.05
    with pytest.raises(ValueError, match="keyed by cell name"):
        fastem.load(OLD_PICKLES / "many_trees.pickle").model.fit([1, 2, 3, 4])


def test_nothing_in_a_pickle_is_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "other").write_bytes(pickle.dumps([Marker()]))
    with pytest.raises(ValueError, match="not saved by fastem"):
        fastem.load(tmp_path / "other")
    assert not (tmp_path / "touched").exists()


def test_damage_is_named(tmp_path):
    COINS.fit([1, 2, 8, 9], tosses=10).save(path := tmp_path / "fit")
    saved, old = path.read_bytes(), (OLD_PICKLES / "coins.pickle").read_bytes()
    flipped = saved.replace(b"BinomialMixture", b"BinomialMixturf")
    for content in (
        b"",
        b"heads,tosses",
        b"42",
        pickle.dumps(42),
        saved[:-40],
        saved[:700],
        flipped,
        old[:-9],
        old[:900],
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged, or was not saved by fastem"):
            fastem.load(path)


def test_a_newer_format_is_named(tmp_path):
    np.savez(buffer := io.BytesIO(), manifest=np.frombuffer(b'{"format_version": 2}', np.uint8))
    (tmp_path / "fit").write_bytes(buffer.getvalue())
    with pytest.raises(ValueError, match="version 2, which needs a newer fastem"):
        fastem.load(tmp_path / "fit")


def test_a_checkpoint_opens_finished_or_not(tmp_path):
    study = fastem.study(COINS, TWO_COINS, n=[50, 90], tosses=10, n_replicates=30, seed=1, checkpoint=tmp_path / "new")
    assert fastem.load(tmp_path / "new").summary() == study.summary()
    store = shutil.copytree(STORED / "checkpoint_v1", tmp_path / "old")
    (store / "n50-block0.npz").unlink()
    assert fastem.load(store).table["mean"] == pytest.approx([0.5979257923, 0.153], abs=1e-9)


@pytest.mark.parametrize("name", ["groups", "two_step", "sparse_rates"])
def test_format_1_files_with_a_design_open(name):
    fit, expected = (
        fastem.load(STORED / "format_1_designs" / f"{name}.fit"),
        json.loads((STORED / "format_1_designs" / "designs.json").read_bytes())[name],
    )
    assert fit.loglik == pytest.approx(expected["loglik"]) and fit.entropy == pytest.approx(expected["entropy"])
    for key, errors in expected["stderr"].items():
        np.testing.assert_allclose(fit.stderr[key], np.array(errors, float), rtol=1e-6)


def test_a_version_2_store_opens_whole_and_grows(tmp_path):
    store = shutil.copytree(STORED / "checkpoint_v2", tmp_path / "store")
    stored = fastem.load(store)
    assert list(stored.estimates) == [("auto", "short", 50), ("auto", "long", 50)]
    conditions = {"short": {"tosses": 6}, "long": {"tosses": 20}, "new": {"tosses": 9}}
    grown = fastem.study(
        fastem.BinomialMixture(2),
        {"probs": [0.2, 0.8]},
        n=50,
        conditions=conditions,
        n_replicates=20,
        seed=1,
        checkpoint=store,
    )
    np.testing.assert_array_equal(grown.table["rmse"][:8], stored.table["rmse"])
