"""Clusters and strata, against linearisation by finite differences and by simulation."""

import itertools

import numpy as np
import oracle
import pandas as pd
import pytest
import scenarios
from scenarios import assert_close
from scipy import optimize, special, stats

import fastem

TWO, PROBS = fastem.LatentClass(2), np.array([[0.2] * 5, [0.8] * 5])


def design_of(n, seed=0):
    """Labels of clusters repeat across strata, which have two to four."""
    rng = np.random.default_rng(seed)
    strata = rng.integers(6, size=n)
    return {"sample_weight": rng.uniform(1, 3, n), "clusters": rng.integers(2 + strata % 3), "strata": strata}


def linearised(influences, clusters, strata, **_):
    covariance = 0
    for stratum in np.unique(strata):
        totals = [
            influences[(strata == stratum) & (clusters == c)].sum(axis=0) for c in set(clusters[strata == stratum])
        ]
        covariance += len(totals) * np.cov(np.array(totals).T)
    return covariance


def influences_of(equations, estimate):
    """`equations` gives each row's weighted terms."""
    return equations(estimate) @ np.linalg.inv(oracle.gradient(lambda x: equations(x).sum(axis=0), estimate, 1e-4)).T


@pytest.mark.parametrize(
    ("family", "membership"),
    [
        *itertools.product([scenarios.coins, scenarios.dice, scenarios.events], [None, "groups", "covariates"]),
        (scenarios.mixed_items, None),
    ],
)
def test_the_errors_are_those_of_linearisation(family, membership):
    case, design = family(np.random.default_rng(0), 300), design_of(300)
    given = {None: {}, "groups": {"groups": np.arange(300) % 5}, "covariates": {"covariates": np.sin(np.arange(300))}}
    fit = case.fit(**design, **given[membership])
    free, model = oracle.FreeParameters(fit.params), case.oracle(**given[membership])

    def scores(x):
        return design["sample_weight"][:, None] * oracle.gradient(lambda y: model.row_logliks(free.at(y)), x, 1e-5)

    expected = np.sqrt(linearised(influences_of(scores, free.vector), **design).diagonal())
    np.testing.assert_allclose(free.flat(fit.stderr), expected, rtol=2e-3)
    assert fit.design_df == 18 - 6 and "18 clusters in 6 strata (12 df)" in fit.summary()


def test_a_mean_has_the_textbooks_error_and_interval():
    heads, design = np.random.default_rng(0).integers(2, size=3000), design_of(3000)
    fit, weights = fastem.BinomialMixture(1).fit(heads, 1, **design), design["sample_weight"]
    mean = np.average(heads, weights=weights)
    error = np.sqrt(linearised(weights * (heads - mean) / weights.sum(), **design))
    assert fit.stderr["probs"][0] == pytest.approx(error)
    reach = stats.t(12).ppf(0.975) * error / mean / (1 - mean)
    assert fit.confint(method="wald")["probs"][0] == pytest.approx(
        special.expit(special.logit(mean) + np.array([-reach, reach]))
    )


def test_designs_that_are_the_same_give_the_same(tmp_path):
    responses, design = TWO.simulate({"probs": PROBS}, 300, seed=1), design_of(300)
    weights, fit = design["sample_weight"], TWO.fit(responses, **design)
    rows = TWO.fit(responses, sample_weight=weights, weight_type="sampling")
    assert rows.design_df is None
    for alone in ({"clusters": np.arange(300)}, {"strata": np.zeros(300)}):
        assert_close(TWO.fit(responses, sample_weight=weights, **alone).stderr, rows.stderr, atol=1e-8)
    named = {name: pd.Series(design[name]).map("n{}".format) for name in ("clusters", "strata")}
    assert_close(TWO.fit(responses, sample_weight=weights, **named).stderr, fit.stderr, atol=1e-8)
    twice = {name: [values[:200], values] for name, values in design.items()}
    fits = TWO.fit_many([responses[:200], responses], **twice)
    assert_close(fits[1].stderr, fit.stderr, atol=1e-7)
    fits.save(tmp_path / "fits")
    assert_close(fastem.load(tmp_path / "fits").confint(), fits.confint(), atol=1e-12)
    assert fits.to_dict()["design_df"] == [12, 12]


