"""Parameters that are equal."""

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import assert_close
from scipy import optimize

import fastem
from fastem import BinomialMixture, LatentClass, PoissonMixture

# Stouffer and Toby's four items, from all particularistic to all universalistic.
VALUES = np.arange(16)[:, None] >> np.arange(3, -1, -1) & 1
COUNTS = [20, 2, 9, 2, 6, 1, 4, 1, 38, 7, 24, 6, 25, 6, 23, 42]


def test_proctors_scale_has_one_error_rate():
    ideal = np.tri(5, 4, -1, int)
    model = LatentClass(5, equal={"probs": np.stack([ideal, 1 - ideal], axis=-1)})
    fit = model.fit(VALUES, sample_weight=COUNTS)
    test = fit.goodness_of_fit()
    assert (fit.n_params, test.df, round(test.g2, 2)) == (5, 10, 27.16)
    assert len(np.unique(fit.params["probs"])) == len(np.unique(fit.stderr["probs"].round(12))) + 1 == 2


def _rater(accuracy):
    return np.where(np.eye(3, dtype=bool)[:, None], accuracy[:, None], (1 - accuracy[:, None]) / 2)


def test_entries_of_one_vector_may_be_tied():
    """Each rater has one accuracy, and errs evenly."""
    ids = 2 * np.arange(4)[:, None] + np.eye(3, dtype=int)[:, None]
    model = LatentClass(3, equal={"probs": ids})
    ratings = model.simulate({"probs": _rater(np.array([0.9, 0.8, 0.7, 0.6]))}, 300, seed=1)
    fit, slow = model.fit(ratings), oracle.Classes(ratings)

    def loglik(x):
        return slow.loglik({"weights": [*x[:2], 1 - x[:2].sum()], "probs": _rater(x[2:])})

    x = np.append(fit.params["weights"][:2], fit.params["probs"][0, :, 0])
    assert fit.n_params == 6 and fit.loglik == pytest.approx(loglik(x))
    np.testing.assert_allclose(oracle.gradient(loglik, x), 0, atol=1e-4)
    errors = np.sqrt(np.linalg.inv(-oracle.hessian(loglik, x)).diagonal())[2:]
    np.testing.assert_allclose(fit.stderr["probs"][1, :, :], np.outer(errors, [0.5, 1, 0.5]), rtol=1e-4)
    intervals = fit.confint(method="profile")["probs"][2, 3]
    np.testing.assert_allclose(intervals[0], (1 - intervals[2, ::-1]) / 2)
    for end in intervals[2]:
        best = optimize.minimize(lambda y, end=end: -loglik(np.append(y, end)), x[:-1], method="Nelder-Mead", tol=1e-8)
        assert 2 * (fit.loglik + best.fun) == pytest.approx(3.8415, abs=1e-3)
    assert_close(model.m_step(model.e_step(fit.params, ratings).counts), fit.params)


def test_tied_coins_and_rates():
    heads = BinomialMixture(2).simulate(scenarios.TWO_COINS, 300, tosses=10, seed=1)
    tied = BinomialMixture(3, equal={"probs": [4, -1, 4]}, fixed={"weights": [0.2, np.nan, np.nan]}).fit(
        heads, tosses=10
    )
    assert tied.loglik == pytest.approx(BinomialMixture(2).fit(heads, tosses=10).loglik)

    case = scenarios.events(np.random.default_rng(0), 400)
    fit, slow = PoissonMixture(2, equal={"rates": [[-1, 0], [-1, 0]]}).fit(case.data, **case.keywords), case.oracle()
    alone = PoissonMixture(1).fit(case.data[:, 1], **case.keywords)
    assert fit.loglik == pytest.approx(slow.loglik(fit.params)) and fit.n_params == 4
    assert fit.params["rates"][:, 1] == pytest.approx([alone.params["rates"][0]] * 2)
    assert fit.stderr["rates"][:, 1] == pytest.approx([alone.stderr["rates"][0]] * 2)


def test_fixing_one_fixes_its_copies_and_ties_go_with_covariates():
    ids = np.tile([[[0, 1]], [[2, 3]]], (1, 4, 1))
    fixed = np.full((2, 4, 2), np.nan)
    fixed[1, 2, 1] = 0.8
    x = scenarios.binary_table()
    fit = LatentClass(2, equal={"probs": ids}, fixed={"probs": fixed}).fit(x, covariates=np.arange(200) % 70)
    coins = BinomialMixture(2, fixed={"probs": [np.nan, 0.8]}).fit(
        x.sum(axis=1), tosses=4, covariates=np.arange(200) % 70
    )
    assert_close(fit.params, {"coef": coins.params["coef"]}, atol=1e-6)
    np.testing.assert_allclose(fit.stderr["probs"][..., 1], coins.stderr["probs"][:, None].repeat(4, 1), atol=1e-7)


