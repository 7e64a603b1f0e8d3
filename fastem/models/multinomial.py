"""Mixtures of dice."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastem.engine.rows import Rows
from fastem.engine.sampling import Categorical
from fastem.inputs.checks import Seed, holds
from fastem.inputs.frames import as_frame, has_names
from fastem.inputs.options import Options
from fastem.inputs.table import DiceTable, Table
from fastem.models.base import Expectation
from fastem.models.mixture import Mixture, MixtureDesign, Sampler, simulate_rows, simulation_shape
from fastem.models.totals import Totals
from fastem.results.fit import Fit, Fits


class Dice(MixtureDesign):
    """One item, with a category for each face."""

    def __init__(self, model: "MultinomialMixture", n_faces: int, names: list | None = None) -> None:
        super().__init__(model, np.array([n_faces]), np.arange(n_faces))
        self.items = None if names is None else tuple(names)

    def new_table(self, counts: Any) -> Table:
        table = DiceTable(_in_order(counts, self.items), many=False)
        if len(table.radices) != self.sizes[0]:
            raise ValueError(f"counts must have {self.sizes[0]} columns, not {len(table.radices)}")
        return table

    def freedom(self, data: Rows) -> int:
        most = int(data.values.sum(axis=1, dtype=float).max())
        return (
            math.comb(min(most, self.space.n_params) + int(self.sizes[0]) - 1, min(most, self.space.n_params))
            - 1
        )

    def feature_names(self) -> dict[str, list]:
        return {"face": list(self.items or range(self.sizes[0]))}

    def sampler(self, theta: np.ndarray, totals: Totals, n_rows: int) -> Sampler:
        dice, probs = Categorical(self.matrices(theta)[0]), self.matrices(theta)[1:].T

        def roll(rows: slice, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
            labels = dice.draw(rows.stop - rows.start, rng)
            return rng.multinomial(totals.of(rows), probs[labels]), lambda: labels

        return roll


def _names(counts: Any) -> list | None:
    frame = as_frame(counts)
    return list(frame.columns) if frame is not None and has_names(frame.columns) else None


def _in_order(counts: Any, names: Any) -> Any:
    """A frame's columns matched by name."""
    if names is None or (own := _names(counts)) is None:
        return counts
    if absent := [name for name in names if name not in own]:
        raise ValueError(f"counts lacks column {absent[0]!r}")
    return as_frame(counts)[:, [own.index(name) for name in names]].to_numpy()


@dataclass(frozen=True, repr=False, eq=False)
class MultinomialMixture(Mixture):
    """Rows that count the faces of one of `n_components` unknown dice. Rows may have different totals.

    `params` has "weights" (K,) and "probs" (K, D). `fixed=` holds values constant (NaN stays free), and
    `pseudocount=` is added to every expected count.
    """

    def _read(self, counts: Any, many: bool, sample_weight: Any, labels: Any) -> tuple[Dice, Table]:
        is_list = many and isinstance(counts, list | tuple) and len(counts)
        if (names := _names(counts[0] if is_list else counts)) and is_list:
            counts = [_in_order(each, names) for each in counts]
        table = self._annotate(DiceTable(counts, many), sample_weight, labels)
        return Dice(self, len(table.radices), names), table

    def fit(self, counts: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any) -> Fit:
        """Find the dice from `counts` (N, D).

        `sample_weight` is each row's frequency, and `labels` its known die or -1. The options are `method`,
        `init`, `n_starts`, `seed`, `tol`, `max_iter`, `trace`, `n_threads` and `progress`.
        """
        return self._fit(Fit, *self._read(counts, False, sample_weight, labels), Options(**options))

    def fit_many(self, counts: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any) -> Fits:
        """`fit` for each data set of `counts`: an array (replicates, N, D), or a list of unequal ones."""
        return self._fit(Fits, *self._read(counts, True, sample_weight, labels), Options(**options))

    def e_step(
        self, params: Any, counts: Any, *, sample_weight: Any = None, labels: Any = None
    ) -> Expectation:
        """The log-likelihood, responsibilities (N, K) and expected counts."""
        return self._e_step(params, *self._read(counts, False, sample_weight, labels))

    def m_step(self, counts: Any) -> dict[str, np.ndarray]:
        """The parameters that make `e_step`'s expected counts likeliest."""
        return self._design_for(counts, "counts").maximise(counts)

    def _design_for(self, values: Any, name: str) -> Dice:
        return Dice(self, self._probs_of(values, name, 2).shape[1])

    def simulate(
        self,
        params: Any,
        n: int,
        *,
        tosses: Any,
        n_replicates: int | None = None,
        dtype: Any = np.int32,
        return_labels: bool = False,
        seed: Seed = None,
    ) -> Any:
        """`n` rows of `tosses` rolls each, (n, D) or (n_replicates, n, D), and with `return_labels` also their dice."""
        design, shape = self._design_for(params, "params"), simulation_shape(n, n_replicates)
        totals = Totals(tosses, shape)
        sampler = design.sampler(design.layout.to_theta(params, "params"), totals, math.prod(shape))
        return simulate_rows(
            sampler, shape, (int(design.sizes[0]),), holds(dtype, totals.most), return_labels, seed
        )
