"""Each public call on shapes that nothing was tuned to, against plain NumPy; and growth at ten times the size."""

import functools

import baselines
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEN_STEPS = {"method": "em", "tol": 0, "max_iter": 10}


class Shape:
    """A mixture's data, with a start. `numpy()` prepares the baseline."""

    def __init__(self, kind, n, width, k):
        rng, self.keywords = np.random.default_rng(0), {}
        if kind == "items":
            n_items, levels = width
            self.model, truth = fastem.LatentClass(k), rng.dirichlet([2] * levels, (k, n_items))
            self.data = baselines.draw_items(rng, truth, n)
            self.data[:levels] = np.arange(levels)[:, None]
            self.numpy = lambda: baselines.of_items(self.data, levels)
            self.draw = lambda: baselines.draw_items(rng, truth, n)
        elif kind == "dice":
            faces, tosses = width
            self.model, truth = fastem.MultinomialMixture(k), rng.dirichlet([2] * faces, k)
            self.draw = lambda: rng.multinomial(tosses, truth[rng.integers(0, k, n)])
            self.data = self.draw()
            self.numpy = lambda: baselines.Mixture(self.data, [faces])
        else:
            tosses = rng.integers(1, width + 1, n) if kind == "unequal" else width
            self.model, truth = fastem.BinomialMixture(k), (np.arange(k) + 0.5) / k
            self.draw = lambda: baselines.draw_coins(rng, [1 / k] * k, truth, n, tosses)
            self.data, self.keywords = self.draw(), {"tosses": tosses}
            self.numpy = lambda: baselines.of_coins(self.data, tosses)
        self.truth, self.drawn = {"probs": truth}, {} if kind == "items" else {"tosses": tosses}

    def flat(self, probs):
        return np.column_stack([probs, 1 - probs]) if probs.ndim == 1 else probs.reshape(len(probs), -1)

    def fit(self, data=None, **options):
        return self.model.fit(self.data if data is None else data, **self.keywords, **options)


shape = functools.lru_cache(1)(Shape)

SHAPES = [
    ("coins", 30, 7, 1),
    ("coins", 3_000_000, 1, 1),
    ("coins", 3_000_000, 100, 5),
    ("coins", 1_000_000, 100_000, 3),
    ("coins", 300_000, 10**9, 2),
    ("unequal", 300, 50, 3),
    ("unequal", 2_000_000, 30, 2),
    ("unequal", 1_000_000, 600, 2),
    ("unequal", 50_000, 10**6, 50),
    ("dice", 100, (3, 12), 2),
    ("dice", 1_000_000, (4, 9), 3),
    ("dice", 100_000, (20, 40), 1),
    ("dice", 30_000, (12, 300), 50),
    ("dice", 5000, (1000, 150), 10),
    ("items", 60, (3, 2), 1),
    ("items", 1_000_000, (6, 3), 2),
    ("items", 500_000, (18, 2), 3),
    ("items", 3000, (25, 5), 6),
    ("items", 30_000, (30, 2), 50),
    ("items", 20_000, (8, 60), 4),
    ("items", 300, (5000, 2), 3),
    ("items", 10_000, (1000, 2), 10),
]
every_shape = pytest.mark.parametrize("case", SHAPES, ids=str)


@every_shape
def test_ten_steps(race, case):
    case = shape(*case)
    fit, (_, expected) = race(
        lambda: case.fit(init=case.truth, **TEN_STEPS), lambda: case.numpy().run(case.flat(case.truth["probs"]), 10)
    )
    np.testing.assert_allclose(case.flat(fit.params["probs"]), expected, atol=1e-6)


@every_shape
def test_predict_proba(race, case):
    case = shape(*case)
    fit = case.fit(init=case.truth, **TEN_STEPS)
    point = fit.params["weights"], case.flat(fit.params["probs"])
    is_tallied = np.ndim(case.keywords.get("tosses", [])) == 0 and case.keywords["tosses"] <= len(case.data)

    def plain():
        if not is_tallied:
            return case.numpy().predict_proba(*point)
        return baselines.of_coins(np.arange(case.keywords["tosses"] + 1), **case.keywords).predict_proba(*point)[
            case.data
        ]

    shares, expected = race(lambda: fit.predict_proba(case.data, **case.keywords), plain)
    np.testing.assert_allclose(shares, expected, atol=1e-5)


@every_shape
def test_simulate(race, case):
    case = shape(*case)
    data, expected = race(lambda: case.model.simulate(case.truth, len(case.data), **case.drawn), case.draw)
    assert data.mean() == pytest.approx(expected.mean(), rel=0.3)


@pytest.mark.parametrize("case", [each for each in SHAPES if each[3] < 10 and each[2] not in [(5000, 2)]], ids=str)
def test_stderr(race, case):
    case = shape(*case)
    fit = case.fit(init=case.truth)
    point = fit.params["weights"], case.flat(fit.params["probs"])
    errors, _ = race(lambda: fastem.Fit(fit._solutions).stderr, lambda: case.numpy().stderr(*point))
    assert 0 < np.nanmax(errors["probs"]) < 0.5


@every_shape
def test_default_search(race, case):
    case = shape(*case)
    searched, single = race(case.fit, lambda: case.fit(init=case.truth), against="a_start_at_the_truth")
    assert searched.loglik >= single.loglik - 1e-9 * abs(single.loglik) - 1e-15 * case.data.sum()


