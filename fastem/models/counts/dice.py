"""Dice with named faces."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastem.inputs.frames import as_frame, matching, positions
from fastem.inputs.stack import Stack
from fastem.models.counts.problem import CountProblem
from fastem.models.counts.reader import DiceReader
from fastem.models.mixture.reader import RowReader


class Dice(CountProblem):
    data_names = ("counts",)

    def __init__(self, model: Any, n_faces: int, names: list | None = None) -> None:
        super().__init__(model, n_faces, np.arange(n_faces))
        self.items: tuple = tuple(range(n_faces) if names is None else names)

    def new_reader(self, data: dict[str, Any]) -> RowReader:
        reader = DiceReader(*Stack.of(faces_in_order(data["counts"], self.items), "counts", 1, many=False))
        if len(reader.radices) != self.sizes[0]:
            raise ValueError(f"counts must have {self.sizes[0]} columns, not {len(reader.radices)}")
        return reader

    def shape(self) -> dict[str, Any]:
        return {"items": self.items}

    def order_in(self, shape: Mapping[str, Any]) -> np.ndarray | None:
        return positions(self.items, shape["items"])

    def feature_names(self) -> dict[str, list]:
        return {"face": list(self.items)}


def faces_in_order(counts: Any, items: Any) -> Any:
    """A frame's columns matched by name."""
    if (frame := as_frame(counts)) is None:
        return counts
    own = list(frame.columns)
    return frame[:, [own.index(name) for name in matching(own, items, "counts")]].to_numpy()
