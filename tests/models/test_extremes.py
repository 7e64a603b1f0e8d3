"""Numbers that would underflow or overflow."""

import numpy as np
import oracle
import pytest
from scenarios import RAO
from scipy import stats

import fastem
from fastem import BinomialMixture, LatentClass, MultinomialMixture


def test_nothing_underflows():
    step = BinomialMixture(2).e_step({"probs": [0.1, 0.9]}, [500_000], tosses=10**6)
    np.testing.assert_allclose(step.responsibilities, [[0.5, 0.5]], atol=1e-9)
    assert step.loglik == pytest.approx(stats.binom.logpmf(500_000, 10**6, 0.1), rel=1e-12)


def test_thousands_of_items():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    responses = (rng.random((300, 5000)) < rng.uniform(0.2, 0.8, (3, 5000))[labels]).astype(int)
    fit = LatentClass(3).fit(responses)
    assert fit.converged
    assert fit.identified
    assert fit.loglik == pytest.approx(oracle.Classes(responses).loglik(fit.params), rel=1e-12)
    assert len(set(zip(labels, fit.predict(responses), strict=True))) == 3
    assert np.isfinite(fastem.select(LatentClass, responses[:, :70], n_components=[3]).table["entropy"]).all()
    assert np.isfinite(LatentClass(3).fit(responses[:, :70]).goodness_of_fit().g2)


def test_nothing_overflows():
    dice = MultinomialMixture(1).fit(np.array([[200, 100]], np.uint8))
    assert dice.params["probs"][0].tolist() == [2 / 3, 1 / 3]
    coins = BinomialMixture(1).fit(np.full(4, 2**30, np.int32), tosses=np.full(4, 2**31 - 1, np.int32))
    assert coins.params["probs"][0] == 2**30 / (2**31 - 1)
    assert RAO.fit(np.array([125, 18, 20, 34], np.int32) * 2**24).n_obs == 197 * 2**24
    rows = np.zeros((3, 70), np.uint8)
    rows[2, -1] = 1
    assert LatentClass(1).fit(rows).params["probs"][0, -1].tolist() == [2 / 3, 1 / 3]
