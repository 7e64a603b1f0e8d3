"""Passes that the solver's loop can run by address, without returning to Python."""

import numpy as np
from numba.types import boolean, int64

from fastem.simd.addresses import RECORD_SHAPE, Implementation, Interface
from fastem.simd.buffers import BufferType, arena, block
from fastem.simd.compiler import kernel_with_scratch
from fastem.simd.lanes import LANES

PASS = Interface()
# (scratch, n_fits, needs_loglik) returns 0, or minus the number of doubles that the scratch lacks.
run_by_address = PASS.declare("run", int64, BufferType(LANES), int64, boolean)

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