def test_parallel_items_can_be_tested():
    ids = np.full((2, 4, 2), -1)
    ids[:, 1:3] = np.arange(4).reshape(2, 1, 2)
    null, free = (LatentClass(2, equal=equal).fit(VALUES, sample_weight=COUNTS) for equal in ({"probs": ids}, None))
    assert fastem.lr_test(null, free, n_replicates=99, seed=1).pvalue > 0.5
    assert null.shares[0] > null.shares[1]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([[0, 1, 2], [0, 3, 4]], "rearrangements"),
        ([[0, -1, -1], [0, -1, -1]], "rearrangements"),
        ([[0, 0, 1], [0, 1, 1]], "rearrangements"),
        ([[0, 1, 2]], r"must have shape \(2, 3\)"),
        ([[0, 1, 2.5], [0, 1, 2]], "whole numbers"),
    ],
)
def test_bad_ties_are_refused(ids, message):
    with pytest.raises(ValueError, match=message):
        fastem.MultinomialMixture(2, equal={"probs": ids}).fit([[1, 2, 3], [3, 2, 1]])


PARALLEL = LatentClass(2, equal={"probs": np.arange(12).reshape(2, 3, 2)[:, [0, 0, 1, 2]]})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_tied_columns_give_an_answer_one_place(frame):
    codes = scenarios.binary_table()
    answers = pd.DataFrame(np.array(["neg", "pos"])[codes], columns=list("abcd"))
    answers["b"] = pd.Categorical(answers["b"], ["pos", "neg"], ordered=True)
    fit = PARALLEL.fit(frame(answers))
    assert fit.loglik == pytest.approx(PARALLEL.fit(codes).loglik) and fit.categories[0] == fit.categories[1]


def test_tied_columns_with_other_codes_are_refused_until_listed():
    codes = scenarios.binary_table()
    shifted = codes + np.array([1, 0, 0, 0])
    with pytest.raises(ValueError, match=r"ties column 0, which has \[1, 2\], to column 1, .*categories="):
        PARALLEL.fit(shifted)
    listed = LatentClass(2, {0: [1, 2], 1: [0, 1]}, equal=PARALLEL.equal)
    assert listed.fit(shifted).loglik == pytest.approx(PARALLEL.fit(codes).loglik)


# Dawid and Skene (1979), table 1: 45 patients, rated three times by one anaesthetist and once by four others.
RATINGS = """
    1111111 3334334 1122122 2223121 2223222 2223322 1222111 3333433 2222223 2322223 4444444 2223343 1111111 2223212
    1211111 1112111 1111111 1111111 2222221 2221322 2222222 2222221 2223222 2212222 1111111 1111111 2322222 1111111
    1111111 1121121 1111111 3333233 1111111 2222222 2223232 4334343 2212232 2323233 3333432 1111111 1111111 1212111
    2322222 1211111 2222222
"""
ANAESTHETISTS = np.array([list(map(int, row)) for row in RATINGS.split()])
BY_RATER = np.arange(4 * 5 * 4).reshape(4, 5, 4)[:, [0, 0, 0, 1, 2, 3, 4]]


@pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning")
@pytest.mark.parametrize("seed", range(3))
def test_raters_classes_are_their_answers(seed):
    fit = LatentClass(4, equal={"probs": BY_RATER}).fit(ANAESTHETISTS, seed=seed)
    careful = {"probs": np.broadcast_to(0.1 + 0.6 * np.eye(4)[:, None], (4, 7, 4))}
    assert fit.loglik == pytest.approx(oracle.Classes(ANAESTHETISTS - 1).loglik(fit.params))
    assert fit.loglik > fit.model.fit(ANAESTHETISTS, init=careful).loglik + 2
    assert fit.component_names == ["1", "2", "3", "4"]
    unanimous = np.ptp(ANAESTHETISTS, axis=1) == 0
    np.testing.assert_array_equal(1 + fit.predict(ANAESTHETISTS)[unanimous], ANAESTHETISTS[unanimous, 0])
    assert fit.aligned_to({"probs": fit.params["probs"][::-1]}).component_names == ["0", "1", "2", "3"]


def test_a_rating_that_one_of_the_tied_columns_lacks():
    ratings = ANAESTHETISTS.copy()
    ratings[:, 1] = np.clip(ratings[:, 1], 2, 4)
    fit = LatentClass(4, equal={"probs": BY_RATER}, pseudocount=0.1).fit(ratings)
    assert fit.categories == [[1, 2, 3, 4]] * 7


@pytest.mark.parametrize("equal", [None, {"probs": np.arange(20).reshape(2, 5, 2)}])
def test_a_rater_who_never_met_a_class_is_told_of_pseudocounts(equal):
    ratings = np.repeat([[0.0] * 5, [1.0] * 5], [30, 20], axis=0)
    ratings[30:, 4] = np.nan
    with pytest.warns(fastem.IdentifiabilityWarning, match="pseudocount") as caught:
        fit = LatentClass(2, equal=equal).fit(ratings)
    assert "fewer" not in str(caught[0].message) and "pseudocount" in fit.summary()
