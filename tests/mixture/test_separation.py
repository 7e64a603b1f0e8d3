"""Steps in the chances that are only chance, and values of a covariate that are far from the rest."""

import numpy as np
import oracle
import pytest
from scipy import optimize, special

import fastem

MODEL = fastem.LatentClass(2)
TRUTH = {"coef": [[0, 0], [0, 1]], "probs": [[0.3] * 5, [0.7] * 5]}


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("n", "n_covariates"), [(100, 1), (200, 3)])
@pytest.mark.long
def test_a_separation_that_chance_explains_is_not_the_estimate(n, n_covariates):
    z = np.random.default_rng(1).normal(size=(n, n_covariates))
    truth = {**TRUTH, "coef": np.pad(TRUTH["coef"], ((0, 0), (0, n_covariates - 1)))}
    responses = MODEL.simulate(truth, n, n_replicates=300, covariates=z, seed=1)
    default, started = (MODEL.fit_many(responses, covariates=z, init=init) for init in (None, truth))
    is_finite = abs(started.params["coef"]).max(axis=(1, 2)) < 8
    assert abs(default.params["coef"][is_finite]).max() < 20
    assert (default.loglik > started.loglik - 0.01)[is_finite].all()
    singly = [abs(MODEL.fit(each, covariates=z).params["coef"]).max() for each in responses[is_finite][:40]]
    assert max(singly) < 20


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_study_of_a_slope_has_a_small_bias():
    z = np.random.default_rng(1).normal(size=100)
    table = fastem.study(MODEL, TRUTH, n=100, covariates=z, n_replicates=300, seed=1).table
    assert 0 < table["bias"][table["parameter"] == "coef[1, 1]"] < 0.4


def sample_with_outlier(seed, far, slope):
    rng = np.random.default_rng(seed)
    age = rng.uniform(18, 80, 600).round()
    classes = (rng.random(600) < special.expit(slope * (age - 45))).astype(int)
    age[7] = far
    return (rng.random((600, 5)) < np.where(classes, 0.8, 0.2)[:, None]).astype(int), age, classes


def highest_loglik(responses, age, labels):
    """From either side of a level slope, at the scale of the outlier and at that of the rest."""

    def loss(x, scale):
        probs = special.expit(x[2:].reshape(2, 5, 1) * [-1, 1])
        slow = oracle.Classes(responses, labels=labels)
        log_odds = (x[0] + x[1] * (age - 45) / scale)[:, None] * [-1, 1]
        allowed = (slow.labels[:, None] < 0) | (slow.labels[:, None] == [0, 1])
        return -special.logsumexp(slow.log_densities(probs) + special.log_expit(log_odds), axis=1, b=allowed).sum()

    starts = [([0, side, *[-1] * 5, *[1] * 5], scale) for side in (-1, 1) for scale in (15, abs(age[7]) / 5)]
    with np.errstate(all="ignore"):
        return -min(optimize.minimize(loss, start, scale).fun for start, scale in starts)


@pytest.mark.extended
@pytest.mark.long
@pytest.mark.parametrize(
    ("seed", "far", "slope", "n_labelled"),
    [
        (0, 9_999_999, 0.07, 0),
        (2, 9_999_999, 0.07, 0),
        (2, -1e12, 0.07, 0),
        (1, 9_999_999, 0.005, 0),
        (2, 9_999_999, 0.07, 40),
    ],
)
def test_a_far_value_is_named_and_hides_no_maximum(seed, far, slope, n_labelled):
    responses, age, classes = sample_with_outlier(seed, far, slope)
    labels = np.where(np.arange(600) < n_labelled, classes, -1)
    with pytest.warns(UserWarning, match=r"'age' of covariates has .* in row 7, far from the rest \(18 to 80\)"):
        fit = MODEL.fit(responses, covariates={"age": age}, labels=labels)
    assert fit.status == "converged" and fit.identified and np.isfinite(fit.stderr["coef"]).all()
    assert fit.loglik == pytest.approx(highest_loglik(responses, age, labels), abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_nor_in_two_steps_or_in_other_replicates(seed):
    responses, age, _ = sample_with_outlier(seed, 9_999_999, 0.07)
    clean = np.where(age > 80, 50, age)
    with pytest.warns(UserWarning, match="row 7"):
        second = MODEL.fit(responses).regress(responses, covariates=age)
    with pytest.warns(UserWarning, match="row 7 of replicate 1"):
        fits = MODEL.fit_many([responses] * 2, covariates=[clean, age])
    assert fits.loglik[0] == pytest.approx(MODEL.fit(responses, covariates=clean).loglik)
    assert [abs(second.params["coef"][1, 1]), abs(fits.params["coef"][1, 1, 1])] == pytest.approx([0.07] * 2, abs=0.02)
