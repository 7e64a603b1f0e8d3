"""Drawing replicates of a mixture's data set, from its rows or from a fit."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastem.inputs.checks import fits_in_memory
from fastem.mixture.annotations import Annotations
from fastem.mixture.compress import compress
from fastem.mixture.rows import NO_BOUNDS, Rows
from fastem.mixture.strata import Strata, at_hand, row_logliks
from fastem.parallel.streams import multinomial
from fastem.parallel.workers import Workers, spans
from fastem.solver.data import Replicator

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

_MOST_LISTED = 1 << 22  # values in a listing of all possible rows
_RAW_BATCH = 1 << 23


def resampler(problem: "MixtureProblem", data: Rows) -> Replicator:
    weights = at_hand(data).weights
    if data.scales is not None:
        return _Respondents(data)
    return _Listed(problem, data, weights, [data.n_rows], _whole(weights.sum(keepdims=True)))


def simulator(problem: "MixtureProblem", data: Rows, theta: np.ndarray) -> Replicator:
    strata = Strata.of(problem, data)
    totals = _whole(np.bincount(strata.of_row, data.weights))
    n_cells = strata.n_cells(problem, theta, np.ones(problem.sizes.sum(), bool)).sum()
    if n_cells > min(1.5 * totals.sum() + 64, _MOST_LISTED / data.n_features):
        return _RowByRow(problem, strata, theta, totals, problem.values(data).shape[1])
    # Each replicate is then a histogram, whose cost does not grow with the number of rows.
    possible, lengths = strata.listed(problem, theta)
    return _Listed(problem, possible, np.exp(row_logliks(possible, theta[None])[0]), lengths, totals)


def _whole(totals: np.ndarray) -> np.ndarray:
    """Weights are frequencies here. Rounding the running sum keeps the total."""
    rounded = np.diff(np.round(np.cumsum(totals)), prepend=0)
    if not 1 <= rounded.sum() < 2**62:
        raise ValueError(
            f"replicates have sum(sample_weight) rows, so that must be from 1 to 2**62, not {totals.sum():g}"
        )
    return rounded.astype(np.int64)


class _Listed(Replicator):
    """Multinomial frequencies of listed rows: stratum s has the next lengths[s] of them, and totals[s] draws."""

    def __init__(
        self, problem: "MixtureProblem", rows: Rows, chances: np.ndarray, lengths: list[int], totals: np.ndarray
    ) -> None:
        self._problem, self._rows, self._totals = problem, rows, totals
        self._chances = [own / own.sum() for own in np.split(chances, np.cumsum(lengths)[:-1])]
        self.values_per_set = rows.n_rows

    def _frequencies(self, n_sets: int, rng: np.random.Generator) -> np.ndarray:
        strata = zip(self._totals, self._chances, strict=True)
        return np.hstack([multinomial(total, chances, n_sets, rng) for total, chances in strata])

    def draw(self, n_sets: int, rng: np.random.Generator) -> Rows:
        frequencies = self._frequencies(n_sets, rng)
        seen = frequencies.any(axis=0)
        if seen.all():
            return self._rows.reweighted(frequencies, NO_BOUNDS)
        return self._rows.select(np.flatnonzero(seen), frequencies[:, seen])

    def raw(self, n_sets: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        values, frequencies = self._problem.values(self._rows), self._frequencies(n_sets, rng)
        size = int(self._totals.sum()) * values.shape[1]
        fits_in_memory(8 * size, "one replicate's rows")
        for sets in spans(n_sets, _RAW_BATCH // size):
            own = frequencies[sets]
            rows = np.tile(np.arange(len(values), dtype=np.int32), len(own)).repeat(own.ravel()).reshape(len(own), -1)
            for stratum in np.split(rows, np.cumsum(self._totals)[:-1], axis=1):
                rng.permuted(stratum, axis=1, out=stratum)
            yield values.take(rows, axis=0)


class _RowByRow(Replicator):
    def __init__(
        self, problem: "MixtureProblem", strata: Strata, theta: np.ndarray, totals: np.ndarray, width: int
    ) -> None:
        self._problem, self._theta, self._totals = problem, theta, totals
        self._strata = strata
        self.values_per_set = int(totals.sum()) * (width + strata.designs.shape[1])
        fits_in_memory(64 * self.values_per_set, "drawing one replicate")

    def _rows(self, n_sets: int, rng: np.random.Generator) -> tuple[np.ndarray, Annotations]:
        strata = np.tile(np.arange(len(self._totals)).repeat(self._totals), n_sets)
        patterns, is_labelled, designs, _ = self._strata
        design = designs[strata].T
        draw = self._problem.sampler(self._theta)
        values, labels = draw(len(strata), patterns[strata if len(self._totals) > 1 else [0]], rng, design)
        known = np.where(is_labelled[strata], labels, -1) if is_labelled.any() else None
        return values, Annotations.of(len(strata), known, self._problem.membership, design)

    def draw(self, n_sets: int, rng: np.random.Generator) -> Rows:
        return compress(self._problem.reader(*self._rows(n_sets, rng), n_sets), slice(0, n_sets), Workers(1))

    def raw(self, n_sets: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        yield self._rows(n_sets, rng)[0].reshape(n_sets, self._totals.sum(), -1)


class _Respondents(Replicator):
    """Rows drawn with equal chances, each with its sampling weight."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._counted = rows, np.flatnonzero(rows.weights > 0)
        self.values_per_set = len(self._counted) * len(rows.columns)

    def draw(self, n_sets: int, rng: np.random.Generator) -> Rows:
        drawn = rng.choice(self._counted, n_sets * len(self._counted))
        bounds = np.arange(n_sets + 1) * len(self._counted) if n_sets > 1 else NO_BOUNDS
        return self._rows.select(drawn, self._rows.weights[None, drawn], bounds).as_survey().in_group_order()
