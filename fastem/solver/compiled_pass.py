"""Passes that the solver's loop can run by address, without returning to Python."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.types import boolean, int64

from fastem.simd.addresses import RECORD_SHAPE, Implementation, Interface
from fastem.simd.buffers import Buffer, BufferType, arena, block, width_of
from fastem.simd.compiler import inline, kernel_with_scratch
from fastem.simd.lanes import LANES

PASS = Interface()
# (scratch, n_fits, needs_loglik) returns 0, or minus the number of doubles that the scratch lacks. Without
# `needs_loglik` that one statistic may be left out, and no other: a chart steps by SIZE.
run_by_address = PASS.declare("run", int64, BufferType(LANES), int64, boolean)

Pass = Callable[[int], object]  # runs for this many leading lanes

NO_RECORD = np.empty((0, *RECORD_SHAPE))


class CompiledPass:
    """A `Pass` made of an implementation of `PASS` and its values. It keeps those alive, and their `owner`."""

    def __init__(self, bind: Implementation, values: tuple, owner: object = None) -> None:
        self._kept, self.record = (values, owner), np.empty((1, *RECORD_SHAPE))
        bind(self.record, 0, values)

    def __call__(self, n_fits: int) -> None:
        _run(self.record, n_fits)


@kernel_with_scratch
def _run(scratch: np.ndarray, records: np.ndarray, n_fits: int) -> int:
    record = block(records, 0)
    return run_by_address(record, arena(scratch, record), n_fits, True)


class _Stages(NamedTuple):
    records: np.ndarray


@inline
def _run_stages(stages: _Stages, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    for i in range(len(stages.records)):
        lacking = run_by_address(block(stages.records, i), free, n_fits, needs_loglik)
        if lacking < 0:
            return (), lacking
    return (), 0


_chain = PASS.implement(_Stages, run=_run_stages)


def chained(*stages: Pass) -> Pass:
    """A pass that runs these in turn, and is compiled if they all are."""
    compiled = [stage.record for stage in stages if isinstance(stage, CompiledPass)]
    if len(compiled) == len(stages):
        return CompiledPass(_chain, (np.concatenate(compiled),), stages)
    return lambda n_fits: [stage(n_fits) for stage in stages]


@inline
def blocks_in_use(blocks: np.ndarray, n_fits: int) -> int:
    return -(-n_fits // width_of(block(blocks, 0)))
