"""What is likely in each gap."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import cast

import numpy as np

from fastem.families.categorical.family import Categorical
from fastem.families.categorical.reader import ItemReader
from fastem.hints import Category
from fastem.mixture.analysis.prediction import row_responsibilities, score_rows
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import named_arguments, read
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
        if not (isinstance(gap, tuple) and len(gap) == 2 and isinstance(gap[0], int | np.integer)):
            raise KeyError(gap)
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


def impute(
    mixture: Mixture, items: Categorical, theta: np.ndarray, data: Mapping[str, object]
) -> tuple[Imputation, int]:
    """With the number of rows that no class can produce."""
    reader = read(mixture, named_arguments(mixture, data))
    classes, oddities = score_rows(reader, theta, mixture.n_components, row_responsibilities)
    rows, columns = cast(ItemReader, reader.readers[0]).gaps()
    probs = mixture.layout.to_params(theta)["probs"]
    posterior = sum(classes[rows, k, None] * probs[k, columns] for k in range(mixture.n_components))
    return Imputation(rows, columns, np.asarray(posterior), items.items, items.categories), oddities.n_impossible
