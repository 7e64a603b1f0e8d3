"""One mixture data set whose rows stay where they are: on disk, or on a cluster's workers."""

import functools
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastem.inputs.chunks import Chunks
from fastem.mixture.annotations import Annotations
from fastem.mixture.compress import as_they_are
from fastem.mixture.rows import Rows, sample_size
from fastem.parallel.streams import stream
from fastem.parallel.workers import Workers
from fastem.simd.blocks import into_lanes
from fastem.simd.lanes import LANES
from fastem.solver.chart import chart_of
from fastem.solver.data import Data, Pass, RowsNotStoredError
from fastem.solver.protocol import COVARIANCES, EXPECTED, FLOOR

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

_MOST_GATHERED = 1 << 28  # values that a stored fit may hold


def _ask(rows: Rows | None, question: Callable[[Any], Any]) -> Any:
    return 0 if rows is None else question(rows)


def _part_pass(rows: Rows, thetas: np.ndarray, n_fits: int, task: int) -> np.ndarray:
    statistics = rows.new_statistics(thetas, task)
    rows.passes(thetas, statistics, np.zeros(thetas[:, 0].size, np.int64), task, Workers(1))(n_fits)
    statistics[n_fits // LANES :, :, n_fits % LANES :] = 0
    return statistics[: -(-n_fits // LANES), :, :n_fits]  # a lone fit sends one lane


def _without_design(rows: Rows | None) -> Rows | None:
    return None if rows is None else rows.plain


def _thin(rows: Rows | None, unit: float, seed: int) -> Rows | None:
    if rows is None:
        return None
    return rows.thinned(unit, stream(seed, rows.n_rows, *rows.columns[0, :8].astype(int).tolist()))


class PartedRows(Data):
    """Each of `parts` is `Rows`, or None if it is empty. `facts` keeps what they have told, from "n_rows" on.

    That is all there is of a fit that was stored without its parts.
    """

    n_sets, is_at_hand = 1, False

    def __init__(self, parts: Chunks | None, facts: dict[str, np.ndarray], problem: "MixtureProblem") -> None:
        self._parts, self.facts, self._problem, self.n_rows = parts, facts, problem, int(facts["n_rows"])
        self._remembers = False

    @cached_property
    def _example(self) -> Rows:
        """Rows of the same kind, to tell costs and sizes."""
        annotations = Annotations.from_arrays(1, self.facts, self._problem.membership)
        reader = self._problem.reader(self.facts["example"], annotations)
        return as_they_are(reader, reader.stack.bounds, Workers(1))

    @property
    def parts(self) -> Chunks:
        if self._parts is None:
            raise RowsNotStoredError(
                "this needs the rows, which were too many, or out of reach, when the fit was stored"
            )
        return self._parts

    def _sum(self, name: str, question: Callable[[Any], Any]) -> np.ndarray:
        if name not in self.facts:
            self.facts[name] = np.asarray(sum(self.parts.gather(_ask, question)))
        return self.facts[name]

    @property
    def n_obs(self) -> np.ndarray:
        return self._sum("n_obs", lambda rows: rows.n_obs)

    @property
    def constants(self) -> np.ndarray:
        return self._sum("constants", lambda rows: rows.constants)

    def label_counts(self, n_components: int) -> np.ndarray:
        return self._sum(f"label_counts_{n_components}", lambda rows: rows.label_counts(n_components))

    @property
    def has_labels(self) -> bool:
        return bool(self._sum("has_labels", lambda rows: rows.has_labels))

    def reaches(self, total: int) -> np.ndarray:
        return self._sum(f"reaches_{total}", lambda rows: rows.reaches(total)) > 0

    @property
    def unit(self) -> np.ndarray:
        return np.minimum(self.n_obs / self.n_rows, 1)

    @property
    def emptied(self) -> np.ndarray:
        if self._parts is None and "emptied" not in self.facts:
            return super().emptied
        return self._sum("emptied", lambda rows: rows.emptied)

    @property
    def typical_rate(self) -> float:
        return float(self._sum("typical_rate", lambda rows: rows.typical_rate * rows.n_rows)) / self.n_rows

    @cached_property
    def plain(self) -> "PartedRows":
        if not self._problem.membership.n_terms:
            return self
        facts = {name: self.facts[name] for name in ("n_rows", "example")}
        return PartedRows(self.parts.map(_without_design), facts, self._problem.plain)

    def expect(self, theta: np.ndarray, sets: np.ndarray, workers: Workers, task: int = EXPECTED) -> np.ndarray:
        return super().expect(self._example.for_pass(theta), sets, workers, task)

    def may_be_certain(self, theta: np.ndarray) -> np.ndarray:
        return np.ones(len(theta), bool)

    def logit_information(self, own: int, theta: np.ndarray) -> np.ndarray:
        return self._sum(f"information_{zlib.crc32(theta.tobytes())}", lambda rows: rows.logit_information(0, theta))

    def assignments(self, theta: np.ndarray) -> np.ndarray:
        return np.asarray(sum(self.parts.gather(_ask, lambda rows: rows.assignments(theta))))

    def entropy(self, theta: np.ndarray) -> float:
        return float(self._sum(f"entropy_{zlib.crc32(np.sort(theta).tobytes())}", lambda rows: rows.entropy(theta)))

    def misfit(self, theta: np.ndarray, workers: Workers) -> float:
        return sum(self.parts.gather(_ask, lambda rows: rows.misfit(theta, Workers(1))))

    def candidate_rows(
        self, sets: np.ndarray, theta: np.ndarray, n: int, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """The worst-fitted rows. The runs' samples have had their say about the others."""

        def worst_fitted(own: np.ndarray) -> np.ndarray:
            answers = filter(None, self.parts.gather(_ask, lambda rows: rows.worst_fitted(0, own, n, Workers(1))))
            features, logliks = map(np.concatenate, zip(*answers, strict=True))
            return features[np.argsort(logliks, kind="stable")[:n]]

        return np.array([worst_fitted(own) for own in np.maximum(theta, FLOOR)])

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        def run(n_fits: int) -> None:
            if n_fits == 1 and task == COVARIANCES and np.array_equal(thetas[0, :, 0], self.facts.get("theta", ())):
                statistics[0, :, 0] = self.facts["statistics"]
                return
            question = functools.partial(_part_pass, thetas=thetas.copy(), n_fits=n_fits, task=task)
            totals = self.parts.combine(_ask, sum, question)
            statistics[: len(totals), :, :n_fits] = totals
            if self._remembers:
                self.facts |= {"theta": thetas[0, :, 0].copy(), "statistics": totals[0, :, 0]}

        return run

    def remember(self, theta: np.ndarray, with_covariances: bool) -> None:
        _ = self.n_obs, self.constants, self.emptied, self.entropy(theta), self._problem.overparameterised(self)
        if with_covariances:
            chart, self._remembers = chart_of(self._problem, self), True
            floored = chart.space.floored(into_lanes(chart.inward(theta[None])))[0, :, 0]
            chart.data.expect(floored[None], np.zeros(1, np.int64), Workers(1), COVARIANCES)
            self._remembers = False

    def gathered(self) -> Rows | None:
        """All the rows, unless they are too many or can no longer be reached."""
        if self._parts is None or not self._parts.are_reachable:
            return None
        if self.n_rows * self.facts["example"].size <= _MOST_GATHERED:
            return self._problem.join(self._parts.gather(lambda rows: rows))
        return None

    def n_covariances(self, size: int) -> int:
        return self._example.n_covariances(size)

    def cost(self, size: int, task: int) -> float:
        return self.n_rows * self._example.full_row_cost(self._problem.n_components, task)

    def take(self, sets: np.ndarray) -> Self:
        return self

    def is_large(self, size: int) -> bool:
        return True

    def on_sample(self, function: Callable[[Any], Any], size: int, rng: np.random.Generator) -> Any:
        join, unit = self._problem.join, self.n_obs[0] / sample_size(self.n_rows, size)
        return self.parts.combine(_thin, lambda samples: function(join(samples)), unit, int(rng.integers(2**62)))
