"""Redraws the pictures of the manual."""

from pathlib import Path

import matplotlib.pyplot as plt

import fastem

here = Path(__file__).parent
coins, truth = fastem.BinomialMixture(2), {"weights": [0.4, 0.6], "probs": [0.45, 0.8]}
heads = coins.simulate(truth, 10_000, tosses=10, seed=1)
fit = coins.fit(heads, tosses=10, init={"probs": [0.5, 0.6]}, method="em", tol=1e-3, trace=True)

figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.6), layout="constrained")
fit.plot(left)
fit.plot_trace(right)
figure.savefig(here / "coins.png", dpi=90)

study = fastem.study(coins, truth, n=[50, 200, 1000], tosses=10, n_replicates=5000, seed=1)
study.plot()[0].figure.savefig(here / "study.png", dpi=90)
