"""A set of cell probabilities, checked and split."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from numbers import Real
from typing import TypeGuard

import numpy as np

from fastem.inputs.checks import brief
from fastem.trees.parser import Number, Parsed, parse
from fastem.trees.splitting import Polynomial, Splitter
from fastem.trees.terms import Terms

MOST_CELLS, MOST_NAMES = 20_000, 1000


class Equations:
    """Cells are numbered across trees: tree i has cells tree_bounds[i]..tree_bounds[i + 1]."""

    def __init__(self, cells: object, simplexes: object, equal: object) -> None:
        self.trees = _trees(cells)
        self.is_named = any(isinstance(tree, Mapping) for tree in self.trees)
        self.tree_bounds = np.cumsum([0, *map(len, self.trees)])
        self.cell_names, self.texts = _names_and_texts(self.trees)
        parsed = self._for_each_cell(parse, self.texts)
        self.simplexes, self.equal = _groups(simplexes, "simplexes"), _groups(equal, "equal")
        self._number_entries(parsed)
        splitter = Splitter(self.entries, self.members)
        self.split: list[Polynomial] = self._for_each_cell(splitter.split, [each.expression for each in parsed])
        self.terms = Terms.of(self.split)
        written = {name for each in parsed for name in each.names}
        for name, entry in self.entries.items():
            if name not in written and entry not in self.terms.entries:
                raise ValueError(f"simplexes has {name!r}, which no cell uses")
        self._check_sums()

    def describe(self, cell: int) -> str:
        name = self.cell_names[cell]
        return f"cell {brief(name) if self.is_named else name} ({brief(self.texts[cell])})"

    def _for_each_cell[Argument, Outcome](
        self, function: Callable[[Argument], Outcome], arguments: Iterable[Argument]
    ) -> list[Outcome]:
        results = []
        for cell, argument in enumerate(arguments):
            try:
                results.append(function(argument))
            except ValueError as error:
                raise ValueError(f"{self.describe(cell)} {error}") from None
        return results

    def _number_entries(self, parsed: list[Parsed]) -> None:
        """Give each name its entry of theta. A name outside `simplexes` is followed by its complement."""
        grouped = [name for group in self.simplexes for name in group]
        if repeated := [name for name, times in Counter(grouped).items() if times > 1]:
            raise ValueError(f"simplexes has {repeated[0]!r} more than once")
        names = list(dict.fromkeys([*(name for each in parsed for name in each.names), *grouped]))
        if not 0 < len(names) <= MOST_NAMES:
            raise ValueError(f"the cells must have from 1 to {MOST_NAMES:,} parameters, not {len(names):,}")
        leader = {name: name for name in names}  # the one name that stands for all those tied by `equal`
        for group in self.equal:
            if unknown := [name for name in group if name not in leader]:
                raise ValueError(f"equal has {unknown[0]!r}, but the parameters are {', '.join(names)}")
            tied = {leader[name] for name in group}
            leader = {name: leader[group[0]] if own in tied else own for name, own in leader.items()}

        self.labels: list[str] = []  # of each entry, as it prints in a term
        self.members: list[list[int]] = []
        simplex_of: dict[str, frozenset[str]] = {}
        for group in (*self.simplexes, *((name,) for name in names if name not in grouped)):
            leaders = [leader[name] for name in group]
            distinct = set(leaders)
            is_tied_within = len(distinct) < len(group)
            overlaps_another = any(simplex_of.get(each, distinct) != distinct for each in leaders)
            if is_tied_within or overlaps_another:
                raise ValueError(
                    f"equal ties only part of a simplex at {group[0]!r}. Tie whole simplexes name by name, or write "
                    "the tie into the cells, as with s/2 for each of two equal names"
                )
            if leaders[0] not in simplex_of:
                simplex_of.update(dict.fromkeys(leaders, frozenset(leaders)))
                labels = leaders if len(group) > 1 else [leaders[0], f"(1 - {leaders[0]})"]
                self.members.append(list(range(len(self.labels), len(self.labels) + len(labels))))
                self.labels += labels
        self.entries = {name: self.labels.index(leader[name]) for name in names}
        self.simplex = np.arange(len(self.members)).repeat([len(members) for members in self.members])

    def _check_sums(self) -> None:
        """Check that each tree sums to one at random points, as polynomials that agree at such points are equal.

        The last point lies outside [0, 1], where a missing branch of high degree is no longer too small to see.
        """
        rng = np.random.default_rng(0)
        for spread in (0, 0, 30):
            theta = rng.uniform(0.2, 1, len(self.simplex))
            theta /= np.bincount(self.simplex, theta)[self.simplex]
            theta += spread * (theta - 1 / np.bincount(self.simplex)[self.simplex])
            with np.errstate(all="ignore"):
                values = self.terms.values(theta)
                totals = np.add.reduceat(self.terms.per_cell(values), self.tree_bounds[:-1])
                sizes = np.add.reduceat(self.terms.per_cell(abs(values)), self.tree_bounds[:-1])
                wrong = abs(totals - 1) > 1e-9 * np.maximum(sizes, 1)
            if wrong.any():
                tree = wrong.argmax()
                first, stop = self.tree_bounds[tree], self.tree_bounds[tree + 1]
                seen = "" if spread else f", but sum to {totals[tree]:.10g} at a random point"
                raise ValueError(
                    f"the cells of one multinomial, from {self.describe(first)} to {self.describe(stop - 1)}, must "
                    f"sum to one{seen}. Is a branch missing, or do some names belong in simplexes=?"
                )

    def term_text(self, monomial: tuple[int, ...], coefficient: Number) -> str:
        factors = [
            f"{self.labels[p]}**{times}" if times > 1 else self.labels[p] for p, times in Counter(monomial).items()
        ]
        ratio = Fraction(coefficient)
        if ratio.numerator != 1 or not factors:
            factors.insert(0, str(ratio.numerator))
        text = "*".join(factors)
        if ratio.denominator != 1:
            text += f"/{ratio.denominator}"
        return text


def _is_list(value: object) -> TypeGuard[list | tuple | Mapping | np.ndarray]:
    return isinstance(value, list | tuple | Mapping) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _values(tree: Iterable) -> list:
    return list(tree.values() if isinstance(tree, Mapping) else tree)


def _trees(cells: object) -> list:
    """Each multinomial's cells as text: a list, or a dict if they have names."""
    if not _is_list(cells):
        raise TypeError(f"cells must be a list of polynomials, or a list of such lists, not {brief(cells)}")
    trees = _values(cells) if len(cells) and all(map(_is_list, _values(cells))) else [cells]
    if not all(map(len, trees)) or sum(map(len, trees)) > MOST_CELLS:
        raise ValueError(f"cells must have from 1 cell in each multinomial to {MOST_CELLS:,} in all")
    return [
        {str(name): _text(cell) for name, cell in tree.items()}
        if isinstance(tree, Mapping)
        else [_text(cell) for cell in tree]
        for tree in trees
    ]


