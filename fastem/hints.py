"""The types of what public calls take and give."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Booleans: TypeAlias = NDArray[np.bool_]
Texts: TypeAlias = NDArray[np.str_]
Simulated: TypeAlias = NDArray[Any]  # of the `dtype` that was asked for

Seed: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None
Category: TypeAlias = str | int | float | bool
ParamsLike: TypeAlias = Mapping[str, object]  # keyed like `params`, with numbers or arrays of them


class Frame(Protocol):
    """A data frame of pandas, Polars or another library that Narwhals reads."""

    @property
    def columns(self) -> object: ...


TableLike: TypeAlias = ArrayLike | Sequence[object] | Frame
CountsLike: TypeAlias = TableLike | Mapping[str, object]


class RunningOptions(TypedDict, total=False):
    """Where work runs, and how it shows."""

    n_threads: int | None
    progress: bool | None
    executor: Executor | None


class SolverOptions(RunningOptions, total=False):
    """How a fit is searched for, but for the seed."""

    method: Literal["auto", "em", "hard"]
    init: ParamsLike | None
    n_starts: int | None
    tol: float
    max_iter: int
    trace: bool


class FitOptions(SolverOptions, total=False):
    """The options of `fit` and `fit_many`."""

    seed: Seed


class RowOptions(TypedDict, total=False):
    """What a mixture's rows can have beside their values."""

    sample_weight: TableLike | None
    weight_type: Literal["frequency", "sampling"] | None
    labels: TableLike | None


class MixtureOptions(RowOptions, FitOptions, total=False):
    """The keywords of a mixture's `fit` and `fit_many`."""


class NamedData(TypedDict, total=False):
    """A mixture's data, under the name that its `fit` has for them."""

    heads: TableLike
    counts: TableLike
    responses: TableLike


class SelectOptions(NamedData, MixtureOptions, total=False):
    """The keywords of a mixture and of its `fit`."""

    tosses: TableLike
    fixed: ParamsLike | None
    pseudocount: float
    categories: Sequence[Sequence[Category]] | None
    missing: Category | Sequence[Category] | None
