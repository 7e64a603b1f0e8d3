"""What a family may add to its contract, by inheriting from one of these too. See `Family` for the terms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from fastem.inputs.items import OwnColumns
from fastem.inputs.variation import Variation
from fastem.mixture.family import Family
from fastem.mixture.rows.rows import MixtureData, Rows
from fastem.mixture.settings import MixtureSettings
from fastem.problem.params import Shape
from fastem.problem.roles import LocalLikelihood, Separation
from fastem.solver.space import Space

# Draws so many rows. It returns their table, and a function that gives their components.
Sampler = Callable[[int, np.random.Generator], tuple[np.ndarray, Callable[[], np.ndarray]]]


class Outcomes(ABC):
    """All the rows that a pattern allows."""

    sizes: np.ndarray  # the entries of `theta` that belong to each item
    # See `Tables`. Where a fit matches the rows' spread by itself, the G² of a thin table is little but its entropy.
    needs_pearson = False

    @abstractmethod
    def count(self, patterns: np.ndarray, is_possible: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """How many each pattern allows, as floats, with only the possible entries of `theta`, which cuts any tail."""

    @abstractmethod
    def listing(self, pattern: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Their table."""

    def can_occur(self, listed: Rows, is_possible: np.ndarray) -> np.ndarray:
        """Which of these rows need only the possible entries."""
        return np.asarray(~listed.features(slice(None))[:, 1:][:, ~is_possible].any(axis=1))

    def gaps(self, table: np.ndarray) -> np.ndarray:
        """Which values are missing."""
        return np.zeros(table.shape, bool)

    def fixed_by_design(self, patterns: np.ndarray) -> np.ndarray:
        """The part of each pattern that is not its gaps."""
        return patterns

    def too_few_for(self, n_params: int, data: MixtureData) -> np.ndarray:
        """The data sets whose rows have fewer degrees of freedom than this."""
        return np.zeros(data.n_sets, bool)

    def capped(self, table: np.ndarray, observed: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """With the values in an endless tail, past the `observed` ones, made equal."""
        return table

    def tails(self, rows: Rows, patterns: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """For data sets that share their rows: numbers that say where `listing` and `capped` cut each one's tail."""
        return np.empty((len(theta), 0))


class Listable(Family):
    """Its outcomes can be listed, which gives a test of fit and faster replicates."""

    outcomes: Outcomes


class NamedColumns(Family):
    """Other data may have the same columns in another order."""

    @abstractmethod
    def __init__(self, shape: Shape) -> None: ...

    @abstractmethod
    def order_in(self, shape: Shape) -> np.ndarray | None:
        """Where each entry of our `theta` is in that of another shape, if it has just the same ones."""

    def in_own_columns(self, table: np.ndarray, other: Self, order: np.ndarray) -> np.ndarray:
        """The other's table, given what `order_in` said of it."""
        return table[:, order]

    def places_of(self, other: Self) -> np.ndarray | None:
        """Where each entry of a fit's `theta` is in ours, if we are the truth that its data were drawn from."""
        return other.order_in(self.shape())


class Ranked(Family):
    """Its components have a natural order. Otherwise the largest comes first."""

    @abstractmethod
    def rank(self, theta: np.ndarray) -> np.ndarray:
        """For each fit, a number for each component, by which they are sorted."""


class KnownComponents(Ranked):
    """Its components stand for things that the data name."""

    @abstractmethod
    def component_names(self, theta: np.ndarray) -> list | None:
        """If they hold for all these fits."""

    @property
    @abstractmethod
    def identifies_them(self) -> bool:
        """Whether enough rows always do, so that a ridge is for want of rows."""


class ShortForms(Family):
    """Users may leave out part of its parameters."""

    @abstractmethod
    def in_full(self, params: Mapping[str, object], n_components: int) -> Mapping[str, object]: ...

    @abstractmethod
    def short_names(self, theta: np.ndarray) -> dict[str, float]:
        """Its values under the names that such parameters have."""


class Items(NamedColumns):
    """Its columns are items of a larger table, with as many numbers each. A row's pattern is its gaps."""

    arguments = ("responses",)
    keys: tuple[str, ...]  # of a shape, that have an entry for each item. Their names come first
    own: OwnColumns

    @abstractmethod
    def __init__(self, shape: Shape, missing: object = None) -> None: ...

    def varied(self, variation: Variation) -> Self:
        """The same columns, with these varying by group."""
        own, shape = self.own.varied(variation), self.shape()
        sources = own.places_among(self.own)
        copied = {key: [shape[key][j] for j in sources] for key in self.keys[1:]}
        return type(self)({self.keys[0]: own.items, **copied, "varying": variation}, own.missing)


class Measured(Items):
    """Its items hold numbers that have a mean and a variance."""

    @abstractmethod
    def moments(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and the variances: (items, components)."""

    @abstractmethod
    def measurements(self, table: np.ndarray) -> np.ndarray:
        """(rows, items), with NaN for a gap."""


class Extension(ABC):
    """Smaller families of the same columns, as a case of larger ones."""

    is_nested: bool  # False if it has parameters that the larger lacks

    @abstractmethod
    def lifted(self, theta: np.ndarray) -> np.ndarray:
        """From the profiles of some fits to the larger's. NaN stays NaN."""

    @abstractmethod
    def lowered(self, tables: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From the larger's tables to its own."""


class Regression(Family):
    """Its mean may follow predictors, by "effects" that lead its `theta`. It is its mixture's only family."""

    predictor_names: tuple = ()
    ratio: str  # what an effect's exponential is called

    @abstractmethod
    def in_own_terms(self, params: Mapping[str, object], model: MixtureSettings) -> Mapping[str, object]:
        """A user's parameters, which may give constant means in place of effects."""

    @abstractmethod
    def constraints(self, model: MixtureSettings) -> tuple[Mapping[str, object], Mapping[str, object]]:
        """The same for the model's `fixed` and `equal`."""

    @abstractmethod
    def separation(self, space: Space, n_components: int) -> Separation | None: ...

    @abstractmethod
    def extension(self, smaller: Family, their_rows: Rows, rows: Rows) -> Extension | None:
        """A proposal, which the rows must bear out."""


class QuickDraws(Family):
    """It can draw a row and its component together."""

    @abstractmethod
    def sampler(self, weights: np.ndarray, theta: np.ndarray, pattern: np.ndarray, n_rows: int) -> Sampler | None:
        """None where that would not pay for this many rows."""


class LocallyLinear(Family):
    """A row's likelihood is linear in each of its simplexes."""

    @abstractmethod
    def local_likelihoods(
        self, space: Space, places: np.ndarray, table: np.ndarray, rows: Posterior, simplexes: np.ndarray
    ) -> list[LocalLikelihood]:
        """See `Scores`. `places` are those of its first parameter in the space."""


class Posterior(NamedTuple):
    """A fit's vector, and its rows' weights and responsibilities."""

    theta: np.ndarray
    weights: np.ndarray
    shares: np.ndarray


class Histogram(NamedTuple):
    edges: np.ndarray
    observed: np.ndarray
    fitted: np.ndarray  # (components, bars), as if all rows were of that component
    titles: tuple[str, str]  # of the axes


class OneColumn(Family):
    """Its rows may be one number each, and so make a histogram."""

    @property
    def has_histogram(self) -> bool:
        return True

    @abstractmethod
    def histogram(self, table: np.ndarray, weights: np.ndarray, theta: np.ndarray) -> Histogram: ...
