"""One mixture data set whose rows stay where they are: on disk, or on a cluster's workers."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np

from fastem.engine.data import Data, Pass
from fastem.engine.rows import Rows, sample_size
from fastem.engine.sampling import stream
from fastem.engine.workers import Workers
from fastem.kernels.protocol import FLOOR


class Parts(Protocol):
    """Pieces of data, to which functions travel."""

    def gather(self, function: Callable[..., Any], *arguments: Any) -> list:
        """function(part, *arguments) of each part, in order."""

    def combine(self, function: Callable[..., Any], combine: Callable[[list], Any], *arguments: Any) -> Any:
        """combine(gather(function, *arguments)), of which only the result comes back."""


def _part_pass(rows: Rows | None, thetas: np.ndarray, n_fits: int, task: int) -> np.ndarray | float:
    if rows is None:
        return 0.0
    statistics = rows.new_statistics(thetas, task)
    rows.passes(thetas, statistics, np.zeros(thetas[:, 0].size, np.int64), task, Workers(1))(n_fits)
    return statistics[:, :, :n_fits]  # a lone fit sends one lane


def _ask(rows: Rows | None, question: str, *arguments: Any) -> Any:
    if rows is None:
        return 0
    answer = getattr(rows, question)
    return answer(*arguments) if arguments else answer


def _ask_alone(rows: Rows | None, question: str, *arguments: Any) -> Any:
    return _ask(rows, question, *arguments, Workers(1))


def _thin(rows: Rows | None, unit: float, seed: int) -> Rows | None:
    return (
        None
        if rows is None
        else rows.thinned(unit, stream(seed, rows.n_rows, *rows.columns[0, :8].astype(int).tolist()))
    )


class PartedRows(Data):
    """Each part is `Rows`, or None if it is empty. `shape` is some `Rows` of the same kind, with no data.

    `join` makes one `Rows` of several.
    """

    n_sets, is_at_hand = 1, False

    def __init__(self, parts: Parts, n_rows: int, shape: Rows, join: Callable[[list], Rows]) -> None:
        self.parts, self.n_rows, self._shape, self._join = parts, n_rows, shape, join
        self._answers: dict[tuple, Any] = {}

    def _sum(self, *question: Any) -> Any:
        if question not in self._answers:
            self._answers[question] = sum(self.parts.gather(_ask, *question))
        return self._answers[question]

    @property
    def n_obs(self) -> np.ndarray:
        return self._sum("n_obs")

    @property
    def constants(self) -> np.ndarray:
        return self._sum("constants")

    def label_counts(self, n_components: int) -> np.ndarray:
        return self._sum("label_counts", n_components)

    @property
    def has_labels(self) -> bool:
        return self._sum("has_labels") > 0

    def reaches(self, total: int) -> np.ndarray:
        return self._sum("reaches", total) > 0

    def entropy(self, theta: np.ndarray) -> float:
        return sum(self.parts.gather(_ask, "entropy", theta))

    @property
    def unit(self) -> np.ndarray:
        return np.minimum(self.n_obs / self.n_rows, 1)

    def misfit(self, theta: np.ndarray, workers: Workers) -> float:
        return sum(self.parts.gather(_ask_alone, "misfit", theta))

    def candidate_rows(
        self, sets: np.ndarray, theta: np.ndarray, n: int, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """The worst-fitted rows. The runs' samples have had their say about the others."""
        candidates = []
        for own in np.maximum(theta, FLOOR):
            answers = filter(None, self.parts.gather(_ask_alone, "worst_fitted", 0, own, n))
            features, logliks = map(np.concatenate, zip(*answers, strict=True))
            candidates.append(features[np.argsort(logliks, kind="stable")[:n]])
        return np.array(candidates)

    def passes(self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, workers: Workers) -> Pass:
        def run(n_fits: int) -> None:
            statistics[:, :, :n_fits] = self.parts.combine(_part_pass, sum, thetas.copy(), n_fits, task)

        return run

    def n_covariances(self, size: int) -> int:
        return self._shape.n_covariances(size)

    def cost(self, size: int, task: int) -> float:
        return self.n_rows * self._shape.row_cost(size // self._shape.n_features, task)

    def take(self, sets: np.ndarray) -> Self:
        return self

    def is_large(self, size: int) -> bool:
        return True

    def on_sample(self, function: Callable[[Any], Any], size: int, rng: np.random.Generator) -> Any:
        join, unit = self._join, self.n_obs[0] / sample_size(self.n_rows, size)
        return self.parts.combine(_thin, lambda samples: function(join(samples)), unit, int(rng.integers(2**62)))
