"""Published values and the particulars of coins."""

import subprocess
import sys

import numpy as np
import oracle
import pandas as pd
import pytest
from scenarios import TWO_COINS, assert_close
from scipy import stats

import fastem

HEADS = [5, 9, 8, 4, 7]  # Do & Batzoglou (2008), figure 1
EVEN = fastem.BinomialMixture(2, fixed={"weights": [0.5, 0.5]})
START = {"probs": [0.6, 0.5]}
YEAST = {"heads": range(6), "tosses": 5, "sample_weight": [213, 128, 37, 18, 3, 1]}  # Student (1907)
SAXONY = [3, 24, 104, 286, 670, 1033, 1343, 1112, 829, 478, 181, 45, 7]  # Geissler (1889)


def test_one_coin():
    fit = fastem.BinomialMixture(1).fit(*fastem.count_tosses("正正反正"))
    assert fit.params["probs"] == [0.75]
    assert fit.stderr["probs"] == pytest.approx([np.sqrt(0.75 * 0.25 / 4)])


def test_known_coins():
    assert EVEN.fit(HEADS, tosses=10, labels=[1, 0, 0, 1, 0]).params["probs"] == pytest.approx([0.8, 0.45], abs=1e-15)


def test_the_first_e_step():
    step = EVEN.e_step(START, HEADS, tosses=10)
    assert step.responsibilities[:, 0] == pytest.approx([0.449, 0.805, 0.733, 0.352, 0.647], abs=5e-4)
    np.testing.assert_allclose(step.counts["probs"], [[21.3, 8.6], [11.7, 8.4]], atol=0.05)
    assert EVEN.m_step(step.counts)["probs"] == pytest.approx([0.713012, 0.581339], abs=5e-7)


def test_the_iterates_and_their_limit():
    path = EVEN.fit(HEADS, tosses=10, init=START, method="em", trace=True).trace["probs"]
    expected = [[0.6, 0.5], [0.713012, 0.581339], [0.796744, 0.519659], [0.796789, 0.519583]]
    np.testing.assert_allclose(path[[0, 1, 10, -1]], expected, atol=5e-7)
    assert EVEN.fit(HEADS, tosses=10, init=START).params["probs"] == pytest.approx(expected[-1], abs=5e-7)
    assert EVEN.fit(HEADS, tosses=10).params["probs"] == pytest.approx(expected[-1][::-1], abs=5e-7)


def test_hard_assignment():
    assert EVEN.fit(HEADS, tosses=10, init=START, method="hard").params["probs"] == pytest.approx([0.8, 0.45])


@pytest.mark.parametrize("seed", range(5))
def test_the_default_finds_a_maximum_that_few_starts_do(seed):
    fit = fastem.BinomialMixture(3).fit(**YEAST, seed=seed)
    assert fit.loglik == pytest.approx(-445.509315, abs=1e-6)
    assert fit.params["probs"][2] == 1
    assert fit.at_boundary["probs"].tolist() == [False, False, True]
    assert fit.loglik == pytest.approx(fit.start_logliks.max(), abs=1e-9)


def test_plain_em_says_when_it_has_not_arrived():
    start, data = {"probs": [0.3, 0.5, 0.7]}, {"heads": range(13), "tosses": 12, "sample_weight": SAXONY}
    with pytest.warns(fastem.ConvergenceWarning):
        slow = fastem.BinomialMixture(3).fit(**data, init=start, method="em", max_iter=5000)
    fast = fastem.BinomialMixture(3).fit(**data, init=start)
    assert fast.loglik == pytest.approx(-12490.800115, abs=1e-6)
    assert fast.loglik > slow.loglik


def test_close_coins_take_few_passes():
    model = fastem.BinomialMixture(2)
    heads = model.simulate({"probs": [0.45, 0.55]}, 10**6, tosses=10, seed=1)
    fit = model.fit(heads, tosses=10)
    assert fit.converged
    assert fit.n_passes < 100
    assert fit.params["probs"] == pytest.approx([0.45, 0.55], abs=0.02)


def test_a_rare_coin_among_rows_that_do_not_repeat():
    rng = np.random.default_rng(0)
    tosses = rng.integers(1000, 50_000, 200_000)
    heads = rng.binomial(tosses, np.where(np.arange(200_000) % 40_000 == 7, 0.9, rng.choice([0.4, 0.5], 200_000)))
    fit = fastem.BinomialMixture(3).fit(heads, tosses=tosses)
    assert fit.params["probs"] == pytest.approx([0.4, 0.5, 0.9], abs=0.005)


