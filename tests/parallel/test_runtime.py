"""Processes, threads and Ctrl-C. Each is tried in a subprocess."""

import signal
import sys
import time

import psutil
import pytest
from processes import output, start

pytestmark = pytest.mark.slow

PRELUDE = """
import numpy as np, fastem
coins, truth = fastem.BinomialMixture(2), {"weights": [0.4, 0.6], "probs": [0.45, 0.8]}
def work(seed=0):
    tosses = np.arange(100_000) + 20
    return coins.fit(coins.simulate(truth, 100_000, tosses=tosses, seed=1), tosses=tosses, n_threads=2).loglik
"""


def test_importing_loads_nothing_heavy():
    code = "import sys, numba; before = set(sys.modules); import fastem; print(*set(sys.modules) - before)"
    loaded = {name.partition(".")[0] for name in output(start(code)).split()}
    assert loaded - sys.stdlib_module_names <= {"fastem", "numba", "numpy", "cython_runtime"} | {
        name for name in loaded if name[0] == "_"
    }


@pytest.mark.extended
def test_fork_spawn_joblib_and_threads(tmp_path):
    (tmp_path / "jobs.py").write_text(PRELUDE)
    code = """
import multiprocessing, joblib
from concurrent.futures import ThreadPoolExecutor
from jobs import work
with ThreadPoolExecutor(4) as threads:
    results = list(threads.map(work, range(8)))
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(2) as pool:
        results += pool.map(work, range(2))
results += joblib.Parallel(2)(joblib.delayed(work)(i) for i in range(2))
print(len(results), len(set(results)))
"""
    assert output(start(code, tmp_path)).split() == ["14", "1"]


@pytest.mark.extended
@pytest.mark.parametrize(
    "call",
    [
        "coins.fit(np.arange(3_000_000), tosses=3_000_000, init=truth, tol=0, max_iter=10**6)",
        "coins.fit_many(coins.simulate(truth, 20, tosses=10, n_replicates=200_000), tosses=10, tol=0)",
        "fastem.study(coins, truth, n=100, tosses=10, n_replicates=10**8, seed=1)",
        "coins.fit(range(11), tosses=10).bootstrap(10**8)",
        "fastem.LatentClass(9).fit(np.random.default_rng(0).integers(0, 3, (200_000, 60)))",
    ],
)
def test_ctrl_c_ends_a_long_call(call):
    code = f"""{PRELUDE}
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
before = work(), coins.fit(range(11), tosses=10, method="em").stderr, fastem.LatentClass(1).fit([[0], [1]])
print("started", flush=True)
try:
    with fastem.parallel.workers.default_threads(2):
        {call}
except KeyboardInterrupt:
    print(time.process_time(), work() == before[0])
"""
    process = start(code)
    assert process.stdout.readline() == "started\n"
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    # Processor time, which a busy machine does not stretch: half a second on each of two threads.
    at_signal = sum(psutil.Process(process.pid).cpu_times()[:2])
    at_end, still_works = output(process).split()
    assert float(at_end) - at_signal < 1
    assert still_works == "True"
