"""Executors, memory maps and Dask arrays."""

import os
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import scenarios
from distributed import Client, LocalCluster
from scenarios import TWO_COINS, assert_close, assert_same

import fastem
from fastem.mixture.reading.parted import PartedRows
from fastem.parallel.workers import Workers

COINS = fastem.BinomialMixture(2)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _everything(executor):
    heads = COINS.simulate(TWO_COINS, 300, tosses=10, n_replicates=3000, seed=1)
    one, two = (fastem.BinomialMixture(k).fit(heads[0], tosses=10) for k in (1, 2))
    study = fastem.study(COINS, TWO_COINS, n=[100, 200], tosses=10, n_replicates=6000, seed=1, executor=executor)
    return {
        "many": COINS.fit_many(heads, tosses=10, executor=executor).stderr["probs"],
        "bootstrap": two.bootstrap(3000, seed=1, executor=executor).params["probs"],
        "test": fastem.lr_test(one, two, n_replicates=3000, seed=1, executor=executor).null_statistics,
        "study": study.table["rmse"],
    }


@pytest.mark.extended
@pytest.mark.long
@pytest.mark.slow
def test_workers_change_no_bit(client):
    alone = _everything(None)
    assert_same(_everything(client.get_executor()), alone)
    with ThreadPoolExecutor(3) as threads:
        assert_same(_everything(threads), alone)


def test_tasks_in_flight_are_few_and_single_threaded():
    class Counting(ThreadPoolExecutor):
        most = 0

        def submit(self, *arguments):
            self.most = max(self.most, self._work_queue.qsize())
            return super().submit(*arguments)

    methods = {"threads": lambda heads: {"n": [Workers().n_threads] * len(heads)}}
    with Counting(2) as executor:
        study = fastem.study(
            COINS, TWO_COINS, n=range(5, 45), tosses=3, n_replicates=9, seed=1, methods=methods, executor=executor
        )
    assert (study.table["mean"] == 1).all()
    assert executor.most <= 4


def _beyond_compression(scenario):
    rng = np.random.default_rng(0)
    if scenario is not scenarios.classes:
        return scenario(rng, 60_000)
    truth = {"weights": [0.6, 0.4], "probs": rng.dirichlet([2, 2, 2], (2, 15))}
    responses = fastem.LatentClass(2).simulate(truth, 60_000, seed=1)
    responses[30_000:][rng.random((30_000, 15)) < 0.1] = -1
    responses[:20_000, 0] %= 2  # the first chunk lacks a category
    return scenarios.Scenario(lambda: fastem.LatentClass(2, missing=-1), truth, responses, {}, None)


@pytest.mark.extended
@pytest.mark.slow
@pytest.mark.parametrize("scenario", scenarios.MIXTURES)
def test_a_dask_array_gives_the_same_fit(client, scenario):
    case = _beyond_compression(scenario)
    weights, lazy = (
        np.arange(60_000) // 10_000 % 3,
        da.from_array(case.data, chunks=(10_000, *[2] * (case.data.ndim - 1))),
    )
    fit, expected = (case.model.fit(lazy, **case.keywords, sample_weight=weights), case.fit(sample_weight=weights))
    assert isinstance(fit._solutions[0].data, PartedRows) == (scenario not in (scenarios.coins, scenarios.dice))
    assert (fit.loglik, fit.n_obs) == (pytest.approx(expected.loglik, rel=1e-12), expected.n_obs)
    assert_close(fit.params, expected.params)
    assert_close(fit.stderr, expected.stderr)
    np.testing.assert_array_equal(fit.predict(lazy, **case.keywords), expected.predict(case.data, **case.keywords))


def test_a_bad_row_is_named_across_chunks():
    heads = np.ones(1000, int)
    heads[777] = 11
    with pytest.raises(ValueError, match="row 777 has 11"):
        COINS.fit(da.from_array(heads, chunks=100), tosses=10)


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
def test_a_study_survives_the_death_of_a_worker(client, tmp_path):
    settings = {"n": 200, "tosses": 10, "n_replicates": 120_000, "seed": 1}
    victim, blocks_at_death = min(client.run(os.getpid).values()), []

    def kill():
        while len(list(tmp_path.glob("*.npz"))) < 2:
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        blocks_at_death.append(len(list(tmp_path.glob("*.npz"))))

    threading.Thread(target=kill, daemon=True).start()
    study = fastem.study(COINS, TWO_COINS, **settings, executor=client.get_executor(), checkpoint=tmp_path)
    assert blocks_at_death[0] < len(list(tmp_path.glob("*.npz")))
    assert_same(study.estimates["auto", 200], fastem.study(COINS, TWO_COINS, **settings).estimates["auto", 200])


@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.extended
def test_a_memory_map_is_read_in_blocks(tmp_path, repeats):
    n, rng = 12_000_000, np.random.default_rng(0)
    heads, tosses = (np.memmap(tmp_path / name, np.int32, "w+", shape=n) for name in ("heads", "tosses"))
    tosses[:] = 10 if repeats else rng.integers(10**5, 10**6, n)
    heads[:] = np.round(tosses * rng.choice([0.2, 0.7], n)) + rng.integers(-1, 2, n)
    expected = COINS.fit(np.asarray(heads), tosses=np.asarray(tosses))
    tracemalloc.start()
    try:
        fit, (_, peak) = COINS.fit(heads, tosses=tosses, n_threads=1), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (heads.nbytes + tosses.nbytes) / 2
    assert_close(fit.params, expected.params)


@pytest.mark.parametrize("scenario", [scenarios.classes, scenarios.events])
def test_replicates_in_dask_are_never_whole(scenario):
    cases = [scenarios.with_design(scenario, "groups", np.random.default_rng(seed), 200) for seed in range(12)]
    data, keywords = (
        np.array([case.data for case in cases]),
        {key: np.array([case.keywords[key] for case in cases]) for key in cases[0].keywords},
    )
    model = fastem.LatentClass(2, missing=-1) if scenario is scenarios.classes else cases[0].model
    computed = []

    def count(graph, keys, **options):
        results = dask.get(graph, keys)
        parts = dask.core.flatten(results, container=(list, tuple))
        computed.append(max((len(part) for part in parts if np.ndim(part)), default=0))
        return results

    with dask.config.set(scheduler=count):
        lazy = model.fit_many(da.from_array(data, chunks=(5, 70, 2)), **keywords)
    assert max(computed) <= 5
    assert_close(lazy.params, model.fit_many(data, **keywords).params, atol=0)


def test_a_bad_replicate_in_dask_is_named():
    heads = np.ones((9, 20), int)
    heads[7, 3] = 11
    with pytest.raises(ValueError, match="row 3 of replicate 7"):
        COINS.fit_many(da.from_array(heads, chunks=2), tosses=10)
