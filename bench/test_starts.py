"""How often the default search misses the highest maximum."""

import hard_shapes
import numpy as np
import pytest

import fastem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MISS = 0.02  # in log-likelihood
OVERFITTED = {
    "1_coin_by_2": (fastem.BinomialMixture, [0.45], 200, 10),
    "2_coins_by_3": (fastem.BinomialMixture, [0.45, 0.8], 200, 10),
    "3_coins_by_4": (fastem.BinomialMixture, [0.2, 0.45, 0.8], 100, 100),
    "2_dice_by_3": (fastem.MultinomialMixture, [[0.5, 0.2, 0.2, 0.1], [0.1, 0.3, 0.3, 0.3]], 100, 8),
    "2_classes_by_3": (fastem.LatentClass, [[[0.2, 0.8]] * 8, [[0.75, 0.25]] * 8], 500, None),
}


def _misses(logliks):
    """Against the best of every search."""
    best = np.max(list(logliks.values()), axis=0)
    return {name: int((best - found > MISS).sum()) for name, found in logliks.items()}


@pytest.mark.parametrize("job", OVERFITTED)
def test_misses_in_500_fitted_with_a_component_too_many(benchmark, record, job):
    kind, probs, n, tosses = OVERFITTED[job]
    data = kind(len(probs)).simulate(
        {"probs": probs}, n, n_replicates=500, seed=1, **({"tosses": tosses} if tosses else {})
    )
    model, keywords = kind(len(probs) + 1), {"tosses": tosses} if kind is fastem.BinomialMixture else {}
    misses = _misses(
        {
            "fit": [model.fit(each, **keywords).loglik for each in data],
            "fit_many": benchmark.pedantic(lambda: model.fit_many(data, **keywords)).loglik,
            "10_starts": model.fit_many(data, **keywords, n_starts=10).loglik,
            "100_starts": model.fit_many(data, **keywords, n_starts=100, seed=1).loglik,
            "1000_starts": model.fit_many(data, **keywords, n_starts=1000, seed=2).loglik,
        }
    )
    record(**misses)
    assert misses["fit"] <= 5


@pytest.mark.parametrize("shape", hard_shapes.ALL)
def test_misses_in_20_of_a_hard_shape(timed, record, shape):
    cases = [shape(np.random.default_rng(100 + seed)) for seed in range(20)]
    seconds, fits = timed(lambda: [model.fit(data) for model, data, _ in cases])
    misses = _misses(
        {
            "fit": [fit.loglik for fit in fits],
            "from_the_truth": [hard_shapes.from_the_truth(*case) for case in cases],
            "100_starts": [model.fit(data, n_starts=100).loglik for model, data, _ in cases],
            "1000_starts": [model.fit(data, n_starts=1000, seed=1).loglik for model, data, _ in cases],
        }
    )
    record(**misses, unsure=sum(fit.n_agreeing < 3 for fit in fits), seconds=seconds / 20)
    assert misses["fit"] <= 2
