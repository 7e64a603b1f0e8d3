"""Standard errors, intervals, tests of fit and the bootstrap."""

import numpy as np
import oracle
import pytest
import scenarios
from scenarios import TWO_COINS, assert_close, assert_same
from scipy import linalg, optimize, stats

import fastem
from fastem import BinomialMixture, SplitMultinomial

every_model = pytest.mark.parametrize("scenario", scenarios.ALL)
# Differences of that many parameters take the oracle a while.
LONG = {scenarios.mixed_items: [pytest.mark.extended, pytest.mark.long]}
every_model_by_differences = pytest.mark.parametrize(
    "scenario", [pytest.param(each, marks=LONG.get(each, ())) for each in scenarios.ALL]
)
overfitted = pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning", "ignore:.*independent runs")


def _flat(params):
    return np.concatenate([np.ravel(values) for values in params.values()])


def _chart(params, fixed=()):
    """Directions that span the free parameters, and the parameters at a point along them."""
    blocks = []
    for key, values in params.items():
        values = np.asarray(values)
        is_simplex = key == "weights" or (key == "probs" and oracle.are_vectors(values))
        for group in values.reshape(-1, values.shape[-1] if is_simplex else 1):
            used = np.eye(len(group))[:, group != 0]
            blocks.append(used[:, :0] if key in fixed else used[:, 1:] - used[:, :1] if is_simplex else used)
    basis = linalg.block_diag(*blocks)
    ends = np.cumsum([np.size(values) for values in params.values()])[:-1]

    def at(x):
        pieces = np.split(_flat(params) + basis @ x, ends)
        return {key: piece.reshape(np.shape(params[key])) for key, piece in zip(params, pieces, strict=True)}

    return basis, at


def _constrained(scenario, extras):
    rng = np.random.default_rng(0)
    case, keywords = scenario(rng, 1500), {}
    key = next(iter(case.truth))
    fixed = {key: case.truth[key]} if extras else {}
    if extras and scenario is not scenarios.tree:
        shares = case.oracle().responsibilities(case.truth)
        drawn = (rng.random((1500, 1)) > shares.cumsum(axis=1)).sum(axis=1)
        keywords = {"sample_weight": rng.integers(0, 3, 1500), "labels": np.where(rng.random(1500) < 0.2, drawn, -1)}
    return (case.make_model(fixed=fixed).fit(case.data, **case.keywords, **keywords), case.oracle(**keywords), fixed)


@every_model_by_differences
@pytest.mark.parametrize("extras", [False, True], ids=["plain", "weights, labels and fixed values"])
def test_errors_agree_with_a_numerical_hessian_and_the_bootstrap(scenario, extras):
    fit, plain, fixed = _constrained(scenario, extras)
    basis, at = _chart(fit.params, fixed)
    covariance = (
        basis @ np.linalg.inv(-oracle.hessian(lambda x: plain.loglik(at(x)), np.zeros(basis.shape[1]))) @ basis.T
    )
    shown = _flat(fit.params) != 0
    np.testing.assert_allclose(fit.cov, covariance[shown][:, shown], rtol=1e-3, atol=1e-4 * covariance.max())
    np.testing.assert_allclose(_flat(fit.stderr), np.sqrt(covariance.diagonal()), rtol=1e-4)
    for parametric in (False, True):
        replicates = fit.bootstrap(300, parametric=parametric, seed=1)
        assert (replicates.n_obs == fit.n_obs).all()
        spread = {key: values.std(axis=0) for key, values in replicates.params.items()}
        assert_close(spread, fit.stderr, atol=1e-12, rtol=0.2)


@pytest.mark.parametrize(
    "scenario", [each for each in scenarios.MIXTURES if each not in (scenarios.events, scenarios.mixed_items)]
)
def test_the_sandwich_matches_numerical_scores(scenario):
    fit, plain, fixed = _constrained(scenario, True)
    basis, at = _chart(fit.params, fixed)
    steps = 1e-6 * np.eye(basis.shape[1])
    scores = np.array([plain.row_logliks(at(step)) - plain.row_logliks(at(-step)) for step in steps]) / 2e-6
    bread = basis @ np.linalg.inv(-oracle.hessian(lambda x: plain.loglik(at(x)), steps[0] * 0))
    errors, estimates = np.sqrt((bread @ scores) ** 2 @ plain.weights), _flat(fit.params)
    low, high = _flat(fit.confint(0.9, "sandwich")).reshape(-1, 2)[errors > 0].T
    widths = np.log(high / (1 - high) * (1 - low) / low) * (estimates * (1 - estimates))[errors > 0]
    np.testing.assert_allclose(widths, 2 * 1.644854 * errors[errors > 0], rtol=1e-3)


