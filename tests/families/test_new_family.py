"""A family from outside the package gets the search, errors, covariates, batches and studies.

Its columns are logistic, with unit scale and an unknown location. No formula gives that from sums of the data, so its
M step is not count / total. The oracle is SciPy's density and optimiser.
"""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, special, stats

import fastem
from fastem.families.categorical.family import Categorical
from fastem.families.formulas.values import FloatReader, Formulas, FormulaValues
from fastem.inputs.stack import Stack
from fastem.mixture.family import Family, Parameter
from fastem.models.mixture import MixtureModel
from fastem.simd.compiler import inline
from fastem.simd.elementary import exp, log1p
from fastem.simd.lanes import where
from fastem.solver.kinds import Reals


@inline
def log_density(x, theta):
    distance = abs(x - theta[0, 0])
    return -distance - 2.0 * log1p(exp(-distance))


@inline
def score(x, theta):
    odds = exp(-abs(x - theta[0, 0]))
    return where(x > theta[0, 0], 1.0, -1.0) * (1.0 - odds) / (1.0 + odds)


@inline
def statistics(x, theta, out):
    out[0], out[1] = score(x, theta), 1 / 3  # the gradient, and Fisher's information as its curvature


@inline
def second_derivatives(x, theta, out):
    out[0] = (score(x, theta) * score(x, theta) - 1.0) / 2.0


class LogisticValues(FormulaValues):
    formulas = Formulas(2, log_density, statistics, second_derivatives, start=lambda x: [x, np.ones_like(x)])


class Logistic(Family):
    arguments = ("values",)

    def __init__(self, n_columns):
        self.n_columns = n_columns
        self.blocks = (Reals(units=np.full(n_columns, np.sqrt(3))),)
        self.parameters = (Parameter("locations", np.arange(n_columns)),)

    def read(self, data, many):
        return self.reader(*Stack.of(data["values"], "values", 1, many))

    def reader(self, stack, table):
        return FloatReader(stack, table, LogisticValues)

    def drawer(self, theta):
        return lambda labels, patterns, rng: rng.logistic(theta[: self.n_columns].T[labels])

    def term_names(self):
        return {"item": list(range(self.n_columns))}


@dataclass(frozen=True, repr=False, eq=False)
class LogisticMixture(MixtureModel):
    """Of two columns."""

    _kind, _keys = "Logistic", ("locations",)

    def _families(self, shape):
        return [Logistic(2)]

    def _read_values(self, data, many, n_threads):
        return {}, [family.read(data, many) for family in self._families({})]

    def _shape_of_chunks(self, chunks, sizes, data, many):
        return {}

    def _shape_for(self, values, name):
        return {}

    def fit(self, values, **options):
        return self._fit(fastem.Fit, options, values=values)

    def fit_many(self, values, **options):
        return self._fit(fastem.Fits, options, values=values)

    def simulate(self, params, n, n_replicates=None, seed=None, **design):
        return self._simulate(params, n, n_replicates, float, False, seed, **design)


@dataclass(frozen=True, repr=False, eq=False)
class WithItems(LogisticMixture):
    """Those columns beside two binary items: a tuple of families."""

    _kind, _keys = "WithItems", ("locations", "probs")

    def _families(self, shape):
        return [Logistic(2), Categorical({"items": ["a", "b"], "categories": [(0, 1)] * 2})]

    def fit(self, values, responses, **options):
        return self._fit(fastem.Fit, options, values=values, responses=responses)


MODEL = LogisticMixture(2)
TRUTH = {"weights": [0.7, 0.3], "locations": [[-3.0, 1.0], [1.0, -2.0]]}


def log_densities(values, locations):
    return stats.logistic.logpdf(values[:, None], np.reshape(locations, (-1, 2))).sum(axis=2)


def maximum_and_errors(loglik, start):
    """By a general optimiser, and differences for the Hessian."""
    best = optimize.minimize(lambda free: -loglik(free), start, method="BFGS", jac="3-point", options={"gtol": 1e-7}).x
    steps = 1e-3 * np.eye(len(best))
    hessian = [
        [loglik(best + a + b) - loglik(best + a - b) - loglik(best - a + b) + loglik(best - a - b) for a in steps]
        for b in steps
    ]
    return best, np.sqrt(np.linalg.inv(-np.array(hessian) / 4e-6).diagonal())


def plain_loglik(values):
    def loglik(free):
        first = np.clip(free[0], 0.01, 0.99)
        return special.logsumexp(log_densities(values, free[1:]), axis=1, b=[first, 1 - first]).sum()

    return loglik


@pytest.fixture(scope="module")
def values():
    return MODEL.simulate(TRUTH, 600, seed=1)


@pytest.mark.parametrize("method", ["auto", "em"])
def test_the_maximum_and_its_errors(values, method):
    fit = MODEL.fit(values, method=method)
    best, errors = maximum_and_errors(plain_loglik(values), [0.7, -3, 1, 1, -2])
    assert fit.converged
    assert fit.loglik == pytest.approx(plain_loglik(values)(best), abs=1e-8)
    assert [fit.params["weights"][0], *fit.params["locations"].ravel()] == pytest.approx(best, abs=1e-6)
    assert [fit.stderr["weights"][0], *fit.stderr["locations"].ravel()] == pytest.approx(errors, rel=1e-4)


