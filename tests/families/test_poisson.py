"""Poisson counts."""

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
import scenarios
from scenarios import assert_close
from scipy import optimize, stats

import fastem
from fastem import PoissonMixture

NOTICES = {"counts": range(10), "sample_weight": [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]}


def test_hasselblads_death_notices():
    fit = PoissonMixture(2).fit(**NOTICES)
    assert_close(fit.params, {"weights": [0.3598854, 0.6401146], "rates": [1.2560951, 2.6634044]})
    assert round(fit.loglik, 3) == -1989.946 and fit.n_passes < 60
    start = {"weights": [0.3, 0.7], "rates": [1, 2.5]}
    assert PoissonMixture(2).fit(**NOTICES, init=start).n_passes < 60
    assert PoissonMixture(2).fit(**NOTICES, init=start, method="em").n_passes > 2000


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1e7])
def test_the_unit_of_exposure_only_scales_the_rates(unit):
    case = scenarios.events(np.random.default_rng(0), 300)
    fit, scaled = (PoissonMixture(3).fit(case.data, exposure=case.keywords["exposure"] * each) for each in (1, unit))
    assert scaled.loglik == pytest.approx(fit.loglik, abs=1e-8)
    for got, expected in [(scaled.params, fit.params), (scaled.stderr, fit.stderr)]:
        np.testing.assert_allclose(got["rates"] * unit, expected["rates"], rtol=1e-5)


def test_zero_inflation_has_a_closed_form():
    counts = np.random.default_rng(0).poisson(2.5, 500) * (np.arange(500) % 3 > 0)
    fit = PoissonMixture(2, fixed={"rates": [0, np.nan]}).fit(counts)
    rate = optimize.brentq(lambda r: r / -np.expm1(-r) - counts[counts > 0].mean(), 0.1, 10)
    assert_close(fit.params, {"rates": [0, rate], "weights": [1 - counts.mean() / rate, counts.mean() / rate]})
    assert fit.n_params == 2


def test_a_rate_of_zero_is_a_boundary_with_an_interval():
    fit = PoissonMixture(1).fit(pd.DataFrame({"never": [0, 0], "often": [3, 6]}), exposure=[2, 8])
    assert fit.params["rates"].tolist() == [[0, pytest.approx(0.9)]] and fit.at_boundary["rates"].tolist() == [
        [True, False]
    ]
    never, often = fit.confint(method="profile")["rates"][0]
    assert never == pytest.approx([0, 3.841459 / 2 / 10], rel=1e-5)
    assert 2 * (stats.poisson.logpmf(9, 9) - stats.poisson.logpmf(9, 10 * often)) == pytest.approx(
        [3.841459] * 2, rel=1e-5
    )
    assert PoissonMixture(1).fit([0, 0, 0]).params["rates"].tolist() == [0]
    assert PoissonMixture(1, pseudocount=0.5).fit([0, 3], exposure=[2, 5]).params["rates"] == pytest.approx([3.5 / 7.5])


def test_equal_exposures_are_a_histogram():
    model, truth = PoissonMixture(2), {"weights": [0.3, 0.7], "rates": [0.5, 3]}
    counts = model.simulate(truth, 2_000_000, exposure=2.5, seed=1)
    fit = model.fit(counts, exposure=np.full(len(counts), 2.5))
    assert fit._solution.data.n_rows == len(np.unique(counts))
    assert_close(fit.params, truth, atol=0.005)
    assert_close(model.fit(da.from_array(counts, chunks=500_000), exposure=2.5).params, fit.params)
    assert fit.score_samples([4], 2) == pytest.approx(oracle.Poisson([4], 2).row_logliks(fit.params))
    with pytest.raises(TypeError, match="counts and exposure"):
        fit.predict([4])


@pytest.mark.parametrize(
    ("rates", "n"), [([1, 4], 500), ([0.3, 2.5], 3000), ([10, 25], 2000), ([[0.3, 0.5], [2, 1.5]], 3000)]
)
@pytest.mark.slow
def test_the_test_of_fit_holds_its_size(rates, n):
    model, truth = PoissonMixture(2), {"weights": [0.4, 0.6], "rates": rates}
    test = model.fit_many(model.simulate(truth, n, n_replicates=600, seed=1), init=truth).goodness_of_fit()
    pvalues = np.array([each.pvalue for each in test.each])
    assert np.isfinite(pvalues).mean() > 0.95 and 0.03 <= (pvalues < 0.05).mean() <= 0.08


def test_a_far_outlier_is_not_lost_in_the_tail():
    counts = np.append(np.random.default_rng(0).poisson(2, 3000), [60] * 12)
    assert PoissonMixture(1).fit(counts).goodness_of_fit(99, seed=1).pvalue == 0.01
    assert PoissonMixture(1).fit(counts).goodness_of_fit().pvalue < 0.05


@pytest.mark.parametrize("rates", [[0.02, 1.5], [2, 6]])
@pytest.mark.slow
def test_default_intervals_cover(rates):
    exposure, truth = np.linspace(0.5, 4, 300), {"weights": [0.4, 0.6], "rates": rates}
    study = fastem.study(PoissonMixture(2), truth, n=300, exposure=exposure, n_replicates=500, seed=1, interval="auto")
    assert study.table["coverage"].min() > 0.92 and study.table["coverage"].mean() < 0.98


@pytest.mark.parametrize(
    ("counts", "exposure", "message"),
    [
        ([1, -2], 1, "counts must be whole numbers .* row 1"),
        ([1, 2.5], 1, "counts must be whole numbers .* 2.5"),
        ([1, 2], [1, -1], "exposure must be known.* row 1 has -1"),
        ([1, 2], [None, 1], "exposure must be known.* row 0 has nan"),
        ([0, 2], [0, 0], "counts must be 0 where the exposure is 0, but row 1"),
        ([1, 2], 0, "exposure must be positive"),
        ([1, 2], [1, 2, 3], "exposure has 3 rows"),
    ],
)
def test_bad_input_is_named(counts, exposure, message):
    with pytest.raises(ValueError, match=message):
        PoissonMixture(1).fit(counts, exposure=exposure)


def test_a_row_without_exposure_is_empty():
    fit = PoissonMixture(1).fit([0, 4, 0], exposure=[0, 2, 2])
    assert (fit.n_obs, fit.params["rates"][0]) == (2, 1) and "1 empty row" in fit.summary()
