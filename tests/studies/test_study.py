"""Simulation studies and their checkpoints."""

import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import LINKAGE, TWO_COINS
from scipy import special

import fastem
from fastem import BinomialMixture

COINS = BinomialMixture(2)
SETTINGS = {"n": [100, 400], "tosses": 10, "n_replicates": 6000, "seed": 1}
VERSION_1 = Path(__file__).parents[1] / "stored" / "checkpoint_v1"


def assert_same_table(left, right):
    assert list(left.table) == list(right.table)
    for name, column in left.table.items():
        np.testing.assert_array_equal(column, right.table[name])


def test_the_table_follows_its_definitions():
    batches = []

    def fit(heads):
        batches.append(BinomialMixture(1).fit_many(heads, tosses=10))
        return batches[-1]

    study = fastem.study(
        BinomialMixture(1), {"probs": [0.1]}, n=3, tosses=10, n_replicates=500, seed=1, methods={"one": fit}
    )
    estimates, errors = np.hstack([[own.params["probs"][:, 0], own.stderr["probs"][:, 0]] for own in batches])
    np.testing.assert_array_equal(study.estimates["one", 3]["probs[0]"], estimates)
    p, se = estimates[estimates > 0], errors[estimates > 0]
    coverage = np.mean(abs(special.logit(p) - special.logit(0.1)) < 1.959964 * se / (p * (1 - p)))
    spread, squares = estimates.std(ddof=1), (estimates - 0.1) ** 2
    expected = {
        "bias": estimates.mean() - 0.1,
        "bias_mcse": spread / np.sqrt(500),
        "emp_se": spread,
        "emp_se_mcse": spread / np.sqrt(2 * 499),
        "model_se": np.sqrt(np.mean(se**2)),
        "model_se_mcse": np.sqrt(np.var(se**2, ddof=1) / (4 * len(se) * np.mean(se**2))),
        "rmse": np.sqrt(squares.mean()),
        "rmse_mcse": np.sqrt(squares.var(ddof=1) / (4 * 500 * squares.mean())),
        "coverage": coverage,
        "coverage_mcse": np.sqrt(coverage * (1 - coverage) / len(se)),
        "converged": 1,
        "has_interval": len(se) / 500,
    }
    assert len(se) < 500
    assert {name: study.table[name][1] for name in expected} == pytest.approx(expected)
    assert pd.DataFrame(study.table).shape == pl.DataFrame(study.table).shape == (2, 25)


@pytest.mark.parametrize(
    ("scenario", "design"),
    [
        (scenarios.coins, {"n": 1000, "tosses": 10}),
        (scenarios.coins, {"n": 10**12, "tosses": 10}),
        (scenarios.ragged_coins, {"n": 300, "tosses": np.arange(300) + 50}),
        (scenarios.dice, {"n": 600, "tosses": 8}),
        (scenarios.dice, {"n": 400, "tosses": 40}),
        (scenarios.classes, {"n": 4000}),
        (scenarios.tree, {"n": [(2000, 1000)]}),
    ],
)
def test_estimates_are_unbiased_and_intervals_cover(scenario, design):
    case = scenario(np.random.default_rng(0), 10)
    table = fastem.study(case.model, case.truth, n_replicates=500, seed=1, **design).table
    assert np.all(abs(table["bias"]) < 4 * table["bias_mcse"])
    assert np.all(abs(table["coverage"] - 0.95) < 0.04)
    np.testing.assert_allclose(table["model_se"], table["emp_se"], rtol=0.12)


def test_equal_weights_do_not_switch_labels():
    truth = {"probs": [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]}
    assert (
        fastem.study(fastem.MultinomialMixture(2), truth, n=300, tosses=10, n_replicates=300, seed=1)
        .table["rmse"]
        .max()
        < 0.04
    )


@pytest.mark.parametrize("tosses", [10, 5000, np.arange(100) % 3 + 8, np.arange(100) * 7 + 5])
def test_data_depend_only_on_the_seed_n_and_the_index(tosses):
    methods = {"auto": lambda heads: COINS.fit_many(heads, tosses=tosses)}
    plain = fastem.study(COINS, TWO_COINS, n=100, tosses=tosses, n_replicates=50, seed=1)
    sizes = [100] if np.ndim(tosses) else [70, 100]
    longer = fastem.study(COINS, TWO_COINS, n=sizes, tosses=tosses, n_replicates=80, seed=1, methods=methods)
    for name, values in plain.estimates["auto", 100].items():
        np.testing.assert_allclose(longer.estimates["auto", 100][name][:50], values, atol=1e-7)


def test_other_models_and_plain_numbers():
    methods = {"one": lambda x: BinomialMixture(1).fit_many(x, tosses=10), "first": lambda x: {"heads": x[:, 0]}}
    study = fastem.study(COINS, TWO_COINS, n=50, tosses=10, n_replicates=2000, seed=1, methods=methods)
    assert study.table["parameter"].tolist() == ["weights[0]", "probs[0]", "heads"]
    assert np.all(abs(study.table["mean"] - [1, 0.66, 6.6]) <= 4 * study.table["mean_mcse"])
    assert np.isnan(study.table["bias"]).all()
    assert "first" in study.summary()


def test_a_category_that_a_batch_lacks():
    truth = {"probs": [[[0.5, 1e-9, 0.5 - 1e-9]]]}
    methods = {"free": fastem.LatentClass(1).fit_many}
    table = fastem.study(fastem.LatentClass(1), truth, n=50, n_replicates=100, seed=1, methods=methods).table
    assert table["mean"][1:] == pytest.approx([0.5, 0, 0.5], abs=0.03)


