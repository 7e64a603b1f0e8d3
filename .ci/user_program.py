"""A user's program, which must pass `mypy --strict`. Each ignored line must be an error, or the comment is one."""

from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import fastem

coins, truth = fastem.BinomialMixture(2), {"weights": [0.4, 0.6], "probs": [0.45, 0.8]}
heads, labels = coins.simulate(truth, 200, tosses=10, seed=1, return_labels=True)
fit: fastem.Fit = coins.fit(heads, tosses=10, labels=labels, method="em", n_starts=5)
assert_type(fit.loglik, float)
assert_type(fit.converged, bool)
assert_type(fit.n_iter, int)
assert_type(fit.predict_proba([3, 9], tosses=10), NDArray[np.float64])
assert_type(fit.goodness_of_fit().pvalue, float)
print(fit.params["probs"][0], fit.confint(0.9)["probs"][0, 1], fit.summary())

fits = coins.fit_many(coins.simulate(truth, 200, tosses=10, n_replicates=5), tosses=10)
assert_type(fits.loglik, NDArray[np.float64])
assert_type(fits[0].bic, float)

choice = fastem.select(fastem.LatentClass, [["yes", None], ["no", "no"]], missing="?", n_components=[1, 2])
assert_type(fastem.lr_test(choice.fits[1], choice.best).pvalue, float)
linkage = fastem.SplitMultinomial(["1/2 - t/4", "1/4 - t/4", "1/4 + t/4", "t/4"])
print(round(linkage.fit([75, 18, 70, 34], init={"t": 0.5}).params["t"], 3))

events = fastem.PoissonMixture(2).fit([0, 3, 9], exposure=[1, 2, 2], covariates={"age": [30, 40, 50]})
assert_type(events.outcome_means([0, 3, 9], exposure=2, covariates=[1, 2, 3], outcome=[1, 2, 3]).pvalue, float)
assert_type(fits.regress([[3, 9]] * 5, tosses=10, covariates=[1, 2]), fastem.Fits)

methods = {"hard": lambda data: coins.fit_many(data, tosses=10, method="hard")}
fastem.study(coins, truth, n=[50, 200], tosses=10, n_replicates=100, seed=1, methods=methods).save("coins.study")

coins.fit(heads, tosses=10, n_start=5)  # type: ignore[call-arg]
coins.fit(heads, tosses=10, method="newton")  # type: ignore[arg-type]
coins.fit(heads, tosses=10, tol="small")  # type: ignore[arg-type]