def test_many_well_separated_coins():
    truth = {"probs": np.linspace(0.04, 0.96, 20)}
    model = fastem.BinomialMixture(20)
    fit = model.fit(model.simulate(truth, 2000, tosses=10_000, seed=1), tosses=10_000)
    assert_close(fit.params, truth, atol=0.003)


def test_a_billion_tosses():
    model, truth = fastem.BinomialMixture(2), {"probs": [0.5, 0.50005]}
    fit = model.fit(model.simulate(truth, 2000, tosses=10**9, seed=1), tosses=10**9)
    assert fit.converged
    assert fit.identified
    assert_close(fit.params, truth, atol=4e-6)


def test_components_keep_the_order_they_are_given():
    heads = fastem.BinomialMixture(3).simulate({"probs": [0.1, 0.5, 0.9]}, 5000, tosses=30, seed=1)
    fixed = fastem.BinomialMixture(3, fixed={"probs": [0.5, np.nan, np.nan]}).fit(heads, tosses=30)
    assert fixed.params["probs"] == pytest.approx([0.5, 0.1, 0.9], abs=0.01)
    started = fastem.BinomialMixture(3).fit(heads, tosses=30, init={"probs": [1, 0, 0.6]}, n_starts=20)
    assert started.params["probs"] == pytest.approx([0.9, 0.1, 0.5], abs=0.01)
    labelled = fastem.BinomialMixture(3).fit(heads, tosses=30, labels=np.where(heads == 30, 0, -1))
    assert labelled.params["probs"] == pytest.approx([0.9, 0.1, 0.5], abs=0.01)