def test_a_failing_method_is_named_and_finished_blocks_are_kept(tmp_path):
    calls = []

    def mean(heads):
        calls.append(heads.shape)
        if heads.shape == (539, 400) and calls.count(heads.shape) == 1:
            raise KeyError("oops")
        return {"mean": heads.mean(axis=1)}

    arguments = {**SETTINGS, "methods": {"mean": mean}}
    with pytest.raises(RuntimeError, match=r"'mean' failed at n=400, replicates 5461 to 5999.*oops") as caught:
        fastem.study(COINS, TWO_COINS, **arguments, checkpoint=tmp_path)
    assert isinstance(caught.value.__cause__, KeyError)
    assert len(caught.value.partial.estimates["mean", 400]["mean"]) == 5461
    n_calls, resumed = len(calls), fastem.study(COINS, TWO_COINS, **arguments, checkpoint=tmp_path)
    assert calls[n_calls:] == [calls[0], (539, 400)]  # a stored batch as a check, and the missing one
    assert_same_table(resumed, fastem.study(COINS, TWO_COINS, **arguments))


@pytest.mark.slow
@pytest.mark.extended
def test_a_killed_study_resumes_to_the_bit(tmp_path):
    settings = {**SETTINGS, "n_replicates": 40_000}
    whole = fastem.study(COINS, TWO_COINS, **settings)
    stored = {**settings, "checkpoint": str(tmp_path), "n_threads": 1}
    call = f"import fastem; fastem.study(fastem.BinomialMixture(2), {TWO_COINS}, **{stored})"
    with subprocess.Popen([sys.executable, "-c", call]) as process:
        while len(list(tmp_path.glob("*.npz"))) < 3 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    block = next(tmp_path.glob("*.npz"))
    (tmp_path / "half.draft").write_bytes(block.read_bytes()[:999])
    block.write_bytes(block.read_bytes()[:999])  # as a failing disk might leave it
    assert_same_table(fastem.study(COINS, TWO_COINS, **settings, checkpoint=tmp_path), whole)


@pytest.mark.parametrize("change", [{"seed": 2}, {"tosses": 9}, {"tol": 1e-6}])
def test_another_studys_store_is_refused_untouched(tmp_path, change):
    settings = {**SETTINGS, "n_replicates": 10, "checkpoint": tmp_path}
    fastem.study(COINS, TWO_COINS, **settings)
    before = {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"another study, which differs in {next(iter(change))}"):
        fastem.study(COINS, TWO_COINS, **settings | change)
    assert before == {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in tmp_path.iterdir()}


def test_other_files_are_not_taken_for_a_store(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(ValueError, match="not the store of a study"):
            fastem.study(COINS, TWO_COINS, **SETTINGS, checkpoint=path)


def test_a_version_1_store_opens_whole_and_resumes(tmp_path):
    store, model = shutil.copytree(VERSION_1, tmp_path / "store"), fastem.SplitMultinomial(LINKAGE)
    methods = {"fit": model.fit_many, "share": lambda counts: {"last": counts[:, 3] / counts.sum(axis=1)}}
    settings = {"n": [50, 200], "n_replicates": 5, "seed": 1, "methods": methods, "checkpoint": store}
    whole = fastem.study(model, {"t": 0.6}, **settings)
    assert whole.table["parameter"].tolist() == ["t", "t", "last", "last"]
    assert "0.1.0" not in whole.heading
    (store / "n200-block0.npz").unlink()
    resumed = fastem.study(model, {"t": 0.6}, **settings)
    assert "fastem 0.1.0" in resumed.summary()
    for study in (whole, resumed):
        assert study.table["mean"] == pytest.approx([0.6165135521, 0.5979257923, 0.156, 0.153], abs=1e-9)


def test_a_corrected_method_is_refused_untouched(tmp_path):
    settings = {**SETTINGS, "checkpoint": tmp_path}
    fastem.study(COINS, TWO_COINS, **settings, methods={"rate": lambda heads: {"p": heads.mean(axis=1)}})
    min(tmp_path.glob("*.npz")).unlink()
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="another version of method 'rate'"):
        fastem.study(COINS, TWO_COINS, **settings, methods={"rate": lambda heads: {"p": heads.mean(axis=1) / 10}})
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}


@pytest.mark.parametrize("attempt", range(10))
def test_of_two_studies_that_start_on_one_store_one_is_refused(tmp_path, attempt):
    together = threading.Barrier(2)

    def run(seed):
        together.wait()
        return fastem.study(COINS, TWO_COINS, n=50, tosses=10, n_replicates=10, seed=seed, checkpoint=tmp_path / "s")

    with ThreadPoolExecutor(2) as pool:
        errors = [future.exception() for future in [pool.submit(run, seed) for seed in (1, 2)]]
    assert errors.count(None) == 1
    assert "belongs to another study" in str(errors[0] or errors[1])


def test_a_nan_is_counted_and_the_rest_are_used():
    methods = {"count": lambda heads: {"i": np.append(np.nan, np.arange(1, 20))}}
    study = fastem.study(COINS, TWO_COINS, n=20, tosses=10, n_replicates=20, seed=1, methods=methods)
    assert (study.table["mean"][0], study.table["failed"][0]) == (10, 0.05)
    assert "i: replicate 0 is left out, having failed" in study.summary()


def test_coverage_is_that_of_the_chosen_interval():
    coin, settings = BinomialMixture(1), {"n": 10, "tosses": 5, "n_replicates": 2000, "seed": 1}
    wald, auto = (fastem.study(coin, {"probs": [0.01]}, **settings, interval=kind) for kind in ("wald", "auto"))
    assert wald.table["has_interval"][-1] == pytest.approx(1 - 0.99**50, abs=0.03)
    assert auto.table["has_interval"][-1] == 1
    assert "profile" not in wald.heading
    assert "profile" in auto.heading
