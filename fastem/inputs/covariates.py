"""Covariates or predictors: their names and levels, and the basis in which they are orthonormal."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fastem.inputs.checks import brief
from fastem.inputs.columns import Column, read_columns
from fastem.inputs.frames import matching, places_by_name
from fastem.inputs.stack import Stack
from fastem.inputs.strays import far_values, stray_levels, tamed
from fastem.parallel.workers import spans

Columns = Sequence[np.ndarray] | np.ndarray
Levels = tuple[tuple | None, ...]  # for each given covariate, its levels, or None if it is a number
MOST_COVARIATES = 500
_NOUNS = {"covariates": "covariate", "predictors": "predictor", "adjust_for": "covariate"}
_QR_ROWS, _SAMPLE_SIZE, _CURVE_POINTS = 4096, 2048, 200
_KEPT_IF_NORMAL = 0.91  # of a standard deviation, once a twentieth of the values at each end are drawn in
# A covariate must have this much of its spread, and of its size, to itself.
_LEAST_OWN, _LEAST_VARYING = 1e-6, 1e-13


class Covariates:
    """Their design has the numbers, and indicators for all but the first of any levels.

    A pass takes it as (design − centre) @ inv(root), which is orthonormal in the data that were fitted, but for any
    values that are far from the rest.
    """

    def __init__(
        self,
        columns: tuple,
        levels: Levels,
        centre: ArrayLike | None = None,
        root: ArrayLike | None = None,
        bulk: ArrayLike | None = None,
        *,
        noun: str = "covariate",
    ) -> None:
        self.columns, self.levels, self._noun = columns, levels, noun
        self.titles = [f"x{j}" if column is None else column for j, column in enumerate(columns)]
        names: list = []
        for title, own in zip(self.titles, levels, strict=True):
            names += [title] if own is None else [f"{title}[{level}]" for level in own[1:]]
        self.names = tuple(names)
        self.centre = np.zeros(len(names)) if centre is None else np.array(centre, float)
        self.root = np.eye(len(names)) if root is None else np.array(root, float)
        self.bulk = self.spreads if bulk is None else np.array(bulk, float)  # see `_bulk_spread`

    def shape(self) -> tuple:
        """The arguments that make these again."""
        centre, bulk = tuple(self.centre.tolist()), tuple(self.bulk.tolist())
        return self.columns, self.levels, centre, tuple(map(tuple, self.root.tolist())), bulk

    def places_of(self, other: Covariates) -> list[int] | None:
        """Where the intercept and each of the other's terms are among ours, if they are just the same.

        They go by name, or by position where either has none.
        """
        if len(other.names) != len(self.names):
            return None
        if None in self.columns or None in other.columns:
            return list(range(1 + len(self.names)))
        places = [1 + j for j in places_by_name(other.names, self.names) if j is not None]
        return [0, *places] if len(places) == len(self.names) else None

    def along(self, title: Hashable | None, design: Columns | None) -> tuple[str, np.ndarray | list[str], np.ndarray]:
        """For a plot: the title of one, by default the first, and its levels or values, which span any `design`.

        Last comes their design, with the others at their means.
        """
        j = self._place_of(title)
        first, levels = self.first_terms[j], self.levels[j]
        points = self.centre[:, None].repeat(_CURVE_POINTS if levels is None else len(levels), axis=1)
        if levels is not None:
            points[first : first + len(levels) - 1] = np.eye(len(levels))[1:]
            return str(self.titles[j]), list(map(str, levels)), points
        seen = self.centre[first] + self.spreads[first] * np.array([-2, 2]) if design is None else design[first]
        points[first] = np.linspace(seen.min(), seen.max(), _CURVE_POINTS)
        return str(self.titles[j]), points[first], points

    def places_along(self, title: Hashable | None, design: np.ndarray) -> np.ndarray:
        """Each row's value of that one, or the number of its level."""
        j = self._place_of(title)
        own = design[self.first_terms[j] : self.first_terms[j + 1]]
        return own[0] if self.levels[j] is None else np.arange(1, len(own) + 1) @ own

    def terms_of(self, name: Hashable) -> np.ndarray:
        """The columns of the design that belong to one, or to one of its levels. Those without names have numbers."""
        if None in self.columns and name in range(len(self.titles)):
            name = f"x{name}"
        if name in self.titles:
            j = self.titles.index(name)
            return np.arange(*self.first_terms[j : j + 2])
        return np.flatnonzero([own == name for own in self.names])

    def _place_of(self, title: Hashable | None) -> int:
        if title is not None and title not in self.titles:
            raise ValueError(f"{self._noun} must be one of {brief(self.titles)}, not {brief(title)}")
        return 0 if title is None else self.titles.index(title)

    @property
    def first_terms(self) -> np.ndarray:
        """Each given covariate's first column in the design, and last their number."""
        return np.cumsum([0, *(1 if own is None else len(own) - 1 for own in self.levels)])

    @property
    def spreads(self) -> np.ndarray:
        """Each column's standard deviation."""
        return np.sqrt((self.root**2).sum(axis=0))

    @cached_property
    def bulk_root(self) -> np.ndarray:
        """`root` for the bulk of the rows."""
        return self.root * np.where(self.bulk > 0, np.minimum(self.bulk / self.spreads, 1), 1)

    @cached_property
    def basis(self) -> np.ndarray:
        return np.triu(np.linalg.inv(self.root))

    @cached_property
    def pass_matrix(self) -> np.ndarray:
        """From one component's coefficients, with the intercept first, to those that a pass takes."""
        return np.block([[np.ones((1, 1)), self.centre[None]], [np.zeros((len(self.root), 1)), self.root]])

    def pass_terms(self, design: Columns) -> np.ndarray:
        return with_constant(self.basis.T @ (np.asarray(design) - self.centre[:, None]))

    def encode(self, value: object, stack: Stack, markers: Sequence) -> Columns:
        given = read_columns(value, f"{self._noun}s", stack)
        names = [column.name for column in given]
        all_levels = self.levels
        if None not in names and None not in self.columns:
            given = [given[names.index(name)] for name in matching(names, self.columns, f"{self._noun}s")]
        elif len(given) == len(self.names) > len(self.columns):  # the indicators themselves
            all_levels = (None,) * len(given)
        if len(given) != len(all_levels):
            raise ValueError(f"{self._noun}s must have {len(self.columns)} columns, not {len(given)}")
        design = []
        for column, levels in zip(given, all_levels, strict=True):
            column.refuse_marked(markers)
            if levels is None:
                design.append(_as_number(column))
            else:
                codes = column.codes(levels)
                column.refuse_gaps(codes < 0)
                design += indicators(codes, len(levels))
        return design

    def orthonormal(self, factors: Sequence[np.ndarray]) -> Covariates:
        """Given the `triangular_factor` of each part of the rows. It refuses a constant column, and collinear ones."""
        factor = np.asarray(np.linalg.qr(np.vstack(factors), mode="r"))
        factor *= np.where(factor.diagonal() < 0, -1, 1)[:, None] / abs(factor[0, 0])
        made = Covariates(self.columns, self.levels, factor[0, 1:], factor[1:, 1:], self.bulk, noun=self._noun)
        least = _LEAST_VARYING * abs(made.centre)
        for j, (name, spread) in enumerate(zip(made.names, made.spreads, strict=True)):
            if spread <= least[j]:
                raise ValueError(f"{self._noun} {brief(name)} is constant. Leave it out: the intercept is always there")
            if made.root[j, j] <= _LEAST_OWN * spread + least[j]:
                parts = abs(np.linalg.solve(made.root[:j, :j], made.root[:j, j])) * made.spreads[:j]
                others = ", ".join(brief(made.names[i]) for i in np.flatnonzero(parts > 1e-4 * spread))
                raise ValueError(
                    f"{self._noun} {brief(name)} is collinear with {others} and the intercept. Leave one out"
                )
        return made


