"""Every p-value rejects a true model 3 to 8% of the time at 5%, and every 95% interval covers 92 to 98%."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from scenarios import TWO_COINS, mixed_items

import fastem
from fastem import BinomialMixture, LatentClass, MultinomialMixture, PoissonMixture, SplitMultinomial

pytestmark = [
    pytest.mark.slow,
    pytest.mark.extended,
    pytest.mark.long,
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def two_classes(n_items, high=0.8):
    return {"weights": [0.6, 0.4], "probs": [[[high, 1 - high]] * n_items, [[1 - high, high]] * n_items]}


def skip_by_answer(responses, rng):
    """Item 1 is skipped 10% or 40% of the time, by the answer to item 0."""
    responses[..., 1][rng.random(responses.shape[:-1]) < np.where(responses[..., 0] == 1, 0.4, 0.1)] = -1
    return responses


def classes(n_items, n, n_sets, high=0.8, gaps=lambda responses, rng: responses):
    truth = two_classes(n_items, high)
    responses = gaps(LatentClass(2).simulate(truth, n, n_replicates=n_sets, seed=1), np.random.default_rng(2))
    return LatentClass(2, missing=-1).fit_many(responses), truth


def two_booklets(responses, rng):
    """No row has both item 0 and item 1."""
    half = responses.shape[1] // 2
    responses[:, :half, 0] = responses[:, half:, 1] = -1
    return responses


def coins(truth, n, n_sets, tosses, weights=None, weight_type=None, verified=None):
    model = BinomialMixture(len(truth["probs"]))
    heads, labels = model.simulate(truth, n, tosses=tosses, n_replicates=n_sets, seed=1, return_labels=True)
    rng = np.random.default_rng(2)
    rows = {"sample_weight": weights and weights(rng, heads.shape), "weight_type": weight_type}
    if verified:  # whether the coin is known depends on the heads
        rows["labels"] = np.where(rng.random(heads.shape) < verified(heads), labels, -1)
    return model.fit_many(heads, tosses, **rows), truth


def counted_coins(n_sets):
    """A frequency table, with its rows as weights."""
    heads = BinomialMixture(2).simulate(TWO_COINS, 600, tosses=10, n_replicates=n_sets, seed=1)
    counts = [np.bincount(each, minlength=11) for each in heads]
    return BinomialMixture(2).fit_many(np.tile(range(11), (n_sets, 1)), 10, sample_weight=counts), TWO_COINS


def dice(n_sets):
    truth = {"weights": [0.6, 0.4], "probs": [[0.6, 0.3, 0.1], [0.03, 0.37, 0.6]]}
    return MultinomialMixture(2).fit_many(
        MultinomialMixture(2).simulate(truth, 400, tosses=5, n_replicates=n_sets, seed=1)
    ), truth


def pairs(n, n_sets, cells=oracle.PairClustering.CELLS, **truth):
    model = SplitMultinomial(cells)
    return model.fit_many(model.simulate(truth, n, n_replicates=n_sets, seed=1)), truth


def lognormal(rng, shape):
    return rng.lognormal(-0.5, 1, shape)


NEARLY_ZERO = {"weights": [0.5, 0.5], "probs": [0.004, 0.45]}
DESIGNS = {
    "coins": lambda n_sets: coins(TWO_COINS, 400, n_sets, 10),
    "a frequency table": counted_coins,
    "long tails": lambda n_sets: coins({"weights": [0.5, 0.5], "probs": [0.35, 0.6]}, 1000, n_sets, 40),
    "unequal tosses": lambda n_sets: coins(TWO_COINS, 900, n_sets, np.resize([4, 7, 12], 900)),
    "a coin near zero": lambda n_sets: coins(NEARLY_ZERO, 300, n_sets, 6),
    "labels that depend on heads": lambda n_sets: coins(
        TWO_COINS, 1500, n_sets, 4, verified=lambda heads: 0.1 + 0.15 * heads
    ),
    "dice": dice,
    "items": lambda n_sets: classes(5, 500, n_sets),
    "small cells": lambda n_sets: classes(10, 9000, n_sets, 0.7),
    "items near the boundary": lambda n_sets: classes(4, 400, n_sets, 0.97),
    "gaps that depend on answers": lambda n_sets: classes(4, 500, n_sets, gaps=skip_by_answer),
    "no complete row": lambda n_sets: classes(5, 800, n_sets, gaps=two_booklets),
    "a tree": lambda n_sets: pairs(300, n_sets, c=0.5, r=0.6, u=0.4),
    "a tree near the boundary": lambda n_sets: pairs(100, n_sets, c=0.3, r=0.9, u=0.5),
    "one tree near the boundary": lambda n_sets: pairs(
        100, n_sets, oracle.PairClustering.CELLS[0], c=0.3, r=0.9, u=0.5
    ),
    "sampling weights": lambda n_sets: coins(TWO_COINS, 1000, n_sets, 10, lognormal, "sampling"),
    "sampling weights near zero": lambda n_sets: coins(NEARLY_ZERO, 1000, n_sets, 6, lognormal, "sampling"),
}
TESTED = [name for name in DESIGNS if not name.startswith(("sampling", "one tree"))]


def coverage(fits, truth, method):
    intervals = fits.aligned_to(truth).confint(method=method)
    ends = [(*np.moveaxis(intervals[key], -1, 0), np.array(truth[key])) for key in truth]
    return np.concatenate([np.ravel(((low <= true) & (true <= high)).mean(axis=0)) for low, high, true in ends])


@pytest.mark.parametrize("design", TESTED)
def test_the_size_of_the_test_of_fit(design):
    is_sparse = design == "items near the boundary"  # many of its tables get no p-value
    pvalues = np.array([fit.goodness_of_fit().pvalue for fit in DESIGNS[design](2000 if is_sparse else 700)[0]])
    assert np.isfinite(pvalues).mean() > (0.3 if is_sparse else 0.9)
    assert 0.03 <= (pvalues[np.isfinite(pvalues)] <= 0.05).mean() <= 0.08


@pytest.mark.parametrize("design", ["a coin near zero", "gaps that depend on answers", "a tree near the boundary"])
def test_the_size_of_its_bootstrap(design):
    fits, _ = DESIGNS[design](500)
    pvalues = np.array([fit.goodness_of_fit(19, seed=i).pvalue for i, fit in enumerate(fits)])
    assert 0.03 <= (pvalues <= 0.05).mean() <= 0.08


@pytest.mark.parametrize("design", DESIGNS)
def test_the_default_interval_covers(design):
    shares = coverage(*DESIGNS[design](1500), "auto")
    assert shares.min() >= 0.92
    assert shares.mean() <= 0.98


@pytest.mark.parametrize("method", ["wald", "sandwich", "profile"])
@pytest.mark.parametrize(
    "design", ["unequal tosses", "a frequency table", "gaps that depend on answers", "sampling weights"]
)
def test_the_other_intervals_cover_away_from_the_boundary(design, method):
    shares = coverage(*DESIGNS[design](1000), method)
    assert shares.min() >= 0.92
    assert shares.max() <= 0.98


def test_the_bootstrap_of_sampling_weights_has_the_true_spread():
    fits, _ = DESIGNS["sampling weights"](400)
    spreads = [fits[i].bootstrap(40, seed=i).params["probs"].var(axis=0, ddof=1) for i in range(20)]
    assert np.sqrt(np.mean(spreads, axis=0)) == pytest.approx(fits.params["probs"].std(axis=0), rel=0.15)


def unequal_coins(k):
    tosses = np.resize([4, 12], 100)
    return BinomialMixture(k).fit_many(
        BinomialMixture(1).simulate({"probs": [0.1]}, 100, tosses=tosses, n_replicates=500, seed=1), tosses
    )


def skipping_classes(k):
    responses = LatentClass(1).simulate({"probs": [[[0.6, 0.4]] * 4]}, 200, n_replicates=500, seed=1)
    return LatentClass(k, missing=-1).fit_many(skip_by_answer(responses, np.random.default_rng(2)))


def trees_near_the_boundary(k):
    model = SplitMultinomial(oracle.PairClustering.CELLS, fixed={"c": 0.3} if k == 1 else None)
    return model.fit_many(model.simulate({"c": 0.3, "r": 0.9, "u": 0.5}, 100, n_replicates=500, seed=1))


@pytest.mark.parametrize("fits_of", [unequal_coins, skipping_classes, trees_near_the_boundary])
def test_the_size_of_the_likelihood_ratio_test(fits_of):
    test = fastem.lr_test(fits_of(1), fits_of(2), n_replicates=19, seed=1)
    assert 0.03 <= np.mean([each.pvalue <= 0.05 for each in test.each]) <= 0.08


MIXED = mixed_items(np.random.default_rng(0), 2)


def mixed_rows(n, n_sets, truth=MIXED.truth):
    """With gaps that depend on the first item, and each row's class."""
    table, classes = MIXED.model.simulate(truth, n, n_replicates=n_sets, seed=1, return_labels=True)
    is_gap = np.random.default_rng(2).random(table[..., 1:].shape) < np.where(table[..., :1] > 2, 0.25, 0.05)
    table[..., 1:][is_gap] = np.nan
    return table, classes


