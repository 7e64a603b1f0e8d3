"""The kernels against NumPy, at every length around the number of lanes."""

import numpy as np
import pytest
import scenarios
from scenarios import assert_close

import fastem
from fastem.mixture.sweep.posterior import TILE
from fastem.simd.lanes import LANES

LENGTHS = [*range(1, 2 * LANES + 2), *range(TILE * LANES - 2, TILE * LANES + 3), 2 * TILE * LANES + 1]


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
