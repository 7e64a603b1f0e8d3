"""Coins in several columns, which are independent within a component."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.counts.sparse import stored_counts
from fastem.families.counts.tables import CountTable
from fastem.families.multinomial.coin_tables import broadcast_tosses, read_coins
from fastem.families.multinomial.coin_values import coins_reader
from fastem.families.multinomial.draws import draw_faces
from fastem.inputs.checks import check_counts, holds
from fastem.inputs.frames import positions
from fastem.inputs.stack import Stack
from fastem.mixture.abilities import NamedColumns
from fastem.mixture.family import Draw, Parameter, Simulation
from fastem.mixture.rows.values import ValueReader
from fastem.problem.params import Shape
from fastem.solver.kinds import Simplexes


class Coins(NamedColumns):
    """A table has each coin's heads and then its tails. A row's pattern is each coin's tosses, of which 0 is a gap."""

    arguments, pattern_keyword = ("heads", "tosses"), "tosses"

    def __init__(self, shape: Shape) -> None:
        self.items = tuple(shape["items"])
        self.n_columns = 2 * len(self.items)
        faces = np.arange(self.n_columns).reshape(-1, 2)
        self.blocks = (Simplexes.of_sizes([2] * len(self.items)),)
        self.parameters = (Parameter("probs", faces[:, 0], {"probs": faces}),)

    def read(self, data: Mapping[str, object], many: bool) -> ValueReader:
        return read_coins(data["heads"], data.get("tosses"), many, self.items)[1]

    def reader(self, stack: Stack, table: CountTable) -> ValueReader:
        return coins_reader(stack, table)

    def drawer(self, theta: np.ndarray) -> Draw:
        def draw(labels: np.ndarray, tosses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            """Each row's coins are drawn as rows of their own, with a component for each coin and component."""
            n_components, shape = theta.shape[1], (len(labels), len(self.items))
            coins = (labels[:, None] + n_components * np.arange(len(self.items))).astype(labels.dtype).ravel()
            sizes = np.broadcast_to(tosses, shape).reshape(-1, 1)
            return draw_faces(theta[::2].reshape(1, -1), coins, sizes, rng).reshape(len(labels), -1)

        return draw

    def shape(self) -> Shape:
        return {"items": self.items}

    def term_names(self) -> dict[str, list]:
        return {"item": [item for item in self.items for _ in range(2)]}

    def patterns(self, table: np.ndarray) -> np.ndarray:
        return np.add(table[:, ::2], table[:, 1::2], dtype=np.int64, casting="unsafe")

    def simulation(self, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike) -> Simulation:
        tosses = broadcast_tosses(keywords.get("tosses"), (*shape, len(self.items)))
        while tosses.ndim > 1 and not tosses.strides[0]:  # rows or replicates share theirs
            tosses = tosses[0]
        tosses = tosses.reshape(-1, len(self.items))
        return Simulation(tosses.astype(np.int64), holds(dtype, check_counts(tosses, "tosses")), _heads)

    def stored_table(self, arrays: Mapping[str, np.ndarray]) -> CountTable | None:
        return stored_counts(arrays, self.n_columns + ("lacks_tails" in arrays))

    def order_in(self, shape: Shape) -> np.ndarray | None:
        columns = positions(self.items, shape.get("items", ()))
        return None if columns is None else np.add.outer(2 * columns, np.arange(2)).ravel()


def _heads(table: np.ndarray) -> np.ndarray:
    return table[..., ::2]
