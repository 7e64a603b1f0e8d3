"""What the solver's step takes, as named tuples that a kernel can read."""

from typing import NamedTuple

import numpy as np

from fastem.simd.blocks import for_kernel
from fastem.simd.buffers import Buffer, carve
from fastem.simd.compiler import inline
from fastem.simd.lanes import Mask, Vector
from fastem.solver.ascents import Ascents
from fastem.solver.m_step import PackedSpace
from fastem.solver.newton import N_COLUMNS
from fastem.solver.secant import DEPTH


class Batch(NamedTuple):
    """Fits that step together. The running ones fill the first lanes."""

    thetas: np.ndarray  # (blocks, size, lanes)
    statistics: np.ndarray  # of the last pass
    memories: np.ndarray  # see `memory`
    sets: np.ndarray  # each lane's data set
    jobs: np.ndarray  # each lane's row in the results


class Rules(NamedTuple):
    """How fits move, and when they stop."""

    method: int
    tol: float
    max_iter: int


class Race(NamedTuple):
    """Start i belongs to runs[i], and must promise to pass bars[runs[i]] by margins[i]."""

    runs: np.ndarray
    bars: np.ndarray
    margins: np.ndarray


NO_RACE = Race(np.empty(0, np.int64), np.empty(0), np.empty(0))


class Workspace(NamedTuple):
    """Scratch buffers for one block of fits."""

    point: Buffer  # (free, N_COLUMNS): see `newton`
    move: Buffer  # (free,): the jump
    row: Buffer  # (free,)
    step: Buffer  # (tangent,)
    information: Buffer  # (tangent, tangent)
    factor: Buffer  # (tangent, tangent + 1)
    spare: Buffer  # two vectors whose lanes are needed one by one


class Standing(NamedTuple):
    """Where a block of fits is, as of the last pass."""

    objective: Vector  # the log-likelihood, with any prior
    size: Vector  # the summed weight
    slope: Vector  # the gradient's largest entry
    alive: Mask  # the lanes in use
    accepted: Mask  # the last move did not lose
    retries: Mask  # it lost a little, and another jump from here may make up for it
    stalled: Mask


@inline
def new_workspace(free: Buffer, n_free: int, n_tangent: int) -> tuple[Workspace, Buffer]:
    """Carved from `free`, whose rest is returned too."""
    point, free = carve(free, n_free, N_COLUMNS)
    move, free = carve(free, n_free)
    row, free = carve(free, max(n_free, DEPTH))
    step, free = carve(free, n_tangent)
    information, free = carve(free, n_tangent, n_tangent)
    factor, free = carve(free, n_tangent, n_tangent + 1)
    spare, free = carve(free, 2)
    return Workspace(point, move, row, step, information, factor, spare), free


def step_state(
    batch: Batch, space: PackedSpace, rules: Rules, race: Race, ended: Ascents, given: object, record: np.ndarray
) -> tuple:
    """As plain tuples, whose types Numba tells three times as fast on every call."""
    bars = race.bars.copy()  # batches on other threads must not sway this one
    blocks = *map(for_kernel, batch[:3]), batch.sets, batch.jobs
    return blocks, tuple(space), tuple(rules), (race.runs, bars, race.margins), (*ended[:-1], None), given, record
