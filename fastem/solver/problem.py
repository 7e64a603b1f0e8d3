"""What the solver and inference need from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastem.inputs.checks import brief, numeric
from fastem.parallel.workers import Workers
from fastem.report import Table
from fastem.search.breeding import Kind, Probes, redrawn
from fastem.solver.data import Replicator
from fastem.solver.layout import Layout, Named

AnyNamed = TypeVar("AnyNamed", bound=Named)


class Contingency(NamedTuple):
    """Some data sets beside their saturated models. Counts and ratios have a row for each."""

    weights: np.ndarray  # of each distinct observation
    log_ratios: np.ndarray  # its log-probability under the saturated model, less that under the fit
    df: float  # of the saturated model
    # The table, unless it is far too large for the data: each outcome's counts, and the multinomial it belongs to.
    # With gaps, the outcomes are those of the rows with fewest, and nothing is said of what was observed.
    expected: np.ndarray | None
    observed: np.ndarray | None
    strata: np.ndarray | None


class LocalLikelihood(NamedTuple):
    """With all else held, each row's likelihood is in proportion to rest + slopes @ the members of one simplex."""

    members: np.ndarray
    weights: np.ndarray  # (rows,)
    rest: np.ndarray  # (rows,)
    slopes: np.ndarray  # (rows, members)

    def with_prior(self, pseudocount: float) -> "LocalLikelihood":
        """A pseudocount is a row for each member."""
        if not pseudocount:
            return self
        n = len(self.members)
        weights, rest = np.append(self.weights, np.full(n, pseudocount)), np.append(self.rest, np.zeros(n))
        return LocalLikelihood(self.members, weights, rest, np.vstack([self.slopes, np.eye(n)]))


class TooLargeError(ValueError):
    """The saturated model of data with gaps has too many outcomes to fit."""