def _text(cell: object) -> str:
    if hasattr(cell, "free_symbols") and hasattr(cell, "as_expr"):  # SymPy, whose printed form we parse like any text
        expression = cell.as_expr()
        constants = {atom: atom.evalf(17) for atom in expression.atoms() if atom.is_NumberSymbol}
        return str(expression.xreplace(constants))
    if not isinstance(cell, str | Real):
        raise TypeError(f"a cell must be a string, a number or a SymPy expression, not {brief(cell)}")
    return str(cell)


def _names_and_texts(trees: list) -> tuple[tuple[str, ...], list[str]]:
    names: list[str] = []
    for tree in trees:
        names += tree if isinstance(tree, Mapping) else [str(len(names) + i) for i in range(len(tree))]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"more than one cell is named {brief(repeated[0])}")
    return tuple(names), [text for tree in trees for text in _values(tree)]


def _groups(groups: object, name: str) -> tuple[tuple[str, ...], ...]:
    if not isinstance(groups, list | tuple) or not all(
        isinstance(group, list | tuple) and len(group) > 1 for group in groups
    ):
        raise TypeError(
            f"{name} must be a list of groups of two or more names, such as [('a', 'b')], not {brief(groups)}"
        )
    return tuple(tuple(map(str, group)) for group in groups)
