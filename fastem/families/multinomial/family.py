"""Dice."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.counts.sparse import stored_counts
from fastem.families.counts.tables import CountTable, read_table
from fastem.families.multinomial.draws import draw_faces
from fastem.families.multinomial.outcomes import TossOutcomes
from fastem.families.multinomial.values import face_reader
from fastem.inputs.checks import check_counts, holds, numeric, whole_number
from fastem.inputs.frames import positions
from fastem.inputs.stack import Stack
from fastem.mixture.abilities import Listable, NamedColumns
from fastem.mixture.family import Draw, Parameter, Simulation
from fastem.mixture.rows.values import ValueReader
from fastem.problem.params import Shape
from fastem.solver.kinds import Simplexes


class Tossed(Listable):
    """A table counts each face, and a row's pattern is its number of tosses."""

    pattern_keyword = "tosses"

    def __init__(self, n_faces: int) -> None:
        self.n_columns, self.outcomes = n_faces, TossOutcomes(n_faces)
        self.blocks = (Simplexes.of_sizes([n_faces]),)

    def reader(self, stack: Stack, table: CountTable) -> ValueReader:
        return face_reader(stack, table)

    def drawer(self, theta: np.ndarray) -> Draw:
        tails = theta[::-1].cumsum(axis=0)[::-1]
        given_none_before = theta / np.where(tails > 0, tails, 1)
        return functools.partial(draw_faces, given_none_before[:-1])

    def patterns(self, table: np.ndarray) -> np.ndarray:
        return table.sum(axis=1, dtype=np.int64, keepdims=True)

    def simulation(self, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike) -> Simulation:
        tosses = keywords.get("tosses")
        if not np.iterable(tosses):
            most = whole_number(tosses, "tosses")
            return Simulation(np.array([[most]]), holds(dtype, most))
        each = numeric(tosses, "tosses")
        if each.shape not in (shape, shape[-1:]):
            raise ValueError(f"tosses must be one number or have shape {shape[-1:]}, not {each.shape}")
        most = check_counts(each.ravel(), "tosses")
        return Simulation(each.reshape(-1, 1).astype(np.int64, copy=False), holds(dtype, most))

    def stored_table(self, arrays: Mapping[str, np.ndarray]) -> CountTable | None:
        return stored_counts(arrays, self.n_columns)


class Multinomial(Tossed, NamedColumns):
    """Dice whose faces are the shape's "items"."""

    arguments = ("counts",)

    def __init__(self, shape: Shape) -> None:
        self.faces = tuple(shape["items"])
        super().__init__(len(self.faces))
        self.parameters = (Parameter("probs", np.arange(len(self.faces))),)

    def read(self, data: Mapping[str, object], many: bool) -> ValueReader:
        stack, counts, _ = read_table(data["counts"], many, self.faces)
        return face_reader(stack, counts)

    def shape(self) -> Shape:
        return {"items": self.faces}

    def term_names(self) -> dict[str, list]:
        return {"face": list(self.faces)}

    def order_in(self, shape: Shape) -> np.ndarray | None:
        return positions(self.faces, shape["items"])
