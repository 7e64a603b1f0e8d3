"""What it costs to read a fit, against making it."""

import tracemalloc

import numpy as np
import pytest

import fastem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLASSES = fastem.LatentClass(2)


def _grouped(n_groups):
    rng = np.random.default_rng(0)
    groups, truth = rng.integers(n_groups, size=30 * n_groups), {"probs": [[0.8] * 6, [0.2] * 6]}
    truth["weights"] = rng.dirichlet([3, 3], n_groups)
    return CLASSES.simulate(truth, len(groups), groups=groups, seed=1), groups


def _job(name):
    """How to fit, and what to read of the result."""
    rng = np.random.default_rng(0)
    if name == "table_of_1000_groups":
        responses, groups = _grouped(1000)
        return lambda: CLASSES.fit(responses, groups=groups), lambda fit: fit.table
    if name == "table_of_100_raters":
        raters, accuracy = fastem.LatentClass(3), rng.uniform(0.6, 0.95, (100, 1))
        ratings = raters.simulate({"probs": np.where(np.eye(3)[:, None], accuracy, (1 - accuracy) / 2)}, 800, seed=1)
        ratings = np.where(rng.random(ratings.shape) < 0.1, ratings, np.nan)
        return lambda: raters.fit(ratings), lambda fit: fit.table
    if name == "pairs_of_200_items":
        responses = CLASSES.simulate({"probs": rng.uniform(0.2, 0.8, (2, 200))}, 2000, seed=1)
        return lambda: CLASSES.fit(responses), lambda fit: fit.local_dependence()
    if name == "tests_of_2000_coin_fits":
        coins = fastem.BinomialMixture(2)
        heads = coins.simulate({"probs": [0.45, 0.8]}, 200, tosses=10, n_replicates=2000, seed=1)
        return lambda: coins.fit_many(heads, tosses=10), lambda fits: fits.goodness_of_fit()
    if name in ("entropies_of_2000_coin_fits", "sandwiches_of_2000_coin_fits"):
        fit, _ = _job("tests_of_2000_coin_fits")
        return fit, lambda fits: fits.entropy if "entropies" in name else fits.confint(method="sandwich")
    if name == "intervals_of_20_fits_with_zeros":
        classes = fastem.LatentClass(3)
        responses = classes.simulate({"probs": rng.dirichlet([0.7] * 3, (3, 14))}, 350, n_replicates=20, seed=1)
        return lambda: classes.fit_many(responses), lambda fits: fits.confint()
    if name == "20_bootstraps_of_60000_rows":
        responses = CLASSES.simulate({"probs": rng.uniform(0.2, 0.8, (2, 30))}, 60_000, seed=1)
        return lambda: CLASSES.fit(responses), lambda fit: fit.bootstrap(20, seed=1)
    classes, probs = fastem.LatentClass(3), [[0.8] * 8, [0.8] * 4 + [0.2] * 4, [0.2] * 8]
    responses, outcome = classes.simulate({"probs": probs}, 500, n_replicates=400, seed=1), rng.normal(size=(400, 500))
    return lambda: classes.fit_many(responses), lambda fits: fits.outcome_means(responses, outcome=outcome)


@pytest.mark.parametrize(
    "job",
    [
        "table_of_1000_groups",
        "table_of_100_raters",
        "pairs_of_200_items",
        "tests_of_2000_coin_fits",
        "means_of_400_fits",
        "entropies_of_2000_coin_fits",
        "sandwiches_of_2000_coin_fits",
        "intervals_of_20_fits_with_zeros",
        "20_bootstraps_of_60000_rows",
    ],
)
def test_reading(race, job):
    fit, read = _job(job)
    fitted = fit()
    race(lambda: read(type(fitted)(fitted._solutions)), fit, against="the_fit")  # a copy has cached nothing


def test_groups_in_any_order(race):
    responses, groups = _grouped(2000)
    order, weights = np.argsort(groups), np.random.default_rng(0).uniform(1, 2, len(groups))

    def fit(rows):  # sampling weights keep the rows from being merged, which would sort them
        options = {"sample_weight": weights[rows], "weight_type": "sampling", "init": {"probs": [[0.7] * 6, [0.3] * 6]}}
        return CLASSES.fit(responses[rows], groups=groups[rows], **options)

    shuffled, ordered = race(lambda: fit(slice(None)), lambda: fit(order), against="sorted_rows")
    assert shuffled.loglik == pytest.approx(ordered.loglik)


def test_memory_of_a_summary_of_1900_groups(timed, record):
    responses, groups = _grouped(1900)
    fit = CLASSES.fit(responses, groups=groups)
    tracemalloc.start()
    try:
        seconds, _ = timed(fit.summary)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    record(seconds=seconds, megabytes=peak / 1e6, times_the_covariance=peak / (8 * fit.n_params**2))
