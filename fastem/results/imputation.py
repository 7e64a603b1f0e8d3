"""What is likely in each gap."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import cast

import numpy as np

from fastem.families.categorical.family import Categorical
from fastem.hints import Category
from fastem.inputs.stack import BLOCK
from fastem.mixture.abilities import Measured
from fastem.mixture.analysis.prediction import row_responsibilities, score_rows
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import named_arguments, read
from fastem.parallel.workers import spans
from fastem.report import Entries, Report, Summarised, show

_SHOWN = 30


class Imputation(Summarised, Mapping):
    """Maps each gap, (row, item), to the posterior probability of each of the item's categories, or to its mean.

    As arrays, gap g is in row rows[g] and column columns[g]. In a categorical item it has probs[g], which is zero past
    the item's categories, and in any other means[g]. The one that does not apply is NaN.
    """

    def __init__(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        probs: np.ndarray,
        means: np.ndarray,
        items: tuple,
        categories: Mapping[int, tuple],
    ) -> None:
        self.rows, self.columns, self.probs, self.means = rows, columns, probs, means
        self._items, self._categories = items, categories

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[int, Hashable]]:
        return ((row, self._items[j]) for row, j in zip(self.rows.tolist(), self.columns.tolist(), strict=True))

    def __getitem__(self, gap: tuple[int, Hashable]) -> dict[Category, float] | float:
        if not (isinstance(gap, tuple) and len(gap) == 2 and isinstance(gap[0], int | np.integer)):
            raise KeyError(gap)
        row, item = gap
        for g in range(*np.searchsorted(self.rows, [row, row + 1])):
            if self._items[j := self.columns[g]] != item:
                continue
            if j in self._categories:
                return dict(zip(self._categories[j], self.probs[g].tolist(), strict=False))
            return float(self.means[g])
        raise KeyError(gap)

    @property
    def likeliest(self) -> list:
        """The most probable category of each gap, or else its mean. None in a row that no class can produce."""
        best = np.where(np.isnan(self.probs[:, 0]), -1, self.probs.argmax(axis=1))
        means = [None if math.isnan(mean) else mean for mean in self.means.tolist()]
        gaps = zip(self.columns.tolist(), best.tolist(), means, strict=True)
        return [mean if c < 0 else self._categories[j][c] for j, c, mean in gaps]

    def summary(self) -> Report:
        gaps = list(itertools.islice(self, _SHOWN))
        title = "probabilities" if len(self._categories) == len(self._items) else "probabilities or mean"
        columns: dict[str, Entries] = {
            "row": [row for row, _ in gaps],
            "item": [str(item) for _, item in gaps],
            title: [_written(self[gap]) for gap in gaps],
        }
        notes = [f"and {show(len(self) - _SHOWN)} more"] if len(self) > _SHOWN else []
        return Report.of([f"{len(self):,} gaps"], columns, notes)


def _written(guess: dict[Category, float] | float) -> str:
    if isinstance(guess, float):
        return show(guess)
    return ", ".join(f"{category} {p:.3f}" for category, p in guess.items())


def impute(mixture: Mixture, theta: np.ndarray, data: Mapping[str, object]) -> tuple[Imputation, int]:
    """For a mixture of items. With the number of rows that no class can produce."""
    reader = read(mixture, named_arguments(mixture, data))
    classes, oddities = score_rows(reader, theta, mixture.n_components, row_responsibilities)
    families = cast(tuple[Categorical | Measured, ...], mixture.families)
    items = families[0].own.columns
    # What each class expects of each column.
    expected_probs = mixture.layout.to_params(theta).get("probs", np.empty((mixture.n_components, 0, 1)))
    probs = np.full((mixture.n_components, len(items), expected_probs.shape[2]), np.nan)
    means, categories = np.full((mixture.n_components, len(items)), np.nan), {}
    for family, (_, own) in zip(families, mixture.by_family(theta), strict=True):
        if isinstance(family, Categorical):
            probs[:, family.own.places] = expected_probs
            categories = dict(zip(family.own.places.tolist(), family.categories, strict=True))
        else:
            means[:, family.own.places] = family.moments(own)[0].T

    variation = families[0].own.variation
    are_absent = np.zeros((reader.stack.n_rows, 1), bool)
    if variation.varying:
        are_absent = variation.are_absent(data, reader.stack, np.arange(len(items)))
    order, places = np.argsort(np.concatenate([family.own.places for family in families])), []
    for part in spans(reader.stack.n_rows, BLOCK // len(items)):
        values = zip(families, reader.values(reader.read(part)), strict=True)
        gaps = np.hstack([family.patterns(own.table()) for family, own in values])
        places.append(np.flatnonzero(gaps[:, order] & ~are_absent[part]) + part.start * len(items))
    rows, columns = np.divmod(np.concatenate(places), len(items))
    posterior = sum(classes[rows, k, None] * probs[k, columns] for k in range(mixture.n_components))
    mean = sum(classes[rows, k] * means[k, columns] for k in range(mixture.n_components))
    given = np.array(variation.items)[:, 0]
    categories = {int(given[j]): own for j, own in categories.items()}
    return Imputation(
        rows, given[columns], np.asarray(posterior), np.asarray(mean), variation.columns, categories
    ), oddities.n_impossible
