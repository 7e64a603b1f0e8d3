"""The counts of a split multinomial, however they are given."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastem.inputs.checks import brief, numeric
from fastem.inputs.frames import as_frame, has_names


class CellReader:
    """Counts are flat, nested by tree, or keyed by cell name. With `needs_names`, only the last will do."""

    def __init__(self, names: Sequence[str], tree_sizes: Sequence[int], is_named: bool, needs_names: bool) -> None:
        self._names, self._tree_sizes = names, list(tree_sizes)
        self._is_named, self._needs_names = is_named, needs_names

    def read(self, counts: Any, many: bool) -> np.ndarray:
        """(data sets, cells), not yet checked to be whole numbers."""
        if (keyed := self._keyed(counts)) is not None:
            table = self._by_name(keyed)
            if len(table) != 1 and not many:
                raise ValueError(f"counts has {len(table)} rows; fit takes one, and fit_many several")
            return table
        if many and isinstance(counts, list | tuple) and counts and self._is_irregular(counts[0]):
            return np.concatenate([self.read(each, many=False) for each in counts])
        if self._needs_names:
            raise ValueError(
                "counts must be keyed by cell name: the file's order of trees and cells is not the sorted order that "
                f"multiTree, MPTinR and TreeBUGS assume. The cells are {brief(list(self._names))}"
            )
        if not many and self._is_irregular(counts):
            counts = [count for tree in counts for count in tree]
        table = numeric(counts, "counts")
        shape, n_cells = table.shape[many:], len(self._names)
        nested = len(shape) == 2 and [shape[1]] * shape[0] == self._tree_sizes
        if shape != (n_cells,) and not nested and (many or shape != (1, n_cells)):
            each = " for each replicate" if many else ""
            raise ValueError(
                f"counts must have {n_cells} cells{each}, flat or in trees of {brief(self._tree_sizes)}, "
                f"not shape {table.shape}"
            )
        return table.reshape(-1, n_cells)

    def _is_irregular(self, counts: Any) -> bool:
        """Whether one data set's counts are keyed, or nested in trees of unequal size."""
        if self._keyed(counts) is not None:
            return True
        is_nested = isinstance(counts, list | tuple) and all(map(np.iterable, counts))
        return is_nested and len(set(self._tree_sizes)) > 1 and list(map(len, counts)) == self._tree_sizes

    def _keyed(self, counts: Any) -> Mapping | None:
        if isinstance(counts, Mapping):
            return counts
        if not self._is_named:
            return None
        if (frame := as_frame(counts)) is not None and has_names(frame.columns):
            # Other columns, such as a participant's ID, are left alone.
            return {name: frame.get_column(name).to_numpy() for name in frame.columns if _key(name) in self._names}
        return (
            counts.to_dict()
            if hasattr(counts, "to_dict") and frame is None and has_names(getattr(counts, "index", ()))
            else None
        )

    def _by_name(self, counts: Mapping) -> np.ndarray:
        keyed = {_key(name): values for name, values in counts.items()}
        if len(keyed) < len(counts):
            raise ValueError(f"counts names a cell twice among {brief(list(counts))}")
        if unknown := keyed.keys() - set(self._names):
            raise ValueError(f"counts has {brief(min(unknown))}, but the cells are {brief(list(self._names))}")
        if absent := [name for name in self._names if name not in keyed]:
            raise ValueError(f"counts lacks cell {brief(absent[0])}")
        columns = [np.atleast_1d(numeric(keyed[name], f"counts[{name!r}]")) for name in self._names]
        if len({column.shape for column in columns}) > 1 or columns[0].ndim > 1:
            raise ValueError("counts must have one number for each cell, or equally many for all")
        return np.column_stack(columns)


def _key(name: Any) -> str:
    return str(name).strip()
