"""Data whose highest maximum is hard to find. Each maker returns the model, its data and the rows' true components."""

import numpy as np

from fastem import LatentClass, MultinomialMixture


def _dice(rng, n_components, n_rows, n_faces, tosses):
    labels = np.arange(n_rows) % n_components
    return (
        MultinomialMixture(n_components),
        rng.multinomial(tosses, rng.dirichlet([1] * n_faces, n_components)[labels]),
        labels,
    )


def documents(rng):
    return _dice(rng, 6, 120, 500, 100)


def many_dice(rng):
    return _dice(rng, 16, 160, 8, 150)


def more_items_than_rows(rng):
    labels = np.arange(60) % 3
    return LatentClass(3), (rng.random((60, 300)) < rng.beta(5, 5, (3, 300))[labels]).astype(int), labels


def sparse_ratings(rng):
    labels = np.arange(240) % 3
    votes = np.where(rng.random((240, 40)) < 0.65, labels[:, None], rng.integers(3, size=(240, 40)))
    asked = rng.permuted(np.tile(np.arange(40) < 5, (240, 1)), axis=1)
    return LatentClass(3, missing=-1), np.where(asked, votes, -1), labels


def rare_dice(rng, n_rows=20_000):
    labels = np.arange(n_rows) % 2
    labels[rng.choice(n_rows, 6, replace=False)] = [2, 2, 2, 3, 3, 3]
    return MultinomialMixture(4), rng.multinomial(300, rng.dirichlet([3] * 7, 4)[labels]), labels


ALL = [documents, many_dice, more_items_than_rows, sparse_ratings, rare_dice]


def from_the_truth(model, data, labels):
    """The maximum next to the estimate that knows each row's component."""
    extras = {"missing": model.missing} if isinstance(model, LatentClass) else {}
    known = type(model)(model.n_components, pseudocount=0.05, **extras).fit(data, labels=labels)
    return model.fit(data, init=known.params).loglik
