"""Do intervals for two coins hold when tosses are lost, or when each coin's chance varies from trial to trial?

python examples/robust_intervals.py [replicates]
"""

import functools
import sys

import fastem

COINS, TRUTH = fastem.BinomialMixture(2), {"weights": [0.4, 0.6], "probs": [0.15, 0.85]}


def generate(concentration, lost, rng, n, n_replicates):
    chances = rng.choice(TRUTH["probs"], (n_replicates, n), p=TRUTH["weights"])
    if concentration is not None:
        chances = rng.beta(concentration * chances, concentration * (1 - chances))
    tosses = rng.binomial(40, 1 - lost, chances.shape)
    return {"heads": rng.binomial(tosses, chances), "tosses": tosses}


def intervals(method, batch):
    fits = COINS.fit_many(**batch)
    ends = fits.confint(method=method)["probs"]
    return {"probs": fastem.Estimates(fits.params["probs"], low=ends[..., 0], high=ends[..., 1])}


if __name__ == "__main__":
    study = fastem.study(
        COINS,
        TRUTH,
        conditions=fastem.grid(
            lambda coins, lost: {"generate": functools.partial(generate, coins, lost)},
            coins={"steady": None, "varying": 30},
            lost=[0, 0.5],
        ),
        n=[100, 1000],
        methods={method: functools.partial(intervals, method) for method in ("wald", "sandwich")},
        n_replicates=int(sys.argv[1]) if sys.argv[1:] else 2000,
        seed=1,
    )
    print(study)
