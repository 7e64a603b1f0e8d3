"""Covariates and outcomes after the components are fixed."""

import numpy as np
import oracle
import pandas as pd
import pytest
import scenarios
from scenarios import assert_close, with_design
from scipy import special, stats

import fastem

CLASSES = fastem.LatentClass(3)
PROBS = np.array([[0.8] * 6, [0.8] * 3 + [0.2] * 3, [0.2] * 6])


@pytest.mark.parametrize("scenario", [scenarios.ragged_coins, scenarios.classes, scenarios.events])
def test_regress_matches_the_formula_by_differences(scenario, tmp_path):
    case = with_design(scenario, "covariates", np.random.default_rng(0), 500)
    plain = {key: value for key, value in case.keywords.items() if key != "covariates"}
    first = case.model.fit(case.data, **plain)
    second, slow = first.regress(case.data, **case.keywords), case.oracle()
    assert_close(second.params, {slow.key: first.params[slow.key]}, atol=0)
    assert_close(second.stderr, {slow.key: first.stderr[slow.key]}, atol=1e-12)

    free, earlier = oracle.FreeParameters(second.params), oracle.FreeParameters(first.params)
    n, n_weights = np.count_nonzero(second.params["coef"]), len(first.shares) - 1
    information = -oracle.hessian(lambda x: slow.loglik(free.at(x)), free.vector)
    np.testing.assert_allclose(oracle.gradient(lambda x: slow.loglik(free.at(x)), free.vector)[:n], 0, atol=1e-4)
    plain_loglik = case.make_oracle(case.data, **plain).loglik
    before = np.linalg.inv(-oracle.hessian(lambda x: plain_loglik(earlier.at(x)), earlier.vector))[
        n_weights:, n_weights:
    ]
    own = np.linalg.inv(information[:n, :n])
    expected = own + own @ information[:n, n:] @ before @ information[n:, :n] @ own
    np.testing.assert_allclose(second.stderr["coef"][1:].ravel(), np.sqrt(expected.diagonal()), rtol=1e-3)
    second.save(tmp_path / "fit")
    assert_close(fastem.load(tmp_path / "fit").stderr, second.stderr, atol=0)
    with pytest.raises(ValueError, match="two steps"):
        second.bootstrap(5)


def test_the_means_are_the_textbooks_weighted_ones():
    responses, labels = CLASSES.simulate({"probs": PROBS}, 600, return_labels=True, seed=1)
    outcome, fit = labels + np.random.default_rng(0).normal(size=600), CLASSES.fit(responses)
    shares = oracle.Classes(responses).responsibilities(fit.params)
    assigned = np.eye(3)[shares.argmax(axis=1)]
    weights = assigned @ np.linalg.inv(shares.T @ assigned / shares.sum(axis=0)[:, None])
    means = fit.outcome_means(responses, outcome=outcome)
    np.testing.assert_allclose(means.means, outcome @ weights / weights.sum(axis=0))
    assert means.pvalue < 1e-10 and pd.DataFrame(means.table).shape == (3, 5)

    shares = fit.outcome_means(responses, outcome=np.where(outcome > 1, "high", "low"))
    binary = fit.outcome_means(responses, outcome=outcome > 1)
    assert shares.levels == ["high", "low"] and shares.pvalue == pytest.approx(binary.pvalue)
    np.testing.assert_allclose([shares.means[:, 0], shares.stderr[:, 1]], [binary.means, binary.stderr])

    counts = np.arange(600) % 3
    weighted = CLASSES.fit(responses, sample_weight=counts)
    repeated = weighted.outcome_means(
        responses.repeat(counts, 0), outcome=outcome.repeat(counts), sample_weight=np.ones(600)
    )
    np.testing.assert_allclose(
        weighted.outcome_means(responses, outcome=outcome, sample_weight=counts).cov, repeated.cov
    )
    with pytest.raises(ValueError, match="need theirs too"):
        weighted.outcome_means(responses, outcome=outcome)
    np.testing.assert_allclose(fit.bch_weights(responses), weights, atol=1e-7)
    np.testing.assert_allclose(
        weighted.bch_weights(responses), weighted.bch_weights(responses, sample_weight=counts), atol=1e-7
    )


