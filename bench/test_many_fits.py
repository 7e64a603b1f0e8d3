"""Tests, model choice and studies, on two cores; and what a task and a pass cost on a cluster."""

import time
import warnings

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import fastem

COINS, TRUTH = fastem.BinomialMixture(2), {"weights": [0.4, 0.6], "probs": [0.45, 0.8]}
TWO_CLASSES = {"probs": [[[0.2, 0.8]] * 8, [[0.75, 0.25]] * 8]}

pytestmark = pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning")


@pytest.fixture
def once(timed, record):
    def run(function, warm_up):
        warm_up()
        seconds, result = timed(function)
        record(seconds=seconds)
        return result

    return run


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("data", ["a_million_trials", "500_rows_of_8_items"])
def test_lr_test_of_2_against_3(once, data):
    if data == "a_million_trials":
        heads = COINS.simulate(TRUTH, 10**6, tosses=10, seed=1)
        fits = [fastem.BinomialMixture(k).fit(heads, tosses=10) for k in (2, 3)]
    else:
        responses = fastem.LatentClass(2).simulate(TWO_CLASSES, 500, seed=1)
        fits = [fastem.LatentClass(k).fit(responses) for k in (2, 3)]
    test = once(lambda: fastem.lr_test(*fits, seed=1), lambda: fastem.lr_test(*fits, n_replicates=1))
    assert test.pvalue > 0.01
    assert test.n_unconverged == 0


def test_select_among_8_on_1800_rows_of_12_items(once):
    truth = {"probs": np.random.default_rng(0).dirichlet([1] * 4, (5, 12))}
    responses = fastem.LatentClass(5).simulate(truth, 1800, seed=1)
    with warnings.catch_warnings(action="ignore"):
        selection = once(
            lambda: fastem.select(fastem.LatentClass, responses, n_components=range(1, 9)),
            lambda: fastem.LatentClass(3).fit(responses),
        )
    assert selection.best.model.n_components == 5


def _study(n, n_replicates, **options):
    return fastem.study(COINS, TRUTH, n=n, tosses=10, n_replicates=n_replicates, seed=1, **options)


@pytest.mark.parametrize("n", [10**3, 10**9])
def test_a_study_of_a_million_replicates(once, n):
    study = once(lambda: _study(n, 10**6), lambda: _study(n, 100))
    assert study.table["coverage"] == pytest.approx([0.95] * 4, abs=0.003)


def test_a_study_with_one_start(race):
    heads, start = COINS.simulate(TRUTH, 1000, tosses=10, n_replicates=200_000, seed=1), {"probs": [0.5, 0.6]}
    study, fits = race(
        lambda: _study(1000, 200_000, init=start), lambda: COINS.fit_many(heads, tosses=10, init=start), "fit_many", 2
    )
    assert study.table["emp_se"][2:] == pytest.approx(fits.params["probs"].std(axis=0), rel=0.02)


def test_two_workers_beside_two_threads(timed, record, client):
    _study(1000, 50_000, executor=client.get_executor())
    began = time.perf_counter()
    threaded = _study(1000, 3_500_000, n_threads=2)
    seconds = time.perf_counter() - began
    own, spread = timed(lambda: _study(1000, 3_500_000, executor=client.get_executor()))
    np.testing.assert_array_equal(spread.table["rmse"], threaded.table["rmse"])
    record(seconds=own, speed_against_threads=seconds / own)


def test_the_cost_of_a_task(timed, record, client):
    """Blocks of full size, whose method does nothing: what is left is drawing them, and the executor."""

    def run(executor):
        methods = {"first": lambda heads: dict.fromkeys("abcdefgh", heads[:, 0] / 1)}
        return fastem.study(
            COINS, TRUTH, n=1, tosses=1, n_replicates=5461 * 300, seed=1, methods=methods, executor=executor
        )

    run(client.get_executor())
    own, study = timed(lambda: run(client.get_executor()))
    assert study.table["mean"][0] == pytest.approx(0.66, abs=0.002)
    record(ms_per_task=1e3 * own / 300)


def test_the_cost_of_a_pass_over_dask_chunks(benchmark, record, client):
    tosses = np.arange(400_000) + 10
    heads = da.from_array(COINS.simulate(TRUTH, len(tosses), tosses=tosses, seed=1), chunks=20_000)

    def seconds(max_iter):
        began = time.perf_counter()
        assert COINS.fit(heads, tosses=tosses, init=TRUTH, method="em", tol=0, max_iter=max_iter).n_iter == max_iter
        return time.perf_counter() - began

    seconds(1)
    long = benchmark.pedantic(lambda: seconds(41))
    record(ms_per_chunk_and_pass=1e3 * (long - seconds(1)) / 40 / 20)
