"""A mixture's starts."""

import numpy as np

from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.rows import MixtureData, Rows
from fastem.mixture.rows.sampling import draw_rows
from fastem.mixture.search.candidates import MANY_ROWS, is_one_probability
from fastem.mixture.search.leads import lead_from
from fastem.mixture.search.moves import moves_of
from fastem.mixture.search.sampling import RowSampling
from fastem.mixture.search.symmetry import ComponentSymmetry
from fastem.problem.starts import Move, Parents, Starts


class MixtureStarts(Starts[MixtureData]):
    """Those of a mixture without groups or covariates."""

    def __init__(self, mixture: Mixture, symmetry: ComponentSymmetry) -> None:
        self.mixture, self._symmetry = mixture, symmetry
        self.n_scouts = 3 if is_one_probability(mixture) else 8  # along one line, the probes try every place

    def random(self, data: MixtureData, sets: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Each component starts near a row: anywhere else, a component of many tosses would get no rows."""
        mixture = self.mixture.plain
        if not isinstance(data, Rows):
            sampling = RowSampling(mixture.space.size)
            return sampling.on_sample(data, lambda sample, _: MixtureStarts.random(self, sample, sets, n, rng), rng)
        rows = draw_rows(data, sets, (n, mixture.n_components), rng)
        for k in range(mixture.n_components if data.has_labels else 0):
            if len(own := np.flatnonzero(data.annotations.labels == k)):  # every other start follows the labels
                rows[:, ::2, k] = rng.choice(own, rows[:, ::2, k].shape)
        sums = data.features(rows)
        sums[..., 1:] = mixture.profile.blurred(sums[..., 1:], rng)
        return mixture.space.normalise(sums.swapaxes(-1, -2).reshape(len(sets), n, -1))

    def is_concave(self, data: MixtureData) -> bool:
        mixture = self.mixture
        if not mixture.profile.have_true_counts:
            return False
        if len(mixture.space.reals):  # of these, only an ordinary regression is
            return mixture.n_components == 1 and all(block.basis is not None for block in mixture.profile.each)
        if mixture.n_components == 1 or not mixture.matrices(mixture.space.free)[1:].any():
            return True
        return data.has_labels and not data.label_counts(0).any()

    def moves(self, data: MixtureData) -> list[Move]:
        if self.mixture.n_components == 1:
            return [Move(self._fresh, 1)]
        rows_are_few = isinstance(data, Rows) and data.rows_per_set < 10 * MANY_ROWS
        return moves_of(self.mixture.plain, rows_are_few, not (data.has_labels or self._symmetry.kinds.any()))

    def _fresh(self, parents: Parents, runs: np.ndarray) -> np.ndarray:
        return MixtureStarts.random(self, parents.data, parents.sets[runs], 1, parents.rng)[:, 0]

    def lead_from(self, other: Starts, theta: np.ndarray) -> np.ndarray | None:
        return lead_from(self.mixture, other.mixture, theta) if isinstance(other, MixtureStarts) else None
