"""Where users run it: processes, threads, odd installs, other CPUs and Ctrl-C. Each is tried in a subprocess."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from llvmlite.binding import get_host_cpu_features

import fastem

pytestmark = pytest.mark.slow

PRELUDE = """
import numpy as np, fastem
coins, truth = fastem.BinomialMixture(2), {"weights": [0.4, 0.6], "probs": [0.45, 0.8]}
def work(seed=0):
    tosses = np.arange(100_000) + 20
    return coins.fit(coins.simulate(truth, 100_000, tosses=tosses, seed=1), tosses=tosses, n_threads=2).loglik
"""
# Compiles one pass and no solver, which keeps the tests of a cold cache short.
ONE_PASS = "import fastem; print(fastem.SplitMultinomial(['t', '1-t']).e_step({'t': 0.25}, [1, 0]).loglik)"
LOG_QUARTER = pytest.approx(-1.3862943611198906)


def start(code, cwd=None, **environment):
    environment = {name: str(value) for name, value in {**os.environ, **environment}.items() if value is not None}
    return subprocess.Popen([sys.executable, "-c", code], cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True)


def output(process):
    try:
        text = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == 0, text
    return text


def copy_of_the_package(folder):
    return shutil.copytree(
        Path(fastem.__file__).parent, folder / "fastem", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_importing_loads_nothing_heavy():
    code = "import sys, numba; before = set(sys.modules); import fastem; print(*set(sys.modules) - before)"
    loaded = {name.partition(".")[0] for name in output(start(code)).split()}
    assert loaded - sys.stdlib_module_names <= {"fastem", "numba", "numpy", "cython_runtime"} | {
        name for name in loaded if name[0] == "_"
    }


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


def test_nowhere_to_write_the_cache(tmp_path):
    blocked = copy_of_the_package(tmp_path) / "kernels" / "__pycache__"
    blocked.touch()  # a file where the folder must go stops even root
    assert (
        float(output(start(ONE_PASS, tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR=None)))
        == LOG_QUARTER
    )
    assert not list(tmp_path.rglob("*.kernel"))


def test_cold_processes_together_then_a_truncated_cache(tmp_path):
    processes = [start(ONE_PASS, NUMBA_CACHE_DIR=tmp_path) for _ in range(8)]
    assert [float(output(process)) for process in processes] == [LOG_QUARTER] * 8
    (kernel,) = tmp_path.rglob("*.kernel")
    written = kernel.stat().st_mtime_ns
    assert float(output(start(ONE_PASS, NUMBA_CACHE_DIR=tmp_path))) == LOG_QUARTER
    assert kernel.stat().st_mtime_ns == written
    kernel.write_bytes(kernel.read_bytes()[:5000])
    assert float(output(start(ONE_PASS, NUMBA_CACHE_DIR=tmp_path))) == LOG_QUARTER
    assert kernel.stat().st_size > 5000


def test_an_upgrade_that_changes_a_callee(tmp_path):
    source = copy_of_the_package(tmp_path) / "kernels" / "elementary.py"
    assert float(output(start(ONE_PASS, tmp_path, NUMBA_CACHE_DIR=None))) == LOG_QUARTER
    source.write_text(source.read_text().replace("return where(x > 0.0,", "return 1.0 + where(x > 0.0,"))
    assert float(output(start(ONE_PASS, tmp_path, NUMBA_CACHE_DIR=None))) - 1 == LOG_QUARTER
    assert len(list(tmp_path.rglob("*.kernel"))) == 1


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
def test_older_processors_agree(tmp_path):
    code = """
import numpy as np, fastem
rng = np.random.default_rng(0)
x = rng.random((3000, 12)) < rng.choice([0.3, 0.7], (3000, 1))
for fit in fastem.BinomialMixture(2).fit(x.sum(axis=1), tosses=12), fastem.LatentClass(2).fit(x):
    print(fit.loglik, *fit.params["probs"].ravel())
"""
    # Haswell has AVX2 but not AVX-512, and Nehalem neither.
    processors = ["nehalem", *["haswell"] * get_host_cpu_features().get("avx2", False)]
    others = [start(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=tmp_path) for name in processors]
    expected = [float(number) for number in output(start(code)).split()]
    for process in others:
        assert [float(number) for number in output(process).split()] == pytest.approx(expected, abs=1e-8)


def test_the_kernels_stay_in_bounds(tmp_path):
    arguments = [str(Path(__file__).with_name("test_kernels.py")), "-q", "-p", "no:cacheprovider"]
    code = f"""
import numba, numpy as np, pytest
from fastem.kernels.buffers import block
with pytest.raises(IndexError):  # the check is really on, and covers vector loads
    numba.njit(lambda x: block(x, 0)[3][0])(np.zeros((1, 3, 16)))
raise SystemExit(pytest.main({arguments}))
"""
    assert " passed" in output(start(code, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path))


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
    assert float(at_end) - at_signal < 0.5 * os.cpu_count()
    assert still_works == "True"
