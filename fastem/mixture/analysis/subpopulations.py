"""The subpopulations of a mixture's data: rows with one pattern and design, that are all labelled or all not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastem.inputs.distinct import distinct
from fastem.mixture.abilities import Listable, Outcomes
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import rows_of
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.rows import Rows


def outcomes_of(mixture: Mixture) -> Outcomes | None:
    """If its rows can be listed."""
    family, *others = mixture.families
    return family.outcomes if isinstance(family, Listable) and not others else None


class Subpopulations(NamedTuple):
    patterns: list[np.ndarray]  # for each family
    is_labelled: np.ndarray
    designs: np.ndarray
    of_row: np.ndarray

    @classmethod
    def of(cls, patterns: Sequence[np.ndarray], annotations: Annotations) -> Subpopulations:
        labelled, designs = annotations.labels >= 0, annotations.designs
        first, which = distinct(np.column_stack([*patterns, labelled, *designs.T]))
        return cls([own[first] for own in patterns], labelled[first], designs[first], which)

    @classmethod
    def of_rows(cls, mixture: Mixture, rows: Rows) -> Subpopulations:
        patterns = [family.patterns(table) for family, table in zip(mixture.families, rows.tables(), strict=True)]
        return cls.of(patterns, rows.annotations)

    def take(self, chosen: np.ndarray) -> Subpopulations:
        patterns = [own[chosen] for own in self.patterns]
        return Subpopulations(patterns, self.is_labelled[chosen], self.designs[chosen], self.of_row[:0])

    def n_cells(
        self, mixture: Mixture, outcomes: Outcomes, theta: np.ndarray, is_possible: np.ndarray | None = None
    ) -> np.ndarray:
        """How many rows each allows, by default with every entry of the profile possible."""
        if is_possible is None:
            is_possible = np.ones(mixture.profile.size, bool)
        with np.errstate(over="ignore"):
            n_rows = outcomes.count(self.patterns[0], is_possible, mixture.matrices(theta)[1:])
            return np.minimum(n_rows * np.where(self.is_labelled, mixture.n_components, 1), 1e300)

    def listed(self, mixture: Mixture, outcomes: Outcomes, theta: np.ndarray) -> tuple[Rows, list[int]]:
        """Every row that each allows, and how many those are."""
        tables, labels = [], []
        for pattern, is_labelled in zip(self.patterns[0], self.is_labelled, strict=True):
            listing = outcomes.listing(pattern, mixture.matrices(theta)[1:])
            own = np.arange(mixture.n_components) if is_labelled else np.array([-1])
            tables.append(listing.repeat(len(own), axis=0))
            labels.append(np.tile(own, len(listing)))
        lengths = list(map(len, tables))
        known = np.concatenate(labels) if self.is_labelled.any() else None
        annotations = Annotations.of(sum(lengths), known, mixture.membership, self.designs.repeat(lengths, axis=0).T)
        return rows_of(mixture, [np.concatenate(tables)], annotations), lengths
