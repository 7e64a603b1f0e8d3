"""The samplers against the exact distributions."""

import numpy as np
import pytest
from scipy import stats

import fastem
from fastem.families.categorical.draws import draw_items
from fastem.simd.uniforms import new_state

N = 400_000


def pvalue(draws, distribution):
    """Of Pearson's test on up to 200 cells of about equal chance, with far tails of their own."""
    edges = np.unique(distribution.ppf([2e-5, 5e-4, *np.linspace(0.005, 0.995, 199), 1 - 5e-4, 1 - 5e-5]))
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(draws)
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    assert not observed[expected == 0].any()
    return stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue


def test_binomial_counts_on_both_sides_of_every_threshold():
    cases = [
        (1, 0.3),
        (3, 0.5),
        (19, 0.5),
        (20, 0.5),
        (21, 0.52),
        (40, 0.75),
        (99, 0.1),
        (100, 0.1),
        (1000, 0.989),
        (5000, 0.45),
        (10**9, 3e-9),
        (10**12, 0.3),
        (2**53, 2e-15),
    ]
    tosses = [n for n, _ in cases]
    pvalues = []
    for n, p in cases:  # each beside the others, so that lanes differ in their method
        each = np.where(np.arange(2 * N) % 2, np.resize(tosses, 2 * N), n)
        heads = fastem.BinomialMixture(1).simulate(
            {"probs": [p]}, 2 * N, tosses=each, dtype=np.int64, seed=len(pvalues)
        )
        assert (0 <= heads).all() and (heads <= each).all()
        pvalues.append(pvalue(heads[::2], stats.binom(n, p) if n < 2**53 else stats.poisson(n * p)))
    assert min(pvalues) > 1e-3 and stats.combine_pvalues(pvalues).pvalue > 0.01


def test_poisson_counts_likewise():
    means = [0.01, 1, 9.99, 10, 10.5, 17, 300, 1e9]
    counts = fastem.PoissonMixture(1).simulate(
        {"rates": [1]}, N * len(means), exposure=np.tile(means, N), dtype=np.int64, seed=1
    )
    pvalues = [pvalue(own, stats.poisson(mean)) for own, mean in zip(counts.reshape(N, -1).T, means, strict=True)]
    assert min(pvalues) > 1e-3 and stats.combine_pvalues(pvalues).pvalue > 0.01


def test_dice_have_their_joint_distribution():
    probs = np.array([0.2, 0, 0.5, 0.3, 0])
    counts = fastem.MultinomialMixture(1).simulate({"probs": [probs]}, N, tosses=45, seed=1)
    assert (counts.sum(axis=1) == 45).all() and not counts[:, probs == 0].any()
    rows, observed = np.unique(counts[:, probs > 0], axis=0, return_counts=True)
    expected = N * stats.multinomial(45, probs[probs > 0]).pmf(rows)
    cells = [np.append(each[expected > 20], N - each[expected > 20].sum()) for each in (observed, expected)]
    assert stats.chisquare(*cells).pvalue > 0.01
    assert abs(np.corrcoef(counts[:-16, 0], counts[16:, 0])[0, 1]) < 4 / np.sqrt(N)


@pytest.mark.parametrize("n_items", [1, 16, 19])
def test_items_are_independent_with_their_own_chances(n_items):
    probs = np.random.default_rng(0).dirichlet([3, 3, 3], (1, n_items))
    responses = fastem.LatentClass(1).simulate({"probs": probs}, N, seed=1)
    before = np.append(responses[-1:, 0], responses[:-1, 0])
    for j in {0, n_items - 1}:
        observed = np.bincount(3 * before + responses[:, j], minlength=9)
        assert stats.chisquare(observed, N * np.outer(probs[0, 0], probs[0, j]).ravel()).pvalue > 1e-3


def test_the_generator_is_xoshiro():
    """Against its definition in whole numbers. A limit at each of its uniform numbers tells them to the bit."""
    rng, mask = np.random.default_rng(0), 2**64 - 1
    state = new_state(rng)
    a, b, c, d = state.view(np.uint64)[0, :, 3].tolist()
    for _ in range(5):
        total = (a + d) & mask
        expected = (((((total << 23 | total >> 41) + a) & mask) >> 12) + 0.5) / 2**52
        c, d, shifted = c ^ a, d ^ b, (b << 17) & mask
        a, b, c, d = a ^ d, b ^ c, c ^ shifted, (d << 45 | d >> 19) & mask
        limits, out = np.array([[[np.nextafter(expected, 0)] * 16, [expected] * 16]]), np.empty(32, np.uint8)
        draw_items(state, np.zeros(1, np.int32), limits, 16, out)
        assert out[3] == 1
