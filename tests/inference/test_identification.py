"""Ridges, empty components and boundaries, and the errors that they leave."""

import numpy as np
import pytest
from scenarios import RAO, binary_table, unidentified
from scipy import stats

from fastem import BinomialMixture, LatentClass, MultinomialMixture, SplitMultinomial


def test_an_empty_component_is_flagged_and_spares_the_batch():
    model, start = BinomialMixture(2), {"probs": [0.002, 0.999]}
    with unidentified():
        fits = model.fit_many([[1, 2, 3], [1, 2, 990]], tosses=1000, init=start)
    assert fits.identified.tolist() == [False, True]
    assert fits.loglik[0] == pytest.approx(stats.binom.logpmf([1, 2, 3], 1000, 0.002).sum())
    assert np.isfinite(fits.params["probs"]).all()
    assert fits.params["probs"][1] == pytest.approx([0.0015, 0.99])


@pytest.mark.parametrize(
    "fit",
    [
        lambda: BinomialMixture(2).fit([0, 1], tosses=1, sample_weight=[4, 6]),
        lambda: BinomialMixture(2).fit([0, 1, 2], tosses=2, sample_weight=[30, 30, 40]),
        lambda: BinomialMixture(2).fit([0, 1, 2], tosses=2, sample_weight=[10, 80, 10]),
        lambda: MultinomialMixture(2).fit(np.eye(3), sample_weight=[3, 4, 5]),
        lambda: LatentClass(2).fit(binary_table()[:, :2]),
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
