"""The public model of dice."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.counts.tables import check_stray_counts, read_table
from fastem.families.multinomial.family import Multinomial
from fastem.families.multinomial.values import face_reader
from fastem.hints import DesignOptions, MixtureOptions, ParamsLike, RowOptions, Seed, Simulated, TableLike
from fastem.inputs.chunks import Chunks
from fastem.inputs.keywords import spelled_out
from fastem.inputs.lazy_sets import LazySets
from fastem.mixture.rows.values import ValueReader
from fastem.models.base import Expectation
from fastem.models.mixture import MixtureModel, profiles_in
from fastem.problem.options import Keywords
from fastem.problem.params import Shape
from fastem.results.fit import Fit, Fits


@dataclass(frozen=True, repr=False, eq=False)
class MultinomialMixture(MixtureModel):
    """Rows that count the faces of one of several unknown dice. Rows may have different totals.

    A fit's `params` has "weights" (K,) and "probs" (K, D).

    Parameters
    ----------
    n_components : int
        K, the number of dice.
    fixed : dict, optional
        Values to hold constant, keyed like `params`. NaN stays free.
    equal : dict, optional
        Whole numbers shaped like "probs". Entries with the same number are one parameter, and -1 is untied.
    pseudocount : float, default 0
        Added to every expected count.
    """

    _kind, _keys = "Dice", ("probs",)

    @spelled_out
    def fit(self, counts: TableLike, **options: Unpack[MixtureOptions]) -> Fit:
        """Find the highest maximum of the likelihood.

        Parameters
        ----------
        counts : array_like, data frame or sparse matrix of shape (N, D)
            How often each face came up in each row.
        **options

        Returns
        -------
        Fit

        Examples
        --------
        >>> fit = fastem.MultinomialMixture(2).fit([[18, 1, 1], [16, 3, 1], [17, 2, 1], [2, 2, 16]])
        >>> fit.params["weights"].round(2)
        array([0.75, 0.25])
        """
        return self._fit(Fit, options, counts=counts)

    @spelled_out
    def fit_many(self, counts: TableLike, **options: Unpack[MixtureOptions]) -> Fits:
        """`fit` for each of many data sets.

        Parameters
        ----------
        counts : array_like of shape (replicates, N, D), or a list of tables
            How often each face came up in each row.
        **options

        Returns
        -------
        Fits
        """
        return self._fit(Fits, options, counts=counts)

    @spelled_out
    def e_step(self, params: ParamsLike, counts: TableLike, **rows: Unpack[RowOptions]) -> Expectation:
        """One E step.

        Parameters
        ----------
        params : dict
            Where to take it. "weights" default to equal.
        counts : array_like, data frame or sparse matrix of shape (N, D)
            How often each face came up in each row.
        **rows

        Returns
        -------
        Expectation
            The log-likelihood, responsibilities and expected counts.
        """
        return self._e_step(params, rows, counts=counts)

    @overload
    def simulate(
        self,
        params: ParamsLike,
        n: int,
        *,
        tosses: TableLike,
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
        tosses: TableLike,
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
        tosses: TableLike,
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
        tosses : int or array_like of shape (n,)
            Of each row.
        n_replicates : int, optional
            If given, the result has a leading axis of this many data sets. So may any of `params`.
        dtype : dtype, default np.int32
            Of the result.
        return_labels : bool, default False
            Whether to return each row's component too.
        seed : int, SeedSequence, Generator or None
            For the draws.
        **design

        Returns
        -------
        counts : ndarray of shape (n, D)
        labels : ndarray of shape (n,)
            Only with `return_labels`.
        """
        return self._simulate(params, n, n_replicates, dtype, return_labels, seed, tosses=tosses, **design)

    def _families(self, shape: Shape) -> list[Multinomial]:
        return [Multinomial(shape)]

    def _read_values(self, data: Keywords, many: bool, n_threads: int | None) -> tuple[Shape, list[ValueReader]]:
        stack, counts, names = read_table(data["counts"], many, None)
        reader = face_reader(stack, counts)
        check_stray_counts(stack, counts, names)
        return {"items": names or range(counts.shape[1])}, [reader]

    def _shape_of_chunks(self, chunks: Chunks | LazySets, sizes: tuple[int, ...], data: Keywords, many: bool) -> Shape:
        has_columns = len(sizes) > (2 if many else 1)
        return {"items": range(sizes[-1] if has_columns else 1)}

    def _shape_for(self, values: Mapping[str, object], name: str) -> Shape:
        return {"items": range(profiles_in(values, "probs", name, "components, faces").shape[1])}
