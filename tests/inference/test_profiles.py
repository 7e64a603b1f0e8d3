"""Profile intervals where components could trade places, and for models of many small vectors."""

import numpy as np
import oracle
import pytest
from scipy import stats

import fastem

# The General Social Survey's seven items on abortion, from 2010 on, as fitted with five classes.
WEIGHTS = [0.4, 0.268, 0.165, 0.147, 0.02]
AGREES = [
    [0.963, 0.991, 0.981, 0.996, 0.971, 0.997, 0.990],
    [0.060, 0.742, 0.000, 0.973, 0.023, 0.800, 0.001],
    [0.006, 0.046, 0.000, 0.361, 0.004, 0.085, 0.001],
    [0.343, 0.927, 0.487, 1.000, 0.385, 0.960, 0.233],
    [0.290, 0.648, 0.785, 0.625, 0.321, 0.454, 0.181],
]


def test_an_interval_ends_at_the_first_crossing():
    model, truth = fastem.LatentClass(5), {"weights": WEIGHTS, "probs": AGREES}
    patterns = np.arange(128)[:, None] >> np.arange(7) & 1
    with np.errstate(divide="ignore"):
        chances = np.exp(
            oracle.Classes(patterns).row_logliks({**truth, "probs": np.stack([1 - np.array(AGREES), AGREES], -1)})
        )
    rows = {"sample_weight": 7000 * chances, "weight_type": "frequency"}
    fit = model.fit(patterns, **rows, init=truth)
    high = fit.confint()["probs"][1, 6, 1, 1]
    assert high < 0.02
    fixed = np.full((5, 7, 2), np.nan)
    fixed[1, 6] = 1 - high, high
    held = fastem.LatentClass(5, fixed={"probs": fixed}).fit(patterns, **rows, init=fit.params)
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.isf(0.05, 1), abs=1e-3)


def many_groups(seed, n_components=2):
    rng = np.random.default_rng(seed)
    probs = np.array([[0.8] * 6, [0.2] * 6, [0.8] * 3 + [0.2] * 3])[:n_components]
    truth = {"weights": rng.dirichlet([3] * n_components, 240 // n_components), "probs": probs}
    model, groups = fastem.LatentClass(n_components), rng.permutation(np.arange(4000) % len(truth["weights"]))
    return model.fit(model.simulate(truth, 4000, groups=groups, seed=seed), groups=groups, init=truth), truth, "weights"


def many_raters(seed, **settings):
    rng = np.random.default_rng(seed)
    accuracy = np.tile(rng.uniform(0.65, 0.9, 60), 1 + ("equal" in settings))
    truth = {"probs": np.stack([np.stack([own, 1 - own], axis=-1) for own in (accuracy, 1 - accuracy)])}
    model = fastem.LatentClass(2, **settings)
    ratings = np.where(
        rng.random((500, len(accuracy))) < 9 / len(accuracy), model.simulate(truth, 500, seed=seed), np.nan
    )
    return model.fit(ratings, init=truth), truth, "probs"


MANY_VECTORS = pytest.mark.parametrize(
    "make",
    [
        many_groups,
        lambda seed: many_groups(seed, 3),
        many_raters,
        lambda seed: many_raters(seed, pseudocount=0.3),
        lambda seed: many_raters(seed, equal={"probs": np.tile(np.arange(240).reshape(2, 60, 2), (1, 2, 1))}),
    ],
    ids=["groups", "groups of three classes", "raters", "a prior", "ties"],
)


@MANY_VECTORS
def test_local_profiles_are_near_the_exact_ones(make):
    fit, _, key = make(0)
    local, exact = fit.confint()[key], fit.confint(method="profile")[key]
    errors = abs(local - exact).max(axis=-1) / (exact[..., 1] - exact[..., 0])
    assert 1e-6 < np.median(errors) < 0.01 and np.quantile(errors, 0.95) < 0.06


@MANY_VECTORS
@pytest.mark.extended
@pytest.mark.long
def test_local_profiles_cover(make):
    covered = []
    for fit, truth, key in map(make, range(15)):
        low, high = np.moveaxis(fit.confint()[key], -1, 0)
        covered.append((low <= truth[key]) & (truth[key] <= high))
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning")
def test_weights_that_sum_to_one_have_one_error():
    coins, truth = fastem.BinomialMixture(2), {"probs": [0.02, 0.3]}
    table = fastem.study(coins, truth, n=40, tosses=5, n_replicates=2000, seed=1).table
    assert table["model_se"][0] == pytest.approx(table["model_se"][1])
    assert table["has_interval"][0] == table["has_interval"][1]
    fits = coins.fit_many(heads := coins.simulate(truth, 40, tosses=5, n_replicates=2000, seed=1), tosses=5)
    for i in np.flatnonzero(~fits.identified):
        np.testing.assert_allclose(
            fits.stderr["weights"][i], coins.fit(heads[i], tosses=5).stderr["weights"], rtol=1e-3
        )


def smooth_items():
    model, truth = fastem.LatentClass(2), {"probs": [[0.8] * 5, [0.25] * 5]}
    return model, model.simulate(truth, 300, seed=1), {}, "probs", (1, 2, 0)


def smooth_rates():
    model, exposure = fastem.PoissonMixture(2), np.linspace(1e3, 3e3, 200)
    counts = model.simulate({"rates": [0.001, 0.005]}, 200, exposure=exposure, seed=1)
    return model, counts, {"exposure": exposure}, "rates", (0,)


def smooth_coefficients():
    model, age = fastem.LatentClass(2), np.linspace(20, 80, 300)
    truth = {"probs": [[0.8] * 5, [0.2] * 5], "coef": [[0, 0], [-3, 0.05]]}
    return model, model.simulate(truth, 300, covariates=age, seed=1), {"covariates": age}, "coef", (1, 1)


@pytest.mark.parametrize("make", [smooth_items, smooth_rates, smooth_coefficients])
def test_a_smooth_likelihood_needs_no_refit(make, monkeypatch):
    model, data, keywords, key, place = make()
    fit = model.fit(data, **keywords)
    monkeypatch.delattr("fastem.inference.profile.HeldLikelihood")
    for end in fit.confint(method="profile")[key][place]:
        fixed = np.full(fit.params[key].shape, np.nan)
        fixed[place] = end
        held = type(model)(2, fixed={key: fixed}).fit(data, **keywords, init=fit.params)
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.isf(0.05, 1), abs=2e-4)


def test_the_ends_of_a_fit_with_zeros_are_where_the_deviance_reaches_the_cutoff():
    model, truth = (
        fastem.LatentClass(2),
        {"probs": [[0.001, 0.002, 0.1, 0.2, 0.3, 0.1], [0.7, 0.8, 0.9, 0.8, 0.999, 0.6]]},
    )
    responses = model.simulate(truth, 200, seed=1)
    fit = model.fit(responses)
    assert fit.at_boundary["probs"].any()
    ends = fit.confint(method="profile")["probs"][:, :, 1]
    for k, j, side in zip(*np.nonzero((ends > 0) & (ends < 1)), strict=True):
        fixed = np.full((2, 6, 2), np.nan)
        fixed[k, j] = 1 - ends[k, j, side], ends[k, j, side]
        held = fastem.LatentClass(2, fixed={"probs": fixed}).fit(responses, init=fit.params)
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.isf(0.05, 1), abs=1e-3)