def test_a_profile_interval_ends_where_the_deviance_is_due(values):
    fit = MODEL.fit(values)
    for end in fit.confint(method="profile")["locations"][1, 0]:
        held = LogisticMixture(2, fixed={"locations": [[np.nan, np.nan], [end, np.nan]]}).fit(values)
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_the_search_finds_small_components_far_from_zero():
    locations = -500 + 9 * np.array([[0, 0], [1, 0], [0, 1], [1, 1], [2, 0], [3, 3], [-2, 1], [2, 2]])
    truth = {"weights": [0.4, 0.2, 0.15, 0.1, 0.1, 0.02, 0.02, 0.01], "locations": locations}
    model = LogisticMixture(8)
    values = model.simulate(truth, 1000, seed=2)
    best = model.fit(values, init=truth).loglik
    assert model.fit(values).loglik > best - 1e-6
    assert np.median(model.fit(values, n_starts=20, tol=0, max_iter=200).start_logliks) < best - 10


def test_covariates():
    age = np.random.default_rng(0).normal(40, 10, (800, 1))
    values = MODEL.simulate({"coef": [[0, 0], [-5, 0.1]], "locations": TRUTH["locations"]}, 800, seed=3, covariates=age)

    def loglik(free):
        second = special.expit(free[0] + free[1] * (age - 40) / 10)
        return special.logsumexp(log_densities(values, free[2:]), axis=1, b=np.hstack([1 - second, second])).sum()

    fit, (best, errors) = MODEL.fit(values, covariates=age), maximum_and_errors(loglik, [-1, 1, -3, 1, 1, -2])
    assert [10 * fit.params["coef"][1, 1], *fit.params["locations"].ravel()] == pytest.approx(best[1:], abs=1e-6)
    assert [10 * fit.stderr["coef"][1, 1], *fit.stderr["locations"].ravel()] == pytest.approx(errors[1:], rel=1e-4)
    in_two_steps = MODEL.fit(values).regress(values, covariates=age)
    assert in_two_steps.params["coef"][1, 1] == pytest.approx(fit.params["coef"][1, 1], rel=0.05)
    assert in_two_steps.stderr["coef"][1, 1] == pytest.approx(fit.stderr["coef"][1, 1], rel=0.1)


def test_a_tuple_of_families(values):
    rng = np.random.default_rng(4)
    responses = rng.random((600, 2)) < np.where(values[:, :1] > values[:, 1:], 0.8, 0.3)

    def loglik(free):
        items = stats.bernoulli.logpmf(responses[:, None], free[5:].reshape(2, 2)).sum(axis=2)
        return special.logsumexp(log_densities(values, free[1:5]) + items, axis=1, b=[free[0], 1 - free[0]]).sum()

    def flat(figures):
        return [figures["weights"][0], *figures["locations"].ravel(), *figures["probs"][..., 1].ravel()]

    fit = WithItems(2).fit(values, responses * 1)
    best, errors = maximum_and_errors(loglik, flat(fit.params))
    assert fit.loglik == pytest.approx(loglik(best), abs=1e-8)
    assert flat(fit.params) == pytest.approx(best, abs=1e-6)
    assert flat(fit.stderr) == pytest.approx(errors, rel=1e-3)
    assert fit.bootstrap(40, parametric=True, seed=1).params["probs"].mean(axis=0) == pytest.approx(
        fit.params["probs"], abs=0.02
    )
    assert "locations" in fit.summary() and "probs" in fit.summary()


def test_a_batch_is_its_fits():
    batch = MODEL.simulate(TRUTH, 200, n_replicates=20, seed=5)
    fits = pickle.loads(pickle.dumps(MODEL.fit_many(batch)))
    for fit, values in zip(fits, batch, strict=True):
        alone = MODEL.fit(values)
        assert fit.params["locations"] == pytest.approx(alone.params["locations"], abs=1e-6)
        assert fit.stderr["locations"] == pytest.approx(alone.stderr["locations"], rel=1e-5)


def test_predictions_and_the_number_of_components(values):
    selection = fastem.select(LogisticMixture, values, n_components=[1, 2, 3])
    one, fit = selection.fits[1], selection.best
    assert fit.model == MODEL
    assert fastem.lr_test(one, fit, n_replicates=19, seed=1).pvalue == 0.05
    joint = np.log(fit.params["weights"]) + log_densities(values, fit.params["locations"])
    assert fit.predict_proba(values) == pytest.approx(special.softmax(joint, axis=1), abs=1e-12)


def test_a_study_finds_no_bias_and_nominal_coverage():
    table = fastem.study(MODEL, TRUTH, n=300, n_replicates=400, seed=6).table
    assert (abs(table["bias"]) < 4 * table["bias_mcse"]).all()
    assert table["coverage"] == pytest.approx(0.95, abs=0.035)