def test_adjusted_means_are_a_regression_under_the_bch_weights():
    rng, (responses, labels) = (
        np.random.default_rng(0),
        CLASSES.simulate({"probs": PROBS}, 600, return_labels=True, seed=1),
    )
    people = pd.DataFrame({"age": 40 + 5 * labels + rng.normal(0, 9, 600), "sex": rng.choice(["f", "m"], 600)})
    outcome, responses = (
        labels + people["age"] / 10 + rng.normal(size=600),
        np.where(np.arange(600)[:, None], responses, np.nan),
    )
    fit, is_known = CLASSES.fit(responses), np.arange(600) % 7 != 3
    means = fit.outcome_means(responses, outcome=outcome.where(is_known), adjust_for=people)
    weights, z = fit.bch_weights(responses[is_known]), np.column_stack([people["age"], people["sex"] == "m"])[is_known]
    assert fit.summary() == CLASSES.fit(responses).summary()  # the shares of other rows leave the fit as it was
    assert not weights[0].any() and means.n_obs == is_known.sum() - 1
    long = np.hstack([np.tile(np.eye(3), (len(z), 1)), (z - z[1:].mean(axis=0)).repeat(3, axis=0)])
    weighted = long.T * weights.ravel()
    np.testing.assert_allclose(
        means.means, np.linalg.solve(weighted @ long, weighted @ outcome[is_known].repeat(3))[:3]
    )
    pair = pd.DataFrame(means.pairs).query("first == 0 and second == 2").squeeze()
    assert pair["difference"] == pytest.approx(means.means[0] - means.means[2])
    assert pair["stderr"] ** 2 == pytest.approx(means.cov[0, 0] + means.cov[2, 2] - 2 * means.cov[0, 2])

    answer = pd.Series(np.where(outcome > 5, "high", "low")).where(is_known)
    shares = fit.outcome_means(responses, outcome=answer, adjust_for=people)
    assert shares.n_obs == means.n_obs and list(shares.pairs)[:3] == ["first", "second", "level"]
    with pytest.raises(TypeError, match="give them as adjust_for="):
        fit.outcome_means(responses, outcome=outcome, covariates=people)
    with pytest.raises(ValueError, match=r"outcome has a gap .*NA.* in row 5"):
        fit.outcome_means(responses, outcome=answer.mask(answer.index == 5, "NA"))


@pytest.mark.parametrize("n", [300, 1500])
def test_means_cover_where_gaps_depend_on_the_class_and_a_covariate(n):
    rng, truth = np.random.default_rng(n), {"probs": [[0.2] * 5, [0.8] * 5]}
    responses, labels = TWO.simulate(truth, n, n_replicates=500, return_labels=True, seed=n)
    z = labels + rng.normal(size=labels.shape)
    outcome = np.where(
        rng.random(z.shape) < special.expit(1.5 * labels + z - 2), np.nan, labels + z + rng.normal(size=z.shape)
    )
    means = TWO.fit_many(responses, init=truth).outcome_means(responses, outcome=outcome, adjust_for=z)
    is_covered = abs(means.means - z[~np.isnan(outcome)].mean() - [0, 1]) < 1.96 * means.stderr
    fits = TWO.fit_many(responses[:3])
    np.testing.assert_allclose(fits.bch_weights(responses[:3])[2], fits[2].bch_weights(responses[2]), atol=1e-7)
    assert is_covered.mean(axis=0) == pytest.approx([0.95] * 2, abs=0.03)
    assert np.mean(abs(means.pairs["difference"] + 1) < 1.96 * means.pairs["stderr"]) == pytest.approx(0.95, abs=0.03)


def _draw(rng, chances, n_sets, variant):
    """Responses and classes, and the keywords of a survey if the variant is one."""
    labels = (np.log(chances) + rng.gumbel(size=(n_sets, 1000, 3))).argmax(axis=2)
    responses = (rng.random((n_sets, 1000, 6)) < PROBS[labels]).astype(float)
    if variant == "gaps":
        responses[:, :, 3][(responses[:, :, 0] == 1) & (rng.random(labels.shape) < 0.4)] = np.nan
    survey = {"sample_weight": rng.lognormal(0, 0.5, labels.shape), "weight_type": "sampling"}
    return responses, labels, survey if variant == "survey" else {}