class Problem(ABC):
    """A model once the shape of its data is known. Parameters are rows of flat vectors."""

    items: tuple | None = None  # the names of the data's columns
    categories: tuple | None = None
    covariate_names: list[str] | None = None
    may_have_mirrors = False  # whether separate maxima can tie in ways that `arrangement` does not know
    has_components = False
    has_named_parameters = False  # whether a name means the same in another model

    largest_handicap = 0.0  # see `handicaps`
    few_starts = 8  # random starts for each of very many data sets

    def __init__(self, model: Any, layout: Layout) -> None:
        self.model, self.layout, self.space = model, layout, layout.space
        self.count_places = layout.index  # where the entries of `e_step`'s counts are in the vector

    @cached_property
    def places(self) -> np.ndarray:
        """Where a pass keeps the covariance of each two members, or of the entries that they are made of."""
        entries = self.space.members if self.space.members_are_entries else np.arange(self.space.size)
        return self.covariance_places(entries.astype(np.int32))

    def __getstate__(self) -> dict[str, Any]:
        """Copies leave out `places`, which is large and depends on `space`."""
        return {name: value for name, value in vars(self).items() if name != "places"}

    @abstractmethod
    def covariance_places(self, entries: np.ndarray) -> np.ndarray:
        """The same for these entries of the vector."""

    # The search.

    @abstractmethod
    def random_starts(self, data: Any, sets: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """n starts for each of these data sets: (sets, n, size)."""

    def is_concave(self, data: Any) -> bool:
        """Whether there can be only one maximum, so that one start is enough."""
        return self.space.n_params == 0

    def probes(
        self, data: Any, sets: np.ndarray, theta: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> Probes | None:
        """A few starts, made from each data set's best fit, for the maxima that random starts all tend to miss."""
        return None

    def may_lack_rare(self, data: Any, theta: np.ndarray, workers: Workers) -> bool:
        """Whether rows too few to show in a sample could make a large data set's maximum differ from `theta`."""
        return False

    def lead_from(self, other: "Problem", theta: np.ndarray) -> np.ndarray | None:
        """Fits (sets, size) of a related model as points of this one, if they can be."""
        return None

    def kinds_of_child(self, data: Any) -> list[Kind]:
        """The ways to make starts from the best fits so far."""
        return [Kind(redrawn, 1)]

    def least_power(self, data: Any, sets: np.ndarray, theta: np.ndarray, workers: Workers) -> np.ndarray:
        """How far annealing may temper each data set's likelihood, judging by its fit `theta`."""
        return np.ones(len(sets))

    def handicaps(self, theta: np.ndarray) -> np.ndarray:
        """By how much each of these maxima must beat the others to be the estimate, as chance can make it high."""
        return np.zeros(len(theta))

    def untied(self, theta: np.ndarray) -> np.ndarray:
        """One start, nudged if it has a symmetry that only the information matrix would break."""
        return theta

    def arrangement(self, theta: np.ndarray, data: Any, guide: np.ndarray | None) -> np.ndarray | None:
        """For each fit, an order of its entries that is the same model: canonical, or the nearest to `guide`.

        There is one guide, or one for each fit. `data` may be None, if they tell no entries apart.
        """
        return None

    def rearranged(self, theta: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Vectors on the last axis, in such an order."""
        return np.take_along_axis(theta, order, axis=-1)

    # Identification.

    def overparameterised(self, data: Any) -> np.ndarray:
        """The data sets whose design has fewer degrees of freedom than the model has parameters."""
        return np.zeros(data.n_sets, bool)

    def degenerate(self, theta: np.ndarray) -> np.ndarray:
        """The fits that are plainly on a ridge, judged without the information matrix."""
        return np.zeros(len(theta), bool)

    def diverging(self, data: Any, sets: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Which real numbers in these data sets' fits are on their way to infinity."""
        return np.zeros(theta.shape, bool)

    def cause_of_divergence(self, diverging: np.ndarray, theta: np.ndarray) -> str:
        """In words, or nothing if it is only an ordinary ridge."""
        return ""

    def cause_of_ridge(self, data: Any, theta: np.ndarray) -> str:
        """In words, if one data set's ridge is for want of rows that bear on some probabilities."""
        return ""

    def spread_unknown(self, unknown: np.ndarray, data: Any) -> np.ndarray:
        """Given the entries that change along a ridge at a fit, those that change anywhere along it."""
        return unknown

    # Resampling and tests, of one data set. A model without these still has errors and intervals.

    def resampler(self, data: Any) -> Replicator:
        """Draws from the data themselves."""
        raise self._lacks("way to draw replicates")

    def simulator(self, data: Any, theta: np.ndarray) -> Replicator:
        """Draws from the model, keeping whatever the design of the study fixed."""
        raise self._lacks("way to draw replicates")

    def alike_tables(self, data: Any, theta: np.ndarray) -> list[np.ndarray]:
        """Any number of data sets and their fits, in batches whose tables have the same outcomes."""
        return list(np.arange(len(theta))[:, None])

    def contingency(self, data: Any, theta: np.ndarray, workers: Workers) -> Contingency:
        """For one such batch."""
        raise self._lacks("test of fit")

    def saturated(self, data: Any, workers: Workers) -> np.ndarray:
        """For each of any number of data sets, the log-likelihood with every outcome's probability free."""
        raise self._lacks("test of fit")

    def scores(self, data: Any, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of rows: their weights, and the gradient of each one's log-likelihood (0 for a zero of theta)."""
        raise self._lacks("sandwich errors")

    def local_likelihoods(self, data: Any, theta: np.ndarray, simplexes: np.ndarray) -> Iterator[LocalLikelihood]:
        """For those of these simplexes in which each row's likelihood is linear. `theta` has no free zeros."""
        return iter(())

    def fingerprint(self, data: Any) -> list[np.ndarray]:
        """Equal for two data sets exactly if they hold the same observations."""
        raise self._lacks("likelihood-ratio test")

    def nested_in(self, data: Any, other: "Problem", other_data: Any) -> "Problem":
        """This problem, knowing what it takes to `adopt` the data of a larger one, given a data set of each."""
        return self

    def adopt(self, data: Any, other: "Problem") -> Any:
        """Data that were prepared for another problem, or None if they are not of the same variables."""
        return data if type(other) is type(self) else None

    def in_design_of(self, other: "Problem", theta: np.ndarray) -> tuple["Problem", np.ndarray]:
        """The same distribution as a problem and a point, for data that also have what a larger model depends on."""
        return self, theta

    def stand_in(self, data: Any, theta: np.ndarray) -> "tuple[Problem, Any, np.ndarray] | None":
        """Where this fit cannot be tested: a simpler problem that it implies, with its data and a start."""
        return None

    def contains(self, other: "Problem", theta: np.ndarray) -> bool:
        """False if this model can be seen not to include the other's distributions near its fit `theta`."""
        return True

    def places_of_other(self, other: "Problem") -> np.ndarray | None:
        """Where each entry of another problem's vector is in ours, if it has the same parameters, or PADDING."""
        return None

    # Results.

    def plot(self, theta: np.ndarray, data: Any, ax: Any, intervals: Callable[[], np.ndarray]) -> Any:
        """`intervals` gives those of each entry, if they are wanted."""
        raise self._lacks("plot")

    def plot_shares(self, theta: np.ndarray, data: Any, covariate: Any, ax: Any) -> Any:
        raise self._lacks("components")

    def local_dependence(self, data: Any, theta: np.ndarray, covariance: np.ndarray) -> dict[str, np.ndarray]:
        """Columns that name each pair of items, with the statistic and the df of its score test."""
        raise self._lacks("categorical items")

    def row_scores(self, theta: np.ndarray, pick: Callable, data: Mapping[str, Any], many: bool) -> Any:
        """What `pick` makes of new rows' scores under each fit: responsibilities, and last the log-likelihood.

        With it come the numbers of impossible rows and of empty ones.
        """
        raise self._lacks("components to predict; e_step shows what is hidden")

    def regress(self, firsts: Any, data: Mapping[str, Any], weight_type: str | None, many: bool) -> list:
        """From each solution and its uncertainty, those of a second step."""
        raise self._lacks("components")

    def outcome_means(self, firsts: Any, data: Mapping[str, Any], weight_type: str | None, many: bool) -> Any:
        raise self._lacks("components")

    def shares(self, data: Any, theta: np.ndarray, at_maximum: bool) -> np.ndarray:
        """Each fit's mean responsibilities."""
        raise self._lacks("components")

    def share_gradients(self, data: Any, own: int, theta: np.ndarray) -> np.ndarray:
        """Of the mean chance of each component in one data set: (components, size)."""
        raise self._lacks("components")

    @property
    def title(self) -> str:
        return repr(self.model)

    def names_of_components(self, theta: np.ndarray) -> list:
        """Those that all these fits have: numbers, unless the data name them."""
        raise self._lacks("components")

    def impute(self, theta: np.ndarray, data: Mapping[str, Any]) -> Any:
        raise self._lacks("gaps to impute")

    def values_by_name(self, theta: np.ndarray) -> dict[str, float]:
        return dict(zip(self.layout.names, theta[self.layout.shown].tolist(), strict=True))

    def with_names(self, values: AnyNamed) -> AnyNamed:
        values.source = type(self).__name__, self.shape()
        return values

    def in_own_order(self, params: Any) -> Any:
        """Parameters, rearranged if they know that they are for the same columns in another order."""
        return params

    def maximise(self, counts: Any) -> dict[str, Any]:
        """The M step on a user's expected counts."""
        if not isinstance(counts, Mapping) or set(counts) != set(self.count_places):
            raise ValueError(
                f"counts must be a dict with the keys {brief(list(self.count_places))}, as e_step gives it"
            )
        expected = np.zeros(self.space.size + 1)  # the last entry takes any padding
        for key, places in self.count_places.items():
            values = numeric(counts[key], f"counts[{key!r}]").astype(float)
            if values.shape != places.shape:
                raise ValueError(f"counts[{key!r}] must have shape {places.shape}, not {values.shape}")
            if (bad := ~((values >= 0) & (values < 1e300))).any():
                raise ValueError(f"counts[{key!r}] must be finite and not negative, but has {brief(values[bad][0])}")
            expected[places] = values
        theta = self.space.normalise(expected[:-1], self.space.pseudocount)
        return self.with_names(Named(self.layout.to_params(theta)))

    def entropy(self, data: Any, theta: np.ndarray) -> tuple[float, float]:
        """That of one data set's responsibilities, and the most that it could be."""
        raise self._lacks("components")

    def classification(self, data: Any, theta: np.ndarray) -> np.ndarray:
        raise self._lacks("components")

    def naming_columns(self, theta: np.ndarray) -> dict[str, Any]:
        """What each parameter belongs to, beyond its name."""
        return {}

    def describe(
        self, theta: np.ndarray, errors: np.ndarray | None, remarks: np.ndarray, shares: Any, most_rows: int
    ) -> tuple[list[Table], list[str]]:
        """Tables of one fit, with at most `most_rows` rows in all, and notes on what they leave out.

        `shares` has those of any components, and their errors.
        """
        shown, n_more = self.layout.shown[:most_rows], len(self.layout.shown) - most_rows
        table: list[tuple[str, Any]] = [("parameter", self.layout.names[:most_rows]), ("estimate", theta[shown])]
        table += [] if errors is None else [("stderr", errors[shown])]
        table += [("note", remarks[shown])] * any(remarks[shown])
        return [table], [f"{n_more:,} more parameters are left out."] * (n_more > 0)

    # Storage. See docs/storage.md.

    def shape(self) -> dict[str, Any]:
        """What the data told of the parameters, from which the model's `_problem_of` makes this problem again."""
        return {}

    def to_arrays(self, data: Any) -> dict[str, np.ndarray]:
        raise self._lacks("stored form")

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> Any:
        raise self._lacks("stored form")

    def _lacks(self, what: str) -> TypeError:
        return TypeError(f"a {type(self.model).__name__} has no {what}")
