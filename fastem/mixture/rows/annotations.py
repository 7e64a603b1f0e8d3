"""What a mixture's rows have beside their values and weights, in one record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastem.inputs.clusters import Clustering
from fastem.inputs.covariates import Columns
from fastem.mixture.membership.base import Membership
from fastem.mixture.membership.pooled import POOLED
from fastem.simd.lanes import LANES


@dataclass(frozen=True, eq=False)
class Annotations:
    """Each row's known component, its group or covariates, and its cluster.

    Columns may run past `n_rows`. Those from `take` end in zeros, so that a kernel can load a vector at any row.
    """

    n_rows: int
    label_column: np.ndarray | None = None  # each row's known component + 1, or 0
    membership: Membership = POOLED
    design: Columns | None = None  # the membership's columns
    clustering: Clustering | None = None

    @classmethod
    def of(
        cls, n_rows: int, labels: np.ndarray | None, membership: Membership = POOLED, design: Columns | None = None
    ) -> Self:
        """`labels` has each row's component, or -1."""
        label_column = None if labels is None else (labels.astype(np.int16) + 1).view(np.uint16)
        return cls(n_rows, label_column, membership, design if membership.n_terms else None)

    @classmethod
    def from_arrays(cls, n_rows: int, arrays: Mapping[str, np.ndarray], membership: Membership) -> Self:
        made = cls.of(n_rows, arrays.get("labels"), membership, arrays["design"].T if "design" in arrays else None)
        return replace(made, clustering=Clustering.from_arrays(arrays))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        has_labels = any(part.label_column is not None for part in parts)
        labels = np.concatenate([part.labels for part in parts]) if has_labels else None
        designs = np.concatenate([part.designs for part in parts])
        return cls.of(len(designs), labels, parts[0].membership, designs.T)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {} if self.label_column is None else {"labels": self.labels}
        if self.clustering is not None:
            arrays |= self.clustering.to_arrays()
        return arrays if self.design is None else arrays | {"design": self.designs}

    @property
    def labels(self) -> np.ndarray:
        """Each row's known component, or -1."""
        if self.label_column is None:
            return np.full(self.n_rows, -1, np.int16)
        return self.label_column[: self.n_rows].view(np.int16) - 1

    @property
    def designs(self) -> np.ndarray:
        """(rows, columns), with no columns if there is no design."""
        return np.empty((self.n_rows, 0)) if self.design is None else np.asarray(self.design)[:, : self.n_rows].T

    def beside(self, values: np.ndarray) -> np.ndarray:
        """A table of floats with all that tells these rows apart. Equal rows have equal bytes, even at -0."""
        return np.column_stack([values, self.labels, self.designs]) + 0.0

    def with_design(self, membership: Membership, design: Columns | None) -> Self:
        return replace(self, membership=membership, design=design)

    def take(self, rows: slice | np.ndarray) -> Self:
        """A copy of a range of the rows, or of those with these numbers."""
        n = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)

        def padded(columns: Columns, dtype: type) -> np.ndarray:
            copies: np.ndarray = np.zeros((len(columns), n + LANES), dtype)
            for copy, column in zip(copies, columns, strict=True):
                copy[:n] = column[: self.n_rows][rows]
            return copies

        labels = None if self.label_column is None else padded([self.label_column], np.uint16)[0]
        design = None if self.design is None else padded(self.design, float)
        clustering = None if self.clustering is None else self.clustering.take(rows)
        return type(self)(n, labels, self.membership, design, clustering)
