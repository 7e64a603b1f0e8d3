"""The results of many tests, held as an array for each figure."""

from collections.abc import Callable, Sequence
from typing import Self, overload

import numpy as np


class Each[Test](Sequence[Test]):
    """`each[i]` is one test, and `each.pvalue` an array. A field at its default may be left out."""

    def __init__(self, kind: Callable[..., Test], **columns: np.ndarray) -> None:
        self.kind, self.columns = kind, columns

    @classmethod
    def of(cls, tests: Sequence[Test]) -> Self:
        columns = {name: np.fromiter((vars(test)[name] for test in tests), object) for name in vars(tests[0])}
        return cls(type(tests[0]), **columns)

    @classmethod
    def concatenate(cls, parts: Sequence[Self], order: np.ndarray | slice = slice(None)) -> Self:
        columns = {name: np.concatenate([part.columns[name] for part in parts])[order] for name in parts[0].columns}
        return cls(parts[0].kind, **columns)

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in vars(self).get("columns", ()) or name.startswith("_"):
            raise AttributeError(f"these tests have no {name}")
        column = self.columns[name]
        return np.array(column.tolist()) if column.dtype == object and np.isscalar(column[0]) else column.copy()

    def __len__(self) -> int:
        return len(self.columns["pvalue"])

    @overload
    def __getitem__(self, index: int) -> Test: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Test]: ...

    def __getitem__(self, index: int | slice) -> Test | Sequence[Test]:
        if isinstance(index, slice):
            return tuple(self[i] for i in range(len(self))[index])
        return self.kind(**{name: column.item(index) for name, column in self.columns.items()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"<{len(self):,} tests>"
