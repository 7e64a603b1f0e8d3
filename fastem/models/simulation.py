"""Simulating a mixture's rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastem.engine.sampling import stream
from fastem.engine.workers import Workers, spans
from fastem.inputs.checks import Seed, check_counts, check_seed, fits_in_memory, flag, numeric, whole_number
from fastem.inputs.stack import BLOCK

# Draws these rows of a simulation. Returns them, and a function that gives their components.
Sampler = Callable[[slice, np.random.Generator], tuple[np.ndarray, Callable[[], np.ndarray]]]


def simulation_shape(n: Any, n_replicates: Any) -> tuple[int, ...]:
    replicates = () if n_replicates is None else (whole_number(n_replicates, "n_replicates"),)
    return *replicates, whole_number(n, "n")


class Totals:
    """The number of tosses of each simulated row: one number, or one for each row, which replicates may share."""

    def __init__(self, tosses: Any, shape: tuple[int, ...]) -> None:
        self.each = None
        if not np.iterable(tosses):
            self.most = whole_number(tosses, "tosses")
            return
        each = numeric(tosses, "tosses")
        if each.shape not in (shape, shape[-1:]):
            raise ValueError(f"tosses must be one number or have shape {shape[-1:]}, not {each.shape}")
        self.most = check_counts(each.ravel(), "tosses")
        self.each = each.ravel().astype(np.int64)

    def patterns(self, rows: slice) -> np.ndarray:
        if self.each is None:
            return np.array([[self.most]])
        return self.each.take(np.arange(rows.start, rows.stop) % len(self.each))[:, None]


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
        for piece in spans(rows.stop - rows.start, BLOCK // 4 // width):  # these stay in cache
            own = slice(rows.start + piece.start, rows.start + piece.stop)
            data[own], components = sampler(own, rng)
            if labels is not None:
                labels[own] = components()

    Workers().map(fill, spans(n_rows, 4 * BLOCK // width))
    data = data.reshape(*shape, *row_shape)
    return data if labels is None else (data, labels.reshape(shape))
