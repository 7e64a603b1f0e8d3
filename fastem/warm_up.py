"""Calls that between them use every kernel, in each form that it is compiled for."""

import numpy as np
lazy from scipy.sparse import csr_array

from fastem.models.binomial import BinomialMixture
from fastem.models.latent_class import LatentClass
from fastem.models.multinomial import MultinomialMixture
from fastem.models.poisson import PoissonMixture
from fastem.models.split_multinomial import SplitMultinomial
from fastem.problem.options import MOST_PLAIN_STARTS
from fastem.results.status import quiet
from fastem.solver.likelihood import LARGEST_WIDE

_LONG_SEARCH = MOST_PLAIN_STARTS + 1  # so that it breeds and anneals starts


def compile_kernels() -> None:
    with quiet():
        _coins()
        _items()
        _counts()
        _mixed_items()
        _columns_of_coins()
        _regression()
        _trees()


def _coins() -> None:
    coins = BinomialMixture(2)
    heads = coins.simulate({"probs": [0.3, 0.8]}, 1000, tosses=10, seed=0)
    for dtype in np.int8, np.int16, np.int32, np.int64:
        coins.fit(heads.astype(dtype), tosses=10).summary()
    coins.fit(heads, tosses=10, method="em", max_iter=2)
    coins.fit(heads, tosses=10).confint(method="profile")
    coins.fit(heads, tosses=10, groups=np.arange(1000) % 2).summary()
    coins.fit(heads, tosses=10, covariates=np.sin(np.arange(1000))).summary()


def _items() -> None:
    classes = LatentClass(2)
    truth = {"probs": [[0.02] * 120, [0.9] * 120]}  # enough for local profiles
    responses = classes.simulate(truth, 300, seed=0)
    classes.fit(responses, init=truth).confint()
    classes.fit(responses[:, :20], n_starts=_LONG_SEARCH)
    classes.fit(responses[:50])  # more parameters than rows


def _counts() -> None:
    """Dense, sparse, and so wide that a block of fits has one lane."""
    for n_columns in 4, 400, LARGEST_WIDE // 2:
        profiles = np.random.default_rng(0).dirichlet(np.ones(n_columns), 2)
        counts = MultinomialMixture(2).simulate({"probs": profiles}, 20, tosses=10, seed=0)
        MultinomialMixture(2).fit(counts, n_starts=1, max_iter=2).summary()
        PoissonMixture(2).fit(counts, n_starts=_LONG_SEARCH).summary()
    PoissonMixture(2).simulate({"rates": [1, 3]}, 20, seed=0)


def _mixed_items() -> None:
    classes = LatentClass(2, families={0: "gaussian", 1: "poisson"})
    truth = {"means": [[0], [3]], "variances": [[1], [1]], "rates": [[1], [5]]}
    classes.fit(classes.simulate(truth, 100, seed=0)).summary()


def _columns_of_coins() -> None:
    coins = BinomialMixture(2)
    heads = coins.simulate({"probs": [[0.01] * 40, [0.1] * 40]}, 20, tosses=1, seed=0)
    for table in heads, csr_array(heads):
        coins.fit(table, tosses=1, n_starts=1, max_iter=2)


def _regression() -> None:
    counts, x = np.arange(40) % 7, np.sin(np.arange(40))
    PoissonMixture(1, overdispersed=True).fit(counts, predictors=x).confint(method="sandwich")


def _trees() -> None:
    linkage = SplitMultinomial(["1/2 - t/4", "1/4 - t/4", "1/4 + t/4", "t/4"])
    for scale in 1, 2**31:  # the larger counts are held as floats
        linkage.fit(np.array([75, 18, 70, 34]) * scale)
