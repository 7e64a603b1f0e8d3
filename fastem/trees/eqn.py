"""Reading the .eqn files of multiTree, MPTinR and TreeBUGS: a line is a tree, a cell and one branch."""

import itertools
import os
import re
from collections.abc import Callable

from fastem.inputs.checks import brief
from fastem.trees.parser import parse

LARGEST_FILE = 10_000_000  # characters


Line = tuple[int, list[str]]  # its number, and up to three fields


def read_lines(path: str | os.PathLike) -> list[Line]:
    """The lines that are more than a comment. A blank one has no fields."""
    with open(os.fspath(path), encoding="utf-8-sig", errors="backslashreplace") as file:
        text = file.read(LARGEST_FILE + 1)
    if len(text) > LARGEST_FILE:
        raise ValueError(f"{path} is longer than the limit of {LARGEST_FILE:,} characters")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text")
    return [
        (number, line.partition("#")[0].split(maxsplit=2))
        for number, line in enumerate(text.splitlines(), 1)
        if not line.lstrip().startswith("#")
    ]


def as_formulas(lines: list[Line]) -> list[list[str]] | None:
    """The trees, if the file is in MPTinR's other format: a cell's formula a line, and a blank line between trees."""
    texts = [" ".join(fields) for _, fields in lines]
    try:
        names = [parse(text).names for text in texts if text]
    except ValueError:
        return None
    if not any(names):
        return None
    return [list(tree) for is_text, tree in itertools.groupby(texts, bool) if is_text]


def first_line_readings(lines: list[Line]) -> list[bool]:
    """Whether to skip the first line, as a title or a count: each possible answer, the likelier first.

    A title of three words looks like an equation. If its first word names a tree, both readings are tried, since that
    tree's branches sum to one under at most one. Otherwise the line would be a whole tree, so its branch must be 1.
    """
    if not lines:
        return [True]
    _, fields = lines[0]
    if len(fields) < 3:
        return [True]
    tree, cell, branch = fields
    if any(other[0] == tree for _, other in lines[1:]):
        return [False, True]
    is_one = re.fullmatch(r"1(\.0*)?", branch.strip())
    are_words = tree.isalpha() and len(tree) > 1 and cell.isalpha()  # as in "Model version 1"
    return [not is_one or are_words]


def as_trees(lines: list[Line], path: str | os.PathLike) -> tuple[list[dict[str, str]], bool]:
    """Each tree's cells by name in the file's order, and whether those tools expect unnamed counts in that order."""
    if not lines:
        raise ValueError(f"{path} has no equations")
    trees: dict[str, dict[str, list[str]]] = {}
    for number, fields in lines:
        if len(fields) < 3:
            raise ValueError(
                f"line {number} of {path} must be a tree, a cell and a branch, not {brief(' '.join(fields))}"
            )
        tree, cell, branch = fields
        if cell[0] in "*+/^" or cell == "-" or tree[-1] in "*+/^":
            raise ValueError(
                f"line {number} of {path} is a formula, as in MPTinR's format of a cell a line, but not all are"
            )
        try:
            parse(branch)
        except ValueError as error:
            raise ValueError(f"line {number} of {path}: the branch of cell {brief(cell)} {error}") from None
        trees.setdefault(tree, {}).setdefault(cell, []).append(branch.strip())

    cells = [cell for tree in trees.values() for cell in tree]
    reuses_names = len(set(cells)) < len(cells)  # such as "yes" and "no" in every tree
    named = []
    for tree, own in trees.items():
        prefix = f"{tree}_" if reuses_names else ""
        named.append({prefix + cell: " + ".join(branches) for cell, branches in own.items()})
    are_numbered = all(map(str.isdecimal, cells))
    trees_sorted = _is_sorted(list(trees), all(map(str.isdecimal, trees)))
    in_order = trees_sorted and all(_is_sorted(list(own), are_numbered) for own in trees.values())
    if in_order and are_numbered and not reuses_names:  # the numbers must then rise across the trees too
        in_order = _is_sorted(cells, as_numbers=True)
    return named, in_order


def _is_sorted(names: list[str], as_numbers: bool) -> bool:
    """Whether they rise in every order that a tool may use. R's depends on the locale."""
    orders: list[Callable[[str], str]] = [
        str,
        str.casefold,
        lambda name: re.sub(r"[\W_]", "", name.casefold()),  # punctuation ignored
        lambda name: re.sub(r"[\W_]", " ", name.casefold()),  # or first
        lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()),
    ]
    pairs = list(itertools.pairwise(names))
    if as_numbers:
        return all(float(a) < float(b) for a, b in pairs)
    has_accents = len(names) > 1 and not all(map(str.isascii, names))
    return not has_accents and all(order(a) < order(b) for order in orders for a, b in pairs)
