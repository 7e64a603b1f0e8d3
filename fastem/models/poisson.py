"""The public model of Poisson counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.counts.tables import check_stray_counts
from fastem.families.glm.family import glm
from fastem.families.glm.responses import COUNTS
from fastem.families.poisson.family import Poisson
from fastem.families.poisson.reading import checked_exposure, read_counts
from fastem.families.poisson.values import event_reader
from fastem.hints import OneColumnDesign, OneColumnOptions, OneColumnRows, ParamsLike, Seed, Simulated, TableLike
from fastem.inputs.chunks import Chunks
from fastem.inputs.keywords import spelled_out
from fastem.inputs.lazy_sets import LazySets
from fastem.mixture.family import Family
from fastem.mixture.rows.values import ValueReader
from fastem.models.base import Expectation
from fastem.models.mixture import profiles_in
from fastem.models.one_column import OneColumnModel
from fastem.problem.options import Keywords
from fastem.problem.params import Shape
from fastem.results.fit import Fit, Fits


@dataclass(frozen=True, repr=False, eq=False)
class PoissonMixture(OneColumnModel):
    """Counts of events, at the rates of one of several unknown components, within which they are independent.

    A fit's `params` has "weights" (K,) and "rates", (K,) or (K, J), for one unit of exposure and in rising order of
    their total. `fixed={"rates": [0, nan]}` is the zero-inflated model. With `predictors=`, "effects" (K, 1 + P) on the
    log scale take the place of "rates", with the intercept first. A component whose rate is fixed keeps that rate.

    Parameters
    ----------
    n_components : int
        K, the number of components.
    overdispersed : bool, default False
        Whether each row has a rate of its own, from its component's gamma distribution. A count is then negative
        binomial, with variance μ + αμ², and "dispersions" (K,) is α.
    fixed : dict, optional
        Values to hold constant, keyed like `params`. NaN stays free.
    equal : dict, optional
        Whole numbers, keyed and shaped like `params`. Entries with the same number are one parameter, and -1 is
        untied. True ties all components, and for "effects" their slopes.
    pseudocount : float, default 0
        Added to every expected count, and to each rate's exposure.
    """

    _kind, _keys, _response = "Rates", ("rates", "effects", "dispersions"), COUNTS

    @spelled_out
    def fit(self, counts: TableLike, exposure: TableLike = 1, **options: Unpack[OneColumnOptions]) -> Fit:
        """Find the highest maximum of the likelihood.

        Parameters
        ----------
        counts : array_like, data frame or sparse matrix of shape (N,) or (N, J)
            Each row's events.
        exposure : float or array_like of shape (N,), default 1
            The time, area or population that each row was counted in.
        **options

        Returns
        -------
        Fit

        Examples
        --------
        >>> fit = fastem.PoissonMixture(2).fit(range(10), sample_weight=[162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
        >>> fit.params["rates"].round(3)
        array([1.256, 2.663])
        """
        return self._fit(Fit, options, counts=counts, exposure=exposure)

    @spelled_out
    def fit_many(self, counts: TableLike, exposure: TableLike = 1, **options: Unpack[OneColumnOptions]) -> Fits:
        """`fit` for each of many data sets.

        Parameters
        ----------
        counts : array_like of shape (replicates, N) or (replicates, N, J), or a list of data sets
            Each row's events.
        exposure : float or array_like, default 1
            (replicates, N), or (N,) for all replicates, or (replicates, 1).
        **options

        Returns
        -------
        Fits
        """
        return self._fit(Fits, options, counts=counts, exposure=exposure)

    @spelled_out
    def e_step(
        self, params: ParamsLike, counts: TableLike, exposure: TableLike = 1, **rows: Unpack[OneColumnRows]
    ) -> Expectation:
        """One E step.

        Parameters
        ----------
        params : dict
            Where to take it. "weights" default to equal.
        counts : array_like, data frame or sparse matrix of shape (N,) or (N, J)
            Each row's events.
        exposure : float or array_like of shape (N,), default 1
            The time, area or population that each row was counted in.
        **rows

        Returns
        -------
        Expectation
            The log-likelihood, responsibilities and expected counts, which include each component's "exposure".
        """
        return self._e_step(params, rows, counts=counts, exposure=exposure)

    @overload
    def simulate(
        self,
        params: ParamsLike,
        n: int,
        *,
        exposure: TableLike = 1,
        n_replicates: int | None = None,
        dtype: DTypeLike = np.int32,
        return_labels: Literal[False] = False,
        seed: Seed = None,
        **design: Unpack[OneColumnDesign],
    ) -> Simulated: ...

    @overload
    def simulate(
        self,
        params: ParamsLike,
        n: int,
        *,
        exposure: TableLike = 1,
        n_replicates: int | None = None,
        dtype: DTypeLike = np.int32,
        return_labels: Literal[True],
        seed: Seed = None,
        **design: Unpack[OneColumnDesign],
    ) -> tuple[Simulated, Simulated]: ...

    @spelled_out
    def simulate(
        self,
        params: ParamsLike,
        n: int,
        *,
        exposure: TableLike = 1,
        n_replicates: int | None = None,
        dtype: DTypeLike = np.int32,
        return_labels: bool = False,
        seed: Seed = None,
        **design: Unpack[OneColumnDesign],
    ) -> Simulated | tuple[Simulated, Simulated]:
        """Draw data from the model.

        Parameters
        ----------
        params : dict
            The true parameters. "weights" default to equal.
        n : int
            The number of rows.
        exposure : float or array_like of shape (n,), default 1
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
        counts : ndarray of shape (n,) or (n, J)
        labels : ndarray of shape (n,)
            Only with `return_labels`.
        """
        return self._simulate(params, n, n_replicates, dtype, return_labels, seed, exposure=exposure, **design)

    def _families(self, shape: Shape) -> list[Family]:
        self._refuse_columns(shape, len(shape.get("items") or ()))
        return [glm(COUNTS, self.overdispersed, shape) if self._is_glm(shape) else Poisson(shape)]

    def _read_values(self, data: Keywords, many: bool, n_threads: int | None) -> tuple[Shape, list[ValueReader]]:
        stack, counts, items = read_counts(data["counts"], many, None)
        exposure = checked_exposure(data["exposure"], stack, counts)
        reader = event_reader(stack, counts, exposure)
        check_stray_counts(stack, counts, None if items is None else list(items))
        self._refuse_columns(data, counts.shape[1])
        shape = {"items": items, "needs_exposure": not (isinstance(exposure, float) and exposure == 1)}
        return self._as_glm(shape, reader, data)

    def _shape_of_chunks(self, chunks: Chunks | LazySets, sizes: tuple[int, ...], data: Keywords, many: bool) -> Shape:
        has_columns = len(sizes) > (2 if many else 1)
        needs_exposure = np.iterable(data["exposure"]) or data["exposure"] != 1
        return {"items": range(sizes[-1]) if has_columns else None, "needs_exposure": bool(needs_exposure)}

    def _shape_for(self, values: Mapping[str, object], name: str) -> Shape:
        if "effects" in values:
            return self._shape_of_effects(values, name)
        rates = profiles_in(values, "rates", name, "components", "components, columns")
        return {"items": range(rates.shape[1]) if rates.ndim > 1 else None}
