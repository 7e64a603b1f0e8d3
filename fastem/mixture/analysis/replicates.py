"""Drawing replicates of a mixture's data set, from its rows or from a fit."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fastem.inputs.checks import fits_in_memory
from fastem.inputs.clusters import Clustering
from fastem.inputs.covariates import Columns
from fastem.mixture.analysis.subpopulations import Subpopulations, outcomes_of
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import reader_of
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.compress import compress
from fastem.mixture.rows.reports import row_logliks
from fastem.mixture.rows.rows import NO_BOUNDS, MixtureData, Rows, at_hand
from fastem.mixture.simulation import RowDrawer, SimulatedData
from fastem.parallel.streams import multinomial
from fastem.parallel.workers import Workers, spans
from fastem.problem.data import Replicator, Simulator
from fastem.problem.roles import Replicates

_MOST_LISTED = 1 << 22  # values in a listing of all possible rows
_RAW_BATCH = 1 << 23


class MixtureReplicates(Replicates[MixtureData]):
    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture

    def resampler(self, data: MixtureData) -> Replicator:
        rows = at_hand(data)
        if rows.scales is not None:
            return _Respondents(rows)
        return _Listed(rows, rows.weights, [rows.n_rows], _whole(rows.weights.sum(keepdims=True)))

    def simulator(self, data: MixtureData, theta: np.ndarray) -> Simulator:
        rows = at_hand(data)
        return simulator_of(self._mixture, theta, Subpopulations.of_rows(self._mixture, rows), rows.weights)


def simulator_of(mixture: Mixture, theta: np.ndarray, kinds: Subpopulations, weights: np.ndarray) -> Simulator:
    """Its replicates have as many rows of each subpopulation as the rows with these weights."""
    totals, outcomes = _whole(np.bincount(kinds.of_row, weights)), outcomes_of(mixture)
    most_cells = min(1.5 * totals.sum() + 64, _MOST_LISTED / mixture.n_features)
    if outcomes is None or kinds.n_cells(mixture, outcomes, theta).sum() > most_cells:
        return _RowByRow(mixture, kinds, theta, totals)
    # Each replicate is then a histogram, whose cost does not grow with the number of rows.
    possible, lengths = kinds.listed(mixture, outcomes, theta)
    return _Listed(possible, np.exp(row_logliks(possible, theta[None])[0]), lengths, totals)


def study_simulator(
    mixture: Mixture, theta: np.ndarray, made: SimulatedData, design: Columns | None
) -> tuple[Simulator, Callable[[np.ndarray], np.ndarray]]:
    """Of replicates like the rows that `simulate` draws, with a function from its raw ones to such rows."""
    for family, patterns in zip(mixture.families, made.patterns, strict=True):
        if family.pattern_keyword and not patterns.any():
            raise ValueError(f"{family.pattern_keyword} is 0 in every row")
    n = made.n_drawn
    n_examples = 1 if design is None and all(len(own) == 1 for own in made.patterns) else n
    examples = [np.broadcast_to(own, (n_examples, own.shape[1])) for own in made.patterns]
    kinds = Subpopulations.of(examples, Annotations.of(n_examples, None, mixture.membership, design).take(slice(None)))
    # Raw rows come one subpopulation after another. This puts each where its pattern and design are.
    order = np.argsort(np.argsort(kinds.of_row, kind="stable")) if n_examples > 1 else slice(None)
    simulator = simulator_of(mixture, theta, kinds, np.full(n_examples, n / n_examples))
    return simulator, functools.partial(_as_simulated, made, order)


def _as_simulated(made: SimulatedData, order: np.ndarray | slice, raw: np.ndarray) -> np.ndarray:
    """With whole numbers in the default type of `simulate`, if that holds them."""
    data = made.from_tables(np.split(raw[:, order], np.cumsum(made.n_columns)[:-1], axis=-1))
    data = made.by_row(data)
    is_narrow = made.dtype.kind == "i" and -(2**31) <= data.min() <= data.max() < 2**31
    return data.astype(np.int32 if is_narrow else made.dtype)


def _whole(totals: np.ndarray) -> np.ndarray:
    """Weights are frequencies here. Rounding the running sum keeps the total."""
    rounded = np.diff(np.round(np.cumsum(totals)), prepend=0)
    if not 1 <= rounded.sum() < 2**62:
        raise ValueError(
            f"replicates have sum(sample_weight) rows, so that must be from 1 to 2**62, not {totals.sum():g}"
        )
    return rounded.astype(np.int64)


class _Listed(Simulator):
    """Multinomial frequencies of listed rows: subpopulation s has the next lengths[s] of them, and totals[s] draws."""

    def __init__(self, rows: Rows, chances: np.ndarray, lengths: list[int], totals: np.ndarray) -> None:
        self._rows, self._totals = rows, totals
        self._chances = [own / own.sum() for own in np.split(chances, np.cumsum(lengths)[:-1])]
        self.values_per_set = rows.n_rows

    def _frequencies(self, n_sets: int, rng: np.random.Generator) -> np.ndarray:
        each = zip(self._totals, self._chances, strict=True)
        return np.hstack([multinomial(total, chances, n_sets, rng) for total, chances in each])

    def draw(self, n_sets: int, rng: np.random.Generator) -> Rows:
        frequencies = self._frequencies(n_sets, rng)
        seen = frequencies.any(axis=0)
        if seen.all():
            return self._rows.reweighted(frequencies, NO_BOUNDS)
        return self._rows.select(np.flatnonzero(seen), frequencies[:, seen])

    def raw(self, n_sets: int, n_wanted: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        values, frequencies = np.hstack(self._rows.tables()), self._frequencies(n_sets, rng)
        size = int(self._totals.sum()) * values.shape[1]
        fits_in_memory(8 * size, "one replicate's rows")
        if len(self._totals) == 1:  # its rows are shuffled replicate by replicate, so the later ones need not be
            frequencies = frequencies[:n_wanted]
        for sets in spans(n_sets, _RAW_BATCH // size):
            if not len(own := frequencies[sets]):
                return
            rows = np.tile(np.arange(len(values), dtype=np.int32), len(own)).repeat(own.ravel()).reshape(len(own), -1)
            for alike in np.split(rows, np.cumsum(self._totals)[:-1], axis=1):
                rng.permuted(alike, axis=1, out=alike)
            yield values.take(rows, axis=0)


class _RowByRow(Simulator):
    def __init__(self, mixture: Mixture, kinds: Subpopulations, theta: np.ndarray, totals: np.ndarray) -> None:
        self._mixture, self._kinds, self._theta, self._totals = mixture, kinds, theta, totals
        widths = zip(mixture.families, kinds.patterns, strict=True)  # a unit's visits make its pattern the wider
        width = sum(max(family.n_columns, own.shape[1]) for family, own in widths) + kinds.designs.shape[1]
        self.values_per_set = int(totals.sum()) * width
        fits_in_memory(64 * self.values_per_set, "drawing one replicate")

    def _rows(self, n_sets: int, rng: np.random.Generator) -> tuple[list[np.ndarray], Annotations]:
        kinds, of_row = self._kinds, np.tile(np.arange(len(self._totals)).repeat(self._totals), n_sets)
        patterns = kinds.patterns if len(self._totals) == 1 else [own[of_row] for own in kinds.patterns]
        design = kinds.designs[of_row].T
        tables, labels = RowDrawer(self._mixture, self._theta).draw(len(of_row), patterns, design, rng)
        known = np.where(kinds.is_labelled[of_row], labels, -1) if kinds.is_labelled.any() else None
        return tables, Annotations.of(len(of_row), known, self._mixture.membership, design)

    def draw(self, n_sets: int, rng: np.random.Generator) -> Rows:
        return compress(reader_of(self._mixture, *self._rows(n_sets, rng), n_sets), slice(0, n_sets), Workers(1))

    def raw(self, n_sets: int, n_wanted: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        tables = self._rows(n_sets, rng)[0]
        yield (tables[0] if len(tables) == 1 else np.hstack(tables)).reshape(n_sets, self._totals.sum(), -1)


class _Respondents(Replicator):
    """Rows drawn with equal chances, or clusters within strata, each with its sampling weight."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._counted = rows, np.flatnonzero(rows.weights > 0)
        self.values_per_set = len(self._counted) * sum(len(own.columns) for own in rows.values)

    def draw(self, n_sets: int, rng: np.random.Generator) -> Rows:
        if self._rows.clustering is not None:
            return self._clusters(self._rows.clustering, n_sets, rng)
        drawn = rng.choice(self._counted, n_sets * len(self._counted))
        bounds = np.arange(n_sets + 1) * len(self._counted) if n_sets > 1 else NO_BOUNDS
        return self._rows.select(drawn, self._rows.weights[None, drawn], bounds).as_survey().in_sweep_order()

    def _clusters(self, clustering: Clustering, n_sets: int, rng: np.random.Generator) -> Rows:
        weights = clustering.resampled(n_sets, rng) * self._rows.weights
        while not (has_rows := weights.any(axis=1)).all():  # where few clusters have any weight
            weights[~has_rows] = clustering.resampled(n_sets, rng)[~has_rows] * self._rows.weights
        sets, drawn = np.nonzero(weights)
        bounds = np.searchsorted(sets, np.arange(n_sets + 1))
        rows = self._rows.select(drawn, weights[None, sets, drawn], bounds if n_sets > 1 else NO_BOUNDS)
        own = Clustering.concatenate([clustering.take(each) for each in np.split(drawn, bounds[1:-1])])
        return replace(rows, annotations=replace(rows.annotations, clustering=own)).as_survey()
