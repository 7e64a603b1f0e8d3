"""A new model needs no change to the solver or to inference. This one is randomised response.

Each person answers a question truthfully with a known probability, and otherwise gives the opposite answer.
"""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import fastem
from fastem.models.base import Model, fit_parts
from fastem.solver.data import Data
from fastem.solver.layout import Layout
from fastem.solver.options import Options
from fastem.solver.problem import Problem
from fastem.solver.protocol import COUNTS, COVARIANCES, LOGLIK, SIZE

HONESTY = 0.8


class Answers(Data):
    def __init__(self, counts):  # (data sets, 2): yes, no
        self.counts, self.n_sets = counts, len(counts)

    n_obs = property(lambda self: self.counts.sum(axis=1))
    constants = property(lambda self: np.zeros(self.n_sets))

    def passes(self, thetas, statistics, sets, task, workers):
        def run(n_fits):
            observed = self.counts[sets].T.reshape(2, len(thetas), -1)
            chances = np.array([HONESTY, 1 - HONESTY])[:, None, None]
            joint, other = chances * thetas[:, 0], chances[::-1] * thetas[:, 1]
            shares, rest = joint / (joint + other), other / (joint + other)
            statistics[:, LOGLIK] = (observed * np.log(joint + other)).sum(axis=0)
            statistics[:, SIZE] = observed.sum(axis=0)
            statistics[:, COUNTS], statistics[:, COUNTS + 1] = (observed * [shares, rest]).sum(axis=1)
            if task == COVARIANCES:
                variance = (observed * shares * rest).sum(axis=0)
                statistics[:, COUNTS + 2], statistics[:, COUNTS + 3] = variance, -variance

        return run

    def n_covariances(self, size):
        return 2

    def cost(self, size, task):
        return 100

    def take(self, sets):
        return Answers(self.counts[sets])


class Question(Problem):
    def covariance_places(self, entries):
        return abs(entries[:, None] - entries)

    def random_starts(self, data, sets, n, rng):
        return self.space.normalise(rng.random((len(sets), n, 2)))


@dataclass(frozen=True, repr=False, eq=False)
class RandomisedResponse(Model):
    def fit_many(self, counts, **options):
        counts = np.array(counts, float)
        problem = Question(self, Layout({"share": np.array(0)}, np.zeros(2, int), self.fixed, self.pseudocount))
        size = len(counts), counts.size
        return fit_parts(
            fastem.Fits, problem, lambda sets, _: Answers(counts[sets]), size, Options.of(options), options
        )


def test_a_fifth_model_gets_the_solver_and_inference():
    fits = RandomisedResponse().fit_many([[380, 620], [100, 900]])
    assert fits.params["share"] == pytest.approx([0.3, 0])  # Warner's (1965) estimate, kept within 0 and 1
    assert fits.stderr["share"][0] == pytest.approx(np.sqrt(0.38 * 0.62 / 1000) / 0.6)
    assert fits.at_boundary["share"].tolist() == [False, True]
    yes = fastem.BinomialMixture(1).fit([380], tosses=1000).confint(method="profile")["probs"][0]
    assert fits[0].confint(method="profile")["share"] == pytest.approx((yes - 0.2) / 0.6, abs=1e-6)
    assert "RandomisedResponse()" in pickle.loads(pickle.dumps(fits))[0].summary()
