"""The kernels against NumPy, at every length around the number of lanes."""

import numba
import numpy as np
import pytest
import scenarios
from scenarios import assert_close

import fastem
from fastem.kernels.buffers import block
from fastem.kernels.elementary import LOG_ZERO, exp, log
from fastem.kernels.lanes import LANES
from fastem.kernels.mixture import TILE
from fastem.kernels.tally import NARROWED_BYTES, tally

LENGTHS = [*range(1, 2 * LANES + 2), *range(TILE * LANES - 2, TILE * LANES + 3), 2 * TILE * LANES + 1]


@numba.njit
def _exp_and_log(x, y):
    for i in range(x.shape[1]):
        block(x, 0)[i] = exp(block(x, 0)[i])
        block(y, 0)[i] = log(block(y, 0)[i])


def test_exp_and_log_are_good_to_the_last_places():
    rng = np.random.default_rng(0)
    x = -rng.random((1, 5000, LANES)) * np.geomspace(1e-10, 340, LANES)
    y = np.concatenate([np.exp(rng.uniform(-700, 700, (1, 2500, LANES))), np.exp(x[:, :2500])], axis=1)
    x[0, 0, :3], y[0, 0, :2] = [0, -400, LOG_ZERO * 1e18], [1, 0]
    exps, logs = x.copy(), y.copy()
    _exp_and_log(exps, logs)
    assert (exps[0, 0, :3].tolist(), logs[0, 0, :2].tolist()) == ([1, 0, 0], [0, LOG_ZERO])
    np.testing.assert_array_max_ulp(exps[0, 1:], np.exp(x[0, 1:]), 3)
    np.testing.assert_array_max_ulp(logs[0, 1:], np.log(y[0, 1:]), 3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_tally(dtype):
    rng, bounds = np.random.default_rng(0), np.cumsum([0, *range(70), 1791, 1793, 7167, 7169, 40_000])
    for n_values in (1, 4, 11, 64, 65):
        keys = rng.integers(0, n_values, bounds[-1]).astype(dtype)
        counts, narrowed = np.zeros((len(bounds) - 1, n_values)), np.empty(NARROWED_BYTES, np.uint8)
        assert tally(keys, np.empty(0), bounds, counts, narrowed)
        expected = [np.bincount(own.astype(int), minlength=n_values) for own in np.split(keys, bounds[1:-1])]
        np.testing.assert_array_equal(counts, expected)
        for place, bad in [(-1, n_values), (-5000, 255), (-5000, np.iinfo(dtype).max - 255 * (dtype != np.uint8))]:
            wrong = keys.copy()
            wrong[place] = bad
            assert not tally(wrong, np.empty(0), bounds, counts, narrowed)


@pytest.mark.parametrize("scenario", scenarios.MIXTURES)
def test_rows_in_lanes(scenario):
    rng = np.random.default_rng(0)
    whole = scenario(rng, max(LENGTHS))
    for n in LENGTHS:
        case, extras = (whole.rows(slice(n)), {"sample_weight": rng.random(n), "labels": rng.integers(-1, 2, n)})
        step = case.model.e_step(case.truth, case.data, **case.keywords, **extras)
        shares = case.oracle(**extras).responsibilities(case.truth)
        np.testing.assert_allclose(step.responsibilities, shares, atol=1e-12)
        np.testing.assert_allclose(step.counts["weights"], extras["sample_weight"] @ shares, atol=1e-11)
        assert step.loglik == pytest.approx(case.oracle(**extras).loglik(case.truth), abs=1e-9)


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_fits_in_lanes(scenario):
    rng = np.random.default_rng(0)
    case = scenario(rng, 150)
    maximum = case.fit(init=case.truth)
    assert_close(case.oracle().step(maximum.params), maximum.params, atol=1e-8)
    for n in range(1, 2 * LANES + 2):
        fits = case.model.fit_many([case.data] * n, **case.keywords, init=case.truth)
        assert_close(fits[-1].params, maximum.params)
        assert_close({key: errors[-1] for key, errors in fits.stderr.items()}, maximum.stderr)


@pytest.mark.parametrize("most", [200, 60_000, 2**31 - 1, 2**40])
def test_each_width_of_count(most):
    counts = np.random.default_rng(0).integers(most // 2, most, (LANES + 1, 3))
    expected = counts.sum(axis=0) / counts.sum()
    np.testing.assert_allclose(fastem.MultinomialMixture(1).fit(counts).params["probs"][0], expected, rtol=1e-14)


@pytest.mark.parametrize("n_components", range(1, 10))
def test_classes_around_the_narrow_width(n_components):
    rng = np.random.default_rng(0)
    responses, probs = rng.integers(-1, 3, (70, 9)), rng.dirichlet([3] * 3, (n_components, 9))
    start = {"weights": np.full(n_components, 1 / n_components), "probs": probs}
    fit = fastem.LatentClass(n_components, missing=-1).fit(responses, init=start, method="em", tol=0, max_iter=1)
    assert_close(fit.params, scenarios.oracle.Classes(responses).step(start), atol=1e-13)
    assert fit.cov.shape == (n_components * 28,) * 2