@every_model_by_differences
def test_profile_ends_are_where_the_deviance_meets_the_cutoff(scenario):
    case = scenario(np.random.default_rng(1), 600)
    fit, plain = case.fit(), case.oracle()
    basis, at = _chart(fit.params)
    ends = _flat(fit.confint(method="profile")).reshape(-1, 2)
    for entry, side in [(0, 0), (2, 1)]:
        free = linalg.null_space(basis[[entry]])
        onto = basis[entry] * (ends[entry, side] - _flat(fit.params)[entry]) / (basis[entry] @ basis[entry])
        best = optimize.minimize(
            lambda y, x=onto, free=free: -plain.loglik(at(x + 0.01 * free @ y)), np.zeros(free.shape[1])
        )
        assert 2 * (fit.loglik + best.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_profile_works_on_the_boundary():
    fit = BinomialMixture(1).fit([0, 0], tosses=10)
    assert np.isnan(fit.confint(method="wald")["probs"]).all()
    np.testing.assert_allclose(fit.confint()["probs"], [[0, 1 - np.exp(-3.841459 / 40)]], atol=1e-7)


@pytest.mark.parametrize("method", ["wald", "sandwich", "profile"])
def test_intervals_cover(method):
    model = BinomialMixture(2)
    fits = model.fit_many(model.simulate(TWO_COINS, 400, tosses=10, n_replicates=250, seed=1), tosses=10)
    low, high = np.moveaxis(fits.confint(method=method)["probs"], -1, 0)
    coverage = ((low < TWO_COINS["probs"]) & (TWO_COINS["probs"] < high)).mean(axis=0)
    assert coverage == pytest.approx([0.95, 0.95], abs=3 * np.sqrt(0.95 * 0.05 / 250))


def test_published_pair_clustering():
    """Bayen's (1990) young adults at lag 0, as analysed in the R package mpt."""
    fit = SplitMultinomial(oracle.PairClustering.CELLS).fit([[90, 14, 84, 212], [102, 298]])
    assert_close(fit.params, {"c": 0.4481295, "r": 0.5020870, "u": 0.2543089})
    upper = {name: fit.params[name] + 1.959964 * fit.stderr[name] for name in fit.params}
    assert_close(upper, {"c": 0.5681547, "r": 0.6451259, "u": 0.2939186}, atol=1e-6)
    test = fit.goodness_of_fit()
    assert (test.g2, test.df) == (pytest.approx(0.007307, abs=1e-6), 1)
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.g2, 1))


def test_goodness_of_fit_within_each_number_of_tosses():
    tosses = np.resize([3, 5], 4000)
    heads = BinomialMixture(2).simulate(TWO_COINS, 4000, tosses=tosses, seed=1)
    fit = BinomialMixture(2).fit(heads, tosses=tosses)
    observed = np.concatenate([np.bincount(heads[tosses == n]) for n in (3, 5)])
    expected = np.concatenate(
        [2000 * np.exp(oracle.Coins(np.arange(n + 1), n).row_logliks(fit.params)) for n in (3, 5)]
    )
    test = fit.goodness_of_fit()
    assert test.g2 == pytest.approx(stats.power_divergence(observed, expected, lambda_=0).statistic)
    assert (test.pearson, test.df) == (pytest.approx(stats.chisquare(observed, expected).statistic), 5)
    assert fit.goodness_of_fit(1999).pvalue == pytest.approx(test.pvalue, abs=0.04)
    assert BinomialMixture(1).fit(heads, tosses=tosses).goodness_of_fit(99).pvalue == 0.01


def test_goodness_of_fit_says_where_its_pvalue_is_from():
    saturated = SplitMultinomial(["p", "1-p"]).fit([3, 7]).goodness_of_fit()
    sparse = scenarios.classes(np.random.default_rng(0), 100).fit().goodness_of_fit()
    assert np.isnan(saturated.pvalue) and 0 < sparse.pvalue <= 1
    assert (saturated.g2, saturated.df) == (0, 0)
    assert "degrees of freedom" in repr(saturated)
    assert "parametric bootstrap replicates" in repr(sparse)


def test_bootstrap_pvalues_with_gaps_are_uniform():
    rng = np.random.default_rng(0)
    cases = [scenarios.classes(rng, 200) for _ in range(40)]
    pvalues = [case.fit(init=case.truth).goodness_of_fit(39).pvalue for case in cases]
    assert np.mean(pvalues) == pytest.approx(0.5, abs=3 * np.sqrt(1 / 12 / 40))


def test_replicates_follow_unequal_weights_and_keep_the_order():
    model = BinomialMixture(2)
    heads = model.simulate({"weights": [0.95, 0.05], "probs": [0.8, 0.0]}, 4000, tosses=20, seed=1)
    fit = model.fit(heads, tosses=20, init={"probs": [0.7, 0.1]})
    replicates = fit.bootstrap(200, parametric=True, seed=1)
    assert replicates.params["weights"].mean(axis=0) == pytest.approx(fit.params["weights"], abs=0.002)
    assert not replicates.params["probs"][:, 1].any()
    assert_same(replicates.params, fit.bootstrap(200, parametric=True, seed=1, n_threads=1).params)


def test_a_profile_leaves_a_lower_maximum_on_the_boundary():
    counts = [1, 0, 0, 49, 2, 48]
    fit = SplitMultinomial(oracle.PairClustering.CELLS).fit(counts)
    held = SplitMultinomial(oracle.PairClustering.CELLS, fixed={"r": fit.confint(method="profile")["r"][1]}).fit(counts)
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(3.841459, abs=1e-4)


@overfitted
def test_degrees_of_freedom_count_only_what_can_vary():
    dice = fastem.MultinomialMixture(1, fixed={"probs": [[np.nan, np.nan, 0]]})
    assert dice.fit(dice.simulate({"probs": [[0.5, 0.5, 0]]}, 500, tosses=5, seed=1)).goodness_of_fit().df == 4
    assert (
        SplitMultinomial([["a", "1-a"], ["a", "1-a"], ["b", "1-b"]]).fit([3, 7, 4, 6, 0, 0]).goodness_of_fit().df == 1
    )


@overfitted
def test_too_many_parameters_in_one_tree_spare_the_other():
    errors = SplitMultinomial([["a", "1-a"], ["b*c", "1-b*c"]]).fit([30, 70, 10, 90]).stderr
    assert_close(errors, {"a": np.sqrt(0.21 / 100), "b": np.nan, "c": np.nan})
