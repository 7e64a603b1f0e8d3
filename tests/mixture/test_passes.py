"""The kernels against NumPy, at every length around the number of lanes."""

import numpy as np
import pytest
import scenarios
from scenarios import assert_close

import fastem
from fastem.mixture.sweep.posterior import TILE
from fastem.parallel.workers import Workers
from fastem.simd.lanes import LANES
from fastem.solver.protocol import COVARIANCES, EXPECTED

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


def step_of_many(responses, start):
    model = fastem.LatentClass(len(start["weights"]), missing=-1)
    return model.fit_many(responses, init=start, method="em", tol=0, max_iter=1)


@pytest.mark.parametrize(
    ("n_items", "lowest", "levels", "n"),
    [(1, 0, 3, 40), (6, 0, 2, 400), (7, 0, 2, 60), (10, 0, 2, 2000), (5, -1, 2, 300), (4, -1, 5, 1500)],
)
def test_data_sets_that_share_a_table(n_items, lowest, levels, n):
    """It is full or has holes, and one to four groups of items."""
    rng = np.random.default_rng(0)
    responses = rng.integers(lowest, levels, (LANES + 3, n, n_items))
    responses[..., 0] = abs(responses[..., 0])  # no row is empty
    start = {"weights": rng.dirichlet([3] * 5), "probs": rng.dirichlet([2] * levels, (5, n_items))}
    for fit, own in zip(step_of_many(responses, start), responses, strict=True):
        assert_close(fit.params, scenarios.oracle.Classes(own).step(start), atol=1e-13)
        assert fit.loglik == pytest.approx(scenarios.oracle.Classes(own).loglik(fit.params), rel=1e-13)


@pytest.mark.parametrize("n_sets", [1, LANES])
@pytest.mark.parametrize("rare", [1e-4, 1e-6, 1e-8, 1e-12, 1e-40])
def test_rows_too_unlikely_for_products(n_sets, rare):
    """The last row's chance is about `rare` to the power 30, on either side of where products give out."""
    rng = np.random.default_rng(0)
    responses = np.vstack([rng.random((40, 30)) < 0.05, np.ones(30)]).astype(int)
    ones = rare * rng.uniform(1, 1.1, (2, 30))
    start = {"weights": np.array([0.3, 0.7]), "probs": np.stack([1 - ones, ones], axis=-1)}
    slow = scenarios.oracle.Classes(responses)
    assert_close(step_of_many([responses] * n_sets, start)[-1].params, slow.step(start), atol=1e-12)
    assert fastem.LatentClass(2).e_step(start, responses).loglik == pytest.approx(slow.loglik(start), rel=1e-13)


def test_a_pass_leaves_subnormal_numbers_on():
    fastem.LatentClass(1).fit(np.eye(4, dtype=int), n_threads=1)
    assert np.float64(1e-300) * 1e-10 > 0


@pytest.mark.parametrize("n_components", range(1, 10))
def test_classes_around_the_narrow_width(n_components):
    rng = np.random.default_rng(0)
    responses, probs = rng.integers(-1, 3, (70, 9)), rng.dirichlet([3] * 3, (n_components, 9))
    start = {"weights": np.full(n_components, 1 / n_components), "probs": probs}
    fit = fastem.LatentClass(n_components, missing=-1).fit(responses, init=start, method="em", tol=0, max_iter=1)
    assert_close(fit.params, scenarios.oracle.Classes(responses).step(start), atol=1e-13)
    assert fit.cov.shape == (n_components * 28,) * 2


@pytest.mark.parametrize("task", [EXPECTED, COVARIANCES])
@pytest.mark.parametrize("scenario", [scenarios.classes, scenarios.dice, scenarios.mixed_items, scenarios.ragged_coins])
def test_a_fits_pass_does_not_depend_on_its_neighbours(scenario, task):
    """Most of the second block share a data set, and so are swept together."""
    rng = np.random.default_rng(0)
    cases = [scenario(rng, n) for n in (70, 90, 110)]
    keywords = {name: [case.keywords[name] for case in cases] for name in cases[0].keywords}
    covariates = [rng.normal(size=len(case.data)) for case in cases]
    model, data = cases[0].model, [case.data for case in cases]
    with fastem.results.status.quiet():
        (solution,) = model.fit_many(data, **keywords, covariates=covariates, n_starts=1, max_iter=2)._solutions
    sets = np.array([0] * LANES + [2, 0] + [1] * (LANES - 3) + [2, 1])
    theta = solution.best.theta[rng.integers(3, size=len(sets))]
    assert not solution.data.shares_rows
    alone = [solution.data.expect(theta[[i]], sets[[i]], Workers(), task)[0] for i in range(len(sets))]
    np.testing.assert_allclose(solution.data.expect(theta, sets, Workers(), task), alone, rtol=1e-9, atol=1e-9)


def test_passes_that_skip_the_loglik_lead_to_the_same_steps():
    """A trace makes every pass return to Python, with its log-likelihood."""
    rng = np.random.default_rng(0)
    age, model, start = rng.normal(size=600), fastem.LatentClass(2), {"probs": [[0.4] * 20, [0.6] * 20]}
    responses = rng.random((600, 20)) < np.where(rng.logistic(size=600) < 2 * age, 0.62, 0.38)[:, None]
    with fastem.results.status.quiet():
        plain, traced = (model.fit(responses, covariates=age, init=start, max_iter=2, trace=t) for t in (False, True))
    assert_close(plain.params, traced.params, atol=1e-12)
