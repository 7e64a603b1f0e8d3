"""Each benchmark times fastem beside a reference in the same run, and reports the ratio."""

import time

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fastem.parallel.workers import default_threads

_LINES = []


def best_time(function, budget=1.0):
    """The shortest of up to five runs, and the last result."""
    times, began = [], time.perf_counter()
    while not times or (len(times) < 5 and time.perf_counter() - began < budget):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


@pytest.fixture
def record(request, benchmark):
    """Store figures with the benchmark, and show them at the end."""

    def add(**figures):
        benchmark.extra_info.update(figures)
        _LINES.append(
            f"{request.node.name[5:]:58}" + "  ".join(f"{name} {value:,.3g}" for name, value in figures.items())
        )

    return add


@pytest.fixture
def timed(benchmark):
    """timed(function) gives its shortest time and its result, also under --benchmark-disable."""

    def run(function, rounds=1):
        began = time.perf_counter()
        result = benchmark.pedantic(function, rounds=rounds)
        return benchmark.stats["min"] if benchmark.stats else time.perf_counter() - began, result

    return run


@pytest.fixture
def race(timed, record):
    """race(ours, theirs) returns both results. Both get one core, unless `threads` says otherwise."""

    def run(ours, theirs, against="numpy", threads=1):
        with threadpool_limits(1), default_threads(threads):
            first, _ = best_time(ours, 0)  # compiles
            once = min(first, best_time(ours, 0)[0]) if first < 10 else first
            own, result = timed(ours, rounds=int(np.clip(0.5 / once, 1, 200)))
            seconds, reference = best_time(theirs)
        figures = {"ms": 1e3 * own, f"speed_against_{against}": seconds / own}
        record(**figures, **({"passes": float(np.mean(result.n_passes))} if hasattr(result, "n_passes") else {}))
        return result, reference

    return run


def pytest_terminal_summary(terminalreporter):
    if _LINES:
        terminalreporter.section("ratios from this run")
    for line in _LINES:
        terminalreporter.line(line)
