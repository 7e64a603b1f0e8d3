"""Simulating a mixture's rows."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from fastem.hints import Seed
from fastem.inputs.checks import check_seed, fits_in_memory, flag, whole_number
from fastem.inputs.covariates import Columns
from fastem.inputs.stack import BLOCK, Stack
from fastem.mixture.abilities import QuickDraws
from fastem.mixture.membership.base import Designed, draw_from
from fastem.mixture.mixture import Mixture
from fastem.mixture.varying import Copies, invariant, item_families
from fastem.parallel.streams import stream
from fastem.parallel.workers import Workers, spans


def simulation_shape(n: object, n_replicates: object) -> tuple[int, ...]:
    replicates = () if n_replicates is None else (whole_number(n_replicates, "n_replicates"),)
    return *replicates, whole_number(n, "n")


def simulation_stack(shape: tuple[int, ...]) -> Stack:
    return Stack(np.arange(math.prod(shape[:-1]) + 1) * shape[-1], len(shape) > 1, "the simulated data")


class RowDrawer:
    """Draws each row's component, and then each family's values."""

    def __init__(self, mixture: Mixture, theta: np.ndarray) -> None:
        self._draw_components = mixture.membership.drawer(mixture.matrices(theta)[0], mixture.membership_rows(theta))
        self._draws = [family.drawer(own) for family, own in mixture.by_family(theta)]

    def draw(
        self, n: int, patterns: Sequence[np.ndarray], design: Columns, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Each family's table of n rows, and their components."""
        labels = self._draw_components(n, design, rng)
        return [draw(labels, own, rng) for draw, own in zip(self._draws, patterns, strict=True)], labels


