"""The compiled loop of steps and passes, which any kind of step runs in."""

from collections.abc import Callable

import numpy as np
from numba.core.dispatcher import Dispatcher

from fastem.simd.buffers import Buffer, arena, block, scalars, width_of
from fastem.simd.compiler import inline, kernel_with_scratch
from fastem.simd.lanes import Mask, where
from fastem.solver.ascents import Ascents
from fastem.solver.batch import Batch, Race, Rules
from fastem.solver.compiled_pass import run_by_address
from fastem.solver.m_step import PackedSpace
from fastem.solver.memory import BEST, FRESH_MEMORY, ITERATIONS, MILESTONE, N_NUMBERS
from fastem.solver.protocol import LOGLIK, RUNNING, VANISHED


def looping(step: Dispatcher, judged_every: int = 1) -> Callable[..., int]:
    """The kernel for one kind of step, which looks at the log-likelihood of every so many passes.

    step(scratch, n_fits, n_pass, given, batch, space, rules, race, ended) moves the first `n_fits` lanes, and returns
    how many still run, or minus the number of doubles that the scratch lacks.
    """

    @kernel_with_scratch
    def advance(scratch: np.ndarray, n_fits: int, n_passes: np.ndarray, n_more: int, state: tuple) -> int:
        """Step from the last pass, then make up to `n_more` passes and steps. Returns how many fits still run."""
        batch, space, rules = Batch(*state[0]), PackedSpace(*state[1]), Rules(*state[2])
        race, ended, given, records = Race(*state[3]), Ascents(*state[4]), state[5], state[6]
        free = arena(scratch, block(batch.thetas, 0))
        for b in range(len(batch.memories) if n_passes[0] == 0 else 0):
            for i in range(BEST, N_NUMBERS):
                block(batch.memories, b)[i] = FRESH_MEMORY[i - BEST]
        while True:
            n_fits = step(free, n_fits, n_passes[0], given, batch, space, rules, race, ended)
            if n_fits < 0:
                return n_fits
            n_passes[0] += 1
            if n_fits == 0 or n_more == 0:
                return n_fits
            n_more -= 1
            record = block(records, 0)
            if run_by_address(record, arena(scratch, record), n_fits, n_passes[0] % judged_every == 0) < 0:
                return n_fits  # Python finds it more scratch

    return advance


@inline
def is_outrun(
    spare: Buffer,
    memory: Buffer,
    accepted: Mask,
    jobs: np.ndarray,
    first: int,
    n_lanes: int,
    race: Race,
    horizon: float,
) -> Mask:
    """Where some more laps like the last would not take a fit clearly past the best of its run."""
    for lane in range(n_lanes):
        run = race.runs[jobs[first + lane]]
        race.bars[run] = max(race.bars[run], scalars(memory)[BEST, lane])
    for lane in range(n_lanes):
        scalars(spare)[lane] = race.bars[race.runs[jobs[first + lane]]] + race.margins[jobs[first + lane]]
    gain = memory[BEST] - memory[MILESTONE]
    memory[MILESTONE] = where(accepted, memory[BEST], memory[MILESTONE])
    return accepted & (memory[BEST] + horizon * gain < spare[0])


@inline
def retire(outcomes: Buffer, batch: Batch, b: int, n_fits: int, n_pass: int, ended: Ascents) -> int:
    """Record the finished fits of block b, and give each one's lane to the last running fit. Returns how many run.

    `outcomes` has each lane's status, then its objective.
    """
    theta, memory, width = block(batch.thetas, b), block(batch.memories, b), width_of(block(batch.thetas, b))
    for lane in range(min(width, n_fits - b * width) - 1, -1, -1):
        if outcomes[0, lane] == RUNNING:
            continue
        slot = b * width + lane
        job = np.uint64(batch.jobs[slot])
        for p in range(len(theta)):
            value = scalars(theta)[p, lane]
            ended.theta[job, p] = value if abs(value) > VANISHED else 0.0
        ended.loglik[job] = scalars(block(batch.statistics, b))[LOGLIK, lane]
        ended.status[job], ended.objective[job] = outcomes[0, lane], outcomes[1, lane]
        ended.n_iter[job], ended.n_passes[job] = scalars(memory)[ITERATIONS, lane], n_pass + 1
        n_fits -= 1
        if slot < n_fits:
            batch.jobs[slot], batch.sets[slot] = batch.jobs[n_fits], batch.sets[n_fits]
            _copy_lane(theta, lane, block(batch.thetas, n_fits // width), n_fits % width)
            _copy_lane(memory, lane, block(batch.memories, n_fits // width), n_fits % width)
    return n_fits


@inline
def _copy_lane(target: Buffer, target_lane: int, source: Buffer, source_lane: int) -> None:
    for i in range(len(source)):
        scalars(target)[i, target_lane] = scalars(source)[i, source_lane]
