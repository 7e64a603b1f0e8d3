"""Frequencies, sampling weights, and fractions that could be either."""

import numpy as np
import oracle
import pytest
import scenarios
from scenarios import TWO_COINS, assert_close
from scipy import stats

import fastem

COINS = fastem.BinomialMixture(2)
HEADS = COINS.simulate(TWO_COINS, 500, tosses=10, seed=1)
WEIGHTS = np.random.default_rng(1).lognormal(0, 1, 500)


def test_one_coin_has_the_error_of_a_weighted_mean():
    fit = fastem.BinomialMixture(1).fit(HEADS, 10, sample_weight=WEIGHTS, weight_type="sampling")
    mean = np.average(HEADS / 10, weights=WEIGHTS)
    assert fit.params["probs"] == pytest.approx([mean])
    influences = WEIGHTS * (HEADS / 10 - mean) / WEIGHTS.sum()
    assert fit.stderr["probs"] == pytest.approx([np.sqrt(500 * influences.var(ddof=1))])


@pytest.mark.parametrize("scenario", [each for each in scenarios.ALL if each is not scenarios.tree])
def test_the_scale_of_sampling_weights_changes_nothing(scenario, tmp_path):
    case = scenario(np.random.default_rng(0), 500)
    one, other = (case.fit(sample_weight=WEIGHTS * scale, weight_type="sampling") for scale in (1e-3, 4e4))
    other.save(tmp_path / "fit")
    other = fastem.load(tmp_path / "fit")
    assert_close(one.stderr, other.stderr, atol=1e-6)
    assert_close(one.confint(), other.confint(), atol=1e-5)
    assert one.bic == pytest.approx(other.bic)
    assert one.n_obs == other.n_obs == case.fit().n_obs


def test_whole_sampling_weights_are_not_frequencies():
    plain, doubled = COINS.fit(HEADS, 10), COINS.fit(HEADS, 10, sample_weight=np.full(500, 2), weight_type="sampling")
    level = 2 * stats.norm.cdf(stats.norm.ppf(0.975) * np.sqrt(500 / 499)) - 1  # which stands in for n/(n − 1)
    assert_close(doubled.confint(method="wald"), plain.confint(level, "sandwich"), atol=1e-7)
    assert doubled.bic == pytest.approx(plain.bic)


def test_tests_that_sampling_weights_spoil_give_no_pvalue():
    one, two = (fastem.BinomialMixture(k).fit(HEADS, 10, sample_weight=WEIGHTS, weight_type="sampling") for k in (1, 2))
    for test in (two.goodness_of_fit(), two.goodness_of_fit(19), fastem.lr_test(one, two)):
        assert np.isnan(test.pvalue)
        assert "weights" in test.summary()
    with pytest.raises(ValueError, match="sampling"):
        two.bootstrap(5, parametric=True)


def test_fractions_of_no_type_give_what_does_not_depend_on_it():
    fit, *typed = (
        COINS.fit(HEADS, 10, sample_weight=WEIGHTS, weight_type=kind) for kind in (None, "frequency", "sampling")
    )
    for other in typed:
        assert_close(fit.params, other.params, atol=1e-7)
    assert fit.loglik == pytest.approx(typed[0].loglik)
    assert fit.loglik == pytest.approx(typed[1].loglik * WEIGHTS.mean())
    assert "weight_type" in fit.summary()
    assert fit.predict([1, 9], tosses=10).tolist() == [0, 1]
    assert fit.to_dict()["loglik"] == fit.loglik


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit.stderr,
        lambda fit: fit.cov,
        lambda fit: fit.bic,
        lambda fit: fit.confint(),
        lambda fit: fit.confint(method="profile"),
        lambda fit: fit.goodness_of_fit(),
        lambda fit: fit.bootstrap(5),
        lambda fit: fastem.lr_test(fastem.BinomialMixture(1).fit(HEADS, 10, sample_weight=WEIGHTS), fit),
        lambda fit: fastem.select(fastem.BinomialMixture, HEADS, tosses=10, sample_weight=WEIGHTS),
    ],
)
def test_fractions_of_no_type_refuse_the_rest(use):
    with pytest.raises(ValueError, match="weight_type"):
        use(COINS.fit(HEADS, 10, sample_weight=WEIGHTS))


def test_the_loglik_of_sampling_weights_is_that_of_the_criteria():
    rows = {"sample_weight": 200 * WEIGHTS, "weight_type": "sampling"}
    fit = COINS.fit(HEADS, 10, **rows, trace=True)
    expected = oracle.Coins(HEADS, 10, sample_weight=WEIGHTS / WEIGHTS.mean()).loglik(fit.params)
    others = fit.start_logliks.max(), fit.trace["loglik"][-1], COINS.e_step(fit.params, HEADS, 10, **rows).loglik
    assert [fit.loglik, fit.n_params - fit.aic / 2, *others] == pytest.approx([expected] * 5)


def test_a_selection_by_tests_is_refused_under_sampling_weights():
    for select, heads in ((fastem.select, HEADS), (fastem.select_many, [HEADS])):
        with pytest.raises(ValueError, match="no p-values under sampling weights"):
            select(fastem.BinomialMixture, heads, tosses=10, sample_weight=WEIGHTS, weight_type="sampling", test=True)
