"""How often do criteria and the bootstrap test find the number of classes? After Nylund, Asparouhov and Muthén (2007).

python examples/number_of_classes.py [replicates]
"""

import sys

import numpy as np

import fastem

SIMPLE = np.where(np.arange(8) // 2 == np.arange(4)[:, None], 0.85, 0.1)  # each class has two items of its own
COMPLEX = np.array([[0.85] * 10, [0.85] * 5 + [0.2] * 5, [0.2] * 5 + [0.85] * 5, [0.1] * 10])
DESIGNS = fastem.grid(
    lambda structure, shares: {"truth": {"weights": shares, "probs": structure}},
    structure={"simple": SIMPLE, "complex": COMPLEX},
    shares={"equal": [0.25] * 4, "unequal": [0.05, 0.1, 0.15, 0.7]},
)


def is_right(responses):
    # With 19 replicates, the test at 0.05 rejects only if none of them reaches the statistic. Its size is still exact.
    choice = fastem.select_many(fastem.LatentClass, responses, n_components=range(1, 6), test=True, n_replicates=19)
    return {criterion: choice.by(criterion) == 4 for criterion in ("aic", "bic", "abic", "test")}


if __name__ == "__main__":
    study = fastem.study(
        fastem.LatentClass(4),
        conditions=DESIGNS,
        n=[200, 500, 1000],
        methods={"right choice": is_right},
        n_replicates=int(sys.argv[1]) if sys.argv[1:] else 100,
        seed=1,
    )
    print(study)
