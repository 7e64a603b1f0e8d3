"""Latent classes: a mixture of independent items, any of which may be missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.categorical.categories import check_categories
from fastem.families.categorical.ratings import Ratings, are_ratings
from fastem.hints import (
    CategoriesLike,
    FamiliesLike,
    ItemDesign,
    ItemOptions,
    ItemRows,
    MissingLike,
    ParamsLike,
    Seed,
    Simulated,
    TableLike,
)
from fastem.inputs.checks import numeric
from fastem.inputs.chunks import Chunks
from fastem.inputs.columns import one_column
from fastem.inputs.items import check_missing
from fastem.inputs.keywords import spelled_out
from fastem.inputs.lazy_sets import LazySets
from fastem.inputs.stack import Stack
from fastem.inputs.variation import asks_to_vary
from fastem.mixture.family import Family
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.values import ValueReader
from fastem.models.base import Expectation
from fastem.models.items import ItemSettings, check_families, families_of
from fastem.models.mixture import MixtureModel
from fastem.problem.options import Keywords
from fastem.problem.params import Shape
from fastem.results.fit import Fit, Fits


@dataclass(frozen=True, repr=False, eq=False)
class LatentClass(MixtureModel):
    """Rows of categorical, Gaussian or Poisson items, independent within each of several unknown classes.

    A fit's `params` has "weights" (K,), and for whichever kinds of item there are: "probs" (K, J, C), zero past an
    item's own categories; "means" and "variances" (K, J); and "rates" (K, J). NaN, None, null, a masked entry and a
    blank string are gaps. A row with gaps is used, never dropped.

    Parameters
    ----------
    n_components : int
        K, the number of classes.
    categories : list, list of lists or dict, optional
        Those of all items, of each, or of some by column. By default they are an item's distinct values, sorted.
    missing : value, list or dict, optional
        What else marks a gap: in all columns, or in some by column.
    families : str or dict, optional
        "categorical" (the default), "gaussian" or "poisson": for all columns, or for some by name or position.
    fixed : dict, optional
        Values to hold constant, keyed like `params`. NaN stays free.
    equal : dict, optional
        Whole numbers, keyed and shaped like `params`. Entries with the same number are one parameter, and -1 is
        untied. True makes each item's the same in all classes, as in `{"variances": True}`.
    pseudocount : float, default 0
        Added to every expected count. Means and variances have none.
    """

    categories: CategoriesLike | None = None
    missing: MissingLike | None = None
    families: FamiliesLike | None = field(default=None, kw_only=True)

    _kind, _keys = "Classes", ("probs", "means", "variances", "rates")

    def __post_init__(self) -> None:
        super().__post_init__()
        markers = check_missing(self.missing)
        self._set("missing", markers[0] if isinstance(markers, tuple) and len(markers) == 1 else markers or None)
        if self.categories is not None:
            self._set("categories", check_categories(self.categories, markers))
        self._set("families", check_families(self.families))

    @spelled_out
    def fit(self, responses: TableLike, **options: Unpack[ItemOptions]) -> Fit:
        """Find the highest maximum of the likelihood.

        Parameters
        ----------
        responses : array_like or data frame of shape (N, J)
            A row for each case, and a column for each item.
        **options

        Returns
        -------
        Fit

        Examples
        --------
        >>> truth = {"weights": [0.7, 0.3], "probs": [[[0.9, 0.1]] * 5, [[0.2, 0.8]] * 5]}
        >>> model = fastem.LatentClass(2)
        >>> model.fit(model.simulate(truth, 5000, seed=1)).params["weights"].round(1)
        array([0.7, 0.3])
        """
        return self._fit(Fit, options, responses=responses)

    @spelled_out
    def fit_many(self, responses: TableLike, **options: Unpack[ItemOptions]) -> Fits:
        """`fit` for each of many data sets.

        Parameters
        ----------
        responses : array_like of shape (replicates, N, J), or a list of tables
            The data sets, which share their categories.
        **options

        Returns
        -------
        Fits
        """
        return self._fit(Fits, options, responses=responses)

    @spelled_out
    def e_step(self, params: ParamsLike, responses: TableLike, **rows: Unpack[ItemRows]) -> Expectation:
        """One E step.

        Parameters
        ----------
        params : dict
            Where to take it. "weights" default to equal.
        responses : array_like or data frame of shape (N, J)
            A row for each case, and a column for each item.
        **rows

        Returns
        -------
        Expectation
            The log-likelihood, responsibilities and expected counts.
        """
        return self._e_step(params, rows, responses=responses)

    @overload
    def simulate(
        self,
        params: ParamsLike,
        n: int,
        *,
        n_replicates: int | None = None,
        dtype: DTypeLike = np.int32,
        return_labels: Literal[False] = False,
        seed: Seed = None,
        **design: Unpack[ItemDesign],
    ) -> Simulated: ...

    @overload
    def simulate(
        self,
        params: ParamsLike,
        n: int,
        *,
        n_replicates: int | None = None,
        dtype: DTypeLike = np.int32,
        return_labels: Literal[True],
        seed: Seed = None,
        **design: Unpack[ItemDesign],
    ) -> tuple[Simulated, Simulated]: ...

    @spelled_out
    def simulate(
        self,
        params: ParamsLike,
        n: int,
        *,
        n_replicates: int | None = None,
        dtype: DTypeLike = np.int32,
        return_labels: bool = False,
        seed: Seed = None,
        **design: Unpack[ItemDesign],
    ) -> Simulated | tuple[Simulated, Simulated]:
        """Draw data from the model.

        Parameters
        ----------
        params : dict
            The true parameters. "weights" default to equal.
        n : int
            The number of rows.
        n_replicates : int, optional
            If given, the result has a leading axis of this many data sets. So may any of `params`.
        dtype : dtype, default np.int32
            Of the result. With Gaussian items, float64 stands in for any type of whole numbers.
        return_labels : bool, default False
            Whether to return each row's component too.
        seed : int, SeedSequence, Generator or None
            For the draws.
        **design

        Returns
        -------
        responses : ndarray of shape (n, J)
            The categories of the model, or of the fit that `params` are from (as objects, unless `dtype` holds
            them all), or else 0, 1, ... Columns that `families` names come first, unless `params` are a fit's.
        labels : ndarray of shape (n,)
            Only with `return_labels`.
        """
        return self._simulate(params, n, n_replicates, dtype, return_labels, seed, **design)

    @property
    def _markers(self) -> tuple:
        markers = check_missing(self.missing)
        return markers if isinstance(markers, tuple) else ()

    @property
    def _items(self) -> ItemSettings:
        numbers = (self.equal or {}).get("probs")
        ties = None if numbers is None else numeric(numbers, "equal['probs']")
        return ItemSettings(self.categories, self.missing, self.families, ties)

    def _families(self, shape: Shape) -> Sequence[Family]:
        return families_of(shape, self.missing)

    def _mixture_of(self, shape: Shape) -> Mixture:
        mixture = super()._mixture_of(shape)
        if not are_ratings(mixture, shape.get("categories", ())):
            return mixture
        return Mixture(self, [Ratings(shape, self.missing)], mixture.membership, mixture.component_names)

    def _known_shape(self, values: object) -> Shape | None:
        shape = super()._known_shape(values)
        return shape if shape and self._items.allow(shape) else None

    def _read_values(self, data: Keywords, many: bool, n_threads: int | None) -> tuple[Shape, list[ValueReader]]:
        shape, readers = self._items.read(data, many, n_threads)
        return self._items.read_by_group(shape, readers, data) if asks_to_vary(data) else (shape, readers)

    def _shape_to_draw(self, params: object, name: str, keywords: Keywords, stack: Stack) -> Shape:
        if self._known_shape(params) is not None or not isinstance(params, Mapping) or not asks_to_vary(keywords):
            return {}
        groups = one_column(keywords["groups"], "groups", stack).labels()[1]
        return self._items.shape_for({**(self.fixed or {}), **params}, name, keywords["varying"], groups)

    def _shape_of_chunks(self, chunks: Chunks | LazySets, sizes: tuple[int, ...], data: Keywords, many: bool) -> Shape:
        return self._items.shape_of_chunks(chunks, sizes[-1], many)

    def _shape_for(self, values: Mapping[str, object], name: str) -> Shape:
        return self._items.shape_for(values, name)