VARIANTS = pytest.mark.parametrize("variant", ["plain", "gaps", "survey"])


@pytest.mark.long
@pytest.mark.slow
@VARIANTS
@pytest.mark.extended
def test_outcome_means_are_unbiased_and_cover(variant):
    rng, truth = np.random.default_rng(1), np.array([-1, 1, 0])
    responses, labels, rows = _draw(rng, np.ones(3), 600, variant)
    outcome, noise = truth[labels] + rng.normal(size=labels.shape), rng.normal(size=labels.shape)
    fits = CLASSES.fit_many(responses, init={"probs": PROBS}, **rows)
    means = fits.outcome_means(responses, outcome=outcome, **rows)
    is_second = fits.predict(responses) == 1
    assert (outcome * is_second).sum() / is_second.sum() - 1 < -0.25
    assert abs(means.means.mean(axis=0) - truth).max() < 0.04
    # With gaps, some rows are as likely of two classes. Noise assigns them, which costs two points.
    coverage = (abs(means.means - truth) < 1.96 * means.stderr).mean(axis=0)
    assert coverage == pytest.approx([0.95] * 3, abs=0.04 if variant == "gaps" else 0.025)
    assert 0.025 < (fits.outcome_means(responses, outcome=noise, **rows).pvalue < 0.05).mean() < 0.08


@pytest.mark.long
@pytest.mark.slow
@VARIANTS
@pytest.mark.extended
def test_regress_is_unbiased_and_covers(variant):
    rng, truth = np.random.default_rng(2), np.array([[0, 0], [0.2, -1], [0.2, 1]])
    z = rng.normal(size=(600, 1000))
    responses, _, rows = _draw(rng, special.softmax(truth[:, 0] + z[..., None] * truth[:, 1], axis=2), 600, variant)
    fits = CLASSES.fit_many(responses, init={"probs": PROBS}, **rows).regress(responses, covariates=z, **rows)
    assert abs(np.median(fits.params["coef"], axis=0) - truth).max() < 0.06
    low, high = np.moveaxis(fits.confint()["coef"][:, 1:], -1, 0)
    assert ((low < truth[1:]) & (truth[1:] < high)).mean(axis=0) == pytest.approx(np.full((2, 2), 0.95), abs=0.028)
    assert stats.kstest((fits.params["coef"] - truth)[:, 2, 1] / fits.stderr["coef"][:, 2, 1], "norm").statistic < 0.08


def test_a_replicate_that_lacks_a_level_has_its_own_test():
    responses, outcome = CLASSES.simulate({"probs": PROBS}, 600, seed=1), np.resize(["a", "b", "c"], 600)
    outcomes = np.array([outcome, np.where(outcome == "a", "b", outcome)])
    means = CLASSES.fit_many([responses] * 2).outcome_means([responses] * 2, outcome=outcomes)
    alone = CLASSES.fit(responses).outcome_means(responses, outcome=outcomes[1])
    assert means.df.tolist() == [4, alone.df] == [4, 2] and means.pvalue[1] == pytest.approx(alone.pvalue, rel=1e-4)


@pytest.mark.parametrize("family", ["items", "coins"])
def test_rows_without_answers_are_left_out_of_the_means(family):
    responses, outcome = CLASSES.simulate({"probs": PROBS}, 600, seed=1) * 1.0, np.sin(np.arange(600))
    responses[400:], outcome[400:] = np.nan, -5
    model, data = CLASSES, (responses,)
    if family == "coins":
        model, data = fastem.BinomialMixture(2), fastem.count_tosses(responses)
    fit = model.fit(*data)
    means, answered = (fit.outcome_means(*(each[:n] for each in data), outcome=outcome[:n]) for n in (600, 400))
    np.testing.assert_allclose([means.means, means.stderr], [answered.means, answered.stderr])
    assert means.pvalue > 0.05 and means.n_obs == 400 and "200 empty rows are left out" in means.summary()


