"""Telling rows apart by hashing."""

import numpy as np

from fastem.mixture.rows.tally import number_rows


class Register:
    """Numbers rows of 64-bit words in the order they first appear."""

    def __init__(self, n_words: int) -> None:
        self._words, self._table, self.size = np.empty((0, n_words), np.uint64), np.empty(0, np.int32), 0

    @property
    def words(self) -> np.ndarray:
        return self._words[: self.size]

    def number(self, words: np.ndarray) -> np.ndarray:
        if self.size + len(words) > len(self._words):
            known, capacity = self.words, 1 << (self.size + len(words)).bit_length()
            self._words, self._table = (
                np.empty((capacity, words.shape[1]), np.uint64),
                np.full(2 * capacity, -1, np.int32),
            )
            self.size = 0
            self.number(known)
        numbers = np.empty(len(words), np.uint32)
        self.size = number_rows(words, self._table, self._words, self.size, numbers)
        return numbers
