"""The search for the highest maximum, and its verdict."""

import itertools
import re

import dask.array as da
import hard_shapes
import numpy as np
import pytest
import scenarios
from scenarios import assert_same

import fastem
from fastem import BinomialMixture, LatentClass, SplitMultinomial
from fastem.search.evolution import Runs

pytestmark = pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning")


@pytest.mark.parametrize("shape", hard_shapes.ALL)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.extended
@pytest.mark.long
def test_the_default_beats_the_truth_where_random_starts_fall_short(shape, seed):
    model, data, labels = shape(np.random.default_rng(seed))
    fit = model.fit(data)
    assert fit.loglik > hard_shapes.from_the_truth(model, data, labels) - 1e-6
    assert fit.converged
    assert fit.n_agreeing >= 3
    assert fit.loglik > np.median(model.fit_many([data] * 5, n_starts=1).loglik) + 1


@pytest.mark.parametrize("n_rows", [3000, 20_000])
def test_rare_components_in_chunks_and_in_batches(n_rows):
    model, counts, labels = hard_shapes.rare_dice(np.random.default_rng(2), n_rows)
    best = hard_shapes.from_the_truth(model, counts, labels)
    assert model.fit(da.from_array(counts, chunks=(n_rows // 2, -1))).loglik > best - 1e-6
    assert model.fit_many([counts, counts[::-1], counts[:2000]]).loglik[:2].min() > best - 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_fixed_weights_go_to_the_right_coins(seed):
    rng = np.random.default_rng(seed)
    weights, probs = rng.dirichlet([3] * 5), np.linspace(0.1, 0.9, 5)
    heads = rng.binomial(200, rng.choice(probs, 150))
    model = BinomialMixture(5, fixed={"weights": weights})
    orders = itertools.permutations(probs)
    best = max(model.fit(heads, tosses=200, init={"probs": order}).loglik for order in orders)
    assert model.fit(heads, tosses=200).loglik > best - 1e-6


@pytest.mark.extended
@pytest.mark.long
def test_many_small_trees_reach_what_single_fits_do():
    old = ["O*s + (1-O)*g*y", "O*(1-s) + (1-O)*g*(1-y)", "(1-O)*(1-g)*n", "(1-O)*(1-g)*(1-n)"]
    new = ["(1-N)*g*y", "(1-N)*g*(1-y)", "N*s + (1-N)*(1-g)*n", "N*(1-s) + (1-N)*(1-g)*(1-n)"]
    model = SplitMultinomial([old, new])
    counts = model.simulate({"O": 0.6, "N": 0.3, "s": 0.8, "g": 0.4, "y": 0.4, "n": 0.5}, 15, n_replicates=500, seed=1)
    singly = np.array([model.fit(each).loglik for each in counts])
    assert (model.fit_many(counts, n_starts=1).loglik < singly - 0.01).any()
    assert model.fit_many(counts).loglik == pytest.approx(singly, abs=1e-6)


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_an_easy_problem_ends_with_its_scouts(scenario):
    fit = scenario(np.random.default_rng(0), 2000).fit()
    assert len(fit.start_logliks) <= 44
    assert 2 * fit.n_agreeing > fit.n_runs
    assert f"{fit.n_agreeing} of {fit.n_runs} independent runs" in fit.summary()


@pytest.mark.extended
@pytest.mark.long
def test_too_few_starts_warn_and_the_remedy_finds_the_maximum():
    model, data, labels = hard_shapes.documents(np.random.default_rng(0))
    with pytest.warns(fastem.ConvergenceWarning, match=r"Only 1 of 20 independent runs") as caught:
        short = model.fit(data, n_starts=20)
    assert "A higher maximum may exist" in short.summary()
    advised = int(re.search(r"n_starts=(\d+)", str(caught[0].message))[1])
    longer = model.fit(data, n_starts=advised)
    assert len(longer.start_logliks) == advised
    assert longer.loglik > hard_shapes.from_the_truth(model, data, labels) - 1e-6 > short.loglik


@pytest.mark.filterwarnings("ignore::fastem.ConvergenceWarning")
@pytest.mark.parametrize("n_starts", [1, 7, 100, 101, 333])
@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_n_starts_is_exact_and_counts_init(scenario, n_starts):
    case = scenario(np.random.default_rng(0), 200)
    assert len(case.fit(n_starts=n_starts).start_logliks) == n_starts
    fits = case.model.fit_many([case.data] * 3, **case.keywords, init=case.truth, n_starts=n_starts)
    assert np.isfinite(fits.start_logliks).sum(axis=1).tolist() == [n_starts] * 3
    assert fits.start_logliks[:, 0] == pytest.approx(case.fit(init=case.truth).loglik)


def test_threads_change_no_bit_of_a_long_search():
    model, data, _ = hard_shapes.sparse_ratings(np.random.default_rng(3))
    one, three = (model.fit(data, n_threads=n) for n in (1, 3))
    assert len(one.start_logliks) > 200
    np.testing.assert_array_equal(one.start_logliks, three.start_logliks)
    assert_same(one.params, three.params)


def test_the_winner_of_a_search_by_em_took_textbook_steps():
    model, data, _ = hard_shapes.many_dice(np.random.default_rng(0))
    fit, oracle = model.fit(data, method="em", trace=True), scenarios.oracle.Dice(data)
    path = [{key: fit.trace[key][i] for key in fit.params} for i in range(fit.n_iter + 1)]
    assert len(path) > 2
    for before, after in itertools.pairwise(path):
        scenarios.assert_close(after, oracle.step(before), atol=1e-8)


def test_the_scale_of_the_weights_does_not_weaken_the_search():
    model, data, _ = hard_shapes.many_dice(np.random.default_rng(1))
    light = model.fit(data, sample_weight=np.full(len(data), 1e-6))
    assert 1e6 * light.loglik == pytest.approx(model.fit(data).loglik, abs=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_select_never_loses_likelihood_with_another_component():
    _, data, _ = hard_shapes.sparse_ratings(np.random.default_rng(0))
    table = fastem.select(LatentClass, data, missing=-1, n_components=[2, 3, 4, 6], n_starts=101).table
    assert np.diff(table["loglik"]).min() > 0


def test_select_shows_doubt_about_a_row_that_it_does_not_choose():
    responses = scenarios.classes(np.random.default_rng(0), 300).data
    with pytest.warns(fastem.ConvergenceWarning, match=r"With \[.*5\] components, too few independent runs"):
        selection = fastem.select(LatentClass, responses, missing=-1, n_components=[1, 2, 5], n_starts=4)
    assert selection.best is selection.fits[2]
    assert selection.table["n_agreeing"][-1] < 3 < selection.table["n_runs"][-1]


def test_a_run_keeps_its_best_distinct_maxima():
    runs, only = Runs.empty(np.zeros(1, int), 1), np.zeros(1, int)
    heights = np.array([[-7, -3, -3.001, -np.inf, -5]])
    runs.admit(only, heights[..., None], heights, np.array([0.01]))
    assert runs.objective.tolist() == [[-3, -5, -7, -np.inf]]
    assert runs.theta.ravel().tolist() == [-3, -5, -7, -3]


@pytest.mark.parametrize("counts", [[18, 14, 8, 0, 0, 0], [22, 10, 5, 2, 0, 1]])
def test_runs_agree_on_a_rare_coin_at_the_boundary(counts):
    heads = np.arange(6).repeat(counts)
    fits = BinomialMixture(2).fit_many(np.tile(heads, (300, 1)), tosses=5)
    assert (fits.n_agreeing >= 3).all()
    assert fits.loglik == pytest.approx(BinomialMixture(2).fit(heads, tosses=5, n_starts=100).loglik, abs=1e-8)


def clear_classes(n_classes, n_sets):
    probs = np.random.default_rng(n_classes).choice([0.15, 0.85], (n_classes, 9))
    return LatentClass(n_classes).simulate({"probs": probs}, 600, n_replicates=n_sets, seed=1)


def test_three_starts_settle_a_model_of_the_right_size():
    responses = clear_classes(3, 100)
    fits = LatentClass(3).fit_many(responses)
    assert np.median(np.isfinite(fits.start_logliks).sum(axis=1)) == 3
    np.testing.assert_allclose(fits.loglik, LatentClass(3).fit_many(responses, n_starts=20).loglik, atol=1e-6)


def test_three_starts_do_not_settle_a_model_that_lacks_classes():
    responses = clear_classes(5, 100)
    fits, best = LatentClass(2).fit_many(responses), LatentClass(2).fit_many(responses, n_starts=50).loglik
    assert np.isfinite(fits.start_logliks).sum(axis=1).min() > 3
    assert (fits.loglik > best - 1e-6).all()
    assert (LatentClass(2).fit_many(responses, n_starts=1).loglik < best - 1).any()


def test_the_topics_of_short_documents():
    rng = np.random.default_rng(0)
    topics, labels = rng.gamma(2, size=(5, 2000)) / np.arange(1, 2001), np.arange(400) % 5
    counts = rng.multinomial(rng.poisson(80, 400), (topics / topics.sum(axis=1, keepdims=True))[labels])
    model = fastem.MultinomialMixture(5, pseudocount=0.1)
    fit = model.fit(counts)
    agreeing = np.bincount(5 * labels + fit.predict(counts), minlength=25).reshape(5, 5).max(axis=1).sum()
    assert agreeing > 380 and fit.n_agreeing >= 3 and len(fit.start_logliks) < 500
    assert_same(model.fit(counts, n_threads=1).params, fit.params)


def test_a_kept_problem_is_that_of_the_same_model_and_categories():
    digits = clear_classes(2, 1)[0]
    for values in (0, 1), (False, True), ("0", "1"), (1, 2):
        model = LatentClass(2)
        fit = model.fit(np.array(values)[digits])
        assert fit.model is model and repr(tuple(fit.categories[0])) == repr(values)
    assert LatentClass(2, pseudocount=5).fit(digits).loglik < fit.loglik - 0.1


def test_nor_do_three_settle_a_model_whose_classes_have_their_own_places():
    truth = {"weights": [0.46, 0.54], "probs": [[0.85] * 8, [0.2] * 8]}
    model = LatentClass(2, fixed={"weights": truth["weights"]})
    responses = model.simulate(truth, 300, n_replicates=100, seed=1)
    assert (model.fit_many(responses).loglik > model.fit_many(responses, n_starts=30).loglik - 0.02).all()


def test_few_rows_of_many_items_with_gaps():
    """Their saturated model is far too large to bound a gain by."""
    model, truth = LatentClass(2), {"probs": [[0.3] * 30, [0.9] * 30]}
    responses = model.simulate(truth, 20, seed=1).astype(float)
    responses[np.random.default_rng(0).random(responses.shape) < 0.1] = np.nan
    assert model.fit(responses).loglik > model.fit(responses, init=truth).loglik - 1e-6
