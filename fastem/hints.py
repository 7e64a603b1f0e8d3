"""The types of what public calls take and give."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Literal, Protocol, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Booleans = NDArray[np.bool_]
type Texts = NDArray[np.str_]
type Simulated = NDArray[Any]  # of the `dtype` that was asked for

type Seed = int | np.random.SeedSequence | np.random.Generator | None
type Category = str | int | float | bool
# A Mapping's key type must match exactly, so with `Hashable` keys these would refuse a dict[str, ...].
type CategoriesLike = Sequence[Category] | Sequence[Sequence[Category]] | Mapping[Any, Sequence[Category]]
type MissingLike = Category | Sequence[Category] | Mapping[Any, Category | Sequence[Category]]
type FamiliesLike = str | Mapping[Any, str]
type ParamsLike = Mapping[str, object]  # keyed like `params`, with numbers or arrays of them


class Frame(Protocol):
    """A data frame of pandas, Polars or another library that Narwhals reads."""

    @property
    def columns(self) -> object: ...


class Sparse(Protocol):
    """A matrix or an array of `scipy.sparse`."""

    def tocsr(self) -> object: ...


type TableLike = ArrayLike | Sequence[object] | Frame | Sparse
type CountsLike = TableLike | Mapping[str, object]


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


class DesignOptions(TypedDict, total=False):
    """What a row's chances of a mixture's components can depend on."""

    groups: TableLike | None
    covariates: CountsLike | None


class WeightOptions(TypedDict, total=False):
    """How much each row counts."""

    sample_weight: TableLike | None
    weight_type: Literal["frequency", "sampling"] | None


class SurveyOptions(WeightOptions, total=False):
    """How a survey's rows were drawn."""

    clusters: TableLike | None
    strata: TableLike | None


class RowOptions(WeightOptions, DesignOptions, total=False):
    """What a mixture's rows can have beside their values."""

    labels: TableLike | None


class MixtureOptions(RowOptions, SurveyOptions, FitOptions, total=False):
    """The keywords of a mixture's `fit` and `fit_many`."""


class VaryingOptions(TypedDict, total=False):
    """What latent classes can have with groups."""

    varying: bool | Collection[Hashable] | None


class ItemOptions(MixtureOptions, VaryingOptions, total=False):
    """The keywords of their `fit` and `fit_many`."""


class ItemRows(RowOptions, VaryingOptions, total=False):
    """Those of their `e_step`."""


class ItemDesign(DesignOptions, VaryingOptions, total=False):
    """Those of their `simulate`."""


class PredictorOptions(TypedDict, total=False):
    """What one column of coins or counts can have."""

    predictors: CountsLike | None
    units: TableLike | None


class OneColumnOptions(MixtureOptions, PredictorOptions, total=False):
    """The keywords of `fit` and `fit_many` for coins and counts."""


class OneColumnRows(RowOptions, PredictorOptions, total=False):
    """Those of their `e_step`."""


class OneColumnDesign(DesignOptions, PredictorOptions, total=False):
    """Those of their `simulate`."""


class SampleSizeOptions(RunningOptions, OneColumnDesign, VaryingOptions, total=False):
    """What all replicates of `sample_size` share, and where they run."""

    tosses: TableLike | None
    exposure: TableLike | None


class StudyOptions(SolverOptions, SampleSizeOptions, total=False):
    """The same for a study, and how they are fitted."""


class NamedData(PredictorOptions, total=False):
    """A mixture's data, under the name that its `fit` has for them."""

    heads: TableLike
    counts: TableLike
    responses: TableLike
    exposure: TableLike


class NewRows(NamedData, DesignOptions, total=False):
    """The keywords of rows to predict."""


class WeightedRows(NewRows, total=False):
    """Those of rows to give BCH weights."""

    sample_weight: TableLike | None


class RegressionRows(NamedData, SurveyOptions, total=False):
    """The keywords of rows to regress membership on."""

    groups: TableLike | None


class OutcomeRows(NewRows, SurveyOptions, total=False):
    """The keywords of rows that have an outcome."""


class SelectOptions(NamedData, ItemOptions, total=False):
    """The keywords of a mixture and of its `fit`."""

    tosses: TableLike
    fixed: ParamsLike | None
    equal: ParamsLike | None
    pseudocount: float
    categories: CategoriesLike | None
    missing: MissingLike | None
    families: FamiliesLike | None
    overdispersed: bool