def test_mixed_items_are_calibrated():
    table, classes = mixed_rows(300, 800)
    fits, noise = (
        MIXED.model.fit_many(table).aligned_to(MIXED.truth),
        np.random.default_rng(3).normal(size=classes.shape),
    )
    means, second = (
        fits.outcome_means(table, outcome=classes + noise),
        fits.regress(table, covariates=(classes + noise)[..., None]),
    )
    shares = [
        *coverage(fits, MIXED.truth, "auto"),
        *(abs(means.means - [0, 1]) < 1.96 * means.stderr).mean(axis=0),
        (abs(second.params["coef"] - 1) < 1.96 * second.stderr["coef"])[:, 1, 1].mean(),
    ]
    assert 0.92 <= min(shares) <= max(shares) <= 0.98
    assert 0.03 <= np.mean([fit.local_dependence().table["pvalue"] <= 0.05 for fit in fits]) <= 0.08


@pytest.mark.parametrize("null", ["one class", "equal variances"])
def test_the_size_of_the_likelihood_ratio_test_of_mixed_items(null):
    if null == "one class":
        truth, model = {**MIXED.truth, "weights": [1, 0]}, replace(MIXED.model, n_components=1)
    else:
        truth, model = {**MIXED.truth, "variances": [[0.5, 0.3]] * 2}, MIXED.make_model(equal={"variances": True})
    table, _ = mixed_rows(150, 300, truth)
    test = fastem.lr_test(model.fit_many(table), MIXED.model.fit_many(table), n_replicates=19, seed=1)
    assert 0.03 <= np.mean([each.pvalue <= 0.05 for each in test.each]) <= 0.08


