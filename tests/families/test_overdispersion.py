"""Beta-binomial and negative binomial components: their digits, their boundaries, their test and shrinkage."""

import mpmath
import numpy as np
import pytest
from scipy import stats

import fastem
from fastem import BinomialMixture, PoissonMixture

KICKS = {"counts": range(5), "sample_weight": [109, 65, 22, 3, 1]}  # Bortkiewicz (1898)
SAXONY = {"heads": range(13), "sample_weight": [3, 24, 104, 286, 670, 1033, 1343, 1112, 829, 478, 181, 45, 7]}


def exact_loglik(model, count, size, mean, dispersion):
    count, size, mean, dispersion = map(mpmath.mpf, (count, size, mean, dispersion))

    def rising(a, n):
        return mpmath.loggamma(a + n) - mpmath.loggamma(a)

    if model is PoissonMixture:
        odds = dispersion * mean * size
        powers = count * mpmath.log(odds) - (count + 1 / dispersion) * mpmath.log1p(odds)
        return rising(1 / dispersion, count) - rising(1, count) + powers
    total = 1 / dispersion - 1
    ways = rising(count + 1, size - count) - rising(1, size - count)
    return ways + rising(mean * total, count) + rising((1 - mean) * total, size - count) - rising(total, size)


@pytest.mark.parametrize("model", [BinomialMixture, PoissonMixture])
@pytest.mark.parametrize("dispersion", [1e-30, 1e-14, 1e-8, 1e-4, 0.03, 0.2, 0.9, 1 - 1e-9])
def test_no_dispersion_loses_digits(model, dispersion):
    """Small counts go through lists, and the largest does not."""
    sizes, key = np.array([1, 2, 7, 8, 9, 30, 30, 400, 100_000]), model._response.key
    counts = np.array([1, 0, 7, 3, 8, 0, 11, 150, 31_000])
    held = model(1, overdispersed=True, fixed={key: [0.3], "dispersions": [dispersion]}).fit(counts, sizes)
    for count, size in zip(counts.tolist(), sizes.tolist(), strict=True):
        with mpmath.workdps(80):
            exact = float(exact_loglik(model, count, size, 0.3, dispersion))
        assert held.score_samples([count], [size])[0] == pytest.approx(exact, abs=1e-13 + 2e-14 * size)


@pytest.mark.parametrize("model", [BinomialMixture, PoissonMixture])
def test_a_tiny_dispersion_of_huge_counts_is_found_to_its_digits(model):
    key, size = model._response.key, 10**8
    sizes = {"tosses" if model is BinomialMixture else "exposure": size}
    counts = model(1, overdispersed=True).simulate({key: [0.3], "dispersions": [2e-7]}, 12, seed=1, **sizes)
    fit = model(1, overdispersed=True).fit(counts, size)
    (mean,), (dispersion,), (error,) = fit.params[key], fit.params["dispersions"], fit.stderr["dispersions"]
    with mpmath.workdps(60):
        _, slope, bend = mpmath.diffs(
            lambda at: sum(exact_loglik(model, int(count), size, mean, at) for count in counts), dispersion, 2
        )
    assert fit.converged and abs(slope * error) < 1e-4 and error == pytest.approx(float(-bend) ** -0.5, rel=1e-4)


def test_a_dispersion_reaches_zero_exactly_and_has_a_one_sided_interval():
    fit, plain = PoissonMixture(1, overdispersed=True).fit(**KICKS), PoissonMixture(1).fit(**KICKS)
    assert fit.params["dispersions"] == 0 and fit.at_boundary["dispersions"] and fit.identified
    assert fit.status == "converged" and fit.n_passes < 20
    assert (fit.loglik, *fit.stderr["rates"]) == pytest.approx((plain.loglik, *plain.stderr["rates"]), rel=1e-12)
    ((low, high),) = fit.confint()["dispersions"]
    held = PoissonMixture(1, overdispersed=True, fixed={"dispersions": [high]}).fit(**KICKS)
    assert low == 0 and 2 * (fit.loglik - held.loglik) == pytest.approx(3.8415, abs=1e-3)
    assert fastem.lr_test(plain, fit, n_replicates=19, seed=1).pvalue == 1


def test_a_start_with_too_much_dispersion_does_not_jump_far_past_the_maximum():
    model, tosses = BinomialMixture(3, overdispersed=True), np.random.default_rng(0).integers(10, 900, 5000)
    heads = model.simulate({"probs": [0.15, 0.5, 0.85], "dispersions": [0.03] * 3}, 5000, tosses=tosses, seed=1)
    fit = model.fit(heads, tosses, init={"probs": [0.2, 0.5, 0.8], "dispersions": [0.1] * 3})
    assert fit.converged and fit.n_passes <= 11


def test_trials_that_are_all_or_none_have_a_correlation_of_one():
    fit = BinomialMixture(1, overdispersed=True).fit([0, 5, 0, 9, 0, 0, 4, 0], [3, 5, 6, 9, 2, 7, 4, 4])
    assert fit.params["dispersions"] == 1 and fit.params["probs"] == pytest.approx(3 / 8) and fit.converged


