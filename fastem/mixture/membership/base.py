"""What every membership answers.

A row's design is some columns of numbers, from which come its terms z. The parameters have a row for each term, after
the families' rows, and their first row then only reports the components' shares. Here `rows` is those parameters:
(..., terms, components).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastem.inputs.covariates import Columns
from fastem.inputs.stack import Stack
from fastem.problem.params import Shape
from fastem.problem.roles import Separation
from fastem.simd.addresses import Implementation
from fastem.solver.kinds import Block
from fastem.solver.space import Space

ENCODED = "design"  # among a call's data, in place of groups or covariates that have been read already
DrawComponents = Callable[[int, Columns, np.random.Generator], np.ndarray]  # those of n rows with this design
UNLIKELY = 1e-30  # a share of zero, where its logarithm is needed


class Chances(NamedTuple):
    """Of the components, at some values of a covariate or at the names of some levels."""

    title: str
    at: np.ndarray | list[str]
    chances: np.ndarray


class Membership(ABC):
    """The defaults suit weights, which are probabilities."""

    key = "weights"  # among `params`
    term_axis = 0  # of that array
    keyword = ""  # of the argument that gives the design
    n_terms = 0
    group_labels: tuple = ()
    covariate_names: tuple = ()

    # Its parameters.

    @abstractmethod
    def shape(self) -> Shape:
        """What the data told of them."""

    @abstractmethod
    def blocks(self, n_components: int) -> tuple[Block, ...]:
        """For the first row of parameters, and then for any terms' rows."""

    def to_params(self, rows: np.ndarray) -> np.ndarray:
        return np.moveaxis(rows, 0, self.term_axis)

    def rows_for(self, shares: np.ndarray) -> np.ndarray:
        """Those that give every row these shares (..., components)."""
        return shares[..., None, :].repeat(self.n_terms, axis=-2)

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        """What each term adds to a row's log-odds of each component."""
        return np.log(np.maximum(rows, UNLIKELY))

    def rows_of(self, log_odds: np.ndarray) -> np.ndarray:
        return softmax(log_odds)

    def rebased(self, rows: np.ndarray) -> np.ndarray:
        """After the components have been reordered."""
        return rows

    def fixed_pattern(self, rows: np.ndarray) -> np.ndarray:
        """From fixed values, with NaN for free ones: components can trade places if their columns here are equal."""
        return rows

    def perturbed(self, rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """With noise added to the log-odds of a typical row."""
        return rows * np.exp(noise)

    def inheriting(self, rows: np.ndarray, parent: np.ndarray, level: np.ndarray, share: np.ndarray) -> np.ndarray:
        """With a share of how the `parent` rows differ from those that give all rows its `level` chances."""
        return rows * (1 + share * (parent / (level + UNLIKELY) - 1))

    def terms_of(self, other: Membership) -> list[int | None]:
        """Where each of another membership's terms is among ours, or None."""
        return [None] * other.n_terms

    # Its design.

    def design_in(self, data: Mapping[str, object], stack: Stack, markers: Sequence = ()) -> Columns | None:
        """From a call's data, in which no value may be among the `markers` of a gap."""
        if ENCODED in data:
            return np.reshape(np.asarray(data[ENCODED]), (stack.n_rows, -1)).T
        for keyword in ("groups", "covariates"):
            if keyword == self.keyword and data.get(keyword) is None:
                raise TypeError(f"these parameters depend on {keyword}, so the rows need {keyword}= too")
            if keyword != self.keyword and data.get(keyword) is not None:
                raise TypeError(
                    f"these parameters do not depend on {keyword}, so leave {keyword}= out. It only gives rows their "
                    "chances of the components, under a fit that had it"
                )
        return self.encode(data.get(self.keyword), stack, markers)

    @abstractmethod
    def encode(self, value: object, stack: Stack, markers: Sequence) -> Columns | None:
        """From the argument `keyword` to the design."""

    def summary(self, design: Columns | None, weights: np.ndarray | None) -> np.ndarray:
        """What `to_fit` must know of one part of the rows."""
        return np.fromiter(self.group_labels, object)

    def to_fit(self, summaries: Sequence[np.ndarray]) -> Membership:
        """Checked and prepared for rows whose parts gave these summaries."""
        return self

    @abstractmethod
    def terms(self, design: Columns) -> np.ndarray:
        """(rows, terms)."""

    # Its likelihood.

    @abstractmethod
    def drawer(self, weights: np.ndarray, rows: np.ndarray) -> DrawComponents:
        """`weights` is the first row of parameters."""

    def scores(self, rows: np.ndarray, design: Columns, shares: np.ndarray) -> np.ndarray:
        """What rows with these responsibilities add to the terms' sums: (rows, terms, components)."""
        return self.terms(design)[:, :, None] * shares[:, None]

    def separation(self, space: Space, n_components: int) -> Separation | None:
        return None

    def profile(self, rows: np.ndarray, covariate: Hashable | None, design: Columns | None) -> Chances:
        """For a plot. `design` is that of the fitted rows, if they are at hand."""
        raise ValueError("plot_shares needs a fit with covariates, or one with groups and no covariate named")

    # Its part in a pass.

    def to_pass(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def from_pass(self, sums: np.ndarray) -> np.ndarray:
        """The terms' sums, for the parameters themselves."""
        return sums

    def pass_terms(self, design: Columns) -> np.ndarray:
        return self.terms(design)

    def information(self, rows: np.ndarray, design: Columns, weights: np.ndarray) -> np.ndarray | float:
        """Of any real numbers if the components were known, all in a pass's terms."""
        return 0.0

    def sweep_order(self, design: Columns, bounds: np.ndarray) -> np.ndarray | None:
        """See `Rows.sweep_order`."""
        return None

    def pair_places(self, a: np.ndarray, b: np.ndarray, n_features: int) -> np.ndarray:
        """Where a pass keeps the covariances of a and b <= a, which number a row's features and then these terms."""
        return a * (a + 1) // 2 + b

    def n_pairs(self, n_features: int) -> int:
        return (n_features + self.n_terms) * (n_features + self.n_terms + 1) // 2


class Designed(Membership):
    """One whose chances differ from row to row."""

    @abstractmethod
    def for_sweep(self, design: np.ndarray) -> tuple[Implementation, tuple]:
        """An implementation of `MEMBERSHIP`, and the values that it takes."""

    @abstractmethod
    def chances(self, rows: np.ndarray, design: Columns) -> np.ndarray:
        """(rows, components)."""

    @abstractmethod
    def share_slopes(self, rows: np.ndarray, design: Columns, weights: np.ndarray) -> np.ndarray:
        """Of the weighted sum of each component's chances: (components, terms, components)."""

    @abstractmethod
    def design_of(self, terms: np.ndarray) -> Columns:
        """The inverse of `terms`."""

    @abstractmethod
    def implied_terms(self, design: Columns) -> np.ndarray:
        """Combinations of the terms that a smaller design might have, (terms, combinations), the constant first."""

    def drawer(self, weights: np.ndarray, rows: np.ndarray) -> DrawComponents:
        return lambda n, design, rng: draw_from(self.chances(rows, design), rng)


def draw_from(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A component for each row."""
    limits = chances.cumsum(axis=1)
    return (rng.random((len(limits), 1)) * limits[:, -1:] >= limits[:, :-1]).sum(axis=1, dtype=np.int32)


def softmax(log_odds: np.ndarray) -> np.ndarray:
    odds = np.exp(log_odds - log_odds.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)
