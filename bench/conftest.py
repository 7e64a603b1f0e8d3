"""Each benchmark times fastem beside a reference in the same run, and reports the ratio."""

import functools
import json
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fastem.parallel.workers import default_threads

_FIGURES = {}  # by benchmark
_LEAST_SPEED, _MOST_PASSES = 0.7, 1.15  # as shares of the saved ones
_TURNS, _TURN_SECONDS, _MOST_SECONDS = 5, 0.05, 4


def best_time(function, budget=1.0, clock=time.perf_counter, most=5):
    """The shortest of some runs, and the last result."""
    times, began = [], time.perf_counter()
    while not times or (len(times) < most and time.perf_counter() - began < budget):
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def regressions(figures, saved):
    """Passes do not depend on how busy the machine is, and ratios do so less than times."""
    for name in figures.keys() & saved.keys():
        is_slower = name.startswith("speed") and figures[name] < _LEAST_SPEED * saved[name]
        if is_slower or (name == "passes" and figures[name] > _MOST_PASSES * saved[name]):
            yield f"{name} was {saved[name]:.3g}, and is {figures[name]:.3g}"


@pytest.fixture
def record(request, benchmark):
    """Store figures with the benchmark, show them at the end, and hold them to any gate."""

    def add(**figures):
        benchmark.extra_info.update(figures)
        _FIGURES.setdefault(request.node.name, {}).update(figures)
        if gate := request.config.getoption("--gate"):
            saved = json.loads(gate.read_bytes()).get(request.node.name, {})
            if worse := list(regressions(figures, saved)):
                pytest.fail("; ".join(worse), pytrace=False)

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
    """race(ours, theirs) returns both results. Both get one core, unless `threads` says otherwise.

    They take turns, so that both meet the same load. On one core the ratio is of processor time.
    """

    def run(ours, theirs, against="numpy", threads=1):
        clock = time.process_time if threads == 1 and against in ("numpy", "numba", "reading") else time.perf_counter
        turn = functools.partial(best_time, budget=_TURN_SECONDS, clock=clock, most=200)
        with threadpool_limits(1), default_threads(threads):
            ours()  # compiles
            if against == "numba":
                theirs()
            _, result = timed(ours)
            own, other, began = np.inf, np.inf, time.perf_counter()
            for _ in range(_TURNS):
                seconds, reference = turn(theirs)
                own, other = min(own, turn(ours)[0]), min(other, seconds)
                if time.perf_counter() - began > _MOST_SECONDS:
                    break
        figures = {"ms": 1e3 * own, f"speed_against_{against}": other / own}
        record(**figures, **({"passes": float(np.mean(result.n_passes))} if hasattr(result, "n_passes") else {}))
        return result, reference

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Only the main jobs run, unless a marker or a file is named."""
    if not config.getoption("--benchmark"):
        return
    for item in items:
        if item.path.name not in ("test_defaults.py", "test_fitting.py"):
            item.add_marker("extended")


def pytest_terminal_summary(terminalreporter, config):
    if _FIGURES:
        terminalreporter.section("ratios from this run")
    for name, figures in _FIGURES.items():
        terminalreporter.line(f"{name[5:]:58}" + "  ".join(f"{key} {value:,.3g}" for key, value in figures.items()))
    if _FIGURES and (path := config.getoption("--save-gate")):
        path.write_text(json.dumps(_FIGURES, indent=1))
