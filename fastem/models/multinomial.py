"""Mixtures of dice."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastem.inference.outcomes import Counts
from fastem.inputs.checks import Seed, holds
from fastem.inputs.chunks import Chunks
from fastem.inputs.frames import as_frame, matching
from fastem.inputs.options import Options
from fastem.inputs.stack import Stack
from fastem.inputs.table import DiceTable, Table
from fastem.models.base import Expectation
from fastem.models.mixture import Mixture
from fastem.models.mixture_design import MixtureDesign
from fastem.models.simulation import Totals, simulate_rows, simulation_shape
from fastem.results.fit import Fit, Fits


class Dice(MixtureDesign):
    """One item, with a category for each face."""

    def __init__(self, model: "MultinomialMixture", n_faces: int, names: list | None = None) -> None:
        super().__init__(model, Counts(n_faces), np.array([n_faces]), np.arange(n_faces))
        self.items: tuple = tuple(range(n_faces) if names is None else names)

    def new_table(self, counts: Any) -> Table:
        table = DiceTable(*Stack.of(_in_order(counts, self.items), "counts", 1, many=False))
        if len(table.radices) != self.sizes[0]:
            raise ValueError(f"counts must have {self.sizes[0]} columns, not {len(table.radices)}")
        return table

    def feature_names(self) -> dict[str, list]:
        return {"face": list(self.items)}


def _in_order(counts: Any, items: Any) -> Any:
    """A frame's columns matched by name."""
    if (frame := as_frame(counts)) is None:
        return counts
    own = list(frame.columns)
    return frame[:, [own.index(name) for name in matching(own, items, "counts")]].to_numpy()


@dataclass(frozen=True, repr=False, eq=False)
class MultinomialMixture(Mixture):
    """Rows that count the faces of one of `n_components` unknown dice. Rows may have different totals.

    `params` has "weights" (K,) and "probs" (K, D). `fixed=` holds values constant (NaN stays free), and
    `pseudocount=` is added to every expected count.
    """

    def _design_for(self, values: Any, name: str) -> Dice:
        return Dice(self, self._probs_of(values, name, 2).shape[1])

    def _design_of_chunks(self, chunks: Chunks, shape: tuple[int, ...]) -> Dice:
        return Dice(self, shape[-1] if len(shape) > 1 else 1)

    def _read(self, many: bool, n_threads: int | None, **data: Any) -> tuple[Dice, Table]:
        counts = data["counts"]
        is_list = many and isinstance(counts, list | tuple) and len(counts)
        frame = as_frame(counts[0] if is_list else counts)
        names = None if frame is None else list(frame.columns)
        if names and is_list:
            counts = [_in_order(each, names) for each in counts]
        table = DiceTable(*Stack.of(counts, "counts", 1, many))
        return Dice(self, len(table.radices), names), table.annotated(
            data["sample_weight"], data["labels"], self.n_components
        )

    def fit(self, counts: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any) -> Fit:
        """Find the dice from `counts` (N, D).

        `sample_weight` is each row's frequency, and `labels` its known die or -1. The options are `method`,
        `init`, `n_starts`, `seed`, `tol`, `max_iter`, `trace`, `n_threads` and `progress`.
        """
        return self._fit(Fit, Options(**options), counts=counts, sample_weight=sample_weight, labels=labels)

    def fit_many(self, counts: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any) -> Fits:
        """`fit` for each data set of `counts`: an array (replicates, N, D), or a list of unequal ones."""
        return self._fit(Fits, Options(**options), counts=counts, sample_weight=sample_weight, labels=labels)

    def e_step(self, params: Any, counts: Any, *, sample_weight: Any = None, labels: Any = None) -> Expectation:
        """The log-likelihood, responsibilities (N, K) and expected counts."""
        return self._e_step(params, sample_weight, counts=counts, labels=labels)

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
        sampler = design.sampler(design.layout.to_theta(params, "params"), totals.patterns, np.asarray)
        return simulate_rows(sampler, shape, (int(design.sizes[0]),), holds(dtype, totals.most), return_labels, seed)