class SimulatedData:
    """What `simulate` returns for rows of this shape, given its keywords."""

    def __init__(
        self, mixture: Mixture, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        given = mixture if mixture.variation is None else invariant(mixture)
        self._copies = None if mixture.variation is None else Copies(given, mixture)
        self._each = [family.simulation(keywords, shape, dtype) for family in given.families]
        self.units = self._each[0].units
        n_visits = 1 if self.units is None else int(self.units.lengths.max())
        self.n_columns = [family.n_columns * n_visits for family in mixture.families]
        self.n_drawn = math.prod(shape) if self.units is None else self.units.n_rows
        self.patterns = [own.patterns for own in self._each]
        if (variation := mixture.variation) is not None:
            stack = simulation_stack(shape)
            self.patterns = [variation.are_absent(keywords, stack, own.own.places) for own in item_families(mixture)]
        self.dtype = np.result_type(*(own.dtype for own in self._each))

    def by_row(self, data: np.ndarray) -> np.ndarray:
        """From any (..., units, visits) to the user's rows."""
        return data if self.units is None else data[..., self.units.of_row, self.units.visits]

    def from_tables(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        if self._copies is not None:
            lowered = self._copies.lowered([own.reshape(-1, own.shape[-1]) for own in tables])
            tables = [own.reshape(*tables[0].shape[:-1], -1) for own in lowered]
        each = [own.as_data(table) for own, table in zip(self._each, tables, strict=True)]
        if len(each) == 1:
            return each[0]
        data = np.concatenate(
            [own.reshape(*tables[0].shape[:-1], -1) for own in each], axis=-1, dtype=self.dtype, casting="unsafe"
        )
        places = [own.places for own in self._each if own.places is not None]
        return data[..., np.argsort(np.concatenate(places))] if len(places) == len(each) else data


def simulate(
    mixture: Mixture,
    theta: np.ndarray,
    shape: tuple[int, ...],
    made: SimulatedData,
    design: Columns | None,
    return_labels: object,
    seed: Seed,
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Fill an array of rows in fixed blocks, each with its own stream, on all cores.

    Replicates may each have a `theta`.
    """
    row_shape = made.from_tables([np.zeros((1, n), np.uint8) for n in made.n_columns]).shape[1:]
    n_rows, width, entropy = made.n_drawn, math.prod(row_shape), check_seed(seed)
    fits_in_memory(n_rows * width * made.dtype.itemsize, "the simulated data")
    data = np.empty((n_rows, *row_shape), made.dtype)
    labels = np.empty(n_rows, np.int32) if flag(return_labels, "return_labels") else None
    if theta.ndim == 1:
        sample = _sampler(mixture, theta, made, design, n_rows)
    else:
        bounds = np.arange(len(theta) + 1) * shape[-1] if made.units is None else made.units.bounds
        sample = functools.partial(_sample_each, mixture, theta, bounds, made, design)

    def fill(rows: slice) -> None:
        rng = stream(entropy, rows.start)
        for piece in spans(rows.stop - rows.start, max(BLOCK // 4 // width, 256)):  # these stay in cache
            own = slice(rows.start + piece.start, rows.start + piece.stop)
            data[own], components = sample(own, rng)
            if labels is not None:
                labels[own] = components()

    Workers().map(fill, spans(n_rows, max(4 * BLOCK // width, 256)))
    data = made.by_row(data)
    data = data.reshape(*shape, *data.shape[1:])
    if labels is not None and made.units is not None:
        labels = labels[made.units.of_row]
    return data if labels is None else (data, labels.reshape(shape))


def _sampler(
    mixture: Mixture, theta: np.ndarray, made: SimulatedData, design: Columns | None, n_rows: int
) -> Callable[[slice, np.random.Generator], tuple[np.ndarray, Callable[[], np.ndarray]]]:
    """It draws some of the rows, and gives their data and a function that tells their components."""
    (family, own), *others = mixture.by_family(theta)
    if isinstance(family, QuickDraws) and not others and design is None and len(made.patterns[0]) == 1:
        quick = family.sampler(mixture.matrices(theta)[0], own, made.patterns[0][0], n_rows)
        if quick is not None:
            return lambda rows, rng: quick(rows.stop - rows.start, rng)
    drawer = RowDrawer(mixture, theta)

    def sample(rows: slice, rng: np.random.Generator) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        patterns = [_patterns_of(each, rows) for each in made.patterns]
        columns = [] if design is None else [column[rows] for column in design]
        tables, labels = drawer.draw(rows.stop - rows.start, patterns, columns, rng)
        return made.from_tables(tables), lambda: labels

    return sample


def _sample_each(
    mixture: Mixture,
    thetas: np.ndarray,
    bounds: np.ndarray,
    made: SimulatedData,
    design: Columns | None,
    rows: slice,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """The same for replicates with parameters of their own. A family sees all their components side by side."""
    sets = np.searchsorted(bounds, np.arange(rows.start, rows.stop), side="right") - 1
    thetas, sets = thetas[sets[0] : sets[-1] + 1], sets - sets[0]
    chances = mixture.matrices(thetas)[sets, 0]
    if design is not None:
        membership, columns = cast(Designed, mixture.membership), np.array([column[rows] for column in design])
        each = zip(
            mixture.membership_rows(thetas), np.split(columns, np.flatnonzero(np.diff(sets)) + 1, axis=1), strict=True
        )
        chances = np.vstack([membership.chances(*own) for own in each])
    labels, tables = draw_from(chances, rng), []
    for (family, own), patterns in zip(mixture.by_family(thetas), made.patterns, strict=True):
        draw = family.drawer(np.hstack(list(own)))
        tables.append(draw(labels + (mixture.n_components * sets).astype(np.int32), _patterns_of(patterns, rows), rng))
    return made.from_tables(tables), lambda: labels


def _patterns_of(patterns: np.ndarray, rows: slice) -> np.ndarray:
    """Replicates may share theirs."""
    if len(patterns) == 1:
        return patterns
    if rows.stop <= len(patterns):
        return patterns[rows]
    return patterns.take(np.arange(rows.start, rows.stop) % len(patterns), axis=0)
