"""The cache of compiled kernels, other processors, and bounds. Each is tried in a subprocess."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features
from processes import output, start

import fastem

pytestmark = [pytest.mark.slow, pytest.mark.extended]

# Compiles one pass and no solver, which keeps the tests of a cold cache short.
ONE_PASS = "import fastem; print(fastem.SplitMultinomial(['t', '1-t']).e_step({'t': 0.25}, [1, 0]).loglik)"
KERNELS_OF_A_PASS = 2  # one binds its arrays, and one runs it
LOG_QUARTER = pytest.approx(-1.3862943611198906)


def copy_of_the_package(folder):
    return shutil.copytree(
        Path(fastem.__file__).parent, folder / "fastem", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_nowhere_to_write_the_cache(tmp_path):
    for module in copy_of_the_package(tmp_path).rglob("__init__.py"):
        (blocked := module.with_name("__pycache__")).touch()  # a file where the folder must go stops even root
    assert (
        float(output(start(ONE_PASS, tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR=None)))
        == LOG_QUARTER
    )
    assert not list(tmp_path.rglob("*.kernel"))


def test_cold_processes_together_then_a_truncated_cache(tmp_path):
    processes = [start(ONE_PASS, NUMBA_CACHE_DIR=tmp_path) for _ in range(8)]
    assert [float(output(process)) for process in processes] == [LOG_QUARTER] * 8
    kernel, _ = sorted(tmp_path.rglob("*.kernel"))
    written = kernel.stat().st_mtime_ns
    assert float(output(start(ONE_PASS, NUMBA_CACHE_DIR=tmp_path))) == LOG_QUARTER
    assert kernel.stat().st_mtime_ns == written
    kernel.write_bytes(kernel.read_bytes()[:5000])
    assert float(output(start(ONE_PASS, NUMBA_CACHE_DIR=tmp_path))) == LOG_QUARTER
    assert kernel.stat().st_size > 5000


def test_an_upgrade_that_changes_a_callee(tmp_path):
    source = copy_of_the_package(tmp_path) / "simd" / "elementary.py"
    assert float(output(start(ONE_PASS, tmp_path, NUMBA_CACHE_DIR=None))) == LOG_QUARTER
    source.write_text(source.read_text().replace("return where(x > 0.0,", "return 1.0 + where(x > 0.0,"))
    assert float(output(start(ONE_PASS, tmp_path, NUMBA_CACHE_DIR=None))) - 1 == LOG_QUARTER
    assert len(list(tmp_path.rglob("*.kernel"))) == KERNELS_OF_A_PASS


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
@pytest.mark.long
def test_older_processors_agree(tmp_path):
    code = """
import numpy as np, fastem
rng = np.random.default_rng(0)
x = rng.random((3000, 12)) < rng.choice([0.3, 0.7], (3000, 1))
coins = [fastem.BinomialMixture(k, overdispersed=k == 1).fit(x.sum(axis=1), tosses=12) for k in (1, 2)]
for fit in *coins, fastem.LatentClass(2).fit(x):
    print(fit.loglik, *fit.params["probs"].ravel())
"""
    # Haswell has AVX2 but not AVX-512, and Nehalem neither.
    processors = ["nehalem", *["haswell"] * get_host_cpu_features().get("avx2", False)]
    others = [start(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=tmp_path) for name in processors]
    expected = [float(number) for number in output(start(code)).split()]
    for process in others:
        assert [float(number) for number in output(process).split()] == pytest.approx(expected, abs=1e-8)


@pytest.mark.long
def test_the_kernels_stay_in_bounds(tmp_path):
    arguments = [
        *(str(Path(__file__).parents[1] / "mixture" / name) for name in ("test_passes.py", "test_tally.py")),
        str(Path(__file__).parents[1] / "families" / "test_regression.py"),
        "-q",
        "-p",
        "no:cacheprovider",
    ]
    code = f"""
