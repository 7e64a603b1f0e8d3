"""Latent classes: a mixture of independent categorical items, any of which may be missing."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.categorical.categories import Categories, by_item, check_categories, check_found, check_missing
from fastem.families.categorical.completion import completed
from fastem.families.categorical.family import Categorical
from fastem.families.categorical.ratings import Ratings, are_ratings
from fastem.families.categorical.reader import item_reader, item_values
from fastem.families.categorical.responses import MOST_CATEGORIES
from fastem.families.categorical.stray import check_stray, stray_spellings
from fastem.hints import (
    CategoriesLike,
    DesignOptions,
    MissingLike,
    MixtureOptions,
    ParamsLike,
    RowOptions,
    Seed,
    Simulated,
    TableLike,
)
from fastem.inputs.checks import NothingToFitError, numeric
from fastem.inputs.chunks import Chunks
from fastem.inputs.keywords import spelled_out
from fastem.inputs.lazy_sets import LazySets
from fastem.inputs.levels import in_order
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.values import ValueReader
from fastem.models.base import Expectation
from fastem.models.mixture import MixtureModel, profiles_in
from fastem.problem.options import Keywords
from fastem.problem.params import Shape
from fastem.results.fit import Fit, Fits


@dataclass(frozen=True, repr=False, eq=False)
class LatentClass(MixtureModel):
    """Rows of categorical items, independent within each of several unknown classes.

    A fit's `params` has "weights" (K,) and "probs" (K, J, C), zero past an item's own categories. NaN, None, null, a
    masked entry and a blank string are gaps. A row with gaps is used, never dropped.

    Parameters
    ----------
    n_components : int
        K, the number of classes.
    categories : list, list of lists or dict, optional
        Those of all items, of each, or of some by column. By default they are an item's distinct values, sorted.
    missing : value, list or dict, optional
        What else marks a gap: in all columns, or in some by column.
    fixed : dict, optional
        Values to hold constant, keyed like `params`. NaN stays free.
    equal : dict, optional
        Whole numbers shaped like "probs". Entries with the same number are one parameter, and -1 is untied.
    pseudocount : float, default 0
        Added to every expected count.
    """

    categories: CategoriesLike | None = None
    missing: MissingLike | None = None

    _kind, _keys = "Classes", ("probs",)

    def __post_init__(self) -> None:
        super().__post_init__()
        markers = check_missing(self.missing)
        self._set("missing", markers[0] if isinstance(markers, tuple) and len(markers) == 1 else markers or None)
        if self.categories is not None:
            self._set("categories", check_categories(self.categories, markers))

    @spelled_out
    def fit(self, responses: TableLike, **options: Unpack[MixtureOptions]) -> Fit:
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
    def fit_many(self, responses: TableLike, **options: Unpack[MixtureOptions]) -> Fits:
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
    def e_step(self, params: ParamsLike, responses: TableLike, **rows: Unpack[RowOptions]) -> Expectation:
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
        **design: Unpack[DesignOptions],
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
        **design: Unpack[DesignOptions],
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
        **design: Unpack[DesignOptions],
    ) -> Simulated | tuple[Simulated, Simulated]:
        """Draw data from the model.

        Parameters
        ----------
        params : dict
            The true parameters. "weights" default to equal.
        n : int
            The number of rows.
        n_replicates : int, optional
            If given, the result has a leading axis of this many data sets.
        dtype : dtype, default np.int32
            Of the result.
        return_labels : bool, default False
            Whether to return each row's component too.
        seed : int, SeedSequence, Generator or None
            For the draws.
        **design

        Returns
        -------
        responses : ndarray of shape (n, J)
            The categories of the model, or of the fit that `params` are from (as objects, unless `dtype` holds
            them all), or else 0, 1, ...
        labels : ndarray of shape (n,)
            Only with `return_labels`.
        """
        return self._simulate(params, n, n_replicates, dtype, return_labels, seed, **design)

    @property
    def _markers(self) -> tuple:
        markers = check_missing(self.missing)
        return markers if isinstance(markers, tuple) else ()

    def _listed(self, items: Sequence) -> list[tuple]:
        """Each item's categories, or nothing where the data are to tell."""
        return by_item(self.categories, items, "categories")

    def _families(self, shape: Shape) -> list[Categorical]:
        return [Categorical(shape, self.missing)]

    def _mixture_of(self, shape: Shape) -> Mixture:
        mixture = super()._mixture_of(shape)
        if not are_ratings(mixture, shape["categories"]):
            return mixture
        return Mixture(self, [Ratings(shape, self.missing)], mixture.membership, mixture.component_names)

    def _known_shape(self, values: object) -> Shape | None:
        """Not if this model lists other categories, or other columns."""
        if shape := super()._known_shape(values):
            with contextlib.suppress(ValueError):
                pairs = zip(self._listed(shape["items"]), shape["categories"], strict=True)
                if all(own in ((), theirs) for own, theirs in pairs):
                    return shape
        return None

    def _read_values(self, data: Keywords, many: bool, n_threads: int | None) -> tuple[Shape, list[ValueReader]]:
        values = item_values(data["responses"], self.missing, data.get("sample_weight"), many, n_threads)
        names = values.responses.names
        items = names or range(values.responses.raw.shape[1])
        listed = self._listed(items)
        if not all(listed):
            check_stray(values, listed)
        found = check_found(values.categories(listed), names)
        categories = completed(found, listed, values.responses.declared, self._tie_numbers(), names)
        reader = item_reader(values, categories)
        reader.cautions = stray_spellings(values, listed)
        return {"items": items, "categories": categories}, [reader]

    def _chunk_categories(self, data: Keywords, many: bool) -> Categories | None:
        try:
            values = item_values(data["responses"], self.missing, data["sample_weight"], many)
        except NothingToFitError:
            return None
        return values.categories(self._listed(range(values.responses.raw.shape[1])))

    def _shape_of_chunks(self, chunks: Chunks | LazySets, sizes: tuple[int, ...], data: Keywords, many: bool) -> Shape:
        listed = self._listed(range(sizes[-1]))
        if all(listed):
            return {"items": None, "categories": listed}
        found = [each for each in chunks.gather(self._chunk_categories, many) if each is not None]
        merged = tuple(in_order({value for each in found for value in each[j]}) for j in range(sizes[-1]))
        check_found(merged, None)
        # Surveyed once more, as one small table, for spellings that differ only between chunks.
        examples = np.array([[own[i % len(own)] for own in merged] for i in range(max(map(len, merged)))], object)
        surveyed = item_values(examples, self.missing).categories(listed)
        return {"items": None, "categories": completed(surveyed, listed, {}, self._tie_numbers(), None)}

    def _tie_numbers(self) -> np.ndarray | None:
        return None if self.equal is None else numeric(self.equal["probs"], "equal['probs']")

    def _shape_for(self, values: Mapping[str, object], name: str) -> Shape:
        """Without `categories`, they are 0, 1, ... up to each item's last that any class can have."""
        probs = profiles_in(values, "probs", name, "components, items, categories", "components, binary items")
        used = (probs != 0).any(axis=0) if probs.ndim > 2 else np.ones((probs.shape[1], 2), bool)
        if used.shape[1] > MOST_CATEGORIES:
            raise ValueError(f"{name}['probs'] has {used.shape[1]:,} categories; the limit is {MOST_CATEGORIES}")
        sizes = used.shape[1] - used[:, ::-1].argmax(axis=1)
        if sizes.max() < used.shape[1]:
            sizes[:] = used.shape[1]
        items: Sequence = range(len(sizes))
        if isinstance(self.categories, dict) and not all(str(key).isdecimal() for key in self.categories):
            items = list(self.categories)
        if len(items) != len(sizes):
            raise ValueError(f"{name}['probs'] has {len(sizes)} items, so categories must name them all, in order")
        categories = [own or range(size) for own, size in zip(self._listed(items), sizes, strict=True)]
        return {"items": items, "categories": categories}
