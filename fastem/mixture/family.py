"""What a family must answer. `abilities` has what it may add, and `families.formulas` writes the compiled part."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastem.inputs.stack import Stack
from fastem.inputs.units import Units
from fastem.mixture.rows.values import ValueReader
from fastem.problem.params import Shape
from fastem.solver.kinds import Block

# From the components of some rows and their patterns, of which there is one or one for each, to the rows' table.
Draw = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


class Parameter(NamedTuple):
    """One key of `params`, for one component."""

    key: str
    places: np.ndarray  # shaped like params[key][k], with each entry's place in the family's `theta`, or PADDING
    counts: Mapping[str, np.ndarray] | None = None  # the same for the counts of `e_step`, if they differ


class Simulation(NamedTuple):
    """What `simulate` makes of its keywords."""

    patterns: np.ndarray  # one for all rows, or one for each, which replicates may share
    dtype: np.dtype
    as_data: Callable[[np.ndarray], np.ndarray] = np.asarray  # from tables (..., columns) to what the user gets
    places: np.ndarray | None = None  # of those columns among all families', if they do not go side by side
    units: Units | None = None  # if a table's rows are those, each with its visits side by side


class Family(ABC):
    """The distribution of some columns within a component, once the data have told how many there are.

    A table is those columns as numbers. A row's pattern is the part that the study sets and the model does not, such
    as the number of tosses. `theta` is the `blocks` end to end, with a last axis of components.
    """

    arguments: tuple[str, ...]  # of `fit`, that hold its data
    optional: tuple[str, ...] = ()  # those of them that new rows may leave out
    pattern_keyword = ""  # of `simulate`
    blocks: tuple[Block, ...]
    parameters: tuple[Parameter, ...]
    n_columns: int  # of a table

    @abstractmethod
    def read(self, data: Mapping[str, object], many: bool) -> ValueReader:
        """The user's `arguments`, of one data set or many."""

    @abstractmethod
    def reader(self, stack: Stack, table: np.ndarray) -> ValueReader:
        """A table that was drawn or stored."""

    @abstractmethod
    def drawer(self, theta: np.ndarray) -> Draw:
        """Draws rows under these parameters."""

    @property
    def n_entries(self) -> int:
        return sum(block.size for block in self.blocks)

    def shape(self) -> Shape:
        """What the data told of its parameters, from which its model makes it again."""
        return {}

    def term_names(self) -> dict[str, list]:
        """Columns that name each entry of `theta`, if the key will not do."""
        return {}

    def patterns(self, table: np.ndarray) -> np.ndarray:
        return np.zeros((len(table), 1), bool)

    def simulation(self, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike) -> Simulation:
        """For (rows,) or (replicates, rows), with whole numbers in `dtype`."""
        return Simulation(np.zeros((1, 1), bool), np.dtype(float))

    def stored_table(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """From `Values.to_arrays`, or None if the rows were not stored."""
        return arrays.get("values")