import numba, numpy as np, pytest
from fastem.simd.buffers import block
with pytest.raises(IndexError):  # the check is really on, and covers vector loads
    numba.njit(lambda x: block(x, 0)[3][0])(np.zeros((1, 3, 16)))
raise SystemExit(pytest.main({arguments}))
"""
    assert " passed" in output(start(code, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path))


def test_an_upgrade_under_a_running_process_leaves_no_old_code(tmp_path):
    source = copy_of_the_package(tmp_path) / "simd" / "elementary.py"
    upgraded = source.read_text().replace("return where(x > 0.0,", "return 1.0 + where(x > 0.0,")
    upgrade = f"import fastem, pathlib; pathlib.Path({str(source)!r}).write_text({upgraded!r}); "
    assert float(output(start(upgrade + ONE_PASS, tmp_path, NUMBA_CACHE_DIR=None))) == LOG_QUARTER
    assert float(output(start(ONE_PASS, tmp_path, NUMBA_CACHE_DIR=None))) - 1 == LOG_QUARTER


@pytest.mark.long
def test_a_familys_own_helpers_are_part_of_its_cache_key(tmp_path):
    source = copy_of_the_package(tmp_path) / "families" / "multinomial" / "values.py"
    code = "import fastem; print(fastem.BinomialMixture(1).e_step({'probs': [0.25]}, [1], 1).loglik)"
    assert float(output(start(code, tmp_path, NUMBA_CACHE_DIR=None))) == LOG_QUARTER
    source.write_text(source.read_text().replace("log(theta[a, k]) + correction", "log(theta[a, k]) + 0.5"))
    assert float(output(start(code, tmp_path, NUMBA_CACHE_DIR=None))) - 1 == LOG_QUARTER


FACTORY = """
import fastem.simd.compiler as compiler

@compiler.helper
def doubled(x):
    return 2 * x

@compiler.helper
def squared(x):
    return x * x

def make(function, shift):
    @compiler.kernel
    def apply(x):
        return function(x) + shift
    return apply
"""


def test_kernels_from_one_factory_keep_their_own_code(tmp_path):
    (tmp_path / "factory.py").write_text(FACTORY)
    code = "from factory import *; print([make(*each)(5) for each in [(doubled, 0), (squared, 0), (squared, 1)]])"
    for _ in range(2):
        assert output(start(code, tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache")).strip() == "[10, 25, 26]"
    assert len(list(tmp_path.rglob("*.kernel"))) == 3


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_is_told_once_of_compiling_and_a_pipe_never(tmp_path):
    code = ONE_PASS + "; fastem.SplitMultinomial(['t', '1-t']).m_step({'t': [1, 3]})"

    def run(cache, stderr):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / cache)}
        return subprocess.run([sys.executable, "-c", code], env=environment, stderr=stderr, check=True).stderr

    screen, terminal = os.openpty()
    for _ in range(2):  # from an empty cache, and from a full one
        run("first", terminal)
    os.close(terminal)
    assert len(list(tmp_path.rglob("*.kernel"))) == KERNELS_OF_A_PASS + 1
    assert os.read(screen, 1000).decode().count("compiling") == 1
    os.close(screen)
    assert run("second", subprocess.PIPE) == b""


AFTER_COMPILING = """
import gc, runpy, sys, numba, pytest

def compiled():
    dispatchers = [each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher]
    return {each: len(each.signatures) for each in dispatchers if type(each._cache).__name__ == "KernelCache"}

sys.argv = ["fastem", "--compile"]
runpy.run_module("fastem", run_name="__main__")
before = compiled()
assert len(before) > 20 and all(before.values()), before
assert pytest.main([TESTS, "-k", "planted and Poisson", "-q", "-p", "no:cacheprovider"]) == 0
assert compiled() == before
"""


def test_compiling_ahead_leaves_nothing_to_compile():
    tests = str(Path(__file__).parents[1] / "families" / "test_sparse.py")
    assert "Every kernel is compiled" in output(start(AFTER_COMPILING.replace("TESTS", repr(tests))))