SIZES, PREDICTORS = np.random.default_rng(0).integers(3, 40, 300), np.random.default_rng(1).normal(size=(300, 2))
UNITS = {"predictors": PREDICTORS, "units": np.arange(300) // 3}
EFFECTS = [[-1, 0.5, 0], [1, -0.2, 0.3]]


@pytest.mark.parametrize(
    ("model", "truth", "rows"),
    [
        (BinomialMixture, {"probs": [0.2, 0.7], "dispersions": [0.05, 0.004]}, {"tosses": SIZES}),
        (PoissonMixture, {"rates": [0.2, 2], "dispersions": [0.3, 0.02]}, {"exposure": SIZES}),
        (BinomialMixture, {"effects": EFFECTS, "dispersions": [0.1, 0.03]}, {"tosses": SIZES, **UNITS}),
        (PoissonMixture, {"effects": EFFECTS}, UNITS),
    ],
)
@pytest.mark.parametrize("weight_type", [None, "sampling"])
def test_intervals_for_effects_and_dispersions_cover(model, truth, rows, weight_type):
    """Next to a dispersion of 0 the interval has only one end that can miss."""
    model = model(2, overdispersed="dispersions" in truth)
    weights = {"sample_weight": 1 + np.arange(300) // 3 % 3, "weight_type": weight_type} if weight_type else {}
    fits = model.fit_many(model.simulate(truth, 300, n_replicates=800, seed=1, **rows), **rows, **weights)
    shares = coverage(fits, truth, "auto")
    assert 0.92 <= shares.min() <= shares.max() <= 0.995


@pytest.mark.parametrize("model", [BinomialMixture, PoissonMixture])
@pytest.mark.parametrize(("n", "dispersion"), [(20, 0.02), (60, 0.2)])
def test_shrunken_intervals_cover(model, n, dispersion):
    rng, total, covered = np.random.default_rng(1), 1 / dispersion - 1, []
    for _ in range(120):
        own = (
            rng.beta(0.3 * total, 0.7 * total, n)
            if model is BinomialMixture
            else rng.gamma(1 / dispersion, 2 * dispersion, n)
        )
        counts = rng.binomial(SIZES[:n], own) if model is BinomialMixture else rng.poisson(SIZES[:n] * own)
        shrunk = model(1, overdispersed=True).fit(counts, SIZES[:n]).shrink(counts, SIZES[:n])
        covered.append((shrunk.low <= own) & (own <= shrunk.high))
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(
    ("model", "truth", "rows"),
    [
        (BinomialMixture(1), {"probs": [0.3]}, {"tosses": SIZES}),
        (PoissonMixture(2), {"rates": [0.2, 1]}, {"exposure": SIZES + np.linspace(0, 1, 300)}),
    ],
)
def test_the_size_of_the_tests_against_overdispersion(model, truth, rows):
    counts = model.simulate(truth, 300, n_replicates=6000, seed=1, **rows)
    plain, dispersed = (replace(model, overdispersed=each).fit_many(counts[:600], **rows) for each in (False, True))
    against_dispersed = fastem.lr_test(plain, dispersed, n_replicates=19, seed=1)
    for test in model.fit_many(counts, **rows).goodness_of_fit(), against_dispersed:
        assert 0.03 <= np.mean([each.pvalue <= 0.05 for each in test.each]) <= 0.08
