"""What is particular to coins in several columns. `scenarios.columns_of_coins` takes them through the shared tests."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
import scenarios
from scenarios import assert_close
from scipy import sparse

import fastem
from fastem import BinomialMixture

MODEL = BinomialMixture(2)
RARE = {"weights": [0.6, 0.4], "probs": [[0.01] * 20 + [0.15] * 20, [0.15] * 20 + [0.01] * 20]}


def test_single_tosses_are_binary_items():
    answers = scenarios.binary_table()
    fit, classes = MODEL.fit(answers, tosses=1), fastem.LatentClass(2).fit(answers)
    assert fit.loglik == pytest.approx(classes.loglik, abs=1e-8)
    assert_close(fit.stderr, {"probs": classes.stderr["probs"][..., 1]})
    assert MODEL.fit(answers.sum(axis=1, keepdims=True), tosses=np.full((200, 1), 4)).params["probs"].shape == (2,)


@pytest.mark.parametrize("kind", ["one number", "for each row", "for each column", "mostly gaps"])
def test_sparse_tables_give_the_dense_ones_fit(kind):
    rng = np.random.default_rng(0)
    tosses = {
        "one number": 1,
        "for each row": rng.integers(0, 4, (500, 1)),
        "for each column": rng.integers(1, 3, 40),
        "mostly gaps": 9 * (rng.random((500, 40)) < 0.1),
    }[kind]
    heads = MODEL.simulate(RARE, 500, tosses=tosses, seed=1)
    dense = MODEL.fit(heads, tosses, init=RARE)
    given = sparse.csr_array(heads), sparse.coo_array(tosses) if kind == "mostly gaps" else tosses
    fit = pickle.loads(pickle.dumps(MODEL.fit(*given)))
    plain = oracle.ColumnsOfCoins(heads, tosses)
    assert fit.loglik == pytest.approx(plain.loglik(fit.params), abs=1e-8) == pytest.approx(dense.loglik, abs=1e-7)
    assert_close(fit.stderr, dense.stderr, atol=1e-6)
    assert fit.score_samples(*given) == pytest.approx(plain.row_logliks(fit.params), abs=1e-9)
    assert (fit.bootstrap(2, parametric=True, seed=1).n_obs == fit.n_obs).all()


def test_sparse_heads_may_be_certain():
    heads = np.zeros((60, 40), int)
    heads[:40, 0] = heads[40:, 1] = heads[::7, 2] = 1
    fit = MODEL.fit(sparse.csr_array(heads), 1)
    assert fit.params["probs"][:, :2].tolist() == [[1, 0], [0, 1]]
    assert fit.loglik == pytest.approx(MODEL.fit(heads, 1).loglik, abs=1e-9)


def test_sparse_coins_are_never_written_out():
    heads = sparse.random_array((100_000, 100_000), density=2e-5, rng=0).astype(bool).tocsr()
    for tosses, expected in (1, heads.sum(axis=0) / 100_000), (4 * heads, np.where(heads.sum(axis=0), 0.25, 0.5)):
        fit = BinomialMixture(1).fit(heads, tosses, tol=0, max_iter=1)
        assert fit.params["probs"][0] == pytest.approx(expected, abs=1e-12)


def test_frames_are_matched_by_name_and_missing_heads_are_gaps():
    case = scenarios.columns_of_coins(np.random.default_rng(0), 200)
    heads = pd.DataFrame(case.data, columns=["a", "b", "c"])
    tosses = pd.DataFrame(case.keywords["tosses"], columns=["a", "b", "c"])
    fit = MODEL.fit(heads.mask(tosses == 0), tosses[["c", "a", "b"]].replace(0, 7))
    assert fit.items == ["a", "b", "c"] and "item" in fit.summary()
    assert_close(fit.params, case.fit().params)
    order = ["b", "c", "a"]
    for depths in tosses, tosses[order].add_suffix(" depth"), tosses[order].to_numpy():
        assert fit.predict_proba(heads[order], depths) == pytest.approx(case.oracle().responsibilities(fit.params))


def test_replicates_may_share_their_tosses():
    truth, tosses = {"probs": [[0.2, 0.7], [0.6, 0.3]]}, np.random.default_rng(0).integers(5, 15, (100, 2))
    heads = MODEL.simulate(truth, 100, tosses=tosses, n_replicates=3, seed=1)
    assert heads.shape == (3, 100, 2) and (heads <= tosses).all()
    for given in tosses, [tosses] * 3, pd.DataFrame(tosses):
        assert MODEL.fit_many(heads, given).loglik[2] == pytest.approx(MODEL.fit(heads[2], tosses).loglik)
    table = fastem.study(MODEL, truth, n=100, tosses=tosses, n_replicates=100, seed=1).table
    assert len(table["bias"]) == 6 and (abs(table["bias"]) < 4 * table["bias_mcse"]).all()


@pytest.mark.parametrize(
    ("heads", "tosses", "message"),
    [
        ([[1, 2], [3, 9], [0, 0]], 5, "at most tosses, but row 1, column 1 has 9"),
        (sparse.csr_array([[1, 2], [3, 9]]), 5, "at most tosses, but row 1, column 1 has 4 more"),
        (sparse.csr_array([[1, 2], [3, 0]]), sparse.csr_array([[1, 0], [3, 0]]), "row 0, column 1 has 2 more"),
        ([[1, 2], [3, 4], [0, 0]], [5, 5, 5], r"shape \(3, 2\), .* tosses\[\.\.\., None\]"),
        ([[1, 2], [3, -1]], 5, "heads must be whole numbers .* row 1, column 1"),
        ([[1, 2], [3, 1]], [[5, np.nan], [5, 5]], "tosses must be whole numbers .* row 0, column 1"),
        ([[1, 2]] * 5 + [[5, 10]], [[3, 3]] * 5 + [[15, 15]], "row 5 of heads and tosses is the sum"),
        (scenarios.binary_table(), 4, "count_tosses"),
    ],
)
def test_bad_input_is_named(heads, tosses, message):
    with pytest.raises(ValueError, match=message):
        MODEL.fit(heads, tosses)
