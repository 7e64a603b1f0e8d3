"""How often the default search misses the maximum, on the hardest kind of data: fitted with a component too many."""

import numpy as np
import pytest

import fastem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

JOBS = {
    "1_coin_by_2": (fastem.BinomialMixture, [0.45], 200, 10),
    "2_coins_by_3": (fastem.BinomialMixture, [0.45, 0.8], 200, 10),
    "3_coins_by_4": (fastem.BinomialMixture, [0.2, 0.45, 0.8], 100, 100),
    "2_dice_by_3": (fastem.MultinomialMixture, [[0.5, 0.2, 0.2, 0.1], [0.1, 0.3, 0.3, 0.3]], 100, 8),
    "2_classes_by_3": (fastem.LatentClass, [[[0.2, 0.8]] * 8, [[0.75, 0.25]] * 8], 500, None),
}


@pytest.mark.parametrize("job", JOBS)
def test_misses(benchmark, record, job):
    """Of 500 data sets, against the best of every search here."""
    kind, probs, n, tosses = JOBS[job]
    data = kind(len(probs)).simulate(
        {"probs": probs}, n, n_replicates=500, seed=1, **({"tosses": tosses} if tosses else {})
    )
    model, keywords = kind(len(probs) + 1), {"tosses": tosses} if kind is fastem.BinomialMixture else {}
    logliks = {
        "fit_many": benchmark.pedantic(lambda: model.fit_many(data, **keywords)).loglik,
        "fit": [model.fit(each, **keywords).loglik for each in data],
        "10_random_starts": model.fit_many(data, **keywords, n_starts=10).loglik,
        "300_random_starts": model.fit_many(data, **keywords, n_starts=300, seed=1).loglik,
    }
    best = np.max(list(logliks.values()), axis=0)
    misses = {name: int((best - found > 1e-6).sum()) for name, found in logliks.items()}
    record(**misses)
    assert misses["fit"] <= 5
