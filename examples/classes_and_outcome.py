"""An outcome's mean in each class: assigning rows to classes and averaging, against the BCH estimator.

python examples/classes_and_outcome.py [replicates]
"""

import functools
import sys

import numpy as np

import fastem

CLASSES, MEANS = fastem.LatentClass(3), np.array([-1, 1, 0])
IS_HIGH = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0]])


def generate(high, rng, n, n_replicates):
    truth = {"probs": np.where(IS_HIGH, high, 1 - high)}
    responses, labels = CLASSES.simulate(truth, n, n_replicates=n_replicates, return_labels=True, seed=rng)
    return {"responses": responses, "outcome": MEANS[labels] + rng.normal(size=labels.shape), "truth": truth}


def estimate(batch):
    fits, outcome = CLASSES.fit_many(batch["responses"]).aligned_to(batch["truth"]), batch["outcome"]
    bch = fits.outcome_means(batch["responses"], outcome=outcome)
    assigned = np.ma.masked_where(fits.predict(batch["responses"])[..., None] != range(3), outcome[..., None] + [0] * 3)
    errors = assigned.std(axis=1, ddof=1) / np.ma.sqrt(assigned.count(axis=1))
    return {
        "naive": fastem.Estimates(assigned.mean(axis=1), errors, truth=MEANS),
        "BCH": fastem.Estimates(bch.means, bch.stderr, truth=MEANS),
    }


if __name__ == "__main__":
    study = fastem.study(
        conditions=fastem.grid(lambda high: {"generate": functools.partial(generate, high)}, high=[0.7, 0.8, 0.9]),
        n=[500, 1000, 2000],
        methods={"means": estimate},
        n_replicates=int(sys.argv[1]) if sys.argv[1:] else 500,
        seed=1,
    )
    print(study)
