"""The public model of coins."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.glm.family import glm
from fastem.families.glm.responses import COINS
from fastem.families.multinomial.binomial import Binomial
from fastem.families.multinomial.coin_reader import CoinReader
from fastem.families.multinomial.coin_tables import has_columns, read_coins
from fastem.families.multinomial.coins import Coins
from fastem.hints import OneColumnDesign, OneColumnOptions, OneColumnRows, ParamsLike, Seed, Simulated, TableLike
from fastem.inputs.checks import numeric
from fastem.inputs.chunks import Chunks
from fastem.inputs.keywords import spelled_out
from fastem.inputs.lazy_sets import LazySets
from fastem.mixture.family import Family
from fastem.mixture.membership.learning import implied_membership
from fastem.mixture.rows.values import ValueReader
from fastem.models.base import Expectation
from fastem.models.one_column import OneColumnModel
from fastem.problem.options import Keywords
from fastem.problem.params import Shape
from fastem.results.fit import Fit, Fits


@dataclass(frozen=True, repr=False, eq=False)
class BinomialMixture(OneColumnModel):
    """Trials of tosses, each made with one of several unknown coins.

    A fit's `params` has "weights" (K,), how often each coin is used, and "probs" (K,), its probability of heads.
    Where each row has J columns of heads, a component has a coin for each, and "probs" is (K, J). With
    `predictors=`, "effects" (K, 1 + P) on the logit scale take its place, with the intercept first.

    Parameters
    ----------
    n_components : int
        K, the number of coins.
    overdispersed : bool, default False
        Whether each trial has a chance of its own, from its component's beta distribution. "probs" is then their mean,
        and "dispersions" (K,) the correlation ρ of two tosses in one trial.
    fixed : dict, optional
        Values to hold constant, keyed like `params`. NaN stays free.
    equal : dict, optional
        Whole numbers, keyed and shaped like `params`. Entries with the same number are one parameter, and -1 is
        untied. True ties all components, and for "effects" their slopes.
    pseudocount : float, default 0
        Added to every expected count.
    """

    _kind, _keys, _response = "Coins", ("probs", "effects", "dispersions"), COINS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fixed and not (self.equal or "effects" in self.fixed or has_columns(self.fixed.get("probs"), False)):
            self._problem_of(implied_membership(self.fixed, "fixed").shape())  # checks `fixed` at once

    @spelled_out
    def fit(self, heads: TableLike, tosses: TableLike, **options: Unpack[OneColumnOptions]) -> Fit:
        """Find the highest maximum of the likelihood.

        Parameters
        ----------
        heads : array_like of shape (N,), or a table (N, J), which may be sparse
            Each trial's number of heads.
        tosses : int or array_like
            Each trial's number of tosses: shaped like `heads`, or broadcast to that. 0 makes a gap.
        **options

        Returns
        -------
        Fit

        Examples
        --------
        >>> fit = fastem.BinomialMixture(2, fixed={"weights": [0.5, 0.5]}).fit([5, 9, 8, 4, 7], tosses=10)
        >>> fit.params["probs"].round(2)
        array([0.52, 0.8 ])
        """
        return self._fit(Fit, options, heads=heads, tosses=tosses)

    @spelled_out
    def fit_many(self, heads: TableLike, tosses: TableLike, **options: Unpack[OneColumnOptions]) -> Fits:
        """`fit` for each of many data sets.

        Parameters
        ----------
        heads : array_like of shape (replicates, N) or (replicates, N, J), or a list of data sets
            Each trial's number of heads.
        tosses : int or array_like
            Shaped like `heads`, or broadcast to that.
        **options

        Returns
        -------
        Fits
        """
        return self._fit(Fits, options, heads=heads, tosses=tosses)

    @spelled_out
    def e_step(
        self, params: ParamsLike, heads: TableLike, tosses: TableLike, **rows: Unpack[OneColumnRows]
    ) -> Expectation:
        """One E step.

        Parameters
        ----------
        params : dict
            Where to take it. "weights" default to equal.
        heads : array_like of shape (N,), or a table (N, J), which may be sparse
            Each trial's number of heads.
        tosses : int or array_like
            Each trial's number of tosses: shaped like `heads`, or broadcast to that. 0 makes a gap.
        **rows

        Returns
        -------
        Expectation
            The log-likelihood, responsibilities and expected counts. Their "probs" has a last axis: heads, tails.
        """
        return self._e_step(params, rows, heads=heads, tosses=tosses)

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
        **design: Unpack[OneColumnDesign],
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
        **design: Unpack[OneColumnDesign],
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
        **design: Unpack[OneColumnDesign],
    ) -> Simulated | tuple[Simulated, Simulated]:
        """Draw data from the model.

        Parameters
        ----------
        params : dict
            The true parameters. "weights" default to equal.
        n : int
            The number of rows.
        tosses : int or array_like
            Of each row, or broadcast to (n, J) if "probs" is (K, J).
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
        heads : ndarray of shape (n,) or (n, J)
        labels : ndarray of shape (n,)
            Only with `return_labels`.
        """
        return self._simulate(params, n, n_replicates, dtype, return_labels, seed, tosses=tosses, **design)

    def _families(self, shape: Shape) -> list[Family]:
        self._refuse_columns(shape, len(shape.get("items") or ()))
        if self._is_glm(shape):
            return [glm(COINS, self.overdispersed, shape)]
        return [Coins(shape) if shape.get("items") else Binomial()]

    def _read_values(self, data: Keywords, many: bool, n_threads: int | None) -> tuple[Shape, list[ValueReader]]:
        if has_columns(data["heads"], many):
            items, columns = read_coins(data["heads"], data["tosses"], many, None)
            self._refuse_columns(data, len(items))
            return {"items": items}, [columns]
        reader = CoinReader(data["heads"], data["tosses"], many)
        reader.check_totals()
        return self._as_glm({}, reader, data)

    def _shape_of_chunks(self, chunks: Chunks | LazySets, sizes: tuple[int, ...], data: Keywords, many: bool) -> Shape:
        return {"items": range(sizes[-1])} if len(sizes) > 1 + many and sizes[-1] > 1 else {}

    def _shape_for(self, values: Mapping[str, object], name: str) -> Shape:
        if "effects" in values:
            return self._shape_of_effects(values, name)
        shape = numeric(values.get("probs", ()), f"{name}['probs']").shape
        coins = shape[1:-1] if name == "counts" else shape[1:]  # expected counts have heads and tails
        return {"items": range(coins[0])} if coins and coins[0] > 1 else {}
