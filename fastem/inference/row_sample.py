"""A mixture's data set as a sample. Rows with one pattern, that are all labelled or all not, form a stratum."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastem.engine.rows import Rows
from fastem.engine.sampling import Categorical, multinomial
from fastem.engine.workers import Workers, spans
from fastem.inference.outcomes import Outcomes
from fastem.inference.sample import Contingency, Replicator, Sample, plogp
from fastem.inputs.checks import fits_in_memory
from fastem.inputs.compress import as_they_are, compress
from fastem.inputs.stack import BLOCK

_MOST_LISTED = 1 << 22  # values in a listing of all possible rows
_RAW_BATCH = 1 << 23


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row, in sorted order, and which of those each row is."""
    rows = np.ascontiguousarray(np.packbits(rows, axis=1) if rows.dtype == bool else rows)
    _, first, which = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return first, which


def _log_probabilities(rows: Rows, theta: np.ndarray) -> np.ndarray:
    return rows.report(theta, Workers())[:, -1] + rows.constants_of(slice(None))


class RowSample(Sample):
    def __init__(self, outcomes: Outcomes, rows: Rows, fixed: np.ndarray) -> None:
        self.outcomes, self.rows, self.n_components = outcomes, rows, fixed.shape[1]
        self._is_possible = (fixed[1:] != 0).any(axis=1)

    def _strata(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each stratum's pattern and whether it is labelled, and each row's stratum."""
        patterns = self.outcomes.patterns(self.outcomes.values(rows))
        labelled = np.zeros(rows.n_rows, bool) if rows.labels is None else rows.labels >= 0
        first, which = _distinct(np.column_stack([patterns, labelled]))
        return patterns[first], labelled[first], which

    def _cells(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        values = self.outcomes.values(rows)
        return _distinct(values if rows.labels is None else np.column_stack([values, rows.labels.astype(np.int16)]))

    @cached_property
    def strata(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._strata(self.rows)

    def _n_cells(self, is_possible: np.ndarray) -> np.ndarray:
        patterns, labelled, _ = self.strata
        with np.errstate(over="ignore"):
            return self.outcomes.count(patterns, is_possible) * np.where(labelled, self.n_components, 1)

    def resampler(self) -> Replicator:
        weights = self.rows.weights
        return _Listed(self.outcomes, self.rows, weights, [self.rows.n_rows], _whole(weights.sum(keepdims=True)))

    def simulator(self, theta: np.ndarray) -> Replicator:
        patterns, labelled, which = self.strata
        totals = _whole(np.bincount(which, self.rows.weights))
        n_cells = np.minimum(self._n_cells(np.ones_like(self._is_possible)), 1e300).sum()
        if n_cells > min(1.5 * totals.sum() + 64, _MOST_LISTED / self.rows.n_features):
            return _RowByRow(self, theta, totals)
        # Each replicate is then a histogram, whose cost does not grow with the number of rows.
        values, labels = [], []
        for pattern, is_labelled in zip(patterns, labelled, strict=True):
            listing, own = (
                self.outcomes.listing(pattern),
                np.arange(self.n_components) if is_labelled else np.array([-1]),
            )
            values.append(listing.repeat(len(own), axis=0))
            labels.append(np.tile(own, len(listing)))
        table = self.outcomes.table(np.concatenate(values), labels=np.concatenate(labels) if labelled.any() else None)
        possible = as_they_are(table, table.stack.bounds, Workers(1))
        return _Listed(
            self.outcomes, possible, np.exp(_log_probabilities(possible, theta)), list(map(len, values)), totals
        )

    def table(self, theta: np.ndarray) -> Contingency:
        (first, cell), stratum = self._cells(self.rows), self.strata[2]
        observed, totals = np.bincount(cell, self.rows.weights), np.bincount(stratum, self.rows.weights)
        expected = totals[stratum[first]] * np.exp(_log_probabilities(self.rows, theta)[first])
        n_cells = math.fsum(np.minimum(self._n_cells(self._is_possible)[totals > 0], 1e300))
        return Contingency(observed[observed > 0], expected[observed > 0], n_cells, int((totals > 0).sum()))

    def saturated(self, data: Rows) -> np.ndarray:
        def entropy(group: np.ndarray) -> np.ndarray:
            if not data.bounds.size:
                frequencies = data.frequencies if data.frequencies.size else data.weights[None]
                return np.array([plogp(np.bincount(group, own)).sum() for own in frequencies])
            sets = np.arange(data.n_sets).repeat(np.diff(data.bounds))
            first, which = _distinct(np.column_stack([sets, group]))
            return np.bincount(sets[first], plogp(np.bincount(which, data.weights)))

        return entropy(self._cells(data)[1]) - entropy(self._strata(data)[2])

    def scores(self, theta: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        shares, inverse = (self.rows.report(theta, Workers())[:, :-1], (theta > 0) / np.where(theta > 0, theta, 1))
        for rows in spans(self.rows.n_rows, max(BLOCK // len(theta), 16)):
            expected = self.rows.features(rows)[:, :, None] * shares[rows, None]
            yield self.rows.weights[rows], expected.reshape(len(expected), -1) * inverse

    def fingerprint(self) -> list[np.ndarray]:
        rows = self.rows
        labels = np.full(rows.n_rows, -1) if rows.labels is None else rows.labels
        cells = np.column_stack([self.outcomes.values(rows), labels]).astype(np.int64)[rows.weights > 0]
        first, which = _distinct(cells)
        return [cells[first], np.bincount(which, rows.weights[rows.weights > 0])]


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
        self, outcomes: Outcomes, rows: Rows, chances: np.ndarray, lengths: list[int], totals: np.ndarray
    ) -> None:
        self._outcomes, self._rows, self._totals = outcomes, rows, totals
        self._chances = [own / own.sum() for own in np.split(chances, np.cumsum(lengths)[:-1])]
        self.values_per_set = rows.n_rows

    def _frequencies(self, n_sets: int, rng: np.random.Generator) -> np.ndarray:
        strata = zip(self._totals, self._chances, strict=True)
        return np.hstack([multinomial(total, chances, n_sets, rng) for total, chances in strata])

    def draw(self, n_sets: int, rng: np.random.Generator) -> Rows:
        frequencies = self._frequencies(n_sets, rng)
        seen = frequencies.any(axis=0)
        if seen.all():
            return replace(self._rows, frequencies=frequencies.astype(float))
        return self._rows.select(seen, frequencies[:, seen])

    def raw(self, n_sets: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        values, frequencies = self._outcomes.values(self._rows), self._frequencies(n_sets, rng)
        size = int(self._totals.sum()) * values.shape[1]
        fits_in_memory(8 * size, "one replicate's rows")
        for sets in spans(n_sets, _RAW_BATCH // size):
            own = frequencies[sets]
            rows = np.tile(np.arange(len(values), dtype=np.int32), len(own)).repeat(own.ravel()).reshape(len(own), -1)
            for stratum in np.split(rows, np.cumsum(self._totals)[:-1], axis=1):
                rng.permuted(stratum, axis=1, out=stratum)
            yield values.take(rows, axis=0)


class _RowByRow(Replicator):
    def __init__(self, sample: RowSample, theta: np.ndarray, totals: np.ndarray) -> None:
        self._outcomes, self._totals, self._theta = (sample.outcomes, totals, theta.reshape(-1, sample.n_components))
        self._patterns, self._labelled, _ = sample.strata
        self.values_per_set = int(totals.sum()) * sample.outcomes.values(sample.rows).shape[1]
        fits_in_memory(64 * self.values_per_set, "drawing one replicate")

    def _rows(self, n_sets: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
        strata = np.tile(np.arange(len(self._totals)).repeat(self._totals), n_sets)
        labels = Categorical(self._theta[0]).draw(len(strata), rng)
        values = self._outcomes.drawer(self._theta[1:])(
            labels, self._patterns[strata if len(self._totals) > 1 else [0]], rng
        )
        return values, np.where(self._labelled[strata], labels, -1) if self._labelled.any() else None

    def draw(self, n_sets: int, rng: np.random.Generator) -> Rows:
        values, labels = self._rows(n_sets, rng)
        return compress(self._outcomes.table(values, n_sets, labels=labels), slice(0, n_sets), Workers(1))

    def raw(self, n_sets: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        yield self._rows(n_sets, rng)[0].reshape(n_sets, self._totals.sum(), -1)
