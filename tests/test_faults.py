"""Kinds of fault that EM libraries are known for, each with its right value."""

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import TWO_COINS, assert_close
from scipy import stats

import fastem
from fastem import BinomialMixture, LatentClass, MultinomialMixture, SplitMultinomial

RAO = SplitMultinomial(["(2 + t)/4", "(1 - t)/4", "(1 - t)/4", "t/4"])


def unidentified():
    return pytest.warns(fastem.IdentifiabilityWarning)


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


def test_nothing_underflows():
    step = BinomialMixture(2).e_step({"probs": [0.1, 0.9]}, [500_000], tosses=10**6)
    np.testing.assert_allclose(step.responsibilities, [[0.5, 0.5]], atol=1e-9)
    assert step.loglik == pytest.approx(stats.binom.logpmf(500_000, 10**6, 0.1), rel=1e-12)


def test_thousands_of_items():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    responses = (rng.random((300, 5000)) < rng.uniform(0.2, 0.8, (3, 5000))[labels]).astype(int)
    fit = LatentClass(3).fit(responses)
    assert fit.converged
    assert fit.identified
    assert fit.loglik == pytest.approx(oracle.Classes(responses).loglik(fit.params), rel=1e-12)
    assert len(set(zip(labels, fit.predict(responses), strict=True))) == 3
    assert np.isfinite(fastem.select(LatentClass, responses[:, :70], n_components=[3]).table["entropy"]).all()
    assert np.isfinite(LatentClass(3).fit(responses[:, :70]).goodness_of_fit().g2)


def test_an_empty_component_is_flagged_and_spares_the_batch():
    model, start = BinomialMixture(2), {"probs": [0.002, 0.999]}
    with unidentified():
        fits = model.fit_many([[1, 2, 3], [1, 2, 990]], tosses=1000, init=start)
    assert fits.identified.tolist() == [False, True]
    assert fits.loglik[0] == pytest.approx(stats.binom.logpmf([1, 2, 3], 1000, 0.002).sum())
    assert np.isfinite(fits.params["probs"]).all()
    assert fits.params["probs"][1] == pytest.approx([0.0015, 0.99])


@pytest.mark.parametrize("p", [0, 1])
@pytest.mark.parametrize("method", ["auto", "em", "hard"])
def test_exact_zero_and_one(p, method):
    fit = BinomialMixture(1).fit([10 * p] * 4, tosses=10, method=method)
    assert (fit.params["probs"][0], fit.at_boundary["probs"][0]) == (p, True)
    assert fit.loglik == pytest.approx(0, abs=1e-12)
    assert np.isnan(fit.stderr["probs"][0])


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


@pytest.mark.parametrize("method", ["auto", "em"])
@pytest.mark.parametrize("start", [{"probs": [0, 1]}, {"probs": [0.3, 0.6], "weights": [0, 1]}])
def test_a_free_zero_does_not_trap(start, method):
    case = scenarios.coins(np.random.default_rng(0), 500)
    assert case.fit(init=start, method=method).loglik == pytest.approx(case.fit().loglik, abs=1e-9)


def test_nothing_overflows():
    dice = MultinomialMixture(1).fit(np.array([[200, 100]], np.uint8))
    assert dice.params["probs"][0].tolist() == [2 / 3, 1 / 3]
    coins = BinomialMixture(1).fit(np.full(4, 2**30, np.int32), tosses=np.full(4, 2**31 - 1, np.int32))
    assert coins.params["probs"][0] == 2**30 / (2**31 - 1)
    assert RAO.fit(np.array([125, 18, 20, 34], np.int32) * 2**24).n_obs == 197 * 2**24
    rows = np.zeros((3, 70), np.uint8)
    rows[2, -1] = 1
    assert LatentClass(1).fit(rows).params["probs"][0, -1].tolist() == [2 / 3, 1 / 3]


def test_weights_are_frequencies():
    weighted = BinomialMixture(2).fit([1, 5, 9], tosses=10, sample_weight=[3, 0, 2])
    assert weighted.to_dict() == BinomialMixture(2).fit([1, 1, 1, 9, 9], tosses=10).to_dict()


