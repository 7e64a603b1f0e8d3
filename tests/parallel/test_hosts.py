"""The places where fastem runs: consoles, containers, daemons and clusters."""

import pickle
import sys
import threading

import dask.array as da
import numpy as np
import pytest
import scenarios
from distributed import Client
from processes import output, start
from scenarios import TWO_COINS, assert_close

import fastem
import fastem.sklearn
from fastem.parallel.workers import cpu_quota

COINS = fastem.BinomialMixture(2)
HEADS = COINS.simulate(TWO_COINS, 300, tosses=10, seed=1)
MANY = "fastem.BinomialMixture(2).fit_many(np.random.default_rng(0).integers(11, size=(9000, 40)), 10{})"


def test_every_report_is_ascii():
    one, two = (fastem.BinomialMixture(k).fit(HEADS, 10) for k in (1, 2))
    reports = [
        two,
        two.goodness_of_fit(),
        two.goodness_of_fit(9),
        two.bootstrap(5),
        fastem.lr_test(one, two, n_replicates=9),
    ]
    reports += [fastem.select(fastem.BinomialMixture, HEADS, tosses=10, n_components=[1, 2, 3])]
    reports += [fastem.study(COINS, TWO_COINS, n=50, tosses=10, n_replicates=5, seed=1)]
    assert all(str(each).isascii() for each in reports)


@pytest.mark.parametrize("progress", [None, True])
def test_no_stderr(monkeypatch, progress):
    monkeypatch.setattr(sys, "stderr", None)
    assert COINS.fit(HEADS, 10, progress=progress).converged


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
@pytest.mark.extended
def test_a_limit_on_threads_is_respected(setting):
    code = f"import threading, fastem, numpy as np; {MANY.format(', progress=False')}; print(threading.active_count())"
    assert output(start(code, **{setting: 1})) == "1\n"


def test_prediction_keeps_the_threads_of_its_fit(monkeypatch):
    fit = COINS.fit(HEADS, 10, n_threads=1)
    monkeypatch.setattr("concurrent.futures.ThreadPoolExecutor.submit", None)
    monkeypatch.setattr(threading.Thread, "start", None)
    assert len(fit.predict(np.resize(HEADS, 3_000_000), tosses=10)) == 3_000_000


@pytest.mark.slow
def test_a_thread_may_outlive_the_script():
    late = f"lambda: (threading.main_thread().join(), print(len({MANY.format(', n_threads=2')})))"
    assert output(start(f"import threading, fastem, numpy as np; threading.Thread(target={late}).start()")) == "9000\n"


@pytest.mark.slow
def test_numba_switched_off_is_named():
    code = "try:\n import fastem; fastem.BinomialMixture(1).fit([1], 2)\nexcept Exception as error:\n print(error)"
    assert "NUMBA_DISABLE_JIT" in output(start(code, NUMBA_DISABLE_JIT=1))


@pytest.mark.extended
@pytest.mark.slow
@pytest.mark.long
def test_other_cache_classes_in_numba_cost_only_the_cache():
    code = "import numba.core.caching as c; del c.CompileResultCacheImpl; import fastem;"
    code += "print(fastem.BinomialMixture(1).e_step({'probs': [0.5]}, [1], 1).loglik)"
    assert float(output(start(code))) == pytest.approx(np.log(0.5))


@pytest.mark.slow
def test_a_cluster_runs_a_failed_study_anew_and_its_fits_outlive_it(tmp_path):
    def method(heads):
        return {"answer": np.full(len(heads), float((tmp_path / "answer").read_text()))}

    case = scenarios.ragged_coins(np.random.default_rng(0), 80_000)
    settings = {"n": 20, "tosses": 10, "n_replicates": 5, "seed": 1, "methods": {"read": method}}
    with Client(processes=False, dashboard_address=None, n_workers=1) as client:
        with pytest.raises(RuntimeError, match="FileNotFoundError") as kept:
            fastem.study(COINS, TWO_COINS, **settings, executor=client.get_executor())
        (tmp_path / "answer").write_text("42")
        for executor in (client.get_executor(), client):
            assert fastem.study(COINS, TWO_COINS, **settings, executor=executor).table["mean"] == [42], kept
        fit = case.model.fit(da.from_array(case.data, chunks=20_000), **case.keywords, init=case.truth)
    assert "converged" in str(fit).lower()
    assert_close(pickle.loads(pickle.dumps(fit)).stderr, case.fit(init=case.truth).stderr, atol=1e-8)


def test_the_score_ignores_an_impossible_row_of_no_weight():
    estimator = fastem.sklearn.BinomialMixture(1, tosses=3).fit([[0], [0]])
    with pytest.warns(RuntimeWarning, match="No component"):
        assert estimator.score([[0], [2]], sample_weight=[1, 0]) == 0


@pytest.mark.parametrize(("limit", "cores"), [("150000 100000", 2), ("max 100000", None)])
def test_a_containers_quota(tmp_path, limit, cores):
    (tmp_path / "cpu.max").write_text(limit)
    assert cpu_quota(str(tmp_path)) == cores
