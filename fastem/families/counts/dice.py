"""Dice with named faces."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastem.families.counts.problem import TossProblem
from fastem.families.counts.reader import count_reader, read_table
from fastem.inputs.frames import positions
from fastem.mixture.reader import RowReader


class Dice(TossProblem):
    data_names = ("counts",)

    def __init__(self, model: Any, shape: Mapping[str, Any]) -> None:
        self.items: tuple = tuple(shape["items"])
        super().__init__(model, shape, len(self.items), np.arange(len(self.items)))

    def own_shape(self) -> dict[str, Any]:
        return {"items": self.items}

    def new_reader(self, data: Mapping[str, Any], many: bool) -> RowReader:
        return count_reader(*read_table(data["counts"], many, self.items)[:2])

    def order_in(self, shape: Mapping[str, Any]) -> np.ndarray | None:
        return positions(self.items, shape["items"])

    def feature_names(self) -> dict[str, list]:
        return {"face": list(self.items)}