@pytest.mark.parametrize("weights", [[1, 2], [1, -1, 2], [1, np.nan, 2], [1, np.inf, 2], [0, 0, 0]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        BinomialMixture(2).fit([1, 5, 9], tosses=10, sample_weight=weights)


def test_fixed_values_do_not_move():
    case, weights = scenarios.ragged_coins(np.random.default_rng(0), 300), [0.1, 0.7, 0.2]
    fit = BinomialMixture(3, fixed={"weights": weights}).fit(case.data, **case.keywords)
    assert fit.params["weights"].tolist() == weights
    assert (fit.n_params, fit.stderr["weights"].tolist()) == (3, [0, 0, 0])


def _binary_table():
    return (np.random.default_rng(0).random((200, 4)) < np.repeat([[0.2], [0.8]], 100, axis=0)).astype(int)


@pytest.mark.parametrize("codes", [[1, 2], [1, 5], [10, 1000], [0.0, 1.0], [False, True], ["no", "yes"]])
def test_codes_do_not_matter(codes):
    plain, coded = (LatentClass(2).fit(np.array(each)[_binary_table()]) for each in ([0, 1], codes))
    assert (coded.loglik, coded.n_params, coded.bic) == (plain.loglik, 9, plain.bic)
    assert coded.categories == [codes] * 4


def _spellings():
    table = _binary_table()
    gaps = np.arange(4) == np.arange(200)[:, None] % 4  # no row is complete
    gaps[0] = True
    objects = np.where(gaps, None, table)
    words = np.where(gaps, None, np.array(["no", "yes"])[table])
    frame = pd.DataFrame(objects, columns=list("abcd"))
    return np.where(gaps, -1, table), [
        np.where(gaps, np.nan, table),
        np.ma.array(table, mask=gaps),
        np.ma.array(table.astype(bool), mask=gaps),
        objects.tolist(),
        np.where(gaps, pd.NA, table),
        np.where(gaps, " ", words).tolist(),
        np.where(gaps, np.nan, words).tolist(),
        *(frame.astype(dtype) for dtype in ("object", "float", "Int64", "boolean", "category")),
        *(pd.DataFrame(words).astype(dtype) for dtype in ("object", "string", "category")),
        pl.DataFrame(objects.tolist(), orient="row"),
        pl.DataFrame(objects.tolist(), orient="row").cast(pl.Boolean),
        *(
            pl.DataFrame(words.tolist(), orient="row").cast(dtype)
            for dtype in (pl.String, pl.Categorical, pl.Enum(["no", "yes"]))
        ),
    ]


@pytest.mark.parametrize("spelling", range(len(_spellings()[1])))
def test_every_spelling_of_missing_gives_one_fit(spelling):
    coded, spellings = _spellings()
    fit = LatentClass(2).fit(spellings[spelling])
    assert fit.loglik == LatentClass(2, missing=-1).fit(coded).loglik
    assert fit.loglik == pytest.approx(oracle.Classes(coded).loglik(fit.params))
    assert fit.n_obs == 199
    np.testing.assert_allclose(fit.predict_proba(spellings[spelling])[0], fit.params["weights"])


@pytest.mark.parametrize("scenario", scenarios.MIXTURES)
def test_predictions_follow_the_rows_given(scenario):
    case = scenario(np.random.default_rng(1), 80)
    fit = case.fit()
    shares = fit.predict_proba(case.data, **case.keywords)
    for rows in (slice(2), slice(None, None, -1)):
        other = case.rows(rows)
        np.testing.assert_allclose(fit.predict_proba(other.data, **other.keywords), shares[rows], atol=1e-14)


def test_parameter_count():
    responses = np.random.default_rng(0).integers(0, [2, 3, 5], (300, 3))
    fit = LatentClass(2).fit(responses, tol=0, max_iter=3)
    assert (fit.n_params, fit.params["probs"].shape) == (15, (2, 3, 5))
    assert not fit.params["probs"][:, 0, 2:].any()


@pytest.mark.parametrize(
    "fit",
    [
        lambda: BinomialMixture(2).fit([0, 1], tosses=1, sample_weight=[4, 6]),
        lambda: BinomialMixture(2).fit([0, 1, 2], tosses=2, sample_weight=[30, 30, 40]),
        lambda: BinomialMixture(2).fit([0, 1, 2], tosses=2, sample_weight=[10, 80, 10]),
        lambda: MultinomialMixture(2).fit(np.eye(3), sample_weight=[3, 4, 5]),
        lambda: LatentClass(2).fit(_binary_table()[:, :2]),
        lambda: SplitMultinomial(["a*b", "1 - a*b"]).fit([3, 7]),
    ],
)
def test_not_identifiable(fit):
    with unidentified():
        fit = fit()
    assert fit.converged
    assert not fit.identified
    assert not any(np.isfinite(errors).any() for errors in fit.stderr.values())


def test_a_ridge_spares_the_parameters_off_it():
    with unidentified():
        fit = SplitMultinomial([["a*b", "1 - a*b"], ["c", "1 - c"], ["c", "1 - c"]]).fit([3, 7, 1, 4, 3, 2])
    assert fit.stderr["c"] == pytest.approx(np.sqrt(0.4 * 0.6 / 10))
    assert np.isnan([fit.stderr["a"], fit.stderr["b"]]).all()


@pytest.mark.parametrize("seed", range(30))
def test_a_ridge_that_ends_on_the_boundary(seed):
    """Stouffer and Toby's four dilemmas, which Goodman (1974) showed cannot identify three classes."""
    patterns = np.arange(16)[:, None] >> np.arange(3, -1, -1) & 1
    counts = [20, 2, 9, 2, 6, 1, 4, 1, 38, 7, 24, 6, 25, 6, 23, 42]
    with unidentified():
        assert LatentClass(3).fit(patterns, sample_weight=counts, seed=seed).loglik == pytest.approx(
            -503.3011, abs=1e-4
        )


def test_standard_errors_are_the_observed_information():
    assert RAO.fit([125, 18, 20, 34]).stderr["t"] == pytest.approx(0.0514673, abs=1e-7)


@pytest.mark.parametrize("counts", [[10, 20, 20, 0], [80, 20, 20, 0]], ids=["held down", "score zero"])
def test_boundary_estimates_have_no_standard_error(counts):
    fit = RAO.fit(counts)
    assert (fit.params["t"], fit.at_boundary["t"], fit.identified) == (0, True, True)
    assert np.isnan(fit.stderr["t"])


def test_the_global_generator_is_untouched():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    fit = BinomialMixture(2).fit(BinomialMixture(2).simulate(TWO_COINS, 5000, tosses=10), tosses=10, seed=None)
    fit.bootstrap(3)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_impossible_rows_are_refused_in_large_replicates_too():
    tosses = np.arange(20_000) + 1000
    heads = np.array([0 * tosses, tosses // 2])
    with pytest.raises(ValueError, match="no component can produce row 0 of replicate 1"):
        BinomialMixture(1, fixed={"probs": [0]}).fit_many(heads, tosses=tosses)
