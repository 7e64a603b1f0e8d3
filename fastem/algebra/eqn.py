"""Reading the .eqn files of multiTree, MPTinR and TreeBUGS: a line is a tree, a cell and one branch."""

import os
from typing import NamedTuple

from fastem.algebra.parser import parse
from fastem.inputs.checks import brief

LARGEST_FILE = 10_000_000  # characters


class EqnFile(NamedTuple):
    trees: list[dict[str, str]]  # cells by name, in the file's order
    is_sorted: bool  # whether that is also the order in which those tools expect unnamed counts


def read_eqn(path: str | os.PathLike) -> EqnFile:
    with open(os.fspath(path), encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LARGEST_FILE + 1)
    if len(text) > LARGEST_FILE:
        raise ValueError(f"{path} is longer than the limit of {LARGEST_FILE:,} characters")
    lines = [(number, line.partition("#")[0].split(maxsplit=2)) for number, line in enumerate(text.splitlines(), 1)]
    lines = [(number, fields) for number, fields in lines if fields]
    if lines and _is_heading(lines[0][1], {fields[0] for _, fields in lines[1:]}):
        del lines[0]
    if not lines:
        raise ValueError(f"{path} has no equations")

    trees: dict[str, dict[str, list[str]]] = {}
    for number, fields in lines:
        if len(fields) < 3:
            raise ValueError(
                f"line {number} of {path} must be a tree, a cell and a branch, not {brief(' '.join(fields))}"
            )
        tree, cell, branch = fields
        try:
            parse(branch)
        except ValueError as error:
            raise ValueError(f"line {number} of {path}: the branch of cell {brief(cell)} {error}") from None
        trees.setdefault(tree, {}).setdefault(cell, []).append(branch.strip())

    cells = [cell for tree in trees.values() for cell in tree]
    prefix = len(set(cells)) < len(cells)  # trees that reuse names, such as "yes" and "no"
    named = [
        {f"{tree}_" * prefix + cell: " + ".join(branches) for cell, branches in own.items()}
        for tree, own in trees.items()
    ]
    in_order = all(map(_is_sorted, [list(trees), *map(list, trees.values())]))
    return EqnFile(named, in_order and (prefix or not all(map(str.isdecimal, cells)) or _is_sorted(cells)))


def _is_heading(fields: list[str], other_trees: set[str]) -> bool:
    """A count or a title. Three words look like an equation, but a tree with no other branch would have to be 1."""
    return len(fields) < 3 or not (fields[0] in other_trees or fields[2].strip() == "1")


def _is_sorted(names: list[str]) -> bool:
    if all(map(str.isdecimal, names)):
        return names == sorted(names, key=float)
    return names == sorted(names) == sorted(names, key=str.casefold)  # R's order depends on the locale
