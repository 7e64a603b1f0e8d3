"""What a row's chances of the components are before its values are seen: the same for all, its group's, or a logit's.

Beyond the first, a row's design is some columns of numbers, and the parameters have a row for each term.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastem.inputs.factors import Column, one_column, read_columns
from fastem.inputs.frames import matching
from fastem.inputs.stack import Stack
from fastem.models.mixture.priors import Design
from fastem.solver.space import Reals

Columns = Sequence[np.ndarray] | np.ndarray
Levels = tuple[tuple | None, ...]  # for each given covariate, its levels, or None if it is a number
_UNLIKELY = 1e-30  # as a logit, a share of zero


class Membership:
    """One set of weights."""

    key = "weights"  # among `params`
    keyword = ""  # of the argument that gives the design
    n_terms = 0

    def shape(self) -> dict[str, Any]:
        return {}

    def encode(self, value: Any, stack: Stack) -> Columns:
        """From that argument to the design."""
        raise NotImplementedError

    def design_in(self, data: Mapping[str, Any], stack: Stack) -> Columns | None:
        for keyword in ("groups", "covariates"):
            if keyword == self.keyword and data.get(keyword) is None:
                raise TypeError(f"these parameters depend on {keyword}, so the rows need {keyword}= too")
            if keyword != self.keyword and data.get(keyword) is not None:
                raise TypeError(f"these parameters do not depend on {keyword}, so leave {keyword}= out")
        return self.encode(data[self.keyword], stack) if self.keyword else None

    def terms(self, design: Columns) -> np.ndarray:
        """(rows, terms)."""
        raise NotImplementedError

    def chances(self, rows: np.ndarray, design: Columns) -> np.ndarray:
        """(rows, components), from the parameters' `rows` (terms, components)."""
        raise NotImplementedError

    def rows_for(self, shares: np.ndarray) -> np.ndarray:
        """(..., terms, components) that give every row these shares (..., components)."""
        return shares[..., None, :].repeat(self.n_terms, axis=-2)

    def columns_in(self, other: "Membership") -> list[int] | None:
        """Where our design is in another's of the same rows, if it is."""
        return []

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

    def encode(self, value: Any, stack: Stack) -> Columns:
        column = one_column(value, "groups", stack)
        codes = column.codes(self.labels, stack)
        column.refuse_gaps(codes < 0, stack)
        return [codes]

    def terms(self, design: Columns) -> np.ndarray:
        return (design[0][:, None] == np.arange(self.n_terms)) * 1.0

    def chances(self, rows: np.ndarray, design: Columns) -> np.ndarray:
        return rows[design[0].astype(np.intp)]

    def columns_in(self, other: Membership) -> list[int] | None:
        return [0] if other.shape() == self.shape() else None


class Logit(Membership):
    """A multinomial logit. The design is the covariates, with indicators for all but the first of any levels.

    A pass takes them as (design − centre) @ inv(root), which is orthonormal in the data that were fitted.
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

    def encode(self, value: Any, stack: Stack) -> Columns:
        given = read_columns(value, "covariates", stack)
        names = [column.name for column in given]
        if None not in names and None not in self.columns:
            given = [given[names.index(name)] for name in matching(names, self.columns, "covariates")]
        elif len(given) == len(self.names) > len(self.columns):  # the indicators themselves
            return [_as_number(column, stack) for column in given]
        if len(given) != len(self.columns):
            raise ValueError(f"covariates must have {len(self.columns)} columns, not {len(given)}")
        design = []
        for column, levels in zip(given, self.levels, strict=True):
            if levels is None:
                design.append(_as_number(column, stack))
            else:
                column.refuse_gaps((codes := column.codes(levels, stack)) < 0, stack)
                design += indicators(codes, len(levels))
        return design

    def terms(self, design: Columns) -> np.ndarray:
        return np.column_stack([np.ones(len(design[0])), *design])

    def chances(self, rows: np.ndarray, design: Columns) -> np.ndarray:
        logits = np.einsum("rp,pk->rk", self.terms(design), rows)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def rows_for(self, shares: np.ndarray) -> np.ndarray:
        rows = np.zeros((*shares.shape[:-1], self.n_terms, shares.shape[-1]))
        rows[..., 0, :] = np.log(np.maximum(shares, _UNLIKELY))
        return rows - rows[..., :1]

    def columns_in(self, other: Membership) -> list[int] | None:
        """Columns are known by their mean and spread, and among equals by name."""
        if not isinstance(other, Logit):
            return None
        found: list[int] = []
        for name, centre, spread in zip(self.names, self.centre, self.spreads, strict=True):
            is_same = (abs(other.centre - centre) + abs(other.spreads - spread)) < 1e-8 * (abs(centre) + spread)
            if not (same := [j for j in np.flatnonzero(is_same).tolist() if j not in found]):
                return None
            found.append(max(same, key=lambda j: other.names[j] == name))
        return found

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


def indicators(codes: np.ndarray, n_levels: int) -> list[np.ndarray]:
    return [codes == level for level in range(1, n_levels)]


def _as_number(column: Column, stack: Stack) -> np.ndarray:
    if not column.is_numeric:
        raise TypeError(f"{column.title} must hold numbers, as it did in the fit")
    return column.numbers(stack)


def membership_of(shape: Mapping[str, Any]) -> Membership:
    if "groups" in shape:
        return Groups(shape["groups"])
    return Logit(*shape["covariates"]) if "covariates" in shape else POOLED