def read_covariates(
    value: object, keyword: str, stack: Stack, markers: Sequence = ()
) -> tuple[Covariates, list[np.ndarray], list[str]]:
    """With their design, and cautions about values that may be mistakes."""
    columns, noun = read_columns(value, keyword, stack, markers), _NOUNS[keyword]
    design, cautions = [], []
    levels: list[tuple | None] = []
    for column in columns:
        if column.is_numeric:
            levels.append(None)
            design.append(column.numbers())
            cautions += far_values(column)
        else:
            codes, own = column.nominal()
            if not 1 < len(own) <= MOST_COVARIATES:
                cause = "is constant" if len(own) == 1 else f"has {len(own):,} levels. Is it an ID column?"
                raise ValueError(f"{column.title} {cause}")
            levels.append(own)
            design += indicators(codes, len(own))
            cautions += stray_levels(column, codes, own)
        if len(design) > MOST_COVARIATES:
            raise ValueError(f"{noun}s, with their indicators, are limited to {MOST_COVARIATES} columns")
    names, bulk = tuple(column.name for column in columns), list(map(_bulk_spread, design))
    return Covariates(names, tuple(levels), bulk=bulk, noun=noun), design, cautions


def _bulk_spread(column: np.ndarray) -> float:
    """A standard deviation that a long tail does not sway. It is 0 if nearly all values are the same."""
    sample = np.sort(column[:: len(column) // _SAMPLE_SIZE + 1].astype(float))
    n_cut = len(sample) // 20
    return float(sample.clip(sample[n_cut], sample[-1 - n_cut]).std()) / _KEPT_IF_NORMAL


def triangular_factor(design: Columns, weights: np.ndarray | None) -> np.ndarray:
    """R of the QR factorisation of 1 and the design, with each row times the root of its weight, and `tamed`."""
    design = [tamed(column) for column in design]
    factor = np.zeros((1 + len(design), 1 + len(design)))
    for rows in spans(len(design[0]), _QR_ROWS):
        block = np.ones((len(factor), len(factor) + rows.stop - rows.start))
        block[:, : len(factor)] = factor.T
        for target, column in zip(block[1:], design, strict=True):
            target[len(factor) :] = column[rows]
        if weights is not None:
            block[:, len(factor) :] *= np.sqrt(weights[rows], dtype=float)
        factor = np.asarray(np.linalg.qr(block.T, mode="r"))
    return factor


def with_constant(design: Columns) -> np.ndarray:
    """(rows, 1 + columns)."""
    return np.column_stack([np.ones(len(design[0])), *design])


def indicators(codes: np.ndarray, n_levels: int) -> list[np.ndarray]:
    return [codes == level for level in range(1, n_levels)]


def _as_number(column: Column) -> np.ndarray:
    if not column.is_numeric:
        raise TypeError(f"{column.title} must hold numbers, as it did in the fit")
    return column.numbers()
