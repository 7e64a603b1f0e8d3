"""Counts that are nearly all zeros."""

import pickle
import tracemalloc

import numpy as np
import oracle
import pytest
from scenarios import assert_close, assert_same
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import fastem
import fastem.sklearn
from fastem import MultinomialMixture, PoissonMixture
from fastem.families.counts.sparse import SparseCounts

MODELS = pytest.mark.parametrize("family", [MultinomialMixture, PoissonMixture])


def documents(n, n_words, k, length, seed=0):
    rng = np.random.default_rng(seed)
    topics, labels = rng.dirichlet(np.full(n_words, 0.5), k), np.arange(n) % k
    words = np.array([rng.choice(n_words, (n, length), p=topic) for topic in topics])[labels, np.arange(n)]
    return sparse.coo_array(
        (np.ones(words.size, int), (np.arange(n).repeat(length), words.ravel())), (n, n_words)
    ), labels


def _untidy(matrix):
    """CSR with duplicates, stored zeros and no order."""
    rows = matrix.row.tolist() + list(range(matrix.shape[0]))
    order = np.argsort(rows, kind="stable")
    data, columns = np.append(matrix.data, [0] * matrix.shape[0]), np.append(matrix.col, [0] * matrix.shape[0])
    return sparse.csr_matrix((data[order], columns[order], np.append(0, np.cumsum(np.bincount(rows)))), matrix.shape)


@MODELS
@pytest.mark.parametrize("n_words", [6, 60])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, _untidy])
def test_every_format_gives_the_dense_result(family, n_words, form):
    matrix, _ = documents(300, n_words, 2, 7)
    given, dense = form(matrix), matrix.toarray()
    before = pickle.dumps(given.data)
    fit, expected = family(2).fit(given, n_starts=1), family(2).fit(dense, n_starts=1)
    assert isinstance(expected._solution.data.values[0], SparseCounts) == (n_words > 6)
    assert_same(fit.params, expected.params)
    np.testing.assert_array_equal(fit.score_samples(given), expected.score_samples(dense))
    assert pickle.dumps(given.data) == before


@MODELS
@pytest.mark.parametrize("design", ["none", "covariates", "groups"])
def test_the_sparse_pass_agrees_with_the_dense_one(family, design, monkeypatch, tmp_path):
    (matrix, labels), rng = documents(403, 40, 3, 4), np.random.default_rng(1)
    rows = {"sample_weight": rng.integers(0, 3, 403), "labels": np.where(np.arange(403) % 5, -1, labels)}
    rows |= {} if design == "none" else {design: (labels + rng.integers(0, 3, 403)) % 4}
    rows |= {"exposure": rng.uniform(1, 1.2, 403)} if family is PoissonMixture else {}
    model = family(3, pseudocount=0.1)
    fit = model.fit(matrix, **rows)
    slow = (oracle.Poisson if family is PoissonMixture else oracle.Dice)(matrix.toarray(), **rows)
    assert fit.loglik == pytest.approx(slow.loglik(fit.params))
    fit.save(tmp_path / "fit")
    assert fastem.load(tmp_path / "fit").to_dict() == fit.to_dict()
    assert len(fit.bootstrap(3, seed=1)) == len(fit.bootstrap(3, parametric=True, seed=1)) == 3
    monkeypatch.setattr("fastem.families.counts.tables._MOST_SPARSE_SHARE", 0)
    dense = model.fit(matrix, **rows, init=fit.params)
    assert not isinstance(dense._solution.data.values[0], SparseCounts)
    assert_close(fit.params, dense.params, atol=1e-6)
    assert_close(fit.stderr, dense.stderr, atol=1e-6)
    assert fit.goodness_of_fit(1).g2 == pytest.approx(dense.goodness_of_fit(1).g2, nan_ok=True)


@MODELS
def test_one_lane_gives_the_textbook_steps(family):
    matrix, _ = documents(200, 1500, 5, 30)
    key, scale = ("rates", 30) if family is PoissonMixture else ("probs", 1)
    params = {"weights": np.full(5, 0.2), key: np.random.default_rng(0).dirichlet(np.full(1500, 50), 5) * scale}
    fit = family(5).fit(matrix, init=params, method="em", tol=0, max_iter=2)
    slow = (oracle.Poisson if family is PoissonMixture else oracle.Dice)(matrix.toarray())
    assert_close(fit.params, slow.step(slow.step(params)), atol=1e-12)


@pytest.mark.extended
@pytest.mark.long
@pytest.mark.slow
@MODELS
def test_the_default_search_finds_planted_topics(family):
    matrix, labels = documents(600, 17_000, 4, 300)
    fit = family(4).fit(matrix)
    assert len(set(zip(fit.predict(matrix), labels, strict=True))) == 4 and fit.n_agreeing >= 3


def test_memory_follows_the_entries_and_the_parameters():
    matrix, model = documents(20_000, 20_000, 4, 20)[0].tocsr(), MultinomialMixture(4)
    model.fit(matrix[:100], n_starts=1, max_iter=1, tol=0)  # compiles
    tracemalloc.start()
    try:
        model.fit(matrix, n_starts=1, max_iter=30, tol=0)
        assert tracemalloc.get_traced_memory()[1] < 3 * 12 * matrix.nnz + 70 * 8 * 4 * 20_000
    finally:
        tracemalloc.stop()


def test_select_many_fits_and_a_pipeline_of_texts():
    matrix, labels = documents(300, 80, 2, 9)
    assert fastem.select(MultinomialMixture, matrix, n_components=[1, 2, 3]).best.model.n_components == 2
    fits = MultinomialMixture(2).fit_many([matrix, matrix.tocsr()[:200]])
    assert fits.loglik[0] == pytest.approx(MultinomialMixture(2).fit(matrix).loglik)
    texts = [" ".join(f"word{j}" for j in np.arange(80).repeat(row)) for row in matrix.toarray()]
    for estimator in (fastem.sklearn.MultinomialMixture(), fastem.sklearn.PoissonMixture()):
        found = make_pipeline(CountVectorizer(), estimator).fit(texts).predict(texts)
        assert abs((found == labels).mean() - 0.5) > 0.45


def test_a_bad_entry_is_located():
    matrix = sparse.lil_array((50, 100))
    matrix[3, 7], matrix[20, 9] = 1, 0.5
    with pytest.raises(ValueError, match=r"row 20, column 9 has 0\.5"):
        MultinomialMixture(2).fit(matrix)
    with pytest.raises(ValueError, match="no observations"):
        MultinomialMixture(2).fit(sparse.csr_array((50, 100)))
