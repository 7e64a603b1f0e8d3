"""Latent classes: a mixture of independent categorical items, any of which may be missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack, cast, overload

import numpy as np
from numpy.typing import DTypeLike

from fastem.hints import Category, MixtureOptions, ParamsLike, RowOptions, Seed, Simulated, TableLike
from fastem.inputs.checks import NothingToFitError, holds
from fastem.inputs.chunks import Chunks
from fastem.inputs.keywords import spelled_out
from fastem.models.base import Expectation
from fastem.models.items.categories import (
    Categories,
    ItemValues,
    check_categories,
    check_found,
    check_missing,
    in_order,
)
from fastem.models.items.problem import Classes
from fastem.models.items.responses import MOST_CATEGORIES, read_responses
from fastem.models.items.stray import check_stray
from fastem.models.mixture.model import Mixture
from fastem.models.mixture.reader import RowReader
from fastem.models.mixture.simulation import row_sampler, simulate_rows, simulation_shape
from fastem.parallel.workers import Workers
from fastem.results.fit import Fit, Fits
from fastem.solver.layout import ShapeError, shape_behind


@dataclass(frozen=True, repr=False, eq=False)
class LatentClass(Mixture):
    """Rows of categorical items, independent within each of several unknown classes.

    A fit's `params` has "weights" (K,) and "probs" (K, J, C), zero past an item's own categories. NaN, None, null, a
    masked entry and a blank string are gaps. A row with gaps is used, never dropped.

    Parameters
    ----------
    n_components : int
        K, the number of classes.
    categories : list of lists, optional
        Each item's categories. By default they are its distinct values, sorted.
    missing : value or list, optional
        What else marks a gap.
    fixed : dict, optional
        Values to hold constant, keyed like `params`. NaN stays free.
    pseudocount : float, default 0
        Added to every expected count.
    """

    categories: Sequence[Sequence[Category]] | None = None
    missing: Category | Sequence[Category] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        markers = check_missing(self.missing)
        self._set("missing", markers[0] if len(markers) == 1 else markers or None)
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
        try:
            return self._e_step(params, rows, responses=responses)
        except ShapeError as error:
            if self.categories is None:
                error.add_note("The categories were taken from responses. If it lacks some, list them in categories=.")
            raise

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
    ) -> tuple[Simulated, Simulated]: ...

    def simulate(
        self,
        params: ParamsLike,
        n: int,
        *,
        n_replicates: int | None = None,
        dtype: DTypeLike = np.int32,
        return_labels: bool = False,
        seed: Seed = None,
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

        Returns
        -------
        responses : ndarray of shape (n, J)
            The categories of the model, or of the fit that `params` are from (as objects, unless `dtype` holds
            them all), or else 0, 1, ...
        labels : ndarray of shape (n,)
            Only with `return_labels`.
        """
        problem, shape = self._problem_for(params, "params"), simulation_shape(n, n_replicates)
        label, dtype = problem.labeller(holds(dtype, int(problem.sizes.max()) - 1))
        no_gaps = np.zeros((1, len(problem.sizes)), bool)
        sampler = row_sampler(problem.sampler(problem.layout.to_theta(params, "params")), lambda rows: no_gaps, label)
        return simulate_rows(sampler, shape, (len(problem.sizes),), dtype, return_labels, seed)

    @property
    def _categories(self) -> Categories | None:
        return cast(Categories | None, self.categories)

    def _known_problem(self, values: Any) -> Classes | None:
        shape = shape_behind(values, Classes)
        return self._problem_of(shape) if shape and self.categories in (None, shape["categories"]) else None

    def _problem_of(self, shape: Mapping[str, Any]) -> Classes:
        return Classes(self, tuple(map(tuple, shape["categories"])), shape["items"])

    def _item_values(
        self,
        responses: Any,
        sample_weight: Any = None,
        many: bool = False,
        n_threads: int | None = None,
        wanted: tuple | None = None,
    ) -> ItemValues:
        workers = Workers(n_threads)
        read = read_responses(responses, many, wanted, workers)
        return ItemValues(read, check_missing(self.missing), read.stack.weights(sample_weight), workers)

    def _read(self, many: bool, n_threads: int | None, data: dict[str, Any]) -> tuple[Classes, RowReader]:
        values = self._item_values(data["responses"], data.get("sample_weight"), many, n_threads)
        names = values.responses.names
        if self.categories is None:
            check_stray(values)
        problem = Classes(self, self._categories or check_found(values.categories(), names), names)
        return problem, problem.reader_of(values).annotated(data, self.n_components)

    def _chunk_categories(self, data: dict[str, Any]) -> Categories | None:
        try:
            return self._item_values(data["responses"], data["sample_weight"]).categories()
        except NothingToFitError:
            return None

    def _problem_of_chunks(self, chunks: Chunks, shape: tuple[int, ...]) -> Classes:
        if self._categories is not None:
            return Classes(self, self._categories)
        found = [each for each in chunks.gather(self._chunk_categories) if each is not None]
        merged = tuple(in_order({value for each in found for value in each[j]}) for j in range(shape[-1]))
        # Surveyed once more, as one small table, for spellings that differ only between chunks.
        examples = np.array(
            [[own[i % len(own)] for own in check_found(merged, None)] for i in range(max(map(len, merged)))], object
        )
        return Classes(self, self._item_values(examples).categories())

    def _problem_for(self, values: Any, name: str) -> Classes:
        """Without `categories`, they are 0, 1, ... up to each item's last that any class can have."""
        if known := self._known_problem(values):
            return known
        used = (self._probs_of(values, name, 3) != 0).any(axis=0)
        if used.shape[1] > MOST_CATEGORIES:
            raise ValueError(f"{name}['probs'] has {used.shape[1]:,} categories; the limit is {MOST_CATEGORIES}")
        sizes = used.shape[1] - used[:, ::-1].argmax(axis=1)
        if sizes.max() < used.shape[1]:
            sizes[:] = used.shape[1]
        return Classes(self, self._categories or tuple(tuple(range(size)) for size in sizes))