@pytest.mark.parametrize("tosses", [1, 10, 200, 100_000])
@pytest.mark.parametrize("n", [3000, 300_000])
def test_simulate_draws_from_the_mixture(tosses, n):
    heads, labels = fastem.BinomialMixture(2).simulate(TWO_COINS, n, tosses=tosses, return_labels=True, seed=1)
    assert stats.binomtest(int(labels.sum()), n, 0.6).pvalue > 1e-3
    jitter = np.random.default_rng(0).random(n)
    coins = stats.binom(tosses, np.array(TWO_COINS["probs"])[labels])
    assert stats.kstest(coins.cdf(heads - 1) + jitter * coins.pmf(heads), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", ">i4", "u4", "i8", "u8", "f2", "f4", "f8", "O"])
@pytest.mark.parametrize("tosses", [10, 100])
def test_any_type_and_layout_gives_one_fit(dtype, tosses):
    model = fastem.BinomialMixture(2)
    heads = model.simulate(TWO_COINS, 20_001, tosses=tosses, seed=1)
    strided = np.repeat(heads, 2).astype(dtype)[::2]
    fit = model.fit(strided, tosses=np.full(len(heads), tosses, dtype))
    assert fit.loglik == model.fit(heads.tolist(), tosses=tosses).loglik
    assert fit.loglik == pytest.approx(oracle.Coins(heads, tosses).loglik(fit.params), rel=1e-12)
    np.testing.assert_allclose(
        fit.score_samples(strided, tosses=tosses), oracle.Coins(heads, tosses).row_logliks(fit.params)
    )


@pytest.mark.parametrize(
    "trials",
    [
        ["HTTH", "HH", ""],
        ["h t t h", "H,h", None],
        ["1001", "11", " "],
        ["正反反正", "正正", ""],
        [list("HTTH"), list("HH"), []],
        [[1, 0, 0, 1], [1, 1], []],
        np.array([[1, 0, 0, 1], [1, np.nan, 1, np.nan], [np.nan] * 4]),
        np.ma.masked_equal([[1, 0, 0, 1], [1, 1, 9, 9], [9] * 4], 9),
        [[True, False, False, True], [True, True, None, None], [None] * 4],
    ],
)
def test_count_tosses(trials):
    np.testing.assert_array_equal(fastem.count_tosses(trials), [[2, 2, 0], [4, 2, 0]])


@pytest.mark.parametrize(
    ("trials", "message"), [(["HT", "HX"], "row 1 has 'X'"), ([[0, 2]], "column 1 has 2"), ([0, 1], "a trial a row")]
)
def test_count_tosses_refuses(trials, message):
    with pytest.raises(ValueError, match=message):
        fastem.count_tosses(trials)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"heads": [1, 11]}, "at most tosses, but row 1 has 11"),
        ({"heads": [1, 261]}, "row 1 has 261"),
        ({"heads": [1, 2**32 + 1]}, "row 1 has 4294967297"),
        ({"heads": [1, 5], "tosses": [10, 4]}, "row 1 has 5"),
        ({"heads": [-1, 2]}, "heads must be whole.*row 0 has -1"),
        ({"heads": np.array([1, -100], np.int8), "tosses": 200}, "row 1 has -100"),
        ({"heads": [1, 2.5]}, "row 1 has 2.5"),
        ({"heads": [1, np.nan]}, "row 1 has nan"),
        ({"heads": np.ma.masked_equal([1, 2], 2)}, "row 1 has nan"),
        ({"heads": []}, "no rows"),
        ({"heads": [[[1, 2], [3, 4]]]}, "fit_many"),
        ({"tosses": [10, 10, 10]}, "tosses has 3 rows, but heads has 2"),
        ({"tosses": 2.5}, "tosses must be a whole number"),
        ({"heads": [0, 0], "tosses": [0, 0]}, "no observations"),
        ({"init": {"probs": [0.5, 1.2]}}, r"init\['probs'\]\[1\] must be from 0 to 1, not 1.2"),
        ({"init": {"probs": [0.5]}}, r"shape \(2,\)"),
        ({"init": {"probs": [0.4, 0.5], "weights": [0.5, 0.6]}}, "must sum to 1"),
        ({"labels": [0, 2]}, "row 1 has 2"),
        ({"method": "newton"}, "method must be one of"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fastem.BinomialMixture(2).fit(**{"heads": [1, 2], "tosses": 10, **arguments})


def test_a_bad_row_is_named_within_its_replicate():
    heads = np.ones((40_000, 50), np.uint8)
    heads[39_000, 7] = 11
    with pytest.raises(ValueError, match="row 7 of replicate 39000 has 11"):
        fastem.BinomialMixture(1).fit_many(heads, tosses=10)


def test_progress_can_be_forced(capsys):
    EVEN.fit(HEADS, tosses=10)
    assert capsys.readouterr().err == ""
    EVEN.fit_many([HEADS] * 3, tosses=10, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_the_demonstration():
    command = [sys.executable, "-m", "fastem", "--trials", "1e6", "--tosses", "20", "--coins", "3", "--seed", "2"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = np.array([line.split()[1:] for line in lines if line.startswith(("weights", "probs"))], float)
    assert rows.shape == (6, 3)
    assert np.all(abs(rows[:, 0] - rows[:, 1]) < 4 * rows[:, 2])


@pytest.mark.parametrize("trials", [["1,-1,-1"], [["1", 10]]])
def test_signs_and_numbers_are_not_read_as_heads(trials):
    with pytest.raises(ValueError, match="must spell"):
        fastem.count_tosses(trials)


def test_grouped_data_with_their_own_tosses():
    groups = pd.DataFrame({"g": [0, 0, 1, 1, 1], "heads": [1, 3, 6, 6, 6]}).groupby("g")["heads"].apply(list)
    for tosses in ([4, 8], [[4], [8]]):
        assert fastem.BinomialMixture(1).fit_many(groups, tosses=tosses).params["probs"].tolist() == [[0.5], [0.75]]


def test_rare_heads_among_very_many_tosses():
    heads = np.random.default_rng(0).binomial(10**9, np.repeat([1e-9, 6e-9], 50))
    fit = fastem.BinomialMixture(2).fit(heads, tosses=10**9)
    assert len(fit.start_logliks) < 500
    assert_close(oracle.Coins(heads, 10**9).step(fit.params), fit.params, atol=0, rtol=1e-5)
    upper = fastem.BinomialMixture(1).fit([0] * 50, tosses=10**9).confint(method="profile")["probs"][0, 1]
    assert upper == pytest.approx(3.841459 / 1e11, rel=1e-4, abs=0)


def test_a_tiny_pseudocount_keeps_estimates_inside():
    fit = fastem.BinomialMixture(3, pseudocount=1e-12).fit([4, 6, 7, 8], tosses=8, sample_weight=[1, 10, 62, 227])
    assert fit.identified
    assert not fit.at_boundary["probs"].any()
