"""The calls that users make, with no start given, on one core, against a hand-written Numba loop on one core."""

import numpy as np
import pytest
from compiled_baseline import class_weights

import fastem

MODEL, WEIGHTS = fastem.LatentClass(3), [0.45, 0.33, 0.22]


def _truth(high, n_items=8):
    """One class agrees with every item, one with the first half, and one with none."""
    agrees = np.arange(n_items) < np.array([[n_items], [n_items // 2], [0]])
    return {"weights": WEIGHTS, "probs": np.where(agrees, high, 1 - high)}


def _draw(n_sets, high=0.85, n_items=8):
    return MODEL.simulate(_truth(high, n_items), 500, n_replicates=n_sets, dtype="uint8", seed=1)


def _assert_same_maxima(weights, expected):
    """The loop may miss a few, or stop short of them."""
    assert np.quantile(abs(np.asarray(weights) - expected).max(axis=1), 0.95) < 1e-4


@pytest.mark.parametrize(("high", "n_items"), [(0.85, 8), (0.75, 8), (0.85, 6), (0.85, 11)])
def test_400_default_fits(race, high, n_items):
    responses = _draw(400, high, n_items)
    fits, expected = race(lambda: MODEL.fit_many(responses), lambda: class_weights(responses, 3), "numba")
    _assert_same_maxima(fits.params["weights"], expected)


def test_400_default_fits_with_intervals(race):
    """The loop gives no intervals."""
    responses = _draw(400)
    ends, expected = race(lambda: MODEL.fit_many(responses).confint(), lambda: class_weights(responses, 3), "numba")
    low, high = np.moveaxis(ends["weights"], -1, 0)
    assert ((low < expected) & (expected < high)).mean() > 0.99


def test_100_default_fits_one_by_one(race):
    responses = _draw(100)
    weights, expected = race(
        lambda: [MODEL.fit(each).params["weights"] for each in responses],
        lambda: [class_weights(each[None], 3)[0] for each in responses],
        "numba",
    )
    _assert_same_maxima(weights, expected)


def test_a_study_of_1000_replicates(race):
    """The loop's data are drawn by NumPy, and it gives no errors or coverage."""
    truth, rng = _truth(0.85), np.random.default_rng(0)

    def by_loop():
        classes = rng.choice(3, (1000, 500), p=WEIGHTS)
        return class_weights(rng.random((1000, 500, 8)) < truth["probs"][classes], 3).mean(axis=0)

    study, expected = race(lambda: fastem.study(MODEL, truth, n=500, n_replicates=1000, seed=1), by_loop, "numba")
    np.testing.assert_allclose(study.table["mean"][:3], expected, atol=0.005)
