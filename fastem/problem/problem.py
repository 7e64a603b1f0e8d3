"""A model once the shape of its data is known."""

from dataclasses import dataclass

import numpy as np

from fastem.problem.data import Data
from fastem.problem.layout import Layout
from fastem.problem.model import Model
from fastem.problem.params import Named
from fastem.problem.roles import Collapse, Replicates, Ridges, Scores, Separation, Storage, Tables
from fastem.problem.starts import Probing, Sampling, Starts, Symmetry
from fastem.solver.space import Space


@dataclass(eq=False, kw_only=True)
class Problem:
    """Its parameters, and who answers for each topic. A model leaves out the topics that it does not have."""

    model: Model
    remark: str = ""  # follows the model in a title
    layout: Layout
    space: Space
    starts: Starts
    scores: Scores
    replicates: Replicates
    storage: Storage
    tables: Tables | None = None
    probing: Probing | None = None
    sampling: Sampling | None = None
    symmetry: Symmetry | None = None  # without one, the search looks for mirror images
    ridges: Ridges | None = None
    separation: Separation | None = None
    collapse: Collapse | None = None

    @property
    def title(self) -> str:
        return f"{self.model!r}{self.remark}"

    def is_large(self, data: Data) -> bool:
        """Whether the search had better begin on a sample."""
        return self.sampling is not None and self.sampling.is_large(data)

    @property
    def has_handicaps(self) -> bool:
        return self.separation is not None or self.collapse is not None

    def handicaps(self, theta: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
        """By how much each of these maxima, of data sets of this size, must beat the others to be the estimate."""
        handicaps = np.zeros(len(theta)) if self.separation is None else self.separation.handicaps(theta)
        return handicaps if self.collapse is None else handicaps + self.collapse.handicaps(theta, n_rows)

    def start_from(self, init: object) -> np.ndarray:
        """A user's `init` as a vector."""
        return self.layout.to_start(self.in_own_order(init))

    def vector_of(self, params: object, name: str, partial: bool = False) -> np.ndarray:
        """A user's parameters, checked. See `Layout.to_theta`."""
        return self.layout.to_theta(self.in_own_order(params), name, partial)

    def in_own_order(self, params: object) -> object:
        """A user's parameters, as `layout` takes them."""
        return params

    def with_source[AnyNamed: Named](self, values: AnyNamed) -> AnyNamed:
        values.source = self.model._kind, self.storage.shape()
        return values