def test_saxonys_families_are_beta_binomial():
    """Geissler's families of 12, by their number of boys."""
    plain, fit = (BinomialMixture(1, overdispersed=each).fit(**SAXONY, tosses=12) for each in (False, True))
    (p,), (rho,), families = fit.params["probs"], fit.params["dispersions"], np.array(SAXONY["sample_weight"])
    expected = families.sum() * stats.betabinom.pmf(range(13), 12, p * (1 / rho - 1), (1 - p) * (1 / rho - 1))
    rejected, kept = plain.goodness_of_fit(), fit.goodness_of_fit()
    assert (kept.g2, kept.df) == pytest.approx((2 * families @ np.log(families / expected), 10))
    assert "overdispersed=True" in rejected.note and kept.pvalue > 0.1 and "overdispersed" not in kept.note


@pytest.mark.parametrize("model", [BinomialMixture, PoissonMixture])
def test_unequal_sizes_are_tested_against_overdispersion(model):
    rng, key = np.random.default_rng(0), model._response.key
    sizes = {"tosses": rng.integers(5, 300, 80)} if model is BinomialMixture else {"exposure": rng.uniform(5, 300, 80)}
    sets = [
        model(1, overdispersed=True).simulate({key: [0.3], "dispersions": [each]}, 80, seed=1, **sizes)
        for each in (0, 0.05)
    ]
    both = model(1).fit_many(sets, **sizes).goodness_of_fit()
    plain, dispersed = (model(1, overdispersed=each).fit(sets[1], **sizes) for each in (False, True))
    test = plain.goodness_of_fit()
    assert test.pvalue == pytest.approx(stats.chi2.sf(2 * (dispersed.loglik - plain.loglik), 1) / 2, rel=1e-6)
    assert (
        both.each[1].pvalue == pytest.approx(test.pvalue, rel=1e-6) and both.pvalue < 1e-6 < 0.05 < both.each[0].pvalue
    )
    assert ["overdispersed=True" in each.note for each in (test, both, *both.each)] == [True, True, False, True]


def test_single_tosses_are_not_tested_against_overdispersion():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    fit = BinomialMixture(1).fit(rng.random(200) < 1 / (1 + np.exp(-x)), 1, predictors=x)
    assert "bootstrap replicates of Pearson" in fit.goodness_of_fit().note


def test_shrinkage_under_known_parameters_is_the_conjugate_posterior():
    known = {"weights": [0.3, 0.7], "probs": [0.2, 0.6], "dispersions": [0.1, 0.05]}
    heads, tosses = np.array([0, 4, 0, 70]), np.array([3, 10, 0, 100])
    fit = BinomialMixture(2, overdispersed=True, fixed=known).fit(heads, tosses)
    own, shares = fit.shrink(heads, tosses, level=0.9), fit.predict_proba(heads, tosses)
    posterior = stats.beta(np.add.outer(heads, [1.8, 11.4]), np.add.outer(tosses - heads, [7.2, 7.6]))
    np.testing.assert_allclose(own.mean, (shares * posterior.mean()).sum(axis=1))
    for ends, chance in (own.low, 0.05), (own.high, 0.95):
        np.testing.assert_allclose((shares * posterior.cdf(ends[:, None])).sum(axis=1), chance, atol=1e-8)
    np.testing.assert_array_equal(own.table["raw"], [0, 0.4, np.nan, 0.7])

    known = {"weights": [0.4, 0.6], "rates": [0, 2], "dispersions": [0, 0.5]}
    own = PoissonMixture(2, overdispersed=True, fixed=known).fit([0, 9], [1, 3]).shrink([0, 9], [1, 3])
    assert own.low[0] == 0 and [own.low[1], own.high[1]] == pytest.approx(stats.gamma(11, scale=1 / 4).interval(0.95))
    with pytest.raises(TypeError, match="overdispersed=True"):
        PoissonMixture(1).fit([0, 9]).shrink([0, 9])


def test_a_dispersion_of_zero_does_not_make_shrinkage_certain():
    own = PoissonMixture(1, overdispersed=True).fit(**KICKS).shrink([0, 4])
    assert own.mean == pytest.approx(0.61) and (own.low < 0.45).all() and (own.high > 0.8).all()


def test_bic_finds_the_number_of_overdispersed_components():
    truth = {"weights": [0.5, 0.5], "probs": [0.2, 0.65], "dispersions": [0.05, 0.08]}
    tosses = np.random.default_rng(0).integers(10, 60, 3000)
    heads = BinomialMixture(2, overdispersed=True).simulate(truth, 3000, tosses=tosses, seed=1)
    assert (
        fastem.select(BinomialMixture, heads, tosses, n_components=range(1, 4), overdispersed=True).best.n_params == 5
    )
