"""The search for a sample size, on methods whose power is known."""

import numpy as np
import pytest
from scipy import stats

import fastem

CURVES = {
    "z test": (lambda n: stats.norm.cdf(0.15 * n**0.5 - 1.96), 349),
    "slow": (lambda n: 0.9 * n / (n + 500), 4000),
    "steep": (lambda n: stats.norm.cdf((n - 40) / 3), 43),
}


def search(curve, **keywords):
    return fastem.sample_size(
        None, None, lambda batch: batch, generate=lambda rng, n, r: rng.random(r) < curve(n), **keywords
    )


def test_it_finds_a_tests_sample_size_and_spends_its_replicates_there(tmp_path):
    def shows_bias(heads):
        return (heads.mean(axis=1) - 5) / np.sqrt(2.5 / heads.shape[1]) > 1.96

    coin = fastem.BinomialMixture(1)
    found, again = (
        fastem.sample_size(coin, {"probs": [0.52]}, shows_bias, tosses=10, checkpoint=tmp_path) for _ in range(2)
    )
    assert found.low <= 490 <= found.high < 1.35 * found.low and found.summary() == again.summary()
    is_near = abs(np.log(found.table["n"] / 490)) < 0.25
    assert found.table["n_replicates"][is_near].sum() > 0.7 * found.table["n_replicates"].sum()


def test_a_step_is_found_and_limits_are_told():
    step = search(lambda n: n >= 137)
    assert (step.n, step.low, step.high) == (137, 137, 137)
    assert search(lambda n: 1, n=(10, 99)).summary().startswith("Even n = 10")
    with pytest.warns(UserWarning, match="No n up to 1,000,000 reaches a power of 0.8"):
        never = search(lambda n: 0.6 * n / (n + 50))
    assert never.n is None and never.high is None
    with pytest.raises(RuntimeError, match="True or False for each replicate"):
        fastem.sample_size(None, None, lambda batch: batch, generate=lambda rng, n, r: rng.random(r))


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
@pytest.mark.parametrize("name", CURVES)
def test_its_interval_covers_the_true_size(name):
    curve, size = CURVES[name]
    found = [search(curve, seed=seed) for seed in range(300)]
    assert np.mean([each.low <= size <= (each.high or np.inf) for each in found]) > 0.93
    assert np.median([each.n for each in found]) == pytest.approx(size, rel=0.03)