def test_a_cluster_without_weight_or_answers_was_still_drawn():
    heads, design = np.random.default_rng(0).integers(2, size=300), design_of(300)
    is_in = (design["strata"] > 0) | (design["clusters"] > 0)
    weights, coin = design["sample_weight"] * is_in, fastem.BinomialMixture(1)
    mean = np.average(heads, weights=weights)
    error = np.sqrt(linearised(weights * (heads - mean) / weights.sum(), **design))
    for fit in (coin.fit(heads, 1, **design | {"sample_weight": weights}), coin.fit(heads * is_in, is_in, **design)):
        assert (fit.stderr["probs"][0], fit.design_df) == (pytest.approx(error), 11)


def test_the_bootstrap_draws_clusters_within_strata():
    rng, cluster = np.random.default_rng(0), np.arange(800) // 20
    heads = rng.binomial(10, special.expit(rng.normal(0, 0.5, 40)[cluster] + cluster // 2 % 2))
    fit = fastem.BinomialMixture(1).fit(heads, 10, clusters=cluster % 2, strata=cluster // 2)
    assert fit.bootstrap(2000, seed=1).params["probs"].std() == pytest.approx(fit.stderr["probs"][0], rel=0.05)


def test_a_persons_visits_are_in_one_cluster():
    counts, units = np.random.default_rng(0).poisson(3, 240), np.arange(240) // 3
    x, model = np.sin(np.arange(240)), fastem.PoissonMixture(1)
    by_unit, by_row = (model.fit(counts, predictors=x, units=own, clusters=units // 4) for own in (units, None))
    assert_close(by_unit.stderr, by_row.stderr, atol=1e-8)
    assert by_unit.wald_test(0).pvalue == pytest.approx(by_row.wald_test("x0").pvalue)
    with pytest.raises(ValueError, match="clusters must be the same in all rows of a unit"):
        model.fit(counts, units=units, clusters=np.arange(240) % 7)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"clusters": [1, 2, np.nan, 2]}, r"clusters has a gap \(nan\) in row 2"),
        ({"strata": ["a", "a", "b", None]}, "strata has a gap .* in row 3"),
        ({"clusters": [1, 2, 1, 1], "strata": list("aabb")}, "stratum .*b.* has only one cluster"),
        ({"clusters": [1, 1, 1, 1]}, "at least two clusters"),
        ({"clusters": [1, 2, 3]}, "clusters has 3 rows"),
        ({"clusters": [1, 2, 1, 2], "weight_type": "frequency"}, "cannot be 'frequency'"),
    ],
)
def test_a_bad_design_is_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        fastem.BinomialMixture(1).fit([1, 2, 3, 4], 10, **keywords)


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    responses, classes = TWO.simulate({"probs": PROBS}, 400, return_labels=True, seed=1)
    responses, design = np.where(np.arange(400)[:, None] == 7, np.nan, responses), design_of(400)
    z = classes + rng.normal(size=400)
    return responses, design, z, classes + z + rng.normal(size=400), TWO.fit(responses, **design)


def test_both_steps_have_the_errors_of_their_stacked_equations(survey):
    responses, design, z, outcome, first = survey
    outcome, weights = np.where(np.arange(400) % 5, outcome, np.nan), design["sample_weight"][:, None]
    digits, has_answers = np.nan_to_num(responses, nan=-1).astype(int), (np.arange(400) != 7)[:, None]
    free, plain, is_known = oracle.FreeParameters(first.params), oracle.Classes(digits), ~np.isnan(outcome[:, None])
    second = first.regress(responses, covariates=z, **design)
    means = first.outcome_means(responses, outcome=outcome, adjust_for=z, **design)
    assigned = np.eye(2)[first.bch_weights(responses, sample_weight=weights * is_known).argmax(axis=1)]

    def regression(params, coef):
        shares = oracle.Classes(digits, covariates=z).responsibilities({**params, "coef": [[0, 0], coef]})
        return (shares[:, 1] - special.expit(coef[0] + coef[1] * z))[:, None] * np.column_stack([np.ones(400), z])

    def bch(params, unknowns):
        """The share, each class's chance of being assigned to class 1, the average z, the slope and the means."""
        share, *chances, average, slope = unknowns[:5]
        shares = plain.responsibilities({**params, "weights": np.array([1 - share, share])})
        own = assigned @ np.linalg.inv(np.column_stack([1 - np.array(chances), chances]))
        residuals = own * ((np.nan_to_num(outcome) - slope * (z - average))[:, None] - unknowns[5:])
        terms = shares[:, 1] - share, shares * (assigned[:, 1:] - chances), z - average, z * residuals.sum(axis=1)
        return is_known * has_answers * np.column_stack([*terms, residuals])

    solved = optimize.fsolve(lambda x: (weights * bch(first.params, x)).sum(axis=0), [0.5, 0.1, 0.9, 0, 1, 0, 1])
    np.testing.assert_allclose(means.means, solved[5:], atol=1e-6)
    for equations, estimate, errors in [
        (regression, second.params["coef"][1], second.stderr["coef"][1]),
        (bch, solved, means.stderr),
    ]:

        def stacked(x, equations=equations):
            own, rest = np.split(x, [len(free.vector)])
            scores = oracle.gradient(lambda y: plain.row_logliks(free.at(y)), own, 1e-5)
            return weights * np.hstack([scores, equations(free.at(own), rest)])

        covariance = linearised(influences_of(stacked, np.append(free.vector, estimate)), **design)
        np.testing.assert_allclose(errors, np.sqrt(covariance.diagonal()[-2:]), rtol=1e-3)
    assert means.n_obs == 319 and "80 rows with a gap in the outcome" in means.summary()
    assert means.pairs["pvalue"][0] == pytest.approx(means.pvalue) == 2 * stats.t(12).sf(means.statistic**0.5)


def test_a_second_step_finds_the_design_of_the_fitted_rows(survey):
    responses, design, z, outcome, first = survey
    expected, weights = first.outcome_means(responses, outcome=outcome, **design).cov, design["sample_weight"]
    np.testing.assert_allclose(first.outcome_means(responses, outcome=outcome, sample_weight=weights).cov, expected)
    backwards = {name: values[::-1] for name, values in {"data": responses, "outcome": outcome, **design}.items()}
    np.testing.assert_allclose(first.outcome_means(**backwards).cov, expected)
    with pytest.raises(ValueError, match="they need clusters= and strata= too"):
        first.regress(responses[::-1], covariates=z, sample_weight=weights)
    with pytest.raises(ValueError, match="the fit had clusters and strata, but these rows have clusters"):
        first.regress(responses, covariates=z, sample_weight=weights, clusters=design["clusters"])


def test_with_strata_alone_a_second_step_knows_the_rows_in_any_order(survey):
    responses, design, z, outcome, _ = survey
    design = {name: design[name] for name in ("sample_weight", "strata")}
    first, order = TWO.fit(responses, **design), np.random.default_rng(0).permutation(400)
    shuffled = {name: values[order] for name, values in {"data": responses, **design}.items()}
    expected = first.regress(responses, covariates=z, **design).stderr
    assert_close(first.regress(covariates=z[order], **shuffled).stderr, expected, atol=1e-8)
    expected = first.outcome_means(responses, outcome=outcome, **design).cov
    np.testing.assert_allclose(first.outcome_means(outcome=outcome[order], **shuffled).cov, expected, atol=1e-10)


def test_a_test_needs_as_many_degrees_of_freedom_as_it_has_constraints(survey):
    responses, design, _, _, plain = survey
    town = pd.Categorical(np.arange(400) % 14)
    fit = TWO.fit(responses, covariates={"town": town}, **design)
    for test in (lambda: fit.wald_test("town"), lambda: fastem.lr_test(plain, fit)):
        with pytest.raises(ValueError, match="13 constraints, but the design has only 12 degrees of freedom"):
            test()
    means = plain.outcome_means(responses, outcome=town, **design)
    assert np.isnan(means.pvalue) and "13 constraints are more than the design's df" in means.summary()


def test_one_constraint_has_the_design_effect_of_its_coefficient(survey):
    responses, design, z, _, plain = survey
    fit, weights = TWO.fit(responses, covariates=z, **design), design["sample_weight"]
    scaled = {"sample_weight": weights / np.delete(weights, 7).mean(), "weight_type": "frequency"}
    effect = (fit.stderr["coef"][1, 1] / TWO.fit(responses, covariates=z, **scaled).stderr["coef"][1, 1]) ** 2
    test = fastem.lr_test(plain, fit)
    assert test.design_effect == pytest.approx(effect, rel=1e-4)
    assert test.pvalue == pytest.approx(stats.f(1, 12).sf(test.statistic / effect), rel=1e-2)


def clustered_surveys(n_sets, n_strata, size, is_informative, probs=PROBS):
    """Two clusters a stratum. Classes, items, covariates and the outcome all vary between clusters."""
    rng, n = np.random.default_rng(n_strata), 2 * n_strata * size * (3 if is_informative else 1)
    cluster = np.tile(np.arange(n) * 2 * n_strata // n, (n_sets, 1))

    def normal(share, *shape):
        between = rng.normal(size=(n_sets, 2 * n_strata, *shape))[:, cluster[0]]
        return share**0.5 * between + (1 - share) ** 0.5 * rng.normal(size=(n_sets, n, *shape))

    classes = (normal(0.25) > 0).astype(int)
    responses, z = (stats.norm.cdf(normal(0.04, 5)) < probs[classes]).astype(np.int8), classes + normal(0.2)
    outcome = np.where(rng.random(z.shape) < special.expit(classes + 0.4 * z - 1.5), np.nan, z + normal(0.15))
    chances = np.where(responses[..., 0], 0.2, 0.6) * 0.7**classes if is_informative else np.ones(z.shape)
    columns = {"responses": responses, "z": z, "outcome": outcome, "noise": normal(0.2), "group": normal(0) > 0}
    columns |= {"sample_weight": 1 / chances, "clusters": cluster, "strata": cluster // 2}
    kept = rng.random(z.shape) < chances
    return {name: [row[own] for row, own in zip(rows, kept, strict=True)] for name, rows in columns.items()}


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
@pytest.mark.parametrize(("n_strata", "size", "is_informative"), [(8, 60, False), (15, 50, True), (60, 2, False)])
def test_intervals_cover_and_tests_keep_their_size(n_strata, size, is_informative):
    data = clustered_surveys(600, n_strata, size, is_informative)
    responses, design = data["responses"], {name: data[name] for name in ("sample_weight", "clusters", "strata")}
    fits = TWO.fit_many(responses, **design).aligned_to({"probs": PROBS})
    second, joint = (fit(responses, covariates=data["noise"], **design) for fit in (fits.regress, TWO.fit_many))
    for ends, truth in [
        (fits.confint()["weights"], 0.5),
        (fits.confint()["probs"][..., 1, :], PROBS),
        (second.confint()["coef"][:, 1], 0),
    ]:
        assert 0.92 < np.mean((ends[..., 0] <= truth) & (truth <= ends[..., 1])) < 0.98
    invariance = (TWO.fit_many(responses, groups=data["group"], varying=own, **design) for own in ([], [0, 1, 2]))
    for pvalues in [
        second.wald_test(0).pvalue,
        joint.wald_test(0).pvalue,
        fits.outcome_means(responses, outcome=data["outcome"], adjust_for=data["z"], **design).pvalue,
        fastem.lr_test(fits, joint).each.pvalue,
        fastem.lr_test(*invariance).each.pvalue,
        np.array([fits[i].local_dependence().table["pvalue"] for i in range(150)]),
    ]:
        assert 0.02 < np.mean(pvalues < 0.05) < 0.08


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
@pytest.mark.parametrize(("n_strata", "size", "is_informative"), [(15, 50, True), (60, 4, False)])
def test_the_bootstraps_intervals_cover(n_strata, size, is_informative):
    data = clustered_surveys(300, n_strata, size, is_informative)
    design = {name: data[name] for name in ("sample_weight", "clusters", "strata")}
    covers = []
    for fit in TWO.fit_many(data["responses"], init={"probs": PROBS}, **design):
        ends = np.quantile(fit.bootstrap(199, seed=1).params["probs"][..., 1], [0.025, 0.975], axis=0, method="weibull")
        covers.append((ends[0] <= PROBS) & (PROBS <= ends[1]))
    assert 0.92 < np.mean(covers) < 0.98


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
@pytest.mark.parametrize(("n_strata", "size", "is_informative"), [(15, 20, True), (30, 10, False)])
def test_a_likelihood_ratio_keeps_its_size_beside_estimates_on_the_boundary(n_strata, size, is_informative):
    data = clustered_surveys(1000, n_strata, size, is_informative, np.array([[0.2, 0.2, 0.2, 0.002, 0], [0.8] * 5]))
    responses, design = data["responses"], {name: data[name] for name in ("sample_weight", "clusters", "strata")}
    plain = TWO.fit_many(responses, **design)
    assert plain.at_boundary["probs"].any(axis=(1, 2, 3)).mean() > 0.5
    for larger in {"covariates": data["noise"]}, {"groups": data["group"]}:
        pvalues = fastem.lr_test(plain, TWO.fit_many(responses, **larger, **design)).each.pvalue
        assert 0.02 < np.mean(pvalues < 0.05) < 0.08 and not np.isnan(pvalues).any()
