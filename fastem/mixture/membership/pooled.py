"""The same chances for all rows."""

from collections.abc import Sequence

import numpy as np

from fastem.inputs.covariates import Columns
from fastem.inputs.stack import Stack
from fastem.mixture.draws import OutcomeTable
from fastem.mixture.membership.base import DrawComponents, Membership
from fastem.problem.params import Shape
from fastem.solver.kinds import Block, Simplexes


class Pooled(Membership):
    """It has no design and no terms. The weights are the first row of parameters."""

    def shape(self) -> Shape:
        return {}

    def blocks(self, n_components: int) -> tuple[Block, ...]:
        return (Simplexes(np.zeros(n_components, np.int64)),)

    def encode(self, value: object, stack: Stack, markers: Sequence) -> None:
        return None

    def terms(self, design: Columns) -> np.ndarray:
        return np.transpose(design)

    def drawer(self, weights: np.ndarray, rows: np.ndarray) -> DrawComponents:
        components = OutcomeTable(weights)
        return lambda n, design, rng: components.draw(n, rng)


POOLED = Pooled()
