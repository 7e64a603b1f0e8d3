"""The counts of a split multinomial, however they are given."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from fastem.inputs.checks import brief, check_totals, numeric
from fastem.inputs.frames import as_frame, has_names, is_pandas
from fastem.inputs.stack import length_of


class InCellOrder(np.ndarray):
    """Counts that a model drew itself, so that their order is not in doubt."""

    def __array_wrap__(self, array: np.ndarray, context: object = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)  # a computed array may be in any order


class CellReader:
    """Counts are flat, nested by tree, or keyed by cell name. With `needs_names`, only the last will do."""

    def __init__(self, names: Sequence[str], tree_sizes: Sequence[int], is_named: bool, needs_names: bool) -> None:
        self._names, self._tree_sizes = names, list(tree_sizes)
        self._is_named, self._needs_names = is_named, needs_names

    def read(self, counts: object, many: bool) -> np.ndarray:
        """(data sets, cells), not yet checked to be whole numbers."""
        keyed = self._keyed(counts, by_tree=not many)
        if keyed is not None:
            table = self._by_name(keyed)
            check_totals(table, "counts")
            if len(table) != 1 and not many:
                raise ValueError(f"counts has {len(table)} rows; fit takes one, and fit_many several")
            return table
        if (
            many
            and isinstance(counts, list | tuple)
            and counts
            and (self._is_irregular(counts[0]) or isinstance(counts[0], InCellOrder))
        ):
            return np.concatenate([self.read(each, many=False) for each in counts])
        if self._needs_names and not isinstance(counts, InCellOrder):
            raise ValueError(
                "counts must be keyed by cell name: the file's order of trees and cells is not the sorted order that "
                f"multiTree, MPTinR and TreeBUGS assume. The cells are {brief(list(self._names))}"
            )
        if not many and isinstance(counts, list | tuple) and self._is_irregular(counts):
            counts = [count for tree in counts for count in tree]
        table = numeric(counts, "counts")
        n_cells = len(self._names)
        shape = table.shape[1:] if many else table.shape  # of one data set
        is_flat = shape == (n_cells,) or (not many and shape == (1, n_cells))
        is_nested = len(shape) == 2 and [shape[1]] * shape[0] == self._tree_sizes
        if not is_flat and not is_nested:
            each = " for each replicate" if many else ""
            raise ValueError(
                f"counts must have {n_cells} cells{each}, flat or in trees of {brief(self._tree_sizes)}, "
                f"not shape {table.shape}"
            )
        return table.reshape(-1, n_cells)

    def _is_irregular(self, counts: object) -> bool:
        """Whether one data set's counts are keyed, or nested in trees of unequal size."""
        if self._keyed(counts) is not None:
            return True
        if not isinstance(counts, list | tuple) or len(set(self._tree_sizes)) <= 1:
            return False
        return list(map(length_of, counts)) == self._tree_sizes

    def _keyed(self, counts: object, by_tree: bool = True) -> list[tuple] | None:
        """Pairs of a name and its counts, if `counts` has names: in one piece, or one for each tree."""
        if isinstance(counts, Mapping):
            return list(counts.items())
        if _is_named_tuple(counts) and not np.ndim(counts[0]):
            return list(counts._asdict().items())
        if isinstance(counts, list | tuple):
            if not by_tree or len(counts) != len(self._tree_sizes):
                return None
            trees = [self._keyed(tree, by_tree=False) for tree in counts]
            return [pair for tree in trees for pair in tree or []] if all(trees) else None
        frame = as_frame(counts)
        if frame is not None and self._are_cell_names(frame.columns):
            names = set(self._names)  # other columns, such as a participant's ID, are left alone
            return [(label, frame.get_column(label).to_numpy()) for label in frame.columns if _key(label) in names]
        if frame is None and is_pandas(counts) and self._are_cell_names(list(counts.index)):
            return list(counts.items())
        return None

    def _are_cell_names(self, labels: list) -> bool:
        """Whether to match a frame's columns, or a Series' index, by name. Refuses labels that mean something else."""
        keys, names = set(map(_key, labels)), set(self._names)
        if keys == names or (has_names(labels) and (keys <= names or self._is_named)):
            return True
        if labels and not _are_positions(labels):
            raise ValueError(
                f"counts is labelled {brief(labels)}, but the cells are {brief(list(self._names))}. Name the cells "
                "by giving them as a dict, or pass counts.to_numpy() if it is in their order"
            )
        return False

    def _by_name(self, pairs: list[tuple]) -> np.ndarray:
        keyed = {_key(name): values for name, values in pairs}
        if len(keyed) < len(pairs):
            raise ValueError(f"counts names a cell twice among {brief([name for name, _ in pairs])}")
        if unknown := keyed.keys() - set(self._names):
            cells = brief(list(self._names))
            raise ValueError(f"counts has {brief(min(unknown))}, but the cells are {cells}. A dict of cells names them")
        if absent := [name for name in self._names if name not in keyed]:
            raise ValueError(f"counts lacks cell {brief(absent[0])}")
        columns = [np.atleast_1d(numeric(keyed[name], f"counts[{name!r}]")) for name in self._names]
        if len({column.shape for column in columns}) > 1 or columns[0].ndim > 1:
            raise ValueError("counts must have one number for each cell, or equally many for all")
        return np.column_stack(columns)


def _is_named_tuple(value: object) -> TypeGuard[NamedTuple]:
    return hasattr(value, "_asdict")


def _key(name: object) -> str:
    return str(int(name) if isinstance(name, float) and name.is_integer() else name).strip()


def _are_positions(labels: list) -> bool:
    """Whether labels rise, as whole numbers or as Polars' default names, so that they say no more than position."""
    numbers = [_key(label).removeprefix("column_") for label in labels]
    return all(map(str.isdecimal, numbers)) and all(int(a) < int(b) for a, b in itertools.pairwise(numbers))
