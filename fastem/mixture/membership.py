"""What a row's chances of the components are before its values are seen: the same for all, its group's, or a logit's.

Beyond the first, a row's design is some columns of numbers, and the parameters have a row for each term.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastem.inputs.columns import Column, one_column, read_columns
from fastem.inputs.frames import has_names, matching, places_by_name
from fastem.inputs.stack import Stack
from fastem.mixture.priors import Design
from fastem.solver.space import Reals

Columns = Sequence[np.ndarray] | np.ndarray
Levels = tuple[tuple | None, ...]  # for each given covariate, its levels, or None if it is a number
ENCODED = "design"  # among a call's data, in place of groups or covariates that have been read already
_UNLIKELY = 1e-30  # as a logit, a share of zero


class Membership:
    """One set of weights."""

    key = "weights"  # among `params`
    keyword = ""  # of the argument that gives the design
    n_terms = 0

    def shape(self) -> dict[str, Any]:
        return {}

    def encode(self, value: Any, stack: Stack, markers: Sequence) -> Columns:
        """From that argument, in which no value may be among the `markers` of a gap, to the design."""
        raise NotImplementedError

    def design_in(self, data: Mapping[str, Any], stack: Stack, markers: Sequence = ()) -> Columns | None:
        if ENCODED in data:
            return data[ENCODED].reshape(stack.n_rows, -1).T
        for keyword in ("groups", "covariates"):
            if keyword == self.keyword and data.get(keyword) is None:
                raise TypeError(f"these parameters depend on {keyword}, so the rows need {keyword}= too")
            if keyword != self.keyword and data.get(keyword) is not None:
                raise TypeError(
                    f"these parameters do not depend on {keyword}, so leave {keyword}= out. It only gives rows their "
                    "chances of the components, under a fit that had it"
                )
        return self.encode(data[self.keyword], stack, markers) if self.keyword else None

    def terms(self, design: Columns) -> np.ndarray:
        """(rows, terms)."""
        raise NotImplementedError

    def chances(self, rows: np.ndarray, design: Columns) -> np.ndarray:
        """(rows, components), from the parameters' `rows` (terms, components)."""
        raise NotImplementedError

    def rows_for(self, shares: np.ndarray) -> np.ndarray:
        """(..., terms, components) that give every row these shares (..., components)."""
        return shares[..., None, :].repeat(self.n_terms, axis=-2)

    def terms_of(self, other: "Membership") -> list[int | None]:
        """Where each of another membership's terms is among ours, or None."""
        return [None] * other.n_terms

    def pair_places(self, a: Any, b: Any, n_features: int) -> Any:
        """Where a pass keeps the covariances of a and b <= a, which number a row's features and then these terms."""
        return a * (a + 1) // 2 + b

    def n_pairs(self, n_features: int) -> int:
        return (n_features + self.n_terms) * (n_features + self.n_terms + 1) // 2

    def kernel_values(self, columns: np.ndarray) -> Design:
        return Design(columns.view(np.uint8), columns[0], self.n_terms, np.empty(0), np.empty((0, 0)))

    def to_pass(self, rows: np.ndarray) -> np.ndarray:
        return rows


POOLED = Membership()


class Groups(Membership):
    """Weights for each group. The design numbers each row's."""

    keyword = "groups"

    def __init__(self, labels: Sequence) -> None:
        self.labels, self.n_terms = tuple(labels), len(labels)

    def shape(self) -> dict[str, Any]:
        return {"groups": self.labels}

    def encode(self, value: Any, stack: Stack, markers: Sequence) -> Columns:
        column = one_column(value, "groups", stack, markers)
        codes = column.codes(self.labels)
        column.refuse_gaps(codes < 0)
        return [codes]

    def terms(self, design: Columns) -> np.ndarray:
        return (design[0][:, None] == np.arange(self.n_terms)) * 1.0

    def design_of(self, terms: np.ndarray) -> Columns:
        return [terms.argmax(axis=1)]

    def chances(self, rows: np.ndarray, design: Columns) -> np.ndarray:
        return rows[design[0].astype(np.intp)]

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        """What each term adds to a row's log-odds of each component."""
        return np.log(np.maximum(rows, _UNLIKELY))

    def rows_of(self, log_odds: np.ndarray) -> np.ndarray:
        return _softmax(log_odds)

    def terms_of(self, other: Membership) -> list[int | None]:
        """By label. Groups that are only numbered go by position."""
        if not isinstance(other, Groups) or other.n_terms != self.n_terms:
            return super().terms_of(other)
        places = places_by_name(other.labels, self.labels)
        return list(range(self.n_terms)) if None in places and not has_names(self.labels) else places

    def pair_places(self, a: Any, b: Any, n_features: int) -> Any:
        """No row is in two groups, so all pairs of different groups share the last place, which holds zeros."""
        own = super().pair_places(n_features, 0, 0) + (a - n_features) * (n_features + 1) + np.minimum(b, n_features)
        with_group = np.where((b < n_features) | (a == b), own, self.n_pairs(n_features) - 1)
        return np.where(a < n_features, super().pair_places(a, b, n_features), with_group)

    def n_pairs(self, n_features: int) -> int:
        return n_features * (n_features + 1) // 2 + self.n_terms * (n_features + 1) + 1


