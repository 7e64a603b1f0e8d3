"""Samples of a mixture's rows, for the search to begin on."""

from collections.abc import Callable

import numpy as np

from fastem.mixture.reading.parted import PartedRows
from fastem.mixture.rows.rows import MixtureData, Rows, at_hand
from fastem.mixture.rows.sampling import sample_size, thinned
from fastem.problem.starts import Sampling


class RowSampling(Sampling[MixtureData]):
    """For a model of `size` parameters."""

    def __init__(self, size: int) -> None:
        self._size = size

    def is_large(self, data: MixtureData) -> bool:
        if not data.is_at_hand:
            return True
        n_rows = at_hand(data).rows_per_set
        return n_rows >= 3 * sample_size(n_rows, self._size)

    def on_sample[Outcome](
        self, data: MixtureData, search: Callable[[Rows, int], Outcome], rng: np.random.Generator
    ) -> Outcome:
        n_wanted = sample_size(data.n_rows, self._size)
        if isinstance(data, PartedRows):
            return data.on_sample(lambda sample: search(sample, sample.n_rows), data.n_obs[0] / n_wanted, rng)
        rows = at_hand(data)
        sample = thinned(rows, rows.weights.sum() / n_wanted, rng)
        return search(sample, sample.n_rows)
