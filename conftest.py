"""`pytest` runs tests/, and `pytest --benchmark` runs bench/ instead."""

from pathlib import Path

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks in bench/ instead of the tests")
    parser.addoption("--save-gate", type=Path, help="with --benchmark: write each job's ratio and passes to this file")
    parser.addoption(
        "--gate", type=Path, help="with --benchmark: fail the jobs that are clearly worse than in this file"
    )


def pytest_configure(config):
    if not config.getoption("markexpr") and config.args_source != config.ArgsSource.ARGS:
        config.option.markexpr = "not extended"


def pytest_ignore_collect(collection_path, config):
    other = Path(__file__).parent / ("tests" if config.getoption("--benchmark") else "bench")
    return collection_path.is_relative_to(other) or None
