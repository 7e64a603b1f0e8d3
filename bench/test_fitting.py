"""The main jobs, on one core, against expert NumPy on one core."""

from functools import partial

import baselines
import numpy as np
import pytest
from scipy import sparse

import fastem

COINS, START = fastem.BinomialMixture(2), [0.5, 0.6]
TRUTH = {"weights": [0.4, 0.6], "probs": [0.45, 0.8]}
FIFTY_STEPS = {"method": "em", "tol": 0, "max_iter": 50}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def _faces(probs):
    return np.column_stack([probs, 1 - np.array(probs)])


def _numpy_coins(heads):
    return baselines.few_coins(heads, 10, START, 10_000, 1e-8)


@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_50_million_trials(race, dtype):
    heads = COINS.simulate(TRUTH, 50_000_000, tosses=10, dtype=dtype, seed=1)
    fit, expected = race(lambda: COINS.fit(heads, tosses=10), lambda: _numpy_coins(heads))
    np.testing.assert_allclose(fit.params["probs"], expected, atol=1e-6)


def test_50_million_trials_beside_reading_them(race):
    heads = COINS.simulate(TRUTH, 50_000_000, tosses=10, dtype="int64", seed=1)
    fit, _ = race(lambda: COINS.fit(heads, tosses=10), heads.max, against="reading")
    np.testing.assert_allclose(fit.params["probs"], TRUTH["probs"], atol=1e-3)


def test_a_million_unequal_trials(race, rng):
    tosses, start = rng.integers(20, 50_000, 10**6), [0.44, 0.48, 0.53, 0.57]
    heads = baselines.draw_coins(rng, [0.25] * 4, np.linspace(0.45, 0.55, 4), 10**6, tosses)
    fit, (_, expected) = race(
        lambda: fastem.BinomialMixture(4).fit(heads, tosses=tosses, init={"probs": start}, **FIFTY_STEPS),
        lambda: baselines.of_coins(heads, tosses).run(_faces(start), 50),
    )
    np.testing.assert_allclose(fit.params["probs"], expected[:, 0], atol=1e-9)


def test_dice(race, rng):
    counts = rng.multinomial(200, rng.dirichlet([5] * 6, 4)[rng.integers(0, 4, 200_000)])
    start = rng.dirichlet([20] * 6, 4)
    fit, (_, expected) = race(
        lambda: fastem.MultinomialMixture(4).fit(counts, init={"probs": start}, **FIFTY_STEPS),
        lambda: baselines.Mixture(counts, [6]).run(start, 50),
    )
    np.testing.assert_allclose(fit.params["probs"], expected, atol=1e-9)