FORMS = {
    "uint8": lambda x: x.astype(np.uint8),
    "bool": lambda x: x.astype(bool),
    "int64": lambda x: x.astype(np.int64),
    "float64": lambda x: x.astype(float),
    "fortran": np.asfortranarray,
    "strided": lambda x: x.repeat(2, axis=0)[::2],
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "polars": lambda x: pl.DataFrame(x, orient="row"),
    "numpy_strings": lambda x: np.array(["no", "yes"])[x],
    "pandas_strings": lambda x: pd.DataFrame(np.array(["no", "yes"])[x]),
    "pandas_objects": lambda x: pd.DataFrame(np.array(["no", "yes"], object)[x], dtype=object),
    "pandas_categories": lambda x: pd.DataFrame(np.array(["no", "yes"])[x]).astype("category"),
    "polars_strings": lambda x: pl.DataFrame(np.array(["no", "yes"])[x], orient="row"),
}


@pytest.mark.parametrize("form", FORMS)
def test_items_as_held(race, form):
    case = shape("items", 100_000, (30, 2), 3)
    data = FORMS[form](case.data)

    def plain():
        codes = np.asarray(data) if form.count("_") == 0 else np.asarray(data == "yes")
        return baselines.of_items(codes.astype(np.int8), 2).run(case.flat(case.truth["probs"]), 10)

    fit, (_, expected) = race(lambda: case.fit(data, init=case.truth, **TEN_STEPS), plain)
    np.testing.assert_allclose(case.flat(fit.params["probs"]), expected, atol=1e-9)


@pytest.mark.parametrize("form", ["uint8", "int64", "float64", "strided", "list"])
def test_heads_as_held(race, form):
    case = shape("coins", 3_000_000, 25, 2)
    data = FORMS[form](case.data)
    fit, (_, expected) = race(
        lambda: case.fit(data, init=case.truth, **TEN_STEPS),
        lambda: baselines.of_coins(np.asarray(data, np.int64), 25).run(case.flat(case.truth["probs"]), 10),
    )
    np.testing.assert_allclose(fit.params["probs"], expected[:, 0], atol=1e-9)


@pytest.mark.parametrize(
    "case", [("coins", 200_000, 12, 2), ("dice", 200_000, (6, 50), 3), ("items", 200_000, (20, 3), 3)], ids=str
)
def test_a_list_of_unequal_data_sets(race, case):
    case = shape(*case)
    sets, start = np.split(case.data, np.cumsum(np.arange(1000) % 100 + 150)[:-1]), case.flat(case.truth["probs"])
    prepare = {
        fastem.BinomialMixture: lambda x: baselines.of_coins(x, 12),
        fastem.MultinomialMixture: lambda x: baselines.Mixture(x, [6]),
        fastem.LatentClass: lambda x: baselines.of_items(x, 3),
    }[type(case.model)]
    fits, expected = race(
        lambda: case.model.fit_many(sets, **case.keywords, init=case.truth, **TEN_STEPS),
        lambda: [prepare(each).run(start, 10)[1] for each in sets],
    )
    np.testing.assert_allclose([case.flat(probs) for probs in fits.params["probs"]], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        (("items", 200_000, (40, 2), 8), ("items", 2_000_000, (40, 2), 8)),
        (("items", 200_000, (40, 2), 8), ("items", 200_000, (400, 2), 8)),
        (("items", 200_000, (40, 2), 8), ("items", 200_000, (40, 2), 80)),
        (("dice", 200_000, (6, 200), 4), ("dice", 2_000_000, (6, 200), 4)),
        (("dice", 200_000, (6, 200), 4), ("dice", 200_000, (60, 200), 4)),
        (("dice", 200_000, (6, 200), 4), ("dice", 200_000, (6, 200), 40)),
    ],
    ids=["item_rows", "items", "classes", "dice_rows", "faces", "dice"],
)
def test_ten_times_the(race, small, large):
    small, large = Shape(*small), Shape(*large)
    fit, _ = race(
        lambda: large.fit(init=large.truth, **TEN_STEPS),
        lambda: [small.fit(init=small.truth, **TEN_STEPS) for _ in range(10)],
        against="linear_growth",
    )
    assert fit.n_iter == 10
    assert fit.loglik > large.model.e_step(large.truth, large.data, **large.keywords).loglik
    np.testing.assert_allclose(fit.params["probs"], large.truth["probs"], atol=0.15)


def _with_covariates(n):
    model, z = fastem.LatentClass(3), np.random.default_rng(0).normal(size=(n, 2))
    truth = {
        "probs": np.where(np.arange(9) < np.array([[0], [5], [9]]), 0.8, 0.15),
        "coef": [[0, 0, 0], [0, 1, 0], [0, 0, 1]],
    }
    x, groups = model.simulate(truth, n, covariates=z, seed=1), np.arange(n) % 50
    plain, fit = model.fit(x), model.fit(x, covariates=z)
    return {
        "covariates": lambda: model.fit(x, covariates=z).shares,
        "groups": lambda: model.fit(x, groups=groups).shares,
        "regress": lambda: plain.regress(x, covariates=z).shares,
        "outcome_means": lambda: plain.outcome_means(x, outcome=z[:, 0] > 0).means,
        "predict_proba": lambda: fit.predict_proba(x, covariates=z).mean(axis=0),
        "local_dependence": lambda: np.median(fit.local_dependence().table["df"]),
    }


@pytest.mark.parametrize(
    "call", ["covariates", "groups", "regress", "outcome_means", "predict_proba", "local_dependence"]
)
def test_ten_times_the_rows_with_a_design(race, call):
    small, large = (_with_covariates(n)[call] for n in (40_000, 400_000))
    ours, theirs = race(large, lambda: [small() for _ in range(10)], against="linear_growth")
    np.testing.assert_allclose(np.sort(ours, axis=None), np.sort(theirs[0], axis=None), atol=0.02)
