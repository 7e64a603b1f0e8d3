"""Saving, pickling, and opening what earlier versions stored."""

import datetime
import functools
import io
import itertools
import json
import os
import pickle
import pickletools
import shutil
from decimal import Decimal
from pathlib import Path

import dask.array as da
import numpy as np
import oracle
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
    assert back.goodness_of_fit(9).summary() == fit.goodness_of_fit(9).summary()


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_many_fits_come_back_whole(scenario, round_trip):
    fits = scenario(np.random.default_rng(0), 300).fit().bootstrap(20, parametric=True, seed=1)
    back = round_trip(fits)
    assert_like(back.to_dict(), fits.to_dict())
    assert back[7].goodness_of_fit().g2 == pytest.approx(fits[7].goodness_of_fit().g2, nan_ok=True)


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
    np.savez(buffer := io.BytesIO(), manifest=np.frombuffer(b'{"format_version": 4}', np.uint8))
    (tmp_path / "fit").write_bytes(buffer.getvalue())
    with pytest.raises(ValueError, match="version 4, which needs a newer fastem"):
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


def test_stores_and_studies_of_every_format_grow_or_open(tmp_path):
    settings = {"n": [30, 50], "tosses": 6, "n_replicates": 40, "seed": 1}
    store = shutil.copytree(STORED / "checkpoint_v3", tmp_path / "store")
    assert fastem.load(store).summary() == fastem.load(STORED / "format_3" / "study.fit").summary()
    grown = fastem.study(COINS, TWO_COINS, **settings, checkpoint=store)
    np.testing.assert_allclose(grown.table["rmse"], fastem.study(COINS, TWO_COINS, **settings).table["rmse"], atol=1e-6)
    old = fastem.load(STORED / "format_2" / "study.fit")
    np.testing.assert_array_equal(old.replicates["estimate"][:20], old.estimates["auto", 50]["weights[0]"])
    assert "coverage" in old.summary()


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
    settings = {"n": [50, 60], "conditions": conditions, "n_replicates": 30, "seed": 1}
    call = functools.partial(fastem.study, fastem.BinomialMixture(2), {"probs": [0.2, 0.8]}, **settings)
    assert call(checkpoint=store).summary().splitlines()[-25:] == call().summary().splitlines()[-25:]
    assert len(fastem.load(store).replicates["estimate"]) == 3 * 2 * 4 * 30


RELEASED = STORED / "release_0.3.0"
RELEASED_FIGURES = json.loads((RELEASED / "expected.json").read_bytes())


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("*.fit")) + sorted(RELEASED.glob("*.pickle")), ids=lambda path: path.name
)
def test_a_fit_of_version_0_3_0_keeps_the_figures_that_were_right(path, round_trip):
    expected = dict(RELEASED_FIGURES[path.stem])
    if path.stem == "sampling_weights":  # its errors lacked n/(n − 1), and its loglik had the weights' scale
        expected["stderr"] = {
            key: np.multiply(errors, np.sqrt(200 / 199)).tolist() for key, errors in expected["stderr"].items()
        }
        expected["loglik"] = (expected["n_params"] * np.log(200) - expected["bic"]) / 2
    fit = round_trip(fastem.load(path))
    assert_like(fit.to_dict(), expected)
    assert f"{expected['n_obs']:,} observations" in fit.summary()


def test_a_pickle_of_version_0_3_0_opens_with_pickle_too():
    assert (
        pickle.loads((RELEASED / "covariates.pickle").read_bytes()).loglik == RELEASED_FIGURES["covariates"]["loglik"]
    )


ODD_NAMES = [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 2, 3), Decimal("1.10"), np.datetime64("2021-05-06")]
ODD_FRAME = pd.DataFrame(scenarios.binary_table(), columns=pd.Index(ODD_NAMES, dtype=object))


@pytest.mark.parametrize("path", [RELEASED / "odd_names.fit", STORED / "format_2" / "odd_names.fit"])
def test_stored_names_of_dates_and_decimals_find_their_columns(path):
    fit = fastem.load(path)
    np.testing.assert_array_equal(fit.predict_proba(ODD_FRAME.iloc[:, ::-1]), fit.predict_proba(ODD_FRAME.to_numpy()))


def test_a_file_of_format_version_2_opens_whole():
    fit, expected = fastem.load(STORED / "format_2" / "odd_names.fit"), RELEASED_FIGURES["odd_names"]
    assert fit.items == ODD_NAMES
    assert_like(fit.to_dict(), expected)
    assert "9999.0 in row 7" in fastem.load(STORED / "format_2" / "caution.fit").summary()
    without_rows = fastem.load(STORED / "format_2" / "groups_without_rows.fit")
    assert_like(without_rows.to_dict(), RELEASED_FIGURES["groups_without_rows"])


