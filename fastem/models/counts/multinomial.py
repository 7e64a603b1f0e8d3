"""The public model of dice."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from fastem.hints import MixtureOptions, ParamsLike, RowOptions, Seed, Simulated, TableLike
from fastem.inputs.checks import holds
from fastem.inputs.chunks import Chunks
from fastem.inputs.frames import as_frame
from fastem.inputs.keywords import spelled_out
from fastem.inputs.stack import Stack
from fastem.models.base import Expectation
from fastem.models.counts.dice import Dice, faces_in_order
from fastem.models.counts.problem import Totals
from fastem.models.counts.reader import DiceReader, check_stray_counts
from fastem.models.mixture.model import Mixture
from fastem.models.mixture.reader import RowReader
from fastem.models.mixture.simulation import row_sampler, simulate_rows, simulation_shape
from fastem.results.fit import Fit, Fits
from fastem.solver.layout import shape_behind


@dataclass(frozen=True, repr=False, eq=False)
class MultinomialMixture(Mixture):
    """Rows that count the faces of one of several unknown dice. Rows may have different totals.

    A fit's `params` has "weights" (K,) and "probs" (K, D).

    Parameters
    ----------
    n_components : int
        K, the number of dice.
    fixed : dict, optional
        Values to hold constant, keyed like `params`. NaN stays free.
    pseudocount : float, default 0
        Added to every expected count.
    """

    @spelled_out
    def fit(self, counts: TableLike, **options: Unpack[MixtureOptions]) -> Fit:
        """Find the highest maximum of the likelihood.

        Parameters
        ----------
        counts : array_like or data frame of shape (N, D)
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
        counts : array_like or data frame of shape (N, D)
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
    ) -> tuple[Simulated, Simulated]: ...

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
            If given, the result has a leading axis of this many data sets.
        dtype : dtype, default np.int32
            Of the result.
        return_labels : bool, default False
            Whether to return each row's component too.
        seed : int, SeedSequence, Generator or None
            For the draws.

        Returns
        -------
        counts : ndarray of shape (n, D)
        labels : ndarray of shape (n,)
            Only with `return_labels`.
        """
        problem, shape = self._problem_for(params, "params"), simulation_shape(n, n_replicates)
        totals = Totals(tosses, shape)
        sampler = row_sampler(problem.sampler(problem.layout.to_theta(params, "params")), totals.patterns, np.asarray)
        return simulate_rows(sampler, shape, (problem.n_faces,), holds(dtype, totals.most), return_labels, seed)

    def _known_problem(self, values: Any) -> Dice | None:
        shape = shape_behind(values, Dice)
        return None if shape is None else self._problem_of(shape)

    def _problem_for(self, values: Any, name: str) -> Dice:
        return self._known_problem(values) or Dice(self, self._probs_of(values, name, 2).shape[1])

    def _problem_of(self, shape: Mapping[str, Any]) -> Dice:
        return Dice(self, len(shape["items"]), shape["items"])

    def _problem_of_chunks(self, chunks: Chunks, shape: tuple[int, ...]) -> Dice:
        return Dice(self, shape[-1] if len(shape) > 1 else 1)

    def _read(self, many: bool, n_threads: int | None, data: dict[str, Any]) -> tuple[Dice, RowReader]:
        counts = data["counts"]
        is_list = many and isinstance(counts, list | tuple) and len(counts)
        frame = as_frame(counts[0] if is_list else counts)
        names = None if frame is None else list(frame.columns)
        if names and is_list:
            counts = [faces_in_order(each, names) for each in counts]
        stack, rows = Stack.of(counts, "counts", 1, many)
        reader = DiceReader(stack, rows)
        if not many:
            check_stray_counts(rows, names)
        return Dice(self, len(reader.radices), names), reader.annotated(data, self.n_components)
