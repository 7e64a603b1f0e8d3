"""Rows of counts, however they are stored."""

from abc import abstractmethod

import numpy as np

from fastem.mixture.rows.values import Values


class Counts(Values):
    """The features are 1, the counts, and then any further numbers that the family has for each row."""

    has_pair_sums = True
    n_further = 0

    @abstractmethod
    def totals(self, rows: slice) -> np.ndarray:
        """The sum of each of these rows' counts."""

    @abstractmethod
    def log_coefficients(self, rows: slice) -> np.ndarray:
        """The multinomial ones, of the counts."""

    @abstractmethod
    def last_column(self, rows: slice) -> np.ndarray: ...