@pytest.mark.parametrize("scenario", [scenarios.mixed_items, scenarios.columns_of_coins])
def test_stored_fits_of_the_families_of_release_0_7_0_open_whole(scenario):
    case = scenario(np.random.default_rng(0), 120)
    fit, fresh = fastem.load(STORED / "format_2" / f"{scenario.__name__}.fit"), case.fit()
    assert fit.loglik == pytest.approx(case.oracle().loglik(fit.params)) == pytest.approx(fresh.loglik)
    assert fit.model == case.model and fit.summary().splitlines()[3:] == fresh.summary().splitlines()[3:]


def test_a_stored_regression_of_release_0_7_0_opens_whole():
    rng = np.random.default_rng(0)
    rows = {"predictors": rng.normal(size=(90, 2)), "units": np.arange(90) // 2}
    counts = rng.negative_binomial(3, 0.4, 90) * (rows["units"] % 3 > 0)
    fit = fastem.load(STORED / "format_2" / "regression.fit")
    fresh = fastem.PoissonMixture(2, overdispersed=True, fixed={"rates": [0, np.nan]}).fit(counts, **rows)
    assert fit.loglik == pytest.approx(oracle.Regression(counts, **rows).loglik(fit.params))
    assert fit.model == fresh.model and fit.summary().splitlines()[3:] == fresh.summary().splitlines()[3:]


def test_a_file_of_format_version_3_opens_whole():
    responses, rows = scenarios.binary_table(), np.arange(200)
    fresh = fastem.LatentClass(2).fit(responses, groups=rows % 2, varying=[1], clusters=rows // 10, strata=rows // 50)
    fit = fastem.load(STORED / "format_3" / "survey.fit")
    assert (fit.items, fit.design_df) == (fresh.items, 16)
    np.testing.assert_allclose(fit.cov, fresh.cov, atol=1e-7)


def test_the_manifest_and_the_dict_are_strict_json(tmp_path):
    covariates = {Decimal("2.50"): np.sin(np.arange(200)), datetime.date(2020, 1, 1): np.cos(np.arange(200))}
    model = fastem.LatentClass(2, fixed={"probs": np.full((2, 4, 2), np.nan)}, missing={ODD_NAMES[2]: 9})
    fit = model.fit(ODD_FRAME, covariates=covariates)
    fit.save(tmp_path / "fit")
    with np.load(tmp_path / "fit") as stored:
        json.loads(stored["manifest"].tobytes(), parse_constant=pytest.fail)
    back = fastem.load(tmp_path / "fit")
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False)) == back.to_dict() and back.items == fit.items
    np.testing.assert_array_equal(
        back.predict(ODD_FRAME.iloc[:, ::-1], covariates=dict(reversed(covariates.items()))),
        fit.predict(ODD_FRAME, covariates=covariates),
    )


@pytest.mark.skipif(os.name == "nt", reason="modes and links are POSIX's")
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_saving_keeps_a_files_mode_and_links(tmp_path, link):
    (private := tmp_path / "private").touch(0o600)
    link(private, tmp_path / "link")
    fit = COINS.fit([1, 2, 8, 9], tosses=10)
    fit.save(tmp_path / "link")
    assert private.stat().st_mode & 0o777 == 0o600 and private.samefile(tmp_path / "link")
    assert fastem.load(private).loglik == fit.loglik and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_arrays_beside_a_pickled_fit_are_read_as_numpy_reads_them(tmp_path, protocol):
    cube, fit = np.arange(24).reshape(2, 3, 4), COINS.fit([1, 9], 10)
    arrays = [cube.T, cube.transpose(1, 0, 2), cube.transpose(1, 2, 0), cube[0].T.astype(object), cube.astype(">f4")]
    (tmp_path / "all").write_bytes(pickle.dumps([fit, *arrays], protocol))
    for back, array in zip(fastem.load(tmp_path / "all")[1:], arrays, strict=True):
        np.testing.assert_array_equal(back, array)
    (tmp_path / "days").write_bytes(pickle.dumps([fit, cube.astype("M8[D]")], protocol))
    with pytest.raises(ValueError, match="an array of datetime64"):
        fastem.load(tmp_path / "days")


@pytest.mark.extended
def test_any_flipped_bit_in_a_blocks_directory_is_harmless_or_seen(tmp_path):
    settings = {"n": 50, "tosses": 10, "n_replicates": 5, "seed": 1, "interval": "auto", "checkpoint": tmp_path}
    study = fastem.study(COINS, TWO_COINS, **settings)
    whole = (path := tmp_path / "n50-block0.npz").read_bytes()
    entries = [i for i in range(len(whole)) if whole[i : i + 4] == b"PK\x01\x02"]
    for i, bit in itertools.product(range(entries[4], entries[5]), (1, 8, 128)):
        path.write_bytes(whole[:i] + bytes([whole[i] ^ bit]) + whole[i + 1 :])
        assert fastem.study(COINS, TWO_COINS, **settings).summary() == study.summary()
