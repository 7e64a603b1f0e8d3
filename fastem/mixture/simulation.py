"""Simulating a mixture's rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastem.hints import Seed
from fastem.inputs.checks import check_seed, fits_in_memory, flag, whole_number
from fastem.inputs.stack import BLOCK, Stack
from fastem.mixture.membership import Columns
from fastem.parallel.streams import stream
from fastem.parallel.workers import Workers, spans

# Draws these rows of a simulation. Returns them, and a function that gives their components.
Sampler = Callable[[slice, np.random.Generator], tuple[np.ndarray, Callable[[], np.ndarray]]]


def simulation_shape(n: Any, n_replicates: Any) -> tuple[int, ...]:
    replicates = () if n_replicates is None else (whole_number(n_replicates, "n_replicates"),)
    return *replicates, whole_number(n, "n")


def simulation_stack(shape: tuple[int, ...]) -> Stack:
    return Stack(np.arange(math.prod(shape[:-1]) + 1) * shape[-1], len(shape) > 1, "the simulated data")


def simulate_rows(
    sampler: Sampler, shape: tuple[int, ...], row_shape: tuple[int, ...], dtype: Any, return_labels: Any, seed: Seed
) -> Any:
    """Fill an array of rows in fixed blocks, each with its own stream, on all cores."""
    n_rows, width, entropy = math.prod(shape), math.prod(row_shape), check_seed(seed)
    fits_in_memory(n_rows * width * np.dtype(dtype).itemsize, "the simulated data")
    data = np.empty((n_rows, *row_shape), dtype)
    labels = np.empty(n_rows, np.int32) if flag(return_labels, "return_labels") else None

    def fill(rows: slice) -> None:
        rng = stream(entropy, rows.start)
        for piece in spans(rows.stop - rows.start, max(BLOCK // 4 // width, 256)):  # these stay in cache
            own = slice(rows.start + piece.start, rows.start + piece.stop)
            data[own], components = sampler(own, rng)
            if labels is not None:
                labels[own] = components()

    Workers().map(fill, spans(n_rows, max(4 * BLOCK // width, 256)))
    data = data.reshape(*shape, *row_shape)
    return data if labels is None else (data, labels.reshape(shape))


def row_sampler(
    draw: Callable[..., tuple], patterns: Callable[[slice], np.ndarray], convert: Callable, design: Columns | None
) -> Sampler:
    """From a problem's `sampler`, the rows' patterns, how values become what `simulate` returns, and any design."""

    def sample(rows: slice, rng: np.random.Generator) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        own = None if design is None else [column[rows] for column in design]
        values, labels = draw(rows.stop - rows.start, patterns(rows), rng, own)
        return convert(values), lambda: labels

    return sample
