"""What a caller may know about the data sets that it wants searched."""

from typing import NamedTuple

import numpy as np


class Hints(NamedTuple):
    """Each has a row for each data set, or is None."""

    leads: np.ndarray | None = None  # fits by a related model, in this one's terms
    goals: np.ndarray | None = None  # log-likelihoods, if all that matters is whether the maximum reaches them

    def take(self, sets: np.ndarray | slice) -> Hints:
        return Hints._make(None if field is None else field[sets] for field in self)


NO_HINTS = Hints()
