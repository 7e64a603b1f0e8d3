"""How many people does it take to show that a covariate bears on their class?

python examples/power.py [replicates]
"""

import sys

import numpy as np

import fastem

CLASSES = fastem.LatentClass(2)


def design(odds_ratio, high):
    truth = {"coef": [[0, 0], [0, np.log(odds_ratio)]], "probs": [[1 - high] * 6, [high] * 6]}

    def generate(rng, n, n_replicates):
        z = rng.normal(size=(n_replicates, n))
        responses = CLASSES.simulate(truth, n, covariates=z, n_replicates=n_replicates, seed=rng)
        return {"responses": responses, "covariates": z}

    return {"truth": truth, "generate": generate}


def shows_effect(batch):
    return CLASSES.fit_many(**batch).wald_test(0).pvalue < 0.05


if __name__ == "__main__":
    settings = {"n_replicates": int(sys.argv[1]) if sys.argv[1:] else 500, "seed": 1}
    conditions = fastem.grid(design, odds_ratio=[1.3, 1.8], high=[0.7, 0.85])
    study = fastem.study(CLASSES, conditions=conditions, n=[200, 800], **settings)
    table, is_slope = study.table, study.table["parameter"] == "coef[1, 1]"
    for row in zip(*(table[name][is_slope] for name in ("odds_ratio", "high", "n", "power")), strict=True):
        print("odds ratio {}, items at {}, n = {}: power {:.2f}".format(*row))
    print(fastem.sample_size(CLASSES, method=shows_effect, **design(1.8, 0.7), **settings))