class Logit(Membership):
    """A multinomial logit. The design is the covariates, with indicators for all but the first of any levels.

    A pass takes them as (design − centre) @ inv(root), which is orthonormal in the data that were fitted, but for any
    values that are far from the rest.
    """

    key, keyword = "coef", "covariates"

    def __init__(self, columns: tuple, levels: Levels, centre: Any = None, root: Any = None) -> None:
        self.columns, self.levels = columns, levels
        self.names = tuple(
            name if level is None else f"{name}[{level}]"
            for j, (column, own) in enumerate(zip(columns, levels, strict=True))
            for name in [f"x{j}" if column is None else column]
            for level in ([None] if own is None else own[1:])
        )
        self.n_terms = 1 + len(self.names)
        self.centre = np.zeros(len(self.names)) if centre is None else np.array(centre, float)
        self.root = np.eye(len(self.names)) if root is None else np.array(root, float)

    def shape(self) -> dict[str, Any]:
        root = tuple(map(tuple, self.root.tolist()))
        return {"covariates": (self.columns, self.levels, tuple(self.centre.tolist()), root)}

    def encode(self, value: Any, stack: Stack, markers: Sequence) -> Columns:
        given = read_columns(value, "covariates", stack)
        names = [column.name for column in given]
        all_levels = self.levels
        if None not in names and None not in self.columns:
            given = [given[names.index(name)] for name in matching(names, self.columns, "covariates")]
        elif len(given) == len(self.names) > len(self.columns):  # the indicators themselves
            all_levels = (None,) * len(given)
        if len(given) != len(all_levels):
            raise ValueError(f"covariates must have {len(self.columns)} columns, not {len(given)}")
        design = []
        for column, levels in zip(given, all_levels, strict=True):
            column.refuse_marked(markers)
            if levels is None:
                design.append(_as_number(column))
            else:
                column.refuse_gaps((codes := column.codes(levels)) < 0)
                design += indicators(codes, len(levels))
        return design

    def terms(self, design: Columns) -> np.ndarray:
        return np.column_stack([np.ones(len(design[0])), *design])

    def design_of(self, terms: np.ndarray) -> Columns:
        return terms[:, 1:].T

    def chances(self, rows: np.ndarray, design: Columns) -> np.ndarray:
        return _softmax(np.einsum("rp,pk->rk", self.terms(design), rows))

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def rows_of(self, log_odds: np.ndarray) -> np.ndarray:
        return log_odds - log_odds[..., :1]

    def rows_for(self, shares: np.ndarray) -> np.ndarray:
        rows = np.zeros((*shares.shape[:-1], self.n_terms, shares.shape[-1]))
        rows[..., 0, :] = np.log(np.maximum(shares, _UNLIKELY))
        return self.rows_of(rows)

    def terms_of(self, other: Membership) -> list[int | None]:
        """By name, or by position where either has none. A coefficient means the same only among the same terms."""
        if not isinstance(other, Logit) or other.n_terms != self.n_terms:
            return super().terms_of(other)
        if None in self.columns or None in other.columns:
            return list(range(self.n_terms))
        places = [1 + j for j in places_by_name(other.names, self.names) if j is not None]
        return [0, *places] if len(places) == len(self.names) else super().terms_of(other)

    @property
    def spreads(self) -> np.ndarray:
        """Each covariate's standard deviation."""
        return np.sqrt((self.root**2).sum(axis=0))

    @cached_property
    def basis(self) -> np.ndarray:
        return np.triu(np.linalg.inv(self.root))

    @cached_property
    def pass_matrix(self) -> np.ndarray:
        """From one component's coefficients to those that a pass takes."""
        return np.block([[np.ones((1, 1)), self.centre[None]], [np.zeros((len(self.root), 1)), self.root]])

    def kernel_values(self, columns: np.ndarray) -> Design:
        return super().kernel_values(columns)._replace(centre=self.centre, basis=self.basis)

    def to_pass(self, rows: np.ndarray) -> np.ndarray:
        return np.einsum("pq,...qk->...pk", self.pass_matrix, rows)

    def reals(self, entries: np.ndarray) -> Reals:
        """For coefficients at `entries` (terms, components), under Böhning's (1992) bound."""
        n = entries.shape[1]
        root = np.kron(np.eye(self.n_terms), (np.eye(n) - 1 / n) / np.sqrt(2))
        return Reals(entries.ravel(), np.kron(self.pass_matrix, np.eye(n)), root)


def _softmax(log_odds: np.ndarray) -> np.ndarray:
    odds = np.exp(log_odds - log_odds.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def indicators(codes: np.ndarray, n_levels: int) -> list[np.ndarray]:
    return [codes == level for level in range(1, n_levels)]


def _as_number(column: Column) -> np.ndarray:
    if not column.is_numeric:
        raise TypeError(f"{column.title} must hold numbers, as it did in the fit")
    return column.numbers()


def membership_of(shape: Mapping[str, Any]) -> Membership:
    if "groups" in shape:
        return Groups(shape["groups"])
    return Logit(*shape["covariates"]) if "covariates" in shape else POOLED
