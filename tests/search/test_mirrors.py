"""Maxima that tie: Hui and Walter's (1980) two tests in two populations."""

import pytest

import fastem
from fastem import IdentifiabilityWarning


def population(prevalence):
    first, second = [("s1", "(1-c1)"), ("(1-s1)", "c1")], [("s2", "(1-c2)"), ("(1-s2)", "c2")]
    return [f"{prevalence}*{a[0]}*{b[0]} + (1-{prevalence})*{a[1]}*{b[1]}" for a in first for b in second]


MODEL = fastem.SplitMultinomial([population("p1"), population("p2")])
COUNTS = [[14, 4, 9, 528], [887, 31, 37, 367]]
quiet = pytest.mark.filterwarnings("ignore::fastem.IdentifiabilityWarning")


@pytest.mark.parametrize("seed", range(8))
def test_a_tie_is_reported_and_the_seed_does_not_break_it(seed):
    with pytest.warns(IdentifiabilityWarning, match="mirror"):
        fit = MODEL.fit(COUNTS, seed=seed)
    assert not fit.identified
    assert (fit.params["s1"], fit.params["c1"]) == pytest.approx((1 - 0.0338, 1 - 0.0067), abs=2e-4)


@quiet
@pytest.mark.parametrize(("start", "end"), [(0.9, 0.9662), (0.1, 0.0067)])
def test_a_partial_start_picks_the_nearest_and_the_bootstrap_stays_there(start, end):
    fit = MODEL.fit(COUNTS, init={"s1": start})
    assert fit.params["s1"] == pytest.approx(end, abs=2e-4)
    assert fit.bootstrap(50, seed=1).params["s1"] == pytest.approx(end, abs=0.05)


@pytest.mark.parametrize("accuracy", [0.9, 0.1])
def test_a_study_takes_the_image_nearest_its_truth(accuracy):
    truth = {"p1": 0.1, "p2": 0.7} | dict.fromkeys(["s1", "s2", "c1", "c2"], accuracy)
    assert fastem.study(MODEL, truth, n=1000, n_replicates=100, seed=1).table["bias"] == pytest.approx(0, abs=0.01)
