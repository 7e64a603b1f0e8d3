"""Weights for each group."""

from collections.abc import Hashable, Sequence

import numpy as np

from fastem.inputs.columns import one_column
from fastem.inputs.covariates import Columns
from fastem.inputs.distinct import owners_of
from fastem.inputs.frames import has_names, places_by_name
from fastem.inputs.levels import in_order
from fastem.inputs.stack import Stack
from fastem.mixture.membership.base import Chances, Designed, Membership
from fastem.mixture.membership.kernels import GroupColumn, groups_kernel
from fastem.problem.params import Shape
from fastem.simd.addresses import Implementation
from fastem.solver.kinds import Averages, Block, Simplexes

MOST_GROUPS = 10_000
_FEW_GROUPS = 4


class Groups(Designed):
    """The design numbers each row's group, and the terms indicate it."""

    keyword = "groups"

    def __init__(self, labels: Sequence) -> None:
        if len(labels) > MOST_GROUPS:
            raise ValueError(
                f"groups has {len(labels):,} labels; the limit is {MOST_GROUPS:,}. Is it an ID, or a covariate?"
            )
        self.group_labels, self.n_terms = tuple(labels), len(labels)

    def shape(self) -> Shape:
        return {"groups": self.group_labels}

    def blocks(self, n_components: int) -> tuple[Block, ...]:
        return Averages(n_components), Simplexes.of_sizes([n_components] * self.n_terms)

    def terms_of(self, other: Membership) -> list[int | None]:
        """By label. Groups that are only numbered go by position."""
        if len(other.group_labels) != self.n_terms:
            return super().terms_of(other)
        places = places_by_name(other.group_labels, self.group_labels)
        return list(range(self.n_terms)) if None in places and not has_names(self.group_labels) else places

    def encode(self, value: object, stack: Stack, markers: Sequence) -> Columns:
        column = one_column(value, "groups", stack, markers)
        codes = column.codes(self.group_labels)
        column.refuse_gaps(codes < 0)
        return [codes]

    def to_fit(self, summaries: Sequence[np.ndarray]) -> Groups:
        return self if len(summaries) == 1 else Groups(in_order({label for labels in summaries for label in labels}))

    def terms(self, design: Columns) -> np.ndarray:
        return (design[0][:, None] == np.arange(self.n_terms)).astype(float)

    def design_of(self, terms: np.ndarray) -> Columns:
        return [terms.argmax(axis=1)]

    def implied_terms(self, design: Columns) -> np.ndarray:
        return np.column_stack([np.ones(self.n_terms), np.eye(self.n_terms)])

    def chances(self, rows: np.ndarray, design: Columns) -> np.ndarray:
        return rows[design[0].astype(np.intp)]

    def share_slopes(self, rows: np.ndarray, design: Columns, weights: np.ndarray) -> np.ndarray:
        sizes = np.bincount(design[0].astype(np.intp), weights, self.n_terms)
        return sizes[:, None] * np.eye(rows.shape[1])[:, None]

    def profile(self, rows: np.ndarray, covariate: Hashable | None, design: Columns | None) -> Chances:
        if covariate is not None:
            return super().profile(rows, covariate, design)
        return Chances("group", list(map(str, self.group_labels)), rows)

    def for_sweep(self, design: np.ndarray) -> tuple[Implementation, tuple]:
        return groups_kernel, GroupColumn(design.view(np.uint8), design[0], self.n_terms)

    def sweep_order(self, design: Columns, bounds: np.ndarray) -> np.ndarray | None:
        """A sweep visits each group between a tile's lowest and highest, so rows of many groups must be sorted."""
        if self.n_terms <= _FEW_GROUPS:
            return None
        sets, groups = owners_of(bounds), design[0].astype(np.uint16)
        if (np.diff(sets * self.n_terms + groups) >= 0).all():
            return None
        return np.lexsort((groups, sets))

    def pair_places(self, a: np.ndarray, b: np.ndarray, n_features: int) -> np.ndarray:
        """No row is in two groups, so all pairs of different groups share the last place, which holds zeros."""
        n_plain = n_features * (n_features + 1) // 2
        own = n_plain + (a - n_features) * (n_features + 1) + np.minimum(b, n_features)
        with_group = np.where((b < n_features) | (a == b), own, self.n_pairs(n_features) - 1)
        return np.where(a < n_features, super().pair_places(a, b, n_features), with_group)

    def n_pairs(self, n_features: int) -> int:
        return n_features * (n_features + 1) // 2 + self.n_terms * (n_features + 1) + 1