def test_the_output_says_what_covariates_did():
    responses, z = CLASSES.simulate({"probs": PROBS}, 600, seed=1), np.sin(np.arange(600))
    means = CLASSES.fit(responses, covariates=z).outcome_means(responses, covariates=z, outcome=z)
    assert "not adjusted for the covariates" in means.summary()
    assert "covariates have no effect" in fastem.PoissonMixture(1).fit(responses.sum(axis=1), covariates=z).summary()


TWO = fastem.LatentClass(2)


def informative_survey(rng, shape):
    """Rows are sampled less often, and weigh more, the more of two items they agree with."""
    z = rng.normal(size=(shape[0], 12 * shape[1]))
    classes = rng.random(z.shape) < special.expit(z)
    responses = rng.random((*z.shape, 4)) < np.where(classes, 0.75, 0.25)[..., None]
    weights = 3.0 ** responses[..., :2].sum(axis=2) * rng.uniform(0.9, 1.1, z.shape)
    rows = np.arange(shape[0])[:, None], np.argsort(rng.random(z.shape) * weights > 0.9, kind="stable")[:, : shape[1]]
    return responses[rows].astype(int), z[rows], (classes + rng.normal(size=z.shape))[rows], weights[rows]


@pytest.mark.parametrize("second_rows", [slice(None), slice(None, None, -1), slice(50, None)], ids=str)
def test_under_sampling_weights_the_errors_are_those_of_the_stacked_equations(second_rows):
    responses, z, outcome, weights = (each[0] for each in informative_survey(np.random.default_rng(0), (1, 500)))
    first = TWO.fit(responses, sample_weight=weights, weight_type="sampling")
    rows = {"data": responses[second_rows], "sample_weight": weights[second_rows]}
    second, means = (
        first.regress(**rows, covariates=z[second_rows]),
        first.outcome_means(**rows, outcome=outcome[second_rows]),
    )
    free, plain, is_second = oracle.FreeParameters(first.params), oracle.Classes(responses), np.zeros((500, 1))
    assigned, is_second[second_rows] = np.eye(2)[first.predict(responses)], 1

    def regression(params, coef):
        chances = special.expit(coef[0] + coef[1] * z)
        shares = oracle.Classes(responses, covariates=z).responsibilities({**params, "coef": [[0, 0], coef]})
        return (shares[:, 1] - chances)[:, None] * np.column_stack([np.ones(500), z])

    def bch(params, unknowns):
        shares = plain.responsibilities({**params, "weights": np.array([1 - unknowns[0], unknowns[0]])})
        return np.column_stack([shares[:, 1] - unknowns[0], assigned * (outcome - shares @ unknowns[1:])[:, None]])

    share = np.average(first.bch_weights(**rows)[:, 1], weights=rows["sample_weight"])
    for equations, estimate, errors in [
        (regression, second.params["coef"][1], second.stderr["coef"][1]),
        (bch, np.append(share, means.means), means.stderr),
    ]:

        def stacked(x, equations=equations, n=free.vector.size):
            scores = oracle.gradient(lambda y: plain.row_logliks(free.at(y)), x[:n], 1e-5)
            return weights[:, None] * np.hstack([scores, is_second * equations(free.at(x[:n]), x[n:])])

        x = np.append(free.vector, estimate)
        influences = stacked(x) @ np.linalg.inv(oracle.gradient(lambda x: stacked(x).sum(axis=0), x, 1e-4)).T
        np.testing.assert_allclose(errors, np.sqrt(500 * influences.var(axis=0, ddof=1))[-2:], rtol=5e-4)


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.long
def test_both_steps_cover_under_informative_weights():
    responses, z, outcome, weights = informative_survey(np.random.default_rng(1), (600, 1000))
    fits = TWO.fit_many(
        responses, sample_weight=weights, weight_type="sampling", init={"probs": [[0.25] * 4, [0.75] * 4]}
    )
    second = fits.regress(responses, covariates=z, sample_weight=weights)
    means = fits.outcome_means(responses, outcome=outcome, sample_weight=weights)
    for values, errors in [(second.params["coef"][:, 1], second.stderr["coef"][:, 1]), (means.means, means.stderr)]:
        assert (abs(values - [0, 1]) < 1.96 * errors).mean(axis=0) == pytest.approx([0.95] * 2, abs=0.025)