@pytest.mark.parametrize("kind", ["binary", "gaps", "four_levels", "to_the_maximum"])
def test_items(race, rng, kind):
    levels, solves = 4 if kind == "four_levels" else 2, kind == "to_the_maximum"
    truth = rng.dirichlet([8 if solves else 3] * levels, (8, 80 // levels))
    responses, start = baselines.draw_items(rng, truth, 200_000), (truth + 1 / levels) / 2
    responses[rng.random(responses.shape) < 0.1 * (kind == "gaps")] = -1
    fit, (_, expected) = race(
        lambda: fastem.LatentClass(8, missing=-1).fit(
            responses, init={"probs": start}, **({} if solves else FIFTY_STEPS)
        ),
        lambda: baselines.of_items(responses, levels).run(start.reshape(8, -1), *([5000, 1e-8] if solves else [50])),
    )
    np.testing.assert_allclose(fit.params["probs"].reshape(8, -1), expected, atol=1e-5 if solves else 1e-9)


def test_50_000_fits_of_coins(race):
    heads = COINS.simulate(TRUTH, 200, tosses=10, n_replicates=50_000, dtype="int8", seed=1)
    fits, expected = race(
        lambda: COINS.fit_many(heads, tosses=10, init={"probs": START}),
        lambda: baselines.many_two_coins(heads, 10, START),
    )
    assert np.quantile(abs(fits.params["probs"] - expected), 0.999) < 1e-5


def test_500_000_fits_of_linkage(race):
    model = fastem.SplitMultinomial(["1/2 - t/4", "1/4 - t/4", "1/4 + t/4", "t/4"])
    counts = model.simulate({"t": 0.6}, 197, n_replicates=500_000, seed=1)
    fits, expected = race(lambda: model.fit_many(counts, init={"t": 0.5}), lambda: baselines.many_linkages(counts))
    np.testing.assert_allclose(fits.params["t"], expected, atol=1e-7)


@pytest.mark.parametrize("options", [{"init": {"probs": START}}, {}], ids=["one_start", "default"])
def test_one_small_call(race, options):
    heads = COINS.simulate(TRUTH, 200, tosses=10, seed=1)
    fit, expected = race(lambda: COINS.fit(heads, tosses=10, **options), lambda: _numpy_coins(heads))
    np.testing.assert_allclose(fit.params["probs"], expected, atol=1e-6)


def test_wide_items(race, rng):
    truth = rng.dirichlet([3, 3], (6, 4000))
    responses, start = baselines.draw_items(rng, truth, 400), (truth + 0.5) / 2
    fit, (_, expected) = race(
        lambda: fastem.LatentClass(6).fit(responses, init={"probs": start}, **FIFTY_STEPS),
        lambda: baselines.of_items(responses, 2).run(start.reshape(6, -1), 50),
    )
    np.testing.assert_allclose(fit.params["probs"].reshape(6, -1), expected, atol=1e-9)


@pytest.mark.parametrize(("n_sets", "n"), [(1, 100_000), (200, 500)])
def test_covariates(race, rng, n_sets, n):
    ones, model = np.where(np.arange(9) < np.array([[0], [5], [9]]), 0.8, 0.15), fastem.LatentClass(3)
    z, start = rng.normal(size=(n_sets, n, 2)), (ones + 0.5) / 2
    truth = {"probs": ones, "coef": [[0, 0, 0], [0.2, 0.6, -0.3], [-0.2, -0.5, 0.4]]}
    responses = model.simulate(truth, n, covariates=z, n_replicates=n_sets, dtype="uint8", seed=1)
    fits, expected = race(
        lambda: model.fit_many(responses, covariates=z, init={"probs": start}),
        lambda: [baselines.class_regression(*each, start) for each in zip(responses, z, strict=True)],
    )
    np.testing.assert_allclose(fits.params["probs"][..., 1], expected, atol=1e-5)


def test_a_million_counts_with_exposures(race, rng):
    model, exposure, start = fastem.PoissonMixture(4), rng.uniform(2, 60, 10**6), np.array([0.7, 1.5, 2.5, 3.4])
    counts = model.simulate({"rates": [1, 1.6, 2.3, 3]}, 10**6, exposure=exposure, seed=1)
    fit, expected = race(
        lambda: model.fit(counts, exposure, init={"rates": start}, **FIFTY_STEPS),
        lambda: baselines.poisson_steps(counts, exposure, start, 50),
    )
    np.testing.assert_allclose(fit.params["rates"], expected, atol=1e-9)


def test_sparse_documents(race, rng):
    topics = rng.dirichlet(2e4 / np.arange(100, 12_100), 8)
    words = np.concatenate([rng.choice(12_000, 2500 * 120, p=topic) for topic in topics])
    counts, start = (
        sparse.csr_array((np.ones(len(words)), (np.arange(len(words)) // 120, words)), (20_000, 12_000)),
        0.2 * topics + 0.8 / 12_000,
    )
    fit, expected = race(
        lambda: fastem.MultinomialMixture(8).fit(counts, init={"probs": start}, **FIFTY_STEPS),
        lambda: baselines.sparse_steps(counts, start, 50),
    )
    np.testing.assert_allclose(fit.params["probs"], expected, atol=1e-9)


def test_simulating_10_million_trials(race, rng):
    heads, expected = race(
        lambda: COINS.simulate(TRUTH, 10**7, tosses=10, seed=1),
        lambda: baselines.draw_coins(rng, *TRUTH.values(), 10**7, 10),
    )
    assert heads.mean() == pytest.approx(expected.mean(), abs=0.005)


@pytest.mark.parametrize("kind", ["unequal_trials", "dice", "counts", "items"])
def test_simulating(race, rng, kind):
    n, tosses, faces, ones = 500_000, rng.integers(20, 5000, 500_000), rng.dirichlet([5] * 6, 2), rng.random((2, 30))
    ours, theirs = {
        "unequal_trials": (
            partial(COINS.simulate, {"probs": START}, tosses=tosses),
            lambda k: rng.binomial(tosses, np.take(START, k)),
        ),
        "dice": (
            partial(fastem.MultinomialMixture(2).simulate, {"probs": faces}, tosses=200),
            lambda k: rng.multinomial(200, faces[k]),
        ),
        "counts": (
            partial(fastem.PoissonMixture(2).simulate, {"rates": [0.01, 0.02]}, exposure=tosses),
            lambda k: rng.poisson(0.01 * (1 + k) * tosses),
        ),
        "items": (
            partial(fastem.LatentClass(2).simulate, {"probs": ones}, dtype="uint8"),
            lambda k: rng.random((n, 30)) < ones[k],
        ),
    }[kind]
    drawn, expected = race(lambda: ours(n), lambda: theirs(rng.integers(0, 2, n)))
    np.testing.assert_allclose(drawn.mean(axis=0), expected.mean(axis=0), rtol=0.02, atol=0.005)


@pytest.mark.parametrize(("n_answers", "gaps"), [(0, 0), (12, 0.1)])
def test_150_000_rows_of_8_gaussian_items(race, rng, n_answers, gaps):
    table, means = baselines.draw_mixed_items(rng, 150_000, 5, 8, n_answers, gaps)
    model = fastem.LatentClass(5, families=dict.fromkeys(range(8), "gaussian"))
    start = {"means": 0.7 * means, "variances": np.ones(means.shape)}
    fit, expected = race(
        lambda: model.fit(table, init=start, **FIFTY_STEPS),
        lambda: baselines.mixed_items(table[:, :8], table[:, 8:], 0.7 * means, 50),
    )
    np.testing.assert_allclose(fit.params["means"], expected, atol=1e-8)


def test_three_poisson_regressions_on_80_000_rows(race, rng):
    x, model = rng.normal(size=(80_000, 5)), fastem.PoissonMixture(3)
    truth = np.column_stack([[0, 1, 2], rng.normal(0, 0.25, (3, 5))])
    counts, terms = model.simulate({"effects": truth}, len(x), predictors=x, seed=1), np.vstack([np.ones(len(x)), x.T])
    fit, expected = race(
        lambda: model.fit(counts, predictors=x, init={"effects": 0.7 * truth}),
        lambda: baselines.poisson_regressions(counts, terms, 0.7 * truth),
    )
    np.testing.assert_allclose(fit.params["effects"], expected, atol=1e-5)


def test_three_beta_binomials_on_250_000_trials(race, rng):
    tosses, model = rng.integers(5, 400, 250_000), fastem.BinomialMixture(3, overdispersed=True)
    heads = model.simulate({"probs": [0.1, 0.45, 0.8], "dispersions": [0.04] * 3}, len(tosses), tosses=tosses, seed=1)
    start = np.array([0.2, 0.5, 0.7])
    fit, expected = race(
        lambda: model.fit(heads, tosses, init={"probs": start, "dispersions": [0.1] * 3}),
        lambda: baselines.beta_binomials(heads, tosses, 9 * np.array([start, 1 - start])),
    )
    np.testing.assert_allclose(fit.params["probs"], expected, atol=1e-5)
