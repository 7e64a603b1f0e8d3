"""When a fit says that it has converged, and how it treats saddles and zeros."""

import numpy as np
import pytest
import scenarios
from scenarios import RAO, TWO_COINS, assert_close, unidentified
from scipy import stats

import fastem
from fastem import BinomialMixture, LatentClass


@pytest.mark.parametrize(
    "options", [{}, {"init": {"probs": [0.3, 0.7]}}, {"init": {"probs": [0.3, 0.7]}, "method": "em"}]
)
def test_no_false_convergence(options):
    heads = np.arange(11)
    weights = 1e6 * (0.3 * stats.binom.pmf(heads, 10, 0.4) + 0.7 * stats.binom.pmf(heads, 10, 0.55))
    fit = BinomialMixture(2).fit(heads, tosses=10, sample_weight=weights, max_iter=100_000, **options)
    assert_close(fit.params, {"weights": [0.3, 0.7], "probs": [0.4, 0.55]}, atol=1e-8)


def test_a_million_trials_end_at_both_coins():
    fit = BinomialMixture(2).fit(BinomialMixture(2).simulate(TWO_COINS, 10**6, tosses=10, seed=1), tosses=10)
    assert fit.status == "converged"
    assert_close(fit.params, TWO_COINS, atol=0.004)


def test_a_symmetric_start_is_left_or_named():
    arguments = {"heads": [1, 1, 9, 9], "tosses": 10, "init": {"probs": [0.5, 0.5]}}
    assert sorted(BinomialMixture(2).fit(**arguments).params["probs"]) == pytest.approx([0.1, 0.9], abs=1e-6)
    with pytest.warns(fastem.ConvergenceWarning, match="coincide"), unidentified():
        fit = BinomialMixture(2).fit(**arguments, method="em")
    assert (fit.converged, fit.status) == (False, "saddle")


@pytest.mark.parametrize("n_items", [6, 700])
def test_twin_classes_part(n_items):
    responses = np.random.default_rng(0).random((400, n_items)) < np.repeat([[0.1], [0.9]], 200, axis=0)
    fit = LatentClass(2).fit(responses, init={"probs": np.full((2, n_items, 2), 0.5)})
    assert sorted(fit.params["probs"][:, :, 1].mean(axis=1)) == pytest.approx([0.1, 0.9], abs=0.03)


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_an_exhausted_budget_is_not_convergence(scenario):
    case = scenario(np.random.default_rng(0), 500)
    with pytest.warns(fastem.ConvergenceWarning, match="max_iter") as caught:
        fit = case.fit(n_starts=10, max_iter=2)
    assert caught[0].filename == scenarios.__file__
    assert (fit.converged, fit.status, fit.n_iter, len(fit.start_logliks)) == (False, "max_iter", 2, 10)
    assert fit.loglik == fit.start_logliks.max() == pytest.approx(case.oracle().loglik(fit.params), rel=1e-12)
    with pytest.raises(ValueError, match="nan"):
        case.fit(init={key: np.multiply(values, np.nan) for key, values in case.truth.items()})


def test_one_warning_counts_the_unconverged():
    with pytest.warns(fastem.ConvergenceWarning, match="2 of 3 fits") as caught:
        fits = RAO.fit_many([[125, 18, 20, 34], [5, 1, 1, 1], [1, 30, 2, 9]], init={"t": 0.5}, max_iter=1)
    assert len(caught) == 1
    assert fits.status.tolist() == ["max_iter", "converged", "max_iter"]


@pytest.mark.parametrize("p", [0, 1])
@pytest.mark.parametrize("method", ["auto", "em", "hard"])
def test_exact_zero_and_one(p, method):
    fit = BinomialMixture(1).fit([10 * p] * 4, tosses=10, method=method)
    assert (fit.params["probs"][0], fit.at_boundary["probs"][0]) == (p, True)
    assert fit.loglik == pytest.approx(0, abs=1e-12)
    assert np.isnan(fit.stderr["probs"][0])


@pytest.mark.parametrize("method", ["auto", "em"])
@pytest.mark.parametrize("start", [{"probs": [0, 1]}, {"probs": [0.3, 0.6], "weights": [0, 1]}])
def test_a_free_zero_does_not_trap(start, method):
    case = scenarios.coins(np.random.default_rng(0), 500)
    assert case.fit(init=start, method=method).loglik == pytest.approx(case.fit().loglik, abs=1e-9)


def test_fixed_values_do_not_move():
    case, weights = scenarios.ragged_coins(np.random.default_rng(0), 300), [0.1, 0.7, 0.2]
    fit = BinomialMixture(3, fixed={"weights": weights}).fit(case.data, **case.keywords)
    assert fit.params["weights"].tolist() == weights
    assert (fit.n_params, fit.stderr["weights"].tolist()) == (3, [0, 0, 0])


def test_the_global_generator_is_untouched():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    fit = BinomialMixture(2).fit(BinomialMixture(2).simulate(TWO_COINS, 5000, tosses=10), tosses=10, seed=None)
    fit.bootstrap(3)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
