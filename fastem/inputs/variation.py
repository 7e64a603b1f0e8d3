"""Items whose parameters differ by group. Each is an item for each group, with gaps in the other groups' rows."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastem.inputs.checks import brief
from fastem.inputs.columns import one_column
from fastem.inputs.frames import places_by_name
from fastem.inputs.stack import Stack, length_of

SHARED = -1  # in place of a group


class Variation(NamedTuple):
    """The `columns` of the user's table, the places of those that vary, and the labels of the groups."""

    columns: tuple
    varying: tuple[int, ...] = ()
    groups: tuple = ()

    @classmethod
    def of(cls, columns: Sequence, varying: object, groups: Sequence) -> Variation:
        """From the user's `varying`: True, or the names or positions of some columns."""
        if varying is True:
            return cls(tuple(columns), tuple(range(len(columns))), tuple(groups))
        wanted = as_listed(varying)
        if any(isinstance(name, bool | np.bool_) for name in wanted):
            raise TypeError(f"varying must be True, or list the items by name, not {brief(varying)}")
        places = places_by_name(wanted, columns)
        if None in places:
            unknown = wanted[places.index(None)]
            raise ValueError(f"varying names the column {brief(unknown)}, but the columns are {brief(list(columns))}")
        return cls(tuple(columns), tuple(sorted({j for j in places if j is not None})), tuple(groups))

    @property
    def items(self) -> list[tuple[int, int]]:
        """Each one's column, and its group or SHARED."""
        varying, groups = set(self.varying), range(len(self.groups))
        return [(j, g) for j in range(len(self.columns)) for g in (groups if j in varying else [SHARED])]

    @property
    def names(self) -> tuple:
        return tuple(self.columns[j] if g == SHARED else (self.columns[j], self.groups[g]) for j, g in self.items)

    @property
    def titles(self) -> list[Hashable]:
        """The same, as a reader wants them."""
        return [self.columns[j] if g == SHARED else f"{self.columns[j]} ({self.groups[g]})" for j, g in self.items]

    def are_absent(self, data: Mapping[str, object], stack: Stack, places: np.ndarray) -> np.ndarray:
        """(rows, places): which of these items are another group's."""
        if data.get("groups") is None:
            raise TypeError("some items vary by group, so the rows need groups= too")
        column = one_column(data["groups"], "groups", stack)
        codes, owners = column.codes(self.groups), np.array(self.items)[places, 1]
        column.refuse_gaps(codes < 0)
        return ((owners != SHARED) & (owners != np.arange(len(self.groups))[:, None]))[codes]


def as_listed(varying: object) -> list:
    """One name will do for a list."""
    return list(varying) if isinstance(varying, Iterable) and not isinstance(varying, str) else [varying]


def asks_to_vary(data: Mapping[str, object]) -> bool:
    """Whether a call's `varying` names any item."""
    varying = data.get("varying")
    if varying is None or varying is False or length_of(varying) == 0:
        return False
    if data.get("groups") is None:
        raise TypeError("varying= lists the items that differ by group, so it needs groups= too")
    return True
