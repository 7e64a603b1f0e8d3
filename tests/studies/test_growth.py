"""Studies that grow, cross factors, and show their replicates."""

import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import processes
import pytest
import scenarios
from scenarios import TWO_COINS

import fastem

COINS = fastem.BinomialMixture(2)


def lossy(rng, n, n_replicates):
    tosses = rng.binomial(10, 0.8, (n_replicates, n))
    heads = COINS.simulate(TWO_COINS, n, tosses=tosses, n_replicates=n_replicates, seed=rng)
    return {"heads": heads, "tosses": tosses, "sample_weight": np.ones(n, int)}


KINDS = {
    "plain": {"tosses": 10},
    "generate": {"generate": lossy},
    "methods": {"tosses": 10, "methods": {"fit": lambda heads: COINS.fit_many(heads, tosses=10)}},
}


def assert_same(one, other):
    assert one.summary() == other.summary()
    for columns in ("table", "replicates"):
        pd.testing.assert_frame_equal(*(pd.DataFrame(getattr(own, columns)) for own in (one, other)), check_exact=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_grown_study_is_a_fresh_one(kind, tmp_path):
    """Some batches have as many replicates as rows."""

    def run(n, n_replicates, **more):
        return fastem.study(COINS, TWO_COINS, n=n, n_replicates=n_replicates, seed=1, **KINDS[kind], **more)

    pilot = run(50, 60, checkpoint=tmp_path)
    with ThreadPoolExecutor(2) as executor:
        grown = run([40, 50], 130, checkpoint=tmp_path, executor=executor)
    assert_same(grown, run([40, 50], 130))
    assert_same(fastem.load(tmp_path), grown)
    assert_same(run(50, 60, checkpoint=tmp_path), pilot)
    assert_same(fastem.load(tmp_path), grown)
    key = (next(iter(pilot.estimates))[0], 50)
    np.testing.assert_allclose(pilot.estimates[key]["probs[1]"], grown.estimates[key]["probs[1]"][:60], atol=1e-5)


@pytest.mark.slow
@pytest.mark.extended
def test_growing_survives_a_kill(tmp_path):
    settings = {"tosses": 10, "seed": 1, "n": [40, 50], "n_replicates": 40_000}
    pilot = fastem.study(COINS, TWO_COINS, **settings | {"n": 50, "n_replicates": 700}, checkpoint=tmp_path)
    call = (
        f"fastem.study(fastem.BinomialMixture(2), {TWO_COINS}, **{settings}, checkpoint={str(tmp_path)!r}, n_threads=1)"
    )
    with processes.start(f"import fastem; {call}") as process:
        while len(list(tmp_path.glob("*.npz"))) < 3 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    kept = fastem.load(tmp_path).estimates["auto", 50]["probs[0]"]
    assert len(pilot.estimates["auto", 50]["probs[0]"]) < len(kept) < 40_000
    assert_same(
        fastem.study(COINS, TWO_COINS, **settings, checkpoint=tmp_path), fastem.study(COINS, TWO_COINS, **settings)
    )


@pytest.mark.parametrize("source", [{"tosses": 10}, {"generate": lambda rng, n, r: rng.random((r, n))}])
def test_only_what_is_new_is_computed_even_after_a_failure(source, tmp_path):
    seen, fails = [], [True]

    def mean(batch):
        if batch.shape[1] == 30 and fails and fails.pop():
            raise KeyError("interrupted")
        seen.append(len(batch))
        return {"mean": batch.mean(axis=1)}

    def run(n, n_replicates, checkpoint=tmp_path):
        settings = {"n_replicates": n_replicates, "seed": 1, "methods": {"m": mean}, "checkpoint": checkpoint}
        return fastem.study(COINS, TWO_COINS, n=n, **settings, **source)

    run(20, 200)
    with pytest.raises(RuntimeError, match="interrupted"):
        run([20, 30], 500)
    assert "the finished blocks" in fastem.load(tmp_path).summary()
    seen.clear()
    grown = run([20, 30], 500)
    assert sum(seen) == 25 + 300 + 500  # the first checks the method
    assert_same(grown, run([20, 30], 500, None))


def make(gap, tosses, shares):
    return {"truth": {"weights": shares, "probs": [0.5 - gap, 0.5 + gap]}, "tosses": tosses}


def test_a_grid_has_a_column_for_each_factor(tmp_path):
    conditions = fastem.grid(make, gap=[0.2, 0.3], shares={"even": [0.5, 0.5], "odd": [0.2, 0.8]}, tosses=[8, 16])
    study = fastem.study(COINS, conditions=conditions, n=[50, 90], n_replicates=20, seed=1, checkpoint=tmp_path / "a")
    table = pd.DataFrame(study.table).set_index(["gap", "shares", "tosses", "n", "parameter"])
    assert table.loc[(0.3, "odd", 8, 50, "probs[1]"), "truth"] == 0.8 and len(table) == 8 * 2 * 4
    assert "(0.2" not in study.summary() and {"gap", "shares", "tosses"} < study.replicates.keys()
    study.save(tmp_path / "study")
    for path in ("a", "study"):
        assert_same(fastem.load(tmp_path / path), study)

    plt.switch_backend("Agg")
    axes = study.plot()
    assert [ax.get_title() for ax in axes[0]][:2] == ["gap = 0.2, shares = even", "gap = 0.2, shares = odd"]
    assert "probs[0], tosses = 16" in [text.get_text() for text in axes[0, 0].figure.legends[0].get_texts()]
    assert fastem.study(COINS, conditions=conditions, n=50, n_replicates=5, seed=1).plot()[0, 0].get_xlabel() == "gap"
    plt.close("all")
    with pytest.raises(ValueError, match="a column 'method' already"):
        fastem.grid(make, method=[1, 2])
    with pytest.raises(TypeError, match="must list its levels"):
        fastem.grid(make, gap=0.3)


def test_the_table_is_that_of_the_replicates():
    study = fastem.study(fastem.BinomialMixture(1), {"probs": [0.05]}, n=[3, 30], tosses=5, n_replicates=2000, seed=1)
    rows = pd.DataFrame(study.replicates).query("parameter == 'probs[0]'")
    table = pd.DataFrame(study.table).query("parameter == 'probs[0]'").set_index("n")
    assert rows["replicate"].tolist() == [*range(2000)] * 2 and rows["converged"].all()
    by_n, with_interval = rows.groupby("n"), rows.dropna().eval("covers = low <= 0.05 <= high").groupby("n")
    np.testing.assert_allclose(table["median_bias"], by_n["estimate"].median() - 0.05)
    np.testing.assert_allclose(table["coverage"], with_interval["covers"].mean())
    assert table.loc[3, "at_boundary"] == by_n["at_boundary"].mean()[3] == pytest.approx(0.95**15, abs=0.03)
    assert "are on the boundary" in study.summary()


def test_power_and_the_medians_error_are_those_of_theory_and_a_wild_replicate_is_named():
    def estimate(batch):
        wild = np.where(batch == batch.max() if len(batch) == 25 and batch.max() > 3.5 else False, 1e4, batch)
        return {"shift": fastem.Estimates(batch, 1, truth=2), "wild": fastem.Estimates(wild, truth=2)}

    study = fastem.study(
        generate=lambda rng, n, r: rng.normal(2, 1, r), methods={"m": estimate}, n=1, n_replicates=4000, seed=1
    )
    assert study.table["power"][0] == pytest.approx(0.516, abs=0.025)
    assert study.table["median_bias_mcse"][0] == pytest.approx(1.2533 / 4000**0.5, rel=0.25)
    first = np.argmax(study.estimates["m", 1]["wild"])
    assert (
        re.search(rf"wild: .*(replicate|number) {first}\b.* far from the rest", study.summary())
        and "shift:" not in study.summary()
    )


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_each_replicate_may_have_its_own_parameters(scenario):
    rng = np.random.default_rng(0)
    case = scenario(rng, 3000)
    each = [case.random_params(rng) for _ in range(5)]
    stacked = {key: np.array([own[key] for own in each]) for key in each[0]}
    keywords = {"tosses": 10} if isinstance(case.model, fastem.MultinomialMixture) else case.keywords
    n = 3000 if case.data.ndim > 1 or case.keywords else 100_000
    data = case.model.simulate(stacked, n, n_replicates=5, seed=1, **keywords)
    for own, params in zip(data, each, strict=True):
        alone = case.model.simulate(params, n, seed=2, **keywords)
        if isinstance(case.model, fastem.SplitMultinomial):
            np.testing.assert_allclose(own, alone, atol=1000)
        else:
            np.testing.assert_array_less(abs(own.mean(axis=0) - alone.mean(axis=0)), 0.12 * alone.std(axis=0))
    fits = case.model.fit_many(data, **case.keywords, init=stacked, max_iter=0, tol=0)
    scenarios.assert_close(fits.params, stacked, atol=1e-9)
    assert case.model.simulate(fits.params, n, n_replicates=5, **keywords).shape == data.shape


def test_replicates_parameters_may_be_short_shared_or_wrong():
    classes, high = fastem.LatentClass(2), np.array([0.0, 1.0, 1.0])[:, None, None] * np.ones((2, 4))
    z, params = np.zeros(50), {"probs": high, "coef": [[0, 0], [0, 1]]}
    assert classes.simulate(params, 50, covariates=z, n_replicates=3).mean(axis=(1, 2)).tolist() == [0, 1, 1]
    fits = classes.fit_many(
        classes.simulate({"probs": [[0.2] * 4, [0.8] * 4]}, 300, n_replicates=3, seed=1),
        covariates=(three := np.sin(np.arange(300)[:, None] * [1, 2, 3])),
    )
    assert classes.simulate(fits.params, 300, covariates=three, n_replicates=3).shape == (3, 300, 4)
    with pytest.raises(ValueError, match=r"replicate 2 of params\['probs'\]"):
        COINS.simulate({"probs": [[0.1, 0.2], [0.3, 0.4], [0.5, 1.2]]}, 5, tosses=3, n_replicates=3)
