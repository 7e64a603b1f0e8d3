"""Conditions, generators and own estimators."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scenarios import LINKAGE, TWO_COINS, assert_same

import fastem
from fastem import Estimates
from fastem.parallel.tasks import distribute

COINS = fastem.BinomialMixture(2)
SETTINGS = {"n": [60, 200], "tosses": 10, "n_replicates": 700, "seed": 1}


def normal(rng, n, n_replicates):
    return {"x": rng.normal(2, 1, (n_replicates, n)), "note": "passed on"}


def mean(batch):
    x = batch["x"]
    return {"mean": Estimates(x.mean(axis=1), x.std(axis=1, ddof=1) / np.sqrt(x.shape[1]), truth=2)}


def uneven(rng, n, n_replicates):
    tosses = rng.integers(5, 15, (n_replicates, n))
    return {"heads": COINS.simulate(TWO_COINS, n, tosses=tosses, n_replicates=n_replicates, seed=rng), "tosses": tosses}


CONDITIONS = {
    "plain": {},
    "close": {"truth": {"probs": [0.3, 0.6]}, "n": 300, "tosses": 20},
    "rates": {"model": fastem.PoissonMixture(1), "truth": {"rates": [2]}, "tosses": None},
    "uneven": {"generate": uneven},
}


def test_a_condition_depends_on_no_other_and_on_no_workers():
    whole = fastem.study(COINS, TWO_COINS, conditions=CONDITIONS, **SETTINGS)
    assert [key[1:] for key in whole.estimates][:3] == [("plain", 60), ("plain", 200), ("close", 300)]
    assert abs(whole.table["bias"]).max() < 0.02 and whole.table["coverage"][whole.table["emp_se"] > 0].min() > 0.9
    some = {name: CONDITIONS[name] for name in ("uneven", "close")}
    with ThreadPoolExecutor(3) as executor:
        part = fastem.study(COINS, TWO_COINS, conditions=some, executor=executor, **SETTINGS)
    for key, estimates in part.estimates.items():
        assert_same(estimates, whole.estimates[key])


def test_adding_a_condition_computes_only_that_one(tmp_path):
    sizes = []

    def counted(heads):
        sizes.append(heads.shape[1])
        return {"mean": heads.mean(axis=1)}

    def run(*conditions):
        settings = {**SETTINGS, "methods": {"m": counted}, "checkpoint": tmp_path / "store"}
        return fastem.study(COINS, TWO_COINS, conditions={(n, "rows"): {"n": n} for n in conditions}, **settings)

    first = run(11, 12, 13)
    sizes.clear()
    second = run(11, 12, 13, 14)
    assert sizes[0] == 11 and set(sizes[1:]) == {14}  # one stored batch checks the method
    assert_same(second.estimates["m", (12, "rows"), 12], first.estimates["m", (12, "rows"), 12])
    second.save(tmp_path / "saved")
    for back in (fastem.load(tmp_path / "store"), fastem.load(tmp_path / "saved")):
        assert back.summary() == second.summary() and back.estimates.keys() == second.estimates.keys()
    with pytest.raises(ValueError, match="differs in tosses"):
        fastem.study(
            COINS,
            TWO_COINS,
            conditions={(11, "rows"): {"tosses": 9}},
            methods={"m": counted},
            checkpoint=tmp_path / "store",
            **SETTINGS,
        )


def test_a_changed_generator_is_refused(tmp_path):
    settings = {"n": 20, "n_replicates": 30, "seed": 1, "methods": {"m": mean}, "checkpoint": tmp_path / "store"}
    assert fastem.study(generate=normal, **settings).summary() == fastem.study(generate=normal, **settings).summary()
    with pytest.raises(ValueError, match="another version of generate"):
        fastem.study(generate=lambda rng, n, r: {"x": rng.normal(3, 1, (r, n))}, **settings)
    with pytest.raises(RuntimeError, match=r"generate failed at n=20.* 25 replicates along the first axis"):
        fastem.study(generate=lambda rng, n, r: np.zeros(n), **settings | {"checkpoint": None})


def test_each_estimate_gets_the_measures_that_its_fields_allow():
    def method(heads):
        fits = COINS.fit_many(heads, tosses=10).aligned_to({"probs": [0.8, 0.45]})
        low, high = np.moveaxis(fits.confint(method="wald")["probs"], -1, 0)
        some = np.where(heads[:, 0] % 4, fits.params["probs"][:, 0], np.nan)
        return {
            "probs": Estimates(fits.params["probs"], low=low, high=high),
            "weights[0]": fits.shares[:, 0],
            "own": Estimates(some, 0.01, truth=0.8),
            "bic": fits.bic,
        }

    truth, settings = {"weights": [0.6, 0.4], "probs": [0.8, 0.45]}, {**SETTINGS, "n": 200}
    study = fastem.study(
        COINS, truth, methods={"own": method, "fit": lambda heads: COINS.fit_many(heads, tosses=10)}, **settings
    )
    own, fit = (pd.DataFrame(study.table).set_index(["method", "parameter"]).loc[name] for name in ("own", "fit"))
    for name in ("truth", "bias", "rmse", "coverage"):
        assert own.loc["probs[0]", name] == pytest.approx(fit.loc["probs[0]", name])
    assert own.loc["weights[0]", "bias"] == pytest.approx(fit.loc["weights[0]", "bias"])
    assert own.loc[["weights[0]", "bic"], ["coverage", "model_se", "has_interval"]].isna().all(axis=None)
    values = study.estimates["own", 200]["own"]
    assert own.loc["own", ["failed", "model_se"]].tolist() == pytest.approx([np.isnan(values).mean(), 0.01])
    assert own.loc["own", "coverage"] == (abs(values - 0.8) < 0.0195996).sum() / np.isfinite(values).sum()


@pytest.mark.parametrize("keyword", ["groups", "covariates"])
def test_a_design_can_be_studied(keyword):
    truth = (
        {"coef": [[0, 0], [-1, 0.5]]} if keyword == "covariates" else {"weights": [[0.3, 0.7], [0.6, 0.4], [0.5, 0.5]]}
    )
    design = {keyword: np.arange(400) % 3 + (np.linspace(0, 1, 400) if keyword == "covariates" else 0)}
    settings = {"n": 400, "tosses": 10, "n_replicates": 500, "seed": 1, "interval": "auto", **design}
    table = fastem.study(COINS, {**truth, "probs": [0.7, 0.3]}, **settings).table
    varies = table["emp_se"] > 0
    assert (abs(table["bias"]) <= 0.2 * table["emp_se"]).all() and table["coverage"][varies] == pytest.approx(
        0.95, abs=0.03
    )
    ignoring = {"plain": lambda heads: COINS.fit_many(heads, tosses=10)}
    table = fastem.study(COINS, {**truth, "probs": [0.7, 0.3]}, methods=ignoring, **settings).table
    assert np.isnan(table["truth"][:2]).all() and abs(table["bias"][2:]).max() < 0.005


def test_allocations_may_have_equal_totals():
    model = fastem.SplitMultinomial([LINKAGE, ["t", "1 - t"]])
    table = fastem.study(model, {"t": 0.4}, n=[(180, 20), (20, 180)], n_replicates=500, seed=1).table
    assert table["allocation"].tolist() == ["180+20", "20+180"] and table["emp_se"][0] > table["emp_se"][1]


def test_short_tasks_go_in_groups():
    groups = []

    class Counting(ThreadPoolExecutor):
        def submit(self, run, function, group, ticket):
            groups.append(len(group))
            return super().submit(run, function, group, ticket)

    with Counting(2) as executor:
        results = dict(distribute(executor, lambda i, workers: i * i, lambda i: (i,), [0] * 1000))
    assert results == {i: i * i for i in range(1000)}
    assert groups[0] == groups[-1] == 1 and len(groups) < 50
