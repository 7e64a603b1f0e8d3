"""The figures and tables by which a fit is read."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scenarios
from scenarios import LINKAGE
from scipy import stats

import fastem


@pytest.mark.parametrize("scenario", [each for each in scenarios.ALL if each is not scenarios.tree])
def test_entropy_and_classification_follow_their_definitions(scenario):
    case, weights = scenario(np.random.default_rng(0), 300), np.arange(300) % 3
    fit = case.fit(sample_weight=weights)
    shares = case.oracle().responsibilities(fit.params).repeat(weights, axis=0)
    components = range(shares.shape[1])
    assert fit.n_obs == len(shares)
    assert fit.entropy == pytest.approx(1 - stats.entropy(shares, base=len(components), axis=1).mean())
    expected = [shares[shares.argmax(axis=1) == k].mean(axis=0) for k in components]
    np.testing.assert_allclose(fit.classification, expected, atol=1e-9)


@pytest.mark.parametrize("scenario", [scenarios.coins, scenarios.classes])
def test_many_fits_have_each_fits_figures(scenario):
    cases = [scenario(np.random.default_rng(seed), 300) for seed in range(3)]
    fits = cases[0].model.fit_many([case.data for case in cases], **cases[0].keywords)
    for name in ("abic", "caic", "icl", "entropy", "classification"):
        np.testing.assert_allclose(getattr(fits, name), [getattr(case.fit(), name) for case in cases], rtol=1e-6)


def test_a_fit_of_chunks_has_them_too():
    case = scenarios.ragged_coins(np.random.default_rng(0), 80_000)
    chunked = case.model.fit(da.from_array(case.data, chunks=20_000), **case.keywords, init=case.truth)
    whole = case.fit(init=case.truth)
    assert chunked.entropy == pytest.approx(whole.entropy)
    np.testing.assert_allclose(chunked.classification, whole.classification, atol=1e-8)


def test_a_table_names_each_parameter():
    codes = fastem.LatentClass(2).simulate({"probs": [[[0.8, 0.2]] * 4, [[0.2, 0.8]] * 4]}, 300, seed=1)
    frame = pd.DataFrame(codes, columns=list("abcd")).assign(c=np.resize(["x", "y", "z"], 300))
    fit = fastem.LatentClass(2).fit(frame)
    assert pl.DataFrame(fit.table).shape == (2 + 2 * 9, 8)
    row = pd.DataFrame(fit.table).set_index(["component", "item", "category"]).sort_index().loc[1, "c", "z"]
    at = 1, 2, 2
    expected = ["probs[1, 2, 2]", fit.params["probs"][at], fit.stderr["probs"][at], *fit.confint()["probs"][at]]
    assert row.tolist() == expected


def test_cells_have_a_table_but_no_entropy():
    fit = fastem.SplitMultinomial(LINKAGE).fit([75, 18, 70, 34])
    assert list(fit.table) == ["parameter", "estimate", "stderr", "low", "high"]
    assert fit.table["estimate"] == pytest.approx([0.60674666])
    with pytest.raises(TypeError, match="no components"):
        _ = fit.entropy
