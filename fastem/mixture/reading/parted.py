"""One mixture data set whose rows stay where they are: on disk, or on a cluster's workers."""

import functools
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from fastem.inputs.chunks import Chunks
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import join, rows_of
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.passes import RowPasses
from fastem.mixture.rows.rows import MixtureData, Question, Rows
from fastem.mixture.rows.sampling import thinned
from fastem.parallel.streams import stream
from fastem.parallel.workers import Workers
from fastem.problem.data import RowsNotStoredError
from fastem.simd.blocks import into_lanes
from fastem.simd.lanes import LANES
from fastem.solver.chart import chart_of
from fastem.solver.compiled_pass import Pass
from fastem.solver.protocol import COVARIANCES

_MOST_GATHERED = 1 << 28  # values that a stored fit may hold


def _ask[Outcome](rows: Rows | None, question: Callable[[Rows], Outcome], if_empty: int | None) -> Outcome | int | None:
    return if_empty if rows is None else question(rows)


def _part_pass(rows: Rows, thetas: np.ndarray, n_fits: int, task: int) -> np.ndarray:
    statistics = rows.new_statistics(thetas, task)
    rows.passes(thetas, statistics, np.zeros(thetas[:, 0].size, np.int64), task, Workers(1))(n_fits)
    statistics[n_fits // LANES :, :, n_fits % LANES :] = 0
    return statistics[: -(-n_fits // LANES), :, :n_fits]  # a lone fit sends one lane


def _without_design(rows: Rows) -> Rows:
    return rows.plain


def _thin(rows: Rows, unit: float, seed: int) -> Rows:
    """Each part's stream follows from its own rows, as it does not know its place."""
    return thinned(rows, unit, stream(seed, rows.n_rows, zlib.crc32(rows.values[0].columns[0, :8].tobytes())))


class PartedRows(MixtureData):
    """Each of `parts` is `Rows`, or None if it is empty. `facts` keeps what they have told, from "n_rows" on.

    That is all there is of a fit that was stored without its parts.
    """

    n_sets, is_at_hand = 1, False

    def __init__(self, parts: Chunks | None, facts: dict[str, np.ndarray], mixture: Mixture) -> None:
        self._parts, self.facts, self._mixture, self.n_rows = parts, facts, mixture, int(facts["n_rows"])
        self._remembers = False

    @classmethod
    def like(cls, parts: Chunks, n_rows: int, example: Rows, mixture: Mixture) -> PartedRows:
        first_row = np.hstack([table[:1] for table in example.tables()])
        return cls(parts, {"n_rows": np.array(n_rows), "example": first_row, "design": example.designs[:1]}, mixture)

    @cached_property
    def passing(self) -> RowPasses:  # type: ignore[override]
        annotations = Annotations.from_arrays(1, self.facts, self._mixture.membership)
        stops = np.cumsum([family.n_columns for family in self._mixture.families])
        return rows_of(self._mixture, np.split(self.facts["example"], stops[:-1], axis=1), annotations).passing

    @property
    def parts(self) -> Chunks:
        if self._parts is None:
            raise RowsNotStoredError(
                "this needs the rows, which were too many, or out of reach, when the fit was stored"
            )
        return self._parts

    def ask[Outcome](self, question: Callable[[Rows], Outcome]) -> list[Outcome]:
        answers = self.parts.gather(lambda rows: [] if rows is None else [question(rows)])
        return [answer for own in answers for answer in own]

    def summed(self, name: str, question: Question) -> np.ndarray:
        if name not in self.facts:
            self.facts[name] = np.sum([np.asarray(answer) for answer in self.ask(question)], axis=0)
        return self.facts[name]

    @property
    def n_obs(self) -> np.ndarray:
        return self.summed("n_obs", lambda rows: rows.n_obs)

    @property
    def constants(self) -> np.ndarray:
        return self.summed("constants", lambda rows: rows.constants)

    @cached_property
    def has_labels(self) -> bool:  # type: ignore[override]
        return bool(self.summed("has_labels", lambda rows: rows.has_labels))

    @property
    def unit(self) -> np.ndarray:
        return np.minimum(self.n_obs / self.n_rows, 1)

    @property
    def emptied(self) -> np.ndarray:
        if self._parts is None and "emptied" not in self.facts:
            return super().emptied
        return self.summed("emptied", lambda rows: rows.emptied)

    def typical_rates(self, size: int) -> np.ndarray:
        return self.summed("typical_rate", lambda rows: rows.typical_rates(size) * rows.n_rows) / self.n_rows

    @cached_property
    def plain(self) -> PartedRows:
        if not self._mixture.membership.n_terms:
            return self
        facts = {name: self.facts[name] for name in ("n_rows", "example")}
        return PartedRows(self.parts.map(_ask, _without_design, None), facts, self._mixture.plain)

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        def run(n_fits: int) -> None:
            if n_fits == 1 and task == COVARIANCES and np.array_equal(thetas[0, :, 0], self.facts.get("theta", ())):
                statistics[0, :, 0] = self.facts["statistics"]
                return
            question = functools.partial(_part_pass, thetas=thetas.copy(), n_fits=n_fits, task=task)
            totals = self.parts.combine(_ask, sum, question, 0)
            statistics[: len(totals), :, :n_fits] = totals
            if self._remembers:
                self.facts |= {"theta": thetas[0, :, 0].copy(), "statistics": totals[0, :, 0]}

        return run

    def remember_covariances(self, theta: np.ndarray) -> None:
        """Keep the pass that the errors of the fit `theta` will ask for."""
        chart, self._remembers = chart_of(self._mixture.space, self), True
        floored = chart.space.floored(into_lanes(chart.inward(theta[None])))[0, :, 0]
        chart.likelihood.expect(floored[None], np.zeros(1, np.int64), Workers(1), COVARIANCES)
        self._remembers = False

    def gathered(self) -> Rows | None:
        """All the rows, unless they are too many or can no longer be reached."""
        if self._parts is None or not self._parts.are_reachable:
            return None
        if self.n_rows * self.facts["example"].size > _MOST_GATHERED:
            return None
        return join(self._mixture, self.ask(lambda rows: rows))

    def on_sample[Outcome](self, function: Callable[[Rows], Outcome], unit: float, rng: np.random.Generator) -> Outcome:
        """function(the rows, `thinned` to this unit), run where they are."""
        mixture, thin = self._mixture, functools.partial(_thin, unit=unit, seed=int(rng.integers(2**62)))
        return self.parts.combine(_ask, lambda samples: function(join(mixture, samples)), thin, None)

    def cost(self, size: int, task: int) -> float:
        return self.n_rows * self.passing.row_cost(size, task)

    def take(self, sets: np.ndarray) -> Self:
        return self
