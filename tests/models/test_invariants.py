"""Invariants of every model, against the oracle."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenarios import ALL, MIXTURES, assert_close, assert_same

import fastem

rngs = st.integers(0, 2**32).map(np.random.default_rng)
every_model = pytest.mark.parametrize("scenario", ALL)
every_mixture = pytest.mark.parametrize("scenario", MIXTURES)


@every_model
@given(rng=rngs, n=st.integers(40, 400))
def test_em_is_the_textbook_iteration(scenario, rng, n):
    case = scenario(rng, n)
    params, oracle = case.random_params(rng), case.oracle()
    trace = case.fit(init=params, method="em", tol=0, max_iter=4, trace=True).trace
    assert len(trace["loglik"]) == 5
    for i in range(5):
        assert_close({key: trace[key][i] for key in params}, params, atol=1e-10)
        assert trace["loglik"][i] == pytest.approx(oracle.loglik(params), rel=1e-11)
        params = oracle.step(params)


@every_model
@given(rng=rngs)
def test_single_steps_match_the_oracle(scenario, rng):
    case = scenario(rng, 100)
    params = case.random_params(rng)
    expectation = case.model.e_step(params, case.data, **case.keywords)
    assert expectation.loglik == pytest.approx(case.oracle().loglik(params), rel=1e-12)
    assert_close(case.model.m_step(expectation.counts), case.oracle().step(params), atol=1e-12)


@every_model
@pytest.mark.parametrize("method", ["auto", "em"])
@pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning", "ignore::fastem.ConvergenceWarning")
@given(rng=rngs)
def test_every_step_ascends_to_a_fixed_point(scenario, method, rng):
    case = scenario(rng, 300)
    fit = case.fit(init=case.random_params(rng), method=method, trace=True)
    assert fit.converged or (method, fit.n_iter) == ("em", 10_000)
    assert len(fit.trace["loglik"]) == fit.n_iter + 1
    assert np.diff(fit.trace["loglik"]).min() > -1e-9
    assert fit.loglik == fit.trace["loglik"][-1] == pytest.approx(case.oracle().loglik(fit.params), rel=1e-12)
    if fit.converged and fit.identified:
        assert_close(case.oracle().step(fit.params), fit.params, atol=1e-8)


@pytest.mark.extended
@pytest.mark.long
@every_model
@pytest.mark.parametrize("method", ["auto", "em"])
@pytest.mark.parametrize("tol", [1e-3, 1e-6])
def test_tol_bounds_the_distance_to_the_maximum(scenario, method, tol):
    case = scenario(np.random.default_rng(1), 2000)
    maximum = case.truth
    for _ in range(400):
        maximum = case.oracle().step(maximum)
    assert_close(case.fit(init=case.truth, method=method, tol=tol).params, maximum, atol=tol)


@every_mixture
@given(rng=rngs)
def test_weights_equal_repeats_in_any_order(scenario, rng):
    case, weights = scenario(rng, 300), rng.integers(0, 4, 300)
    weighted = case.fit(sample_weight=weights)
    repeated = case.rows(rng.permutation(np.arange(300).repeat(weights))).fit()
    assert_close(weighted.params, repeated.params)
    assert_close(weighted.stderr, repeated.stderr, atol=1e-6)
    assert (weighted.n_obs, weighted.bic) == (repeated.n_obs, pytest.approx(repeated.bic, rel=1e-11))


@every_mixture
@given(rng=rngs, share=st.sampled_from([0.2, 1.0]))
def test_labels_and_predictions_match_the_oracle(scenario, rng, share):
    case = scenario(rng, 200)
    labels = np.where(rng.random(200) < share, case.oracle().responsibilities(case.truth).argmax(axis=1), -1)
    fit, labelled = case.fit(labels=labels), case.oracle(labels=labels)
    assert fit.loglik == pytest.approx(labelled.loglik(fit.params), rel=1e-12)
    assert fit.loglik >= labelled.loglik(case.truth)
    assert_close(labelled.step(fit.params), fit.params, atol=1e-8)
    shares = case.oracle().responsibilities(fit.params)
    np.testing.assert_allclose(fit.predict_proba(case.data, **case.keywords), shares, atol=1e-11)
    np.testing.assert_array_equal(fit.predict(case.data, **case.keywords), shares.argmax(axis=1))
    scores = case.oracle().row_logliks(fit.params)
    np.testing.assert_allclose(fit.score_samples(case.data, **case.keywords), scores, atol=1e-11)


@every_mixture
def test_hard_assignment_ends_where_no_row_moves(scenario):
    case = scenario(np.random.default_rng(2), 300)
    fit = case.fit(method="hard", init=case.truth)
    assigned = case.oracle(labels=case.oracle().responsibilities(fit.params).argmax(axis=1))
    assert_close(assigned.step(fit.params), fit.params, atol=1e-14)
    assert fit.loglik == pytest.approx(case.oracle().loglik(fit.params))
    assert fit.converged
    assert np.isnan(fit.stderr["weights"]).all()


@every_mixture
@pytest.mark.parametrize("n", [300, 300_000])
def test_threads_change_no_bit(scenario, n):
    rng = np.random.default_rng(3)
    case, weights = scenario(rng, n), rng.random(n)
    one, three = (case.fit(sample_weight=weights, weight_type="frequency", n_threads=threads) for threads in (1, 3))
    assert_same(one.params, three.params)
    assert_same(one.stderr, three.stderr)
    assert one.loglik == three.loglik == pytest.approx(case.oracle(sample_weight=weights).loglik(one.params), rel=1e-12)
    assert_close(case.oracle(sample_weight=weights).step(one.params), one.params, atol=1e-8)


@every_model
@pytest.mark.parametrize("sizes", [[150] * 37, range(100, 248, 4)], ids=["equal", "unequal"])
def test_fit_many_agrees_with_fit(scenario, sizes):
    rng = np.random.default_rng(4)
    cases = [scenario(rng, n) for n in sizes]
    keywords = {
        key: [case.keywords[key] for case in cases] if np.ndim(value) else value
        for key, value in cases[0].keywords.items()
    }
    fits, threaded = (cases[0].model.fit_many([case.data for case in cases], **keywords, n_threads=n) for n in (1, 3))
    assert_same(fits.params, threaded.params)
    assert len(fits) == 37
    for i in (0, 17, -1):
        alone = cases[i].fit()
        assert fits.loglik[i] == pytest.approx(alone.loglik, abs=1e-8) == fits[i].loglik
        assert (fits.n_obs[i], fits.converged[i]) == (alone.n_obs, True)
        assert_close(fits[i].params, alone.params)
        assert_close({key: values[i] for key, values in fits.stderr.items()}, alone.stderr, atol=1e-6)
        np.testing.assert_allclose(fits.cov[i], fits[i].cov, atol=1e-12)


@every_model
def test_simulated_data_give_back_the_truth(scenario):
    case = scenario(np.random.default_rng(5), 10)
    keywords = {"tosses": 30} if "tosses" in case.keywords or scenario.__name__ == "dice" else {}
    data = case.model.simulate(case.truth, 200_000, seed=1, **keywords)
    np.testing.assert_array_equal(data, case.model.simulate(case.truth, 200_000, seed=1, **keywords))
    fit = case.model.fit(data, **(keywords if case.keywords else {}))
    for key, values in case.truth.items():
        assert np.all(abs(fit.params[key] - np.array(values)) <= 4 * fit.stderr[key])
    assert case.model.simulate(case.truth, 7, n_replicates=3, **keywords).shape[0] == 3


@every_model
def test_pseudocounts_enter_the_m_step_but_not_the_loglik(scenario):
    case = scenario(np.random.default_rng(6), 80)
    model = case.make_model(pseudocount=2.0)
    fit = model.fit(case.data, **case.keywords)
    assert fit.loglik == pytest.approx(case.oracle().loglik(fit.params), rel=1e-12)
    counts = model.e_step(fit.params, case.data, **case.keywords).counts
    assert_close(model.m_step(counts), fit.params, atol=1e-8)
    key = next(iter(counts))
    shares = (counts[key] + 2) / (counts[key] + 2).sum()
    np.testing.assert_allclose(fit.params[key], shares if key == "weights" else shares[0], atol=1e-8)


@every_model
def test_a_fit_is_immutable_picklable_and_plain(scenario):
    case = scenario(np.random.default_rng(7), 200)
    before = case.data.copy()
    fit = case.fit()
    np.testing.assert_array_equal(case.data, before)
    case.data[:] = 0  # the fit must not depend on the caller's array
    copy = pickle.loads(pickle.dumps(fit))
    case.data[:] = before
    assert json.loads(json.dumps(copy.to_dict(), allow_nan=False)) == case.fit().to_dict()
    assert repr(copy) == fit.summary()
    assert f"{fit.loglik:,.4f}" in fit.summary()
    assert copy.model == case.model != fastem.BinomialMixture(7)
    with pytest.raises(AttributeError):
        fit.loglik = 0
    with pytest.raises(TypeError):
        fit.params["probs"] = 0
    with pytest.raises(AttributeError):
        case.model.pseudocount = 1
    assert not any(values.flags.writeable for values in copy.params.values() if np.ndim(values))
