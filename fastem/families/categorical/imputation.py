"""What is likely in each gap."""

import itertools
from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from fastem.hints import Category
from fastem.report import Entries, Report, Summarised, show

_SHOWN = 30


class Imputation(Summarised, Mapping):
    """Maps each gap, (row, item), to the posterior probability of each of the item's categories.

    As arrays, gap g is in row rows[g] and column columns[g], and probs[g] is zero past the item's categories.
    """

    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, probs: np.ndarray, items: tuple, categories: tuple
    ) -> None:
        self.rows, self.columns, self.probs = rows, columns, probs
        self._items, self._categories = items, categories

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[int, Hashable]]:
        return ((row, self._items[j]) for row, j in zip(self.rows.tolist(), self.columns.tolist(), strict=True))

    def __getitem__(self, gap: tuple[int, Hashable]) -> dict[Category, float]:
        row, item = gap
        for g in range(*np.searchsorted(self.rows, [row, row + 1])):
            if self._items[self.columns[g]] == item:
                return dict(zip(self._categories[self.columns[g]], self.probs[g].tolist(), strict=False))
        raise KeyError(gap)

    @property
    def likeliest(self) -> list:
        """The most probable category of each gap, or None in a row that no class can produce."""
        best = np.where(np.isnan(self.probs[:, 0]), -1, self.probs.argmax(axis=1))
        return [
            None if c < 0 else self._categories[j][c] for j, c in zip(self.columns.tolist(), best.tolist(), strict=True)
        ]

    def summary(self) -> Report:
        gaps = list(itertools.islice(self, _SHOWN))
        probabilities = [", ".join(f"{category} {p:.3f}" for category, p in self[gap].items()) for gap in gaps]
        columns: dict[str, Entries] = {
            "row": [row for row, _ in gaps],
            "item": [str(item) for _, item in gaps],
            "probabilities": probabilities,
        }
        notes = [f"and {show(len(self) - _SHOWN)} more"] if len(self) > _SHOWN else []
        return Report.of([f"{len(self):,} gaps"], columns, notes)
