"""Weights, predictions, and rows that no component can produce."""

import numpy as np
import oracle
import pytest
import scenarios

from fastem import BinomialMixture


def test_a_fixed_zero():
    fit = BinomialMixture(2, fixed={"probs": [0, np.nan]}).fit([0, 0, 0, 6, 7, 8], tosses=10)
    assert fit.params["probs"][0] == 0
    assert fit.loglik == pytest.approx(oracle.Coins([0, 0, 0, 6, 7, 8], 10).loglik(fit.params))
    with pytest.raises(ValueError, match="no component can produce row 2"):
        BinomialMixture(2, fixed={"probs": [0, 1]}).fit([0, 10, 3], tosses=10)


def test_a_row_that_no_component_can_produce():
    fit = BinomialMixture(2).fit([0, 0, 10], tosses=10)
    with pytest.warns(RuntimeWarning, match="pseudocount"):
        answers = [ask([3, 10], tosses=10) for ask in (fit.score_samples, fit.predict, fit.predict_proba)]
    np.testing.assert_allclose(answers[0], [-np.inf, np.log(1 / 3)])
    np.testing.assert_array_equal(answers[1], [-1, 1])
    np.testing.assert_array_equal(answers[2], [[np.nan, np.nan], [0, 1]])


def test_weights_are_frequencies():
    weighted = BinomialMixture(2).fit([1, 5, 9], tosses=10, sample_weight=[3, 0, 2])
    assert weighted.to_dict() == BinomialMixture(2).fit([1, 1, 1, 9, 9], tosses=10).to_dict()


@pytest.mark.parametrize("weights", [[1, 2], [1, -1, 2], [1, np.nan, 2], [1, np.inf, 2], [0, 0, 0]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        BinomialMixture(2).fit([1, 5, 9], tosses=10, sample_weight=weights)


@pytest.mark.parametrize("scenario", scenarios.MIXTURES)
def test_predictions_follow_the_rows_given(scenario):
    case = scenario(np.random.default_rng(1), 80)
    fit = case.fit()
    shares = fit.predict_proba(case.data, **case.keywords)
    for rows in (slice(2), slice(None, None, -1)):
        other = case.rows(rows)
        np.testing.assert_allclose(fit.predict_proba(other.data, **other.keywords), shares[rows], atol=1e-14)


def test_impossible_rows_are_refused_in_large_replicates_too():
    tosses = np.arange(20_000) + 1000
    heads = np.array([0 * tosses, tosses // 2])
    with pytest.raises(ValueError, match="no component can produce row 0 of replicate 1"):
        BinomialMixture(1, fixed={"probs": [0]}).fit_many(heads, tosses=tosses)
