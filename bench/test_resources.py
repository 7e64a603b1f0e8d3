"""Threads, start-up, memory and the price of the default search."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import baselines
import numpy as np
import pytest
from scipy import sparse

import fastem

COINS, TRUTH = fastem.BinomialMixture(2), {"weights": [0.4, 0.6], "probs": [0.45, 0.8]}
FIRST_FIT = "import fastem; assert fastem.BinomialMixture(2).fit([5, 9, 8, 4, 7] * 99, tosses=10).converged"
ONE_LINE_KERNEL = "import numba\n@numba.njit(cache=True)\ndef double(x):\n    return 2 * x\nassert double(2) == 4"


def _items(n, n_items=40, n_components=5):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([3, 3], (n_components, n_items))
    return baselines.draw_items(rng, truth, n), truth


def _jobs(name):
    if name == "trials":
        heads = COINS.simulate(TRUTH, 300_000_000, tosses=10, dtype="uint8", seed=1)
        return lambda threads: COINS.fit(heads, tosses=10, n_threads=threads)
    if name == "unequal_trials":
        tosses = np.arange(2_000_000) + 10
        heads = COINS.simulate(TRUTH, len(tosses), tosses=tosses, seed=1)
        return lambda threads: COINS.fit(
            heads, tosses=tosses, init=TRUTH, method="em", tol=0, max_iter=30, n_threads=threads
        )
    if name == "many_fits":
        heads = COINS.simulate(TRUTH, 200, tosses=10, n_replicates=300_000, dtype="uint8", seed=1)
        return lambda threads: COINS.fit_many(heads, tosses=10, init=TRUTH, n_threads=threads)
    responses, truth = _items(500_000)
    return lambda threads: fastem.LatentClass(5).fit(responses, init={"probs": truth}, n_threads=threads)


@pytest.mark.parametrize("job", ["trials", "unequal_trials", "items", "many_fits"])
def test_a_second_thread(race, job):
    fit = _jobs(job)
    two, one = race(lambda: fit(2), lambda: fit(1), against="one_thread")
    np.testing.assert_array_equal(two.params["probs"], one.params["probs"])


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_a_first_fit_in_a_new_process(race, tmp_path, cache):
    def run(script, folder):
        return subprocess.run([sys.executable, script], env={**os.environ, "NUMBA_CACHE_DIR": str(folder)}, check=True)

    (tmp_path / "fit.py").write_text(FIRST_FIT)
    (tmp_path / "kernel.py").write_text(ONE_LINE_KERNEL)
    run(tmp_path / "kernel.py", tmp_path)
    race(
        lambda: run(tmp_path / "fit.py", tmp_path if cache == "warm" else tempfile.mkdtemp(dir=tmp_path)),
        lambda: run(tmp_path / "kernel.py", tmp_path),
        against="a_cached_one_line_kernel",
    )


@pytest.mark.parametrize("job", ["a_billion_trials", "a_million_rows_of_items"])
def test_memory_beyond_the_input(benchmark, record, job):
    if job == "a_billion_trials":
        model, data, keywords = COINS, COINS.simulate(TRUTH, 10**9, tosses=10, dtype="uint8", seed=1), {"tosses": 10}
    else:
        model, data, keywords = fastem.LatentClass(5), _items(10**6)[0], {}
    model.fit(data[:100_000], **keywords)
    tracemalloc.start()
    fit = benchmark.pedantic(lambda: model.fit(data, **keywords))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged
    record(megabytes=peak / 1e6, share_of_input=peak / data.nbytes, passes=fit.n_passes)


@pytest.mark.parametrize(("n_items", "n_components"), [(40, 8), (24, 3)])
def test_default_starts_on_a_million_rows(race, n_items, n_components):
    responses, model = _items(10**6, n_items, n_components)[0], fastem.LatentClass(n_components)
    searched, single = race(lambda: model.fit(responses), lambda: model.fit(responses, n_starts=1), against="one_start")
    assert searched.loglik >= single.loglik - 1e-5


def test_building_a_tree_of_31_parameters(timed, record):
    leaves, names = [[]], iter(range(31))
    for _ in range(5):
        leaves = [
            [*leaf, branch] for leaf, i in zip(leaves, names, strict=False) for branch in (f"x{i}", f"(1 - x{i})")
        ]
    cells = [" + ".join(map("*".join, leaves[i::4])) for i in range(4)]
    seconds, model = timed(lambda: fastem.SplitMultinomial(cells), rounds=20)
    assert len(model.split["0"]) == 8
    record(ms=1e3 * seconds)


def test_the_default_fit_of_100_000_documents(timed, record):
    rng, n_words = np.random.default_rng(0), 30_000
    topics = rng.gamma(2, size=(20, n_words)) / np.arange(1, n_words + 1)
    words = np.concatenate([rng.choice(n_words, 5000 * 150, p=topic / topic.sum()) for topic in topics]).astype(
        np.int32
    )
    counts = sparse.csr_array((np.ones(len(words)), (np.arange(len(words), dtype=np.int32) // 150, words)))
    tracemalloc.start()
    try:
        seconds, fit = timed(lambda: fastem.MultinomialMixture(20).fit(counts))
        record(seconds=seconds, input_mb=12e-6 * counts.nnz, mb_beyond=1e-6 * tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(fit.shares, 0.05, atol=1e-3)
