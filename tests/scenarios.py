"""One data set for each model, with its oracle. A model listed here joins every shared test."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import oracle
import pytest

import fastem

TWO_COINS = {"weights": [0.4, 0.6], "probs": [0.45, 0.8]}
RAO = fastem.SplitMultinomial(["(2 + t)/4", "(1 - t)/4", "(1 - t)/4", "t/4"])
LINKAGE = ["1/2 - t/4", "1/4 - t/4", "1/4 + t/4", "t/4"]


@dataclass
class Scenario:
    make_model: object
    truth: dict
    data: np.ndarray
    keywords: dict  # a value for each row, or one for all
    make_oracle: object

    @property
    def model(self):
        return self.make_model()

    def fit(self, **options):
        return self.model.fit(self.data, **self.keywords, **options)

    def oracle(self, **keywords):
        return self.make_oracle(self.data, **self.keywords, **keywords)

    def rows(self, index):
        keywords = {key: value[index] if np.ndim(value) else value for key, value in self.keywords.items()}
        return Scenario(self.make_model, self.truth, self.data[index], keywords, self.make_oracle)

    def random_params(self, rng):
        if "means" in self.truth:
            scaled = {key: self.truth[key] * rng.uniform(0.6, 1.6, np.shape(self.truth[key])) for key in self.truth}
            return scaled | {key: scaled[key] / scaled[key].sum(axis=-1, keepdims=True) for key in ("weights", "probs")}
        if "rates" in self.truth:
            return {
                "weights": rng.dirichlet([5, 5]),
                "rates": self.truth["rates"] * rng.uniform(0.5, 2, np.shape(self.truth["rates"])),
            }
        if "probs" not in self.truth:
            return {name: rng.uniform(0.1, 0.9) for name in self.truth}
        weights, probs = (np.asarray(self.truth[key]) for key in ("weights", "probs"))
        noise = rng.uniform(0.1, 0.9, probs.shape) * (probs > 0)
        noise = noise if "tosses" in self.keywords else noise / noise.sum(axis=-1, keepdims=True)
        return {"weights": rng.dirichlet(np.full(len(weights), 5)), "probs": noise}


def _pick(rng, truth, n):
    return np.asarray(truth["probs"])[rng.choice(len(truth["weights"]), n, p=truth["weights"])]


def coins(rng, n):
    heads = rng.binomial(10, _pick(rng, TWO_COINS, n))
    return Scenario(partial(fastem.BinomialMixture, 2), TWO_COINS, heads, {"tosses": 10}, oracle.Coins)


def ragged_coins(rng, n):
    truth, tosses = {"weights": [0.3, 0.3, 0.4], "probs": [0.2, 0.5, 0.7]}, rng.integers(5, 400, n)
    heads = rng.binomial(tosses, _pick(rng, truth, n))
    return Scenario(partial(fastem.BinomialMixture, 3), truth, heads, {"tosses": tosses}, oracle.Coins)


def dice(rng, n):
    truth = {"weights": [0.6, 0.4], "probs": [[0.5, 0.2, 0.2, 0.1], [0.15, 0.25, 0.3, 0.3]]}
    counts = rng.multinomial(rng.integers(5, 20, n), _pick(rng, truth, n))
    return Scenario(partial(fastem.MultinomialMixture, 2), truth, counts, {}, oracle.Dice)


def classes(rng, n):
    one = [[0.8, 0.2, 0], [0.7, 0.3, 0], [0.6, 0.2, 0.2], [0.8, 0.2, 0], [0.7, 0.15, 0.15]]
    other = [[0.2, 0.8, 0], [0.25, 0.75, 0], [0.15, 0.35, 0.5], [0.3, 0.7, 0], [0.2, 0.5, 0.3]]
    truth = {"weights": [0.65, 0.35], "probs": [one, other]}
    responses = (rng.random((n, 5, 1)) > _pick(rng, truth, n).cumsum(axis=2)).sum(axis=2)
    responses[:, 1:][rng.random((n, 4)) < 0.1] = -1
    categories = [[0, 1], [0, 1], [0, 1, 2], [0, 1], [0, 1, 2]]
    return Scenario(partial(fastem.LatentClass, 2, categories, -1), truth, responses, {}, oracle.Classes)


def events(rng, n):
    truth, exposure = {"weights": [0.35, 0.65], "rates": [[0.2, 0.5], [1.5, 0.9]]}, rng.uniform(1, 9, n)
    counts = rng.poisson(exposure[:, None] * np.array(truth["rates"])[rng.choice(2, n, p=truth["weights"])])
    return Scenario(partial(fastem.PoissonMixture, 2), truth, counts, {"exposure": exposure}, oracle.Poisson)


def columns_of_coins(rng, n):
    truth = {"weights": [0.6, 0.4], "probs": [[0.2, 0.7, 0.3], [0.6, 0.3, 0.4]]}
    tosses = rng.integers([1, 0, 0], 12, (n, 3))
    heads = rng.binomial(tosses, _pick(rng, truth, n))
    return Scenario(partial(fastem.BinomialMixture, 2), truth, heads, {"tosses": tosses}, oracle.ColumnsOfCoins)


def mixed_items(rng, n):
    truth = {
        "weights": [0.6, 0.4],
        "probs": [[[0.7, 0.3], [0.6, 0.4]], [[0.3, 0.7], [0.35, 0.65]]],
        "means": [[1, -0.8], [3, 0.5]],
        "variances": [[0.5, 0.3], [1, 0.6]],
        "rates": [[1], [3]],
    }
    labels = rng.choice(2, n, p=truth["weights"])
    own = {key: np.array(values)[labels] for key, values in truth.items()}
    table = np.empty((n, 5))
    table[:, [0, 3]], table[:, [1]] = rng.normal(own["means"], own["variances"] ** 0.5), rng.poisson(own["rates"])
    table[:, [2, 4]] = rng.random((n, 2)) < own["probs"][..., 1]
    table[1:, 1:][rng.random((n - 1, 4)) < 0.1] = np.nan
    make_model = partial(fastem.LatentClass, 2, [0, 1], families={0: "gaussian", 1: "poisson", 3: "gaussian"})
    return Scenario(make_model, truth, table, {}, oracle.MixedItems)


def with_design(scenario, keyword, rng, n):
    """Rows that are likelier to be of the last component the higher their first covariate, or their group."""
    case = scenario(rng, n)
    leaning = case.oracle().responsibilities(case.truth)[:, -1] + rng.normal(0, 0.7, n)
    design = (
        np.column_stack([leaning, rng.normal(3, 2, n)])
        if keyword == "covariates"
        else np.digitize(leaning, [0, 0.8]) * 5
    )
    return replace(case, keywords={**case.keywords, keyword: design})


def tree(rng, n):
    counts = np.append(rng.multinomial(n, [0.3, 0.08, 0.24, 0.38]), rng.multinomial(n, [0.4, 0.6]))
    make_model = partial(fastem.SplitMultinomial, oracle.PairClustering.CELLS)
    return Scenario(make_model, {"c": 0.5, "r": 0.6, "u": 0.4}, counts, {}, oracle.PairClustering)


MIXTURES = [coins, ragged_coins, dice, classes, events, columns_of_coins, mixed_items]
ALL = [*MIXTURES, tree]


def assert_close(actual, expected, atol=1e-7, rtol=0):
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, rtol=rtol, atol=atol, err_msg=key)


def assert_same(actual, expected):
    assert_close(actual, expected, atol=0)


def unidentified():
    return pytest.warns(fastem.IdentifiabilityWarning)


def binary_table():
    return (np.random.default_rng(0).random((200, 4)) < np.repeat([[0.2], [0.8]], 100, axis=0)).astype(int)
