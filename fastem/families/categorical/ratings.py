"""Items that are ratings of one thing, with a class for each answer (Dawid & Skene 1979)."""

from collections.abc import Sequence

import numpy as np

from fastem.families.categorical.family import Categorical
from fastem.mixture.abilities import KnownComponents
from fastem.mixture.mixture import Mixture
from fastem.mixture.search.components import cheapest_matching
from fastem.mixture.ties import tie_numbers


class Ratings(Categorical, KnownComponents):
    def rank(self, theta: np.ndarray) -> np.ndarray:
        """The answer that each class stands for."""
        n = theta.shape[2]
        return cheapest_matching(-theta.reshape(len(theta), -1, n, n).mean(axis=1).swapaxes(1, 2))

    def component_names(self, theta: np.ndarray) -> list | None:
        return list(self.categories[0]) if (self.rank(theta) == np.arange(theta.shape[2])).all() else None

    @property
    def identifies_them(self) -> bool:
        return len(self.sizes) >= 3


def are_ratings(mixture: Mixture, categories: Sequence[Sequence]) -> bool:
    """Whether `equal` ties whole columns and nothing else, and there is a class for each of their answers."""
    equal = mixture.model.equal
    if equal is None or "probs" not in equal or len(mixture.families) > 1:
        return False
    if len(set(map(tuple, categories))) > 1 or len(categories[0]) != mixture.n_components:
        return False
    places = mixture.layout.index["probs"]
    if (tie_numbers(equal["probs"], "equal", places.shape) < 0).all():
        return False
    offsets = places - mixture.space.source[places]
    return bool((offsets == offsets[:1, :, :1]).all() and (offsets % places[:, 0].size == 0).all())
