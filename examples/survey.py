"""A latent class paper from a made-up health survey: its classes, their invariance, covariates and an outcome.

python examples/survey.py
"""

import numpy as np
import pandas as pd

import fastem

PROFILES = pd.DataFrame(
    [[0.08, 0.10, 0.10, 0.12, 0.08, 0.10], [0.85, 0.80, 0.75, 0.20, 0.15, 0.12], [0.80, 0.85, 0.80, 0.85, 0.80, 0.75]],
    columns=["pain", "fatigue", "insomnia", "worry", "sadness", "apathy"],
)


def made_up_survey(n=6000):
    """Thirty strata of two clusters. The old are oversampled, and women report pain more readily."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"stratum": rng.integers(30, size=n), "psu": rng.integers(1, 3, n)})
    people = people.assign(sex=rng.choice(["men", "women"], n), age=rng.uniform(20, 80, n).round())
    people = people.assign(region=rng.choice(["north", "south", "west"], n), weight=9e4 / people["age"])
    place = rng.normal(0, 0.4, (30, 3))[people["stratum"], people["psu"]]
    odds = np.column_stack([np.zeros(n), 0.03 * people["age"] - 2 + place, place - 1])
    classes = (odds + rng.gumbel(size=odds.shape)).argmax(axis=1)
    chances = PROFILES.to_numpy()[classes] + np.outer(people["sex"] == "women", [0.1, 0, 0, 0, 0, 0])
    people[PROFILES.columns] = np.where(rng.random(chances.shape) < chances, "yes", "no")
    people["visits"] = rng.poisson(np.array([1, 3, 4])[classes] + people["age"] / 40)
    return people.mask((rng.random(people.shape) < 0.04) & people.columns.isin([*PROFILES, "visits"]))


if __name__ == "__main__":
    people = made_up_survey()
    answers, sex = people[PROFILES.columns], people["sex"]
    design = {"sample_weight": people["weight"], "clusters": people["psu"], "strata": people["stratum"]}

    choice = fastem.select(fastem.LatentClass, answers, n_components=range(1, 6), **design)
    print(choice, choice.best.local_dependence(), sep="\n\n", end="\n\n")

    # Do the items work alike for men and women? Free pain first, and then the rest.
    model = choice.best.model
    alike, fit, apart = (model.fit(answers, groups=sex, varying=items, **design) for items in ([], ["pain"], True))
    print(fastem.lr_test(alike, fit), fastem.lr_test(fit, apart), fit, sep="\n\n", end="\n\n")

    second = fit.regress(answers, groups=sex, covariates=people[["age", "region"]], **design)
    print(second.summary(), second.wald_test("age"), second.wald_test("region"), sep="\n\n", end="\n\n")

    visits = fit.outcome_means(answers, groups=sex, outcome=people["visits"], adjust_for=people[["age"]], **design)
    print(visits)

    for name, table in {"classes": fit.table, "covariates": second.table, "visits": visits.pairs}.items():
        pd.DataFrame(table).to_csv(f"survey_{name}.csv", index=False)
    fit.plot().figure.savefig("survey_classes.png", dpi=150)
